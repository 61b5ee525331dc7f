//! [`LocalServer`]: one worker, on the caller's thread and runtime.

use std::fmt;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};

use super::core::config::Config;
use super::core::connection_info::{NO_ADDR, canonical};
use super::core::shared::ServerShared;
use super::core::stats::Stats;
use super::core::worker::Worker;
use super::driver::context::WorkerHandler;
use super::driver::handshake::{Admission, Handshake};
use super::driver::pools::Pools;
use super::driver::task::ConnectionTask;
use super::request::handler::Handler;
use crate::transport::Stream;

/// A server with no threads and no listeners. The caller brings the streams and drives their
/// futures, which are not `Send`, on a tokio runtime that has timers.
///
/// ```
/// use tokio::io::{AsyncReadExt, AsyncWriteExt};
/// use zerohttp::{RequestCtx, Server};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> std::io::Result<()> {
/// let server = Server::new(async |ctx: &mut RequestCtx| write!(ctx.response, "hi")).into_local();
/// let (mut client, stream) = tokio::io::duplex(4096);
///
/// client.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
/// server.serve_connection(stream).await;
///
/// let mut answer = String::new();
/// client.read_to_string(&mut answer).await?;
/// assert!(answer.ends_with("\r\n\r\nhi"));
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct LocalServer {
    pools: Rc<Pools>,
    admission: Rc<Admission>,
}

impl LocalServer {
    /// A server with the default settings, for a handler that need not be `Send`. For other
    /// settings, use [`Server::into_local`](crate::Server::into_local).
    pub fn new(handler: impl Handler) -> Self {
        Self::with(WorkerHandler::new(Arc::new(handler)), Config::default(), Handshake::default())
    }

    pub(super) fn with(handler: WorkerHandler, config: Config, handshake: Handshake) -> Self {
        let pools = Pools::new(Worker::new(ServerShared::new(config, 1), 0), handler);
        Self { admission: Admission::new(pools.worker(), handshake), pools }
    }

    /// Serves `stream` until it closes. Dropping the future closes it.
    ///
    /// # Panics
    ///
    /// The future does, if it has to wait outside a tokio runtime.
    pub fn serve_connection<S>(&self, stream: S) -> impl Future<Output = ()> + use<S>
    where
        S: AsyncRead + AsyncWrite + Send + 'static,
    {
        self.serve_connection_from(stream, NO_ADDR)
    }

    /// Like [`serve_connection`](Self::serve_connection), for a peer at `remote_addr`.
    pub fn serve_connection_from<S>(
        &self,
        stream: S,
        remote_addr: SocketAddr,
    ) -> impl Future<Output = ()> + use<S>
    where
        S: AsyncRead + AsyncWrite + Send + 'static,
    {
        ConnectionTask::new(
            &self.pools,
            &self.admission,
            Stream::other(stream),
            canonical(remote_addr),
        )
    }

    /// The counters.
    pub fn stats(&self) -> Stats {
        self.pools.worker().server().stats()
    }

    /// Begins a graceful shutdown, as [`ServerHandle::shutdown`](super::ServerHandle::shutdown)
    /// does. It is over when the connections' futures have ended. Jobs from
    /// [`spawn`](crate::RequestCtx::spawn) go on until its deadline, if their runtime does.
    pub fn shutdown(&self) {
        self.shutdown_within(self.pools.worker().config().shutdown_timeout);
    }

    /// Like [`shutdown`](Self::shutdown), with its own deadline.
    pub fn shutdown_within(&self, timeout: Duration) {
        self.pools.worker().server().shut_down_within(timeout);
    }

    /// Frees the pooled contexts and buffers that have not been used since the last call. The workers of a
    /// threaded server do this every second.
    pub fn trim(&self) {
        self.pools.trim();
    }
}

impl fmt::Debug for LocalServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalServer").finish_non_exhaustive()
    }
}

/// Serves `listener` for `server` with a poller, as a worker's thread would, but on the caller's
/// runtime and so on its clock. The future ends when the server has shut down.
///
/// Batches of at least `min_ring_calls` go through a ring, so that a test with one connection can use that.
#[cfg(unix)]
pub fn serve_listener(
    server: &LocalServer,
    listener: super::driver::listener::Listener,
    min_ring_calls: Option<usize>,
) -> std::io::Result<impl Future<Output = std::io::Result<()>> + use<>> {
    let bound = listener.bind(1)?;
    let handshake = bound.handshake.or(server.admission.handshake());
    let sockets = bound.sockets.into_iter().map(|socket| (socket, handshake.clone())).collect();
    let remotes = super::driver::remote::Remotes::new(1);
    let poller = super::driver::poller::Poller::new(&server.pools, sockets, remotes, 0, None)?;
    let poller = poller.with_ring(min_ring_calls);
    let worker = Arc::clone(server.pools.worker().shared());
    let budget = Arc::clone(server.pools.worker().server().budget());
    Ok(async move {
        let mut running = std::pin::pin!(poller.run());
        let running = std::future::poll_fn(|cx| budget.scope(|| running.as_mut().poll(cx)));
        let drained = async {
            worker.drained().await;
            Ok(())
        };
        crate::select::race(running, drained).await
    })
}
