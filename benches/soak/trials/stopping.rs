//! Shutting down and restarting under load, with clients that never retry.

use std::collections::HashSet;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::task::JoinSet;

use super::healthy::Echo;
use super::peer::{Peer, body, post};
use super::process::Process;
use super::{Result, Verdict, pause, stand_in};

const ROUNDS: usize = 10;

pub async fn shutdown(verdict: &mut Verdict) -> Result {
    shut_down_under(verdict, async |server: &Process, clients: &mut JoinSet<_>| {
        for id in 0..100 {
            clients.spawn(until_told_to_close(Peer::connect(server.addr).await?, id));
            clients.spawn(caught_halfway(Peer::connect(server.addr).await?, id));
        }
        Peer::connect(server.addr).await
    })
    .await
}

/// `load` starts clients that count their answers, and returns one more connection, which idles.
pub async fn shut_down_under<C: Echo>(
    verdict: &mut Verdict,
    load: impl AsyncFn(&Process, &mut JoinSet<io::Result<u64>>) -> io::Result<C>,
) -> Result {
    let (mut answered, mut lost, mut slowest) = (0, Vec::new(), Default::default());
    for _ in 0..ROUNDS {
        let (server, mut clients) = (Process::example("echo", &[])?, JoinSet::new());
        let mut idle = load(&server, &mut clients).await?;
        idle.check_echo(b"and then nothing").await?;
        pause(300).await;

        let (status, took) = server.stop().await?;
        if !status.success() {
            return Err(format!("the server ended with {status}").into());
        }
        slowest = took.max(slowest);
        for outcome in clients.join_all().await {
            outcome.map_or_else(|error| lost.push(error), |count| answered += count);
        }
    }
    report(verdict, answered, &lost, "shutdowns");
    verdict.check(slowest.as_secs() < 3, format_args!("the slowest exit took {slowest:.1?}"));
    Ok(())
}

async fn until_told_to_close(mut peer: Peer, id: u64) -> io::Result<u64> {
    let mut answered = 1;
    while !peer.echo(&body(id << 32 | answered, 200)).await?.closes() {
        answered += 1;
    }
    Ok(answered)
}

/// Is somewhere in its head or its body at the signal, and goes on well after the grace.
async fn caught_halfway(mut peer: Peer, id: u64) -> io::Result<u64> {
    let body = body(id, 100);
    let request = post(&body);
    let (start, rest) = request.split_at(1 + id as usize);
    peer.send(start).await?;
    pause(1000).await;
    peer.ask(rest).await?.expect(200, &body).map(|_| 1)
}

pub async fn restart(verdict: &mut Verdict) -> Result {
    let listener = stand_in::listen()?;
    let mut server = Process::inheriting(&listener)?;
    let (is_over, mut clients) = (Arc::new(AtomicBool::new(false)), JoinSet::new());
    for id in 0..50 {
        clients.spawn(keep_asking(server.addr, id, Arc::clone(&is_over)));
    }
    for round in 0..ROUNDS {
        pause(500).await;
        // The successor starts first in one round, and leaves a gap in the next.
        let successor = (round % 2 == 0).then(|| Process::inheriting(&listener));
        server.stop().await?;
        server = successor.unwrap_or_else(|| Process::inheriting(&listener))?;
    }
    pause(500).await;
    is_over.store(true, Relaxed);

    let (mut answerers, mut lost) = (Vec::new(), Vec::new());
    for outcome in clients.join_all().await {
        outcome.map_or_else(|error| lost.push(error), |ids| answerers.extend(ids));
    }
    report(verdict, answerers.len() as u64, &lost, "restarts");
    let processes = HashSet::<_>::from_iter(answerers).len();
    verdict.check(processes == ROUNDS + 1, format_args!("{processes} processes answered"));
    Ok(())
}

/// Returns the process behind each answer. One client in five connects anew for each request.
async fn keep_asking(
    addr: SocketAddr,
    id: u64,
    is_over: Arc<AtomicBool>,
) -> io::Result<Vec<String>> {
    let (mut peer, mut answerers) = (Peer::connect(addr).await?, Vec::new());
    while !is_over.load(Relaxed) {
        let answer = peer.echo(&body(id << 32 | answerers.len() as u64, 200)).await?;
        answerers.extend(answer.field("process").map(String::from));
        pause(2).await;
        if answer.closes() || id.is_multiple_of(5) {
            peer.reset()?;
            peer = Peer::connect(addr).await?;
        }
    }
    Ok(answerers)
}

fn report(verdict: &mut Verdict, answered: u64, lost: &[io::Error], events: &str) {
    let count = lost.len();
    verdict.check(count == 0, format_args!("{ROUNDS} {events}: {answered} answered, {count} lost"));
    lost.iter().take(3).for_each(|error| verdict.note(error));
}
