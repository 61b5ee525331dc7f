//! A request's handles on tasks other than the connection's. None may miss a wake-up.

use std::rc::Rc;

use tokio::io::AsyncReadExt;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, timeout};
use zerohttp::{RequestCtx, Result, Server, streaming};

use crate::support::*;

thread_local! {
    /// Each spawned task holds a clone until it ends.
    static ALIVE: Rc<()> = Rc::default();
}

fn spawn_counted(task: impl Future + 'static) {
    let alive = ALIVE.with(Rc::clone);
    spawn_local(async move {
        task.await;
        drop(alive);
    });
}

fn tasks_alive() -> usize {
    ALIVE.with(Rc::strong_count) - 1
}

#[test]
fn a_watcher_and_a_reader_on_two_tasks_both_hear_the_client() {
    async fn upload(ctx: &mut RequestCtx) -> Result {
        let (left, mut body) = (ctx.client_left(), ctx.body_reader());
        let watcher_delay = secs(ctx.request.query("delay").unwrap().parse()?);
        let watcher = spawn_local(async move {
            sleep(watcher_delay).await;
            left.await;
        });
        sleep(secs(1)).await;
        let mut text = String::new();
        body.read_to_string(&mut text).await?;
        write!(ctx.stream().await?, "{}", text.len()).await?;
        Ok(watcher.await?)
    }
    in_each_setup(async |setup| {
        // Either may have been the last to wait, and a long body makes the watcher stop reading.
        for (delay, early, late) in [(0, 0, 2), (2, 0, 2), (0, 40_000, 0)] {
            let (server, log) = record_completions(Server::new(streaming(upload)));
            let server = setup.serve(server);
            let (start, len) = (Instant::now(), early + late);
            let head = post(&format!("/?delay={delay}"), &format!("Content-Length: {len}"));
            let mut peer = server.send(head + &"x".repeat(early)).await;
            sleep(secs(3)).await;
            peer.send("x".repeat(late)).await;
            peer.head().await;
            assert_eq!((peer.chunk().await, start.elapsed()), (len.to_string(), secs(3)));
            drop(peer);
            sleep(secs(1)).await;
            assert_eq!(log.lock().unwrap().len(), 1, "the close was missed: {delay} {early}");
        }
    });
}

#[test]
fn a_watcher_does_not_cut_a_body_into_small_pieces() {
    async fn count_pieces(ctx: &mut RequestCtx) -> Result {
        let (mut left, mut body) = (ctx.client_left(), ctx.body_reader());
        let is_slow = ctx.request.path() == "/slow";
        let reading = async {
            let mut pieces = 0;
            while body.chunk().await.unwrap().is_some() {
                pieces += 1;
                if is_slow { sleep(secs(1)).await } else { tokio::task::yield_now().await }
            }
            pieces
        };
        tokio::select! {
            biased;
            () = &mut left => {}
            pieces = reading => write!(ctx.response, "{pieces}"),
        }
        Ok(())
    }
    over_http1(async |setup| {
        let server = setup.serve(Server::new(streaming(count_pieces)));
        for target in ["/quick", "/slow"] {
            let request = post(target, "Content-Length: 400000") + &"x".repeat(400_000);
            let pieces: usize = server.ask(request).await.brief().1.parse().unwrap();
            assert!(pieces <= 400_000 / 16_384, "{target}: {pieces}");
        }
    });
}

#[test]
fn a_close_is_noticed_behind_a_body_whose_reader_has_stopped() {
    async fn stop_reading(ctx: &mut RequestCtx) -> Result {
        let mut body = ctx.body_reader();
        for _ in 0..ctx.request.path()[1..].parse()? {
            body.chunk().await?;
        }
        ctx.client_left().await;
        Ok(())
    }
    over_http1(async |setup| {
        for (target, unread) in [("/0", 20_000), ("/1", 0), ("/1", 20_000)] {
            let (server, log) = record_completions(Server::new(streaming(stop_reading)));
            let server = setup.serve(server);
            let mut peer = server.send(post(target, "Content-Length: 99999") + "start").await;
            sleep(secs(1)).await;
            peer.send("x".repeat(unread)).await;
            sleep(secs(1)).await;
            assert_eq!(log.lock().unwrap().len(), 0);
            drop(peer);
            sleep(secs(1)).await;
            assert_eq!(log.lock().unwrap().len(), 1, "{target} {unread}");
        }
    });
}

#[test]
fn whatever_waits_on_a_handle_is_woken_when_the_request_ends() {
    async fn leave_behind(ctx: &mut RequestCtx) -> Result {
        match ctx.request.path() {
            "/watcher" => spawn_counted(ctx.client_left()),
            "/reader" => {
                let mut body = ctx.body_reader();
                spawn_counted(async move { body.chunk().await.map(drop).unwrap_err() });
            }
            _ => {
                let mut out = ctx.stream().await?;
                spawn_counted(async move { while out.write_all([0; 1024]).await.is_ok() {} });
            }
        }
        sleep(secs(1)).await;
        Ok(())
    }
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(streaming(leave_behind)));
        for target in ["/watcher", "/reader", "/writer"] {
            let _peer = server.send(post(target, "Content-Length: 1")).await;
            sleep(secs(2)).await;
            assert_eq!(tasks_alive(), 0, "{target}");
        }
    });
}

#[test]
fn what_a_cancelled_writer_has_queued_still_leaves() {
    async fn give_up(ctx: &mut RequestCtx) -> Result {
        let (len, mut out) = (ctx.request.path()[1..].parse()?, ctx.stream().await?);
        spawn_local(async move {
            out.write_all("x".repeat(len)).await.unwrap();
            sleep(secs(1)).await;
            timeout(secs(1), out.flush()).await.unwrap_err();
        });
        sleep(secs(20)).await;
        Ok(())
    }
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(give_up));
        let len = server.write_capacity() + 35_000;
        let (start, mut peer) = (Instant::now(), server.send(get(&format!("/{len}"))).await);
        sleep(secs(3)).await;
        peer.head().await;
        let mut received = 0;
        while received < len {
            received += peer.chunk().await.len();
        }
        assert_eq!((received, start.elapsed()), (len, secs(3)));
    });
}
