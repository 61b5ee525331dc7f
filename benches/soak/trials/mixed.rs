//! A long, steady mix of good and bad requests, under which memory and descriptors stay flat.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use super::peer::{Answer, Peer, body, get, post, post_head};
use super::process::{Footprint, Process};
use super::{Result, Verdict};

const CLIENTS_EACH: u64 = 16;
/// Between the requests of one client.
const PACE: Duration = Duration::from_millis(50);
const SAMPLES: u32 = 200;

/// The files that are served, with their contents.
type Files = Arc<[(String, Vec<u8>)]>;

pub async fn run(verdict: &mut Verdict, length: Duration) -> Result {
    let root = tempfile::tempdir()?;
    let file = |id: u64| (format!("/{id}.txt"), body(id, 500 << (id % 10)));
    let files: Files = (0..40).map(file).collect();
    for (path, content) in files.iter() {
        std::fs::write(root.path().join(&path[1..]), content)?;
    }
    let echo = Process::example("echo", &[])?;
    // It logs every bad request, which would bury the verdict.
    let upstream = format!("http://{}", echo.addr);
    let proxy = Process::example_after("exec 2>/dev/null", "proxy", &[&upstream])?;
    let site = Process::example("files", &[&root.path().to_string_lossy()])?;

    let (end, mut clients) = (Instant::now() + length, JoinSet::new());
    for id in 0..CLIENTS_EACH {
        clients.spawn(client(echo.addr, id, end, None));
        clients.spawn(client(proxy.addr, CLIENTS_EACH + id, end, None));
        clients.spawn(client(site.addr, 2 * CLIENTS_EACH + id, end, Some(Arc::clone(&files))));
    }
    let mut servers = [("echo", echo, vec![]), ("proxy", proxy, vec![]), ("files", site, vec![])];
    let mut clock = tokio::time::interval(length / SAMPLES);
    for _ in 0..SAMPLES {
        clock.tick().await;
        for (_, server, samples) in &mut servers {
            samples.push(server.footprint()?);
        }
    }

    let requests: u64 = clients.join_all().await.into_iter().sum::<io::Result<_>>()?;
    verdict.note(format_args!("{requests} requests in {length:?}, and no wrong answer"));
    for (name, _, samples) in servers {
        // The first fifth is for warming up.
        let fifths: Vec<_> = samples.chunks(samples.len() / 5).map(median).collect();
        let (early, late) = (fifths[1], fifths[4]);
        let is_flat = late.resident_kib <= early.resident_kib * 11 / 10 + 1024
            && late.descriptors <= early.descriptors + CLIENTS_EACH;
        let resident: Vec<_> = fifths.iter().map(|fifth| fifth.resident_kib).collect();
        let descriptors: Vec<_> = fifths.iter().map(|fifth| fifth.descriptors).collect();
        verdict.check(
            is_flat,
            format_args!("{name}, by fifths: {resident:?} KiB, {descriptors:?} descriptors"),
        );
    }
    Ok(())
}

fn median(samples: &[Footprint]) -> Footprint {
    let of = |measure: fn(&Footprint) -> u64| {
        let mut values: Vec<_> = samples.iter().map(measure).collect();
        values.sort();
        values[values.len() / 2]
    };
    Footprint { resident_kib: of(|it| it.resident_kib), descriptors: of(|it| it.descriptors) }
}

/// Asks for `files`, or else for echoes, and returns how often.
async fn client(addr: SocketAddr, id: u64, end: Instant, files: Option<Files>) -> io::Result<u64> {
    let (mut clock, mut requests) = (tokio::time::interval(PACE), 0);
    let mut peer = Peer::connect(addr).await?;
    while clock.tick().await.into_std() < end {
        requests += 1;
        let roll = (id << 32 | requests).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        let goes_on = match (roll % 100, &files) {
            (..6, _) => misbehave(&mut peer, roll / 100).await.map(|()| false),
            (_, Some(files)) => fetch(&mut peer, roll / 100, files).await,
            (_, None) => echo(&mut peer, roll / 100).await,
        };
        let about = |error| io::Error::other(format!("client {id}, request {requests}: {error}"));
        if !goes_on.map_err(about)? {
            peer.reset()?;
            peer = Peer::connect(addr).await?;
        }
    }
    Ok(requests)
}

/// Returns whether the connection goes on.
async fn echo(peer: &mut Peer, roll: u64) -> io::Result<bool> {
    let small = body(roll, roll as usize % 2000);
    let answer = match roll % 200 {
        0 => peer.echo(&body(roll, 1 << 20)).await?,
        1..10 => peer.echo(&body(roll, 100_000)).await?,
        10..30 => {
            let head = "POST / HTTP/1.1\r\nHost: soak.test\r\nTransfer-Encoding: chunked\r\n\r\n";
            let chunks = "5\r\nchunk\r\n".repeat(100);
            let answer = peer.ask(format!("{head}{chunks}0\r\nSum: {roll}\r\n\r\n")).await?;
            answer.expect(200, "chunk".repeat(100).as_bytes())?
        }
        30..50 => {
            peer.ask([post(b"first"), post(&small)].concat()).await?.expect(200, b"first")?;
            peer.answer().await?.expect(200, &small)?
        }
        50..60 => peer.ask(get("/", "Connection: close\r\n")).await?.expect(200, b"")?,
        60..70 => {
            let cookie = format!("Cookie: a={}\r\n", "b".repeat(20_000));
            peer.ask(get(&format!("/{roll}?q={roll}"), &cookie)).await?.expect(200, b"")?
        }
        70..140 => peer.ask(get("/plaintext", "")).await?.expect(200, b"Hello, World!")?,
        _ => peer.echo(&small).await?,
    };
    Ok(!answer.closes())
}

/// Returns whether the connection goes on.
async fn fetch(peer: &mut Peer, roll: u64, files: &Files) -> io::Result<bool> {
    let (path, content) = &files[(roll / 20) as usize % files.len()];
    let answer = match roll % 20 {
        0 => return peer.send(get(path, "")).await.map(|()| false),
        1..4 => expect_status(peer, &get(&format!("/missing/{roll}"), ""), 404).await?,
        4..7 => expect_status(peer, &get(path, "If-None-Match: *\r\n"), 304).await?,
        7..10 => expect_status(peer, &get(path, "Accept-Encoding: gzip\r\n"), 200).await?,
        10..12 => expect_status(peer, &get(path, "Accept-Encoding: br\r\n"), 200).await?,
        12..15 => {
            peer.ask(get(path, "Range: bytes=100-\r\n")).await?.expect(206, &content[100..])?
        }
        _ => peer.ask(get(path, "")).await?.expect(200, content)?,
    };
    Ok(!answer.closes())
}

async fn misbehave(peer: &mut Peer, roll: u64) -> io::Result<()> {
    match roll % 4 {
        0 => peer.send("GET / HTTP/1.1\r\nHo").await,
        1 => peer.send(post_head(100_000) + "the start of a body").await,
        2 => expect_status(peer, &get("/", "No colon\r\n"), 400).await.map(drop),
        _ => expect_status(peer, &get("/", &"Field: value\r\n".repeat(200)), 431).await.map(drop),
    }
}

async fn expect_status(peer: &mut Peer, request: &str, status: u16) -> io::Result<Answer> {
    let answer = peer.ask(request).await?;
    let body = answer.body.clone();
    answer.expect(status, &body)
}
