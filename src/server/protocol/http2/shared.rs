//! What a busy connection shares with its streams: the endpoint, the bytes, and who waits for them.
//!
//! It is in a `RefCell`, which is never borrowed while a handler runs.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use tokio::time::Instant;

use super::memory::{Holding, Memory};
use crate::Headers;
use crate::budget::Budget;
use crate::server::core::worker::Worker;
use crate::server::protocol::interface::ReadTimeout;
use crate::sync::WakerSet;
use crate::transport::{BufferedIo, StallTimer};
use crate::wire::http2::{
    CALM_SIZE, Endpoint, ErrorCode, Event, Fault, Holdup, Session, StreamKey,
};

pub(crate) struct Shared {
    pub(crate) endpoint: Endpoint<Slot>,
    pub(crate) io: BufferedIo,
    memory: Memory,
    /// How much of all output has left, and the streams that wait for that to grow.
    flushed: u64,
    flushers: Vec<StreamKey>,
    /// The longest that any of its requests allows a write to stall.
    write_timeout: Duration,
    has_input_ended: bool,
}

/// What the server keeps with a stream.
#[derive(Default)]
pub(crate) struct Slot {
    /// Its handles that wait for anything. Any news wakes them all.
    waiters: WakerSet,
    /// Its runner, once that has had to wait. It is woken only by a reset.
    runner: Option<Waker>,
    read_timer: StallTimer,
    write_timer: StallTimer,
    trailers: Headers,
    pub(crate) holding: Holding,
}

impl AsRef<Holding> for Slot {
    fn as_ref(&self) -> &Holding {
        &self.holding
    }
}

impl AsMut<Holding> for Slot {
    fn as_mut(&mut self) -> &mut Holding {
        &mut self.holding
    }
}

impl Slot {
    /// Has the next news of the stream wake the task of `cx`.
    pub(super) fn wait(&mut self, cx: &Context<'_>) {
        self.waiters.register(cx.waker());
    }

    pub(super) fn set_runner(&mut self, runner: &Waker) {
        self.runner.get_or_insert_with(|| runner.clone());
    }

    pub(crate) fn trailers(&self) -> &Headers {
        &self.trailers
    }
}

/// For the connection.
impl Shared {
    pub(crate) fn new(session: Session, budget: &Arc<Budget>) -> Self {
        Self {
            endpoint: Endpoint::new(session),
            io: BufferedIo::default(),
            memory: Memory::new(budget),
            flushed: 0,
            flushers: Vec::new(),
            write_timeout: Duration::ZERO,
            has_input_ended: false,
        }
    }

    /// Starts on another connection.
    #[inline]
    pub(crate) fn begin(&mut self, write_timeout: Duration) {
        self.write_timeout = write_timeout;
        self.has_input_ended = false;
        self.flushers.clear();
    }

    /// Takes frames from the input, up to the next that the runners have to hear of.
    #[inline]
    pub(crate) fn next_event(&mut self) -> Result<Option<Event>, Fault> {
        let mut input = self.io.input();
        let event = self.endpoint.receive(&mut input);
        self.io.consume(self.io.input().len() - input.len());
        if let Ok(Some(Event::Trailers(key))) = event {
            let (section, slot) = self.endpoint.section_for(key);
            slot.trailers.copy_lines(section.fields());
        }
        event
    }

    /// Covers the stream that has just opened. False if the budget cannot.
    #[inline]
    pub(crate) fn admit(&mut self, key: StreamKey) -> bool {
        let (section, slot) = self.endpoint.section_for(key);
        let head_size = section.fields().0.len() + section.target().len();
        self.memory.admit(&mut slot.holding, head_size)
    }

    #[cold]
    pub(crate) fn refuse(&mut self, key: StreamKey) {
        self.endpoint.cancel(key, ErrorCode::REFUSED_STREAM);
        self.release(key);
    }

    pub(crate) fn end_input(&mut self) {
        self.has_input_ended = true;
        self.endpoint.end_input();
    }

    pub(crate) fn has_input_ended(&self) -> bool {
        self.has_input_ended
    }

    /// Wakes the handles of each stream whose state has changed.
    #[inline]
    pub(crate) fn wake_changed_streams(&mut self) {
        self.endpoint.take_news(|stream| {
            stream.user.waiters.wake_all();
            // One that waits for its body's source is not among the waiters.
            if stream.reset().is_some()
                && let Some(runner) = stream.user.runner.take()
            {
                runner.wake();
            }
        });
    }

    /// See [`Memory::balance`].
    #[inline]
    pub(crate) fn balance(&mut self) {
        self.memory.balance(&mut self.endpoint);
    }

    /// Gives back the credit and the memory that are not in use, and resets what has to go. True
    /// if the connection has been calm.
    pub(crate) fn review(&mut self, now: Instant) -> bool {
        // A trim frees places, so no key of a stream that has ended may be left.
        self.flushers.drain(..).for_each(|key| self.endpoint[key].user.waiters.wake_all());
        let is_calm = self.endpoint.review();
        if is_calm {
            // After the last review, only long-lived streams are left.
            self.io.trim(if self.endpoint.reviews().is_unscheduled() { CALM_SIZE } else { 0 });
        }
        self.memory.review(&mut self.endpoint, now);
        is_calm
    }

    /// The bytes that its empty buffers have room for.
    #[inline]
    pub(crate) fn spare_room(&self) -> usize {
        let output = if self.io.has_output() { 0 } else { self.io.output.capacity() };
        self.endpoint.spare_room() + output
    }

    #[cold]
    pub(crate) fn free_spare_room(&mut self) {
        self.endpoint.free_spare_room();
        self.io.release_over(CALM_SIZE);
    }

    #[inline]
    pub(crate) fn has_output(&self) -> bool {
        self.io.has_output() || self.endpoint.output_len() > 0
    }

    /// Writes what has been queued.
    pub(crate) fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.has_output() {
            if !self.io.has_output() {
                self.endpoint.take_output(&mut self.io.output);
            }
            ready!(self.io.poll_flush(cx))?;
            self.flushed = self.endpoint.totals().taken;
            self.flushers.drain(..).for_each(|key| self.endpoint[key].user.waiters.wake_all());
        }
        Poll::Ready(Ok(()))
    }

    pub(crate) fn write_timeout(&self) -> Duration {
        self.write_timeout
    }
}

/// For its streams.
impl Shared {
    /// Frees a stream's place for the next.
    #[inline]
    pub(crate) fn release(&mut self, key: StreamKey) {
        let slot = &mut self.endpoint[key].user;
        slot.runner = None;
        self.memory.release(&mut slot.holding);
        slot.waiters.clear();
        slot.read_timer.reset();
        slot.write_timer.reset();
        if !slot.trailers.is_empty() {
            slot.trailers = Headers::new();
        }
        self.endpoint.release(key);
    }

    /// See [`Memory::read`].
    pub(crate) fn read(&mut self, key: StreamKey, into: &mut Vec<u8>, max: usize) -> usize {
        self.memory.read(&mut self.endpoint, key, into, max)
    }

    /// Takes the front of `bytes`, and says how much.
    #[inline]
    pub(crate) fn write(&mut self, key: StreamKey, bytes: &[u8], is_last: bool) -> usize {
        self.endpoint[key].user.holding.note_write(bytes.len());
        self.endpoint.sender().write(key, bytes, is_last)
    }

    /// Has a reader wait for news. Ready when its time is up.
    pub(super) fn poll_read_timeout(
        &mut self,
        cx: &mut Context<'_>,
        key: StreamKey,
        timeout: ReadTimeout,
    ) -> Poll<()> {
        let stream = &mut self.endpoint[key];
        stream.user.wait(cx);
        timeout.poll(cx, &mut stream.user.read_timer, &self.io.stream, stream.inbox.received())
    }

    /// For a writer that waits: ready when whatever holds it up has not moved for `timeout`.
    pub(crate) fn poll_write_stalled(
        &mut self,
        cx: &mut Context<'_>,
        key: StreamKey,
        timeout: Duration,
        worker: &Worker,
    ) -> Poll<()> {
        self.write_timeout = self.write_timeout.max(timeout);
        self.endpoint[key].user.holding.note_write_wait(timeout);
        loop {
            let holdup = self.endpoint.holdup(key);
            let timer = &mut self.endpoint[key].user.write_timer;
            ready!(match holdup {
                // No credit can come from a client that has shut its side.
                Some(Holdup::Credit(_)) if self.has_input_ended => return Poll::Ready(()),
                Some(Holdup::Credit(sent)) => timer.poll_read(cx, &self.io.stream, sent, timeout),
                Some(Holdup::Output) | None => {
                    let rate = || worker.min_write_rate();
                    timer.poll_write(cx, &self.io.stream, self.io.bytes_written(), timeout, rate)
                }
            });
            if !self.endpoint.excuse_wait(key) {
                return Poll::Ready(());
            }
        }
    }

    /// Notes that a writer's wait is over, so that the next has its whole time.
    #[inline]
    pub(crate) fn end_write_wait(&mut self, key: StreamKey) {
        self.endpoint[key].user.write_timer.reset();
    }

    /// How much output there has been, counting what is still queued.
    pub(crate) fn output_mark(&self) -> u64 {
        self.endpoint.totals().taken + self.endpoint.output_len() as u64
    }

    /// Whether the output up to `mark` has left. If not, the stream's waiters are woken when more has.
    pub(crate) fn has_flushed(&mut self, key: StreamKey, mark: u64) -> bool {
        let has_flushed = self.flushed >= mark || !self.has_output();
        if !has_flushed && !self.flushers.contains(&key) {
            self.flushers.push(key);
        }
        has_flushed
    }
}
