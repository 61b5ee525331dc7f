//! Handlers that block at random on several workers, amid reloads, hand-overs and shutdowns.
//!
//! The clients and the server's hooks each keep books, which have to agree with each other and with
//! the server's counters. The server runs in this process, so that those can be read once it has stopped.

mod audit;
mod clients;
mod http1;
mod http2;
mod message;
mod server;

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../../../tests/support/dice.rs"]
mod dice;

use std::net::TcpListener;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::{ClientConfig, RootCertStore};
use zerohttp::server::{Listener, Tls, TlsBuilder};

use self::clients::{Clients, Trust};
use self::server::{Instance, MAX_PER_IP};
use super::{Result, Verdict, pause, stand_in};

/// What varies from round to round.
#[derive(Clone, Copy, Debug)]
struct Plan {
    round: u64,
    workers: usize,
    uses_ring: bool,
    /// Whether the workers share a listener, which passes to a second server. Otherwise each has its own.
    hands_over: bool,
}

/// Every combination of the ring and the listeners occurs within so many rounds.
const MIN_ROUNDS: u64 = 4;

#[derive(Default)]
struct Totals {
    answered: u64,
    connections: u64,
    refused: u64,
    blocks: u64,
    long_blocks: u64,
    reloads: u64,
    stalls: u64,
    /// Without the ring, and with it.
    moved: [u64; 2],
}

pub async fn run(verdict: &mut Verdict, length: Duration) -> Result {
    let identities = [Identity::new()?, Identity::new()?];
    let start = Instant::now();
    let mut totals = Totals::default();
    let mut round = 0;
    while round < MIN_ROUNDS || start.elapsed() < length {
        let workers = 2 + (round % 3) as usize;
        let plan = Plan { round, workers, uses_ring: round & 1 == 0, hands_over: round & 2 != 0 };
        run_round(plan, &identities, &mut totals).await.map_err(|it| format!("{plan:?}: {it}"))?;
        round += 1;
    }
    let Totals { answered, connections, refused, blocks, long_blocks, reloads, stalls, moved } =
        totals;
    verdict.check(
        answered > 0 && refused > 0,
        format_args!(
            "{round} rounds: {answered} answered in order on {connections} connections, {refused} \
             refused by the caps, and all counts agree"
        ),
    );
    verdict.check(
        long_blocks > 0,
        format_args!(
            "{blocks} blocks, {long_blocks} of over a second, {stalls} counted as stalls; \
             {reloads} reloads"
        ),
    );
    let [without_ring, with_ring] = moved;
    verdict.check(
        without_ring > 0 && with_ring > 0,
        format_args!(
            "{with_ring} connections moved with the ring on, and {without_ring} with it off"
        ),
    );
    Ok(())
}

async fn run_round(plan: Plan, identities: &[Identity; 2], totals: &mut Totals) -> Result {
    let tls = identities[0].settings().build()?;
    let shared = plan.hands_over.then(shared_listeners).transpose()?;
    let start = || -> Result<Instance> {
        let [plain, secure] = match &shared {
            Some([plain, secure]) => [plain.try_clone()?.into(), secure.try_clone()?.into()],
            None => [Listener::tcp("127.0.0.1:0")?, Listener::tcp("127.0.0.1:0")?],
        };
        Ok(Instance::start(plan, [plain, secure.tls(tls.clone())])?)
    };
    let mut servers = vec![start()?];
    let trust = Trust::new(trusting(&[&identities[0], &identities[1]])?);
    let clients = Clients::new(plan.round, servers[0].handle.local_addrs(), trust);
    let mut keep_reloading = async |times: usize| -> Result {
        for identity in identities.iter().cycle().skip(1).take(times) {
            pause(500).await;
            tls.replace(identity.settings())?;
            totals.reloads += 1;
            http1::check_certificate(&clients, trusting(&[identity])?).await?;
        }
        Ok(())
    };

    // The first load ends with the server running, so that what is left under the caps can be measured.
    let load = clients.start();
    keep_reloading(6).await?;
    clients.stop_dialling().await;
    clients.wind_down();
    clients::finish(load).await?;
    audit::settle(&clients, &servers).await?;
    let peak = clients.books().crowd_peak;
    if peak > MAX_PER_IP {
        return Err(format!("an address had {peak} connections at once").into());
    }
    http1::check_caps(&clients).await?;
    audit::settle(&clients, &servers).await?;

    clients.resume().await;
    let load = clients.start();
    keep_reloading(2).await?;
    clients.expect_shutdown();
    if plan.hands_over {
        servers.push(start()?);
        servers[0].handle.shutdown();
        keep_reloading(2).await?;
    }
    // A client that connects while a listener closes is reset, and no count could include it.
    clients.stop_dialling().await;
    servers.iter().for_each(|server| server.handle.shutdown());
    clients::finish(load).await?;
    for server in &servers {
        server.handle.stopped().await?;
    }
    audit::compare(&clients, &servers)?;

    let books = clients.books();
    totals.answered += books.answered.values().sum::<u64>();
    totals.connections += books.dialled;
    totals.refused += books.refused;
    for server in &servers {
        let stats = server.handle.stats();
        totals.stalls += stats.worker_stalls;
        totals.moved[usize::from(plan.uses_ring)] += stats.connections_moved;
        let books = server.books();
        totals.blocks += books.blocks;
        totals.long_blocks += books.long_blocks;
    }
    Ok(())
}

/// Their connections have small send buffers, so that many writes are short.
fn shared_listeners() -> Result<[TcpListener; 2]> {
    let listeners = [stand_in::listen()?, stand_in::listen()?];
    for listener in &listeners {
        socket2::SockRef::from(listener).set_send_buffer_size(64 * 1024)?;
    }
    Ok(listeners)
}

/// A certificate and its key.
struct Identity(rcgen::CertifiedKey<rcgen::KeyPair>);

impl Identity {
    fn new() -> Result<Self> {
        Ok(Self(rcgen::generate_simple_self_signed(["soak.test".into()])?))
    }

    fn settings(&self) -> TlsBuilder {
        Tls::builder().add_certificate_pem(self.0.cert.pem(), self.0.signing_key.serialize_pem())
    }
}

fn trusting(identities: &[&Identity]) -> Result<Arc<ClientConfig>> {
    let mut roots = RootCertStore::empty();
    for identity in identities {
        roots.add(identity.0.cert.der().clone())?;
    }
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let config = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?;
    Ok(config.with_root_certificates(roots).with_no_client_auth().into())
}
