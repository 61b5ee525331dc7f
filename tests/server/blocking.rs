//! `ctx.blocking`: which jobs run, in what order, and what becomes of the others.

use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use tokio::io::AsyncWriteExt;
use tokio::task::yield_now;
use tokio::time::{advance, sleep, timeout};
use tracing::Level;
use zerohttp::testing::TestServer;
use zerohttp::{Handler, RequestCtx, Result, Server, Trace};

use crate::support::*;

/// Jobs that are named by their request's path. One whose name has `held` in it lasts until the release.
#[derive(Default)]
struct Jobs {
    started: Mutex<Vec<String>>,
    is_released: Mutex<bool>,
    released: Condvar,
}

impl Jobs {
    fn job(self: &Arc<Self>, ctx: &RequestCtx) -> impl FnOnce() -> String + Send + use<> {
        let jobs = Arc::clone(self);
        let name = ctx.request.path().to_owned();
        move || {
            jobs.started.lock().unwrap().push(name.clone());
            if name.contains("held") {
                jobs.wait_for_release();
            }
            name
        }
    }

    fn wait_for_release(&self) {
        let is_released = self.is_released.lock().unwrap();
        drop(self.released.wait_timeout_while(is_released, PATIENCE, |it| !*it).unwrap());
    }

    fn release(&self) {
        *self.is_released.lock().unwrap() = true;
        self.released.notify_all();
    }

    fn started(&self) -> Vec<String> {
        self.started.lock().unwrap().clone()
    }

    /// A server with one place. The handler of a name that has `hasty` in it gives up after a second.
    fn server(self: &Arc<Self>) -> Server {
        let jobs = Arc::clone(self);
        let handler = async move |ctx: &mut RequestCtx| -> Result {
            let patience = if ctx.request.path().contains("hasty") { secs(1) } else { secs(9999) };
            let name = timeout(patience, ctx.blocking(jobs.job(ctx))).await;
            ctx.response.set_body(name.unwrap_or_else(|_| Ok("gave up".into()))?);
            Ok(())
        };
        Server::new(handler).max_blocking_jobs(1)
    }
}

/// Waits without a timer, since a paused clock stands still while a job runs.
async fn until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "the condition never held");
        yield_now().await;
    }
}

/// How many jobs run, and how many wait.
fn usage(server: &ServerUnderTest) -> (u64, u64) {
    let stats = server.stats();
    (stats.blocking_jobs_running, stats.blocking_jobs_waiting)
}

/// Requests `target`, and returns when its job has been added to the others.
async fn submit(server: &ServerUnderTest, target: &str) -> RawClient {
    let before = usage(server);
    let client = server.send(get(target)).await;
    until(|| usage(server) != before).await;
    client
}

#[test]
fn jobs_beyond_the_limit_wait_in_order() {
    in_each_setup(async |setup| {
        let jobs = Arc::<Jobs>::default();
        let server = setup.serve(jobs.server());
        let names = ["/held", "/1", "/2", "/3", "/4"];
        let mut clients = Vec::new();
        for name in names {
            clients.push(submit(&server, name).await);
        }
        assert_eq!(usage(&server), (1, 4));
        jobs.release();
        for (client, name) in clients.iter_mut().zip(names) {
            assert_eq!(client.answer().await.brief(), (200, name));
        }
        assert_eq!(jobs.started(), names);
        assert_eq!(usage(&server), (0, 0));
    });
}

#[test]
fn by_default_one_job_runs_for_each_core() {
    in_each_setup(async |setup| {
        let cores = std::thread::available_parallelism().unwrap().get();
        let jobs = Arc::<Jobs>::default();
        let shared = Arc::clone(&jobs);
        let server = setup.serve(Server::new(async move |ctx: &mut RequestCtx| {
            let all = (0..cores + 2).map(|_| ctx.blocking(shared.job(ctx)));
            let names = futures_util::future::try_join_all(all).await?;
            write!(ctx.response, "{}", names.len());
            Result::<()>::Ok(())
        }));
        let mut client = server.send(get("/held")).await;
        until(|| jobs.started().len() == cores && usage(&server) == (cores as u64, 2)).await;
        jobs.release();
        assert_eq!(client.answer().await.body, (cores + 2).to_string());
    });
}

#[test]
fn a_job_whose_client_leaves_is_dropped_unless_it_has_started() {
    in_each_setup(async |setup| {
        let logs = LogCapture::new(Level::INFO);
        logs.watch_this_thread();
        let jobs = Arc::<Jobs>::default();
        let (server, completions) = record_completions(jobs.server());
        let server = setup.serve(server);
        let running = submit(&server, "/held").await;
        until(|| jobs.started().len() == 1).await;
        let leaving = submit(&server, "/leaving").await;
        let mut staying = submit(&server, "/staying").await;

        drop((running, leaving));
        until(|| !completions.lock().unwrap().is_empty()).await;
        assert_eq!(*completions.lock().unwrap(), ["0 /leaving 0 0 false"]);
        assert_eq!(usage(&server), (1, 1));
        jobs.release();
        assert_eq!(staying.answer().await.body, "/staying");
        assert_eq!(jobs.started(), ["/held", "/staying"]);
        assert_eq!(logs.text(), "");
    });
}

#[cfg(feature = "http2")]
#[test]
fn a_stream_that_is_reset_loses_its_job_and_its_neighbour_does_not() {
    over_http2(async |setup| {
        let jobs = Arc::<Jobs>::default();
        let server = setup.serve(jobs.server());
        let (mut sender, connection) = h2::client::handshake(server.dial()).await.unwrap();
        tokio::spawn(connection);
        let [_held, mut cancelled, kept] = ["/held", "/cancelled", "/kept"].map(|name| {
            let request = http::Request::get(format!("http://a{name}")).body(()).unwrap();
            sender.send_request(request, true).unwrap()
        });
        until(|| usage(&server) == (1, 2)).await;
        cancelled.1.send_reset(h2::Reason::CANCEL);
        until(|| usage(&server) == (1, 1)).await;
        jobs.release();
        assert_eq!(kept.0.await.unwrap().status(), 200);
        assert_eq!(jobs.started(), ["/held", "/kept"]);
    });
}

#[tokio::test]
async fn a_client_that_has_reset_its_connection_gets_no_job_even_if_there_is_room() {
    let jobs = Arc::<Jobs>::default();
    let shared = Arc::clone(&jobs);
    let handler = async move |ctx: &mut RequestCtx| {
        ctx.stream().await?.flush().await?;
        // The worker stands still until the reset has been sent, and then hears of it.
        shared.wait_for_release();
        sleep(Duration::from_millis(100)).await;
        let refused = ctx.blocking(shared.job(ctx)).await.unwrap_err();
        shared.started.lock().unwrap().push(format!("{:?}", refused.kind()));
        Result::<()>::Ok(())
    };
    let server = start_workers(1, Server::new(handler));
    let mut client = send_to(server.local_addr(), GET).await;
    client.head().await;
    reset(client);
    jobs.release();
    eventually(|| !jobs.started().is_empty()).await;
    assert_eq!(jobs.started(), ["ConnectionAborted"]);
}

#[test]
fn a_client_that_has_finished_sending_is_served_if_there_is_room() {
    over_http1(async |setup| {
        let jobs = Arc::<Jobs>::default();
        let server = setup.serve(jobs.server());
        let answers = server.exchange(get("/1") + &get("/2")).await;
        assert_eq!(answers.matches("HTTP/1.1 200 ").count(), 2, "{answers}");

        let _running = submit(&server, "/held").await;
        let mut waiting = submit(&server, "/3").await;
        waiting.stream.shutdown().await.unwrap();
        assert_eq!(waiting.rest().await, "");
        jobs.release();
        until(|| usage(&server) == (0, 0)).await;
        assert_eq!(jobs.started(), ["/1", "/2", "/held"]);
    });
}

#[test]
fn a_request_that_is_pipelined_behind_a_waiting_job_is_kept() {
    over_http1(async |setup| {
        let jobs = Arc::<Jobs>::default();
        let server = setup.serve(jobs.server());
        let _running = submit(&server, "/held").await;
        let mut client = submit(&server, "/1").await;
        client.send(get("/2")).await;
        advance(secs(1)).await;
        jobs.release();
        assert_eq!([client.answer().await.body, client.answer().await.body], ["/1", "/2"]);
    });
}

#[test]
fn a_dropped_future_takes_its_job_along_unless_that_has_started() {
    in_each_setup(async |setup| {
        let jobs = Arc::<Jobs>::default();
        let server = setup.serve(jobs.server());
        let mut running = submit(&server, "/hasty-held").await;
        until(|| jobs.started().len() == 1).await;
        let mut waiting = submit(&server, "/hasty").await;
        let mut patient = submit(&server, "/patient").await;
        advance(secs(2)).await;
        assert_eq!([running.answer().await.body, waiting.answer().await.body], ["gave up"; 2]);
        assert_eq!(usage(&server), (1, 1));
        jobs.release();
        assert_eq!(patient.answer().await.body, "/patient");
        assert_eq!(jobs.started(), ["/hasty-held", "/patient"]);
    });
}

#[test]
fn a_job_that_waits_too_long_gets_503_and_one_that_runs_has_no_timeout() {
    in_each_setup(async |setup| {
        let logs = LogCapture::new(Level::INFO);
        logs.watch_this_thread();
        let jobs = Arc::<Jobs>::default();
        let server = setup.serve(jobs.server());
        let mut running = submit(&server, "/held").await;
        let mut waiting = submit(&server, "/late").await;
        advance(secs(29)).await;
        assert_eq!(usage(&server), (1, 1));
        advance(secs(2)).await;
        let refusal = waiting.answer().await;
        assert_eq!(refusal.brief(), (503, "the server is busy; try again later\n"));
        assert_eq!((refusal.field("retry-after"), server.stats().requests_shed), (Some("5"), 1));
        jobs.release();
        assert_eq!(running.answer().await.status, 200);
        assert_eq!(jobs.started(), ["/held"]);
        assert_eq!(logs.text(), "");
    });
}

#[test]
fn with_a_queue_timeout_of_zero_no_job_waits() {
    in_each_setup(async |setup| {
        let jobs = Arc::<Jobs>::default();
        let server = setup.serve(jobs.server().blocking_queue_timeout(Duration::ZERO));
        let mut running = submit(&server, "/held").await;
        assert_eq!(server.status("/").await, 503);
        jobs.release();
        assert_eq!((running.answer().await.status, server.status("/").await), (200, 200));
    });
}

#[test]
fn a_panic_is_a_500_that_is_counted_and_logged() {
    async fn fail(ctx: &mut RequestCtx) -> Result {
        Ok(ctx.blocking(|| panic!("out of {}", "cheese")).await?)
    }
    in_each_setup(async |setup| {
        let logs = LogCapture::new(Level::ERROR);
        logs.watch_this_thread();
        let server = setup.serve(Server::new(fail).max_blocking_jobs(1));
        for _ in 0..2 {
            assert_eq!(server.ask(GET).await.brief(), (500, "Internal Server Error\n"));
        }
        assert_eq!(server.stats().panics, 2);
        assert_eq!(logs.text().matches("panicked: out of cheese").count(), 2);
    });
}

#[test]
fn a_job_that_has_outlived_its_request_cannot_take_its_place_down_with_it() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("in a result's destructor");
        }
    }
    in_each_setup(async |setup| {
        for panics_in_work in [true, false] {
            let logs = LogCapture::new(Level::ERROR);
            let jobs = Arc::<Jobs>::default();
            let (shared, job_logs) = (Arc::clone(&jobs), logs.clone());
            let handler = async move |ctx: &mut RequestCtx| {
                let (job, logs) = (shared.job(ctx), job_logs.clone());
                let work = move || {
                    logs.watch_this_thread();
                    (job() == "/held").then(|| if panics_in_work { panic!("late") } else { Bomb })
                };
                _ = timeout(secs(1), ctx.blocking(work)).await;
            };
            let server = setup.serve(Server::new(handler).max_blocking_jobs(1));
            let mut client = submit(&server, "/held").await;
            until(|| jobs.started().len() == 1).await;
            advance(secs(2)).await;
            client.answer().await;
            jobs.release();
            server.get("/next").await;
            assert_eq!(jobs.started(), ["/held", "/next"]);
            assert_eq!(server.stats().panics, u64::from(panics_in_work));
            assert_eq!(logs.text().contains("panicked: late"), panics_in_work);
        }
    });
}

#[test]
fn a_job_runs_in_its_callers_span_and_trace() {
    use tracing::Instrument;
    in_each_setup(async |setup| {
        let logs = LogCapture::new(Level::INFO);
        let job_logs = logs.clone();
        let handler = async move |ctx: &mut RequestCtx| -> Result {
            let logs = job_logs.clone();
            let work = move || {
                logs.watch_this_thread();
                tracing::info!("working");
                Trace::current().unwrap()
            };
            let trace = ctx.blocking(work).instrument(tracing::info_span!("resize")).await?;
            ctx.response.set_body(trace.request_id());
            Ok(())
        };
        let server = setup.serve(Server::new(zerohttp::handlers::Traced::new(handler)));
        let answer = server.ask(GET).await;
        assert_eq!(answer.field("x-request-id"), Some(&*answer.body));
        let line = logs.text();
        assert!([&answer.body, "resize", "working"].iter().all(|it| line.contains(it)), "{line}");
    });
}

#[tokio::test(start_paused = true)]
async fn a_paused_clock_waits_for_a_job() {
    let server = TestServer::new(async |ctx: &mut RequestCtx| -> Result {
        let work = || std::thread::sleep(Duration::from_millis(30));
        Ok(timeout(Duration::from_millis(1), ctx.blocking(work)).await??)
    });
    for _ in 0..2 {
        assert_eq!(server.get("/").await.unwrap().status(), 200);
    }
}

#[tokio::test]
async fn a_stalled_worker_does_not_hold_up_the_jobs_of_another() {
    let jobs = Arc::<Jobs>::default();
    let stall = Arc::<Jobs>::default();
    let (shared, shared_stall) = (Arc::clone(&jobs), Arc::clone(&stall));
    let handler = async move |ctx: &mut RequestCtx| -> Result {
        let stalls = ctx.request.path() == "/stalled";
        let stall = async { stalls.then(|| shared_stall.wait_for_release()) };
        tokio::join!(biased; ctx.blocking(shared.job(ctx)), stall).0?;
        Ok(())
    };
    let server = start(
        Server::new(handler.around(name_the_worker)).pin_connections(true).max_blocking_jobs(1),
    );
    let addr = server.local_addr();
    let mut running = connect_to_worker(addr, 0).await;
    let mut stalled = connect_to_worker(addr, 0).await;
    let mut other = connect_to_worker(addr, 1).await;

    running.send(get("/held")).await;
    eventually(|| server.stats().blocking_jobs_running == 1).await;
    stalled.send(get("/stalled")).await;
    eventually(|| server.stats().blocking_jobs_waiting == 1).await;
    other.send(get("/other")).await;
    eventually(|| server.stats().blocking_jobs_waiting == 2).await;
    jobs.release();
    assert_eq!(timeout(PATIENCE / 2, other.answer()).await.unwrap().status, 200);
    assert_eq!(jobs.started(), ["/held", "/stalled", "/other"]);
    stall.release();
    assert_eq!((running.answer().await.status, stalled.answer().await.status), (200, 200));
}

#[tokio::test]
async fn a_shutdown_waits_for_jobs_that_wait_and_for_one_whose_request_is_over() {
    let jobs = Arc::<Jobs>::default();
    let server = start(jobs.server());
    let mut hasty = send_to(server.local_addr(), get("/hasty-held")).await;
    assert_eq!(hasty.answer().await.body, "gave up");
    drop(hasty);
    eventually(|| jobs.started().len() == 1 && server.stats().connections_open == 0).await;
    server.shutdown();
    // Longer than a worker that has stopped waits for its threads.
    assert!(timeout(Duration::from_millis(1500), server.stopped()).await.is_err());
    jobs.release();
    server.stopped().await.unwrap();

    let jobs = Arc::<Jobs>::default();
    let server = start(jobs.server());
    let mut running = send_to(server.local_addr(), get("/held")).await;
    eventually(|| jobs.started().len() == 1).await;
    let mut waiting = send_to(server.local_addr(), get("/waiting")).await;
    eventually(|| server.stats().blocking_jobs_waiting == 1).await;
    server.shutdown();
    jobs.release();
    assert_eq!((running.answer().await.status, waiting.answer().await.status), (200, 200));
    drop((running, waiting));
    server.stopped().await.unwrap();
}

#[tokio::test]
async fn at_its_deadline_a_shutdown_drops_the_jobs_that_wait() {
    let jobs = Arc::<Jobs>::default();
    let server = start(jobs.server());
    let _running = send_to(server.local_addr(), get("/held")).await;
    eventually(|| jobs.started().len() == 1).await;
    let _waiting = send_to(server.local_addr(), get("/waiting")).await;
    eventually(|| server.stats().blocking_jobs_waiting == 1).await;
    server.shutdown_within(Duration::ZERO);
    assert!(server.stopped().await.is_err());
    eventually(|| server.stats().blocking_jobs_waiting == 0).await;
    jobs.release();
    eventually(|| server.stats().blocking_jobs_running == 0).await;
    assert_eq!(jobs.started(), ["/held"]);
}
