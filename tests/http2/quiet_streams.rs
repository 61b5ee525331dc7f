//! A body that came fast and then went quiet, or slow, keeps no large buffer off the budget.

use std::time::Duration;

use tokio::task::{JoinSet, spawn_local};
use tokio::time::sleep;
use zerohttp::{Method, Request, RequestCtx, Response, Result, Server, streaming};

use crate::memory::Gauge;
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
