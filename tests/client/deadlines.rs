//! What serves callers with tight deadlines: late responses, counted timeouts, and timings.

use std::time::Duration;

use tokio::time::{sleep, timeout};
use zerohttp::client::{ClientBuilder, PipelineClient};
use zerohttp::{Client, Method, Response};

use crate::support::*;

/// Answers with the target. For `/N`, it pauses for two seconds after N bytes of the answer.
fn pausing() -> (ClientBuilder, MockLog) {
    in_memory(|mut peer| async move {
        loop {
            let seen = peer.request().await?;
            let wire =
                format!("{CHUNKED}{:x}\r\n{}\r\n0\r\n\r\n", seen.target().len(), seen.target());
            let cut = seen.target()[1..].parse().ok();
            peer.send(&wire[..cut.unwrap_or(0)]).await?;
            if cut.is_some() {
                sleep(secs(2)).await;
            }
            peer.send(&wire[cut.unwrap_or(0)..]).await?;
        }
    })
}

#[tokio::test(start_paused = true)]
async fn a_late_response_is_finished_and_never_taken_for_the_next() {
    let (client, log) = pausing();
    let client = client.finish_late_responses(secs(5)).max_connections_per_origin(1).build();
    let cuts = CHUNKED.len() as u64 + 12;
    for cut in 0..cuts {
        let url = format!("http://a/{cut}");
        assert!(client.with_timeout(secs(1)).get(&url).await.unwrap_err().is_timeout());
        assert_eq!(text(client.get("http://a/next").await), "/next");
        assert!(timeout(secs(1), client.get(&url)).await.is_err());
        assert_eq!(text(client.get("http://a/next").await), "/next");
    }
    let stats = client.stats();
    assert_eq!((log.connections(), stats.timeouts, stats.late_responses), (1, cuts, 2 * cuts));
}

#[tokio::test(start_paused = true)]
async fn a_response_that_is_too_late_or_broken_costs_its_connection() {
    let cases = [
        pausing().0,
        pausing().0.finish_late_responses(Duration::from_millis(500)),
        answering(|_| ok("too long")).0.max_body_size(3).finish_late_responses(secs(5)),
        answering(|_| format!("{CHUNKED}x\r\n0\r\n\r\n")).0.finish_late_responses(secs(5)),
    ];
    for client in cases {
        let client = client.timeout(secs(1)).build();
        client.get("http://a/0").await.unwrap_err();
        sleep(Duration::from_millis(600)).await;
        assert_eq!((client.stats().connections_open, client.stats().late_responses), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_is_counted_once_however_the_call_is_made() {
    let client = pausing().0.timeout(secs(1)).stall_timeout(secs(1)).build_host("a").unwrap();
    let (response, late) = (&mut Response::new(), &mut request(Method::GET, "/0"));
    client.get("/soon").await.unwrap();
    client.send(late, response).await.unwrap_err();
    client.open(late).await.unwrap().response(response).await.unwrap_err();
    PipelineClient::new(client.clone()).send(late, response).await.unwrap_err();
    let stalling = &mut request(Method::GET, format!("/{}", CHUNKED.len()));
    let mut download = client.send_streaming(stalling, response).await.unwrap();
    download.chunk().await.unwrap_err();
    download.chunk().await.unwrap_err();
    assert_eq!(client.stats().timeouts, 4);
}

#[tokio::test(start_paused = true)]
async fn timings_tell_the_dial_from_the_wait_for_the_first_byte() {
    let slow = || {
        let resolver = |_| async { (sleep(secs(1)).await, Ok(vec![closed_port().1])).1 };
        Client::builder().resolver(resolver).address_filter(|_| true).dialer(|_| async {
            sleep(secs(2)).await;
            let (ours, theirs) = tokio::io::duplex(1024);
            tokio::spawn(async move {
                let mut peer = Peer::new(theirs);
                while peer.request().await.is_some() {
                    for piece in ["HTTP/1.1 ", "204 X\r\n\r\n"] {
                        sleep(secs(3)).await;
                        peer.send(piece).await;
                    }
                }
            });
            Ok(ours)
        })
    };
    assert_eq!(slow().build().get("http://a/").await.unwrap().timings(), None);

    let client = slow().record_timings(true).build();
    for (dns, connect) in [(Some(secs(1)), Some(secs(2))), (None, None)] {
        let mut response = client.get("http://a/").await.unwrap().clone();
        let it = response.timings().unwrap();
        assert_eq!((it.dns, it.connect, it.tls, it.first_byte), (dns, connect, None, secs(3)));
        response.reset();
        assert_eq!(response.timings(), None);
    }
}
