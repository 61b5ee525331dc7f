//! Flow control: honest peers meet no limit, and what any peer makes us hold is on the budget.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, sleep};
use zerohttp::handlers::ReverseProxy;
use zerohttp::{Method, RequestCtx, Response, Result, Server, streaming};

use crate::memory::Gauge;
use crate::server::{acting, connect};
use crate::support::frames::*;
use crate::support::*;

const INITIAL_WINDOW_SIZE: u16 = 4;
const MIB: usize = 1 << 20;

/// The first `FAST` bytes of a body are read at once, and the rest at 20 KB/s.
const FAST: usize = 6 * MIB;

async fn pace(total: usize, len: usize) {
    if total > FAST {
        sleep(Duration::from_micros(50 * len as u64)).await;
    }
}

pub fn proxy_to(upstream: &ServerUnderTest) -> Server {
    Server::new(ReverseProxy::over(upstream.client().build_host("a").unwrap()))
}

/// Sends as many KiB as its path says, and holds next to none of them.
async fn source(ctx: &mut RequestCtx) -> Result {
    static PIECE: [u8; 1024] = [b'x'; 1024];
    let pieces: usize = ctx.request.path()[1..].parse()?;
    let mut body = ctx.stream().await?;
    for _ in 0..pieces {
        body.write_all(&PIECE).await?;
    }
    Ok(())
}

/// Asks for `len` bytes with a `window`, and gives credit for each `step` that it has read.
async fn download(server: &ServerUnderTest, len: usize, window: u32, step: usize) {
    let mut client = connect(server).await;
    let request = open(1, &format!("GET /bytes?n={len}"));
    client.send([setting(INITIAL_WINDOW_SIZE, window), credit(0, window), request].concat()).await;
    let (mut total, mut unreturned) = (0, 0);
    while total < len {
        match client.raw().await.expect("the connection is open") {
            (DATA, _, _, data) => {
                total += data.len();
                unreturned += data.len();
                pace(total, data.len()).await;
            }
            (kind @ (RST_STREAM | GOAWAY), ..) => panic!("frame {kind} after {total} bytes"),
            _ => {}
        }
        while unreturned >= step {
            client.send([credit(1, step as u32), credit(0, step as u32)].concat()).await;
            unreturned -= step;
        }
    }
}

#[test]
fn credit_in_small_steps_is_no_flood() {
    over_http2(async |setup| download(&setup.serve(acting()), MIB, 65_535, 256).await);
}

#[test]
fn a_slow_client_that_gives_credit_for_half_of_a_large_window_is_waited_for() {
    over_http2(async |setup| {
        let start = Instant::now();
        download(&setup.serve(acting()), 14 * MIB, 4 << 20, 2 * MIB).await;
        assert!(start.elapsed() > secs(300));
    });
}

#[test]
fn a_proxy_keeps_an_impatient_upstream_moving_while_it_waits_for_a_slow_visitor() {
    over_http2(async |setup| {
        let upstream = setup.serve(acting().min_peer_pace(u64::MAX));
        let proxy = setup.serve(proxy_to(&upstream));
        let mut visitor = connect(&proxy).await;
        let request = open(1, &format!("GET /bytes?n={}", 9 * MIB));
        visitor
            .send([setting(INITIAL_WINDOW_SIZE, 1 << 20), credit(0, 1 << 30), request].concat())
            .await;
        let mut total = 0;
        while total < 9 * MIB {
            match visitor.raw().await.expect("the connection is open") {
                (DATA, _, _, data) => total += data.len(),
                (RST_STREAM, ..) => panic!("a reset after {total} bytes"),
                _ => continue,
            }
            if total == MIB {
                sleep(secs(200)).await;
                visitor.send(credit(1, 1 << 30)).await;
            }
        }
    });
}

#[test]
fn a_client_that_stops_reading_is_waited_for_as_long_as_its_window_could_take() {
    over_http2(async |setup| {
        let server = setup.serve(acting());
        let (start, mut client) = (Instant::now(), connect(&server).await);
        let request = open(1, "GET /bytes?n=2000000");
        client
            .send([setting(INITIAL_WINDOW_SIZE, 1 << 20), credit(0, 1 << 30), request].concat())
            .await;
        while client.raw().await.unwrap().0 != RST_STREAM {}
        assert_eq!(start.elapsed(), secs(8 * 30));
    });
}

#[test]
fn a_download_that_starts_fast_and_turns_slow_completes() {
    over_http2(async |setup| {
        let upstream = setup.serve(acting());
        for server in [&upstream, &setup.serve(proxy_to(&upstream))] {
            let client = server.client().build_host("a").unwrap();
            let mut request = request(Method::GET, format!("/bytes?n={}", 12 * MIB));
            let mut body = client.send_streaming(&mut request, &mut Response::new()).await.unwrap();
            let mut total = 0;
            while let Some(chunk) = body.chunk().await.unwrap() {
                total += chunk.len();
                pace(total, chunk.len()).await;
            }
            assert_eq!(total, 12 * MIB);
        }
    });
}

#[test]
fn an_upload_that_starts_fast_and_is_then_read_slowly_completes() {
    async fn sink(ctx: &mut RequestCtx) -> Result {
        let (mut body, mut total) = (ctx.body_reader(), 0);
        while let Some(chunk) = body.chunk().await? {
            total += chunk.len();
            pace(total, chunk.len()).await;
        }
        write!(ctx.response, "{total}");
        Ok(())
    }
    over_http2(async |setup| {
        let upstream = setup.serve(Server::new(streaming(sink)).max_body_size(u64::MAX));
        for server in [&upstream, &setup.serve(proxy_to(&upstream).max_body_size(u64::MAX))] {
            let mut request = request(Method::PUT, "/");
            request.set_body(vec![0; 12 * MIB]);
            assert_eq!(brief(&server.request(&mut request).await).1, (12 * MIB).to_string());
        }
    });
}

#[test]
fn the_windows_of_uploads_that_go_quiet_come_back() {
    async fn sink(ctx: &mut RequestCtx) -> Result {
        let mut body = ctx.body_reader();
        while body.chunk().await?.is_some() {}
        Ok(())
    }
    over_http2(async |setup| {
        let server = setup.serve(Server::new(streaming(sink)));
        let mut client = connect(&server).await;
        client.send(open(1, "PUT /")).await;
        for _ in 0..25 {
            client.send(frame(DATA, 0, 1, [0; 16_384])).await;
            sleep(secs(1) / 100).await;
        }
        assert!(server.stats().memory_used > 500_000, "{:?}", server.stats());
        for _ in 0..3 {
            sleep(secs(11)).await;
            assert_eq!((server.stats().memory_used, server.stats().contexts_busy), (0, 1));
            client.send(frame(DATA, 0, 1, "x")).await;
        }
    });
}

#[test]
fn what_stalled_visitors_make_a_proxy_hold_is_on_its_budget_and_comes_back() {
    over_http2(async |setup| {
        let upstream = setup.serve(Server::new(source));
        for window in [0, 1 << 20] {
            let proxy = setup.serve(proxy_to(&upstream).memory_budget(32 << 20));
            let (gauge, mut visitor) = (Gauge::new(), connect(&proxy).await);
            visitor.send([setting(INITIAL_WINDOW_SIZE, window), credit(0, 1 << 30)].concat()).await;
            visitor.send(Vec::from_iter((0..40).flat_map(|n| open(2 * n + 1, "GET /9000")))).await;
            _ = tokio::time::timeout(secs(5), async { while visitor.raw().await.is_some() {} })
                .await;

            // The upstream is on this thread too.
            let (held, counted) = (gauge.held() as u64, proxy.stats().memory_used);
            assert!(counted > 40 * 65_536 && counted < 16 << 20, "{counted}");
            assert!(held < counted + 40 * 100_000, "{held} bytes held, {counted} counted");
            assert_eq!(proxy.get("/1000").await.body().len(), 1000 * 1024);
            drop(visitor);
            sleep(secs(3)).await;
            assert_eq!(proxy.stats().memory_used, 0);
        }
    });
}

#[test]
fn the_windows_of_a_client_that_stands_alone_grow_on_its_own_budget() {
    over_http2(async |setup| {
        let server = setup.serve(Server::new(source));
        let client = server.client().memory_budget(16 << 20).build_host("a").unwrap();
        let gauge = Gauge::new();
        let downloads = join_all((0..20).map(async |_| {
            let mut request = request(Method::GET, "/9000");
            let mut body = client.send_streaming(&mut request, &mut Response::new()).await.unwrap();
            let mut total = 0;
            while total < MIB {
                total += body.chunk().await.unwrap().unwrap().len();
            }
            body
        }))
        .await;
        sleep(secs(5)).await;
        assert!(gauge.held() < 7 << 20, "{}", gauge.held());
        drop(downloads);
    });
}

#[test]
fn an_event_stream_does_not_keep_the_buffers_of_the_page_before_it() {
    over_http2(async |setup| {
        let server = setup.serve(acting());
        let load = async || {
            let mut client = connect(&server).await;
            client
                .send([setting(INITIAL_WINDOW_SIZE, 6 << 20), credit(0, 15 << 20)].concat())
                .await;
            let assets = (0..30).flat_map(|n| open(2 * n + 1, "GET /bytes?n=50000"));
            client.send([Vec::from_iter(assets), open(61, "GET /events")].concat()).await;
            _ = tokio::time::timeout(secs(1), async { while client.raw().await.is_some() {} })
                .await;
            client.stream.into_inner()
        };
        let settle = async || {
            for _ in 0..3 {
                sleep(secs(2)).await;
                server.trim();
            }
        };
        let _first = load().await;
        settle().await;
        let gauge = Gauge::new();
        let pages = join_all((0..10).map(|_| load())).await;
        settle().await;
        // A pipe in memory keeps a buffer, where a socket has the kernel's.
        let pipe = if setup.driver == Driver::Task { 2 * server.write_capacity() } else { 0 };
        let each = gauge.held() as usize / pages.len();
        assert!(each < 40 * 1024 + pipe, "{each}");
    });
}

#[test]
fn data_behind_a_clients_own_reset_harms_no_other_stream() {
    over_http2(async |setup| {
        let server = setup.serve(acting());
        let mut client = connect(&server).await;
        let late = frame(DATA, 0, 1, "late").repeat(2);
        client.send([open(1, "PUT /read"), cancel(1), late, open(3, "GET /")].concat()).await;
        client.expect(&["1: reset 5", "3: 200."]).await;
    });
}

#[test]
fn stalled_responses_keep_no_request_out() {
    over_http2(async |setup| {
        let server = setup.serve(acting().memory_budget(8 << 20));
        let mut stalled = connect(&server).await;
        let requests = (0..100).flat_map(|n| open(2 * n + 1, "GET /bytes?n=60000"));
        stalled.send([setting(INITIAL_WINDOW_SIZE, 0), requests.collect()].concat()).await;
        sleep(secs(5)).await;
        let stats = server.stats();
        assert!(
            (30..50).contains(&stats.contexts_busy) && stats.memory_used > 3 << 20,
            "{stats:?}"
        );

        let client = server.client().max_attempts(1).build_host("a").unwrap();
        let responses = join_all((0..100).map(|_| client.get("/sleep?n=1").into_future())).await;
        assert!(responses.iter().all(|it| it.is_ok()));
        assert_eq!(client.stats().dials, 1);
    });
}

#[test]
fn stalled_visitors_cannot_keep_a_proxy_over_its_budget() {
    const BUDGET: u64 = 16 << 20;
    over_http2(async |setup| {
        let upstream = setup.serve(Server::new(source));
        let proxy = setup.serve(proxy_to(&upstream).memory_budget(BUDGET));
        let mut visitors = Vec::new();
        for _ in 0..4 {
            let mut visitor = connect(&proxy).await;
            let requests = (0..100).flat_map(|n| open(2 * n + 1, "GET /9000"));
            visitor.send([setting(INITIAL_WINDOW_SIZE, 0), requests.collect()].concat()).await;
            visitors.push(visitor);
        }
        sleep(secs(5)).await;
        assert!(proxy.stats().memory_used <= BUDGET, "{:?}", proxy.stats());
        assert_eq!(proxy.stats().requests, 400);
    });
}

#[test]
fn a_client_that_closes_behind_a_shut_window_has_not_timed_out() {
    over_http2(async |setup| {
        let kinds = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::clone(&kinds);
        let server = setup.serve(Server::new(async move |ctx: &mut RequestCtx| {
            let mut body = ctx.stream().await.unwrap();
            let error = body.write_all(vec![0; MIB]).await.unwrap_err();
            log.lock().unwrap().push(error.kind());
        }));
        let mut client = connect(&server).await;
        client.send([setting(INITIAL_WINDOW_SIZE, 0), open(1, "GET /")].concat()).await;
        sleep(secs(3)).await;
        client.stream.shutdown().await.unwrap();
        sleep(secs(1)).await;
        assert_eq!(*kinds.lock().unwrap(), [std::io::ErrorKind::ConnectionReset]);
    });
}
