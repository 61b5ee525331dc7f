//! [`RequestCtx`]: what a handler holds.

use std::any::Any;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};
use std::{fmt, io};

use super::detached::{Detached, DetachedFn, DetachedRequest};
use super::erased_future::{ErasedFuture, FutureStorage};
use super::failure;
use super::filter::ResponseFilter;
use super::late_edits::SentHead;
use super::memory::ContextMemory;
use super::reader::BodyReader;
use super::record::Leftovers;
use super::send;
use super::sink::Sink;
use super::state::{Handle, RequestState, SharedState};
use super::writer::BodyWriter;
use crate::budget::Reservation;
use crate::prefetch::prefetch;
use crate::server::core::connection_info::{ConnectionInfo, NO_ADDR, canonical};
use crate::server::core::error::{Error, Result};
use crate::server::core::stats::Stats;
#[cfg(feature = "tls")]
use crate::server::core::tls_info::TlsInfo;
use crate::server::core::values::Values;
use crate::server::core::worker::Worker;
use crate::wire::misuse;
use crate::{Request, Response, Upgraded};

/// One request and its response. It is reused, so a handler only ever borrows it.
///
/// The public fields are borrowed apart, so a value from the request can be held while the
/// response is written:
///
/// ```
/// use zerohttp::RequestCtx;
///
/// async fn hello(ctx: &mut RequestCtx) {
///     let name = ctx.request.query("name").unwrap_or("world");
///     write!(ctx.response, "Hello, {name}!");
/// }
/// ```
///
/// Nothing is sent until the handler returns, unless it asks with [`stream`](Self::stream),
/// [`early_hints`](Self::early_hints) or [`hijack`](Self::hijack).
pub struct RequestCtx {
    /// The request. A handler may edit it, or swap it for another.
    pub request: Request,
    /// The response, which starts as an empty `200 OK`.
    pub response: Response,
    /// Typed values that middleware passes down. They are dropped when the request ends.
    pub values: Values,
    state: SharedState,
    worker: Rc<Worker>,
    /// A copy of the state's, because a reference into the `RefCell` could not be lent to a handler.
    connection: ConnectionInfo,
    detached: Option<DetachedFn>,
    source: SourceSlot,
    /// Made by the first request that streams.
    sent_head: Option<Box<SentHead>>,
    memory: ContextMemory,
    /// Room for the futures of handlers whose types are erased. It is a stack, so that handlers
    /// inside each other get the same room each time.
    storage: Vec<FutureStorage>,
    /// What handlers keep here for later requests, one value of each type.
    reusable: Vec<Box<dyn Any>>,
}

/// The request's body.
impl RequestCtx {
    /// Reads the whole body into the request, unless it is there already, and returns it. A plain
    /// handler function has no need to: this has been done before it is called.
    ///
    /// It fails if the body is over the limit, malformed, cut short or stalled, and `?` then
    /// answers with 413, 400 or 408. A large body may have to wait for room in the
    /// [memory budget](crate::Server::memory_budget), and gets 503 if none comes. Cancel-safe:
    /// another call goes on where this one stopped.
    pub async fn read_body(&mut self) -> io::Result<&[u8]> {
        self.read_start(usize::MAX).await?;
        self.request.try_body().ok_or_else(|| misuse(self.request.body_state().absence()))
    }

    /// Reads at least `len` bytes of the body into the request, or all of it. The rest stays unread.
    #[inline]
    pub(super) async fn read_start(&mut self, len: usize) -> io::Result<()> {
        self.request.body_state().check_not_misread().map_err(misuse)?;
        if self.has_unread_body()
            && self.memory.read_body(&self.state, &mut self.request, len).await?
        {
            self.request.body_state_mut().complete();
        }
        Ok(())
    }

    /// A handle that yields the body piece by piece, while the context stays free for the
    /// response. In a [`streaming`](crate::streaming) handler the pieces come straight from the
    /// connection, and only once: a second handle fails. A body that is in memory already stays there.
    pub fn body_reader(&mut self) -> BodyReader {
        BodyReader::new(Handle::new(&self.state), &mut self.request)
    }

    /// Whether the request has a body that nobody has begun to take from the connection.
    #[inline]
    pub fn has_unread_body(&self) -> bool {
        self.request.body_state().is_unread()
    }

    /// The limit on this request's body, in bytes.
    pub fn max_body_size(&self) -> u64 {
        self.state.borrow().exchange.limits().max_body_size
    }

    /// Replaces [`Server::max_body_size`](crate::Server::max_body_size) for this request. It has
    /// to come before the body is read: in middleware, or in a streaming handler.
    pub fn set_max_body_size(&mut self, bytes: u64) {
        self.state.borrow_mut().exchange.limits_mut().max_body_size = bytes;
    }

    /// How long this request's body may stall.
    pub fn read_timeout(&self) -> Duration {
        self.state.borrow().exchange.limits().read_timeout
    }

    /// Replaces [`Server::read_timeout`](crate::Server::read_timeout) for this request.
    pub fn set_read_timeout(&mut self, timeout: Duration) {
        self.state.borrow_mut().exchange.limits_mut().read_timeout = timeout;
    }
}

/// Sending before the handler returns, or after.
impl RequestCtx {
    /// Sends the response's head, and returns a writer for its body. Whatever body the response
    /// has so far goes first. From then on only its trailers count: the rest goes by the writer.
    /// An edit to the head that comes later, as by middleware, is named in a warning.
    ///
    /// The body is chunked, unless a [length is declared](Response::set_content_length). It ends,
    /// with the response's trailers, when the handler returns `Ok`. If the handler fails or
    /// panics instead, the connection is aborted, so a cut body never looks whole.
    ///
    /// ```
    /// # use zerohttp::{RequestCtx, Result};
    /// async fn count(ctx: &mut RequestCtx) -> Result {
    ///     let mut body = ctx.stream().await?;
    ///     for number in 1..=3 {
    ///         writeln!(body, "{number}").await?;
    ///     }
    ///     Ok(())
    /// }
    /// ```
    pub async fn stream(&mut self) -> io::Result<BodyWriter> {
        let writer = if self.source.is_filled() {
            self.state.borrow().exchange.check_unsent()?;
            // Boxed, since only middleware that streams behind a relayed body needs room for this.
            Box::pin(self.open_stream()).await.map_err(Error::into_io)?
        } else {
            send::open_stream(&self.state, &mut self.response).await?
        };
        self.note_head_sent();
        Ok(writer)
    }

    /// Whether the response's head has been sent, so that it can no longer be changed.
    pub fn response_has_begun(&self) -> bool {
        self.state.borrow().exchange.response_has_begun()
    }

    /// Sends `103 Early Hints` with the `Link` fields that the response has so far. It does
    /// nothing if there are none, or if the client speaks HTTP/1.0.
    pub async fn early_hints(&mut self) -> io::Result<()> {
        self.state.borrow().exchange.check_unsent()?;
        let headers = self.response.headers();
        if headers.contains("link") {
            let is_link = |name: &[u8]| name.eq_ignore_ascii_case(b"link");
            self.state.borrow_mut().exchange.queue_interim(
                http::StatusCode::EARLY_HINTS,
                headers,
                is_link,
            )?;
        }
        poll_fn(|cx| self.state.borrow_mut().exchange.poll_flush(cx)).await
    }

    /// Lets `function` finish the response after the handler and its middleware have returned.
    /// While it waits it holds no context and no buffer, which suits long polling and event
    /// streams. It is dropped if the client closes its side, and never runs if the handler fails.
    ///
    /// ```
    /// # use zerohttp::RequestCtx;
    /// # async fn next_news() -> Option<String> { None }
    /// async fn events(ctx: &mut RequestCtx) {
    ///     ctx.response.set_content_type("text/event-stream");
    ///     ctx.detach(async |reply| {
    ///         let mut body = reply.stream().await?;
    ///         while let Some(news) = next_news().await {
    ///             write!(body, "data: {news}\n\n").await?;
    ///         }
    ///         Ok(())
    ///     });
    /// }
    /// ```
    pub fn detach(&mut self, function: impl AsyncFnOnce(&mut Detached) -> Result + 'static) {
        self.detached = Some(DetachedFn::new(function, false));
    }

    /// Like [`detach`](Self::detach), and the request's values are kept for a completion hook.
    pub(super) fn detach_with_values(
        &mut self,
        function: impl AsyncFnOnce(&mut Detached) -> Result + 'static,
    ) {
        self.detached = Some(DetachedFn::new(function, true));
    }

    /// Sends the response as it stands, usually a `101 Switching Protocols`, and gives up the
    /// connection with the bytes that have arrived behind the request.
    ///
    /// The connection stays counted as open, and a shutdown waits for it up to its deadline. To
    /// give the context back meanwhile, move the connection to a task of its own and return.
    ///
    /// Over HTTP/2 it sends nothing, and fails with [`Unsupported`](io::ErrorKind::Unsupported).
    pub async fn hijack(&mut self) -> io::Result<Upgraded> {
        send::hijack(&self.state, Some(&mut self.response)).await
    }

    /// Like [`hijack`](Self::hijack), but sends no response.
    pub async fn hijack_silently(&mut self) -> io::Result<Upgraded> {
        send::hijack(&self.state, None).await
    }

    /// Passes the response through `filter`, before any that was added earlier. Middleware does
    /// this ahead of its inner handler, whose streamed bytes it would otherwise never see.
    /// The room for it is reused by later requests. Once the head is sent, it only draws a warning.
    pub fn add_filter(&mut self, filter: impl ResponseFilter) {
        if !self.response_has_begun() {
            self.state.borrow_mut().add_filter(filter);
        } else if self.worker.late_edit_warning().allows_another() {
            let filter = std::any::type_name_of_val(&filter);
            tracing::warn!(
                filter,
                "a filter was added after the head was sent; add it before `next.run`"
            );
        }
    }

    /// Takes back the filter of type `F` that was added last, unless the head has been sent. A response
    /// without filters goes a faster way, so a layer whose filter is only for streams does this after `next.run`.
    pub fn remove_filter<F: ResponseFilter>(&mut self) {
        if !self.response_has_begun() {
            self.state.borrow_mut().remove_filter::<F>();
        }
    }

    /// Whether the response will pass through a filter of type `F`.
    pub fn has_filter<F: ResponseFilter>(&self) -> bool {
        self.state.borrow_mut().filters().is_some_and(|filters| filters.last::<F>().is_some())
    }

    /// Replaces [`Server::write_timeout`](crate::Server::write_timeout) for this request.
    pub fn set_write_timeout(&mut self, timeout: Duration) {
        self.state.borrow_mut().exchange.limits_mut().write_timeout = timeout;
    }
}

/// Signals. They cost nothing until they are awaited, and do not borrow the context.
impl RequestCtx {
    /// Ready once the server has begun to shut down.
    pub fn stopping(&self) -> impl Future<Output = ()> + Send + use<> {
        self.worker.stopping()
    }

    /// Whether the server has begun to shut down.
    pub fn is_stopping(&self) -> bool {
        self.worker.shutdown().has_begun()
    }

    /// Ready once the client has closed its side of the connection or reset its HTTP/2 stream, or
    /// the request is over.
    ///
    /// A client that has only finished sending looks the same, which is why no handler is
    /// cancelled unless it waits for this. Bytes that arrive meanwhile are kept. Once a head's
    /// worth of them waits unread, a close behind them goes unnoticed.
    pub fn client_left(&self) -> impl Future<Output = ()> + use<> {
        let handle = Handle::new(&self.state);
        poll_fn(move |cx| match handle.try_get() {
            Some(mut state) => state.exchange.poll_client_left(cx).map(drop),
            None => Poll::Ready(()),
        })
    }
}

/// Who, where and when.
impl RequestCtx {
    /// The facts of the connection.
    pub fn connection(&self) -> &ConnectionInfo {
        &self.connection
    }

    /// The client's address. See [`ConnectionInfo::remote_addr`].
    pub fn remote_addr(&self) -> SocketAddr {
        self.state.borrow().record().remote_addr(&self.connection)
    }

    /// Corrects the client's address for this request, as
    /// [`TrustedProxies`](crate::handlers::TrustedProxies) does.
    pub fn set_remote_addr(&mut self, addr: SocketAddr) {
        self.state.borrow_mut().record_mut().set_remote_addr(addr);
    }

    /// The address that the client connected to, or `0.0.0.0:0` where there is none. This asks
    /// the kernel.
    pub fn local_addr(&self) -> SocketAddr {
        let ask = || self.state.borrow_mut().exchange.protocol().socket_addr();
        self.connection.local_addr().or_else(ask).map_or(NO_ADDR, canonical)
    }

    /// `https` if the client uses TLS, with this server or a [trusted proxy](Self::set_https), and
    /// otherwise `http`.
    pub fn scheme(&self) -> &'static str {
        if self.state.borrow().record().is_https(&self.connection) { "https" } else { "http" }
    }

    /// Corrects the [scheme](Self::scheme) for this request.
    pub fn set_https(&mut self, is_https: bool) {
        self.state.borrow_mut().record_mut().set_https(is_https);
    }

    /// Whether the request came over TLS that this server ends.
    pub fn is_tls(&self) -> bool {
        self.connection.is_tls()
    }

    /// The facts of the TLS session: version, cipher, SNI, ALPN and the client's certificates.
    #[cfg(feature = "tls")]
    pub fn tls(&self) -> Option<&TlsInfo> {
        self.connection.tls()
    }

    /// The request's number on its connection, from 1.
    pub fn request_number(&self) -> u64 {
        self.state.borrow().record().number()
    }

    /// An id for logs: the connection's in the upper 32 bits, and the request's number below.
    ///
    /// Ids repeat after a restart and in another process, and are easy to guess. Do not name a
    /// file, a record or a session by one.
    pub fn id(&self) -> u64 {
        self.connection.id() << 32 | self.request_number() & u64::from(u32::MAX)
    }

    /// When the request's head had arrived.
    pub fn received_at(&self) -> Instant {
        self.state.borrow().record().started().into_std()
    }

    /// The whole server's counters.
    pub fn server_stats(&self) -> Stats {
        self.worker.server().stats()
    }
}

/// Buffers of a handler's own.
impl RequestCtx {
    /// The `T` that an earlier request has [left](Self::keep_reusable) in this context, or else a new one. With it, a
    /// handler's buffers are allocated once for each context, and freed when a burst is over.
    ///
    /// ```
    /// #[derive(Default)]
    /// struct Scratch(Vec<u8>);
    ///
    /// async fn sorted(ctx: &mut zerohttp::RequestCtx) {
    ///     let mut scratch = ctx.take_reusable::<Scratch>();
    ///     ctx.request.body().clone_into(&mut scratch.0);
    ///     scratch.0.sort_unstable();
    ///     ctx.response.set_body(&scratch.0);
    ///     scratch.0.clear();
    ///     scratch.0.shrink_to(4096);
    ///     ctx.keep_reusable(scratch);
    /// }
    /// ```
    pub fn take_reusable<T: Default + 'static>(&mut self) -> Box<T> {
        let index = self.reusable.iter().position(|kept| kept.is::<T>());
        index.and_then(|index| self.reusable.swap_remove(index).downcast().ok()).unwrap_or_default()
    }

    /// Leaves `value` for a later request, which may be any client's, unless a `T` is there already. It is outside
    /// the memory budget, so empty it first, and shrink what has grown large.
    pub fn keep_reusable<T: 'static>(&mut self, value: Box<T>) {
        if !self.reusable.iter().any(|kept| kept.is::<T>()) {
            self.reusable.push(value);
        }
    }
}

/// Its life in the pool.
impl RequestCtx {
    pub(crate) fn new(state: SharedState, worker: Rc<Worker>) -> Self {
        let connection = state.borrow().exchange.connection().duplicate();
        let memory = ContextMemory::new(&worker);
        Self {
            request: Request::new(),
            response: Response::new(),
            values: Values::default(),
            state,
            worker,
            connection,
            detached: None,
            source: SourceSlot::default(),
            sent_head: None,
            memory,
            storage: Vec::new(),
            reusable: Vec::new(),
        }
    }

    pub(crate) fn state(&self) -> &SharedState {
        &self.state
    }

    pub(crate) fn worker(&self) -> &Rc<Worker> {
        &self.worker
    }

    /// Takes over `memory`, which covers a body that has just been decoded into the request.
    pub(super) async fn adopt_decoded_body(&mut self, memory: Reservation) -> io::Result<()> {
        self.memory.replace(memory);
        self.memory.cover_form(&self.state, &self.request).await
    }

    /// Keeps `memory`, which covers the response's body, until that has been sent.
    pub(super) fn hold_until_sent(&mut self, memory: Reservation) {
        self.memory.add(memory);
    }

    pub(super) fn source_slot(&mut self) -> &mut SourceSlot {
        &mut self.source
    }

    pub(super) fn note_head_sent(&mut self) {
        self.sent_head.get_or_insert_default().remember(&self.response);
    }

    /// Tells the log what the handler or its middleware has changed since the head was sent.
    pub(super) fn warn_of_late_edits(&self) {
        let Some(sent) = &self.sent_head else { return };
        let lost = sent.edits(&self.response);
        if !lost.is_empty() && self.worker.late_edit_warning().allows_another() {
            tracing::warn!(
                ?lost,
                path = ?self.request.path(),
                "the response was edited after `ctx.stream()` had sent its head; edit it before \
                 `next.run`, or in a `ResponseFilter`"
            );
        }
    }

    /// Fails if a body that was not in memory has been taken for an empty one.
    #[inline(always)]
    pub(crate) fn check_not_misread(&self) -> Result<(), &'static str> {
        self.request.body_state().check_not_misread()?;
        self.response.body_state().check_not_misread()
    }

    /// Whether the response is all that the handler has left.
    #[inline(always)]
    pub(super) fn has_only_response(&self) -> bool {
        !self.is_detached() && !self.source.is_filled() && self.check_not_misread().is_ok()
    }

    /// See [`ContextMemory::before_response`].
    pub(super) fn before_response(&mut self) {
        self.memory.before_response(&mut self.request, &self.response);
    }

    #[inline(always)]
    pub(crate) fn split(&mut self) -> (&SharedState, &mut Request, &mut Response) {
        (&self.state, &mut self.request, &mut self.response)
    }

    #[inline(always)]
    pub(super) fn split_for_finish(
        &mut self,
    ) -> (&SharedState, (&Request, &Values), &mut Response) {
        (&self.state, (&self.request, &self.values), &mut self.response)
    }

    /// Makes the response the one that will be sent for `result`.
    /// See [`Next::respond`](crate::Next::respond).
    pub(crate) fn answer_failure(&mut self, result: Result) -> Result {
        let state = self.state.borrow();
        // Only a detached function can send a 101, and it says so if that fails.
        if state.exchange.response_has_begun() || (result.is_ok() && self.is_detached()) {
            return result;
        }
        let Some(mut error) = failure::of_result(&state, result, &self.response) else {
            return Ok(());
        };
        failure::answer(&state, &mut error, &self.request, &mut self.response);
        Err(error)
    }

    pub(crate) fn storage(&mut self) -> &mut Vec<FutureStorage> {
        &mut self.storage
    }

    /// Takes up the connection that the state has been given.
    #[inline]
    pub(crate) fn adopt_connection(&mut self) {
        self.connection = self.state.borrow().exchange.connection().duplicate();
    }

    /// [Prefetches](crate::prefetch) what handlers have [left](Self::keep_reusable) for the next request.
    pub(crate) fn prefetch_reusable(&self) {
        for kept in &self.reusable {
            prefetch::<dyn Any>(&**kept);
        }
    }

    #[inline(always)]
    pub(crate) fn is_detached(&self) -> bool {
        self.detached.is_some()
    }

    /// Moves the request to a state of its own.
    pub(crate) fn start_detached(&mut self) -> DetachedRequest {
        let function = self.detached.take().expect("the request was handled as detached");
        let memory = self.memory.detach(&self.response);
        let started = function.start(
            &self.state,
            (&mut self.request, &mut self.values),
            &mut self.response,
            memory,
        );
        self.clear_fully();
        started
    }

    /// Drops what the handler has left to finish the response.
    pub(super) fn drop_sequels(&mut self) {
        self.worker.contain("a detached function's destructor", || drop(self.detached.take()));
        self.worker.contain("a relayed body's destructor", || self.source.clear());
    }

    /// Forgets a request that was answered at once. The next head overwrites all of `request`.
    #[inline(always)]
    pub(super) fn clear(&mut self) {
        if self.values.has_ever_held_any() || !self.memory.is_small(&self.request, &self.response) {
            self.clear_fully();
        } else {
            self.response.reset();
        }
    }

    /// Forgets any request.
    #[inline(never)]
    pub(super) fn clear_fully(&mut self) {
        self.drop_leftovers();
        if let Some(sent) = &mut self.sent_head {
            sent.forget();
        }
        self.response.reset();
        self.memory.release(&self.state, &mut self.request, &mut self.response);
    }

    /// Drops what may run a user's code. Each is gone before its destructor runs, so after a panic
    /// another try gets further.
    fn drop_leftovers(&mut self) {
        while !self.worker.contain("the destructor of a request's value or body", || {
            self.request.body_state_mut().reset();
            self.response.body_state_mut().reset();
            self.source.clear();
            self.values.clear();
        }) {}
    }

    /// Lets go of what should not wait in the pool.
    #[inline]
    pub(crate) fn shrink(&mut self) {
        let max = self.worker.config().max_pooled_buffer_size;
        self.request.release_over(max);
        self.response.release_over(max);
    }
}

/// A context's source. Its room outlasts the request, so that the next need not allocate.
#[derive(Default)]
pub(super) struct SourceSlot {
    pub(super) room: Option<Box<dyn SourceRoom>>,
    /// Counts the sources, so that a response which was put aside is not given a later one's body.
    serial: u32,
    is_filled: bool,
}

impl SourceSlot {
    pub(super) fn is_filled(&self) -> bool {
        self.is_filled
    }

    pub(super) fn holds(&self, serial: u32) -> bool {
        self.is_filled && self.serial == serial
    }

    pub(super) fn fill<R: SourceRoom>(&mut self, source: R) -> u32 {
        let room = self.room.as_deref_mut().and_then(|it| (it as &mut dyn Any).downcast_mut());
        match room {
            Some(room) => *room = source,
            None => self.room = Some(Box::new(source)),
        }
        self.is_filled = true;
        self.serial = self.serial.wrapping_add(1);
        self.serial
    }

    pub(super) fn clear(&mut self) {
        if std::mem::take(&mut self.is_filled)
            && let Some(room) = &mut self.room
        {
            room.vacate();
        }
    }
}

pub(super) enum Job<'a> {
    Pump(&'a mut Sink),
    FinishUpload,
}

/// A [`BodySource`](super::BodySource) in a form that can be a trait object, at no allocation per request.
pub(super) trait SourceRoom: Any {
    fn start<'a>(
        &'a mut self,
        ctx: &'a mut RequestCtx,
        job: Job<'a>,
        storage: FutureStorage,
    ) -> ErasedFuture<'a>;

    fn may_add_trailers(&self) -> bool;

    fn is_uploading(&self) -> bool;

    fn vacate(&mut self);
}

impl Drop for RequestCtx {
    fn drop(&mut self) {
        let Self { request, response, values, .. } = self;
        let left = Leftovers { request: Some(request), response: Some(response), values };
        RequestState::complete_cancelled(&self.state, left);
        self.drop_sequels();
        self.drop_leftovers();
        for kept in self.reusable.drain(..) {
            self.worker.contain("the destructor of a reusable value", || drop(kept));
        }
    }
}

impl fmt::Debug for RequestCtx {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestCtx")
            .field("connection", self.connection())
            .field("request", &self.request)
            .field("response", &self.response)
            .finish_non_exhaustive()
    }
}
