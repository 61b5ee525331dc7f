//! Connections that leave the loop: detached responses and hijacks.

use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, sleep};
use zerohttp::{Handler, RequestCtx, Result, Server, StatusCode};

use crate::support::*;

async fn detaching(ctx: &mut RequestCtx) {
    match ctx.request.path() {
        "/poll" => ctx.detach(async |reply| {
            sleep(secs(100)).await;
            reply.response().set_status(StatusCode::ACCEPTED).append_body("news");
            Ok(())
        }),
        "/fail" => ctx.detach(async |_| Err("failed")?),
        "/panic" => ctx.detach(async |_| panic!()),
        "/events" => ctx.detach(async |reply| {
            let mut out = reply.stream().await?;
            out.write_all("hello").await?;
            reply.stopping().await;
            reply.response().trailers_mut().set("Why", "stopping");
            Ok(out.write_all("bye").await?)
        }),
        _ => {}
    }
    ctx.response.set_body("start ");
}

fn with_cors() -> Server {
    Server::new(detaching.around(async |ctx, next| {
        next.run(ctx).await?;
        ctx.response.set_header("Access-Control-Allow-Origin", "*");
        Ok(())
    }))
}

#[test]
fn a_long_poll_holds_no_context_and_keeps_its_place_in_the_pipeline() {
    in_each_setup(async |setup| {
        let (server, log) = record_completions(with_cors());
        let server = setup.serve(server);
        let mut peer = server.send(get("/1") + &get("/poll") + &get("/2")).await;
        assert_eq!(peer.answer().await.status, 200);
        sleep(secs(50)).await;
        assert_eq!(server.stats().contexts_busy, 0);
        peer.send(get("/3")).await;

        let answer = peer.answer().await;
        assert_eq!(answer.brief(), (202, "start news"));
        assert_eq!(answer.field("access-control-allow-origin"), Some("*"));
        assert_eq!((peer.answer().await.status, peer.answer().await.status), (200, 200));
        assert_eq!(
            *log.lock().unwrap(),
            ["200 /1 0 6 true", "202 /poll 0 10 true", "200 /2 0 6 true", "200 /3 0 6 true"]
        );
    });
}

#[test]
fn what_is_appended_to_a_detached_stream_reaches_no_later_response() {
    async fn streams(ctx: &mut RequestCtx) {
        ctx.response.set_body_reader(&b"stream"[..], Some(6));
        if ctx.request.path() == "/detached" {
            ctx.response.append_body(" secret");
            ctx.detach(async |_| Ok(()));
        }
    }
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(streams));
        let mut peer = server.send(get("/detached")).await;
        assert_eq!(peer.answer().await.brief(), (200, "stream secret"));
        peer.send(get("/next")).await;
        assert_eq!(peer.answer().await.brief(), (200, "stream"));
    });
}

#[test]
fn a_detached_function_fails_like_a_handler() {
    in_each_setup(async |setup| {
        let server = setup.serve(with_cors());
        for path in ["/fail", "/panic"] {
            let answer = server.ask(get(path)).await;
            assert_eq!(
                (answer.status, answer.field("access-control-allow-origin")),
                (500, Some("*"))
            );
        }
    });
}

#[test]
fn a_detached_stream_hears_the_shutdown() {
    in_each_setup(async |setup| {
        let server = setup.serve(with_cors());
        let mut peer = server.send(get("/events")).await;
        peer.head().await;
        assert_eq!([peer.chunk().await, peer.chunk().await], ["start ", "hello"]);
        sleep(secs(1000)).await;
        server.shutdown();
        assert_eq!(peer.chunks().await, ("bye".into(), "Why: stopping\r\n".into()));
        assert_eq!(peer.rest().await, "");
    });
}

#[test]
fn a_detached_response_ends_when_its_client_leaves() {
    in_each_setup(async |setup| {
        let (server, log) = record_completions(with_cors());
        let server = setup.serve(server);
        for path in ["/poll", "/events"] {
            let peer = server.send(get(path)).await;
            sleep(secs(1)).await;
            drop(peer);
            sleep(secs(1)).await;
            assert_eq!(server.stats().connections_open, 0);
        }
        assert_eq!(*log.lock().unwrap(), ["0 /poll 0 0 false", "200 /events 0 11 false"]);
    });
}

#[test]
fn a_handler_can_wait_for_the_client_to_leave_and_loses_no_pipelined_bytes() {
    over_http1(async |setup| {
        let handler = async |ctx: &mut RequestCtx| {
            tokio::select! {
                () = ctx.client_left() => ctx.response.set_body("left"),
                () = sleep(secs(10)) => ctx.response.set_body(ctx.request.path()),
            };
        };
        let server = setup.serve(Server::new(handler));
        let mut peer = server.send(get("/1")).await;
        sleep(secs(1)).await;
        peer.send(get("/2")).await;
        assert_eq!([peer.answer().await.body, peer.answer().await.body], ["/1", "/2"]);

        peer.send(GET).await;
        let start = Instant::now();
        sleep(secs(1)).await;
        peer.stream.shutdown().await.unwrap();
        assert_eq!((&*peer.answer().await.body, start.elapsed()), ("left", secs(1)));
    });
}

async fn upgrading(ctx: &mut RequestCtx) -> Result {
    let connection = match ctx.request.upgrade() {
        Some("echo") => {
            ctx.response.set_status(StatusCode::SWITCHING_PROTOCOLS);
            ctx.response.set_header("Connection", "Upgrade").set_header("Upgrade", "echo");
            ctx.hijack().await?
        }
        Some(_) => ctx.hijack_silently().await?,
        None if ctx.request.method() == "CONNECT" && ctx.request.host() == Some("b:1") => {
            ctx.hijack().await?
        }
        None => return Ok(()),
    };
    tokio::spawn(async {
        let (mut from, mut to) = tokio::io::split(connection);
        tokio::io::copy(&mut from, &mut to).await
    });
    Ok(())
}

#[test]
fn a_hijack_hands_over_unread_bytes_and_is_free_of_timeouts() {
    over_http1(async |setup| {
        let upgrade = |to| post("/", &format!("Connection: keep-alive, Upgrade\r\nUpgrade: {to}"));
        let cases = [
            (upgrade("echo"), Some(101)),
            (upgrade("raw"), None),
            ("CONNECT b:1 HTTP/1.1\r\nHost: b:1\r\n\r\n".to_owned(), Some(200)),
        ];
        let server = setup.serve(Server::new(upgrading));
        for (request, status) in cases {
            let mut peer = server.send(GET.to_owned() + &request + "ping").await;
            assert_eq!(peer.answer().await.status, 200);
            if let Some(status) = status {
                let head = peer.head().await;
                assert_eq!(
                    (head.status, head.field("content-length"), head.closes()),
                    (status, None, false)
                );
            }
            assert_eq!(peer.take(4).await, "ping");
            sleep(secs(200)).await;
            peer.send("pong").await;
            assert_eq!(peer.take(4).await, "pong");
            assert_eq!((server.stats().connections_open, server.stats().contexts_busy), (1, 0));
            drop(peer);
            sleep(secs(1)).await;
            assert_eq!(server.stats().connections_open, 0);
        }
    });
}

#[test]
fn a_tunnel_that_nobody_takes_is_closed() {
    over_http1(async |setup| {
        let server = setup.serve(Server::new(upgrading));
        let mut peer =
            server.send("CONNECT c:1 HTTP/1.1\r\nHost: c:1\r\n\r\n".to_owned() + GET).await;
        assert_eq!((peer.head().await.status, &*peer.rest().await), (200, ""));
    });
}

#[test]
fn what_follows_a_refused_connect_is_never_a_request() {
    async fn refusing(ctx: &mut RequestCtx) -> Result {
        ctx.response.set_status(StatusCode::FORBIDDEN);
        match ctx.request.host() {
            Some("fail:1") => Err("failed")?,
            Some("stream:1") => _ = ctx.stream().await?,
            _ => {}
        }
        Ok(())
    }
    over_http1(async |setup| {
        let server = setup.serve(Server::new(refusing));
        for host in ["plain:1", "fail:1", "stream:1"] {
            let mut peer =
                server.send(format!("CONNECT {host} HTTP/1.1\r\nHost: a\r\n\r\n{GET}")).await;
            assert!(peer.answer().await.closes(), "{host}");
            assert_eq!(peer.rest().await, "");
        }
    });
}

#[test]
fn a_half_closed_client_gets_the_answers_ahead_of_a_detached_one() {
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(detaching));
        let mut peer = server.send(get("/") + &get("/poll")).await;
        peer.stream.shutdown().await.unwrap();
        assert_eq!((peer.answer().await.status, &*peer.rest().await), (200, ""));
    });
}
