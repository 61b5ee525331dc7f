//! The server with no sockets, on the workloads of fasthttp's own benchmarks:
//! `cargo bench --bench server`. The race in `benches/peers` runs fasthttp beside it.

mod scripted;

use criterion::{Criterion, Throughput};
use tokio::runtime::{Builder, LocalOptions};
use tokio::task::spawn_local;
use zerohttp::RequestCtx;
use zerohttp::server::LocalServer;

use self::scripted::Scripted;

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for (clients, requests) in [(1, [1, 2, 10, 10_000]), (10_000, [1, 2, 10, 100])] {
        for requests_each in requests {
            serve(&mut criterion, clients, requests_each);
        }
    }
    criterion.final_summary();
}

/// One iteration serves `clients` connections side by side, each on a task of its own.
fn serve(criterion: &mut Criterion, clients: usize, requests_each: usize) {
    let runtime = Builder::new_current_thread().enable_time().build_local(LocalOptions::default());
    let (runtime, client) = (runtime.unwrap(), Scripted::new(requests_each));
    let server =
        LocalServer::new(async move |ctx: &mut RequestCtx| scripted::answer(ctx, requests_each));
    let requests = (clients * requests_each) as u64;
    let mut tasks = Vec::with_capacity(clients);

    let mut group = criterion.benchmark_group(format!("{clients} clients"));
    group.throughput(Throughput::Elements(requests)).sample_size(20);
    group.bench_function(format!("{requests_each} requests each"), |bencher| {
        bencher.iter(|| {
            let before = server.stats().responses[1];
            runtime.block_on(async {
                tasks.extend((0..clients).map(|_| spawn_local(server.serve_connection(client))));
                for task in tasks.drain(..) {
                    task.await.unwrap();
                }
            });
            assert_eq!(server.stats().responses[1] - before, requests);
        });
    });
    group.finish();
}
