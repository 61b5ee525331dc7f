//! After a burst, the pools and the process let go of what they took.

use std::io;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use super::peer::{Peer, body, post};
use super::process::{Footprint, Process};
use super::{Result, Verdict, pause, stand_in};

const BODIES: usize = 100;
const CONNECTIONS: usize = 15_000;

pub async fn bodies(verdict: &mut Verdict) -> Result {
    let server = Process::inheriting(&stand_in::listen()?)?;
    let at_rest = server.footprint()?;
    verdict.note(format_args!("at rest: {at_rest}"));
    // Twice, since an allocator that has seen large blocks freed treats the next ones differently.
    for _ in 0..2 {
        let (peers, peak) = burst(verdict, &server, BODIES, body(1, 4 << 20)).await?;
        lets_go(verdict, &server, "while they stay connected", allowance(at_rest, peak)).await?;
        drop(peers);
    }
    Ok(())
}

pub async fn connections(verdict: &mut Verdict) -> Result {
    let server = Process::inheriting(&stand_in::listen()?)?;
    let at_rest = server.footprint()?;
    verdict.note(format_args!("at rest: {at_rest}"));
    let (peers, peak) = burst(verdict, &server, CONNECTIONS, body(2, 100)).await?;
    // An idle connection needs 1 KiB, but keeps the pages that its few pieces lie in.
    let idle = allowance(at_rest, peak) + 6 * CONNECTIONS as u64;
    lets_go(verdict, &server, "while they stay connected", idle).await?;
    peers.into_iter().try_for_each(Peer::reset)?;
    lets_go(verdict, &server, "once they have left", allowance(at_rest, peak)).await
}

/// Has `count` requests in the server at once, by holding back the last byte of each.
async fn burst(
    verdict: &Verdict,
    server: &Process,
    count: usize,
    body: Vec<u8>,
) -> Result<(Vec<Peer>, Footprint)> {
    let (request, body) = (post(&body), std::sync::Arc::new(body));
    let (most, &[last]) = request.split_last_chunk().ok_or("an empty request")?;
    let mut peers = Vec::new();
    for _ in 0..count {
        let mut peer = Peer::connect(server.addr).await?;
        peer.send(most).await?;
        peers.push(peer);
    }
    pause(500).await;
    let (contexts, peak) = (stand_in::contexts(server.addr).await?, server.footprint()?);
    let len = body.len();
    verdict.note(format_args!("{count} bodies of {len} bytes: {contexts} contexts, {peak}"));

    let finish = |mut peer: Peer| {
        let body = std::sync::Arc::clone(&body);
        async move { peer.ask([last]).await?.expect(200, &body).map(|_| peer) }
    };
    let peers = JoinSet::from_iter(peers.into_iter().map(finish)).join_all().await;
    Ok((peers.into_iter().collect::<io::Result<_>>()?, peak))
}

/// What the server may still hold, in KiB: what it began with, and a tenth of what it took.
fn allowance(at_rest: Footprint, peak: Footprint) -> u64 {
    at_rest.resident_kib + peak.resident_kib.saturating_sub(at_rest.resident_kib) / 10
}

async fn lets_go(verdict: &mut Verdict, server: &Process, when: &str, max_kib: u64) -> Result {
    let (start, workers) = (Instant::now(), std::thread::available_parallelism()?.get());
    while start.elapsed() < Duration::from_secs(5) {
        // A server is seldom left entirely alone.
        Peer::connect(server.addr).await?.echo(b"still there?").await?;
        pause(100).await;
    }
    let (contexts, left) = (stand_in::contexts(server.addr).await?, server.footprint()?);
    verdict.check(
        contexts <= 2 * workers && left.resident_kib <= max_kib,
        format_args!("5 s later, {when}: {contexts} contexts, {left}"),
    );
    Ok(())
}
