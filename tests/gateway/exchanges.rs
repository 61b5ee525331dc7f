//! The proxy over TCP, between a raw visitor and a scripted upstream.

use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use zerohttp::handlers::ReverseProxy;
use zerohttp::server::ServerHandle;
use zerohttp::{Client, Method, Server};

use crate::support::*;

fn start_proxy(upstream: &str) -> ServerHandle {
    let proxy = ReverseProxy::new(upstream).unwrap().pass_encoded_slashes(true);
    start_workers(1, Server::new(proxy).max_body_size(u64::MAX))
}

async fn visit(proxy: &ServerHandle, bytes: &str) -> Peer {
    let mut visitor = Peer::new(TcpStream::connect(proxy.local_addr()).await.unwrap());
    visitor.send(bytes).await.unwrap();
    visitor
}

const CHUNKED_POST: &str = "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n";

#[tokio::test]
async fn hop_by_hop_fields_stop_and_forwarded_names_the_visitor() {
    let fields = "Connection: x-hop\r\nX-Hop: 1\r\nKeep-Alive: timeout=5\r\nX-End: 2\r\n";
    let upstream = Mock::answering(move |_| reply(404, fields, "nope")).await;
    let proxy = start_proxy(&upstream.url(""));
    let head = "GET http://evil.test/a%2Fb//c?d HTTP/1.1\r\nHost: other.test\r\nTE: gzip\r\n\
        Proxy-Authorization: x\r\nForwarded: for=forged\r\n";
    let mut visitor = visit(&proxy, &format!("{head}{fields}\r\n").repeat(2)).await;
    for _ in 0..2 {
        let answer = visitor.request().await.unwrap();
        assert_eq!((answer.line(), answer.body.as_str()), ("HTTP/1.1 404 X", "nope"));
        let names = ["connection", "x-hop", "keep-alive", "content-type", "x-end"];
        assert_eq!(names.map(|name| answer.field(name)), [None, None, None, None, Some("2")]);
    }
    let expected = format!(
        "GET /a%2Fb//c?d HTTP/1.1\r\nHost: {}\r\nX-End: 2\r\n\
         Forwarded: for=127.0.0.1;host=\"evil.test\";proto=http\r\nX-Forwarded-For: 127.0.0.1\r\n\
         X-Forwarded-Host: evil.test\r\nX-Forwarded-Proto: http\r\n",
        upstream.addr
    );
    assert_eq!((upstream.log.last().head, upstream.log.connections()), (expected, 1));
}

#[tokio::test]
async fn a_path_in_the_upstreams_url_is_a_prefix_that_cannot_be_left() {
    let upstream = Mock::answering(|seen| ok(seen.target())).await;
    let (proxy, client) = (start_proxy(&upstream.url("/base/")), Client::new());
    let get = |target| client.get(format!("http://{}{target}", proxy.local_addr()));
    assert_eq!(text(get("/a?b").await), "/base/a?b");
    for target in ["/../a", "/%2e%2e/a"] {
        assert_eq!(text(get(target).await), "/base/a");
    }
    assert_eq!(get("/..%2fa").await.unwrap().status(), 400);
}

#[tokio::test]
async fn an_upstreams_url_may_have_a_user_but_no_query() {
    let upstream = Mock::answering(|seen| ok(seen.field("authorization").unwrap())).await;
    let proxy = start_proxy(&format!(" http://ann:p%40ss@{}\n", upstream.addr));
    let answer = visit(&proxy, GET).await.request().await.unwrap();
    assert_eq!(answer.body, "Basic YW5uOnBAc3M=");
    for url in ["/no-host", "ftp://a", "http://a/?b", "a:80"] {
        assert!(ReverseProxy::new(url).is_err(), "{url}");
    }
    assert!(ReverseProxy::upstreams(["a:80", "https://b/"]).is_ok());
    assert!(ReverseProxy::upstreams(["a/b"]).is_err());
}

#[tokio::test]
async fn an_offer_of_http2_stops_whole_and_a_post_gains_no_type() {
    let upstream = Mock::answering(|_| ok("")).await;
    let proxy = start_proxy(&upstream.url(""));
    for connection in ["Upgrade, HTTP2-Settings", "Upgrade"] {
        let offer = format!("Connection: {connection}\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAA");
        let wire = format!("POST / HTTP/1.1\r\nHost: a\r\n{offer}\r\nContent-Length: 1\r\n\r\nx");
        assert_eq!(visit(&proxy, &wire).await.request().await.unwrap().target(), "200");
        let seen = upstream.log.last();
        let names = ["connection", "upgrade", "http2-settings", "content-type", "user-agent"];
        assert_eq!((names.map(|name| seen.field(name)), &*seen.body), ([None; 5], "x"));
    }
}

#[tokio::test]
async fn interim_responses_pass_before_the_final_one_exists() {
    let hints = "HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\nLink: </b.js>\r\n";
    let upstream = Mock::new(move |mut peer| async move {
        peer.request().await?;
        peer.send(format!("HTTP/1.1 100 Continue\r\n\r\n{hints}Keep-Alive: 5\r\n\r\n")).await?;
        peer.send("HTTP/1.1 102 Processing\r\n\r\n").await?;
        peer.hang().await
    })
    .await;
    let proxy = start_proxy(&upstream.url(""));
    for wire in [GET, &format!("{CHUNKED_POST}0\r\n\r\n")] {
        let mut visitor = visit(&proxy, wire).await;
        assert_eq!(visitor.head().await.unwrap().head, hints);
        assert_eq!(visitor.head().await.unwrap().line(), "HTTP/1.1 102 Processing");
    }
}

#[tokio::test]
async fn visitors_who_reset_cancel_their_calls() {
    let (closed, mut closes) = tokio::sync::mpsc::unbounded_channel();
    let upstream = Mock::new(move |mut peer| {
        let closed = closed.clone();
        async move {
            peer.request().await?;
            closed.send(peer.head().await.is_none()).ok()
        }
    })
    .await;
    let proxy = ReverseProxy::new(&upstream.url("")).unwrap();
    let proxy = proxy.timeout(Duration::MAX).half_close_timeout(Duration::MAX);
    let (proxy, mut visitors) = (start_workers(1, Server::new(proxy)), Vec::new());
    for _ in 0..50 {
        visitors.push(send_to(proxy.local_addr(), GET).await);
    }
    eventually(|| upstream.log.requests().len() == 50).await;
    visitors.into_iter().for_each(reset);
    for _ in 0..50 {
        assert_eq!(tokio::time::timeout(PATIENCE, closes.recv()).await, Ok(Some(true)));
    }
    eventually(|| proxy.stats().connections_open == 0).await;
}

#[tokio::test]
async fn bodies_over_the_usual_limit_pass_and_head_keeps_its_length() {
    let upstream = Mock::answering(|seen| match seen.line().starts_with("HEAD") {
        true => "HTTP/1.1 200 OK\r\nContent-Length: 77\r\n\r\n".into(),
        false => ok(&seen.body),
    })
    .await;
    let (proxy, client) = (start_proxy(&upstream.url("")), Client::new());
    let mut request = request(Method::POST, format!("http://{}/", proxy.local_addr()));
    for body in ["small".to_owned(), "large".repeat(1 << 20)] {
        request.set_header("Expect", "100-continue").set_body(&body);
        assert!(text(send(&client, &mut request).await) == body);
    }
    let head = send(&client, request.set_method(Method::HEAD).set_body("")).await.unwrap();
    assert_eq!((head.content_length(), upstream.log.connections()), (Some(77), 1));
}

/// Each side speaks only after it has heard the other, so anything held back would hang.
#[tokio::test]
async fn chunks_and_trailers_pass_both_ways_without_delay() {
    let upstream = Mock::new(Peer::echo_chunks).await;
    let proxy = start_proxy(&upstream.url(""));
    let mut visitor = visit(&proxy, CHUNKED_POST).await;
    assert_eq!(visitor.head().await.unwrap().line(), "HTTP/1.1 200 OK");
    for event in ["one", "two"] {
        visitor.send(format!("3\r\n{event}\r\n")).await.unwrap();
        assert_eq!(visitor.chunk().await.unwrap(), event);
    }
    visitor.send("0\r\nSum: 7\r\n\r\n").await.unwrap();
    assert_eq!(visitor.head().await.unwrap().head, "0\r\nSum: 7\r\n");
}

#[tokio::test]
async fn an_event_arrives_at_once_and_a_shutdown_cuts_the_stream() {
    let upstream = Mock::new(|mut peer| async move {
        peer.request().await?;
        peer.send("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: 1\n\n").await?;
        peer.hang().await
    })
    .await;
    let proxy = start_proxy(&upstream.url(""));
    let mut visitor = visit(&proxy, GET).await;
    visitor.head().await.unwrap();
    assert_eq!(visitor.chunk().await.unwrap(), "data: 1\n\n");
    proxy.shutdown();
    assert_eq!(visitor.chunk().await, None);
}

#[tokio::test]
async fn a_tunnel_that_a_shutdown_cuts_does_not_end_as_if_in_order() {
    let upstream = Mock::new(|mut peer| async move {
        peer.head().await?;
        peer.send("HTTP/1.1 101 X\r\nConnection: upgrade\r\nUpgrade: tcp\r\n\r\npart").await?;
        peer.hang().await
    })
    .await;
    let proxy = start_proxy(&upstream.url(""));
    let head = "GET / HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: tcp\r\n\r\n";
    let mut visitor = visit(&proxy, head).await;
    visitor.head().await.unwrap();
    assert_eq!(visitor.take(4).await.unwrap(), b"part");
    proxy.shutdown();
    assert!(visitor.stream.read_to_end(&mut Vec::new()).await.is_err());
}

#[tokio::test]
async fn a_websocket_passes() {
    let upstream = Mock::new(|peer| async move {
        let mut socket = tokio_tungstenite::accept_async(peer.stream).await.unwrap();
        loop {
            let message = socket.next().await?.ok()?;
            socket.send(message).await.ok()?;
        }
    })
    .await;
    let proxy = start_proxy(&upstream.url(""));
    let stream = TcpStream::connect(proxy.local_addr()).await.unwrap();
    let (mut socket, _) = tokio_tungstenite::client_async("ws://a/chat", stream).await.unwrap();
    for message in ["one".to_owned(), "two".repeat(50_000)] {
        socket.send(message.as_str().into()).await.unwrap();
        assert!(socket.next().await.unwrap().unwrap().to_text().unwrap() == message);
    }
}

#[tokio::test]
async fn a_body_that_is_cut_on_one_side_is_cut_on_the_other() {
    let upstream = Mock::new(|mut peer| async move {
        peer.request().await?;
        peer.send(format!("{CHUNKED}4\r\npart\r\n")).await
    })
    .await;
    let (proxy, mut heard) = (start_proxy(&upstream.url("")), String::new());
    _ = visit(&proxy, GET).await.stream.read_to_string(&mut heard).await;
    assert!(heard.ends_with("4\r\npart\r\n"), "{heard:?}");

    let mut visitor = visit(&proxy, &format!("{CHUNKED_POST}4\r\npart\r\nzz\r\n")).await;
    assert_eq!(visitor.head().await.unwrap().target(), "400");
    assert_eq!(upstream.log.requests().len(), 1);
}

#[tokio::test]
async fn an_early_refusal_reaches_a_visitor_who_is_still_sending() {
    let upstream = Mock::new(|mut peer| async move {
        peer.head().await?;
        peer.send(reply(413, "", "too much")).await?;
        peer.hang().await
    })
    .await;
    let proxy = start_proxy(&upstream.url(""));
    let mut visitor = visit(&proxy, &format!("{CHUNKED_POST}4\r\npart\r\n")).await;
    assert_eq!(visitor.request().await.unwrap().body, "too much");
}

#[tokio::test]
async fn a_failing_upstream_gives_502() {
    let (_socket, closed) = closed_port();
    let garbled = Mock::answering(|_| "nonsense\r\n\r\n".into()).await;
    let unasked = Mock::answering(|_| "HTTP/1.1 101 X\r\nUpgrade: a\r\n\r\n".into()).await;
    for upstream in [closed, garbled.addr, unasked.addr] {
        let proxy = start_proxy(&format!("http://{upstream}"));
        for wire in [GET, &format!("{CHUNKED_POST}0\r\n\r\n")] {
            let answer = visit(&proxy, wire).await.request().await.unwrap();
            assert_eq!((answer.target(), answer.body.as_str()), ("502", "Bad Gateway\n"));
        }
    }
}

/// Linux splices these, and what an upstream is slow to take is copied.
#[tokio::test]
async fn long_uploads_arrive_whole_and_a_cut_one_is_the_visitors_fault() {
    let body = String::from_iter((0..1_500_000).map(|n| format!("{n:07} ")));
    let upstream = Mock::new({
        let body = body.clone();
        move |mut peer| {
            let body = body.clone();
            async move {
                loop {
                    let len = peer.head().await?.field("content-length")?.parse().ok()?;
                    let mut is_same = true;
                    for part in body.as_bytes()[..len].chunks(2 << 20) {
                        tokio::time::sleep(Duration::from_millis(10)).await;
                        is_same &= peer.take(part.len()).await? == part;
                    }
                    peer.send(ok(&format!("{len} {is_same}"))).await?;
                }
            }
        }
    })
    .await;
    let proxy = start_proxy(&upstream.url(""));
    let upload = |len| post("/", &format!("Content-Length: {len}")) + &body[..len];
    // Each is followed at once by the next, of which it must take nothing.
    let lens = [12_000_000, 100_000, 60_000, 1_000_000];
    let mut visitor = visit(&proxy, &lens.map(upload).concat()).await;
    for len in lens {
        assert_eq!(visitor.request().await.unwrap().body, format!("{len} true"));
    }
    assert_eq!(upstream.log.connections(), 1);
    visitor.send(&upload(1_000_000)[..500_000]).await.unwrap();
    visitor.stream.shutdown().await.unwrap();
    assert_eq!(visitor.head().await.unwrap().target(), "400");
}

#[tokio::test]
async fn an_upload_that_is_long_enough_to_splice_keeps_its_limit_and_its_timeout() {
    let upstream = Mock::new(|mut peer| async move {
        peer.request().await?;
        peer.send(ok("")).await
    })
    .await;
    let server = Server::new(ReverseProxy::new(&upstream.url("")).unwrap());
    let server = server.max_body_size(1_000_000).read_timeout(Duration::from_millis(200));
    let proxy = start_workers(1, server);
    for (len, sent, status) in [(1_000_000, 500_000, "408"), (1_000_001, 30_000, "413")] {
        let start = post("/", &format!("Content-Length: {len}")) + &"x".repeat(sent);
        assert_eq!(visit(&proxy, &start).await.head().await.unwrap().target(), status);
    }
}

#[tokio::test]
async fn the_start_of_a_long_upload_is_sent_again_and_never_a_part_that_was_not_kept() {
    for (read, status) in [(50_000, "200"), (150_000, "502")] {
        let (closed, mut has_closed) = tokio::sync::mpsc::unbounded_channel();
        let upstream = Mock::new(move |mut peer| {
            let closed = closed.clone();
            async move {
                let first = peer.request().await?;
                peer.send(ok(&first.body)).await?;
                peer.head().await?;
                peer.take(read).await?;
                drop(peer);
                closed.send(()).ok()
            }
        })
        .await;
        let proxy = start_proxy(&upstream.url(""));
        let mut visitor = visit(&proxy, GET).await;
        visitor.request().await.unwrap();
        let body = String::from_iter((0..25_000).map(|n| format!("{n:07} ")));
        let head = "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 200000\r\n\r\n";
        visitor.send(format!("{head}{}", &body[..read])).await.unwrap();
        has_closed.recv().await.unwrap();
        if status == "200" {
            eventually(|| upstream.log.connections() == 2).await;
            visitor.send(&body[read..]).await.unwrap();
        }
        let answer = visitor.request().await.unwrap();
        assert_eq!((answer.target(), answer.body == body), (status, status == "200"));
    }
}

/// Linux splices these, and what a visitor is slow to take is copied.
#[tokio::test]
async fn long_bodies_arrive_whole_and_a_cut_one_never_looks_so() {
    let body = String::from_iter((0..1_500_000).map(|n| format!("{n:07} ")));
    let whole = ok(&body);
    let upstream = Mock::new(move |mut peer| {
        let whole = whole.clone();
        async move {
            while peer.request().await?.target() != "/cut" {
                peer.send(&whole).await?;
            }
            peer.send(&whole[..3_000_000]).await
        }
    })
    .await;
    let proxy = start_proxy(&upstream.url(""));
    let asks = ["/", "/", "/cut"].map(|path| format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n"));
    let mut visitor = visit(&proxy, &asks.concat()).await;
    let mut heard = Vec::new();
    while (&mut visitor.stream).take(2 << 20).read_to_end(&mut heard).await.unwrap() > 0 {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let heard = String::from_utf8(heard).unwrap();
    let bodies = heard.split("HTTP/1.1 200").filter_map(|it| it.split_once("\r\n\r\n"));
    let [(_, first), (_, second), (head, cut)] = Vec::from_iter(bodies)[..] else {
        panic!("{} bytes: {heard:.300}", heard.len())
    };
    assert!(first == body && second == body && body.starts_with(cut));
    assert!(head.contains("12000000") && (2_999_000..3_000_000).contains(&cut.len()));
}
