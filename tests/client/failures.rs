//! Servers that close, stall or lie at every stage, what is retried, and what the error says.

use std::io;

use tokio::time::Instant;
use zerohttp::client::ErrorKind::*;
use zerohttp::client::{Phase, Proxy};
use zerohttp::{Client, Method, Response};

use crate::support::*;

const WHOLE: [&str; 2] = [
    "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nwhole",
    "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nwh\r\n3\r\nole\r\n0\r\nA: 1\r\n\r\n",
];

fn phase_at(wire: &str, cut: usize) -> Phase {
    if wire[..cut].contains("\r\n\r\n") { Phase::Body } else { Phase::Head }
}

#[tokio::test]
async fn a_response_cut_anywhere_is_an_error() {
    for wire in WHOLE {
        for cut in 0..wire.len() {
            let client = closing_after(&wire[..cut]).build();
            let (mut request, mut response) = (request(Method::GET, "http://a/"), Response::new());
            let buffered = client.send(&mut request, &mut response).await;
            assert_eq!(failure(buffered), (Closed, phase_at(wire, cut)), "{:?}", &wire[..cut]);
            assert!(response.body().is_empty() && response.headers().is_empty());

            let streamed = async {
                let mut download = client.send_streaming(&mut request, &mut response).await?;
                while download.chunk().await?.is_some() {}
                Ok(())
            };
            assert_eq!(failure(streamed.await), (Closed, phase_at(wire, cut)));
            assert_eq!(client.stats().connections_open, 0);
        }
        assert_eq!(text(closing_after(wire).build().get("http://a/").await), "whole");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stall_anywhere_is_one_timeout_and_spoils_no_later_call() {
    for (wire, cut) in WHOLE.iter().flat_map(|wire| (0..wire.len()).map(move |cut| (wire, cut))) {
        let (client, log) = in_memory(move |mut peer| async move {
            if peer.number == 0 {
                peer.request().await?;
                peer.send(&wire[..cut]).await?;
                tokio::time::sleep(secs(31)).await;
                peer.send(&wire[cut..]).await?;
            }
            peer.serve(|_| ok("next")).await
        });
        let (client, start) = (client.build(), Instant::now());
        assert_eq!(failure(client.get("http://a/").await), (Timeout, phase_at(wire, cut)));
        assert_eq!((start.elapsed().as_secs(), log.requests().len()), (30, 1));
        assert_eq!(text(client.get("http://a/").await), "next");
    }
}

#[tokio::test(start_paused = true)]
async fn one_deadline_covers_every_phase() {
    let silent = || in_memory(Peer::hang).0;
    let through = |proxy| silent().proxy(Proxy::all(proxy).unwrap());
    let no_stream = |_| std::future::pending::<io::Result<tokio::io::Empty>>();
    let cases = [
        (Client::builder().resolver(|_| std::future::pending()), "http://a.test/", Phase::Dns),
        (Client::builder().dialer(no_stream), "http://a.test/", Phase::Connect),
        (through("http://proxy.test"), "https://a.test/", Phase::Proxy),
        (through("socks5h://proxy.test"), "http://a.test/", Phase::Proxy),
        (piped(4, Peer::hang).0, "http://a.test/", Phase::Send),
        (silent(), "http://a.test/", Phase::Head),
    ];
    for (client, url, phase) in cases {
        let start = Instant::now();
        let error = client.build().with_timeout(secs(1)).get(url).await.unwrap_err();
        assert_eq!((error.kind(), error.phase(), start.elapsed()), (Timeout, phase, secs(1)));
        assert!(
            error.to_string().starts_with("a.test:") && error.gateway_status() == 504,
            "{error}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_trickle_and_a_chain_of_redirects_do_not_extend_the_deadline() {
    for wire in [ok(&"slow".repeat(99)), reply(302, "Location: /\r\n", "")] {
        let (client, _) = in_memory(move |mut peer| {
            let wire = wire.clone();
            async move {
                while peer.request().await.is_some() {
                    for piece in wire.as_bytes().chunks(8) {
                        tokio::time::sleep(secs(1)).await;
                        peer.send(piece).await?;
                    }
                }
                None
            }
        });
        let start = Instant::now();
        assert!(client.build().get("http://a/").await.unwrap_err().is_timeout());
        assert_eq!(start.elapsed(), secs(30));
    }
}

#[tokio::test]
async fn malformed_and_oversized_responses_are_refused() {
    let fields = |lines: &str| format!("HTTP/1.1 200 OK\r\n{lines}\r\n");
    let cases = [
        ("SSH-2.0-OpenSSH\r\n\r\n".into(), Protocol, "status line"),
        (fields("Content-Length: 1\r\nContent-Length: 2\r\n"), Protocol, "Content-Length"),
        (fields("Content-Length: -1\r\n"), Protocol, "Content-Length"),
        (fields("Transfer-Encoding: gzip\r\n"), Protocol, "chunked"),
        (format!("{CHUNKED}zz\r\n"), Protocol, "chunk"),
        (format!("{CHUNKED}1\r\nlong\r\n"), Protocol, "chunk"),
        ("HTTP/1.1 100 Continue\r\n\r\n".repeat(101), Protocol, "interim"),
        (fields(&format!("A: {}\r\n", "a".repeat(200))), Protocol, "max_head_size"),
        (fields(&"A: 1\r\n".repeat(5)), Protocol, "max_header_fields"),
        (fields("Content-Length: 99999999999999\r\n"), BodyTooLarge, "max_body_size"),
        (format!("{CHUNKED}5\r\n12345\r\n5\r\n12345\r\n"), BodyTooLarge, "max_body_size"),
        (fields("") + "123456789", BodyTooLarge, "max_body_size"),
    ];
    for (wire, kind, cause) in cases {
        let client = closing_after(&wire).max_head_size(200).max_header_fields(4).max_body_size(8);
        let error = client.build().get("http://a/").await.unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(cause), "{wire:?}: {error:?}");
    }
}

/// Answers one request on each connection, and closes upon the second.
async fn closes_upon_reuse(mut peer: Peer) -> Option<()> {
    peer.request().await?;
    peer.send(ok("fine")).await?;
    peer.request().await.map(drop)
}

#[tokio::test]
async fn only_what_is_safe_is_retried() {
    let cases = [
        (Method::GET, false, true),
        (Method::DELETE, false, true),
        (Method::PUT, false, true),
        (Method::PUT, true, false),
        (Method::POST, false, false),
        (Method::PATCH, false, false),
    ];
    for (method, is_stream, is_retried) in cases {
        let (mock, client) = (Mock::new(closes_upon_reuse).await, Client::new());
        client.get(mock.url("/")).await.unwrap();
        let mut request = request(method, mock.url("/"));
        match is_stream {
            true => request.set_body_reader(&b"data"[..], None),
            false => request.set_body("data"),
        };
        let result = send(&client, &mut request).await;
        assert_eq!(client.stats().retries, u64::from(is_retried), "{request:?}");
        assert!(mock.log.requests()[1..].iter().all(|seen| seen.body == "data"));
        match is_retried {
            true => assert_eq!(text(result), "fine"),
            false => assert!(result.unwrap_err().to_string().contains("may have been received")),
        }
    }
}

#[tokio::test]
async fn the_rule_and_the_number_of_attempts_can_be_set() {
    let closing = || in_memory(|mut peer| async move { peer.request().await.map(drop) });
    let (client, log) = closing();
    client.build().get("http://a/").await.unwrap_err();
    assert_eq!(log.requests().len(), 2);

    let (client, log) = closing();
    let client = client.max_attempts(5).retry_if(|request, _| request.method() == Method::POST);
    let client = client.build();
    assert!(client.post("http://a/").await.unwrap_err().may_have_been_received());
    client.get("http://a/").await.unwrap_err();
    assert_eq!(log.requests().len(), 5 + 1);
}

#[tokio::test]
async fn an_early_response_ends_the_upload_and_is_returned() {
    for stays_open in [false, true] {
        let mock = Mock::new(move |mut peer| async move {
            peer.head().await?;
            peer.send(reply(413, "Connection: close\r\n", "no")).await?;
            if stays_open { peer.hang().await } else { None }
        })
        .await;
        let client = Client::new();
        let response = client.post(mock.url("/")).body(vec![0; 32 << 20]).await.unwrap();
        assert_eq!((response.status().as_u16(), response.body()), (413, &b"no"[..]));
        assert_eq!(client.stats().connections_open, 0);
    }
}

#[tokio::test]
async fn a_request_that_would_break_framing_never_looks_whole() {
    let (client, log) = answering(|_| ok(""));
    let (client, url) = (client.build(), "http://a/");
    let injected = send(&client, request(Method::GET, url).set_header("A", "1\r\nB: 2")).await;
    assert_eq!((failure(injected), log.connections()), ((InvalidRequest, Phase::Prepare), 0));
    let short = send(&client, request(Method::PUT, url).set_body_reader(&b"ab"[..], Some(3))).await;
    assert_eq!((failure(short), log.requests().len()), ((RequestBody, Phase::Send), 0));
}

#[tokio::test]
async fn errors_name_host_phase_and_cause_but_no_secret() {
    let ((_socket, closed), silent) = (closed_port(), Mock::new(Peer::hang).await);
    let client = Client::builder().resolver(|_| async { Err(io::Error::other("no such name")) });
    let client = client.build();
    let cases = [
        ("http", "a.test:99999".into(), InvalidUrl, "a.test: while preparing the request: "),
        ("ftp", "a.test".into(), InvalidUrl, "a.test: while preparing the request: the scheme"),
        ("http", "a.test".into(), Dns, "a.test:80: while resolving the name: no such name"),
        ("http", closed.to_string(), Connect, &format!("{closed}: while connecting: ")),
        ("http", silent.addr.to_string(), Timeout, &format!("{}: while ", silent.addr)),
    ];
    for (scheme, host, kind, start) in cases {
        let client = client.with_timeout(secs(if kind == Timeout { 1 } else { 60 }));
        let url = format!("{scheme}://me:hunter2@{host}/?token=hunter2");
        let error = client.get(url).await.unwrap_err();
        let shown = format!("{error} {error:?}");
        assert!(error.kind() == kind && shown.starts_with(start), "{shown}");
        assert!(!shown.contains("hunter2"), "{shown}");
        if kind == Connect {
            assert!(shown.contains("refused") && !error.may_have_been_received());
            assert_eq!(io::Error::from(error).kind(), io::ErrorKind::ConnectionRefused);
        }
    }
    assert_eq!(failure(client.get("/no-host").await), (InvalidUrl, Phase::Prepare));
}

#[tokio::test]
async fn an_at_sign_in_a_malformed_url_makes_no_host_of_a_path_or_a_password() {
    let client = answering(|_| ok("")).0.build();
    let cases = [
        ("http://me:hunter2@a.test:81/a\0b", Some("a.test")),
        ("http://a.test/@hunter2/a\0b", None),
        ("http://me:hun/ter2@a.test/", None),
        ("http://me:x@hunter2/y@a.test/a\0b", None),
    ];
    for (url, host) in cases {
        assert_eq!(client.get(url).await.unwrap_err().host(), host, "{url}");
    }
}
