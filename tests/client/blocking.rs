//! The blocking client, from threads that have no runtime.

use std::io::{BufRead as _, Read as _};
use std::time::Duration;

use zerohttp::client::blocking::Client;
use zerohttp::{RequestCtx, Result, Server};

use crate::support::*;

async fn answer(ctx: &mut RequestCtx) -> Result {
    ctx.response.set_body(ctx.request.body());
    match ctx.request.path() {
        "/late" => std::future::pending().await,
        "/cut" => {
            ctx.stream().await?.write_all(b"part").await?;
            Err(std::io::Error::other("cut").into())
        }
        _ => Ok(()),
    }
}

#[test]
fn threads_share_a_pool_and_a_download_outlives_its_client() {
    let server = start_workers(1, Server::new(answer));
    let inner = zerohttp::Client::builder().base_url(format!("http://{}", server.local_addr()));
    let inner = inner.unwrap().max_connections_per_origin(2).build();
    let client = Client::from_async(inner.clone()).unwrap();
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let client = &client;
            scope.spawn(move || {
                for body in (0..50).map(|n| format!("{thread} {n}")) {
                    assert_eq!(text(client.put("/").body(&body).send()), body);
                }
            });
        }
    });
    assert!(inner.stats().dials <= 2);
    assert!(
        client.get("/late").timeout(Duration::from_millis(20)).send().unwrap_err().is_timeout()
    );
    let cut = client.get("/cut").stream().map_err(Into::into);
    cut.and_then(|(_, mut download)| download.read_to_end(&mut Vec::new())).unwrap_err();

    let (_, download) = client.put("/").body("line\n".repeat(100_000)).stream().unwrap();
    drop(client);
    assert_eq!(download.lines().filter(|line| line.as_ref().unwrap() == "line").count(), 100_000);
}

#[tokio::test]
async fn it_can_be_made_and_dropped_in_async_code_and_used_from_a_blocking_task() {
    let (mock, client) = (Mock::answering(|_| ok("fine")).await, Client::new().unwrap());
    let (own, url) = (client.clone(), mock.url("/"));
    assert_eq!(
        text(tokio::task::spawn_blocking(move || own.get(url).send()).await.unwrap()),
        "fine"
    );
}

#[test]
fn a_set_of_upstreams_fails_over() {
    let server = start_workers(1, Server::new(answer));
    let (_socket, dead) = closed_port();
    let addresses = [dead, server.local_addr()].map(|address| address.to_string());
    let set = zerohttp::Client::builder().build_balanced(addresses).unwrap().round_robin();
    let client = Client::from_async(set.clone()).unwrap();
    assert_eq!(text(client.post("/").body("one").send()), "one");
    let (_, download) = client.post("/").body("two").stream().unwrap();
    assert_eq!(std::io::read_to_string(download).unwrap(), "two");
    assert_eq!(set.stats().dials_failed, 2);
}
