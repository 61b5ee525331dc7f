//! Signals: those that stop a server, those that stop its process, and SIGPIPE.

use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use tokio::time::{sleep, timeout};
use zerohttp::server::Listener;
use zerohttp::{Handler, RequestCtx, Result, Server};

use crate::child::*;
use crate::support::*;

/// The exit status of a child whose shutdown has cut a connection.
const CUT: i32 = 3;

/// Runs `server` in a child, on one port that each of its two workers has a socket for.
fn in_child(server: impl FnOnce() -> Server) -> Option<(Reaped, SocketAddr)> {
    if is_child() {
        let server = server().workers(2).stop_on_signals();
        match server.serve_on(Listener::inherited().unwrap()) {
            Err(error) if error.kind() == std::io::ErrorKind::TimedOut => std::process::exit(CUT),
            served => served.unwrap(),
        }
        return None;
    }
    let listen = |addr: SocketAddr| {
        let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None)?;
        socket.set_reuse_port(addr.port() != 0)?;
        socket.bind(&addr.into()).and(socket.set_reuse_port(true)).and(socket.listen(1024))?;
        std::io::Result::Ok(TcpListener::from(socket))
    };
    let first = listen(([127, 0, 0, 1], 0).into()).unwrap();
    let addr = first.local_addr().unwrap();
    let mut command = this_test(r#"LISTEN_FDS=2 exec "$@" 3<&0 4<&1 </dev/null >/dev/null"#);
    command.stdin(OwnedFd::from(first)).stdout(OwnedFd::from(listen(addr).unwrap()));
    Some((Reaped(command.spawn().unwrap()), addr))
}

fn run<F: Future>(test: F) -> F::Output {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { timeout(PATIENCE, test).await.expect("the test hangs") })
}

/// Never ends its response, and with `/block` holds its thread meanwhile.
fn stuck() -> Server {
    async fn handler(ctx: &mut RequestCtx) -> Result {
        ctx.stream().await?.flush().await?;
        while ctx.request.path() == "/block" {
            std::thread::park();
        }
        std::future::pending().await
    }
    Server::new(handler.around(name_the_worker)).pin_connections(true).shutdown_timeout(secs(3600))
}

async fn exit_status(child: &mut Reaped) -> std::process::ExitStatus {
    eventually(|| child.0.try_wait().unwrap().is_some()).await;
    child.0.wait().unwrap()
}

#[test]
fn a_second_signal_is_heard_after_the_first_worker_has_drained() {
    let Some((mut child, addr)) = in_child(stuck) else { return };
    run(async {
        let (mut idle, mut busy) =
            (connect_to_worker(addr, 0).await, connect_to_worker(addr, 1).await);
        busy.send(GET).await;
        busy.head().await;
        child.signal("INT");
        assert_eq!(idle.rest().await, "");
        sleep(secs(1) / 5).await;
        child.signal("INT");
        assert_eq!(exit_status(&mut child).await.code(), Some(CUT));
    });
}

#[test]
fn signals_are_heard_while_a_handler_blocks_the_first_worker() {
    let Some((mut child, addr)) = in_child(stuck) else { return };
    run(async {
        let (mut blocker, mut idle) =
            (connect_to_worker(addr, 0).await, connect_to_worker(addr, 1).await);
        blocker.send(get("/block")).await;
        blocker.head().await;
        child.signal("TERM");
        assert_eq!(idle.rest().await, "");
        child.signal("TERM");
        assert_eq!(exit_status(&mut child).await.code(), Some(CUT));
    });
}

#[test]
fn what_arrives_while_the_process_is_stopped_beats_its_deadline() {
    const TIMEOUT: std::time::Duration = secs(3);
    async fn handler(ctx: &mut RequestCtx) {
        ctx.response.set_body(vec![b'x'; if ctx.request.path() == "/long" { 16 << 20 } else { 0 }]);
    }
    let server = || {
        let server = Server::new(handler).head_timeout(TIMEOUT).read_timeout(TIMEOUT);
        server.idle_timeout(TIMEOUT).write_timeout(TIMEOUT)
    };
    let Some((child, addr)) = in_child(server) else { return };
    run(async {
        let mut idle = send_to(addr, GET).await;
        idle.answer().await;
        let mut download = send_to(addr, get("/long")).await;
        let upload = post("/", "Content-Length: 2");
        let mut waiting = vec![(idle, GET)];
        for (before, after) in [("", GET), (&GET[..10], &GET[10..]), (&upload, "hi")] {
            waiting.push((send_to(addr, before).await, after));
        }
        sleep(secs(1) / 5).await;

        child.signal("STOP");
        for (client, rest) in &mut waiting {
            client.send(rest).await;
        }
        let resume = async {
            sleep(TIMEOUT + secs(1) / 5).await;
            child.signal("CONT");
        };
        assert_eq!(tokio::join!(download.answer(), resume).0.body.len(), 16 << 20);
        for (client, rest) in &mut waiting {
            assert_eq!(client.answer().await.status, 200, "{rest:?}");
        }
    });
}

#[test]
fn a_client_that_leaves_a_download_raises_no_sigpipe() {
    let server = || {
        #[expect(unsafe_code)]
        // SAFETY: the default action runs none of this program's code.
        let previous = unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        assert_eq!(previous, libc::SIG_IGN);
        let file = Arc::new(tempfile::tempfile().unwrap());
        file.set_len(1 << 30).unwrap();
        Server::new(async move |ctx: &mut RequestCtx| -> Result {
            // The client has closed by now, so the first bytes bring a reset, and the next EPIPE.
            ctx.client_left().await;
            match ctx.request.path() {
                "/file" => ctx.response.set_body_file(file.clone(), 0..1 << 30),
                _ => ctx.response.set_body(vec![0; 16 << 20]),
            };
            Ok(())
        })
    };
    let Some((mut child, addr)) = in_child(server) else { return };
    run(async {
        for target in ["/file", "/memory"] {
            drop(send_to(addr, get(target)).await);
        }
        let mut last = send_to(addr, "nonsense\r\n\r\n").await;
        assert_eq!(last.answer().await.status, 400);
        child.signal("TERM");
        assert!(exit_status(&mut child).await.success());
    });
}
