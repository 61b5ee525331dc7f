//! `Expect: 100-continue` is the upstream's to answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::{Instant, sleep};
use zerohttp::client::BalancedClient;
use zerohttp::handlers::ReverseProxy;
use zerohttp::{Error, Handler, RequestCtx, Server, StatusCode};

use crate::support::*;
use crate::{in_each_pairing, proxy_to};

#[test]
fn the_upstream_refuses_before_any_upload_or_asks_for_it() {
    in_each_pairing(async |front, back| {
        let count = async |ctx: &mut RequestCtx| {
            write!(ctx.response, "{}", ctx.request.body().len());
        };
        let upstream = back.serve_handler(count.around(async |ctx, next| {
            sleep(Duration::from_millis(300)).await;
            if ctx.request.path() == "/locked" {
                return Err(Error::from_status(StatusCode::UNAUTHORIZED));
            }
            next.run(ctx).await
        }));
        let gateway = front.serve(Server::new(proxy_to(upstream.client())));
        for len in [10, 100_000] {
            assert_eq!(gateway.send(expecting("/locked", len)).await.head().await.status, 401);

            let start = Instant::now();
            let mut visitor = gateway.send(expecting("/", len)).await;
            assert_eq!(visitor.head().await.status, 100);
            assert_eq!(start.elapsed(), Duration::from_millis(300));
            visitor.send(prose(len as usize)).await;
            assert_eq!(visitor.answer().await.brief(), (200, &*len.to_string()));
        }
    });
}

#[test]
fn an_upstream_that_knows_no_expectations_still_gets_the_body() {
    in_each_setup(async |setup| {
        for (refuses, wait) in [(false, secs(1)), (true, secs(0))] {
            let (client, log) = in_memory(move |mut peer| async move {
                if refuses && peer.number == 0 {
                    assert_eq!(peer.head().await?.field("expect"), Some("100-continue"));
                    return peer.send(reply(417, "Connection: close\r\n", "")).await;
                }
                peer.serve(|seen| ok(&seen.body)).await
            });
            let gateway = setup.serve_handler(proxy_to(client));
            let start = Instant::now();
            let mut visitor = gateway.send(expecting("/", 5)).await;
            assert_eq!((visitor.head().await.status, start.elapsed()), (100, wait));
            visitor.send("hello").await;
            assert_eq!(visitor.answer().await.brief(), (200, "hello"));
            assert_eq!(log.last().field("expect").is_none(), refuses);
        }
    });
}

#[test]
fn an_upload_is_retried_after_an_interim_response() {
    in_each_setup(async |setup| {
        for interim in ["100 Continue", "103 Early Hints"] {
            let (client, log) = in_memory(move |mut peer| async move {
                if peer.number > 0 {
                    return peer.serve(|seen| ok(&seen.body)).await;
                }
                peer.head().await?;
                peer.send(format!("HTTP/1.1 {interim}\r\n\r\n")).await?;
                peer.take(5).await.map(drop)
            });
            let gateway = setup.serve_handler(proxy_to(client));
            let mut visitor = gateway.send(expecting("/", 5).replace("POST", "PUT")).await;
            while visitor.head().await.status != 100 {}
            visitor.send("hello").await;
            assert_eq!(visitor.answer().await.brief(), (200, "hello"), "{interim}");
            assert_eq!(log.connections(), 2);
        }
    });
}

#[test]
fn a_refused_expectation_says_nothing_of_an_upstreams_health() {
    in_each_setup(async |setup| {
        let (client, _) = in_memory(|mut peer| async move {
            if peer.number == 0 {
                peer.head().await?;
                return peer.send(reply(417, "Connection: close\r\n", "")).await;
            }
            peer.serve(|_| reply(417, "", "")).await
        });
        let checks = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&checks);
        let upstreams = BalancedClient::new([client.build_host("up.test").unwrap()])
            .health_check(move |_, _| counter.fetch_add(1, Relaxed) > 0);
        let gateway = setup.serve_handler(ReverseProxy::over(upstreams));
        let mut visitor = gateway.send(expecting("/", 5)).await;
        assert_eq!(visitor.head().await.status, 100);
        assert_eq!(checks.load(Relaxed), 0);
        // The second 417 answers no expectation, and counts like any other status.
        visitor.send("hello").await;
        assert_eq!(visitor.answer().await.status, 417);
        assert_eq!(checks.load(Relaxed), 1);
    });
}
