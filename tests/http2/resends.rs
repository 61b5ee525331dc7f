//! A request that a server has not taken is sent again, however its body was given.

use std::io::Cursor;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use zerohttp::client::{ClientBuilder, Error};
use zerohttp::handlers::ReverseProxy;
use zerohttp::testing::{MemoryDialer, TestServer};
use zerohttp::{Client, Http2Settings, Method, Response, Server, Version};

use crate::client::{Script, answer, scripted};
use crate::support::frames::*;
use crate::support::*;

const REFUSED_STREAM: u32 = 7;
const ENHANCE_YOUR_CALM: u32 = 11;
const HTTP_1_1_REQUIRED: u32 = 13;

fn reset(code: u32) -> Vec<u8> {
    frame(RST_STREAM, 0, 1, code.to_be_bytes())
}

/// No part of it is like another.
fn body(len: usize) -> Vec<u8> {
    (0_u32..).flat_map(u32::to_be_bytes).take(len).collect()
}

/// Reads a request with a `window`. Its first two connections send `refusal` a second later, and the
/// third says whether the body was `len` bytes and intact.
fn refusing_twice(refusal: Vec<u8>, window: u32, len: usize) -> ClientBuilder {
    scripted(move |mut server: Script, number| {
        let refusal = refusal.clone();
        async move {
            server.send([setting(4, window), credit(0, 1 << 30)].concat()).await;
            if number < 2 {
                _ = tokio::time::timeout(secs(1), read_body(&mut server, false)).await;
                server.send(refusal).await;
            } else {
                let is_intact = read_body(&mut server, true).await == body(len);
                server.send(answer(1, if is_intact { "intact" } else { "damaged" })).await;
            }
            while server.raw().await.is_some() {}
        }
    })
}

async fn read_body(server: &mut Script, gives_credit: bool) -> Vec<u8> {
    let mut body = Vec::new();
    while let Some((kind, flags, id, payload)) = server.raw().await {
        if kind == HEADERS && flags & END_STREAM != 0 {
            break;
        } else if kind == DATA {
            body.extend_from_slice(&payload);
            if flags & END_STREAM != 0 {
                break;
            } else if gives_credit {
                server.send(credit(id, payload.len() as u32)).await;
            }
        }
    }
    body
}

async fn post_reader(client: &Client, len: usize) -> Result<Response, Error> {
    let mut request = request(Method::POST, "http://a/");
    request.set_body_reader(Cursor::new(body(len)), None);
    send(client, &mut request).await
}

async fn post_in_pieces(client: &Client, len: usize) -> Result<Response, Error> {
    let mut exchange = client.open(&request(Method::POST, "http://a/")).await?;
    for piece in body(len).chunks(7000) {
        exchange.upload().write_all(piece).await?;
    }
    let mut response = Response::new();
    exchange.response(&mut response).await?.read_body(&mut response).await?;
    Ok(response)
}

/// Bodies that have left whole when the refusal comes, and some that wait for credit.
const LENS_AND_WINDOWS: [(usize, u32); 5] =
    [(0, 65_535), (100, 65_535), (100_000, 65_535), (900_000, 1 << 20), (3_000_000, 65_535)];

#[tokio::test(start_paused = true)]
async fn a_streamed_upload_that_is_refused_arrives_intact() {
    for refusal in [go_away(0, 0), reset(REFUSED_STREAM)] {
        for (len, window) in LENS_AND_WINDOWS {
            let client = || refusing_twice(refusal.clone(), window, len).max_attempts(1).build();
            assert_eq!(text(post_reader(&client(), len).await), "intact", "{len}");
            assert_eq!(text(post_in_pieces(&client(), len).await), "intact", "{len}");
        }
    }
}

#[test]
fn a_proxied_upload_that_crosses_a_goaway_arrives_intact() {
    in_each_setup(async |setup| {
        for (len, window) in LENS_AND_WINDOWS {
            let upstream = refusing_twice(go_away(0, 0), window, len).build_host("a").unwrap();
            let proxy = setup.serve(Server::new(ReverseProxy::over(upstream)));
            let client = proxy.client().max_attempts(1).build();
            assert_eq!(text(client.post("http://a/").body(body(len)).await), "intact", "{len}");
            sleep(secs(5)).await;
            assert_eq!(proxy.stats().memory_used, 0);
        }
    });
}

#[tokio::test(start_paused = true)]
async fn an_upload_whose_start_was_not_kept_fails_and_is_not_sent_in_part() {
    let refusing = || refusing_twice(go_away(0, 0), 1 << 20, 200_000);
    let short = || refusing().http2_max_replay_size(100_000);
    let poor = || refusing().memory_budget(100_000);
    for builder in [&short as &dyn Fn() -> ClientBuilder, &poor] {
        let [first, second] = [builder().build(), builder().build()];
        for result in [post_reader(&first, 200_000).await, post_in_pieces(&second, 200_000).await] {
            assert!(!result.unwrap_err().may_have_been_received());
        }
        assert_eq!([first.stats().dials, second.stats().dials], [1, 1]);
    }
}

/// Its first connection speaks HTTP/2 and sends `refusal`. The others go to `http1`.
fn requiring_http1(refusal: Vec<u8>, http1: MemoryDialer) -> Client {
    let dials = AtomicUsize::new(0);
    let client = Client::builder().http2_prior_knowledge(Http2Settings::new()).dialer(move |_| {
        let is_first = dials.fetch_add(1, SeqCst) == 0;
        let (refusal, http1) = (refusal.clone(), http1.clone());
        async move {
            if !is_first {
                return http1.dial().await;
            }
            let (ours, theirs) = tokio::io::duplex(1 << 16);
            tokio::spawn(async move {
                let mut server = Frames::server(theirs, frame(SETTINGS, 0, 0, "")).await;
                server.next().await;
                server.send(refusal).await;
                while server.raw().await.is_some() {}
            });
            Ok(ours)
        }
    });
    client.max_attempts(1).build()
}

#[tokio::test(start_paused = true)]
async fn a_server_that_requires_http1_gets_it() {
    let http1 = TestServer::new(echo);
    let calls = async {
        for refusal in [reset(HTTP_1_1_REQUIRED), go_away(0, HTTP_1_1_REQUIRED)] {
            let client = || requiring_http1(refusal.clone(), http1.dialer());
            let whole = client();
            for response in [
                whole.post("http://a/").body(body(90_000)).await,
                whole.post("http://a/").body(body(90_000)).await,
                post_reader(&client(), 90_000).await,
                post_in_pieces(&client(), 90_000).await,
            ] {
                let response = response.unwrap();
                assert_eq!(response.version(), Version::HTTP_11);
                assert!(response.body().strip_prefix(b"/") == Some(&body(90_000)));
            }
            assert_eq!(whole.stats().retries, 1);

            let grpc = client();
            let call = grpc.post("http://a/").header("Content-Type", "application/grpc");
            let error = call.await.unwrap_err();
            assert!(error.to_string().contains("HTTP_1_1_REQUIRED"), "{error}");
        }
    };
    http1.run(calls).await;
}

#[tokio::test(start_paused = true)]
async fn a_server_that_asks_for_calm_is_not_tried_again_at_once() {
    let client = scripted(async |mut server, number| {
        server.next().await;
        server
            .send(if number == 0 { go_away(0, ENHANCE_YOUR_CALM) } else { answer(1, "ok") })
            .await;
    });
    let start = Instant::now();
    assert_eq!(text(client.build().post("http://a/").await), "ok");
    assert!((100..=200).contains(&start.elapsed().as_millis()), "{:?}", start.elapsed());
}

#[test]
fn a_server_that_takes_few_requests_on_a_connection_is_soon_sent_no_more() {
    over_http2(async |setup| {
        let server = setup.serve(Server::new(echo).max_requests_per_connection(7));
        let client = server.client().max_attempts(1).build();
        let burst = async || {
            let calls = (0..300).map(|_| client.post("http://a/").body("x").into_future());
            assert!(join_all(calls).await.into_iter().all(|it| text(it) == "/x"));
            client.stats().retries
        };
        let retries = burst().await;
        assert!(retries > 0);
        assert_eq!(burst().await, retries);
    });
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_a_first_window_has_held_back_is_kept_without_any_budget() {
    let client = || refusing_twice(go_away(0, 0), 65_536, 300_000).memory_budget(0).build();
    assert_eq!(text(post_reader(&client(), 300_000).await), "intact");
    assert_eq!(text(post_in_pieces(&client(), 300_000).await), "intact");
}
