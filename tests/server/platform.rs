//! Where a server's settings meet the operating system and the caller's runtime.

use tracing::Level;
use zerohttp::Server;

use crate::support::*;

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_pinned_workers_blocking_pool_has_all_the_cores() {
    fn cores() -> u32 {
        rustix::thread::sched_getaffinity(None).unwrap().count()
    }
    let count = async |ctx: &mut zerohttp::RequestCtx| -> zerohttp::Result {
        let spawned = tokio::task::spawn_blocking(cores).await?;
        let pooled = ctx.blocking(cores).await?;
        write!(ctx.response, "{} {spawned} {pooled}", cores());
        Ok(())
    };
    let server = start(Server::new(count).pin_workers(true));
    assert_eq!(
        send_to(server.local_addr(), GET).await.answer().await.body,
        format!("1 {0} {0}", cores())
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_keepalive_out_of_range_is_named() {
    let start = |seconds| {
        let listener = zerohttp::server::Listener::tcp("127.0.0.1:0")?.tcp_keepalive(secs(seconds));
        Server::new(hello).workers(1).start_on([listener])
    };
    assert!(start(32_767).is_ok());
    let error = start(36_000).unwrap_err().to_string();
    assert!(error.contains("`tcp_keepalive` is 36000s, and can be 1s to 32767s"), "{error}");
}

#[test]
fn blocking_a_current_thread_runtime_is_warned_of() {
    let wait = || {
        let log = LogCapture::new(Level::WARN);
        log.watch_this_thread();
        let server = start(Server::new(hello));
        // A silent client keeps the server from having stopped before the wait begins.
        let client = std::net::TcpStream::connect(server.local_addr()).unwrap();
        server.shutdown();
        server.wait().unwrap();
        drop(client);
        log.text()
    };
    assert_eq!(wait(), "");
    let current = tokio::runtime::Builder::new_current_thread().build().unwrap();
    assert!(current.block_on(async { wait() }).contains("call `start`"));
    assert_eq!(tokio::runtime::Runtime::new().unwrap().block_on(async { wait() }), "");
}
