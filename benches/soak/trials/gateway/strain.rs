//! What must not pile up in a proxy: huge bodies, and log lines that nobody reads.

use std::time::Instant;

use xxhash_rust::xxh64::Xxh64;

use super::upstream::{self, PIECES};
use crate::trials::peer::{Peer, get};
use crate::trials::process::Process;
use crate::trials::{Result, Verdict, pause};

const MAX_RESIDENT_KIB: u64 = 32 * 1024;

pub async fn bodies(verdict: &mut Verdict) -> Result {
    let ledger = tempfile::NamedTempFile::new()?;
    let upstream = upstream::start(ledger.path(), None)?;
    let proxy = Process::example("proxy", &[&format!("http://{}", upstream.addr)])?;
    let (mut peer, piece) = (Peer::connect(proxy.addr).await?, upstream::piece());

    let (start, len, mut digest) = (Instant::now(), PIECES * piece.len(), Xxh64::new(0));
    peer.send(format!("PUT /huge HTTP/1.1\r\nHost: a\r\nContent-Length: {len}\r\n\r\n")).await?;
    for _ in 0..PIECES {
        peer.send(&piece).await?;
        digest.update(&piece);
    }
    peer.answer().await?.expect(200, digest.digest().to_string().as_bytes())?;
    verdict.note(format_args!("1 GiB went up whole in {:.1?}", start.elapsed()));

    peer.send(get("/huge", "")).await?;
    peer.head().await?;
    // Meanwhile the upstream sends as much as the proxy will take.
    pause(2000).await;
    let start = Instant::now();
    for _ in 0..PIECES {
        peer.expect(&piece).await?;
    }
    verdict.note(format_args!("1 GiB came down whole in {:.1?}", start.elapsed()));
    let peak = proxy.peak_kib()?;
    verdict.check(peak < MAX_RESIDENT_KIB, format_args!("the proxy peaked at {peak} KiB"));
    Ok(())
}

/// The upstream is down, so each request is logged, to a pipe that is full after some hundreds.
pub async fn full_log(verdict: &mut Verdict) -> Result {
    let ledger = tempfile::NamedTempFile::new()?;
    let upstream = format!("http://{}", upstream::start(ledger.path(), None)?.addr);
    let proxy = Process::example_after("exec 2>&1", "proxy", &[&upstream])?;
    let (mut peer, mut refusals) = (Peer::connect(proxy.addr).await?, 0);
    let request = get(&format!("/{}", "a".repeat(2000)), "");
    for _ in 0..20_000 {
        refusals += usize::from(matches!(peer.ask(&request).await?.status, 502 | 503));
    }
    let peak = proxy.peak_kib()?;
    verdict.check(
        refusals == 20_000 && peak < MAX_RESIDENT_KIB,
        format_args!("{refusals} of 20,000 got 502 or 503, in {peak} KiB"),
    );
    let (status, took) = proxy.stop().await?;
    verdict.check(status.success() && took.as_secs() < 5, format_args!("it stopped in {took:.1?}"));
    Ok(())
}
