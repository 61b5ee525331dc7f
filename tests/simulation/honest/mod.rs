//! Honest HTTP/2 peers against the server, the client and the proxy, all on their default settings.
//!
//! A seed chooses who talks to whom, how each peer gives credit, the network between them, and how
//! fast each body is written and read. Nothing may fail, and every byte has to arrive.

mod credit;
mod link;
mod origin;
mod pace;
mod peer;
mod plan;
mod visitor;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::runtime::{Builder, LocalOptions};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use zerohttp::handlers::ReverseProxy;
use zerohttp::server::LocalServer;
use zerohttp::{Client, Http2Settings, Server};

use self::credit::Policy;
use self::link::{Address, Link};
use self::plan::{Plan, Traffic};
use self::visitor::Visitor;
use crate::support::Dice;

const DEFAULT_SEEDS: u64 = 60;

#[test]
fn honest_peers_meet_no_limit_and_get_every_byte() {
    let mut failed = BTreeSet::new();
    for seed in crate::seeds_or(0..DEFAULT_SEEDS) {
        let mut builder = Builder::new_current_thread();
        let runtime = builder.enable_time().start_paused(true).build_local(LocalOptions::default());
        let (setup, faults) = runtime.unwrap().block_on(run(Dice(seed)));
        if let Some(first) = faults.first() {
            println!("seed {seed}: {setup:?}\n  the first of {} faults: {first}", faults.len());
            failed.insert(seed);
        }
    }
    assert!(failed.is_empty(), "rerun with ZEROHTTP_SEEDS set to one of {failed:?}");
}

/// Who is at one end.
#[derive(Clone, Copy, Debug)]
enum Party {
    Ours,
    /// Our client, as a visitor of the proxy.
    OursOverHttp1,
    Foreign(Policy),
}

#[derive(Debug)]
struct Setup {
    traffic: Traffic,
    visitor: Party,
    front: Link,
    /// The way from the proxy to the origin, if there is a proxy.
    back: Option<Link>,
    origin: Party,
}

impl Setup {
    fn new(dice: &mut Dice) -> Self {
        let traffic = Traffic::new(dice);
        let foreign = [(); 2].map(|()| Party::Foreign(Policy::new(dice)));
        let (visitor, has_proxy, origin) = dice.pick(&[
            (foreign[0], false, Party::Ours),
            (foreign[0], false, Party::Ours),
            (Party::Ours, false, foreign[1]),
            (Party::Ours, false, foreign[1]),
            (Party::Ours, false, Party::Ours),
            (foreign[0], true, Party::Ours),
            (foreign[0], true, foreign[1]),
            (Party::Ours, true, Party::Ours),
            (Party::OursOverHttp1, true, Party::Ours),
            (Party::OursOverHttp1, true, foreign[1]),
        ]);
        let front = Link::new(dice, traffic);
        let back = has_proxy.then(|| Link::new(dice, traffic));
        Self { traffic, visitor, front, back, origin }
    }
}

/// What has gone wrong in a run, in order.
#[derive(Clone)]
struct Faults {
    start: Instant,
    /// Whether the seed is run alone, and so tells its story.
    tells_frames: bool,
    list: Arc<Mutex<Vec<String>>>,
}

impl Faults {
    fn add(&self, fault: impl std::fmt::Display) {
        self.tell(&fault);
        self.list.lock().unwrap().push(format!("at {:?}, {fault}", self.start.elapsed()));
    }

    fn tell(&self, event: impl std::fmt::Display) {
        if self.tells_frames {
            println!("at {:?}, {event}", self.start.elapsed());
        }
    }
}

async fn run(mut dice: Dice) -> (Setup, Vec<String>) {
    let setup = Setup::new(&mut dice);
    let tells_frames = crate::seeds().count() == 1;
    let faults = Faults { start: Instant::now(), tells_frames, list: Arc::default() };
    let Traffic { callers, calls_each, .. } = setup.traffic;
    let plans: Arc<[Plan]> =
        (0..callers * calls_each).map(|id| Plan::new(id, setup.traffic, &mut dice)).collect();

    let (address, servers) = start_servers(&setup, &plans, &faults);
    // No visitor can see how far an origin has read of an upload that its proxy has passed on.
    let client = match setup.back {
        Some(_) => Client::builder().timeout(Duration::MAX).stall_timeout(Duration::MAX),
        None => Client::builder(),
    };
    let visitor = match setup.visitor {
        Party::Foreign(policy) => Visitor::foreign(address, policy),
        Party::Ours => Visitor::Ours(address.client(client)),
        Party::OursOverHttp1 => Visitor::Ours(address.http1_client(client)),
    };
    let mut callers = JoinSet::new();
    for own in plans.chunks(calls_each) {
        let (own, visitor, faults) = (own.to_vec(), visitor.clone(), faults.clone());
        callers.spawn_local(async move {
            for plan in own {
                if let Err(error) = visitor.call(&plan).await {
                    faults.add(format_args!("a visitor met {error:?} in {plan:?}"));
                }
            }
        });
    }
    let all_ended = async {
        callers.join_all().await;
        // Over HTTP/1.1 a visitor's close waits behind the upload that it has cancelled.
        while servers.iter().any(|server| server.stats().contexts_busy > 0) {
            sleep(Duration::from_secs(1)).await;
        }
    };
    if timeout(Duration::from_secs(100_000), all_ended).await.is_err() {
        faults.add("a call hangs");
    }

    // The connections are still open, so this does not come of their closing.
    sleep(Duration::from_secs(5)).await;
    for stats in servers.iter().map(LocalServer::stats) {
        if stats.panics + stats.memory_refusals + stats.memory_used > 0 {
            faults.add(format_args!("a server is left with {stats:?}"));
        }
    }
    let faults = faults.list.lock().unwrap().clone();
    (setup, faults)
}

/// Returns where visitors go, and the servers that are ours.
fn start_servers(
    setup: &Setup,
    plans: &Arc<[Plan]>,
    faults: &Faults,
) -> (Address, Vec<LocalServer>) {
    let mut servers = Vec::new();
    let address = Address::new("origin", setup.back.unwrap_or(setup.front), faults);
    match setup.origin {
        Party::Foreign(policy) => origin::serve_foreign(&address, policy, plans, faults),
        _ => servers.push(origin::serve_ours(&address, plans, faults)),
    }
    if setup.back.is_none() {
        return (address, servers);
    }
    let proxy = ReverseProxy::over(address.client(ReverseProxy::client_builder()));
    let log = faults.clone();
    let proxy = Server::new(proxy).http2(Http2Settings::new()).on_complete(move |done| {
        if let Some(status) = done.status().filter(|status| status.is_server_error()) {
            log.add(format_args!("the proxy answered {status}: {:?}", done.error()));
        }
    });
    let (proxy, address) = (proxy.into_local(), Address::new("proxy", setup.front, faults));
    address.serve(&proxy);
    servers.push(proxy);
    (address, servers)
}
