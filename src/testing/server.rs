//! [`TestServer`]: a server whose connections are pipes, and whose thread is the test's.
//!
//! What spawns a task is `#[inline]`, so that it is compiled only into the programs that use it.

use std::fmt;
use std::future::pending;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::Mutex;
use tokio::task::{AbortHandle, LocalSet, spawn_local};

use super::memory::{DEFAULT_PEER, pipe};
use super::{MemoryDialer, MemoryListener};
#[cfg(feature = "client")]
use crate::client::{self, ClientBuilder};
use crate::select::{Either, race, select};
use crate::server::{LocalServer, Stats};
use crate::{Handler, Request, Response, Server};

/// The real connection loop, with no socket and no thread.
///
/// It makes progress while one of its `async` methods is awaited. Whatever else needs an answer
/// from it, such as a raw stream or a client, goes inside [`run`](Self::run).
///
/// ```
/// use zerohttp::{RequestCtx, Server, testing::TestServer};
///
/// async fn hello(ctx: &mut RequestCtx) {
///     let peer = ctx.remote_addr().ip();
///     write!(ctx.response, "Hello, {peer}!");
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), zerohttp::client::Error> {
/// let server = TestServer::from(Server::new(hello).max_body_size(16))
///     .remote_addr(([192, 0, 2, 7], 4711));
///
/// assert_eq!(server.get("/").await?.body(), b"Hello, 192.0.2.7!");
/// # Ok(())
/// # }
/// ```
pub struct TestServer {
    tasks: LocalSet,
    /// Held by whichever caller drives `tasks`, since a `LocalSet` wakes only one.
    driver: Mutex<()>,
    server: LocalServer,
    dialer: MemoryDialer,
    accepting: AbortHandle,
    remote_addr: SocketAddr,
}

impl TestServer {
    /// A server with the default settings, for a handler that need not be `Send`. For other
    /// settings, convert a [`Server`] with `from`.
    pub fn new(handler: impl Handler) -> Self {
        LocalServer::new(handler).into()
    }

    /// The address that connections come from. Default: `127.0.0.1:49152`.
    #[must_use]
    pub fn remote_addr(mut self, addr: impl Into<SocketAddr>) -> Self {
        self.remote_addr = addr.into();
        self
    }

    /// [Sends](Self::send) a GET for `target`.
    #[cfg(feature = "client")]
    pub async fn get(&self, target: impl AsRef<[u8]>) -> Result<Response, client::Error> {
        self.run(self.plain_client()?.get(target)).await
    }

    /// Sends `request` as plain HTTP on a new connection, and returns the whole response. Its
    /// `Host` is `localhost` unless it names another. No redirect is followed, nothing is decoded,
    /// and only the server's timeouts apply. A response that is cut short is an error.
    #[cfg(feature = "client")]
    pub async fn send(&self, request: &mut Request) -> Result<Response, client::Error> {
        let mut response = Response::new();
        self.run(self.plain_client()?.send(request, &mut response)).await?;
        Ok(response)
    }

    /// The settings of a client whose every connection leads here, whatever the URL. Use the
    /// client inside [`run`](Self::run).
    #[cfg(feature = "client")]
    pub fn client(&self) -> ClientBuilder {
        let dialer = self.dialer();
        let peer = self.remote_addr;
        ClientBuilder::new().dialer(move |_| {
            let dialer = dialer.clone();
            async move { dialer.dial_from(peer).await }
        })
    }

    /// Sends `bytes` on a new connection, shuts its write side, and returns all that the server
    /// says until it closes. What is not UTF-8 becomes U+FFFD.
    pub async fn exchange(&self, bytes: impl AsRef<[u8]>) -> String {
        let (mut reader, mut writer) = tokio::io::split(self.connect());
        let mut answer = Vec::new();
        let write = async {
            writer.write_all(bytes.as_ref()).await?;
            writer.shutdown().await
        };
        // Only writing can fail on a pipe, and a server may well close before it has read all.
        let both = async {
            let mut write = pin!(write);
            let mut read = pin!(reader.read_to_end(&mut answer));
            match select(&mut write, &mut read).await {
                Either::First(_) => _ = read.await,
                Either::Second(_) => _ = write.await,
            }
        };
        self.run(both).await;
        String::from_utf8_lossy(&answer).into_owned()
    }

    /// Opens a connection. Use it inside [`run`](Self::run).
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    #[inline]
    pub fn connect(&self) -> DuplexStream {
        self.connect_from(self.remote_addr)
    }

    /// Like [`connect`](Self::connect), from `addr`.
    #[inline]
    pub fn connect_from(&self, addr: impl Into<SocketAddr>) -> DuplexStream {
        let (ours, theirs) = pipe();
        self.tasks.spawn_local(self.server.serve_connection_from(theirs, addr.into()));
        ours
    }

    /// A way to connect that is `Send`, and is refused after a shutdown.
    pub fn dialer(&self) -> MemoryDialer {
        self.dialer.clone()
    }

    /// Runs the server until `future` is done. Calls may nest and overlap.
    pub async fn run<F: IntoFuture>(&self, future: F) -> F::Output {
        let drive = async {
            let _turn = self.driver.lock().await;
            self.tasks.run_until(pending()).await
        };
        race(drive, future.into_future()).await
    }

    /// The counters.
    pub fn stats(&self) -> Stats {
        self.server.stats()
    }

    /// Begins a graceful shutdown. See [`LocalServer::shutdown`].
    pub fn shutdown(&self) {
        self.accepting.abort();
        self.server.shutdown();
    }

    /// Like [`shutdown`](Self::shutdown), with its own deadline.
    pub fn shutdown_within(&self, timeout: Duration) {
        self.accepting.abort();
        self.server.shutdown_within(timeout);
    }

    /// A client with no timeouts, kept connections, retries, redirects or limits of its own.
    #[cfg(feature = "client")]
    fn plain_client(&self) -> Result<client::HostClient, client::Error> {
        self.client()
            .timeout(Duration::MAX)
            .stall_timeout(Duration::MAX)
            .idle_timeout(Duration::ZERO)
            .max_attempts(1)
            .max_redirects(0)
            .user_agent("")
            .max_body_size(u64::MAX)
            .build_host("localhost")
    }

    #[inline]
    fn with_tasks(tasks: LocalSet, server: LocalServer) -> Self {
        let listener = MemoryListener::new();
        let dialer = listener.dialer();
        let accepting = tasks.spawn_local(accept(listener, server.clone())).abort_handle();
        Self { tasks, driver: Mutex::new(()), server, dialer, accepting, remote_addr: DEFAULT_PEER }
    }
}

/// Keeps all settings but those about threads.
impl From<Server> for TestServer {
    #[inline]
    fn from(server: Server) -> Self {
        let tasks = LocalSet::new();
        // As on a worker, whatever makes the handler may spawn local tasks.
        let server = {
            let _inside = tasks.enter();
            server.into_local()
        };
        Self::with_tasks(tasks, server)
    }
}

impl From<LocalServer> for TestServer {
    #[inline]
    fn from(server: LocalServer) -> Self {
        Self::with_tasks(LocalSet::new(), server)
    }
}

impl fmt::Debug for TestServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestServer").field("remote_addr", &self.remote_addr).finish_non_exhaustive()
    }
}

async fn accept(mut listener: MemoryListener, server: LocalServer) {
    loop {
        let (stream, peer) = listener.accept().await;
        spawn_local(server.serve_connection_from(stream, peer));
    }
}
