//! The state of the request under way: its exchange, and the filters, the record and the pacing
//! around that.
//!
//! The context, the handles that it gives out and the connection's driver share it in a `RefCell`,
//! which is borrowed only within a poll.

use std::cell::{RefCell, RefMut};
use std::fs::File;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::StatusCode;
use tokio::time::Instant;

use super::exchange::{Exchange, Writing};
use super::filter::ResponseFilter;
use super::filter_stack::{FilterStack, Stage};
use super::metering::Metering;
use super::record::{Leftovers, Record};
use crate::budget::{Account, Age, BudgetFull, large_capacity};
use crate::server::core::config::ErrorMapper;
use crate::server::core::error::Error;
use crate::server::core::worker::Worker;
use crate::server::protocol::http1::connection::Http1Connection;
#[cfg(feature = "http2")]
use crate::server::protocol::http2::stream::Http2Stream;
use crate::server::protocol::interface::Delivery;
use crate::transport::{Pipe, poll_later};
use crate::wire::misuse;
use crate::{Headers, Response};

/// The most that filters are given at once, which bounds their time and what they add to the output.
pub(super) const FILTER_SLICE: usize = 64 * 1024;

pub(crate) type SharedState = Rc<RefCell<RequestState>>;

pub(crate) struct RequestState {
    pub(crate) exchange: Exchange,
    worker: Rc<Worker>,
    /// Grows whenever a request ends, so that a handle can tell that its own has.
    generation: u64,
    record: Record,
    filters: Option<Box<FilterStack>>,
    /// Takes the place of the server's, for this request.
    error_mapper: Option<Arc<ErrorMapper>>,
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
    /// A writer waits for room or has given way to other connections, and is going to write more.
    WriterWaits,
}

/// Its life in the pool.
impl RequestState {
    pub(crate) fn new(worker: &Rc<Worker>) -> Self {
        Self::with(Exchange::vacant(worker), worker)
    }

    fn with(exchange: Exchange, worker: &Rc<Worker>) -> Self {
        Self {
            exchange,
            worker: Rc::clone(worker),
            generation: 0,
            record: Record::vacant(worker.clock().now()),
            filters: None,
            error_mapper: None,
            metering: None,
            piece: Vec::new(),
            pace: Pace::Fresh,
        }
    }

    /// For the driver of HTTP/1.
    #[inline(always)]
    pub(crate) fn http1(&mut self) -> &mut Http1Connection {
        self.exchange.protocol().http1()
    }

    /// For the driver of HTTP/2.
    #[cfg(feature = "http2")]
    #[inline(always)]
    pub(crate) fn http2(&mut self) -> &mut Option<Http2Stream> {
        self.exchange.protocol().http2()
    }

    /// Fills `request` from the head that its stream has just decoded, or says why that is refused.
    #[cfg(feature = "http2")]
    #[inline]
    pub(crate) fn receive_stream(
        &mut self,
        request: &mut crate::Request,
    ) -> Result<(), crate::ProtocolError> {
        use super::exchange::Reading;
        use crate::wire::encode::MethodKind;

        let Some(stream) = self.http2() else { return Ok(()) };
        let (method, reading, received) = stream.with_head(|head, has_body| {
            let method = MethodKind::of(head.method());
            if let Some(error) = head.refusal() {
                return (method, Reading::Done, Err(error));
            }
            let reading = Reading::new(has_body, head.expects_continue());
            (method, reading, request.receive_http2(head, has_body))
        });
        self.exchange.begin(method, http::Version::HTTP_2, reading);
        received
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
        if self.error_mapper.is_some() {
            self.drop_error_mapper();
        }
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
        self.exchange.wake_handles();
        if let Some(filters) = &mut self.filters {
            while !self.worker.contain("a filter's destructor", || filters.clear()) {}
        }
    }

    pub(super) fn error_mapper(&self) -> Option<&ErrorMapper> {
        self.error_mapper.as_deref()
    }

    pub(super) fn set_error_mapper(&mut self, mapper: Arc<ErrorMapper>) {
        self.error_mapper = Some(mapper);
    }

    #[cold]
    fn drop_error_mapper(&mut self) {
        self.worker.contain("an error mapper's destructor", || drop(self.error_mapper.take()));
    }

    fn tell_hook(&self, left: Leftovers<'_>, error: Option<&Error>) {
        let is_whole = self.exchange.writing() == Writing::Done;
        let received = self.exchange.bytes_received();
        let connection = self.exchange.connection();
        self.record.tell_hook(&self.worker, connection, left, error, received, is_whole);
    }

    /// Moves the request to a state of its own, which has no buffers. Its handles expire.
    pub(super) fn split_off(&mut self) -> Self {
        self.generation += 1;
        let mut own = Self::with(self.exchange.split_off(), &self.worker);
        own.filters = self.filters.take();
        own.error_mapper = self.error_mapper.take();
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
        state.borrow_mut().exchange.resume();
        let polled = poll(cx);
        if polled.is_pending() {
            state.borrow_mut().suspend(cx);
        }
        polled
    }

    fn suspend(&mut self, cx: &mut Context<'_>) {
        let mut filtered = Ok(());
        // A writer that is going to write more leaves the filters what they hold.
        if self.pace == Pace::WriterWaits {
            self.pace = Pace::Fresh;
        } else {
            filtered = self.flush_filters(cx);
        }
        if let Err(error) = filtered.and(self.exchange.suspend(cx)) {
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
    pub(crate) fn worker(&self) -> &Rc<Worker> {
        &self.worker
    }

    #[inline]
    pub(crate) fn has_default_write_timeout(&self) -> bool {
        self.exchange.limits().write_timeout == self.worker.config().request_limits.write_timeout
    }

    /// Forgets the limits that the last request may have set for itself.
    #[inline(always)]
    pub(crate) fn reset_limits(&mut self) {
        *self.exchange.limits_mut() = self.worker.config().request_limits;
    }

    pub(super) fn record(&self) -> &Record {
        &self.record
    }

    pub(super) fn record_mut(&mut self) -> &mut Record {
        &mut self.record
    }
}

/// The request's body.
impl RequestState {
    /// See [`Exchange::poll_read`].
    #[inline]
    pub(super) fn poll_body(
        &mut self,
        cx: &mut Context<'_>,
        body: &mut Vec<u8>,
        trailers: &mut Headers,
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_turn(cx));
        let deadline = if self.metering.is_some() { self.rate_deadline() } else { None };
        self.exchange.poll_read(cx, body, trailers, deadline)
    }

    /// See [`Exchange::fill_pipe`]. Once the worker's turn is over, it leaves the next read to yield.
    pub(super) fn fill_pipe(&mut self, cx: &mut Context<'_>, pipe: &mut Pipe, max: u64) {
        if self.pace != Pace::Working || !self.worker.clock().should_yield() {
            self.exchange.fill_pipe(cx, pipe, max);
        }
        if pipe.len() > 0 {
            self.pace = Pace::Working;
        }
    }

    /// Yields if reading has gone on for the worker's turn.
    #[inline]
    pub(super) fn poll_turn(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.poll_yield(cx, Pace::Fresh)
    }

    /// See [`Metering::deadline`].
    fn rate_deadline(&mut self) -> Option<Instant> {
        let rate = (self.worker.config().min_read_progress, self.exchange.limits().read_timeout);
        let age = self.age();
        self.metering.as_mut()?.deadline(age, self.exchange.bytes_received(), rate)
    }

    /// The request's account with the memory budget.
    pub(super) fn account(&mut self) -> Account {
        let budget = self.worker.server().budget();
        let age = self.age();
        let metering = self.metering.get_or_insert_with(|| Box::new(Metering::new(budget, age)));
        metering.open(age).with_timeout(self.exchange.limits().read_timeout)
    }

    fn age(&self) -> Age {
        let started = self.record.started();
        let number = self.record.number();
        Age { started, connection: self.exchange.connection().id(), number }
    }

    /// Why the body could not be read, if it could not.
    pub(super) fn body_failure(&self) -> Option<Error> {
        let was_refused = self.was_refused_memory().then(|| BudgetFull.into());
        self.exchange.body_failure().map(Error::from).or(was_refused)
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
    /// Queues all of `response` if that takes no waiting and leaves nothing more to do.
    #[inline(always)]
    pub(super) fn try_queue_whole(&mut self, response: &Response) -> bool {
        let sent = match response.try_body() {
            Some(body) if self.filters().is_none() => self.exchange.try_queue_whole(response, body),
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
        self.exchange.queue_head(response, len, delivery)?;
        self.count_response(response.status());
        Ok(())
    }

    #[inline(always)]
    fn count_response(&mut self, status: StatusCode) {
        self.worker.counters().count_response(status);
        self.record.set_status(status);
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
        self.exchange.check_in_body()?;
        ready!(self.poll_yield(cx, Pace::WriterWaits));
        let room = self.exchange.poll_room(cx);
        if room.is_pending() {
            self.pace = Pace::WriterWaits;
        }
        room
    }

    /// Whether the body can be taken from pipes.
    pub(super) fn can_write_pipes(&mut self) -> bool {
        self.filters().is_none() && self.exchange.can_write_pipes()
    }

    /// Takes all that is in `pipe`, once there is [room](Self::poll_room).
    pub(super) fn write_pipe(&mut self, cx: &mut Context<'_>, pipe: &mut Pipe) -> io::Result<()> {
        self.record.count_sent(pipe.len() as u64);
        self.exchange.write_pipe(cx, pipe)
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
        let written = self.exchange.write(cx, bytes)?;
        self.record.count_sent(written as u64);
        Poll::Ready(Ok(written))
    }

    /// Takes all of `bytes`, however much is waiting.
    pub(super) fn write_all(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> io::Result<()> {
        if self.filters().is_some() {
            return self.filter(cx, bytes, Stage::Chunk);
        }
        self.record.count_sent(bytes.len() as u64);
        self.exchange.write_all(cx, bytes)
    }

    pub(super) fn poll_send_file(
        &mut self,
        cx: &mut Context<'_>,
        part: (&File, u64, u64),
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_room(cx))?;
        if self.filters().is_some() {
            return Poll::Ready(Err(io::ErrorKind::Unsupported.into()));
        }
        let sent = ready!(self.exchange.poll_send_file(cx, part))?;
        self.record.count_sent(sent as u64);
        Poll::Ready(Ok(sent))
    }

    /// Sends the end of the body, unless that has been done.
    pub(super) fn finish(&mut self, cx: &mut Context<'_>, trailers: &Headers) -> io::Result<()> {
        match self.exchange.writing() {
            Writing::Done => return Ok(()),
            Writing::Bodiless => {}
            _ => {
                self.exchange.check_in_body()?;
                self.filter(cx, &[], Stage::Finish)?;
            }
        }
        self.exchange.finish(trailers)
    }

    /// Makes the filters give up what they are holding back.
    pub(super) fn flush_filters(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        if self.filters().is_some_and(|it| it.holds_bytes()) && self.exchange.is_in_body() {
            self.filter(cx, &[], Stage::Flush)?;
        }
        Ok(())
    }

    /// Sends what comes out of the filters, if there are any, when `bytes` go in.
    fn filter(&mut self, cx: &mut Context<'_>, bytes: &[u8], stage: Stage) -> io::Result<()> {
        let Some(filters) = self.filters.as_mut().filter(|it| !it.is_empty()) else {
            return Ok(());
        };
        let filtered = filters.run(bytes, stage).inspect_err(|_| self.exchange.abort())?;
        self.record.count_sent(filtered.len() as u64);
        self.exchange.write_all(cx, filtered)
    }
}

/// A reference to a request's state that expires with the request. The state is reused, so a body reader or
/// writer that is kept too long gets an error, and never another client's bytes.
#[derive(Clone)]
pub(super) struct Handle {
    state: SharedState,
    generation: u64,
}

impl Handle {
    pub(super) fn new(state: &SharedState) -> Self {
        Self { generation: state.borrow().generation, state: Rc::clone(state) }
    }

    pub(super) fn get(&self) -> io::Result<RefMut<'_, RequestState>> {
        self.try_get().ok_or_else(|| misuse("this handle's request is over"))
    }

    pub(super) fn try_get(&self) -> Option<RefMut<'_, RequestState>> {
        self.state.try_borrow_mut().ok().filter(|state| state.generation == self.generation)
    }
}
