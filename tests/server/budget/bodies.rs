//! Bodies that are read into memory.

use futures_util::future::join_all;
use tokio::time::Instant;
use zerohttp::handlers::Timeout;
use zerohttp::{Error, Handler, Result, StatusCode, streaming};

use super::*;

fn in_chunks(target: &str, len: usize) -> Vec<u8> {
    let chunk = format!("{:x}\r\n{}\r\n", 8 * KIB, "x".repeat(8 * KIB));
    chunked(target, &(chunk.repeat(len / (8 * KIB)) + "0\r\n\r\n")).into()
}

#[test]
fn a_body_waits_unread_and_is_refused_at_its_read_timeout() {
    in_each_setup(async |setup| {
        let server = setup.serve(tight(Server::new(measure)));
        let _holders = exhaust(&server).await;
        let requests = [upload("/", MIB), in_chunks("/", MIB), expecting("/", MIB as u64).into()];
        for (refused, request) in (1..).zip(requests) {
            let (start, read) = (Instant::now(), server.stats().bytes_read);
            let watch = async {
                sleep(secs(29)).await;
                assert_eq!(server.stats().memory_waiting, 1);
                assert!(server.stats().bytes_read - read < 128 * KIB as u64);
            };
            let (answer, ()) = tokio::join!(try_ask(&server, &request), watch);
            assert_refused(&answer);
            assert!(answer.closes());
            assert_eq!((start.elapsed().as_secs(), server.stats().memory_refusals), (30, refused));
        }
        sleep(secs(3600)).await;
        assert_all_given_back(&server).await;
    });
}

#[test]
fn continue_is_sent_once_there_is_room() {
    in_each_setup(async |setup| {
        let server = setup.serve(tight(Server::new(measure)).read_timeout(secs(3700)));
        let _holders = exhaust(&server).await;
        let mut peer = server.send(expecting("/", MIB as u64)).await;
        sleep(secs(3590)).await;
        assert!(is_silent(&mut peer).await);
        assert_eq!(peer.head().await.status, 100);
        // The wait has used none of the client's time.
        sleep(secs(3690)).await;
        peer.send(vec![b'x'; MIB]).await;
        assert_eq!(peer.answer().await.brief(), (200, "1048576"));
        assert_all_given_back(&server).await;
    });
}

#[test]
fn a_spare_buffer_lets_no_body_past_a_full_budget() {
    async fn leave_spare(ctx: &mut RequestCtx) {
        measure(ctx).await;
        zerohttp::Response::new().set_body(vec![0; 64 * KIB]);
    }
    in_each_setup(async |setup| {
        let server = setup.serve(tight(Server::new(leave_spare)));
        let _holders = exhaust(&server).await;
        assert_eq!(server.ask(upload("/", 1)).await.status, 200);
        let mut peer = server.send(expecting("/", MIB as u64)).await;
        assert!(is_silent(&mut peer).await);
    });
}

#[test]
fn small_and_streamed_and_oversized_requests_never_wait() {
    async fn count(ctx: &mut RequestCtx) -> Result {
        if ctx.request.path() != "/stream" {
            return measure.handle(ctx).await;
        }
        let len = tokio::io::copy_buf(&mut ctx.body_reader(), &mut tokio::io::sink()).await?;
        write!(ctx.response, "{len}");
        Ok(())
    }
    in_each_setup(async |setup| {
        let server = setup.serve(tight(Server::new(streaming(count))));
        let _holders = exhaust(&server).await;
        let _waiting = server.send(expecting("/", MIB as u64)).await;
        let cases = [
            (GET.into(), 200, "0"),
            (upload("/", 64 * KIB), 200, "65536"),
            (in_chunks("/", 64 * KIB), 200, "65536"),
            (upload("/stream", 4 * MIB), 200, "4194304"),
            (upload("/", 4 * MIB + 1), 413, "body exceeds"),
        ];
        for (request, status, body) in cases {
            let (start, answer) = (Instant::now(), try_ask(&server, &request).await);
            assert!(answer.status == status && answer.body.starts_with(body), "{answer:?}");
            assert_eq!(start.elapsed(), secs(0));
        }
    });
}

#[test]
fn a_length_that_is_only_declared_takes_little() {
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(measure));
        let head = post("/", "Content-Length: 4194304");
        let peers = join_all((0..100).map(|_| server.send(&head))).await;
        settle().await;
        assert_eq!(server.stats().memory_used, 100 * 64 * KIB as u64);
        drop(peers);
        assert_all_given_back(&server).await;
    });
}

#[test]
fn many_times_the_budget_gets_through_within_it() {
    in_each_setup(async |setup| {
        let within_budget = async |ctx: &mut RequestCtx| {
            sleep(Duration::from_millis(100)).await;
            assert!(ctx.server_stats().memory_used <= (3 * MIB + 64 * KIB) as u64);
            measure(ctx).await;
        };
        let server = Server::new(within_budget).max_body_size(MIB as u64);
        let server = setup.serve(server.memory_budget(2 * MIB as u64));
        let requests = [upload("/", MIB), in_chunks("/", MIB)];
        for answer in join_all((0..30).map(|index| try_ask(&server, &requests[index % 2]))).await {
            assert_eq!(answer.brief(), (200, "1048576"));
        }
        assert_all_given_back(&server).await;
    });
}

#[test]
fn bodies_larger_than_the_budget_take_turns() {
    in_each_setup(async |setup| {
        for budget in [0, 100 * KIB as u64] {
            let server = setup.serve(Server::new(measure).memory_budget(budget));
            let requests = [upload("/", MIB), in_chunks("/", MIB), upload("/", MIB)];
            for answer in join_all(requests.iter().map(|it| try_ask(&server, it))).await {
                assert_eq!(answer.brief(), (200, "1048576"));
            }
            assert_all_given_back(&server).await;
        }
    });
}

#[test]
fn a_cancelled_wait_leaves_the_queue() {
    in_each_setup(async |setup| {
        let (patient, hasty) = (measure, Timeout::new(measure, secs(2)));
        let either = async move |ctx: &mut RequestCtx| match ctx.request.path() {
            "/hold" => patient.handle(ctx).await,
            _ => hasty.handle(ctx).await,
        };
        let server = setup.serve(tight(Server::new(streaming(either))));
        let _holders = exhaust(&server).await;
        let answer = try_ask(&server, &upload("/", MIB)).await;
        assert_eq!((answer.status, answer.field("retry-after")), (503, None));
        assert_eq!((server.stats().memory_waiting, server.stats().memory_refusals), (0, 0));
        server.shutdown_within(secs(1));
        sleep(secs(2)).await;
        assert_all_given_back(&server).await;
    });
}

#[test]
fn a_refusal_keeps_its_status_however_it_is_wrapped() {
    async fn wrap(ctx: &mut RequestCtx) -> Result {
        let failed = |error| Error::new(StatusCode::INTERNAL_SERVER_ERROR, format!("{error}"));
        ctx.read_body().await.map_err(failed)?;
        measure.handle(ctx).await
    }
    in_each_setup(async |setup| {
        let server = tight(Server::new(streaming(wrap))).retry_after(Duration::from_millis(4001));
        let server = setup.serve(server);
        let _holders = exhaust(&server).await;
        assert_refused(&try_ask(&server, &upload("/", MIB)).await);
    });
}

#[test]
fn an_echo_that_is_not_read_stays_counted() {
    async fn detached(ctx: &mut RequestCtx) {
        echo(ctx).await;
        ctx.detach(async |_| Ok(()));
    }
    in_each_setup(async |setup| {
        for server in [Server::new(echo), Server::new(detached)] {
            let server = setup.serve(server);
            let len = MIB.max(2 * server.write_capacity());
            let mut peer = server.send(upload("/", len)).await;
            settle().await;
            assert!((len..2 * len).contains(&(server.stats().memory_used as usize)));
            assert_eq!(peer.answer().await.body.len(), len + 1);
            assert_all_given_back(&server).await;
        }
    });
}

#[test]
fn a_reader_of_a_body_in_memory_yields_all_of_it_and_leaves_it_there() {
    async fn compare(ctx: &mut RequestCtx) -> Result {
        let mut copy = Vec::new();
        tokio::io::copy_buf(&mut ctx.body_reader(), &mut copy).await?;
        write!(ctx.response, "{}", copy == ctx.request.body());
        Ok(())
    }
    in_each_setup(async |setup| {
        for server in [Server::new(compare), tight(Server::new(compare))] {
            let server = setup.serve(server);
            for len in [64 * KIB, 64 * KIB + 1, 400 * KIB, MIB + 7] {
                let body: Vec<u8> = (0..len).map(|index| (index % 251) as u8).collect();
                assert_eq!(server.ask(sized("/", "", &body)).await.brief(), (200, "true"));
            }
            assert_all_given_back(&server).await;
        }
    });
}

#[test]
fn small_requests_that_stall_cannot_pin_the_buffers_of_large_ones() {
    async fn room(ctx: &mut RequestCtx) {
        let room = ctx.request.body_mut().capacity();
        write!(ctx.response, "{room}");
    }
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(room).memory_budget(8 * MIB as u64));
        let mut peers = Vec::new();
        for _ in 0..20 {
            let stalled = post("/", "Content-Length: 1");
            let mut peer = server.send([upload("/", 500 * KIB), stalled.into()].concat()).await;
            assert_eq!(peer.answer().await.status, 200);
            peers.push(peer);
        }
        let mut large = 0;
        for peer in &mut peers {
            peer.send("x").await;
            large += usize::from(peer.answer().await.body.parse::<usize>().unwrap() > 64 * KIB);
        }
        assert_eq!(large, 4, "as many as fit in a quarter of the budget");
    });
}

#[test]
fn memory_that_one_worker_gives_back_wakes_another() {
    let server = start_workers(2, Server::new(measure).memory_budget(0));
    let ask = || {
        use std::io::{Read, Write};
        let mut stream = std::net::TcpStream::connect(server.local_addr()).unwrap();
        stream.write_all(&sized("/", "Connection: close\r\n", &[b'x'; 300 * KIB])).unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        assert!(answer.ends_with("\r\n\r\n307200"), "{answer}");
    };
    std::thread::scope(|scope| (0..24).for_each(|_| _ = scope.spawn(ask)));
    assert_eq!(server.stats().memory_refusals, 0);
}
