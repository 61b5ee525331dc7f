//! Crowds that each pass one limit, on a server with default settings in 1 GiB of address space.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::client::Client;
use super::frames::{self, DATA, END_HEADERS, END_STREAM, Frames, HEADERS, frame};
use crate::trials::exposed::Target;
use crate::trials::healthy::{self, PROMPT};
use crate::trials::process::{Footprint, Process};
use crate::trials::{Result, Verdict, pause};

const MIB: u64 = 1024;
const CONNECTIONS: u64 = 20;
const STREAMS: u32 = 128;

/// What the server may hold, in KiB. It is somewhat less than the sum in `docs/limits.md`.
const WINDOWS: u64 = 64 * MIB;
const FIXED_OVERHEAD: u64 = 16 * MIB;
const PER_STREAM: u64 = 96;

const INITIAL_WINDOW_SIZE: u16 = 4;

type Connection = Frames<TcpStream>;

struct Trial<'a> {
    verdict: &'a mut Verdict,
    server: Process,
    target: Target,
    at_rest: Footprint,
}

pub async fn run(verdict: &mut Verdict) -> Result {
    let directory = tempfile::tempdir()?;
    let (server, target) = Target::start(directory.path(), false)?;
    let at_rest = server.footprint()?;
    verdict.note(format_args!("at rest: {at_rest}"));
    let mut trial = Trial { verdict, server, target, at_rest };

    for (name, flood, limit) in frames::floods("/") {
        let addr = trial.server.addr;
        let flood_for_a_second = async |mut connection: Connection| {
            let start = Instant::now();
            while start.elapsed().as_secs() < 1 {
                let last_words = connection.last_words(&flood).await;
                // Replies to a flood that is read in one piece pass their own limit too.
                if ![limit, "max_queued_replies"].iter().any(|it| last_words.contains(it)) {
                    return Ok(last_words);
                }
                connection = Frames::client(TcpStream::connect(addr).await?).await;
            }
            Ok(limit.into())
        };
        trial.crowd(name, &[limit], 1, flood_for_a_second).await?;
    }
    // Those for which the budget has no room are reset at once, and the rest at their timeout.
    trial.crowd("shut windows", &["reset 8", "reset 11"], 8, shut_windows).await?;
    trial.crowd("no reading", &["closed"], 8, never_read).await?;
    trial.crowd("unread bodies", &["204."], 8, unread_bodies).await?;
    trial.crowd("heads that decode to 27 KB", &["reset 7", "204."], 2, swelling_heads).await?;

    // The last handlers sleep for 8 s.
    pause(12_000).await;
    let (left, used) = (trial.server.footprint()?, trial.target.memory_used().await?);
    let is_back = used == 0
        && left.resident_kib <= at_rest.resident_kib + FIXED_OVERHEAD
        && left.descriptors <= at_rest.descriptors;
    trial.verdict.check(is_back, format_args!("afterwards: {used} bytes reserved, {left}"));
    Ok(())
}

impl Trial<'_> {
    /// Has each connection `act` beside a healthy client, which is watched for so many `seconds`.
    /// Every end has to be `expected`, and the first of those has to occur.
    async fn crowd(
        &mut self,
        what: &str,
        expected: &[&str],
        seconds: u64,
        act: impl AsyncFn(Connection) -> io::Result<String>,
    ) -> Result {
        self.server.reset_peak()?;
        let (start, addr) = (Instant::now(), self.server.addr);
        let visit = async |_| act(Frames::client(TcpStream::connect(addr).await?).await).await;
        let crowd = async { (join_all((0..CONNECTIONS).map(visit)).await, start.elapsed()) };
        let healthy = healthy::watch(async move || Client::connect(addr).await, seconds);
        let ((ends, took), waits) = tokio::join!(crowd, healthy);

        let mut counts = BTreeMap::new();
        for end in ends {
            *counts.entry(end.unwrap_or_else(|error| error.to_string())).or_insert(0) += 1;
        }
        let is_expected =
            counts.contains_key(expected[0]) && counts.keys().all(|end| expected.contains(&&**end));
        self.verdict.check(is_expected, format_args!("{what}: {counts:?} after {took:.1?}"));

        let (peak, waits) = (self.server.peak_kib()?, waits?);
        let streams = CONNECTIONS * u64::from(STREAMS);
        let max = self.at_rest.resident_kib + FIXED_OVERHEAD + WINDOWS + streams * PER_STREAM;
        self.verdict.check(peak <= max, format_args!("  at most {} MiB resident", peak / MIB));
        self.verdict.check(waits.percentile(99) < PROMPT, format_args!("  healthy: {waits}"));
        Ok(())
    }
}

fn on_each_stream(frames: impl Fn(u32) -> Vec<u8>) -> Vec<u8> {
    (0..STREAMS).flat_map(|index| frames(2 * index + 1)).collect()
}

/// Returns the first thing that happens to a stream, other than a 200 and its body.
async fn first_end(mut connection: Connection) -> io::Result<String> {
    loop {
        let frame = tokio::time::timeout(Duration::from_secs(60), connection.next()).await?;
        match frame.split_once(": ").map_or(&*frame, |(_, news)| news) {
            news if news.starts_with("200") || news.ends_with(" bytes") => {}
            news => return Ok(news.into()),
        }
    }
}

async fn shut_windows(mut connection: Connection) -> io::Result<String> {
    connection.send(frames::setting(INITIAL_WINDOW_SIZE, 0)).await;
    connection.send(on_each_stream(|id| frames::open(id, "GET /endless"))).await;
    first_end(connection).await
}

/// Gives all the credit there is, and only writes, which fails once the server has closed.
async fn never_read(mut connection: Connection) -> io::Result<String> {
    connection.send(frames::setting(INITIAL_WINDOW_SIZE, 1 << 30)).await;
    connection.send(frames::credit(0, 1 << 30)).await;
    connection.send(on_each_stream(|id| frames::open(id, "GET /endless"))).await;
    for _ in 0..60 {
        pause(1000).await;
        if connection.stream.write_all(&frames::credit(0, 1)).await.is_err() {
            return Ok("closed".into());
        }
    }
    Ok("still open".into())
}

/// Sends all that it has credit for to handlers that never read.
async fn unread_bodies(mut connection: Connection) -> io::Result<String> {
    const PIECE: u32 = 16_000;
    connection.send(on_each_stream(|id| frames::open(id, "POST /unread"))).await;
    let mut pieces = (0..4 * STREAMS).map(|n| frame(DATA, 0, n / 4 * 2 + 1, [0; PIECE as usize]));
    let mut credit = 65_535;
    while let Ok(Some((kind, _, id, payload))) =
        tokio::time::timeout(Duration::from_secs(2), connection.raw()).await
    {
        if (kind, id) == (frames::WINDOW_UPDATE, 0) {
            credit += u32::from_be_bytes(payload.try_into().unwrap_or_default());
        }
        for piece in pieces.by_ref().take((credit / PIECE) as usize) {
            connection.send(piece).await;
            credit -= PIECE;
        }
    }
    first_end(connection).await
}

/// Each head names one large entry of the table seven times.
async fn swelling_heads(mut connection: Connection) -> io::Result<String> {
    let request = frames::block(&frames::request_fields("GET /unread"));
    let mut entry = frames::block(&format!("a={}", "b".repeat(3800)));
    entry[0] = 0x40;
    let head = |id| {
        let block = [&request[..], if id == 1 { &entry } else { &[] }, &[0xbe; 7]].concat();
        frame(HEADERS, END_HEADERS | END_STREAM, id, block)
    };
    connection.send(on_each_stream(head)).await;
    first_end(connection).await
}
