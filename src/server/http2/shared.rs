//! What a busy connection shares with its streams: the endpoint, the bytes, and who waits for them.
//!
//! It is in a `RefCell`, which is never borrowed while a handler runs.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use tokio::io::Interest;
use tokio::time::Instant;

use crate::Headers;
use crate::budget::{Budget, WindowReservation};
use crate::transport::{BufferedIo, Progress, Timer, deadline_after};
use crate::wire::http2::frame::MAX_PAYLOAD;
use crate::wire::http2::{Endpoint, ErrorCode, Event, Fault, Session, StreamKey};

/// What a connection may have unread, and likewise in heads, without drawing on the budget.
const FREE_CAPACITY: u64 = 256 * 1024;
/// The connection's window is kept this far ahead of what is unread, so that a stream which nobody
/// reads does not hold up the others.
const HEADROOM: u64 = 128 * 1024;
/// With less than this, the streams that are being read would only trickle.
const MIN_HEADROOM: u64 = 32 * 1024;

pub(super) struct Shared {
    pub(super) endpoint: Endpoint<Slot>,
    pub(super) io: BufferedIo,
    memory: WindowReservation,
    /// The decoded size of its requests' heads, which can be far more than the client has sent.
    head_bytes: u64,
    /// Covers `head_bytes`.
    head_memory: WindowReservation,
    /// How much of all output has left, and the streams that wait for that to grow.
    flushed: u64,
    flushers: Vec<StreamKey>,
    /// The longest that any of its requests allows a write to stall.
    write_timeout: Duration,
    has_input_ended: bool,
}

/// What the server keeps with a stream.
#[derive(Default)]
pub(super) struct Slot {
    /// Its handles that wait for anything. Any news wakes them all.
    waiters: Vec<Waker>,
    /// Its runner, while that sleeps.
    runner: Option<Waker>,
    read: Stall,
    write: Stall,
    trailers: Headers,
    head_size: u64,
    /// Whether its reader has found nothing to read, and has not read since.
    awaits_body: bool,
}

#[derive(Default)]
struct Stall {
    timer: Timer,
    progress: Progress,
}

impl Slot {
    #[inline]
    pub(super) fn wake_waiters(&mut self) {
        if !self.waiters.is_empty() {
            self.waiters.drain(..).for_each(Waker::wake);
        }
    }

    pub(super) fn wait<T>(&mut self, cx: &mut Context<'_>) -> Poll<T> {
        if !self.waiters.iter().any(|waiter| waiter.will_wake(cx.waker())) {
            self.waiters.push(cx.waker().clone());
        }
        Poll::Pending
    }

    #[inline]
    pub(super) fn set_runner(&mut self, runner: Option<&Waker>) {
        self.runner = runner.cloned();
    }

    #[inline]
    pub(super) fn wake_runner(&mut self) {
        self.runner.take().into_iter().for_each(Waker::wake);
    }

    pub(super) fn trailers(&self) -> &Headers {
        &self.trailers
    }
}

/// For the connection.
impl Shared {
    pub(super) fn new(session: Session, budget: &Arc<Budget>) -> Self {
        Self {
            endpoint: Endpoint::new(session),
            io: BufferedIo::default(),
            memory: WindowReservation::new(budget),
            head_bytes: 0,
            head_memory: WindowReservation::new(budget),
            flushed: 0,
            flushers: Vec::new(),
            write_timeout: Duration::ZERO,
            has_input_ended: false,
        }
    }

    /// Starts on another connection.
    #[inline]
    pub(super) fn begin(&mut self, write_timeout: Duration) {
        (self.write_timeout, self.has_input_ended) = (write_timeout, false);
        self.flushers.clear();
    }

    /// Takes frames from the input, up to the next that the runners have to hear of.
    #[inline]
    pub(super) fn next_event(&mut self) -> Result<Option<Event>, Fault> {
        let mut input = self.io.input();
        let event = self.endpoint.receive(&mut input);
        self.io.consume(self.io.input().len() - input.len());
        if let Ok(Some(Event::Trailers(key))) = event {
            let (section, slot) = self.endpoint.section_for(key);
            slot.trailers.copy_lines(section.fields());
        }
        event
    }

    /// Covers the head that has just opened a stream, or refuses the stream if the budget cannot.
    #[inline]
    pub(super) fn admit(&mut self, key: StreamKey) -> bool {
        let (section, slot) = self.endpoint.section_for(key);
        slot.head_size = (section.fields().0.len() + section.target().len()) as u64;
        let is_first = self.head_bytes == 0;
        self.head_bytes += slot.head_size;
        let is_covered = self.head_memory.try_grow_to(beyond_free(self.head_bytes)) || is_first;
        if !is_covered {
            self.endpoint.cancel(key, ErrorCode::REFUSED_STREAM);
            self.release(key);
        }
        is_covered
    }

    pub(super) fn end_input(&mut self) {
        self.has_input_ended = true;
        self.endpoint.end_input();
    }

    #[inline]
    pub(super) fn has_input_ended(&self) -> bool {
        self.has_input_ended
    }

    /// Wakes the handles of each stream whose state has changed.
    #[inline]
    pub(super) fn wake_changed_streams(&mut self) {
        self.endpoint.take_news(|stream| {
            stream.user.wake_waiters();
            // One that waits for its body's source is not among the waiters.
            if stream.reset().is_some() {
                stream.user.wake_runner();
            }
        });
    }

    /// Draws on the budget for what is unread, and lets the client send as much as that covers.
    #[inline]
    pub(super) fn balance(&mut self) {
        let totals = self.endpoint.totals();
        self.memory.resize(beyond_free(totals.unread + HEADROOM).max(totals.growth));
        self.head_memory.resize(beyond_free(self.head_bytes).min(self.head_memory.bytes()));
        let capacity = FREE_CAPACITY + self.memory.bytes();
        while self.is_overfull(capacity) && self.endpoint.shed_unread(|slot| slot.awaits_body) {}
        self.endpoint.grant(capacity);
    }

    /// Whether unread bodies have to go. They can pass `capacity` on credit that was given when the
    /// budget had more room. Below it, a deadlock is to be avoided: they may be waiting for memory
    /// that is held by a reader, which in turn waits for the window that they fill.
    #[inline]
    fn is_overfull(&self, capacity: u64) -> bool {
        let unread = self.endpoint.totals().unread;
        unread + MIN_HEADROOM > capacity
            && (unread > capacity || self.endpoint.is_any_starved(|slot| slot.awaits_body))
    }

    #[inline]
    pub(super) fn has_output(&self) -> bool {
        self.io.has_output() || self.endpoint.output_len() > 0
    }

    /// Writes what has been queued.
    pub(super) fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.has_output() {
            if !self.io.has_output() {
                self.endpoint.take_output(&mut self.io.output);
            }
            ready!(self.io.poll_flush(cx))?;
            self.flushed = self.endpoint.totals().taken;
            self.flushers.drain(..).for_each(|key| self.endpoint[key].user.wake_waiters());
        }
        Poll::Ready(Ok(()))
    }

    pub(super) fn write_timeout(&self) -> Duration {
        self.write_timeout
    }
}

/// For its streams.
impl Shared {
    /// Frees a stream's place for the next.
    #[inline]
    pub(super) fn release(&mut self, key: StreamKey) {
        let slot = &mut self.endpoint[key].user;
        (slot.runner, slot.awaits_body) = (None, false);
        self.head_bytes -= std::mem::take(&mut slot.head_size);
        slot.waiters.clear();
        slot.read.progress.reset();
        slot.write.progress.reset();
        if !slot.trailers.is_empty() {
            slot.trailers = Headers::new();
        }
        self.endpoint.release(key);
    }

    /// Moves up to `max` bytes of a body to the end of `into`. Its window grows if the budget allows.
    pub(super) fn read(&mut self, key: StreamKey, into: &mut Vec<u8>, max: usize) -> usize {
        let growth = self.endpoint.totals().growth;
        let len = self
            .endpoint
            .read(key, into, max, |extra| self.memory.try_grow_to(growth + u64::from(extra)));
        let stream = &mut self.endpoint[key];
        stream.user.awaits_body = len == 0 && !stream.inbox.has_ended();
        len
    }

    /// For a reader that waits: ready at `deadline`, or else when nothing has come for `timeout`.
    pub(super) fn poll_read_stalled(
        &mut self,
        cx: &mut Context<'_>,
        key: StreamKey,
        (deadline, timeout): (Option<Instant>, Duration),
    ) -> Poll<()> {
        let stream = &mut self.endpoint[key];
        let (Stall { timer, progress }, received) =
            (&mut stream.user.read, stream.inbox.received());
        let deadline =
            deadline.unwrap_or_else(|| deadline_after(progress.since(received), timeout));
        timer.poll_io(cx, None, deadline, (&self.io.stream, Interest::READABLE))
    }

    /// For a writer that waits: ready when whatever holds it up has not moved for `timeout`.
    pub(super) fn poll_write_stalled(
        &mut self,
        cx: &mut Context<'_>,
        key: StreamKey,
        timeout: Duration,
    ) -> Poll<()> {
        self.write_timeout = self.write_timeout.max(timeout);
        let outbox = &self.endpoint[key].outbox;
        let (count, awaited) = match outbox.is_empty() {
            false if outbox.is_window_shut() => (outbox.sent(), Interest::READABLE),
            // In whole frames, or one byte of credit would keep every stream alive.
            false if self.endpoint.is_window_shut() => {
                (self.endpoint.totals().sent / MAX_PAYLOAD as u64, Interest::READABLE)
            }
            _ => (self.io.bytes_written(), Interest::WRITABLE),
        };
        // No credit can come from a client that has shut its side.
        if awaited.is_readable() && self.has_input_ended {
            return Poll::Ready(());
        }
        let Stall { timer, progress } = &mut self.endpoint[key].user.write;
        let deadline = |since| deadline_after(since, timeout);
        progress.poll_stalled(cx, timer, count, (&self.io.stream, awaited), deadline)
    }

    /// Notes that a writer's wait is over, so that the next has its whole time.
    #[inline]
    pub(super) fn end_write_wait(&mut self, key: StreamKey) {
        self.endpoint[key].user.write.progress.reset();
    }

    /// How much output there has been, counting what is still queued.
    pub(super) fn output_mark(&self) -> u64 {
        self.endpoint.totals().taken + self.endpoint.output_len() as u64
    }

    /// Whether the output up to `mark` has left. If not, the stream's waiters are woken when more has.
    pub(super) fn has_flushed(&mut self, key: StreamKey, mark: u64) -> bool {
        let has_flushed = self.flushed >= mark || !self.has_output();
        if !has_flushed && !self.flushers.contains(&key) {
            self.flushers.push(key);
        }
        has_flushed
    }
}

/// What `bytes` draw on the budget. It is in whole steps, so that the budget is seldom asked.
#[inline]
fn beyond_free(bytes: u64) -> u64 {
    bytes.saturating_sub(FREE_CAPACITY).next_multiple_of(FREE_CAPACITY)
}
