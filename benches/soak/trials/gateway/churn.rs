//! Upstreams are killed and restarted, and the sites are reloaded, under clients that never retry.

use std::collections::HashSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fs, io};

use tokio::task::JoinSet;
use xxhash_rust::xxh64::xxh64;

use super::upstream;
use crate::trials::exposed::certify;
use crate::trials::peer::{Peer, get, text};
use crate::trials::process::Process;
use crate::trials::{Result, Verdict, pause};

const ROUNDS: usize = 10;
const CALLERS: u8 = 50;
const STREAMS: u8 = 50;

#[derive(Clone)]
struct Gateway {
    addr: SocketAddr,
    tls: Arc<rustls::ClientConfig>,
    is_over: Arc<AtomicBool>,
}

#[derive(Default)]
struct Tally {
    idempotent: u64,
    /// The ids of those that were answered.
    orders: Vec<String>,
    failed_orders: u64,
    processes: HashSet<String>,
}

pub async fn churn(verdict: &mut Verdict) -> Result {
    let directory = tempfile::tempdir()?;
    let (sites, ledger) = (directory.path().join("sites"), directory.path().join("ledger"));
    let tls = certify(directory.path())?;
    let start = |addr| upstream::start(&ledger, addr);
    let (mut pool, steady) = (vec![start(None)?, start(None)?, start(None)?], start(None)?);
    write_sites(directory.path(), &pool, &steady, 0)?;
    let server = Process::example("gateway", &[&sites.to_string_lossy()])?;
    let gateway = Gateway { addr: server.addr, tls, is_over: Arc::default() };
    let before = server.footprint()?;

    let callers: JoinSet<_> = (0..CALLERS).map(|id| gateway.clone().call(id)).collect();
    let mut streams: JoinSet<_> = (0..STREAMS).map(|_| gateway.clone().listen()).collect();
    (0..STREAMS).for_each(|id| _ = streams.spawn(gateway.clone().chat(id)));
    let mut reloads = 0;
    for round in 1..=ROUNDS {
        pause(1000).await;
        let addr = pool.remove(0).addr;
        pause(500).await;
        pool.push(start(Some(addr))?);
        // An upstream that was ejected has to find its own way back.
        pause(5000).await;
        write_sites(directory.path(), &pool, &steady, round)?;
        server.signal(libc::SIGHUP)?;
        pause(500).await;
        reloads += usize::from(gateway.serves(&format!("round{round}.test")).await?);
    }
    gateway.is_over.store(true, Relaxed);
    verdict.check(reloads == ROUNDS, format_args!("{reloads} reloads took effect"));
    judge_calls(verdict, callers.join_all().await, &fs::read_to_string(&ledger)?);
    let cut: Vec<_> = streams.join_all().await.into_iter().filter_map(io::Result::err).collect();
    let count = cut.len();
    verdict.check(count == 0, format_args!("{count} of {} streams were cut", 2 * STREAMS));
    cut.iter().take(3).for_each(|error| verdict.note(error));

    // The last pools keep their connections until those have been idle for too long.
    let mut after = server.footprint()?;
    for _ in 0..120 {
        if after.descriptors > before.descriptors + SPARE_DESCRIPTORS {
            pause(1000).await;
            after = server.footprint()?;
        }
    }
    let is_level = after.descriptors <= before.descriptors + SPARE_DESCRIPTORS;
    verdict.check(is_level, format_args!("before: {before}; after: {after}"));
    Ok(())
}

/// The probes keep a connection to each upstream.
const SPARE_DESCRIPTORS: u64 = 4;

/// Each round adds a host of its own, by which it shows.
fn write_sites(directory: &Path, pool: &[Process], steady: &Process, round: usize) -> Result {
    let keys = format!("{0}/chain.pem {0}/key.pem", directory.display());
    let pool: Vec<_> = pool.iter().map(|upstream| upstream.addr.to_string()).collect();
    let (pool, steady) = (pool.join(" "), steady.addr);
    let sites = format!("soak.test {keys} {pool}\nround{round}.test {keys} {steady}\n");
    Ok(fs::write(directory.join("sites"), sites)?)
}

fn judge_calls(verdict: &mut Verdict, outcomes: Vec<io::Result<Tally>>, ledger: &str) {
    let (mut all, mut failures) = (Tally::default(), Vec::new());
    for outcome in outcomes {
        let Ok(tally) = outcome.map_err(|error| failures.push(error)) else { continue };
        all.idempotent += tally.idempotent;
        all.failed_orders += tally.failed_orders;
        all.orders.extend(tally.orders);
        all.processes.extend(tally.processes);
    }
    let (answered, failed) = (all.idempotent, failures.len());
    verdict.check(failed == 0, format_args!("GET and PUT: {answered} right, {failed} failed"));
    failures.iter().take(3).for_each(|error| verdict.note(error));

    let received: HashSet<_> = ledger.lines().collect();
    let twice = ledger.lines().count() - received.len();
    let (answered, failed) = (all.orders.len(), all.failed_orders);
    verdict.check(
        twice == 0 && all.orders.iter().all(|id| received.contains(&**id)),
        format_args!("POST: {answered} right, {failed} got 502, {twice} were sent twice"),
    );
    let processes = all.processes.len();
    verdict.check(processes == ROUNDS + 3, format_args!("{processes} processes answered"));
}

impl Gateway {
    /// The rate limit is for each address.
    async fn connect(&self, host: u8) -> io::Result<Peer> {
        let source = Ipv4Addr::new(127, 0, 1, host);
        Peer::connect_from(source, self.addr, Some(Arc::clone(&self.tls))).await
    }

    async fn serves(&self, host: &str) -> io::Result<bool> {
        let request = format!("GET /health HTTP/1.1\r\nHost: {host}\r\n\r\n");
        Ok(self.connect(200).await?.ask(request).await?.status == 200)
    }

    /// Bodies are of up to 60,000 bytes, so most are streamed, and all can be sent again.
    async fn call(self, caller: u8) -> io::Result<Tally> {
        let (mut peer, mut tally) = (self.connect(caller + 1).await?, Tally::default());
        for id in (u64::from(caller) << 32..).take_while(|_| !self.is_over.load(Relaxed)) {
            let body = text(id, (id.wrapping_mul(7919) % 60_000) as usize);
            let digest = xxh64(&body, 0).to_string();
            let with_body = |start: &str| {
                let fields = format!("Host: soak.test\r\nContent-Length: {}", body.len());
                [format!("{start}?id={id} HTTP/1.1\r\n{fields}\r\n\r\n").as_bytes(), &body].concat()
            };
            let got = peer.ask(get(&format!("/text?id={id}"), "")).await?;
            let got = got.expect(200, &text(id, id as usize % 4000))?;
            peer.ask(with_body("PUT /digest")).await?.expect(200, digest.as_bytes())?;
            tally.processes.extend(got.field("process").map(String::from));
            tally.idempotent += 2;

            let order = peer.ask(with_body("POST /order")).await?;
            if order.status == 502 {
                tally.failed_orders += 1;
                peer = self.connect(caller + 1).await?;
            } else {
                order.expect(200, digest.as_bytes())?;
                tally.orders.push(id.to_string());
            }
        }
        Ok(tally)
    }

    async fn listen(self) -> io::Result<()> {
        let mut peer = self.connect(201).await?;
        peer.send("GET /events HTTP/1.1\r\nHost: round0.test\r\n\r\n").await?;
        peer.head().await?;
        let mut events = Vec::new();
        for number in (0u64..).take_while(|_| !self.is_over.load(Relaxed)) {
            let event = format!("data: {number}\n\n");
            while events.len() < event.len() && peer.chunk(&mut events).await? {}
            if !events.starts_with(event.as_bytes()) {
                return Err(io::Error::other(format!("event {number} is missing")));
            }
            events.drain(..event.len());
        }
        Ok(())
    }

    async fn chat(self, id: u8) -> io::Result<()> {
        let mut peer = self.connect(202).await?;
        let fields = "Host: round0.test\r\nConnection: Upgrade\r\nUpgrade: websocket";
        peer.ask(format!("GET /socket HTTP/1.1\r\n{fields}\r\n\r\n")).await?.expect(101, b"")?;
        for seed in (u64::from(id) << 32..).take_while(|_| !self.is_over.load(Relaxed)) {
            let message = text(seed, 1000);
            peer.send(&message).await?;
            peer.expect(&message).await?;
            pause(100).await;
        }
        Ok(())
    }
}
