//! 2,000 streams that stall, in each of several ways, on a proxy and its HTTP/2 upstream.

mod healthy;
pub mod servers;
mod visitors;

use std::cell::Cell;
use std::time::Instant;

use futures_util::{StreamExt, TryStreamExt, stream};

use self::servers::Counts;
use self::visitors::{STREAMS, Way};
use crate::trials::process::Process;
use crate::trials::{Result, Verdict, pause};

const MIB: u64 = 1024;

/// The parts of the sum in `docs/limits.md` that these loads can fill, in KiB.
const BUDGET: u64 = 256 * MIB;
const ONE_BODY: u64 = 4 * MIB;
const KEPT_BUFFERS: u64 = 64 * MIB;
const HTTP1_CONNECTION: u64 = 256;
const BUSY_HTTP2_CONNECTION: u64 = MIB;
const QUIET_HTTP2_CONNECTION: u64 = 128;
const BUSY_STREAM: u64 = 192;

/// The default `max_abandoned_requests`.
const ABANDONED_EACH_WORKER: u64 = 1024;
/// What may stay resident once all have left, in KiB.
const LEFT_OVER: u64 = 24 * MIB;

/// Runs the ways whose names contain `only`.
pub async fn run(verdict: &mut Verdict, only: &str) -> Result {
    for way in Way::ALL.into_iter().filter(|way| way.name().contains(only)) {
        verdict.note(way.name());
        if let Err(error) = stall(verdict, way).await {
            verdict.check(false, format_args!("  {error}"));
        }
    }
    Ok(())
}

/// Starts new servers, so that what one way leaves behind does not count for the next.
async fn stall(verdict: &mut Verdict, way: Way) -> Result {
    let [proxy, upstream] = servers::start()?;
    let addr = proxy.addr;
    let servers = [Watched::new("proxy", proxy)?, Watched::new("upstream", upstream)?];

    let is_over = Cell::new(false);
    let crowd = async {
        let arrivals = stream::iter(0..way.connections()).map(|_| way.stall(addr));
        let held = arrivals.buffer_unordered(20).try_collect::<Vec<_>>().await;
        pause(6000).await;
        is_over.set(true);
        held
    };
    let (held, uploads) = tokio::join!(crowd, healthy::upload_until(&is_over, addr));
    let held = held?;
    verdict.check(uploads.are_whole(), format_args!("  healthy: {uploads}"));

    // Buffers shrink, and the heap is trimmed, within seconds of the last traffic.
    pause(4000).await;
    servers[0].expect_within_sum(verdict, way, way.is_http2()).await?;
    servers[1].expect_within_sum(verdict, way, true).await?;

    drop(held);
    let left = Instant::now();
    for server in &servers {
        server.expect_memory_back(verdict, left).await?;
    }
    Ok(())
}

struct Watched {
    name: &'static str,
    process: Process,
    at_rest: u64,
}

impl Watched {
    fn new(name: &'static str, process: Process) -> Result<Self> {
        Ok(Self { name, at_rest: process.footprint()?.resident_kib, process })
    }

    async fn expect_within_sum(&self, verdict: &mut Verdict, way: Way, is_http2: bool) -> Result {
        let (peak, resident) = (self.process.peak_kib()?, self.process.footprint()?.resident_kib);
        let Counts { reserved_kib, connections, requests } = Counts::of(&self.process).await?;
        let (name, fixed) = (self.name, self.at_rest + KEPT_BUFFERS);

        let (busy, quiet) = match is_http2 {
            true => (
                connections * BUSY_HTTP2_CONNECTION + STREAMS * BUSY_STREAM,
                connections * QUIET_HTTP2_CONNECTION,
            ),
            false => (STREAMS * HTTP1_CONNECTION, connections * HTTP1_CONNECTION),
        };
        let sum = fixed + BUDGET + ONE_BODY + busy;
        let measured = format_args!("at most {} MiB, where the sum is {}", peak / MIB, sum / MIB);
        verdict.check(peak <= sum, format_args!("  {name}: {measured}"));

        if way == Way::AbandonedHandlers {
            // This crowd never rests, and each round starts as many handlers again.
            let workers = std::thread::available_parallelism()?.get() as u64;
            let max = 2 * STREAMS + workers * ABANDONED_EACH_WORKER;
            verdict.check(requests <= max, format_args!("    {requests} handlers run"));
        } else {
            let sum = fixed + reserved_kib + quiet;
            let [now, reserved, max] = [resident, reserved_kib, sum].map(|kib| kib / MIB);
            let measured =
                format_args!("{now} MiB with {reserved} reserved, where the sum is {max}");
            verdict.check(resident <= sum, format_args!("    then {measured}"));
        }
        let each = resident.saturating_sub(self.at_rest) / STREAMS;
        verdict.note(format_args!(
            "    {each} KiB for each stream; it has {requests} requests on {connections} connections"
        ));
        Ok(())
    }

    async fn expect_memory_back(&self, verdict: &mut Verdict, left: Instant) -> Result {
        loop {
            let resident = self.process.footprint()?.resident_kib;
            let Counts { reserved_kib, requests, .. } = Counts::of(&self.process).await?;
            let is_back = reserved_kib + requests == 0 && resident <= self.at_rest + LEFT_OVER;
            let (name, seconds, mib) = (self.name, left.elapsed().as_secs(), resident / MIB);
            if is_back || seconds >= 30 {
                let held =
                    format_args!("{mib} MiB, {reserved_kib} KiB reserved, {requests} requests");
                verdict
                    .check(is_back, format_args!("  {name}, {seconds} s after they left: {held}"));
                return Ok(());
            }
            pause(1000).await;
        }
    }
}
