//! Where connections come from: addresses, Unix sockets, and their options.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr};

use tokio::net::TcpStream;
use zerohttp::server::Listener;
use zerohttp::{RequestCtx, Server};

use crate::support::*;

async fn whence(ctx: &mut RequestCtx) {
    let (ip, is_tls) = (ctx.remote_addr().ip(), ctx.is_tls());
    write!(ctx.response, "{ip} {is_tls}");
}

fn any_port() -> Listener {
    Listener::tcp("127.0.0.1:0").unwrap()
}

#[tokio::test]
async fn each_listener_has_its_own_tls_and_proxy_settings() {
    let (tls, config) = localhost();
    let ready = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let listeners =
        [ready.into(), any_port().tls(tls), any_port().proxy_protocol(["127.0.0.1"]).unwrap()];
    let server = Server::new(whence).workers(2).start_on(listeners).unwrap();
    let connect =
        async |index: usize| TcpStream::connect(server.local_addrs()[index]).await.unwrap();

    assert_eq!(Hyper::on(connect(0).await).await.get("/").await, "127.0.0.1 false");
    assert_eq!(
        Hyper::on(secure(&config, connect(1).await).await).await.get("/").await,
        "127.0.0.1 true"
    );
    let relayed = send_and_read_all(
        connect(2).await,
        format!("PROXY TCP6 2001:db8::1 ::1 1 2\r\n{LAST_GET}"),
    )
    .await;
    assert!(relayed.ends_with("2001:db8::1 false"));
}

#[tokio::test]
async fn ipv6_is_served_and_a_mapped_client_keeps_its_ipv4_address() {
    if std::net::TcpListener::bind("[::1]:0").is_err() {
        return eprintln!("this machine has no IPv6 loopback");
    }
    let listeners = ["[::1]:0", "[::ffff:127.0.0.1]:0"].map(|addr| Listener::tcp(addr).unwrap());
    let server = Server::new(whence).workers(2).start_on(listeners).unwrap();
    let ips = [std::net::IpAddr::from(Ipv6Addr::LOCALHOST), Ipv4Addr::LOCALHOST.into()];
    for (ip, addr) in ips.into_iter().zip(server.local_addrs()) {
        let stream = TcpStream::connect((ip, addr.port())).await.unwrap();
        assert_eq!(Hyper::on(stream).await.get("/").await, format!("{ip} false"));
    }
}

#[test]
fn a_port_is_shared_only_on_request() {
    let first = start(Server::new(hello));
    let join = |share| {
        let listener = Listener::tcp(first.local_addr()).unwrap().share_port(share);
        Server::new(hello).workers(2).start_on([listener])
    };
    let error = join(false).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::AddrInUse);
    assert!(error.to_string().contains(&first.local_addr().to_string()));
    #[cfg(target_os = "linux")]
    assert_eq!(join(true).unwrap().local_addr(), first.local_addr());
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn every_pinned_worker_gets_connections_and_one_core() {
    async fn cores(ctx: &mut RequestCtx) {
        let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
        let cores = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
        ctx.response.set_body(cores.unwrap().trim());
    }
    let listener = any_port().defer_accept(true).fast_open(true);
    let server = Server::new(cores).workers(3).pin_workers(true).start_on([listener]).unwrap();
    for _ in 0..96 {
        let stream = TcpStream::connect(server.local_addr()).await.unwrap();
        assert!(Hyper::on(stream).await.get("/").await.parse::<usize>().is_ok());
    }
    assert!(server.worker_stats().all(|worker| worker.requests > 0));
}

#[cfg(target_os = "linux")]
#[test]
fn options_reach_a_ready_socket_and_one_that_does_not_listen_is_refused() {
    use std::os::fd::OwnedFd;
    let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let silence = std::time::Duration::from_secs(7);
    let listener = Listener::from(socket.try_clone().unwrap()).tcp_keepalive(silence);
    assert_eq!(listener.local_addr(), socket.local_addr().ok());
    let _server = Server::new(hello).workers(1).start_on([listener]).unwrap();
    let socket = socket2::SockRef::from(&socket);
    assert!(socket.tcp_nodelay().unwrap() && socket.keepalive().unwrap());
    assert_eq!(socket.tcp_keepalive_time().unwrap(), silence);

    let datagrams = OwnedFd::from(std::net::UdpSocket::bind("127.0.0.1:0").unwrap());
    let error = Server::new(hello).start_on([datagrams.into()]).unwrap_err();
    assert!(error.to_string().contains("not listening"));
}

#[cfg(unix)]
#[tokio::test]
async fn a_unix_socket_replaces_only_a_dead_one() {
    use std::os::unix::fs::PermissionsExt;
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("http.sock");
    let start = || Server::new(whence).workers(2).start_on([Listener::unix(&path).mode(0o660)]);
    let connect = || tokio::net::UnixStream::connect(&path);

    std::fs::write(&path, "precious").unwrap();
    assert!(start().unwrap_err().to_string().contains("http.sock"));
    assert_eq!(std::fs::read(&path).unwrap(), b"precious");
    std::fs::remove_file(&path).unwrap();

    for _ in 0..2 {
        let server = start().unwrap();
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o660);
        assert_eq!(start().unwrap_err().kind(), ErrorKind::AddrInUse);
        assert_eq!(Hyper::on(connect().await.unwrap()).await.get("/").await, "0.0.0.0 false");
        server.shutdown();
        server.stopped().await.unwrap();
        // A process that another test is starting may hold a copy of the socket for a moment.
        eventually(|| std::os::unix::net::UnixStream::connect(&path).is_err()).await;
    }
}

/// Starts two servers at the same moment, and says how many of them got their place.
fn race(listener: impl Fn() -> Listener + Sync) -> usize {
    let arrived = std::sync::atomic::AtomicUsize::new(0);
    let start = || {
        use std::sync::atomic::Ordering::SeqCst;
        let (server, listener) = (Server::new(hello).workers(2), listener());
        // A barrier that sleeps would let one thread go long before the other.
        arrived.fetch_add(1, SeqCst);
        while arrived.load(SeqCst) < 2 {
            std::hint::spin_loop();
        }
        let started = server.start_on([listener]);
        started.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::AddrInUse)).ok()
    };
    let servers = std::thread::scope(|scope| {
        [scope.spawn(start), scope.spawn(start)].map(|thread| thread.join().unwrap())
    });
    servers.iter().flatten().count()
}

#[cfg(target_os = "linux")]
#[test]
fn of_two_servers_that_start_on_a_port_at_once_exactly_one_gets_it() {
    for round in 0..200 {
        // A socket that is only bound keeps other tests from being given the port.
        let reserved = tokio::net::TcpSocket::new_v4().unwrap();
        reserved.set_reuseaddr(true).unwrap();
        reserved.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let addr = reserved.local_addr().unwrap();
        assert_eq!(race(|| Listener::tcp(addr).unwrap()), 1, "round {round}");
    }
}

#[cfg(unix)]
#[test]
fn of_two_servers_that_replace_a_dead_socket_at_once_exactly_one_gets_it() {
    let directory = tempfile::tempdir().unwrap();
    for round in 0..200 {
        let path = directory.path().join(round.to_string());
        drop(std::os::unix::net::UnixListener::bind(&path).unwrap());
        assert_eq!(race(|| Listener::unix(&path)), 1, "round {round}");
    }
}
