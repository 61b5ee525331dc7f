//! Timeouts, shutdown and the pool, on a paused clock.

use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, sleep};
use zerohttp::{Handler, RequestCtx, Server};

use crate::support::*;

#[track_caller]
fn assert_about(start: Instant, seconds: u64) {
    assert!(
        (secs(seconds)..=secs(seconds + 1)).contains(&start.elapsed()),
        "{:?}",
        start.elapsed()
    );
}

async fn sleepy(ctx: &mut RequestCtx) {
    sleep(secs(ctx.request.query("sleep").map_or(0, |it| it.parse().unwrap()))).await;
}

#[test]
fn every_silence_has_its_timeout() {
    over_http1(async |setup| {
        let cases = [
            (String::new(), 10, ""),
            ("\r\n".to_owned(), 10, ""),
            (GET[..10].to_owned(), 10, "HTTP/1.1 408"),
            (post("/", "Content-Length: 5") + "12", 30, "HTTP/1.1 408"),
            (GET.to_owned(), 75, "HTTP/1.1 200"),
        ];
        let server = setup.serve(Server::new(echo));
        for (sent, seconds, answer) in cases {
            let start = Instant::now();
            let received = server.send(&sent).await.rest().await;
            assert!(received.starts_with(answer), "{sent:?}: {received:?}");
            assert_eq!(received.matches("HTTP/1.1").count(), usize::from(!answer.is_empty()));
            assert_about(start, seconds);
        }
    });
}

#[test]
fn the_idle_timeout_runs_from_the_last_response() {
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(sleepy));
        let mut peer = server.connect();
        for target in ["/", "/?sleep=200", "/"] {
            peer.send(get(target)).await;
            assert_eq!(peer.answer().await.status, 200);
            sleep(secs(70)).await;
        }
        let start = Instant::now();
        assert_eq!(peer.rest().await, "");
        assert_about(start, 5);
    });
}

#[test]
fn a_short_idle_timeout_and_an_endless_one_are_honoured() {
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(echo).idle_timeout(secs(2)));
        let mut peer = server.connect();
        sleep(secs(1)).await;
        peer.send(GET).await;
        let start = Instant::now();
        peer.rest().await;
        assert_about(start, 2);
        let forever = Duration::MAX;
        let server =
            Server::new(echo).idle_timeout(forever).head_timeout(forever).read_timeout(forever);
        let server = setup.serve(server);
        let mut peer = server.connect();
        for piece in ["POST / HTTP/1.1\r\n", "Host: a\r\nContent-Length: 1\r\n\r\n", "x"] {
            sleep(secs(1000)).await;
            peer.send(piece).await;
        }
        assert_eq!(peer.answer().await.brief(), (200, "/x"));
    });
}

#[test]
fn a_dribbled_head_times_out_but_a_dribbled_body_does_not() {
    over_http1(async |setup| {
        let server = setup.serve(Server::new(echo));
        let mut peer = server.connect();
        for byte in GET[..4].bytes() {
            peer.send([byte]).await;
            sleep(secs(3)).await;
        }
        assert_eq!(peer.answer().await.status, 408);

        let mut peer = server.send(post("/", "Content-Length: 4")).await;
        for _ in 0..4 {
            sleep(secs(29)).await;
            peer.send("x").await;
        }
        assert_eq!(peer.answer().await.brief(), (200, "/xxxx"));
    });
}

#[test]
fn middleware_sets_a_requests_own_read_timeout() {
    in_each_setup(async |setup| {
        let hasty = echo.around(async |ctx, next| {
            ctx.set_read_timeout(secs(2));
            next.run(ctx).await
        });
        let server = setup.serve(Server::new(hasty));
        let start = Instant::now();
        assert_eq!(server.ask(post("/", "Content-Length: 1")).await.status, 408);
        assert_about(start, 2);
    });
}

#[test]
fn a_peer_that_never_reads_stops_being_read_and_is_closed() {
    over_http1(async |setup| {
        let handler = async |ctx: &mut RequestCtx| _ = ctx.response.set_body([b'x'; 1000]);
        let server = setup.serve(Server::new(handler));
        let (start, mut peer) = (Instant::now(), server.connect());
        assert!(peer.stream.write_all(GET.repeat(100_000).as_bytes()).await.is_err());
        assert_about(start, 30);
        // Those whose responses fit in the stream, and a batch or two that were waiting to go.
        let bound = server.write_capacity() as u64 / 1024 + 136;
        assert!(server.stats().requests < bound, "{:?}", server.stats());
    });
}

#[test]
fn a_lingering_close_is_bounded() {
    over_http1(async |setup| {
        let server = setup.serve(Server::new(echo));
        let (start, mut peer) = (Instant::now(), server.send("nonsense\r\n\r\n").await);
        while peer.stream.write_all(b"more").await.is_ok() {
            sleep(Duration::from_millis(100)).await;
        }
        assert_about(start, 5);
    });
}

#[test]
fn shutdown_closes_the_idle_answers_the_busy_and_cuts_the_rest() {
    over_http1(async |setup| {
        let (server, log) = record_completions(Server::new(sleepy).shutdown_timeout(secs(6)));
        let server = setup.serve(server);
        let (mut served, mut silent) = (server.send(GET).await, server.connect());
        served.answer().await;
        let mut in_head = server.send(&GET[..10]).await;
        let mut slow = server.send(get("/slow?sleep=3") + GET).await;
        let mut stuck = server.send(get("/stuck?sleep=999")).await;
        sleep(secs(1)).await;

        let start = Instant::now();
        server.shutdown();
        assert_eq!([served.rest().await, silent.rest().await], ["", ""]);
        assert_eq!(start.elapsed(), secs(0));
        assert!(slow.answer().await.closes());
        assert_eq!(slow.rest().await, "");
        assert_eq!([in_head.rest().await, stuck.rest().await], ["", ""]);
        assert_about(start, 6);
        assert_eq!((server.stats().connections_open, server.stats().contexts_busy), (0, 0));
        assert_eq!(
            *log.lock().unwrap(),
            ["200 / 0 0 true", "200 /slow 0 0 true", "0 /stuck 0 0 false"]
        );
    });
}

#[test]
fn a_request_already_on_its_way_survives_a_shutdown() {
    over_http1(async |setup| {
        let server = setup.serve(Server::new(echo));
        let mut peer = server.send(GET).await;
        peer.answer().await;
        server.shutdown();
        sleep(Duration::from_millis(100)).await;
        peer.send(GET).await;
        let answer = peer.answer().await;
        assert_eq!((answer.status, answer.closes()), (200, true));
    });
}

#[test]
fn idle_connections_share_one_context_and_the_pool_shrinks() {
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(sleepy).max_pooled_contexts(8));
        let mut peers = Vec::new();
        for _ in 0..20 {
            peers.push(server.send(GET).await);
            peers.last_mut().unwrap().answer().await;
        }
        assert_eq!(server.stats().contexts_pooled, 1);

        for peer in &mut peers {
            peer.send(get("/?sleep=2")).await;
        }
        sleep(secs(1)).await;
        assert_eq!(server.stats().contexts_busy, 20);
        sleep(secs(2)).await;
        server.trim();
        assert_eq!(server.stats().contexts_pooled, 8);
        server.ask(GET).await;
        server.trim();
        assert_eq!(server.stats().contexts_pooled, 1);
    });
}

#[test]
fn a_deep_pipeline_does_not_starve_its_neighbour() {
    in_each_setup(async |setup| {
        let (server, log) = record_completions(Server::new(echo));
        let server = setup.serve(server);
        let _flood = server.send(GET.repeat(500)).await;
        server.ask(get("/neighbour")).await;
        let place = log.lock().unwrap().iter().position(|line| line.contains("neighbour")).unwrap();
        assert!(place <= 256, "{place}");
    });
}

#[test]
fn the_idle_timeout_runs_from_a_response_that_left_nothing_to_flush() {
    async fn finishing(ctx: &mut RequestCtx) -> zerohttp::Result {
        sleep(secs(100)).await;
        Ok(ctx.stream().await?.finish().await?)
    }
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(finishing));
        let mut peer = server.send(GET).await;
        peer.answer().await;
        let start = Instant::now();
        peer.rest().await;
        assert_about(start, 75);
    });
}

#[test]
fn an_idle_deadline_just_behind_an_earlier_one_is_kept() {
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(echo));
        let mut peer = server.send(GET).await;
        sleep(secs(2)).await;
        peer.send(GET).await;
        let start = Instant::now();
        peer.rest().await;
        assert_about(start, 75);
    });
}

#[test]
fn the_idle_timeout_runs_from_a_pipeline_that_ends_with_its_turn() {
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(echo));
        let mut peer = server.send(GET).await;
        sleep(secs(70)).await;
        // As many as a connection answers before it yields, which flushes them.
        peer.send(GET.repeat(128)).await;
        let start = Instant::now();
        peer.rest().await;
        assert_about(start, 75);
    });
}
