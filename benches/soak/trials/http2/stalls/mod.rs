//! 2,000 streams that stall, in each of several ways, on a proxy and its HTTP/2 upstream.

pub mod servers;
mod visitors;

use std::cell::Cell;
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};

use self::servers::Counts;
use self::visitors::{Held, STREAMS_EACH};
use super::client::Client;
use crate::trials::healthy::Echo;
use crate::trials::peer::{Peer, body};
use crate::trials::process::{Footprint, Process};
use crate::trials::{Result, Verdict, pause};

const STREAMS: u64 = 2000;
const MIB: u64 = 1024;

/// The parts of the sum in `docs/limits.md` that these loads can fill, in KiB.
const BUDGET: u64 = 256 * MIB;
const BEYOND_BUDGET: u64 = 4 * MIB;
const KEPT_BUFFERS: u64 = 64 * MIB;
const PER_CONNECTION: u64 = 256;
const PER_HTTP2_CONNECTION: u64 = 1024;

/// What may stay resident once all have left, in KiB.
const LEFT_OVER: u64 = 24 * MIB;

pub async fn run(verdict: &mut Verdict) -> Result {
    let only = std::env::var("ONLY").unwrap_or_default();
    let shared = STREAMS / u64::from(STREAMS_EACH);
    macro_rules! way {
        ($a:expr, $b:expr, $c:expr, $d:expr) => {
            if $a.contains(&only) {
                way(verdict, $a, $b, $c, $d).await
            }
        };
    }
    way!("a window of zero", shared, PER_HTTP2_CONNECTION, visitors::zero_window);
    way!("HTTP/1.1 that stops after 1 MiB", STREAMS, PER_CONNECTION, visitors::stop_reading);
    way!("uploads that go quiet", shared, PER_HTTP2_CONNECTION, visitors::quiet_uploads);
    way!("a byte of credit", shared, PER_HTTP2_CONNECTION, visitors::trickled_credit);
    way!("abandoned handlers", shared, PER_HTTP2_CONNECTION, visitors::abandon_handlers);
    way!("event streams after a page", STREAMS, 64, visitors::page_and_events);
    way!("WebSockets whose echo is unread", STREAMS, PER_CONNECTION, visitors::unread_echo);
    Ok(())
}

/// Has so many `connections` stall on new servers, beside a healthy client.
async fn way(
    verdict: &mut Verdict,
    name: &str,
    connections: u64,
    kib_each: u64,
    stall: impl AsyncFn(SocketAddr) -> io::Result<Held>,
) {
    verdict.note(name);
    if let Err(error) = measure(verdict, connections, kib_each, stall).await {
        verdict.check(false, format_args!("  {error}"));
    }
}

async fn measure(
    verdict: &mut Verdict,
    connections: u64,
    kib_each: u64,
    stall: impl AsyncFn(SocketAddr) -> io::Result<Held>,
) -> Result {
    let servers = servers::start()?;
    let [proxy, upstream] = &servers;
    let at_rest = [proxy.footprint()?, upstream.footprint()?];

    let is_over = Cell::new(false);
    let crowd = async {
        let start = Instant::now();
        let arrivals = stream::iter(0..connections).map(|_| stall(proxy.addr));
        let held = arrivals.buffer_unordered(20).try_collect::<Vec<_>>().await;
        let took = start.elapsed();
        pause(8000).await;
        let loads = [Load::of(proxy).await, Load::of(upstream).await];
        is_over.set(true);
        (held, took, loads)
    };
    let ((held, took, loads), uploads) = tokio::join!(crowd, upload_until(&is_over, proxy.addr));
    let held = held?;
    verdict.note(format_args!("  all had stalled after {took:.1?}"));
    verdict.check(uploads.failures.is_empty(), format_args!("  healthy: {uploads}"));

    for (((name, server), at_rest), load) in
        ["proxy", "upstream"].iter().zip(&servers).zip(at_rest).zip(loads)
    {
        let Load { resident_kib, counts } = load?;
        let (added, peak) = (resident_kib.saturating_sub(at_rest.resident_kib), server.peak_kib()?);
        let own = if *name == "proxy" {
            connections * kib_each
        } else {
            counts.connections * PER_HTTP2_CONNECTION
        };
        let sum = at_rest.resident_kib + BUDGET + BEYOND_BUDGET + KEPT_BUFFERS + own;
        verdict.check(peak <= sum, format_args!(
            "  {name}: at most {} MiB, of a sum of {}; then {} MiB with {} reserved, for {} requests on {} connections: {} KiB for each stream",
            peak / MIB, sum / MIB, resident_kib / MIB, counts.reserved_kib / MIB, counts.requests, counts.connections, added / STREAMS));
    }

    drop(held);
    for ((name, server), at_rest) in ["proxy", "upstream"].iter().zip(&servers).zip(at_rest) {
        expect_memory_back(verdict, name, server, at_rest).await?;
    }
    Ok(())
}

struct Load {
    resident_kib: u64,
    counts: Counts,
}

impl Load {
    async fn of(server: &Process) -> Result<Self> {
        Ok(Self {
            resident_kib: server.footprint()?.resident_kib,
            counts: Counts::of(server).await?,
        })
    }
}

async fn expect_memory_back(
    verdict: &mut Verdict,
    name: &str,
    server: &Process,
    at_rest: Footprint,
) -> Result {
    let start = Instant::now();
    loop {
        let Load { resident_kib, counts } = Load::of(server).await?;
        let is_back = counts.reserved_kib + counts.requests == 0
            && resident_kib <= at_rest.resident_kib + LEFT_OVER;
        if is_back || start.elapsed().as_secs() >= 20 {
            let (reserved, requests, took) =
                (counts.reserved_kib, counts.requests, start.elapsed());
            let left = format_args!(
                "{} MiB, {reserved} KiB reserved, {requests} requests",
                resident_kib / MIB
            );
            verdict.check(is_back, format_args!("  {name}, {took:.0?} after they left: {left}"));
            return Ok(());
        }
        pause(1000).await;
    }
}

#[derive(Default)]
struct Uploads {
    count: usize,
    longest: Duration,
    failures: Vec<String>,
}

/// Has 4 MiB echoed through the proxy, over each protocol in turn.
async fn upload_until(is_over: &Cell<bool>, addr: SocketAddr) -> Uploads {
    let (mut uploads, body) = (Uploads::default(), body(1, 4 << 20));
    while !is_over.get() {
        let start = Instant::now();
        let upload = async {
            match uploads.count % 2 {
                0 => Peer::connect(addr).await?.check_echo(&body).await,
                _ => Client::connect(addr).await?.check_echo(&body).await,
            }
        };
        if let Err(error) = upload.await {
            uploads.failures.push(error.to_string());
        }
        uploads.count += 1;
        uploads.longest = uploads.longest.max(start.elapsed());
        pause(500).await;
    }
    uploads
}

impl std::fmt::Display for Uploads {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} uploads of 4 MiB, the longest in {:.1?}", self.count, self.longest)?;
        match self.failures.first() {
            Some(first) => write!(f, "; {} failed, first with {first}", self.failures.len()),
            None => Ok(()),
        }
    }
}
