//! Connections that are ready together, which the poller reads, handles and writes in batches.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, sleep};
use zerohttp::{RequestCtx, Result, Server};

use crate::support::*;

/// Answers with its request's body `times` over, in the way that the path names.
async fn repeat(ctx: &mut RequestCtx) -> Result {
    let body = ctx.request.body().repeat(ctx.request.query("times").unwrap_or("1").parse()?);
    match ctx.request.path() {
        "/wait" => sleep(secs(1)).await,
        "/hasty" => ctx.set_write_timeout(secs(2)),
        "/detach" => ctx.detach(async |_| {
            sleep(secs(1)).await;
            Ok(())
        }),
        "/stream" => return Ok(ctx.stream().await?.write_all(body).await?),
        _ => {}
    }
    ctx.response.set_body(body);
    Ok(())
}

fn upload(target: &str, body: &str) -> String {
    post(target, &format!("Content-Length: {}", body.len())) + body
}

#[test]
fn every_connection_gets_its_own_answers_in_order() {
    async fn converse(mut client: RawClient, seed: u64) -> usize {
        let (mut dice, mut sent) = (Dice(seed), 0);
        for round in 0..6 {
            let (mut wire, mut expected) = (String::new(), Vec::new());
            for number in 0..1 + dice.below(3) {
                let path = dice.pick(&["/", "/", "/", "/wait", "/detach", "/stream"]);
                let body =
                    format!("<{seed} {round} {number}>").repeat(dice.pick(&[0, 1, 1, 400, 1500]));
                let times = dice.pick(&[1, 1, 1, 3, 20]);
                wire += &upload(&format!("{path}?times={times}"), &body);
                expected.push(body.repeat(times));
            }
            // The clients meet at whole seconds, and some are in the middle of a request then.
            let (front, back) = wire.split_at(dice.pick(&[0, 0, 9, wire.len() - 1]).min(15_000));
            client.send(front).await;
            sleep(secs(1)).await;
            client.send(back).await;
            sent += wire.len();
            for body in expected {
                assert!(client.answer().await.body == body, "client {seed}, round {round}");
            }
        }
        sent
    }
    over_http1(async |setup| {
        let server = setup.serve(Server::new(repeat));
        let sent = join_all((0..80).map(|seed| converse(server.connect(), seed))).await;
        eventually(|| server.stats().connections_open == 0).await;
        assert_eq!(server.stats().bytes_read, sent.iter().sum::<usize>() as u64);
        assert_eq!(server.stats().contexts_busy, 0);
    });
}

#[test]
fn output_that_a_socket_has_no_room_for_follows_later_or_times_out() {
    // The path, how long the clients leave their sockets full, and whether that is too long.
    let cases = [("/", 29, false), ("/", 31, true), ("/hasty", 1, false), ("/hasty", 3, true)];
    over_http1(async |setup| {
        for (path, pause, is_cut) in cases {
            let server = setup.serve(Server::new(repeat));
            let (mut clients, mut rounds) = ([server.connect(), server.connect()], 0);
            while server.stats().contexts_busy < 2 {
                for client in &mut clients {
                    client.send(upload(&format!("{path}?times=1000"), "0123456789")).await;
                }
                sleep(Duration::from_millis(1)).await;
                rounds += 1;
            }
            sleep(secs(pause)).await;
            assert_eq!(
                server.stats().connections_open,
                if is_cut { 0 } else { 2 },
                "{path} {pause}"
            );
            if is_cut {
                continue;
            }
            let (start, mut received) = (Instant::now(), 0);
            for client in &mut clients {
                for _ in 0..rounds {
                    let answer = client.answer().await;
                    assert!(answer.body == "0123456789".repeat(1000));
                    received += answer.head.len() + answer.body.len();
                }
            }
            assert_eq!(server.stats().bytes_written, received as u64);
            // The idle timeout runs from the end of the write.
            assert_eq!((&*clients[0].rest().await, start.elapsed()), ("", secs(75)));
        }
    });
}

#[test]
fn a_client_that_closes_amid_a_batch_harms_no_other() {
    over_http1(async |setup| {
        let server = setup.serve(Server::new(repeat));
        let mut clients: Vec<_> = (0..5).map(|_| server.connect()).collect();
        sleep(secs(1)).await;
        for (number, client) in clients.iter_mut().enumerate().skip(1) {
            client.send(upload("/", &number.to_string())).await;
        }
        clients[3].stream.shutdown().await.unwrap();
        drop((clients.remove(2), clients.remove(0)));
        for (client, body) in clients.iter_mut().zip(["1", "3", "4"]) {
            assert_eq!(client.answer().await.body, body);
        }
        eventually(|| server.stats().connections_open == 2).await;
    });
}

#[tokio::test]
async fn a_batch_that_outlasts_its_turn_is_finished_in_the_next() {
    async fn slow(ctx: &mut RequestCtx) {
        if !ctx.request.body().is_empty() {
            std::thread::sleep(Duration::from_millis(12));
        }
        ctx.response.set_body(ctx.request.body());
    }
    let (server, mut clients) = (start_workers(1, Server::new(slow)), Vec::new());
    for _ in 0..12 {
        clients.push(send_to(server.local_addr(), GET).await);
        clients.last_mut().unwrap().answer().await;
    }
    for round in 0..2 {
        for (number, client) in clients.iter_mut().enumerate() {
            client.send(upload("/", &format!("{round} {number}"))).await;
        }
    }
    for (number, client) in clients.iter_mut().enumerate() {
        for round in 0..2 {
            assert_eq!(client.answer().await.body, format!("{round} {number}"));
        }
    }
}
