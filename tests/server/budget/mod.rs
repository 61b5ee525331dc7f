//! The memory budget: who waits, who is refused, and that all of it is given back.

mod bodies;
#[cfg(feature = "brotli")]
mod codings;
mod forms;
mod handlers;
mod rate;

use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};
use zerohttp::{RequestCtx, Server};

use crate::support::*;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// Answers with the body's length, after an hour if the path is `/hold`.
async fn measure(ctx: &mut RequestCtx) {
    if ctx.request.path() == "/hold" {
        sleep(secs(3600)).await;
    }
    write!(ctx.response, "{}", ctx.request.body().len());
}

/// A server on which one request of 1 MiB leaves no room for another.
fn tight(server: Server) -> Server {
    server.memory_budget(512 * KIB as u64)
}

/// Lets every task get as far as it can.
async fn settle() {
    sleep(Duration::from_millis(1)).await;
}

fn sized(target: &str, fields: &str, body: &[u8]) -> Vec<u8> {
    [post(target, &format!("{fields}Content-Length: {}", body.len())).as_bytes(), body].concat()
}

fn upload(target: &str, len: usize) -> Vec<u8> {
    sized(target, "", &vec![b'x'; len])
}

/// Has a request to `/hold` take the overdraft of a [`tight`] server, and another the rest.
async fn exhaust(server: &ServerUnderTest) -> [RawClient; 2] {
    let holders =
        [server.send(upload("/hold", 448 * KIB)).await, server.send(upload("/hold", MIB)).await];
    settle().await;
    assert_eq!(server.stats().memory_used, (448 * KIB + MIB) as u64);
    holders
}

async fn is_silent(peer: &mut RawClient) -> bool {
    timeout(secs(1), peer.stream.fill_buf()).await.is_err()
}

/// Sends `request` for as long as the server reads it, and returns the response.
async fn try_ask(server: &ServerUnderTest, request: &[u8]) -> Answer {
    let (reader, mut writer) = tokio::io::split(server.dial());
    let mut peer = RawClient::new(tokio::io::join(reader, tokio::io::sink()));
    let send = async {
        _ = writer.write_all(request).await;
        std::future::pending().await
    };
    tokio::select! { answer = peer.answer() => answer, never = send => never }
}

#[track_caller]
fn assert_refused(answer: &Answer) {
    assert_eq!((answer.status, answer.field("retry-after")), (503, Some("5")), "{answer:?}");
    assert!(answer.body.ends_with("try again later\n"), "{answer:?}");
}

async fn assert_all_given_back(server: &ServerUnderTest) {
    settle().await;
    assert_eq!((server.stats().memory_used, server.stats().memory_waiting), (0, 0));
}
