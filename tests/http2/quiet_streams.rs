//! Streams that were fast and then go quiet, or slow, keep no large buffers off the budget.

use std::time::Duration;

use tokio::task::{JoinSet, spawn_local};
use tokio::time::{sleep, timeout};
use zerohttp::{Method, Request, RequestCtx, Response, Result, Server, streaming};

use crate::memory::Gauge;
use crate::server::{acting, connect};
use crate::support::frames::{credit, open, setting};
use crate::support::*;

const STREAMS: isize = 40;
static BURST: [u8; 400_000] = [b'x'; 400_000];

async fn relay(ctx: &mut RequestCtx) -> Result {
    let (mut reader, mut writer) = (ctx.body_reader(), ctx.stream().await?);
    while let Some(chunk) = reader.chunk().await? {
        writer.write_all(chunk).await?;
    }
    Ok(())
}

#[test]
fn readers_on_both_sides_give_their_buffers_back() {
    // What each stream goes on to send in a second, and what both sides may hold for it together.
    for (pace, max_kib) in [(0, 32), (5000, 128)] {
        over_http2(async |setup| {
            let server = setup.serve(Server::new(streaming(relay)));
            let (client, gauge) = (server.client().build_host("a").unwrap(), Gauge::new());
            let mut calls = JoinSet::new();
            for _ in 0..STREAMS {
                let exchange = client.open(Request::new().set_method(Method::POST)).await;
                let (mut upload, reply) = exchange.unwrap().split();
                spawn_local(async move {
                    let mut piece = &BURST[..];
                    while upload.write_all(piece).await.is_ok() {
                        piece = &BURST[..pace];
                        sleep(Duration::from_secs(1)).await;
                    }
                });
                calls.spawn_local(async move {
                    let mut body = reply.response(&mut Response::new()).await.unwrap();
                    while body.chunk().await.unwrap().is_some() {}
                });
            }
            sleep(secs(10)).await;
            assert!(calls.try_join_next().is_none());
            let kib = gauge.held() / STREAMS / 1024;
            assert!(kib <= max_kib, "{kib} KiB for each stream at {pace} bytes a second");
        });
    }
}

#[test]
fn a_crowd_of_pages_keeps_a_bounded_sum_of_buffers_before_any_review() {
    const INITIAL_WINDOW_SIZE: u16 = 4;
    const PAGES: usize = 30;
    over_http2(async |setup| {
        // A quarter of the budget may be kept.
        let server = setup.serve(acting().memory_budget(8 << 20));
        let (gauge, mut pages) = (Gauge::new(), Vec::new());
        for _ in 0..PAGES {
            let mut client = connect(&server).await;
            client
                .send([setting(INITIAL_WINDOW_SIZE, 6 << 20), credit(0, 15 << 20)].concat())
                .await;
            let assets = (0..30).flat_map(|n| open(2 * n + 1, "GET /bytes?n=20000"));
            client.send([Vec::from_iter(assets), open(61, "GET /events")].concat()).await;
            let load = async { while client.raw().await.is_some() {} };
            _ = timeout(Duration::from_millis(10), load).await;
            pages.push(client);
        }
        let kib = gauge.held() as usize / PAGES / 1024;
        // A pipe in memory keeps a buffer, where a socket has the kernel's.
        let pipe =
            if setup.driver == Driver::Task { 2 * server.write_capacity() / 1024 } else { 0 };
        assert!(kib < 200 + pipe, "{kib} KiB for each page");
    });
}
