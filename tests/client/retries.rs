//! Retries after 429 and 503.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;
use zerohttp::client::ClientBuilder;
use zerohttp::{Method, Response};

use crate::support::*;

/// Refuses the first `times` requests, and then answers with the body.
fn refusing(status: u16, fields: &'static str, times: usize) -> (ClientBuilder, MockLog) {
    let count = Arc::new(AtomicUsize::new(0));
    answering(move |seen| match count.fetch_add(1, SeqCst) < times {
        true => reply(status, fields, "busy"),
        false => ok(&seen.body),
    })
}

#[tokio::test(start_paused = true)]
async fn only_a_request_that_can_do_no_harm_is_repeated_and_only_when_asked() {
    let cases = [
        (0, 503, Method::GET, "x", 503),
        (1, 503, Method::PUT, "x", 200),
        (1, 500, Method::GET, "x", 500),
        (1, 429, Method::POST, "x", 200),
        (1, 503, Method::POST, "x", 503),
        (1, 503, Method::POST, "Idempotency-Key", 200),
    ];
    for (retries, status, method, field, expected) in cases {
        let client = refusing(status, "", 1).0.max_status_retries(retries).build();
        let mut request = request(method.clone(), "http://a/");
        let response =
            send(&client, request.set_header(field, "7").set_body("sent")).await.unwrap();
        let body = if expected == 200 { "sent" } else { "busy" };
        assert_eq!(brief(&response), (expected, body), "{status} to {method} with {field}");
    }

    let client = refusing(429, "", 1).0.max_status_retries(1).build();
    let mut request = request(Method::PUT, "http://a/");
    let response = send(&client, request.set_body_reader(&b"once"[..], None)).await.unwrap();
    assert_eq!(brief(&response), (429, "busy"));
}

#[tokio::test(start_paused = true)]
async fn the_waits_double_up_to_their_limit_and_differ_between_calls() {
    let mut firsts = Vec::new();
    for _ in 0..8 {
        let times = Arc::new(Mutex::new(Vec::new()));
        let seen = Arc::clone(&times);
        let (client, log) = answering(move |_| {
            seen.lock().unwrap().push(Instant::now());
            reply(503, "", "busy")
        });
        let client = client.max_status_retries(4).retry_backoff(secs(2), secs(6)).build();
        assert_eq!(text(client.get("http://a/").await), "busy");
        assert_eq!((client.stats().retries, log.connections()), (4, 1));
        let waits: Vec<_> = times.lock().unwrap().windows(2).map(|it| it[1] - it[0]).collect();
        for (wait, most) in waits.iter().zip([2, 4, 6, 6].map(secs)) {
            assert!((most / 2..=most + Duration::from_millis(1)).contains(wait), "{waits:?}");
        }
        firsts.push(waits[0]);
    }
    assert!(firsts.iter().any(|wait| *wait != firsts[0]), "{firsts:?}");
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_obeyed_within_the_deadline() {
    let cases = [
        ("Retry-After: 7\r\n", 200, 7000),
        ("Retry-After: 1.5\r\n", 200, 1500),
        (
            "Date: Sun, 06 Nov 1994 08:49:37 GMT\r\nRetry-After: Sun Nov  6 08:49:41 1994\r\n",
            200,
            4000,
        ),
        ("Retry-After: Sun, 06 Nov 1994 08:49:37 GMT\r\n", 200, 100),
        ("Retry-After: soon\r\n", 200, 100),
        ("Retry-After: -1\r\n", 200, 100),
        ("Retry-After: 31\r\n", 429, 0),
        ("Retry-After: 99999999999999999999999999\r\n", 429, 0),
    ];
    for (fields, status, least) in cases {
        let client = refusing(429, fields, 1).0.max_status_retries(3).build();
        let start = Instant::now();
        assert_eq!(client.get("http://a/").await.unwrap().status(), status, "{fields}");
        assert!((least..=least + 101).contains(&start.elapsed().as_millis()), "{fields}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_streamed_call_is_retried_on_its_connection_and_keeps_the_last_body() {
    for (retries, expected) in [(1, "busy"), (2, "sent")] {
        let (client, log) = refusing(503, "", 2);
        let (client, mut response) = (client.max_status_retries(retries).build(), Response::new());
        let mut request = request(Method::PUT, "http://a/");
        let download = client.send_streaming(request.set_body("sent"), &mut response).await;
        download.unwrap().read_body(&mut response).await.unwrap();
        assert_eq!((brief(&response).1, log.connections()), (expected, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn the_target_of_a_redirect_is_retried_too() {
    let count = Arc::new(AtomicUsize::new(0));
    let (client, log) = answering(move |_| match count.fetch_add(1, SeqCst) {
        0 => reply(302, "Location: /b\r\n", ""),
        1 => reply(429, "", ""),
        _ => ok("there"),
    });
    assert_eq!(text(client.max_status_retries(1).build().get("http://a/a").await), "there");
    assert!(log.requests().iter().map(SeenMessage::target).eq(["/a", "/b", "/b"]));
}
