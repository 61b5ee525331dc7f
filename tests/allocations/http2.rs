//! Neither side allocates for a warm request over HTTP/2, however many are under way.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::Barrier;
use tokio::time::sleep;
use zerohttp::{Client, Http2Settings, Method, RequestCtx, Response, Server};

use crate::counting::Allocations;
use crate::support::{request, start_workers};

async fn answer(ctx: &mut RequestCtx) {
    // So that all the calls of a round hold a context at once, and in the warm-up too.
    if ctx.request.path() == "/wait" {
        sleep(Duration::from_millis(20)).await;
    }
    ctx.response.set_header("X-Theme", ctx.request.cookie("theme").unwrap());
    ctx.response.set_body("hello").append_body(ctx.request.body());
}

/// What the server and the client allocate, once warm, for `rounds` of calls by all `callers`.
async fn count(target: &str, body_len: usize, callers: usize, rounds: usize) -> [u64; 2] {
    let sides @ [on_server, on_client] = [Allocations::new(), Allocations::new()];
    let server = Server::per_worker(move || {
        on_server.watch_this_thread();
        answer
    });
    let server = start_workers(1, server.http2(Http2Settings::new()));
    let client = Client::builder().http2_prior_knowledge(Http2Settings::new()).build();
    let mut request = request(Method::PUT, format!("http://{}{target}", server.local_addr()));
    request.set_cookie("theme", "dark").set_body(vec![b'x'; body_len]);

    on_client.watch_this_thread();
    let barrier = Barrier::new(callers);
    let caller = async |_| {
        let (mut request, mut response, mut counts) =
            (request.clone(), Response::new(), [[0; 2]; 2]);
        // On a busy machine any handler may come to wait for its body, which takes a timer.
        let (upload, reply) = client.open(&request).await.unwrap().split();
        sleep(Duration::from_millis(200)).await;
        upload.finish().await.unwrap();
        reply.response(&mut response).await.unwrap().read_body(&mut response).await.unwrap();
        for counts in &mut counts {
            for _ in 0..rounds {
                client.send(&mut request, &mut response).await.unwrap();
                assert_eq!(response.body().len(), "hello".len() + body_len);
                barrier.wait().await;
            }
            *counts = sides.map(Allocations::count);
            barrier.wait().await;
        }
        [counts[1][0] - counts[0][0], counts[1][1] - counts[0][1]]
    };
    join_all((0..callers).map(caller)).await[0]
}

#[tokio::test]
async fn one_request_at_a_time() {
    assert_eq!(count("/?a=1", 0, 1, 2000).await, [0, 0]);
}

#[tokio::test]
async fn one_request_with_a_body_at_a_time() {
    assert_eq!(count("/?a=1", 100, 1, 2000).await, [0, 0]);
}

#[tokio::test]
async fn many_handlers_that_wait() {
    assert_eq!(count("/wait", 100, 20, 20).await, [0, 0]);
}
