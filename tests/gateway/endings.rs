//! Each way in which a visitor or an upstream can end or stall, and when both are let go.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep};
use zerohttp::handlers::ReverseProxy;
use zerohttp::{Client, Server};

use crate::proxy_to;
use crate::support::*;

/// What one side does, step by step. After the last it reads until the proxy closes.
#[derive(Clone, Copy, Debug)]
enum Step {
    Send(&'static str),
    ReadHead,
    Wait(u64),
    /// Writes until that fails.
    Flood,
    Shut,
    Close,
}
use Step::*;

/// Returns all that it has read after its steps, and the second at which it was done.
async fn play(mut peer: Peer, steps: &[Step], start: Instant) -> (String, u64) {
    let mut heard = Vec::new();
    let script = async {
        for step in steps {
            match step {
                Send(text) => peer.send(text).await?,
                ReadHead => _ = peer.head().await?,
                Wait(seconds) => sleep(secs(*seconds)).await,
                Flood => loop {
                    peer.send([b'x'; 8192]).await?;
                    // The clock moves only while all wait, and a proxy that lingers reads on.
                    sleep(Duration::from_millis(1)).await;
                },
                Shut => peer.stream.shutdown().await.ok()?,
                Close => return None,
            }
        }
        peer.stream.read_to_end(&mut heard).await.ok()
    };
    script.await;
    (String::from_utf8(heard).unwrap(), start.elapsed().as_secs())
}

/// What the visitor has heard, and the seconds at which it and the upstream were done.
async fn run(
    setup: Setup,
    configure: fn(ReverseProxy) -> ReverseProxy,
    visitor: &[Step],
    upstream: &[Step],
) -> (String, [u64; 2]) {
    let (near, far) = tokio::io::duplex(1 << 16);
    let near = std::sync::Mutex::new(Some(near));
    let dial = move |_| {
        std::future::ready(near.lock().unwrap().take().ok_or(std::io::Error::other("once")))
    };
    // The upstream's connection is closed, and not pooled, once it is free.
    let client = Client::builder().idle_timeout(Duration::ZERO).max_attempts(1).dialer(dial);
    let gateway = setup.serve(Server::new(configure(proxy_to(client))).max_body_size(u64::MAX));
    let start = Instant::now();
    let ((heard, visitor_end), (_, upstream_end)) = tokio::join!(
        play(Peer::new(gateway.dial()), visitor, start),
        play(Peer::new(far), upstream, start)
    );
    sleep(secs(10)).await;
    assert_eq!((gateway.stats().connections_open, gateway.stats().contexts_busy), (0, 0));
    (heard, [visitor_end, upstream_end])
}

/// The visitor's steps, the upstream's, a part of what the visitor hears, and when each is done.
type Case = (&'static [Step], &'static [Step], &'static str, [u64; 2]);

fn check(configure: fn(ReverseProxy) -> ReverseProxy, cases: &[Case]) {
    over_http1(async |setup| {
        for (visitor, upstream, part, ends) in cases {
            let (heard, seen_ends) = run(setup, configure, visitor, upstream).await;
            let is_right =
                heard.contains(part) && !heard.ends_with("0\r\n\r\n") | part.ends_with("0\r\n\r\n");
            assert!(
                is_right && seen_ends == *ends,
                "{visitor:?} {upstream:?}: {seen_ends:?} {heard:.300}"
            );
        }
    });
}

const ASK: Step = Send("GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n");
const UPLOAD: Step =
    Send("PUT / HTTP/1.1\r\nHost: a\r\nConnection: close\r\nContent-Length: 999999999\r\n\r\nx");
const CHUNKS: Step = Send(
    "PUT / HTTP/1.1\r\nHost: a\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n",
);
const SIZED: Step = Send("HTTP/1.1 200 OK\r\nContent-Length: 999999999\r\n\r\npart");
const EVENTS: Step = Send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\none\r\n");
const WHOLE: Step = Send("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nwhole");

#[test]
fn an_upstream_ends_or_stalls() {
    check(
        |it| it,
        &[
            (&[ASK], &[ReadHead], " 504 ", [30, 30]),
            (&[ASK], &[ReadHead, Wait(2), Close], " 502 ", [2, 2]),
            (&[ASK], &[ReadHead, Wait(2), Shut], " 502 ", [2, 2]),
            (&[ASK], &[ReadHead, Send("HTTP/1.1 200 OK\r\n")], " 504 ", [30, 30]),
            (&[ASK], &[ReadHead, SIZED], "part", [30, 30]),
            (&[ASK], &[ReadHead, SIZED, Wait(2), Shut], "part", [2, 2]),
            (&[ASK], &[ReadHead, EVENTS, Wait(2), Close], "one", [2, 2]),
            (&[ASK], &[ReadHead, EVENTS, Wait(31), Send("3\r\ntwo\r\n")], "two", [3631, 3631]),
            (&[UPLOAD, Flood], &[ReadHead, Wait(99)], "", [35, 99]),
            (&[CHUNKS, Wait(20), Send("0\r\n\r\n")], &[ReadHead], " 504 ", [50, 50]),
            (&[UPLOAD], &[ReadHead, Wait(2), Close], " 502 ", [2, 2]),
        ],
    );
}

#[test]
fn a_visitor_ends_or_stalls() {
    check(
        |it| it,
        &[
            (&[ASK, Wait(2), Close], &[ReadHead], "", [2, 3]),
            (&[ASK, Shut], &[ReadHead], "", [1, 1]),
            (&[ASK, Shut], &[ReadHead, WHOLE], "whole", [0, 0]),
            (&[ASK, ReadHead, Wait(2), Close], &[ReadHead, SIZED], "", [2, 3]),
            (&[ASK, ReadHead, Wait(99), Close], &[ReadHead, EVENTS], "", [99, 100]),
            (&[ASK, Wait(99), Close], &[ReadHead, SIZED, Flood], "", [99, 30]),
            (&[UPLOAD], &[ReadHead], " 408 ", [30, 30]),
            (&[UPLOAD, Wait(2), Shut], &[ReadHead], " 400 ", [2, 2]),
            (&[UPLOAD, Wait(2), Close], &[ReadHead, EVENTS], "", [2, 2]),
            (&[CHUNKS, Send("0\r\n\r\n"), Wait(2), Close], &[ReadHead], "", [2, 3]),
            // The upstream has accepted it early, and still gets the rest.
            (&[CHUNKS, ReadHead, Wait(5), Send("0\r\n\r\n")], &[ReadHead, WHOLE], "whole", [5, 5]),
        ],
    );
}

const OFFER: Step =
    Send("GET / HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: chat\r\n\r\n");
const SWITCH: Step = Send("HTTP/1.1 101 X\r\nConnection: upgrade\r\nUpgrade: chat\r\n\r\nhello");

#[test]
fn a_tunnel_ends_or_stalls() {
    check(
        |it| it,
        &[
            (&[OFFER], &[ReadHead, SWITCH], "hello", [3600, 3600]),
            (&[OFFER, Wait(3000), Send("ping")], &[ReadHead, SWITCH], "hello", [6600, 6600]),
            (&[OFFER, Wait(2), Close], &[ReadHead, SWITCH], "", [2, 2]),
            (&[OFFER], &[ReadHead, SWITCH, Wait(2), Close], "hello", [2, 2]),
            (
                &[OFFER, Wait(2), Shut],
                &[ReadHead, SWITCH, Wait(20), Send("late")],
                "late",
                [20, 20],
            ),
            (&[OFFER, Wait(2), Shut], &[ReadHead, SWITCH, Wait(99)], "hello", [99, 99]),
            (&[OFFER, Wait(2), Shut], &[ReadHead, SWITCH, Wait(4000)], "hello", [3602, 4000]),
            (&[OFFER, Wait(99), Close], &[ReadHead, SWITCH, Flood], "", [99, 30]),
            (&[OFFER, ReadHead, Flood], &[ReadHead, SWITCH, Wait(99)], "", [30, 99]),
            (
                &[OFFER, Shut],
                &[ReadHead, Send("HTTP/1.1 101 X\r\nUpgrade: h2c\r\n\r\n")],
                " 502 ",
                [0, 0],
            ),
        ],
    );
}

#[test]
fn each_timeout_can_be_set() {
    check(
        |it| {
            it.timeout(secs(5))
                .stall_timeout(secs(60))
                .quiet_timeout(secs(7))
                .half_close_timeout(secs(3))
        },
        &[
            (&[ASK], &[ReadHead], " 504 ", [5, 5]),
            (&[ASK], &[ReadHead, SIZED], "part", [60, 60]),
            (&[ASK], &[ReadHead, EVENTS], "one", [7, 7]),
            (&[OFFER], &[ReadHead, SWITCH], "hello", [7, 7]),
            (&[ASK, Shut], &[ReadHead, Wait(2), WHOLE], "whole", [2, 2]),
            (&[ASK, Shut], &[ReadHead], "", [3, 3]),
            // A visitor's pause is not the upstream's silence.
            (
                &[CHUNKS, Wait(20), Send("0\r\n\r\n")],
                &[ReadHead, Wait(22), WHOLE],
                "whole",
                [22, 22],
            ),
        ],
    );
}

#[cfg(feature = "http2")]
#[test]
fn a_reset_stream_cancels_its_call_at_once() {
    use zerohttp::{RequestCtx, streaming};
    crate::in_each_pairing(async |front, back| {
        let upstream = back
            .serve(Server::new(streaming(async |ctx: &mut RequestCtx| ctx.client_left().await)));
        let gateway =
            Setup { is_http2: true, ..front }.serve(Server::new(proxy_to(upstream.client())));
        let mut visitor = frames::Frames::client(gateway.dial()).await;
        visitor.send([frames::open(1, "GET /"), frames::open(3, "POST /")].concat()).await;
        sleep(secs(1)).await;
        assert_eq!(upstream.stats().contexts_busy, 2);
        visitor.send([frames::cancel(1), frames::cancel(3)].concat()).await;
        sleep(Duration::from_millis(10)).await;
        assert_eq!([&gateway, &upstream].map(|it| it.stats().contexts_busy), [0, 0]);
    });
}

#[test]
fn naming_grpc_earns_no_time_on_the_way_to_an_http1_upstream() {
    in_each_setup(async |setup| {
        let (client, _) = in_memory(async |peer| peer.hang().await);
        let (gateway, start) = (setup.serve(Server::new(proxy_to(client))), Instant::now());
        let mut call = request(zerohttp::Method::POST, "/");
        let response = gateway.request(call.set_content_type("application/grpc")).await;
        assert_eq!((response.status().as_u16(), start.elapsed().as_secs()), (504, 30));
    });
}

#[test]
fn an_upstream_that_shuts_its_reading_side_and_stays_silent_times_out() {
    in_each_setup(async |setup| {
        // The write that fails is the head's, or one of the body's.
        for (reads_head, start) in [(false, ""), (false, "abc"), (true, "abc")] {
            let client = Client::builder().dialer(move |_| async move {
                let (from_upstream, silent) = tokio::io::duplex(1024);
                let (to_upstream, reading) = tokio::io::duplex(1024);
                let reading = reads_head.then(|| Peer::new(reading));
                tokio::spawn(async move {
                    if let Some(mut reading) = reading {
                        reading.head().await;
                        sleep(secs(1)).await;
                    }
                    Peer::new(silent).hang().await
                });
                Ok(tokio::io::join(from_upstream, to_upstream))
            });
            let proxy = proxy_to(client).timeout(secs(5));
            let gateway = setup.serve(Server::new(proxy).read_timeout(secs(600)));
            let mut visitor = gateway.send(post("/", "Content-Length: 100000") + start).await;
            sleep(secs(2)).await;
            if reads_head {
                visitor.send("def").await;
            }
            let head = tokio::time::timeout(secs(10), visitor.head()).await;
            assert_eq!(head.map(|it| it.status), Ok(504), "{reads_head} {start:?}");
        }
    });
}
