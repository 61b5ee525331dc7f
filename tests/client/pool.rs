//! Reuse, expiry, limits and fairness, on one runtime and on several.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::runtime::{Builder, Runtime};
use tokio::time::sleep;
use zerohttp::client::{ErrorKind, Phase, ReuseOrder};
use zerohttp::{Client, Method, Server};

use crate::support::*;

/// Takes a second over each request, and answers with the connection's number.
async fn slow(mut peer: Peer) -> Option<()> {
    loop {
        peer.request().await?;
        sleep(secs(1)).await;
        peer.send(ok(&peer.number.to_string())).await?;
    }
}

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

#[tokio::test]
async fn a_connection_is_reused_only_if_both_sides_allow_it() {
    let cases = [
        (ok("x"), "", 1),
        (ok("x"), "close", 2),
        (reply(200, "Connection: close\r\n", "x"), "", 2),
        (ok("x").replace("1.1", "1.0"), "", 2),
        (reply(200, "Connection: keep-alive\r\n", "x").replace("1.1", "1.0"), "", 1),
        (ok("x") + &ok("unasked"), "", 2),
    ];
    for (wire, option, connections) in cases {
        let (client, log) = answering(move |_| wire.clone());
        let (client, mut request) = (client.build(), request(Method::GET, "http://a/"));
        for _ in 0..2 {
            assert_eq!(text(send(&client, request.set_header("Connection", option)).await), "x");
        }
        assert_eq!(log.connections(), connections, "{option}");
    }
}

/// The thread blocks, so the reactor knows nothing of what the server did meanwhile.
#[tokio::test]
async fn a_dead_connection_is_noticed_before_anything_is_written() {
    use std::io::{Read, Write};
    for (method, last_words) in [(Method::POST, ""), (Method::POST, "408"), (Method::GET, "408")] {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        let answer = move || {
            let mut stream = listener.accept().unwrap().0;
            assert!(stream.read(&mut [0; 1024]).unwrap() > 0);
            stream.write_all(ok("fine").as_bytes()).unwrap();
            stream
        };
        let (sender, streams) = std::sync::mpsc::channel();
        std::thread::spawn(move || (0..2).try_for_each(|_| sender.send(answer())));

        let client = Client::new();
        client.get(&url).await.unwrap();
        let mut first = streams.recv().unwrap();
        if let Ok(status) = last_words.parse() {
            first.write_all(reply(status, "", "").as_bytes()).unwrap();
        }
        drop(first);
        std::thread::sleep(Duration::from_millis(200));
        assert_eq!(text(send(&client, &mut request(method, &url)).await), "fine");
        assert_eq!((client.stats().dials, client.stats().retries), (2, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_pool_serves_calls_in_the_order_they_came() {
    let (client, log) = in_memory(slow);
    let client = client.max_connections_per_origin(1).build();
    let calls = (0..5u64).map(|caller| {
        let client = client.clone();
        tokio::spawn(async move {
            sleep(Duration::from_millis(caller)).await;
            for _ in 0..3 {
                client.get(format!("http://a/{caller}")).await.unwrap();
            }
        })
    });
    let calls: Vec<_> = calls.collect();
    sleep(Duration::from_millis(500)).await;
    let stats = client.stats();
    assert_eq!(
        (stats.connections_open, stats.connections_idle, stats.calls_waiting, stats.pending()),
        (1, 0, 4, 5)
    );

    join_all(calls).await.into_iter().for_each(Result::unwrap);
    let order: String = log.requests().iter().map(|seen| &seen.target()[1..]).collect();
    assert_eq!(order, "01234".repeat(3));
    let stats = client.stats();
    assert_eq!(
        (stats.requests, stats.dials, stats.connections_idle, stats.pending()),
        (15, 1, 1, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn the_wait_for_a_connection_is_bounded() {
    let cases = [
        (Duration::MAX, ErrorKind::Timeout),
        (secs(1), ErrorKind::Unavailable),
        (Duration::ZERO, ErrorKind::Unavailable),
    ];
    for (patience, kind) in cases {
        let client =
            in_memory(Peer::hang).0.max_connections_per_origin(1).queue_timeout(patience).build();
        let hasty = client.with_timeout(secs(2));
        let (_, second) = tokio::join!(biased; client.get("http://a/"), hasty.get("http://a/"));
        assert_eq!((failure(second), client.stats().pending()), ((kind, Phase::Queue), 0));
    }
}

#[tokio::test(start_paused = true)]
async fn each_origin_has_its_own_pool_and_settings() {
    let client = in_memory(slow).0.configure_pool(|to, pool| {
        pool.max_connections = if to.host() == "narrow" { 1 } else { 2 };
    });
    let client = client.build();
    let urls = ["http://narrow/", "http://wide/", "http://wide:81/"].repeat(3);
    join_all(urls.iter().map(|url| client.get(url).into_future())).await;
    assert_eq!(client.stats().connections_idle, 1 + 2 + 2);
    client.close_idle();
    assert_eq!(client.stats().connections_open, 0);
}

#[tokio::test(start_paused = true)]
async fn connections_expire_when_idle_and_when_old() {
    let (client, log) = in_memory(slow);
    let client = client.max_connection_age(secs(20)).build();
    client.get("http://a/").await.unwrap();
    sleep(secs(9)).await;
    assert_eq!(client.stats().connections_idle, 1);
    sleep(secs(3)).await;
    assert_eq!(client.stats().connections_open, 0);

    for _ in 0..50 {
        client.get("http://a/").await.unwrap();
    }
    assert_eq!(log.connections(), 1 + 3);
}

#[tokio::test(start_paused = true)]
async fn the_order_of_reuse_can_be_chosen() {
    for (order, takes_turns) in [(ReuseOrder::Newest, false), (ReuseOrder::Oldest, true)] {
        let client = in_memory(slow).0.reuse_order(order).build();
        join_all(["http://a/"; 2].map(|url| client.get(url).into_future())).await;
        let first = text(client.get("http://a/").await);
        assert_eq!(text(client.get("http://a/").await) != first, takes_turns);
    }
}

#[test]
fn runtimes_share_one_limit() {
    let server = Server::new(echo).workers(1).start("127.0.0.1:0").unwrap();
    let client = Client::builder().max_connections_per_origin(3).timeout(secs(120)).build();
    let call_often = |caller: usize| {
        let (client, addr) = (client.clone(), server.local_addr());
        async move {
            for call in 0..50 {
                let path = format!("/{caller}/{call}");
                assert_eq!(text(client.get(format!("http://{addr}{path}")).await), path);
                assert!(client.stats().connections_open <= 3);
            }
        }
    };
    std::thread::scope(|threads| {
        for caller in 0..4 {
            threads.spawn(move || runtime().block_on(call_often(caller)));
        }
        let stealing = Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
        let tasks = (4..12).map(|caller| stealing.spawn(call_often(caller)));
        stealing.block_on(join_all(tasks)).into_iter().for_each(Result::unwrap);
    });
    assert_eq!((client.stats().connections_open, client.stats().requests), (0, 600));
}

#[test]
fn a_client_outlives_runtimes_and_takes_over_their_idle_connections() {
    let server = Server::new(echo).workers(1).start("127.0.0.1:0").unwrap();
    let client = Client::builder().max_connections_per_origin(1).build();
    let url = format!("http://{}/", server.local_addr());
    for _ in 0..3 {
        assert_eq!(text(runtime().block_on(client.get(&url).into_future())), "/");
        assert_eq!(client.stats().connections_open, 0);
    }
    let (first, second) = (runtime(), runtime());
    for runtime in [&first, &second, &first] {
        assert_eq!(text(runtime.block_on(client.get(&url).into_future())), "/");
    }
    assert_eq!(client.stats().dials, 3 + 1);
}
