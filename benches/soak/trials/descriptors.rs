//! More clients than the server has descriptors for.

use std::time::{Duration, Instant};

use super::peer::{Peer, body, post};
use super::process::Process;
use super::{Result, Verdict, pause};

const CLIENTS: u64 = 1000;

pub async fn run(verdict: &mut Verdict) -> Result {
    // Each worker has a few descriptors of its own.
    let limit = Process::example("echo", &[])?.footprint()?.descriptors + 100;
    let server = Process::example_after(&format!("ulimit -n {limit}"), "echo", &[])?;
    let mut regular = Peer::connect(server.addr).await?;
    regular.echo(b"before").await?;

    let mut crowd = Vec::new();
    for id in 0..CLIENTS {
        let mut peer = Peer::connect(server.addr).await?;
        peer.send(post(&body(id, 20))).await?;
        crowd.push((id, peer));
    }
    pause(1000).await;
    let full = server.footprint()?;
    verdict.check(full.descriptors >= limit, format_args!("{full}, of {limit} allowed"));

    let before = server.cpu_time()?;
    pause(3000).await;
    let spent = server.cpu_time()? - before;
    verdict.check(spent < Duration::from_millis(30), format_args!("{spent:.1?} of CPU in 3 s"));
    regular.echo(b"meanwhile").await?;
    verdict.note("a client that was connected before is still answered");

    // Each that hangs up makes room for another.
    let start = Instant::now();
    let answers = crowd.into_iter().map(|(id, mut peer)| async move {
        peer.answer().await?.expect(200, &body(id, 20)).map(drop)
    });
    for answer in tokio::task::JoinSet::from_iter(answers).join_all().await {
        answer?;
    }
    Peer::connect(server.addr).await?.echo(b"after").await?;
    let took = start.elapsed();
    verdict.check(
        took < Duration::from_secs(5),
        format_args!("all {CLIENTS} that waited, and a newcomer, were answered in {took:.1?}"),
    );
    Ok(())
}
