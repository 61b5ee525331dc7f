//! A shutdown harms no request and no job that it says it will finish.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock, mpsc};

use tokio::sync::{mpsc::unbounded_channel, oneshot};
use tokio::time::{Instant, sleep};
use tracing::Level;
use zerohttp::{Handler, RequestCtx, Result, Server, StatusCode};

use crate::support::*;

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_task_on_a_drained_worker_still_serves_requests_on_another() {
    // Stands for a database pool: its task starts on the worker that first uses it.
    let (database, may_answer) = (OnceLock::new(), Arc::new(tokio::sync::Semaphore::new(1)));
    let gate = may_answer.clone();
    let query = async move |ctx: &mut RequestCtx| -> Result {
        let queries = database.get_or_init(|| {
            let (queries, mut queue) = unbounded_channel::<oneshot::Sender<&str>>();
            let gate = gate.clone();
            tokio::spawn(async move {
                while let Some(answer) = queue.recv().await {
                    gate.acquire().await.unwrap().forget();
                    _ = answer.send("rows");
                }
            });
            queries
        });
        let (answer, rows) = oneshot::channel();
        queries.send(answer).map_err(|_| "the pool has gone")?;
        ctx.response.set_body(rows.await?);
        Ok(())
    };
    let server = start(
        Server::new(query.around(name_the_worker)).pin_connections(true).shutdown_timeout(PATIENCE),
    );
    let mut first = connect_to_worker(server.local_addr(), 0).await;
    let mut second = connect_to_worker(server.local_addr(), 1).await;
    first.send(GET).await;
    assert_eq!(first.answer().await.brief(), (200, "rows"));
    second.send(GET).await;
    eventually(|| server.worker_stats().nth(1).unwrap().contexts_busy == 1).await;

    server.shutdown();
    assert_eq!(first.rest().await, "");
    // Time for worker 0 to end, if it were going to.
    sleep(secs(1) / 5).await;
    may_answer.add_permits(1);
    assert_eq!(second.answer().await.brief(), (200, "rows"));
    server.stopped().await.unwrap();
}

#[tokio::test]
async fn a_shutdown_waits_for_spawned_jobs() {
    let done = Arc::new([AtomicBool::new(false), AtomicBool::new(false)]);
    let flags = done.clone();
    let server = start(Server::new(async move |ctx: &mut RequestCtx| {
        let job = |index: usize| {
            let (stopping, flags) = (ctx.stopping(), flags.clone());
            async move {
                stopping.await;
                sleep(secs(1) / 2).await;
                flags[index].store(true, SeqCst);
            }
        };
        ctx.spawn(job(0));
        ctx.spawn_local(job(1));
        ctx.response.set_status(StatusCode::ACCEPTED);
    }));
    assert_eq!(send_to(server.local_addr(), LAST_GET).await.answer().await.status, 202);
    server.shutdown();
    server.stopped().await.unwrap();
    assert!(done.iter().all(|flag| flag.load(SeqCst)));
}

#[test]
fn a_job_that_fails_panics_or_is_cut_is_logged_with_its_place() {
    async fn spawning(ctx: &mut RequestCtx) {
        ctx.spawn(async { Err("no such customer") });
        ctx.spawn_local(async { assert_eq!("jobs", "can panic") });
        ctx.spawn(sleep(secs(4)));
        ctx.spawn(sleep(secs(6)));
    }
    in_each_setup(async |setup| {
        let log = LogCapture::new(Level::WARN);
        log.watch_this_thread();
        let server = setup.serve(Server::new(spawning).shutdown_timeout(secs(5)));
        assert_eq!(server.ask(LAST_GET).await.status, 200);
        server.shutdown();
        sleep(secs(10)).await;

        let log = log.text();
        let expected = ["no such customer", "can panic", "cut short by the shutdown"];
        assert_eq!(log.lines().count(), expected.len(), "{log}");
        for words in expected {
            assert!(log.lines().any(|it| it.contains(words) && it.contains(file!())), "{log}");
        }
        assert_eq!(server.stats().panics, 1);
    });
}

#[tokio::test]
async fn a_job_that_is_cut_on_a_workers_thread_is_logged_too() {
    let log = LogCapture::new(Level::WARN);
    let watched = log.clone();
    let server = start(Server::per_worker(move || {
        watched.watch_this_thread();
        async |ctx: &mut RequestCtx| ctx.spawn(std::future::pending::<()>())
    }));
    assert_eq!(send_to(server.local_addr(), LAST_GET).await.answer().await.status, 200);
    server.shutdown_within(secs(0));
    server.stopped().await.unwrap();
    assert!(log.text().contains("cut short by the shutdown"), "{}", log.text());
}

#[tokio::test]
async fn waiting_ends_though_a_handler_blocks_its_worker() {
    let ((_unblock, blocked), (entered, has_entered)) = (mpsc::channel::<()>(), mpsc::channel());
    let blocked = Mutex::new(blocked);
    let server = start(Server::new(async move |_: &mut RequestCtx| {
        entered.send(()).unwrap();
        _ = blocked.lock().unwrap().recv();
    }));
    let _client = send_to(server.local_addr(), GET).await;
    has_entered.recv().unwrap();
    server.shutdown_within(secs(0));
    tokio::time::timeout(PATIENCE, server.stopped()).await.unwrap().unwrap_err();
}

#[test]
fn a_second_shutdown_brings_the_deadline_forward() {
    let stuck = async |_: &mut RequestCtx| std::future::pending::<()>().await;
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(stuck));
        let (start, mut client) = (Instant::now(), server.send(GET).await);
        for timeout in [30, 5, 60] {
            sleep(secs(1)).await;
            server.shutdown_within(secs(timeout));
        }
        assert_eq!((&*client.rest().await, start.elapsed()), ("", secs(7)));
    });
}

#[test]
fn a_connection_that_opens_during_a_shutdown_gets_the_whole_grace() {
    over_http1(async |setup| {
        let server = Server::new(hello).proxy_protocol(["127.0.0.1", "0.0.0.0"]).unwrap();
        let server = setup.serve(server.shutdown_grace(secs(2)));
        let mut client = server.connect();
        sleep(secs(1)).await;
        server.shutdown();
        sleep(secs(3)).await;
        client.send("PROXY UNKNOWN\r\n").await;
        sleep(secs(1)).await;
        client.send(GET).await;
        assert_eq!(client.answer().await.brief(), (200, "hello"));
    });
}

#[test]
fn a_shutdown_does_not_wait_for_a_body_that_is_only_discarded() {
    let ignoring = zerohttp::streaming(async |ctx: &mut RequestCtx| ctx.stream().await.map(drop));
    over_http1(async |setup| {
        let server = setup.serve(Server::new(ignoring.clone()));
        let mut client = server.send(chunked("/", "")).await;
        assert!(!client.answer().await.closes());
        server.shutdown();
        let start = Instant::now();
        client.send("1\r\nx\r\n").await;
        assert_eq!((&*client.rest().await, start.elapsed()), ("", secs(0)));
    });
}
