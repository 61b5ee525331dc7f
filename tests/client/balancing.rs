//! Upstreams that fail, heal, come and go.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::net::TcpSocket;
use tokio::task::JoinSet;
use tokio::time::sleep;
use zerohttp::client::{BalancedClient, Error, ErrorKind, HostClient};
use zerohttp::{Client, Method, Response};

use crate::support::*;

const UP: u8 = 0;
const REFUSING: u8 = 1;
/// Reads each request and closes.
const CLOSING: u8 = 2;
const SILENT: u8 = 3;
/// Serves, but answers `/health` with 503.
const DRAINING: u8 = 4;

/// A backend in memory that answers with its name, and the switch for how it behaves.
fn backend(name: &'static str, mode: u8) -> (HostClient, Arc<AtomicU8>) {
    let switch = Arc::new(AtomicU8::new(mode));
    let mode = Arc::clone(&switch);
    let client = Client::builder().timeout(secs(1)).max_attempts(1).dialer(move |_| {
        let (mode, (ours, theirs)) = (Arc::clone(&mode), tokio::io::duplex(4096));
        let dialled = (mode.load(SeqCst) != REFUSING).then_some(ours);
        tokio::spawn(async move {
            let mut peer = Peer::new(theirs);
            while let Some(seen) = peer.request().await {
                match (mode.load(SeqCst), seen.target()) {
                    (REFUSING | CLOSING, _) => break,
                    (SILENT, _) => std::future::pending().await,
                    (DRAINING, "/health") => peer.send(reply(503, "", "")).await,
                    _ => peer.send(ok(name)).await,
                };
            }
        });
        std::future::ready(dialled.ok_or(std::io::ErrorKind::ConnectionRefused.into()))
    });
    (client.build_host(name).unwrap(), switch)
}

fn healthy(name: &'static str) -> HostClient {
    backend(name, UP).0
}

#[derive(Clone, Copy, Debug)]
enum Way {
    Buffered,
    Streamed,
    Opened,
}

async fn call(
    client: &BalancedClient,
    way: Way,
    method: Method,
    target: &str,
) -> Result<Response, Error> {
    let (request, mut response) = (&mut request(method, target), Response::new());
    let mut download = match way {
        Way::Buffered => return client.send(request, &mut response).await.map(|()| response),
        Way::Streamed => client.send_streaming(request, &mut response).await?,
        Way::Opened => client.open(request).await?.response(&mut response).await?,
    };
    download.read_body(&mut response).await.map(|()| response)
}

/// Who answers calls for `/0`, `/1` and so on, one after another. A failure is a `!`.
async fn names(client: &BalancedClient, way: Way, calls: usize) -> String {
    let mut names = String::new();
    for n in 0..calls {
        let result = call(client, way, Method::GET, &format!("/{n}")).await;
        names += result.as_ref().map_or("!", |response| brief(response).1);
    }
    names
}

#[tokio::test(start_paused = true)]
async fn a_call_that_never_left_goes_on_until_a_backend_takes_it() {
    for way in [Way::Buffered, Way::Streamed, Way::Opened] {
        let dead = ["v", "w", "x", "y"].map(|name| backend(name, REFUSING).0);
        let client = BalancedClient::new(dead.into_iter().chain([healthy("a")]));
        let results = join_all((0..400).map(|_| call(&client, way, Method::POST, "/"))).await;
        assert!(results.into_iter().all(|result| text(result) == "a"), "{way:?}");
        assert_eq!(client.available(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_has_left_goes_on_only_if_that_is_safe() {
    let cases = [
        (CLOSING, Method::PUT, Ok("a")),
        (CLOSING, Method::POST, Err(ErrorKind::Closed)),
        (SILENT, Method::GET, Err(ErrorKind::Timeout)),
    ];
    for way in [Way::Buffered, Way::Streamed] {
        for (mode, method, expected) in cases.clone() {
            let client = BalancedClient::new([backend("x", mode).0, healthy("a")]);
            let result = call(&client, way, method, "/").await;
            assert_eq!(result.as_ref().map(|it| brief(it).1).map_err(Error::kind), expected);
        }
    }

    let client = BalancedClient::new([backend("x", CLOSING).0, healthy("a")]);
    let mut once = request(Method::PUT, "/");
    let sent = client.send(once.set_body_reader(&b"x"[..], None), &mut Response::new()).await;
    assert_eq!(failure(sent).0, ErrorKind::Closed);

    let all = ["w", "x", "y", "z"].map(|name| backend(name, CLOSING).0);
    assert_eq!(names(&BalancedClient::new(all.clone()), Way::Buffered, 1).await, "!");
    assert_eq!(all.map(|it| it.stats().requests), [1, 1, 1, 0]);

    let client = BalancedClient::new([backend("x", CLOSING).0, backend("y", REFUSING).0]);
    let error = call(&client, Way::Buffered, Method::GET, "/").await.unwrap_err();
    assert!(error.kind() == ErrorKind::Connect && error.may_have_been_received());
}

#[tokio::test(start_paused = true)]
async fn a_failing_backend_is_ejected_tried_now_and_then_and_taken_back() {
    for way in [Way::Buffered, Way::Streamed, Way::Opened] {
        let (sick, switch) = backend("x", SILENT);
        let client = BalancedClient::new([sick, healthy("a")]).round_robin();
        assert_eq!(names(&client, way, 8).await, "!a!a!aaa", "{way:?}");
        sleep(secs(3)).await;
        let trial = join_all((0..9).map(|_| call(&client, way, Method::GET, "/"))).await;
        assert_eq!(trial.iter().filter(|it| it.is_err()).count(), 1);

        switch.store(UP, SeqCst);
        assert_eq!(names(&client, way, 2).await, "aa");
        sleep(secs(3)).await;
        assert_eq!(names(&client, way, 4).await, "xaxa");
    }
}

#[tokio::test(start_paused = true)]
async fn the_last_backend_is_used_even_while_it_is_ejected() {
    let (only, switch) = backend("x", REFUSING);
    let client = BalancedClient::new([only]).eject_after(1);
    assert_eq!((names(&client, Way::Buffered, 2).await.as_str(), client.available()), ("!!", 0));
    switch.store(UP, SeqCst);
    assert_eq!((names(&client, Way::Buffered, 2).await.as_str(), client.available()), ("xx", 1));

    let mut bad = request(Method::GET, "/");
    client.send(bad.set_header("A", "\n"), &mut Response::new()).await.unwrap_err();
    assert_eq!(client.available(), 1, "the caller's mistake counted against the backend");
}

#[tokio::test(start_paused = true)]
async fn probes_eject_and_restore_without_costing_a_call_and_end_with_the_balancer() {
    for mode in [REFUSING, SILENT, DRAINING] {
        let (probed, switch) = backend("x", UP);
        let client = BalancedClient::new([probed.clone(), healthy("a")]).penalty_time(secs(60));
        let client = client.probe("/health", secs(1)).unwrap();
        assert_eq!(names(&client, Way::Buffered, 2).await, "xa");
        switch.store(mode, SeqCst);
        sleep(secs(5)).await;
        assert_eq!(names(&client, Way::Buffered, 3).await, "aaa");
        switch.store(UP, SeqCst);
        sleep(secs(3)).await;
        assert_eq!(names(&client, Way::Buffered, 4).await, "xaxa");

        drop(client);
        let requests = probed.stats().requests;
        sleep(secs(5)).await;
        assert_eq!(probed.stats().requests, requests);
    }
}

#[tokio::test(start_paused = true)]
async fn an_open_stream_counts_as_load() {
    let client = BalancedClient::new(["a", "b", "c"].map(healthy));
    let (request, response) = (&mut request(Method::GET, "/"), &mut Response::new());
    let download = client.send_streaming(request, response).await.unwrap();
    let exchange = client.open(request).await.unwrap();
    assert_eq!(names(&client, Way::Buffered, 2).await, "cc");
    let second = exchange.response(response).await.unwrap();
    drop(download);
    assert_eq!(names(&client, Way::Buffered, 3).await, "aca");
    drop(second);
    assert_eq!(names(&client, Way::Buffered, 1).await, "b");
}

#[tokio::test(start_paused = true)]
async fn hashing_moves_only_the_keys_of_a_backend_that_leaves() {
    let hashed = |all: Vec<HostClient>| BalancedClient::new(all).consistent_hash(|it| it.target());
    let (c, switch) = backend("c", UP);
    let client = hashed(vec![healthy("a"), healthy("b"), c]);
    let all = names(&client, Way::Buffered, 600).await;
    assert!("abc".chars().all(|name| (160..240).contains(&all.matches(name).count())), "{all}");
    assert_eq!(names(&hashed(["c", "b", "a"].map(healthy).into()), Way::Opened, 600).await, all);

    switch.store(REFUSING, SeqCst);
    let without = names(&client, Way::Buffered, 600).await;
    assert!(all.chars().zip(without.chars()).all(|(old, new)| old == new || old == 'c'));
    assert_eq!(client.retain(|it| it.stats().dials_failed == 0), 2);
    assert_eq!(names(&client, Way::Buffered, 600).await, without);
    client.add(healthy("c"));
    assert_eq!(names(&client, Way::Buffered, 600).await, all);

    let keyless = client.consistent_hash(|_| b"");
    let mut turns = names(&keyless, Way::Buffered, 3).await.into_bytes();
    turns.sort_unstable();
    assert_eq!(turns, b"abc");
}

/// Serves on `port`. Aborting the task resets every connection, in the middle of its request or not.
fn serve(port: &TcpSocket, name: &'static str) -> tokio::task::JoinHandle<()> {
    let socket = sharing();
    socket.bind(port.local_addr().unwrap()).unwrap();
    let listener = socket.listen(1024).unwrap();
    tokio::spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((stream, _)) = listener.accept().await {
            socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO)).unwrap();
            connections.spawn(Peer::new(stream).serve(move |_| ok(name)));
        }
    })
}

fn sharing() -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn no_idempotent_call_fails_while_one_of_three_is_killed_and_restarted() {
    // These never listen. They keep each port from being given to another test.
    let ports = [(); 3].map(|()| sharing());
    ports.iter().for_each(|port| port.bind(([127, 0, 0, 1], 0).into()).unwrap());
    let servers = [0, 1, 2].map(|n| serve(&ports[n], ["0", "1", "2"][n]));
    let hosts = ports.each_ref().map(|port| {
        let client = Client::builder().max_connections_per_origin(64);
        client.build_host(&port.local_addr().unwrap().to_string()).unwrap()
    });
    let client = BalancedClient::new(hosts).penalty_time(Duration::from_millis(100));

    let (counts, is_over) = ([(); 3].map(|()| AtomicUsize::new(0)), AtomicBool::new(false));
    let caller = async |n: usize| {
        while !is_over.load(SeqCst) {
            let result =
                call(&client, [Way::Buffered, Way::Streamed][n % 2], Method::GET, "/").await;
            counts[text(result).parse::<usize>().unwrap()].fetch_add(1, SeqCst);
        }
    };
    let share_of_first = async || {
        counts.iter().for_each(|count| count.store(0, SeqCst));
        let total = || counts.iter().map(|count| count.load(SeqCst)).sum::<usize>();
        while total() < 3000 {
            sleep(Duration::from_millis(1)).await;
        }
        100 * counts[0].load(SeqCst) / total()
    };
    let operator = async {
        assert!(share_of_first().await >= 25);
        servers[0].abort();
        share_of_first().await;
        assert_eq!((share_of_first().await, client.available() < 3), (0, true));
        let _restarted = serve(&ports[0], "0");
        eventually(|| counts[0].load(SeqCst) > 0).await;
        share_of_first().await;
        assert!((25..45).contains(&share_of_first().await));
        is_over.store(true, SeqCst);
    };
    tokio::join!(join_all((0..1000).map(caller)), operator);
}

#[tokio::test]
async fn backends_of_one_name_still_keep_their_own_keys() {
    let twins = ["1", "2"].map(|it| answering(move |_| ok(it)).0.build_host("same").unwrap());
    let client = BalancedClient::new(twins).consistent_hash(|_| b"key");
    let answers = names(&client, Way::Buffered, 4).await;
    assert!(answers == "1111" || answers == "2222", "{answers}");
}

#[tokio::test(start_paused = true)]
async fn a_backend_that_probes_ejected_returns_once_nobody_probes() {
    let client = BalancedClient::new([backend("a", DRAINING).0, healthy("b")]);
    let probing = client.clone().probe("/health", secs(1)).unwrap();
    assert!(client.clone().probe("http://a/health", secs(1)).is_err());
    names(&probing, Way::Buffered, 1).await;
    sleep(secs(5)).await;
    assert_eq!(client.available(), 1);
    drop(probing);
    sleep(secs(2)).await;
    assert_eq!(client.available(), 2);
}
