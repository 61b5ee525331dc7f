//! The state of the request under way: its limits, its filters, its record and its connection.
//!
//! The context, the handles that it gives out and the connection's driver share it in a `RefCell`,
//! which is borrowed only within a poll.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use http::StatusCode;
use tokio::time::Instant;

use super::filter::ResponseFilter;
use super::filter_stack::{FilterStack, Stage};
use super::metering::Metering;
use super::record::{Leftovers, Record};
use crate::budget::{Account, Age, BudgetFull, large_capacity};
use crate::message::Known;
use crate::server::core::config::RequestLimits;
use crate::server::core::error::Error;
use crate::server::core::hooks::ConnectionInfo;
use crate::server::core::worker::Worker;
use crate::server::protocol::Protocol;
use crate::server::protocol::http1::connection::Http1Connection;
#[cfg(feature = "http2")]
use crate::server::protocol::http2::stream::Http2Stream;
use crate::server::protocol::progress::{Declined, Delivery, ResponseProgress, body_has_ended};
use crate::transport::{Pipe, misuse, poll_later};
use crate::wire::is_token;
use crate::{Headers, Response, Upgraded};

/// The most that filters are given at once, which bounds their time and what they add to the output.
pub(super) const FILTER_SLICE: usize = 64 * 1024;

pub(crate) type SharedState = Rc<RefCell<RequestState>>;

pub(crate) struct RequestState {
    protocol: Protocol,
    worker: Rc<Worker>,
    /// Grows whenever a request ends, so that a handle can tell that its own has.
    generation: u64,
    limits: RequestLimits,
    record: Record,
    filters: Option<Box<FilterStack>>,
    metering: Option<Box<Metering>>,
    /// A body reader's buffer, between readers.
    piece: Vec<u8>,
    pace: Pace,
}

/// Keeps a handler that never has to wait for its client from holding the worker.
#[derive(Clone, Copy, Eq, PartialEq)]
enum Pace {
    /// The next read or write goes ahead whatever the time, so that there is always progress.
    Fresh,
    Working,
    /// A writer has just given way to other connections, and is going to write more.
    WriterYielded,
}

/// Its life in the pool.
impl RequestState {
    pub(crate) fn new(worker: &Rc<Worker>) -> Self {
        Self::with(Protocol::new(Http1Connection::vacant(worker)), worker)
    }

    fn with(protocol: Protocol, worker: &Rc<Worker>) -> Self {
        Self {
            protocol,
            worker: Rc::clone(worker),
            generation: 0,
            limits: worker.config().request_limits,
            record: Record::vacant(worker.clock().now()),
            filters: None,
            metering: None,
            piece: Vec::new(),
            pace: Pace::Fresh,
        }
    }

    /// The connection, for the code that speaks its protocol.
    #[inline(always)]
    pub(crate) fn http1(&mut self) -> &mut Http1Connection {
        &mut self.protocol.http1
    }

    /// The stream, if the request has come over HTTP/2.
    #[cfg(feature = "http2")]
    #[inline(always)]
    pub(crate) fn http2(&mut self) -> Option<&mut Http2Stream> {
        self.protocol.http2.as_mut()
    }

    /// Starts on the request of `stream`, which has `number` on its connection.
    #[cfg(feature = "http2")]
    #[inline]
    pub(crate) fn begin_stream(&mut self, stream: Http2Stream, number: u64) {
        self.protocol.http2 = Some(stream);
        self.begin(number);
    }

    /// Gives up the stream of a request that is over.
    #[cfg(feature = "http2")]
    #[inline]
    pub(crate) fn end_stream(&mut self) -> Option<Http2Stream> {
        self.protocol.http2.take()
    }

    /// Starts on the request with `number` on its connection.
    #[inline(always)]
    pub(crate) fn begin(&mut self, number: u64) {
        self.worker.counters().requests.add(1);
        self.reset_limits();
        self.record.begin(number, self.worker.clock().now());
        self.pace = Pace::Fresh;
    }

    /// Ends the request and tells the completion hook, unless that has been done.
    #[inline(always)]
    pub(super) fn complete(&mut self, left: Leftovers<'_>, error: Option<&Error>) {
        if self.record.complete() {
            self.expire_handles();
            if self.worker.config().on_complete.is_some() {
                self.tell_hook(left, error);
            }
        }
    }

    /// Completes a request that is being dropped before its end, as by a forced shutdown.
    pub(super) fn complete_cancelled(state: &SharedState, left: Leftovers<'_>) {
        if let Ok(mut state) = state.try_borrow_mut() {
            state.complete(left, None);
        }
    }

    /// Makes the request's handles fail from now on, and drops its filters.
    #[inline(always)]
    pub(super) fn expire_handles(&mut self) {
        self.generation += 1;
        self.protocol.wake_handles();
        if let Some(filters) = &mut self.filters {
            while !self.worker.contain("a filter's destructor", || filters.clear()) {}
        }
    }

    fn tell_hook(&self, left: Leftovers<'_>, error: Option<&Error>) {
        let is_whole = self.progress() == ResponseProgress::Whole;
        self.record.tell_hook(&self.worker, self.connection(), left, error, is_whole);
    }

    /// Moves the request to a state of its own, which has no buffers. Its handles expire.
    pub(super) fn split_off(&mut self) -> Self {
        self.protocol.wake_handles();
        self.generation += 1;
        let mut own = Self::with(self.protocol.split_off(), &self.worker);
        own.limits = self.limits;
        own.filters = self.filters.take();
        std::mem::swap(&mut own.record, &mut self.record);
        own
    }

    /// Frees each of its own buffers that has room for more than `max` bytes.
    #[inline]
    pub(crate) fn release_over(&mut self, max: usize) {
        if self.piece.capacity() > max {
            self.piece = Vec::new();
        }
        if let Some(filters) = &mut self.filters {
            filters.release_over(max);
        }
    }

    /// The room in those of its own buffers that are large.
    pub(super) fn large_capacity(&self) -> usize {
        large_capacity(&self.piece) + self.filters.as_ref().map_or(0, |it| it.large_capacity())
    }

    /// Calls `poll` for a driver. If that is pending, what has been written is sent meanwhile.
    #[inline]
    pub(crate) fn drive<T>(
        state: &SharedState,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        state.borrow_mut().protocol.resume();
        let polled = poll(cx);
        let mut state = state.borrow_mut();
        if polled.is_pending() {
            state.suspend(cx);
        }
        state.protocol.count_traffic();
        polled
    }

    fn suspend(&mut self, cx: &mut Context<'_>) {
        // A writer that is going to write more leaves the filters what they hold.
        let will_write = self.pace == Pace::WriterYielded || self.protocol.has_waiting_writer();
        if self.pace == Pace::WriterYielded {
            self.pace = Pace::Fresh;
        }
        let filtered = if will_write { Ok(()) } else { self.flush_filters(cx) };
        if let Err(error) = filtered.and(self.protocol.suspend(cx, self.limits.write_timeout)) {
            self.record.note_failure(error);
        }
    }

    /// Yields if this request has worked since it last did, and the worker's turn is over.
    #[inline]
    fn poll_yield(&mut self, cx: &mut Context<'_>, after_yield: Pace) -> Poll<()> {
        if self.pace == Pace::Working && self.worker.clock().should_yield() {
            self.pace = after_yield;
            return poll_later(cx);
        }
        self.pace = Pace::Working;
        Poll::Ready(())
    }
}

/// Facts and settings.
impl RequestState {
    #[inline]
    pub(crate) fn worker(&self) -> &Rc<Worker> {
        &self.worker
    }

    #[inline]
    pub(super) fn generation(&self) -> u64 {
        self.generation
    }

    #[inline]
    pub(crate) fn limits(&self) -> &RequestLimits {
        &self.limits
    }

    #[inline]
    pub(crate) fn has_default_write_timeout(&self) -> bool {
        self.limits.write_timeout == self.worker.config().request_limits.write_timeout
    }

    /// Forgets the limits that the last request may have set for itself.
    #[inline(always)]
    pub(crate) fn reset_limits(&mut self) {
        self.limits = self.worker.config().request_limits;
    }

    pub(super) fn limits_mut(&mut self) -> &mut RequestLimits {
        &mut self.limits
    }

    #[inline]
    pub(super) fn connection(&self) -> &ConnectionInfo {
        self.protocol.info()
    }

    pub(super) fn is_client_reachable(&self) -> bool {
        self.protocol.check().is_ok()
    }

    pub(super) fn record(&self) -> &Record {
        &self.record
    }

    #[inline]
    pub(super) fn record_mut(&mut self) -> &mut Record {
        &mut self.record
    }

    /// The socket's own address, which this asks the kernel for.
    pub(super) fn socket_addr(&self) -> Option<SocketAddr> {
        self.protocol.socket_addr()
    }

    /// Fails if the client can no longer be reached.
    #[inline]
    pub(crate) fn check_connection(&self) -> io::Result<()> {
        self.protocol.check()
    }

    /// Ready when the client has gone. True if it may have only shut its side, and still be listening.
    #[inline]
    pub(super) fn poll_client_left(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        self.protocol.poll_closed(cx).map(|is_reset| !is_reset && self.protocol.check().is_ok())
    }

    /// Drops the connection now, in a way that cannot pass for the end of a body.
    #[cold]
    pub(crate) fn disconnect(&mut self) {
        self.protocol.disconnect(io::ErrorKind::ConnectionAborted);
    }

    pub(super) fn close_after_response(&mut self) {
        self.protocol.close_after_response();
    }
}

/// The request's body.
impl RequestState {
    /// See [`Protocol::poll_body`].
    #[inline]
    pub(super) fn poll_body(
        &mut self,
        cx: &mut Context<'_>,
        body: &mut Vec<u8>,
        trailers: &mut Headers,
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_turn(cx));
        let deadline = if self.metering.is_some() { self.rate_deadline() } else { None };
        let read = ready!(self.protocol.poll_body(cx, (body, trailers), &self.limits, deadline))?;
        self.record.count_received(read as u64);
        Poll::Ready(Ok(read))
    }

    /// Yields if reading has gone on for the worker's turn.
    #[inline]
    pub(super) fn poll_turn(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.poll_yield(cx, Pace::Fresh)
    }

    /// See [`Metering::deadline`].
    fn rate_deadline(&mut self) -> Option<Instant> {
        let rate = (self.worker.config().min_read_progress, self.limits.read_timeout);
        let age = self.age();
        self.metering.as_mut()?.deadline(age, self.record.bytes_received(), rate)
    }

    /// See [`Protocol::body_left`].
    #[inline]
    pub(super) fn body_left(&self) -> Option<u64> {
        self.protocol.body_left()
    }

    /// The request's account with the memory budget.
    pub(super) fn account(&mut self) -> Account {
        let (budget, age) = (self.worker.server().budget(), self.age());
        let metering = self.metering.get_or_insert_with(|| Box::new(Metering::new(budget, age)));
        metering.open(age).with_timeout(self.limits.read_timeout)
    }

    fn age(&self) -> Age {
        let (started, number) = (self.record.started(), self.record.number());
        Age { started, connection: self.connection().id(), number }
    }

    pub(super) fn awaits_continue(&self) -> bool {
        self.protocol.awaits_continue()
    }

    pub(super) fn queue_continue(&mut self) -> io::Result<()> {
        self.protocol.queue_continue(self.limits.max_body_size)
    }

    pub(super) fn body_is_broken(&self) -> bool {
        self.protocol.body_failure().is_some()
    }

    /// Why the body could not be read, if it could not.
    pub(super) fn body_failure(&self) -> Option<Error> {
        let was_refused = self.was_refused_memory().then(|| BudgetFull.into());
        self.protocol.body_failure().map(Error::from).or(was_refused)
    }

    pub(super) fn was_refused_memory(&self) -> bool {
        self.metering.as_ref().is_some_and(|it| it.was_refused(self.age()))
    }

    /// Trades the buffer that is kept for a body reader.
    pub(super) fn replace_piece(&mut self, piece: Vec<u8>) -> Vec<u8> {
        std::mem::replace(&mut self.piece, piece)
    }
}

/// The response's head.
impl RequestState {
    #[inline]
    pub(super) fn progress(&self) -> ResponseProgress {
        self.protocol.progress()
    }

    pub(super) fn response_has_begun(&self) -> bool {
        self.progress() != ResponseProgress::Unsent
    }

    /// Whether what is left of the response can still reach the client.
    pub(super) fn can_send(&self) -> bool {
        self.progress() != ResponseProgress::Aborted && self.check_connection().is_ok()
    }

    pub(super) fn check_unsent(&self) -> io::Result<()> {
        self.check_connection()?;
        if self.response_has_begun() {
            Err(misuse("the response has already begun"))
        } else {
            Ok(())
        }
    }

    pub(super) fn answers_head(&self) -> bool {
        self.protocol.answers_head()
    }

    /// Queues `103 Early Hints` with the `Link` fields of `headers`, if it has any (RFC 8297).
    pub(super) fn queue_early_hints(&mut self, headers: &Headers) -> io::Result<()> {
        self.check_unsent()?;
        if headers.contains("link") {
            let is_link = |name: &[u8]| name.eq_ignore_ascii_case(b"link");
            self.protocol.queue_interim(StatusCode::EARLY_HINTS, headers, is_link);
        }
        Ok(())
    }

    /// Queues a 1xx response whose `headers` have none of a connection's own among them.
    pub(super) fn queue_interim(
        &mut self,
        status: StatusCode,
        headers: &Headers,
    ) -> io::Result<()> {
        let is_sent = |name: &[u8]| is_token(name) && !Known::of(name).has(Known::FRAMING);
        self.check_unsent().map(|()| self.protocol.queue_interim(status, headers, is_sent))
    }

    /// Queues all of `response` if that takes no waiting and leaves nothing more to do.
    #[inline(always)]
    pub(super) fn try_queue_whole(&mut self, response: &Response) -> bool {
        let sent = match response.try_body() {
            Some(body) if self.filters().is_none() => {
                self.protocol.try_queue_whole(response, body, &self.limits)
            }
            _ => None,
        };
        let Some(sent) = sent else { return false };
        self.count_response(response.status());
        self.record.count_sent(sent);
        true
    }

    /// Queues the head of a response whose body has `len` bytes, if that is known.
    pub(super) fn queue_head(
        &mut self,
        response: &Response,
        len: Option<u64>,
        delivery: Delivery,
    ) -> io::Result<()> {
        self.protocol.queue_head(response, len, delivery, &self.limits).map_err(misuse)?;
        self.count_response(response.status());
        Ok(())
    }

    #[inline(always)]
    fn count_response(&mut self, status: StatusCode) {
        self.worker.counters().count_response(status);
        self.record.set_status(status);
    }

    pub(super) fn check_upgrade(&self) -> io::Result<()> {
        self.check_unsent().and_then(|()| self.protocol.check_upgrade())
    }

    /// Takes the connection. The output has been flushed.
    pub(super) fn upgrade(&mut self) -> io::Result<Upgraded> {
        self.protocol.upgrade()
    }
}

/// The response's body.
impl RequestState {
    pub(super) fn add_filter(&mut self, filter: impl ResponseFilter) {
        self.filters.get_or_insert_default().push(filter);
    }

    /// Takes back the filter of type `F` that was added last.
    pub(super) fn remove_filter<F: ResponseFilter>(&mut self) {
        if let Some(filters) = &mut self.filters {
            filters.remove_last::<F>();
        }
    }

    /// The filters, if there are any.
    #[inline]
    pub(super) fn filters(&mut self) -> Option<&mut FilterStack> {
        self.filters.as_deref_mut().filter(|filters| !filters.is_empty())
    }

    /// Ready when more of the body may be written.
    #[inline]
    pub(super) fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.check_in_body()?;
        ready!(self.poll_yield(cx, Pace::WriterYielded));
        ready!(self.protocol.poll_ready(cx, self.limits.write_timeout))?;
        self.protocol.wake_driver();
        Poll::Ready(Ok(()))
    }

    /// Whether the body can be taken from pipes. Under a stream, the HTTP/1 connection is vacant.
    pub(super) fn can_write_pipes(&mut self) -> bool {
        self.filters().is_none() && self.protocol.http1.can_write_pipes()
    }

    /// Takes all that is in `pipe`, once there is [room](Self::poll_room).
    pub(super) fn write_pipe(&mut self, cx: &mut Context<'_>, pipe: &mut Pipe) -> io::Result<()> {
        self.record.count_sent(pipe.len() as u64);
        self.protocol.http1.write_pipe(cx, pipe)
    }

    /// Takes the front of `bytes`, through the filters.
    pub(super) fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_room(cx))?;
        if self.filters().is_some() {
            let bytes = &bytes[..bytes.len().min(FILTER_SLICE)];
            return Poll::Ready(self.filter(cx, bytes, Stage::Chunk).map(|()| bytes.len()));
        }
        let written = self.protocol.write(cx, bytes)?;
        self.record.count_sent(written as u64);
        Poll::Ready(Ok(written))
    }

    /// Takes all of `bytes`, however much is waiting.
    pub(super) fn write_all(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> io::Result<()> {
        if self.filters().is_some() {
            return self.filter(cx, bytes, Stage::Chunk);
        }
        self.record.count_sent(bytes.len() as u64);
        self.protocol.write_all(cx, bytes)
    }

    pub(super) fn poll_send_file(
        &mut self,
        cx: &mut Context<'_>,
        part: (&File, u64, u64),
    ) -> Poll<io::Result<usize>> {
        self.check_in_body()?;
        if self.filters().is_some() {
            return Poll::Ready(Err(io::ErrorKind::Unsupported.into()));
        }
        let sent = ready!(self.protocol.poll_send_file(cx, part, self.limits.write_timeout))?;
        self.record.count_sent(sent as u64);
        Poll::Ready(Ok(sent))
    }

    /// Sends the end of the body, unless that has been done.
    pub(super) fn finish(&mut self, cx: &mut Context<'_>, trailers: &Headers) -> io::Result<()> {
        match self.progress() {
            ResponseProgress::Whole => return Ok(()),
            ResponseProgress::Bodiless => {}
            _ => self.check_in_body().and_then(|()| self.filter(cx, &[], Stage::Finish))?,
        }
        self.protocol.wake_driver();
        self.protocol.finish(trailers)
    }

    /// Gives up on the rest of the response.
    pub(super) fn abort(&mut self) {
        self.protocol.abort();
    }

    /// Makes the filters give up what they are holding back.
    pub(super) fn flush_filters(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        match self.filters().is_some_and(|filters| filters.holds_bytes()) {
            true if self.progress() == ResponseProgress::InBody => {
                self.filter(cx, &[], Stage::Flush)
            }
            _ => Ok(()),
        }
    }

    /// Hands all output to the operating system, under the write timeout.
    #[inline]
    pub(crate) fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.protocol.poll_flush(cx, self.limits.write_timeout)
    }

    fn check_in_body(&self) -> io::Result<()> {
        self.check_connection()?;
        match self.progress() {
            ResponseProgress::InBody => Ok(()),
            // This ends the handler's work, which for an endless stream nothing else would.
            ResponseProgress::Bodiless => Err(Declined::error()),
            _ => Err(body_has_ended()),
        }
    }

    /// Sends what comes out of the filters, if there are any, when `bytes` go in.
    fn filter(&mut self, cx: &mut Context<'_>, bytes: &[u8], stage: Stage) -> io::Result<()> {
        let Some(filters) = self.filters.as_mut().filter(|it| !it.is_empty()) else {
            return Ok(());
        };
        let filtered = filters.run(bytes, stage).inspect_err(|_| self.protocol.abort())?;
        self.record.count_sent(filtered.len() as u64);
        self.protocol.write_all(cx, filtered)
    }
}
