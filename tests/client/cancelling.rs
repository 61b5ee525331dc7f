//! Calls are dropped after each number of polls, while others share their small pool.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use tokio::task::yield_now;
use zerohttp::client::{Error, HostClient, PipelineClient};
use zerohttp::{Method, Response};

use crate::support::*;

/// Answers with the target and the body, in pieces, pauses and framings that `seed` decides.
async fn fitful(mut peer: Peer, seed: u64) -> Option<()> {
    let mut random = Dice(seed * 1000 + peer.number as u64);
    loop {
        let seen = peer.request().await?;
        let body = format!("{}{}", seen.target(), seen.body);
        let wire = match seen.target().strip_prefix("/moved") {
            Some(rest) => reply(307, &format!("Location: {rest}\r\n"), "moved"),
            None if random.below(2) == 0 => ok(&body),
            None => format!("{CHUNKED}{:x}\r\n{body}\r\n0\r\n\r\n", body.len()),
        };
        for piece in wire.as_bytes().chunks(wire.len() / (1 + random.below(6))) {
            yield_now().await;
            peer.send(piece).await?;
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Way {
    Small,
    Large,
    Redirected,
    Streamed,
    Opened,
    Pipelined,
}

/// Makes a call that only `name` can be the answer to, and checks that it is.
async fn call(
    (client, pipeline): &(HostClient, PipelineClient),
    way: Way,
    name: &str,
) -> Result<(), Error> {
    let body = name.repeat(if let Way::Large = way { 2000 } else { 1 });
    let (request, response) = (&mut request(Method::POST, name), &mut Response::new());
    request.set_body(&body);
    match way {
        Way::Small | Way::Large => client.send(request, response).await?,
        Way::Redirected => {
            request.set_uri(format!("/moved{name}"))?;
            client.with_max_redirects(1).send(request, response).await?;
        }
        Way::Streamed => {
            client.send_streaming(request, response).await?.read_body(response).await?;
        }
        Way::Opened => {
            let mut exchange = client.open(request.set_body("")).await?;
            exchange.upload().write_all(&body).await?;
            exchange.response(response).await?.read_body(response).await?;
        }
        Way::Pipelined => pipeline.send(request, response).await?,
    }
    assert!(response.body() == format!("{name}{body}").as_bytes(), "{name} got another's bytes");
    Ok(())
}

/// Drops `future` when it has waited `waits` times. True if it finished first.
async fn drop_after(waits: usize, future: impl Future<Output = Result<(), Error>>) -> bool {
    let (mut future, mut waited) = (pin!(future), 0);
    poll_fn(|cx| match future.as_mut().poll(cx) {
        Poll::Ready(result) => Poll::Ready(result.map(|()| true).unwrap()),
        Poll::Pending if waited == waits => Poll::Ready(false),
        Poll::Pending => (waited += 1, Poll::Pending).1,
    })
    .await
}

async fn drop_at_every_await(client: HostClient, seed: u64) {
    use Way::*;
    let (clients, mut random) = ((client.clone(), PipelineClient::new(client)), Dice(seed));
    let ways = [Small, Large, Redirected, Streamed, Opened, Pipelined];
    for way in ways {
        for waits in 0.. {
            if random.below(3) == 0 {
                clients.0.close_idle();
            }
            let name = |role| format!("/{seed}/{way:?}/{waits}/{role}");
            let (before, doomed, after) = (name("before"), name("doomed"), name("after"));
            let (first, has_finished, last) = tokio::join!(
                biased;
                call(&clients, ways[random.below(ways.len())], &before),
                drop_after(waits, call(&clients, way, &doomed)),
                call(&clients, way, &after),
            );
            first.and(last).unwrap();
            eventually(|| clients.0.stats().pending() + clients.1.pending() == 0).await;
            if has_finished {
                assert!(waits > 0);
                break;
            }
        }
    }
    clients.0.close_idle();
    assert_eq!(clients.0.stats().connections_open, 0);
}

#[tokio::test(start_paused = true)]
async fn in_memory_no_place_leaks_and_no_call_sees_anothers_bytes() {
    for seed in 0..8 {
        let (client, _) = piped(4096, move |peer| fitful(peer, seed));
        let client = client.finish_late_responses(secs(seed / 4));
        let client =
            client.max_connections_per_origin(1 + seed as usize % 2).build_host("a").unwrap();
        drop_at_every_await(client, seed).await;
    }
}

#[tokio::test]
async fn over_tcp_no_place_leaks_and_no_call_sees_anothers_bytes() {
    for seed in 0..2 {
        let mock = Mock::new(move |peer| fitful(peer, seed)).await;
        let client = HostClient::new(&mock.addr.to_string()).unwrap();
        client.set_max_connections(1 + seed as usize);
        drop_at_every_await(client, seed).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_dial_that_outlasts_its_call_still_warms_the_pool() {
    let client = zerohttp::Client::builder().timeout(secs(1)).dialer(|_| async {
        tokio::time::sleep(secs(2)).await;
        let (ours, theirs) = tokio::io::duplex(1024);
        tokio::spawn(Peer::new(theirs).serve(|_| ok("warm")));
        Ok(ours)
    });
    let client = client.build();
    assert!(client.get("http://a/").await.unwrap_err().is_timeout());
    tokio::time::sleep(secs(2)).await;
    assert_eq!(text(client.get("http://a/").await), "warm");
}

#[tokio::test(start_paused = true)]
async fn reading_a_body_can_be_given_up_and_taken_up_again() {
    let (client, _) = in_memory(async |mut peer| {
        peer.request().await?;
        peer.send("HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\nhalf").await?;
        tokio::time::sleep(secs(2)).await;
        peer.send("done").await
    });
    let (mut response, mut download) = client.build().get("http://a/").stream().await.unwrap();
    tokio::time::timeout(secs(1), download.read_body(&mut response)).await.unwrap_err();
    assert_eq!((response.try_body(), download.remaining()), (None, Some(8)));
    download.read_body(&mut response).await.unwrap();
    assert_eq!(brief(&response), (200, "halfdone"));
}
