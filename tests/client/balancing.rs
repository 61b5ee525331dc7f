//! Upstreams that fail, heal, come and go.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::net::TcpSocket;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use zerohttp::client::{BalancedClient, Error, ErrorKind, HostClient, UpstreamLog};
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

fn tried(log: &UpstreamLog) -> String {
    let mut names = String::new();
    log.drain(|upstream| names += upstream.host());
    names
}

#[tokio::test(start_paused = true)]
async fn calls_in_one_expression_fail_over_too() {
    let set = || {
        let backends = [backend("x", REFUSING).0, backend("y", CLOSING).0, healthy("a")];
        BalancedClient::new(backends).round_robin()
    };
    let log = UpstreamLog::new();
    let client = set().with_upstream_log(&log);
    assert_eq!(text(client.get("/").await), "a");
    assert_eq!(tried(&log), "xya");
    assert_eq!(failure(client.post("/").body("once").await).0, ErrorKind::Closed);
    assert_eq!(tried(&log), "xy");
    assert_eq!((client.stats().requests, client.stats().dials_failed), (5, 2));

    let (_, mut download) = set().put("/").stream().await.unwrap();
    assert_eq!(download.upstream().unwrap().host(), "a");
    assert_eq!(download.chunk().await.unwrap(), Some(&b"a"[..]));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_is_each_backends_and_a_deadline_the_whole_calls() {
    let set = || {
        let unreachable = Client::builder()
            .dialer(|_| std::future::pending::<std::io::Result<tokio::io::DuplexStream>>());
        let client = unreachable.build_balanced(["x", "y"]).unwrap().eject_after(1);
        client.add(healthy("a"));
        client
    };
    let start = Instant::now();
    assert_eq!(text(set().with_timeout(secs(2)).get("/").await), "a");
    assert_eq!(start.elapsed(), secs(4));

    let client = set();
    let hurried = client.with_deadline((Instant::now() + secs(2)).into_std());
    assert_eq!(hurried.get("/").await.unwrap_err().host(), Some("x:80"));
    assert!(hurried.get("/").await.unwrap_err().is_timeout());
    assert_eq!(client.available(), 2, "backends that were never asked are ejected");
}

#[tokio::test(start_paused = true)]
async fn a_redirect_stays_on_its_backend_and_the_next_gets_the_first_request() {
    let (first, _) = in_memory(async |mut peer| {
        peer.request().await.filter(|seen| seen.target() == "/old")?;
        peer.send(reply(302, "Location: /new\r\n", "")).await
    });
    let (second, _) = answering(|seen| ok(seen.target()));
    let backends = [first.build_host("x").unwrap(), second.build_host("a").unwrap()];
    assert_eq!(text(BalancedClient::new(backends).get("/old").await), "/old");
}

#[tokio::test]
async fn backends_from_one_builder_share_their_dns_cache() {
    let mocks = [Mock::answering(|_| ok("a")).await, Mock::answering(|_| ok("b")).await];
    let addresses = mocks.each_ref().map(|mock| mock.addr);
    let lookups = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&lookups);
    let builder = Client::builder().resolver(move |destination| {
        counted.fetch_add(1, SeqCst);
        std::future::ready(Ok(vec![addresses[usize::from(destination.host() == "b")]]))
    });
    let client = builder.build_balanced(["a", "b", "a"]).unwrap().round_robin();
    assert_eq!(names(&client, Way::Buffered, 3).await, "aba");
    assert_eq!((lookups.load(SeqCst), client.stats().dials), (2, 3));
    assert_eq!(client.retain(|it| it.destination().host() == "b" && it.stats().dials == 1), 1);
    client.close_idle();
    assert_eq!(client.stats().connections_open, 0);
}

/// Writes `len` bytes in pieces, and only then reads.
async fn upload(client: &Client, method: Method, len: usize, kept: usize) -> Result<String, Error> {
    let mut exchange = client.open_with_replay(&request(method, "/"), kept).await?;
    for piece in prose(len).as_bytes().chunks(1000) {
        if exchange.upload().write_all(piece).await.is_err() {
            break;
        }
    }
    let mut response = Response::new();
    exchange.response(&mut response).await?.read_body(&mut response).await?;
    Ok(format!("{} {}", response.status().as_u16(), brief(&response).1))
}

#[tokio::test(start_paused = true)]
async fn an_exchange_that_keeps_its_body_fails_over_like_any_call() {
    const LEN: usize = 500_000;
    // What the first backend says behind the head before it closes, unless it reads the whole body.
    let cases = [
        (Some(""), Method::PUT, LEN, 100_000, Ok("200 true")),
        (None, Method::PUT, 5000, 5000, Ok("200 true")),
        (None, Method::PUT, 5000, 4999, Err(ErrorKind::Closed)),
        (Some(""), Method::POST, LEN, 100_000, Err(ErrorKind::Closed)),
        (
            Some("HTTP/1.1 413 X\r\nContent-Length: 2\r\n\r\nno"),
            Method::PUT,
            LEN,
            LEN,
            Ok("413 no"),
        ),
    ];
    for (early, method, len, kept, expected) in cases {
        let (first, _) = in_memory(move |mut peer| async move {
            let Some(early) = early else { return peer.request().await.map(drop) };
            peer.head().await?;
            peer.send(early).await
        });
        let (second, _) = answering(move |seen| ok(&(seen.body == prose(len)).to_string()));
        let backends = [first.build_host("x").unwrap(), second.build_host("a").unwrap()];
        let result = upload(&BalancedClient::new(backends), method, len, kept).await;
        assert_eq!(result.as_deref().map_err(Error::kind), expected, "{early:?} {len} {kept}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_resent_body_that_is_not_read_times_out_after_its_writer_has_gone() {
    let (deaf, _) = in_memory(async |_peer| std::future::pending::<Option<()>>().await);
    let client = BalancedClient::new([backend("x", CLOSING).0, deaf.build_host("y").unwrap()]);
    let exchange = client.open_with_replay(&request(Method::PUT, "/"), usize::MAX).await.unwrap();
    let mut exchange = exchange.with_upload_timeout(secs(5));
    exchange.upload().write_all(prose(140_000)).await.unwrap();
    let error = exchange.response(&mut Response::new()).await.unwrap_err();
    assert_eq!((error.kind(), error.host()), (ErrorKind::Timeout, Some("y:80")));
}
