//! The client workloads of fasthttp's own benchmarks, on one thread.
//!
//! | Group | What is timed |
//! |---|---|
//! | `alone` | The client, against a stream that answers each write with a canned reply |
//! | `in-memory`, `tcp` | The client and the server, with this many callers and connections |
//! | `one-connection` | The same in memory, with this many callers queueing for one connection |
//!
//! fasthttp's version of the last has its handler sleep, and so times the sleep. This one times
//! the queue.

mod setups;

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use criterion::{Bencher, BenchmarkId, Criterion};
use tokio::runtime::{Builder, Runtime};
use tokio::task::{JoinSet, LocalSet};
use zerohttp::{Client, Request, Response, StatusCode};

use self::setups::{Setup, canned, in_memory, over_tcp};

/// A client, and the runtime that it and its server live on.
struct Rig {
    tasks: LocalSet,
    runtime: Runtime,
    client: Client,
    callers: Vec<(Request, Response)>,
    body: &'static str,
}

impl Rig {
    fn new(callers: usize, connections: usize, setup: impl Future<Output = Setup>) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let (tasks, mut request) = (LocalSet::new(), Request::new());
        let Setup { client, url, body } = tasks.block_on(&runtime, setup);
        request.set_uri(url).unwrap();
        let client = client
            .max_connections_per_origin(connections)
            .timeout(Duration::from_secs(600))
            .build();
        let callers = vec![(request, Response::new()); callers];
        Self { tasks, runtime, client, callers, body }
    }

    /// The callers share the calls. Each reuses one request and one response, and checks it.
    fn time(&mut self, bencher: &mut Bencher) {
        bencher.iter_custom(|calls| {
            let (left, mut running, body) = (Rc::new(Cell::new(calls)), JoinSet::new(), self.body);
            for mut caller in self.callers.drain(..) {
                let (client, left) = (self.client.clone(), Rc::clone(&left));
                let call = async move {
                    let (request, response) = &mut caller;
                    while left.replace(left.get().saturating_sub(1)) > 0 {
                        client.send(request, response).await.unwrap();
                        assert!(response.status() == StatusCode::OK);
                        assert!(response.body() == body.as_bytes());
                    }
                    caller
                };
                running.spawn_local_on(call, &self.tasks);
            }
            let start = Instant::now();
            self.callers = self.tasks.block_on(&self.runtime, running.join_all());
            start.elapsed()
        });
    }
}

fn workloads(criterion: &mut Criterion) {
    let mut rig = Rig::new(1, 1, canned());
    criterion.bench_function("alone", |bencher| rig.time(bencher));

    type MakeRig = fn(usize) -> Rig;
    let groups: [(&str, &[usize], MakeRig); 3] = [
        ("in-memory", &[1, 10, 100, 1000, 10_000], |n| Rig::new(n, n, in_memory())),
        ("tcp", &[1, 10, 100], |n| Rig::new(n, n, over_tcp())),
        ("one-connection", &[1, 10, 100, 1000], |n| Rig::new(n, 1, in_memory())),
    ];
    for (name, sizes, make_rig) in groups {
        let mut group = criterion.benchmark_group(name);
        for &callers in sizes {
            let mut rig = make_rig(callers);
            group.bench_function(BenchmarkId::from_parameter(callers), |bencher| rig.time(bencher));
        }
    }
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    workloads(&mut criterion);
    criterion.final_summary();
}
