//! One run from start to end.

#![cfg_attr(not(feature = "http2"), allow(unused_variables))]

use std::cell::RefCell;
use std::io::Write;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::runtime::{Builder, Handle, LocalOptions};
use tokio::task::{JoinSet, spawn_local};
use tokio::time::{sleep, timeout};
use zerohttp::client::{HostClient, PipelineClient};
use zerohttp::server::LocalServer;
use zerohttp::testing::{MemoryDialer, MemoryListener};
use zerohttp::{Client, RequestCtx, Server, streaming};

use crate::Census;
use crate::caller::{Caller, Outcome};
use crate::handler::{Ledger, MAX_BODY_SIZE, handle};
#[cfg(feature = "http2")]
use crate::http2;
use crate::network::Weather;
use crate::plan::Plan;
use crate::support::Dice;

/// Longer than any stall and any timeout together.
const SETTLING: Duration = Duration::from_secs(400);

thread_local! {
    /// A server's handler is made by a `Send` function, so this is how it gets its ledger.
    static LEDGER: RefCell<Rc<Ledger>> = RefCell::default();
}

/// With the feature, odd seeds run over HTTP/2.
pub fn run(seed: u64) -> Census {
    let is_http2 = cfg!(feature = "http2") && seed % 2 == 1;
    let mut builder = Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build_local(LocalOptions::default());
    runtime.unwrap().block_on(async {
        let census = timeout(100 * SETTLING, live(Dice(seed), is_http2)).await;
        let census = census.expect("something hangs");
        sleep(SETTLING).await;
        assert_eq!(Handle::current().metrics().num_alive_tasks(), 0, "a task lives on");
        census
    })
}

async fn live(mut dice: Dice, is_http2: bool) -> Census {
    let (weather, listener) = (Weather::default(), MemoryListener::new());
    let max_requests = dice.pick(&[3, u64::MAX, u64::MAX]);
    let max_streams = is_http2.then(|| dice.pick(&[1, 3, 128, 128]));
    let (server, completions) = server(&mut dice, max_requests, max_streams);
    let client = client(listener.dialer(), &weather, &mut dice, is_http2);
    let pipeline = PipelineClient::builder(client.clone()).max_pending(1 + dice.below(8)).build();
    let accepting = spawn_local(accept(listener, server.clone(), weather.clone(), dice.fork()));
    let ledger = LEDGER.take();
    let may_refuse = max_streams.is_some_and(|streams| streams < 128 || max_requests < u64::MAX);
    let census = Census::new();
    let mut world = World { server, completions, ledger, client, pipeline, may_refuse, census };

    weather.set_stormy(true);
    let calls = world.calls(dice.fork(), true).await;
    weather.set_stormy(false);
    world.settle(&calls).await;

    #[cfg(feature = "http2")]
    let abuser = is_http2.then(|| spawn_local(http2::abuse(world.server.clone(), dice.fork())));
    let calls = world.calls(dice.fork(), false).await;
    #[cfg(feature = "http2")]
    if let Some(abuser) = abuser {
        world.census.insert(abuser.await.unwrap(), 1);
    }
    calls.iter().for_each(|(plan, outcome)| expect_as_planned(plan, outcome));
    world.settle(&calls).await;

    let (is_stormy, is_patient) = (dice.one_in(3), dice.one_in(2));
    weather.set_stormy(is_stormy);
    let (calls, ()) = tokio::join!(biased; world.calls(dice.fork(), is_stormy), async {
        sleep(dice.millis(&[10, 300])).await;
        accepting.abort();
        world.server.shutdown_within(if is_patient { SETTLING } else { dice.millis(&[1, 50]) });
    });
    for (plan, outcome) in calls.iter().filter(|_| is_patient && !is_stormy) {
        if world.ledger.begun.borrow().contains(&plan.id) {
            expect_as_planned(plan, outcome);
        }
    }
    world.settle(&calls).await;
    world.census
}

struct World {
    server: LocalServer,
    completions: Arc<AtomicU64>,
    ledger: Rc<Ledger>,
    client: HostClient,
    pipeline: PipelineClient,
    /// Whether a stream can meet a limit that its client could not know of: the connection has had
    /// all its requests, or a handler is still at work behind the end of its response.
    may_refuse: bool,
    census: Census,
}

impl World {
    async fn calls(&self, mut dice: Dice, is_stormy: bool) -> Vec<(Plan, Outcome)> {
        let mut callers = JoinSet::new();
        for _ in 0..=dice.below(6) {
            let (client, pipeline) = (self.client.clone(), self.pipeline.clone());
            let ((request, response), may_refuse) = (Default::default(), self.may_refuse);
            let mut caller = Caller { client, pipeline, dice: dice.fork(), request, response };
            callers.spawn_local(async move {
                let mut calls = Vec::new();
                for _ in 0..8 {
                    let plan = Plan::of(caller.dice.roll());
                    let mut outcome = caller.call(plan, is_stormy).await;
                    // The client itself repeats those whose body it still has.
                    while may_refuse && outcome.was_refused() {
                        outcome = caller.call(plan, is_stormy).await;
                    }
                    trace(format_args!("call {}: {outcome:?}", plan.id));
                    calls.push((plan, outcome));
                    if is_stormy && caller.dice.one_in(4) {
                        sleep(caller.dice.millis(&[100, 100_000])).await;
                    }
                }
                calls
            });
        }
        callers.join_all().await.into_iter().flatten().collect()
    }

    /// Counts `calls`, and waits for every timeout. By then nothing may be held or owed.
    async fn settle(&mut self, calls: &[(Plan, Outcome)]) {
        for (plan, outcome) in calls {
            *self.census.entry(describe(plan, outcome)).or_default() += 1;
        }
        sleep(SETTLING).await;
        let (server, client) = (self.server.stats(), self.client.stats());
        assert_eq!(server.panics, self.ledger.planned_panics.get(), "a check in a handler failed");
        assert_eq!((server.connections_open, server.contexts_busy), (0, 0));
        assert_eq!(server.requests, self.completions.load(Relaxed));
        assert_eq!(
            (client.connections_open, client.calls_waiting, self.pipeline.pending()),
            (0, 0, 0)
        );
        assert_eq!(Rc::strong_count(&self.ledger), 2, "a value has outlived its request");
    }
}

#[track_caller]
fn expect_as_planned(plan: &Plan, outcome: &Outcome) {
    match (plan.status(), outcome) {
        (Some(planned), Outcome::Answered(status)) if planned == *status => {}
        (None, Outcome::Failed(error)) if !error.is_timeout() => {}
        _ => panic!("with no fault, {plan:?} ended as {outcome:?}"),
    }
}

fn describe(plan: &Plan, outcome: &Outcome) -> &'static str {
    match outcome {
        Outcome::Answered(200) => "whole",
        Outcome::Answered(408) => "408",
        Outcome::Answered(413) => "413",
        Outcome::Answered(500) => "500",
        Outcome::Answered(_) => "other status",
        Outcome::Failed(error) if error.is_timeout() => "timed out",
        Outcome::Failed(_) if plan.status().is_none() => "cut",
        Outcome::Failed(_) => "failed",
        Outcome::Cancelled => "cancelled",
    }
}

/// Tells the story of a seed that is run alone.
fn trace(event: std::fmt::Arguments<'_>) {
    if crate::seeds().count() == 1 {
        // Not `eprintln!`, whose captured output would count as a leak.
        _ = writeln!(std::io::stderr(), "{event}");
    }
}

/// The server, and how often its completion hook has been called.
fn server(
    dice: &mut Dice,
    max_requests: u64,
    max_streams: Option<u32>,
) -> (LocalServer, Arc<AtomicU64>) {
    let completions = Arc::new(AtomicU64::new(0));
    let count = Arc::clone(&completions);
    let server = Server::per_worker(|| {
        let ledger = LEDGER.with_borrow(Rc::clone);
        streaming(async move |ctx: &mut RequestCtx| handle(ctx, &ledger).await)
    });
    let server = server
        .max_body_size(MAX_BODY_SIZE)
        .max_requests_per_connection(max_requests)
        .max_pooled_contexts(dice.pick(&[0, 1, 1024, 1024]))
        .max_pooled_buffer_size(dice.pick(&[100, 512 * 1024]))
        .read_timeout(Duration::from_secs(dice.pick(&[5, 30])))
        .write_timeout(Duration::from_secs(dice.pick(&[5, 30])))
        .on_complete(move |done| {
            count.fetch_add(1, Relaxed);
            let plan = done.request().and_then(|it| it.path()[1..].parse().ok()).map(Plan::of);
            trace(format_args!(
                "connection {}: {:?} for {plan:?}",
                done.connection().id(),
                done.status()
            ));
        });
    #[cfg(feature = "http2")]
    let server = match max_streams {
        Some(streams) => server.http2(http2::settings(streams, dice)),
        None => server,
    };
    (server.into_local(), completions)
}

fn client(dialer: MemoryDialer, weather: &Weather, dice: &mut Dice, is_http2: bool) -> HostClient {
    let (weather, streams) = (weather.clone(), Mutex::new(dice.fork()));
    let builder = Client::builder().dialer(move |_| {
        let (dialer, weather) = (dialer.clone(), weather.clone());
        let mut dice = streams.lock().unwrap().fork();
        async move {
            sleep(dice.millis(&[1, 5])).await;
            if weather.is_stormy() && dice.one_in(20) {
                sleep(dice.millis(&[10, 60_000])).await;
                return Err(std::io::ErrorKind::ConnectionRefused.into());
            }
            Ok(weather.afflict(dialer.dial().await?, dice))
        }
    });
    #[cfg(feature = "http2")]
    let builder = if is_http2 { http2::client(builder, dice) } else { builder };
    let builder = builder.timeout(Duration::from_secs(dice.pick(&[30, 100])));
    builder.max_connections_per_origin(1 + dice.below(5)).build_host("simulation.test").unwrap()
}

async fn accept(
    mut listener: MemoryListener,
    server: LocalServer,
    weather: Weather,
    mut dice: Dice,
) {
    loop {
        let (stream, peer) = listener.accept().await;
        spawn_local(server.serve_connection_from(weather.afflict(stream, dice.fork()), peer));
    }
}
