//! [`Server`]: a handler and its settings, before anything runs.

use std::net::ToSocketAddrs;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use super::core::completion::Completion;
use super::core::config::Config;
use super::core::connection_info::{ConnectionInfo, ConnectionState};
use super::core::error::Error;
use super::driver::context::WorkerHandler;
use super::driver::handshake::Handshake;
use super::driver::listener::Listener;
use super::driver::thread::MakeHandler;
use super::handle::{ServerHandle, Threads};
use super::local::LocalServer;
use super::request::handler::Handler;
#[cfg(feature = "tls")]
use super::tls::settings::Tls;
#[cfg(feature = "deployment")]
use crate::transport::Networks;
use crate::{Request, Response, wire};

/// An HTTP server, ready to be configured and started.
///
/// ```no_run
/// use std::time::Duration;
/// use zerohttp::{RequestCtx, Server};
///
/// async fn echo(ctx: &mut RequestCtx) {
///     ctx.response.set_body(ctx.request.body());
/// }
///
/// Server::new(echo)
///     .max_body_size(64 * 1024)
///     .idle_timeout(Duration::from_secs(20))
///     .stop_on_signals()
///     .serve("127.0.0.1:8080")?;
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// Any timeout can be switched off with `Duration::MAX`.
#[must_use = "a server does nothing until it is served or started"]
pub struct Server {
    handler: MakeHandler,
    config: Config,
    threads: Threads,
    /// What a connection goes through first, unless its listener says otherwise.
    handshake: Handshake,
}

/// Making and running.
impl Server {
    /// A server whose workers share `handler`.
    pub fn new(handler: impl Handler + Send + Sync) -> Self {
        let handler = Arc::new(handler);
        Self::with(Arc::new(move || WorkerHandler::new(Arc::clone(&handler))))
    }

    /// A server that calls `make` on each worker's thread, inside its runtime, for a handler of
    /// that worker's own. Its state needs no locks.
    ///
    /// ```
    /// use std::cell::Cell;
    /// use zerohttp::{RequestCtx, Server};
    ///
    /// let server = Server::per_worker(|| {
    ///     let served = Cell::new(0);
    ///     async move |ctx: &mut RequestCtx| {
    ///         served.set(served.get() + 1);
    ///         write!(ctx.response, "request {} on this core", served.get());
    ///     }
    /// });
    /// ```
    pub fn per_worker<H: Handler>(make: impl Fn() -> H + Send + Sync + 'static) -> Self {
        Self::with(Arc::new(move || WorkerHandler::new(Arc::new(make()))))
    }

    fn with(handler: MakeHandler) -> Self {
        Self {
            handler,
            config: Config::default(),
            threads: Default::default(),
            handshake: Handshake::default(),
        }
    }

    /// Serves `addr`, and blocks until the server has stopped. From async code, use
    /// [`start`](Self::start).
    pub fn serve(self, addr: impl ToSocketAddrs) -> io::Result<()> {
        self.start(addr)?.wait()
    }

    /// Serves all of `listeners`, and blocks until the server has stopped.
    pub fn serve_on(self, listeners: impl IntoIterator<Item = Listener>) -> io::Result<()> {
        self.start_on(listeners)?.wait()
    }

    /// Starts serving `addr` on threads of the server's own, and returns once it is listening.
    pub fn start(self, addr: impl ToSocketAddrs) -> io::Result<ServerHandle> {
        self.start_on([Listener::tcp(addr)?])
    }

    /// Like [`start`](Self::start), for several listeners, Unix sockets or inherited ones.
    pub fn start_on(
        self,
        listeners: impl IntoIterator<Item = Listener>,
    ) -> io::Result<ServerHandle> {
        let Self { handler, config, threads, handshake } = self;
        ServerHandle::start(handler, config, threads, &handshake, listeners.into_iter().collect())
    }

    /// Turns this into a server without threads or listeners, to which the caller brings streams.
    pub fn into_local(self) -> LocalServer {
        LocalServer::with((self.handler)(), self.config, self.handshake)
    }
}

/// What comes before HTTP. A [`Listener`] can have settings of its own.
impl Server {
    /// Serves HTTPS. A request in the clear gets a 400 that says so.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, tls: Tls) -> Self {
        self.handshake.tls = Some(tls);
        self
    }

    /// Serves HTTP/2 beside HTTP/1.1, with the same handler. Needs the feature `http2`.
    ///
    /// Under TLS it is offered by ALPN, unless `h2` is handed off. On a plain port it is for clients
    /// that start with its preface; there is no `Upgrade: h2c`.
    #[cfg(feature = "http2")]
    pub fn http2(mut self, settings: crate::Http2Settings) -> Self {
        self.config.http2 = Some(settings);
        self
    }

    /// Takes the client's address from a PROXY header, of version 1 or 2, on connections from the
    /// `trusted` addresses and CIDR blocks. It is an error if one of these is malformed.
    ///
    /// A trusted peer must send the header, before any TLS, or it is closed. A peer on a Unix
    /// socket is always trusted. Any other is served as a direct client, whose header would be a
    /// malformed request.
    ///
    /// ```
    /// # let server = zerohttp::Server::new(async |_: &mut zerohttp::RequestCtx| {});
    /// let server = server.proxy_protocol(["10.0.0.0/8", "::1"])?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[cfg(feature = "deployment")]
    pub fn proxy_protocol(
        mut self,
        trusted: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> io::Result<Self> {
        self.handshake.proxies = Some(Networks::parse(trusted)?);
        Ok(self)
    }
}

/// Threads.
impl Server {
    /// The number of worker threads, at least 1. Default: one per available core.
    pub fn workers(mut self, workers: usize) -> Self {
        self.threads.workers = Some(workers.max(1));
        self
    }

    /// Whether each worker is pinned to one of the cores that the process may use. Default: no.
    /// It has an effect on Linux only.
    ///
    /// The work of [`ctx.blocking`](crate::RequestCtx::blocking) and `spawn_blocking` still gets all of the cores.
    /// A thread or a child process that a handler starts inherits the worker's one, so start those from there.
    pub fn pin_workers(mut self, pin: bool) -> Self {
        self.threads.pin = pin;
        self
    }

    /// Whether a connection stays with the worker that has let it in. Default: no.
    ///
    /// By default a connection moves between two requests if its worker is stalled, or much busier than
    /// another. Pin them if you keep state for a connection on its thread, other than by
    /// [`set_connection_value`](crate::RequestCtx::set_connection_value). A stalled worker's new connections
    /// still go to the others.
    ///
    /// ```
    /// # let server = zerohttp::Server::new(async |_: &mut zerohttp::RequestCtx| {});
    /// let server = server.pin_connections(true);
    /// ```
    pub fn pin_connections(mut self, pin: bool) -> Self {
        self.config.pin_connections = pin;
        self
    }

    /// How long a worker may be blocked before the others take over its clients. Default: 10 ms. That is
    /// noticed within half as long again, by a thread that wakes twice in this time while any worker is awake.
    ///
    /// Requests under way on that worker, WebSockets and handshakes wait for it. It has an effect on Unix only.
    pub fn takeover_after(mut self, time: Duration) -> Self {
        self.config.takeover_after = time;
        self
    }

    /// How long a worker may be blocked before it is named in the log, with the route that it is running, and
    /// counted in [`worker_stalls`](super::Stats::worker_stalls). Default: 1 s. It has an effect on Unix only.
    pub fn stall_warning(mut self, time: Duration) -> Self {
        self.config.stall_warning = time;
        self
    }

    /// Whether a worker makes the reads or the writes of many connections in one system call, through
    /// io_uring. Default: yes.
    ///
    /// That needs Linux 6.1 on x86-64 or AArch64. Where the kernel is older or refuses, as in most containers,
    /// the server says so once at `INFO` and makes plain calls. Turn it off under a filter that kills a process
    /// for asking.
    pub fn io_uring(mut self, is_used: bool) -> Self {
        self.config.io_uring = is_used;
        self
    }

    /// Shuts down gracefully on SIGINT or SIGTERM (Ctrl-C on Windows), and at once on a second.
    #[cfg(feature = "deployment")]
    pub fn stop_on_signals(mut self) -> Self {
        self.threads.stop_on_signals = true;
        self
    }
}

/// Limits.
impl Server {
    /// The most bytes in a request's head, and in its trailers. Default: 32 KiB. Beyond it the
    /// answer is 431, or 414 if the request line alone is over.
    pub fn max_head_size(mut self, bytes: usize) -> Self {
        self.config.head_limits.max_size = bytes;
        self
    }

    /// The most fields in a request's head, and in its trailers. Default: 128. Beyond it, 431.
    pub fn max_header_fields(mut self, fields: usize) -> Self {
        self.config.head_limits.max_fields = fields;
        self
    }

    /// The most bytes in a request's body, buffered or streamed. Default: 4 MiB. Beyond it, 413.
    /// A handler can [set its own](super::RequestCtx::set_max_body_size).
    pub fn max_body_size(mut self, bytes: u64) -> Self {
        self.config.request_limits.max_body_size = bytes;
        self
    }

    /// The most bytes of a body left unread that are discarded to keep the connection. Default:
    /// 256 KiB. Beyond it, the response says `Connection: close`.
    ///
    /// A chunked body is kept within this only if its end has arrived by the time of the response.
    /// A success that is [streamed](crate::RequestCtx::stream) promises to keep the connection
    /// before it is known how much the handler will read, so there
    /// [`max_body_size`](Self::max_body_size) is the bound.
    pub fn max_drain_size(mut self, bytes: u64) -> Self {
        self.config.max_drain_size = bytes;
        self
    }

    /// The most requests on one connection. Default: no limit. The last is answered with
    /// `Connection: close`, so 1 switches keep-alive off.
    pub fn max_requests_per_connection(mut self, requests: u64) -> Self {
        self.config.max_requests_per_connection = requests;
        self
    }

    /// The most open connections, over all workers. One more gets 503 and a close, or only the
    /// close if it would use TLS.
    ///
    /// By default only the descriptor limit applies, at which accepting pauses and recovers.
    pub fn max_connections(mut self, connections: usize) -> Self {
        self.config.max_connections = Some(connections);
        self
    }

    /// The most open connections from one IPv4 address or one IPv6 /64 network. Default: no
    /// limit. One more gets 429 and a close, or only the close if it would use TLS.
    pub fn max_connections_per_ip(mut self, connections: usize) -> Self {
        self.config.max_connections_per_ip = Some(connections);
        self
    }

    /// The most requests under way, over all workers. Default: no limit. One more waits for up to
    /// [`queue_timeout`](Self::queue_timeout) with its body unread, and then gets 503.
    ///
    /// A request counts from its head until its response has been queued, or its handler has
    /// [detached](crate::RequestCtx::detach) that, or has left a proxy's or a tower service's body of no
    /// declared length to follow. A handler that never waits is only ever one request
    /// on its worker, so this sheds load that waits: for a database, an upstream or a client.
    pub fn max_concurrent_requests(mut self, requests: usize) -> Self {
        self.config.max_concurrent_requests = Some(requests);
        self
    }

    /// The most jobs of [`ctx.blocking`](crate::RequestCtx::blocking) that run at once, over all workers, at
    /// least 1. Default: one per available core. Further ones wait in order, for up to
    /// [`blocking_queue_timeout`](Self::blocking_queue_timeout).
    pub fn max_blocking_jobs(mut self, jobs: usize) -> Self {
        self.config.max_blocking_jobs = Some(jobs.max(1));
        self
    }

    /// The most bytes that requests can make the whole server hold: bodies in memory, forms,
    /// decoders and the encoders of [`Compress`](crate::handlers::Compress). Default: 256 MiB.
    ///
    /// A request that finds no room waits unread, and gets 503 at its
    /// [`read_timeout`](Self::read_timeout). A response that finds no room for its encoder is sent
    /// plain. Up to 64 KiB for a body or a form is not counted and never waits. Nor is a body that a
    /// handler takes [piece by piece](crate::RequestCtx::body_reader), as a tower service does.
    ///
    /// One request at a time, the oldest that waits, may go beyond the budget. So there is always
    /// progress, and a body can be larger than the budget.
    pub fn memory_budget(mut self, bytes: u64) -> Self {
        self.config.memory_budget = bytes;
        self
    }

    /// The most unused request contexts that a worker keeps. Default: 1,024. Further ones are
    /// freed, as is any that goes unused for a second or two.
    pub fn max_pooled_contexts(mut self, contexts: usize) -> Self {
        self.config.max_pooled_contexts = contexts;
        self
    }

    /// The largest buffer that a pooled context keeps. Default: 512 KiB. A larger one goes to
    /// the worker, which keeps it for a second or two. The buffers of over 64 KiB that are kept in
    /// either way add up to at most a quarter of the [`memory_budget`](Self::memory_budget).
    pub fn max_pooled_buffer_size(mut self, bytes: usize) -> Self {
        self.config.max_pooled_buffer_size = bytes;
        self
    }

    /// Whether glibc is told to return free memory to the system (`malloc_trim`): once a burst is
    /// over, and each second while over half of the [`memory_budget`](Self::memory_budget) is in
    /// use. Default: yes. The call walks all of the process's heaps, so a program with many
    /// gigabytes in them may prefer to choose its own moment. With another C library or allocator,
    /// or without worker threads, this has no effect.
    ///
    /// Under a cap on address space, this also keeps glibc's arenas to a quarter of that, unless
    /// `MALLOC_ARENA_MAX` is set.
    pub fn trim_heap(mut self, trim: bool) -> Self {
        self.config.trim_heap = trim;
        self
    }
}

/// Timeouts.
impl Server {
    /// The time for a PROXY header and a TLS handshake together. Default: 10 s. Then a close.
    pub fn handshake_timeout(mut self, timeout: Duration) -> Self {
        self.config.handshake_timeout = timeout;
        self
    }

    /// The time for a whole head, from its first byte. Default: 10 s. Then 408. A new connection
    /// that sends nothing for this long is closed silently.
    pub fn head_timeout(mut self, timeout: Duration) -> Self {
        self.config.head_timeout = timeout;
        self
    }

    /// How long reading a body may make no progress. Default: 30 s. Then 408. It is also how long
    /// a body may wait for room in the [`memory_budget`](Self::memory_budget).
    pub fn read_timeout(mut self, timeout: Duration) -> Self {
        self.config.request_limits.read_timeout = timeout;
        self
    }

    /// The fewest bytes that restart the [`read_timeout`](Self::read_timeout) of a body or a form
    /// that is being gathered on the [`memory_budget`](Self::memory_budget). Default: 4 KiB.
    /// For any other body, each byte does.
    pub fn min_read_progress(mut self, bytes: u64) -> Self {
        self.config.min_read_progress = bytes.max(1);
        self
    }

    /// How long a request may wait under [`max_concurrent_requests`](Self::max_concurrent_requests).
    /// Default: 1 s. Then 503.
    pub fn queue_timeout(mut self, timeout: Duration) -> Self {
        self.config.queue_timeout = timeout;
        self
    }

    /// How long a job may wait under [`max_blocking_jobs`](Self::max_blocking_jobs). Default: 30 s. Then it
    /// is dropped, and `?` answers with 503. A job that has started has no timeout.
    pub fn blocking_queue_timeout(mut self, timeout: Duration) -> Self {
        self.config.blocking_queue_timeout = timeout;
        self
    }

    /// The `Retry-After` of a 503 for a request that has waited in vain, for memory or for its turn.
    /// Default: 5 s. It is rounded up to whole seconds.
    pub fn retry_after(mut self, delay: Duration) -> Self {
        self.config.retry_after = delay;
        self
    }

    /// How long writing may make no progress. Default: 30 s. Then a close.
    pub fn write_timeout(mut self, timeout: Duration) -> Self {
        self.config.request_limits.write_timeout = timeout;
        self
    }

    /// The fewest bytes that a client has to take to restart the
    /// [`write_timeout`](Self::write_timeout), unless they are all that waits. Default: 4 KiB.
    pub fn min_write_progress(mut self, bytes: u64) -> Self {
        self.config.min_write_rate.progress = bytes.max(1);
        self
    }

    /// How many bytes a client has to read in each [`write_timeout`](Self::write_timeout) while its
    /// window stays shut. Default: 128 KiB, and four times that while requests wait for memory.
    ///
    /// A client with a large buffer reads up to 2 MiB before it takes more, and over HTTP/2 up to
    /// 16 MiB. So the wait lasts one timeout for each so many bytes that it may still be reading.
    /// With `u64::MAX` it lasts one.
    pub fn min_peer_pace(mut self, bytes: u64) -> Self {
        self.config.min_write_rate.pace = bytes.max(1);
        self
    }

    /// How long a connection may rest between requests. Default: 75 s. Then a silent close.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.config.idle_timeout = timeout;
        self
    }

    /// How long input is discarded after the last response, so that a client that is still
    /// sending can read it (RFC 9112 §9.6). Default: 5 s. Then a close, unless the client is still
    /// taking the response.
    pub fn linger_timeout(mut self, timeout: Duration) -> Self {
        self.config.linger_timeout = timeout;
        self
    }

    /// How long a shutdown waits for requests under way, for responses to reach their clients, and
    /// for [spawned jobs](crate::RequestCtx::spawn). Default: 30 s. The rest is then cut.
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Self {
        self.config.shutdown_timeout = timeout;
        self
    }

    /// How long a connection must have been quiet for a shutdown to close it. Default: 250 ms.
    /// This lets a request that is already on its way arrive and be answered.
    pub fn shutdown_grace(mut self, grace: Duration) -> Self {
        self.config.shutdown_grace = grace;
        self
    }
}

/// Fields that responses get unless the handler sets them.
impl Server {
    /// The value of the `Server` field. By default there is none.
    ///
    /// # Panics
    ///
    /// If `name` has a line break or another control byte in it.
    #[track_caller]
    pub fn name(mut self, name: &str) -> Self {
        self.config.name = Some(field_value(name));
        self
    }

    /// Whether responses carry `Date`, as RFC 9110 §6.6.1 requires. Default: yes.
    pub fn send_date(mut self, send: bool) -> Self {
        self.config.send_date = send;
        self
    }

    /// The `Content-Type` of a body that has none. Default: `text/plain; charset=utf-8`.
    ///
    /// # Panics
    ///
    /// If `media_type` has a line break or another control byte in it.
    #[track_caller]
    pub fn default_content_type(mut self, media_type: Option<&str>) -> Self {
        self.config.default_content_type = media_type.map(field_value);
        self
    }
}

/// Hooks. They run on the workers, so they must not block. A panic in one is counted and logged. In
/// the error mapper it also closes the connection, once the earlier responses have been sent.
impl Server {
    /// Lets `mapper` rewrite the answer to a handler's error, a panic or a refused request.
    ///
    /// The response holds the default answer when it is called. For a head that could not be
    /// parsed, the request is an empty one.
    ///
    /// ```
    /// # let server = zerohttp::Server::new(async |_: &mut zerohttp::RequestCtx| {});
    /// let server = server.map_errors(|error, _request, response| {
    ///     response.set_content_type("application/json").set_body("");
    ///     write!(response, r#"{{"status":{}}}"#, error.status().as_u16());
    /// });
    /// ```
    pub fn map_errors(
        mut self,
        mapper: impl Fn(&Error, &Request, &mut Response) + Send + Sync + 'static,
    ) -> Self {
        self.config.error_mapper = Some(Box::new(mapper));
        self
    }

    /// Gives errors of type `E` their own status and body, wherever a handler passes one on with `?`.
    ///
    /// ```
    /// use zerohttp::{RequestCtx, Response, Server, StatusCode};
    ///
    /// #[derive(Debug)]
    /// struct SoldOut(u32);
    /// impl std::error::Error for SoldOut {}
    /// # impl std::fmt::Display for SoldOut {
    /// #     fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result { write!(f, "sold out") }
    /// # }
    ///
    /// async fn order(ctx: &mut RequestCtx) -> Result<(), SoldOut> {
    ///     Err(SoldOut(7))
    /// }
    ///
    /// let server = Server::new(order).error_response(|error: &SoldOut, response| {
    ///     response.error(StatusCode::CONFLICT, format_args!("item {} is sold out", error.0));
    /// });
    /// ```
    ///
    /// The response starts as a plain 500, with the handler's own fields. For such an error `answer` runs
    /// in place of [`map_errors`](Self::map_errors), and only a 5xx is logged as a failure. Call this once
    /// for each type. An error that was given another status by [`Error::new`] keeps that.
    pub fn error_response<E: std::error::Error + 'static>(
        mut self,
        answer: impl Fn(&E, &mut Response) + Send + Sync + 'static,
    ) -> Self {
        self.config.error_types.push(Box::new(move |error, response| {
            error.downcast_ref().inspect(|error| answer(error, response)).is_some()
        }));
        self
    }

    /// Calls `hook` once for every request, refusals and panics included, when its response has
    /// been handed to the connection or given up. Several hooks run in the order they were added.
    pub fn on_complete(mut self, hook: impl Fn(&Completion<'_>) + Send + Sync + 'static) -> Self {
        let earlier = self.config.on_complete.take();
        self.config.on_complete = Some(Box::new(move |completion| {
            if let Some(earlier) = &earlier {
                earlier(completion);
            }
            hook(completion);
        }));
        self
    }

    /// Calls `hook` whenever a connection changes its state. Several hooks run in the order they
    /// were added.
    pub fn on_connection(
        mut self,
        hook: impl Fn(&ConnectionInfo, ConnectionState) + Send + Sync + 'static,
    ) -> Self {
        let earlier = self.config.on_connection.take();
        self.config.on_connection = Some(Box::new(move |connection, state| {
            if let Some(earlier) = &earlier {
                earlier(connection, state);
            }
            hook(connection, state);
        }));
        self
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("threads", &self.threads).finish_non_exhaustive()
    }
}

#[track_caller]
fn field_value(value: &str) -> Box<str> {
    assert!(wire::is_field_value(value.as_bytes()), "{}", crate::InvalidField::Value);
    value.into()
}
