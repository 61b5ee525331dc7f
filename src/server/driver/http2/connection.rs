//! An HTTP/2 connection while it is busy. Like a context, this is lent to one after another. An
//! idle one has only its stream, its peer and its session.
//!
//! It works in rounds: read once, run every request that this has begun or woken, and write once.
//!
//! ```text
//! Open ──> Failed ──> Shut          Open ──> Shut, once it has drained
//! ```

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncWrite, Interest};
use tokio::time::Instant;

use super::abandoned::Abandoned;
use super::runners::Runners;
use crate::large_buffers::KeptBuffers;
use crate::server::core::peer::Peer;
use crate::server::core::worker::Worker;
use crate::server::driver::context::ContextPool;
use crate::server::protocol::http2::shared::Shared;
use crate::server::protocol::http2::stream::Http2Stream;
use crate::server::protocol::interface::AfterRequest;
use crate::transport::{BufferedIo, StallTimer, Stream, Timer, deadline_after, poll_later};
use crate::wire::http2::{CALM_SIZE, Closing, ErrorCode, Event, StreamKey};

/// How many rounds it has in a row, however quick they are, before it yields.
const MAX_ROUNDS: usize = 16;
/// Once this much output waits, no more frames are taken from a client.
const MAX_OUTPUT: usize = 256 * 1024;
/// A read of at least this many bytes has probably left more in the socket.
const LONG_READ: usize = 32 * 1024;
/// How much of several bodies is read before their handlers run.
const MAX_GATHERED: usize = 256 * 1024;

pub(crate) struct Http2Connection {
    shared: Rc<RefCell<Shared>>,
    worker: Rc<Worker>,
    peer: Peer,
    runners: Runners,
    /// Since when it has waited for each of the things that have a timeout.
    head_wait: Option<Instant>,
    close_wait: Option<Instant>,
    read_timer: Timer,
    write_timer: StallTimer,
    review_timer: Timer,
    abandoned: Abandoned,
    /// Its empty buffers, which it keeps until it is calm. A page's assets leave most of a megabyte,
    /// so without a bound a crowd could take all memory within those seconds.
    kept: KeptBuffers,
    /// What is to become of it once its last request is over, if its socket is done with.
    after: Option<AfterRequest>,
    stopping: Pin<Box<dyn Future<Output = ()>>>,
    /// The bytes read and written that the counters have been told about.
    counted: (u64, u64),
}

/// Why a round stopped taking frames.
#[derive(Clone, Copy, Eq, PartialEq)]
enum Input {
    WouldBlock,
    MayHaveMore,
    /// It waits for the output to leave.
    OutputFull,
    Ended,
    TurnIsOver,
}

/// Taking a connection in and out.
impl Http2Connection {
    pub(crate) fn vacant(worker: &Rc<Worker>) -> Box<Self> {
        let shared = Shared::new(worker.new_http2_session(), worker.server().budget());
        Box::new(Self {
            shared: Rc::new(RefCell::new(shared)),
            worker: Rc::clone(worker),
            peer: Peer::vacant(worker),
            runners: Runners::new(),
            head_wait: None,
            close_wait: None,
            read_timer: Timer::default(),
            write_timer: StallTimer::default(),
            review_timer: Timer::default(),
            abandoned: Abandoned::new(worker),
            kept: worker.kept_buffers(),
            after: None,
            stopping: Box::pin(worker.stopping()),
            counted: (0, 0),
        })
    }

    /// Takes a connection, with `input` that has been read from it.
    #[inline]
    pub(crate) fn attach(&mut self, stream: &mut Stream, peer: &mut Peer, input: &[u8]) {
        self.swap(stream, peer);
        self.head_wait = None;
        self.close_wait = None;
        self.after = None;
        self.write_timer.reset();
        let mut shared = self.shared.borrow_mut();
        shared.begin(self.worker.config().request_limits.write_timeout);
        shared.io.preload(input);
    }

    /// Gives the connection back. It has no request under way.
    #[inline]
    pub(crate) fn detach(&mut self) -> (Stream, Peer) {
        let mut stream = Stream::Closed;
        let mut peer = Peer::vacant(&self.worker);
        self.detach_to(&mut stream, &mut peer);
        (stream, peer)
    }

    /// Like [`Self::detach`], into a vacant `stream` and `peer`.
    #[inline]
    pub(crate) fn detach_to(&mut self, stream: &mut Stream, peer: &mut Peer) {
        self.swap(stream, peer);
        self.abandoned.note_requests(0);
        self.kept.keep(0);
        let io = &mut self.shared.borrow_mut().io;
        io.clear();
        io.release_over(self.worker.config().max_pooled_buffer_size);
    }

    #[inline]
    fn swap(&mut self, stream: &mut Stream, peer: &mut Peer) {
        let mut shared = self.shared.borrow_mut();
        std::mem::swap(&mut shared.io.stream, stream);
        std::mem::swap(&mut self.peer, peer);
        if let Some(session) = self.peer.http2_session().or(peer.http2_session()) {
            shared.endpoint.swap_session(session);
        }
    }

    /// Lends the stream with its buffers.
    #[inline]
    pub(crate) fn with_io<T>(&self, act: impl FnOnce(&mut BufferedIo) -> T) -> T {
        act(&mut self.shared.borrow_mut().io)
    }

    /// Closes the socket. Its requests learn of that, and go on to their end.
    #[cold]
    pub(crate) fn disconnect(&mut self) {
        let mut shared = self.shared.borrow_mut();
        shared.endpoint.disconnect();
        shared.wake_changed_streams();
        self.after = Some(AfterRequest::Close);
        if shared.io.has_output() {
            shared.io.stream.abort();
        }
        shared.io.clear();
        shared.io.stream = Stream::Closed;
    }

    /// Ends its requests where they stand.
    #[cold]
    pub(crate) fn cancel(&mut self, pool: &ContextPool) {
        self.runners.cancel_all(pool);
        self.shared.borrow_mut().balance();
    }
}

/// Its work.
impl Http2Connection {
    /// Serves the connection until it is idle or over. An idle one may leave up to `output_room`
    /// bytes of output for the caller to write.
    #[inline]
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        pool: &ContextPool,
        output_room: usize,
    ) -> Poll<AfterRequest> {
        {
            let endpoint = &mut self.shared.borrow_mut().endpoint;
            endpoint.resume(self.worker.clock().now().into_std());
            if self.worker.shutdown().has_begun() {
                endpoint.announce_close();
            }
        }
        self.runners.forget_late_wake_ups();
        let polled = self.poll_rounds(cx, pool, output_room);
        self.shared.borrow().io.count_traffic(&mut self.counted, |read, written| {
            self.worker.counters().count_traffic(read, written);
            self.peer.count_written(written);
        });
        polled
    }

    #[inline]
    fn poll_rounds(
        &mut self,
        cx: &mut Context<'_>,
        pool: &ContextPool,
        output_room: usize,
    ) -> Poll<AfterRequest> {
        for _ in 0..MAX_ROUNDS {
            // Before any frame, so that a stream which the client has seen end has left its place.
            let mut input = if self.runners.poll_woken(pool) {
                self.receive(cx, pool)
            } else {
                Input::TurnIsOver
            };
            self.shared.borrow_mut().wake_changed_streams();
            if input != Input::TurnIsOver && !self.runners.poll_woken(pool) {
                input = Input::TurnIsOver;
            }
            self.shared.borrow_mut().balance();

            let is_idle = input == Input::WouldBlock && self.is_quiet();
            if is_idle && self.leave_output(output_room) {
                return Poll::Ready(AfterRequest::KeepAlive);
            }
            let is_flushed = self.poll_send(cx).is_ready();
            self.abandoned.note_requests(self.runners.len());
            // A client that has only shut its side could still read, but nearly all such have left.
            let has_left = self.after.is_some() || self.shared.borrow().has_input_ended();
            if has_left && !self.abandoned.take_all(self.runners.len()) {
                self.cancel(pool);
                continue;
            }
            match self.after {
                Some(after) if self.runners.is_empty() => return Poll::Ready(after),
                None if is_idle && is_flushed => return Poll::Ready(AfterRequest::KeepAlive),
                _ => {}
            }
            let has_work = self.poll_review(cx).is_ready()
                || self.poll_deadlines(cx).is_ready()
                || input == Input::MayHaveMore
                || (is_flushed
                    && self.after.is_none()
                    && (input == Input::OutputFull || self.shared.borrow().has_output()));
            if input == Input::TurnIsOver || self.worker.clock().should_yield() {
                break;
            } else if !has_work && self.runners.sleep(cx.waker()) {
                let mut shared = self.shared.borrow_mut();
                let spare = shared.spare_room();
                if !self.kept.keep(if spare > 4 * CALM_SIZE { spare } else { 0 }) {
                    shared.free_spare_room();
                }
                return Poll::Pending;
            }
        }
        poll_later(cx)
    }

    /// Whether it is open, and in the middle of nothing but perhaps a write.
    #[inline]
    fn is_quiet(&self) -> bool {
        let Shared { endpoint, io, .. } = &*self.shared.borrow();
        self.runners.is_empty()
            && !io.has_input()
            && !endpoint.is_in_block()
            && endpoint.session().closing() == Closing::No
    }

    fn is_input_over(&self) -> bool {
        let shared = self.shared.borrow();
        self.after.is_some()
            || shared.has_input_ended()
            || shared.endpoint.session().closing() == Closing::Closed
    }

    /// Takes the frames that are in hand, and reads more unless that is sure to find nothing.
    #[inline]
    fn receive(&mut self, cx: &mut Context<'_>, pool: &ContextPool) -> Input {
        let mut may_read = true;
        let mut gathered = 0;
        loop {
            if self.is_input_over() {
                return Input::Ended;
            } else if self.shared.borrow().endpoint.output_len() >= MAX_OUTPUT {
                return Input::OutputFull;
            }
            let event = self.shared.borrow_mut().next_event();
            match event {
                Ok(Some(Event::Head(key))) => {
                    if self.abandoned.make_room(self.runners.len())
                        && self.shared.borrow_mut().admit(key)
                    {
                        self.start(key, pool);
                    } else {
                        self.shared.borrow_mut().refuse(key);
                    }
                    if self.worker.clock().should_yield() {
                        return Input::TurnIsOver;
                    }
                }
                // At once, so that a handler which ends with it makes room for the next stream.
                Ok(Some(Event::Reset(key))) => self.runners.poll(key, pool),
                Ok(Some(Event::Malformed(fault))) | Err(fault) => {
                    tracing::debug!(connection = self.peer.info().id(), %fault, "client broke a rule");
                }
                Ok(Some(Event::Interim(_) | Event::Trailers(_) | Event::PingAnswered)) => {}
                Ok(None) if self.shared.borrow().io.stream.awaits_event() && self.is_quiet() => {
                    return Input::WouldBlock;
                }
                Ok(None) if !std::mem::take(&mut may_read) => return Input::MayHaveMore,
                Ok(None) => {
                    let read = self.shared.borrow_mut().io.poll_fill_frames(cx);
                    match read {
                        Poll::Pending => return Input::WouldBlock,
                        // Bodies that share a connection take turns by the frame. After one read each
                        // handler would get a single frame, and a proxy would write each on its own.
                        Poll::Ready(Ok(len @ 1..)) => {
                            gathered += len;
                            may_read = len >= LONG_READ
                                && gathered < MAX_GATHERED
                                && self.runners.len() > 1;
                        }
                        Poll::Ready(Ok(0)) => self.shared.borrow_mut().end_input(),
                        Poll::Ready(Err(_)) => self.disconnect(),
                    }
                }
            }
        }
    }

    #[inline]
    fn start(&mut self, key: StreamKey, pool: &ContextPool) {
        let number = self.peer.begin_request(&self.worker);
        if number >= self.worker.config().max_requests_per_connection {
            self.shared.borrow_mut().endpoint.drain();
        }
        self.head_wait = None;
        let stream =
            Http2Stream::new(&self.shared, key, &self.worker, self.peer.info().duplicate());
        self.runners.start(key, stream, number, pool);
    }

    /// Leaves the output to the driver, if that has offered to write it. Output that has had to
    /// wait stays here, where its timeout is running.
    #[inline]
    fn leave_output(&mut self, room: usize) -> bool {
        let Shared { endpoint, io, .. } = &mut *self.shared.borrow_mut();
        let can_leave =
            endpoint.output_len() <= room && !io.has_output() && io.stream.awaits_event();
        if can_leave {
            endpoint.take_output(&mut io.output);
        }
        can_leave
    }

    /// Writes the output, and shuts the write side behind the last of it. Then the streams that
    /// have waited fill the output again.
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.after.is_some() {
            return Poll::Ready(());
        }
        let mut shared = self.shared.borrow_mut();
        let closing = shared.endpoint.session().closing();
        shared.endpoint.sender().take_turns();
        let mut sent = shared.poll_flush(cx);
        let is_deserted = shared.has_input_ended() && shared.endpoint.are_all_reset();
        let is_over = closing == Closing::Closed
            || (closing == Closing::Draining && (self.runners.is_empty() || is_deserted));
        if is_over && matches!(sent, Poll::Ready(Ok(()))) {
            // While a receipt is awaited, that is left to the lingering close.
            if shared.has_input_ended() || shared.endpoint.session().awaited_receipt().is_none() {
                sent = Pin::new(&mut shared.io.stream).poll_shutdown(cx);
            }
            self.after = sent.is_ready().then_some(if shared.has_input_ended() {
                AfterRequest::Close
            } else {
                AfterRequest::Linger
            });
        }
        shared.endpoint.sender().take_turns();
        shared.wake_changed_streams();
        if sent.is_pending() {
            // A client that has broken a rule is not waited for as long.
            let timeout = match closing {
                Closing::Closed => self.worker.config().linger_timeout,
                _ => shared.write_timeout(),
            };
            let io = &shared.io;
            let rate = || self.worker.min_write_rate();
            ready!(self.write_timer.poll_write(cx, &io.stream, io.bytes_written(), timeout, rate));
        }
        drop(shared);
        if !matches!(sent, Poll::Ready(Ok(()))) {
            self.disconnect();
        }
        Poll::Ready(())
    }

    /// Ready if a review was due, which may have queued something.
    #[inline]
    fn poll_review(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let now = self.worker.clock().now();
        let mut shared = self.shared.borrow_mut();
        let Some(due) = shared.endpoint.reviews().next(now.into_std()) else {
            return Poll::Pending;
        };
        if now < due.into() {
            ready!(self.review_timer.poll_at(cx, Some(now), due.into()));
        }
        if shared.review(now) {
            self.runners.trim();
        }
        Poll::Ready(())
    }

    /// Watches for a shutdown, and keeps the time for a client that has to go on. Ready if that has
    /// queued something.
    fn poll_deadlines(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let config = self.worker.config();
        let now = self.worker.clock().now();
        let mut shared = self.shared.borrow_mut();
        let closing = shared.endpoint.session().closing();
        if closing == Closing::No
            && (self.worker.shutdown().has_begun() || self.stopping.as_mut().poll(cx).is_ready())
        {
            shared.endpoint.announce_close();
            return Poll::Ready(());
        }
        // Requests under way have timeouts of their own, but no frame can pass an unfinished block.
        let awaits_head =
            shared.endpoint.is_in_block() || (self.runners.is_empty() && !shared.has_output());
        let wait = |since: &mut Option<Instant>, timeout: Duration| {
            deadline_after(*since.get_or_insert(now), timeout)
        };
        let deadline = match closing {
            // It takes two round trips, where a request takes half of one.
            Closing::Announced => {
                wait(&mut self.close_wait, config.shutdown_grace.saturating_mul(4))
            }
            Closing::No | Closing::Draining if awaits_head => {
                wait(&mut self.head_wait, config.head_timeout)
            }
            _ => {
                self.head_wait = None;
                return Poll::Pending;
            }
        };
        ready!(self.read_timer.poll_io(
            cx,
            None,
            deadline,
            (&shared.io.stream, Interest::READABLE)
        ));
        match closing {
            Closing::Announced => shared.endpoint.drain(),
            _ => shared.endpoint.fail(
                ErrorCode::PROTOCOL_ERROR.because("a frame or a head did not arrive in time"),
            ),
        }
        Poll::Ready(())
    }
}
