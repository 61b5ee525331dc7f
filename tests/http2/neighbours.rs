//! On a shared connection, one call's cancellation or oversized head harms no other.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};
use zerohttp::client::{ClientBuilder, ErrorKind};
use zerohttp::handlers::ReverseProxy;
use zerohttp::{Client, Http2Settings, Method, Response, Server};

use crate::client::{answer, scripted};
use crate::flow::proxy_to;
use crate::server::acting;
use crate::support::frames::*;
use crate::support::*;

const ENHANCE_YOUR_CALM: u32 = 11;

#[test]
fn visitors_who_leave_fail_no_other_visitor() {
    over_http2(async |setup| {
        let upstream = setup.serve(acting());
        let proxy = Setup { is_http2: false, ..setup }.serve(proxy_to(&upstream));
        let client = proxy.client().max_attempts(1).build();
        let leaving = async {
            for _ in 0..30 {
                let visit = async |_| timeout(secs(1) / 200, client.get("http://a/left")).await;
                assert!(join_all((0..50).map(visit)).await.iter().all(Result::is_err));
                sleep(secs(1) / 25).await;
            }
        };
        let staying = (0..10).map(|_| client.post("http://a/sleep?n=5").body("x").into_future());
        for response in tokio::join!(join_all(staying), leaving).0 {
            assert_eq!(response.unwrap().status(), 200);
        }
        sleep(secs(30)).await;
        assert_eq!(upstream.stats().contexts_busy, 0, "the upstream has heard of each that left");
    });
}

/// When each connection's resets came.
type Resets = Arc<Mutex<Vec<Vec<Instant>>>>;

/// A server that answers only pings, and ends a connection that resets more than `max` streams.
fn counting_resets(max: usize) -> (Client, Resets) {
    let resets = Resets::default();
    let log = Arc::clone(&resets);
    let client = scripted(move |mut server, number| {
        let log = Arc::clone(&log);
        log.lock().unwrap().push(Vec::new());
        async move {
            while let Some((kind, _, id, payload)) = server.raw().await {
                if kind == PING {
                    server.send(frame(PING, 1, 0, payload)).await;
                } else if kind == RST_STREAM {
                    log.lock().unwrap()[number].push(Instant::now());
                    if log.lock().unwrap()[number].len() > max {
                        return server.send(go_away(id, ENHANCE_YOUR_CALM)).await;
                    }
                }
            }
        }
    });
    (client.timeout(Duration::MAX).max_attempts(1).build(), resets)
}

async fn give_up(client: &Client, calls: usize) {
    join_all((0..calls).map(|_| timeout(secs(1) / 20, client.get("http://a/")))).await;
}

#[tokio::test(start_paused = true)]
async fn resets_stay_within_what_common_servers_allow() {
    let (client, resets) = counting_resets(usize::MAX);
    // This call keeps the first connection open, so all of its resets have to be sent.
    let waiting = timeout(secs(60), client.get("http://a/"));
    assert!(tokio::join!(waiting, give_up(&client, 120)).0.is_err());
    let resets = resets.lock().unwrap()[0].clone();
    assert_eq!(resets.len(), 120);
    let within = |time| resets.iter().filter(|&&at| at < resets[0] + time).count();
    assert_eq!([within(secs(1) / 100), within(secs(1)), within(secs(10))], [10, 49, 103]);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_objects_to_resets_gets_fewer() {
    let (client, resets) = counting_resets(20);
    for _ in 0..100 {
        give_up(&client, 1).await;
    }
    let counts = Vec::from_iter(resets.lock().unwrap().iter().map(Vec::len));
    assert!(counts[0] == 21 && counts[1..].iter().all(|&count| count <= 20), "{counts:?}");
}

/// A server that names no limit on heads, and ends the connection at one of over 6,000 bytes. It
/// answers after a second.
fn ending_at_large_heads() -> ClientBuilder {
    scripted(async |mut server, _| {
        let mut open = Vec::new();
        loop {
            match timeout(secs(1), server.raw()).await {
                Ok(Some((HEADERS, _, id, block))) if block.len() > 6000 => {
                    return server.send(go_away(id, ENHANCE_YOUR_CALM)).await;
                }
                Ok(Some((HEADERS, _, id, _))) => open.push(id),
                Ok(Some((PING, _, _, payload))) => server.send(frame(PING, 1, 0, payload)).await,
                Ok(Some(_)) => {}
                Ok(None) => return,
                Err(_) => {
                    for id in open.drain(..) {
                        server.send(answer(id, "served")).await;
                    }
                }
            }
        }
    })
}

#[test]
fn a_head_that_ends_a_connection_fails_only_its_own_visitor() {
    in_each_setup(async |setup| {
        let upstream = ending_at_large_heads().build_host("a").unwrap();
        let proxy = setup.serve(Server::new(ReverseProxy::over(upstream)));
        let client = proxy.client().max_attempts(1).build();
        let visit = async |number| {
            sleep(secs(number) / 100).await;
            let cookie = "x".repeat(if number == 5 { 10_000 } else { 100 });
            client.post("http://a/").header("Cookie", cookie).await.unwrap().status().as_u16()
        };
        let statuses = join_all((0..11).map(visit)).await;
        assert_eq!(statuses, [200, 200, 200, 200, 200, 431, 200, 200, 200, 200, 200]);
    });
}

#[tokio::test(start_paused = true)]
async fn large_heads_share_a_connection_once_one_has_been_taken() {
    let client = ending_at_large_heads().build();
    let call = || client.post("http://a/").header("Cookie", "x".repeat(5000)).into_future();
    assert_eq!(text(call().await), "served");
    assert!(join_all((0..100).map(|_| call())).await.into_iter().all(|it| text(it) == "served"));
    assert_eq!(client.stats().dials, 1);
}

#[test]
fn a_head_over_the_limit_that_the_server_has_named_is_not_sent() {
    over_http2(async |setup| {
        let server = setup.serve(acting().max_head_size(2000).max_header_fields(10));
        let client = server.client().build();
        // The first call brings the server's settings.
        client.get("http://a/sleep?n=0").await.unwrap();
        let large = client.get("http://a/").header("Cookie", "x".repeat(2300));
        let (other, large) = tokio::join!(client.get("http://a/sleep?n=1"), large);
        let error = large.unwrap_err();
        assert_eq!(
            (error.kind(), error.may_have_been_received()),
            (ErrorKind::HeadTooLarge, false)
        );
        assert!(error.to_string().contains("the server takes 2280"), "{error}");
        assert_eq!((other.unwrap().status().as_u16(), server.stats().requests), (200, 2));
    });
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_turns_streams_away_for_a_slow_reader_is_left_to_it() {
    let client = scripted(async |mut server, number| {
        while let Some((kind, _, id, _)) = server.raw().await {
            let reply = match (kind, number, id) {
                (HEADERS, 0, 1) => headers(id, ":status=200", false),
                (HEADERS, 0, _) => frame(RST_STREAM, 0, id, ENHANCE_YOUR_CALM.to_be_bytes()),
                (HEADERS, ..) => answer(id, "served"),
                _ => continue,
            };
            server.send(reply).await;
        }
    })
    .build();
    let mut slow = request(Method::GET, "http://a/");
    let _unread = client.send_streaming(&mut slow, &mut Response::new()).await.unwrap();
    assert_eq!(text(client.get("http://a/").await), "served");
    assert_eq!(text(client.post("http://a/").await), "served");
    assert_eq!(client.stats().dials, 2);
}

#[tokio::test(start_paused = true)]
async fn only_nginx_is_spared_the_trailers_of_a_request() {
    let settings = |frame_size: u32| {
        let each = [(3_u16, 128_u32), (4, 65_536), (5, frame_size)];
        let each =
            each.map(|(name, value)| [&name.to_be_bytes()[..], &value.to_be_bytes()].concat());
        frame(SETTINGS, 0, 0, each.concat())
    };
    for (frame_size, last_frame) in [(0xff_ffff, DATA), (0x10_0000, HEADERS)] {
        let builder = Client::builder().http2_prior_knowledge(Http2Settings::new());
        let client = builder.dialer(move |_| {
            let (ours, theirs) = tokio::io::duplex(1 << 16);
            tokio::spawn(async move {
                let mut server = Frames::server(theirs, settings(frame_size)).await;
                while let Some((kind, flags, id, _)) = server.raw().await {
                    if id != 0 && flags & END_STREAM != 0 {
                        server.send(answer(id, &kind.to_string())).await;
                    }
                }
            });
            async { Ok(ours) }
        });
        let mut request = request(Method::POST, "http://a/");
        request.set_body("x").trailers_mut().set("X-Sum", "1");
        assert_eq!(text(send(&client.build(), &mut request).await), last_frame.to_string());
    }
}
