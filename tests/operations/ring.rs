//! Whole batches over TCP: with a ring, without one, and under a filter that forbids it.

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tracing::Level;
use zerohttp::server::ServerHandle;
use zerohttp::{RequestCtx, Server};

use crate::support::*;

/// Has the kernel answer `call` with `action`, on this thread and those that it starts.
fn forbid(call: i64, action: SeccompAction) {
    let arch = std::env::consts::ARCH.try_into().unwrap();
    let filter =
        SeccompFilter::new([(call, Vec::new())].into(), SeccompAction::Allow, action, arch);
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

/// Starts an echo from a thread of its own, which first runs `prepare`.
fn start_echo(uses_ring: bool, log: &LogCapture, prepare: impl FnOnce() + Send) -> ServerHandle {
    let log = log.clone();
    let server = Server::per_worker(move || {
        log.watch_this_thread();
        async |ctx: &mut RequestCtx| {
            // The other clients' requests pile up meanwhile, and make a batch.
            std::thread::sleep(secs(1) / 1000);
            ctx.response.set_body(ctx.request.body());
        }
    });
    let start = || {
        prepare();
        start(server.io_uring(uses_ring))
    };
    std::thread::scope(|scope| scope.spawn(start).join().unwrap())
}

/// Makes requests of many sizes on many connections at once, and checks each answer and the counters.
async fn exercise(server: &ServerHandle) {
    let mut sent = 0;
    let mut clients = Vec::new();
    for _ in 0..80 {
        clients.push(send_to(server.local_addr(), "").await);
    }
    for round in 0..3 {
        let body = |index: usize| format!("{round}:{index};").repeat(index.pow(round));
        for (index, client) in clients.iter_mut().enumerate() {
            let request =
                post("/", &format!("Content-Length: {}", body(index).len())) + &body(index);
            sent += request.len() as u64;
            client.send(request).await;
        }
        for (index, client) in clients.iter_mut().enumerate() {
            assert_eq!(client.answer().await.body, body(index));
        }
    }
    for client in &mut clients {
        client.stream.shutdown().await.unwrap();
    }
    for client in &mut clients {
        assert_eq!(client.stream.read(&mut [0]).await.unwrap(), 0);
    }
    eventually(|| server.stats().connections_open == 0 && server.stats().bytes_read == sent).await;
    assert_eq!((server.stats().connections_accepted, server.stats().requests), (80, 240));
}

#[tokio::test]
async fn batches_are_served_through_a_ring() {
    let log = LogCapture::new(Level::WARN);
    exercise(&start_echo(true, &log, || {})).await;
    assert!(!log.text().contains("io_uring"));
}

#[tokio::test]
async fn a_server_that_is_refused_a_ring_says_so_once_and_goes_on() {
    for call in [libc::SYS_io_uring_setup, libc::SYS_io_uring_enter] {
        let log = LogCapture::new(Level::INFO);
        let server =
            start_echo(true, &log, || forbid(call, SeccompAction::Errno(libc::EPERM as u32)));
        exercise(&server).await;
        let text = log.text();
        let lines: Vec<_> = text.lines().filter(|line| line.contains("io_uring")).collect();
        assert!(matches!(lines[..], [line] if line.contains("INFO")), "{text}");
    }
}

#[tokio::test]
async fn with_the_ring_off_the_kernel_is_not_asked_for_one() {
    let log = LogCapture::new(Level::INFO);
    let forbid = || forbid(libc::SYS_io_uring_setup, SeccompAction::Errno(libc::EPERM as u32));
    exercise(&start_echo(false, &log, forbid)).await;
    assert!(!log.text().contains("io_uring"));
}
