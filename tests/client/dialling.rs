//! Names, address families and Unix sockets.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::net::TcpListener;
use zerohttp::Client;
use zerohttp::client::{ClientBuilder, ErrorKind, Phase};

use crate::support::*;

fn resolving_to(addresses: Vec<SocketAddr>) -> ClientBuilder {
    Client::builder().resolver(move |_| std::future::ready(Ok(addresses.clone())))
}

#[tokio::test]
async fn the_system_resolves_localhost() {
    let mock = Mock::answering(|seen| ok(seen.field("host").unwrap())).await;
    let host = format!("localhost:{}", mock.addr.port());
    let client = Client::builder().local_ip(mock.addr.ip()).build();
    assert_eq!(text(client.get(format!("http://{host}/")).await), host);
}

#[tokio::test]
async fn the_other_family_is_tried() {
    // Some containers have no IPv6. There the next address is one more of the same family.
    let listener = match TcpListener::bind("[::1]:0").await {
        Ok(listener) => listener,
        Err(_) => TcpListener::bind("127.0.0.1:0").await.unwrap(),
    };
    let mock = Mock::on(listener, |peer| peer.serve(|seen| ok(seen.field("host").unwrap())));
    let (_socket, closed) = closed_port();
    let client = resolving_to(vec![closed, mock.addr]).build();
    assert_eq!(text(client.get("http://dual.test/").await), "dual.test");
    assert_eq!(text(client.get(mock.url("/")).await), mock.addr.to_string());
}

/// Linux ignores a connection to a listener whose queue is full.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_silent_address_does_not_hold_up_the_next() {
    let (socket, silent) = closed_port();
    let _listener = socket.listen(0).unwrap();
    let _queued = tokio::net::TcpStream::connect(silent).await.unwrap();
    let mock = Mock::answering(|_| ok("second")).await;
    let client = resolving_to(vec![silent, mock.addr]).build();
    assert_eq!(text(client.get("http://a.test/").await), "second");

    let client = resolving_to(vec![silent]).connect_timeout(Duration::from_millis(50)).build();
    assert_eq!(client.get("http://a.test/").await.unwrap_err().kind(), ErrorKind::Timeout);
}

#[tokio::test]
async fn names_are_cached_until_flushed_and_a_busy_client_follows_a_change() {
    let (old, new) = (Mock::answering(|_| ok("old")).await, Mock::answering(|_| ok("new")).await);
    let (current, lookups) = (Arc::new(Mutex::new(old.addr)), Arc::new(AtomicUsize::new(0)));
    let builder = || {
        let (current, lookups) = (current.clone(), lookups.clone());
        Client::builder().max_connection_age(Duration::from_millis(20)).resolver(move |_| {
            lookups.fetch_add(1, SeqCst);
            std::future::ready(Ok(vec![*current.lock().unwrap()]))
        })
    };
    let (caching, brief) =
        (builder().build(), builder().dns_ttl(Duration::from_millis(20)).build());
    for client in [&caching, &brief] {
        assert_eq!(text(client.get("http://api.test/").await), "old");
    }
    *current.lock().unwrap() = new.addr;
    caching.close_idle();
    assert_eq!(
        (text(caching.get("http://api.test/").await), lookups.load(SeqCst)),
        ("old".into(), 2)
    );

    caching.flush_dns();
    for client in [caching, brief] {
        let follow = async { while text(client.get("http://api.test/").await) == "old" {} };
        tokio::time::timeout(secs(30), follow).await.unwrap();
    }
}

#[tokio::test]
async fn a_name_without_a_usable_address_is_an_error() {
    let client = resolving_to(Vec::new()).build();
    assert_eq!(failure(client.get("http://a.test/").await), (ErrorKind::Dns, Phase::Dns));
    let (_socket, closed) = closed_port();
    let client = resolving_to(vec![closed]).local_ip("::1".parse().unwrap()).build();
    assert!(client.get("http://a.test/").await.unwrap_err().to_string().contains("local_ip"));
}

#[tokio::test(start_paused = true)]
async fn dials_beyond_the_limit_wait() {
    let client = Client::builder().max_concurrent_dials(2).dialer(|_| async {
        tokio::time::sleep(secs(1)).await;
        Err::<tokio::io::Empty, _>(std::io::Error::other("down"))
    });
    let (client, start) = (client.build(), tokio::time::Instant::now());
    futures_util::future::join_all((0..6).map(|_| client.get("http://a/").into_future())).await;
    assert_eq!((start.elapsed(), client.stats().dials_failed), (secs(3), 6));
}

/// Hosts whose names start with `silent` never answer a dial. The others answer with their `Host`.
fn with_silent_hosts() -> ClientBuilder {
    Client::builder().dialer(|destination| async move {
        if destination.host().starts_with("silent") {
            std::future::pending().await
        }
        let (ours, theirs) = tokio::io::duplex(1024);
        tokio::spawn(Peer::new(theirs).serve(|seen| ok(seen.field("host").unwrap())));
        Ok(ours)
    })
}

#[tokio::test(start_paused = true)]
async fn hosts_that_do_not_answer_leave_dials_for_the_others() {
    for hosts in [2, 50] {
        let client = with_silent_hosts().timeout(secs(1)).build();
        for n in 0..1200 {
            let client = client.clone();
            tokio::spawn(async move { client.get(format!("http://silent{}/", n % hosts)).await });
        }
        // While those calls wait, and after they have timed out.
        for host in ["a", "b"] {
            tokio::time::sleep(Duration::from_millis(700)).await;
            let start = tokio::time::Instant::now();
            let calls = (0..20).map(|_| client.get(format!("http://{host}/")).into_future());
            assert!(
                futures_util::future::join_all(calls).await.into_iter().all(|it| text(it) == host)
            );
            assert_eq!(start.elapsed(), Duration::ZERO);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_address_of_a_fixed_host_costs_its_head_start() {
    let client = with_silent_hosts().build_host("silent1, silent2, live").unwrap();
    let start = tokio::time::Instant::now();
    assert_eq!(text(client.get("/").await), "live");
    assert_eq!(start.elapsed(), Duration::from_millis(500));
}

#[cfg(unix)]
#[tokio::test]
async fn a_unix_socket_is_pooled_like_any_other() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("api.sock");
    let client = Client::builder().unix_socket(&path).build();
    assert!(client.get("http://api/").await.unwrap_err().to_string().contains("api.sock"));

    let listener = tokio::net::UnixListener::bind(&path).unwrap();
    tokio::spawn(async move {
        let peer = Peer::new(listener.accept().await.unwrap().0);
        peer.serve(|seen| ok(seen.field("host").unwrap())).await
    });
    for _ in 0..2 {
        assert_eq!(text(client.get("http://api/").await), "api");
    }
}
