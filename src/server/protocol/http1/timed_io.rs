//! A busy connection's bytes: its stream and buffers, and the timeouts on them.
//!
//! Nothing here knows how far a request or a response has come.

use std::io;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use crate::server::core::stats::Counters;
use crate::server::core::worker::Worker;
use crate::server::protocol::interface::{ReadTimeout, write_timed_out};
use crate::transport::{BufferedIo, StallTimer};

#[derive(Default)]
pub(crate) struct TimedIo {
    buffered: BufferedIo,
    read_timer: StallTimer,
    write_timer: StallTimer,
    /// Counts the writes that were finished, which is progress however short they were.
    writes: u64,
    /// Whether a part of a body has been read since the last [look for a close](Self::poll_closed).
    has_reader: bool,
    /// Why the stream was closed in the middle of a request.
    broken: Option<io::ErrorKind>,
    /// The bytes read and written that the counters have been told about.
    counted: (u64, u64),
    /// How much output the driver offers to write itself, if the connection then goes idle.
    output_room: usize,
}

/// The connection as a whole.
impl TimedIo {
    pub(crate) fn buffered(&self) -> &BufferedIo {
        &self.buffered
    }

    pub(crate) fn buffered_mut(&mut self) -> &mut BufferedIo {
        &mut self.buffered
    }

    /// Gets ready for another connection, keeping buffers of up to `max` bytes.
    #[inline]
    pub(crate) fn reset(&mut self, max: usize) {
        self.buffered.clear();
        self.buffered.release_over(max);
        self.read_timer.reset();
        self.write_timer.reset();
        self.has_reader = false;
        self.broken = None;
    }

    /// Moves the stream and the bytes in flight to a new value, which has no room to spare.
    pub(crate) fn take_compact(&mut self) -> Self {
        Self { buffered: self.buffered.take_compact(), broken: self.broken, ..Self::default() }
    }

    /// Adds the bytes that have moved since the last call to `counters`, and returns those written.
    #[inline]
    pub(crate) fn count_traffic(&mut self, counters: &Counters) -> u64 {
        let written = self.buffered.bytes_written() - self.counted.1;
        self.buffered.count_traffic(&mut self.counted, |read, written| {
            counters.count_traffic(read, written)
        });
        written
    }

    /// Fails if the stream has been [closed](Self::close).
    #[inline]
    pub(crate) fn check(&self) -> io::Result<()> {
        self.broken.map_or(Ok(()), |kind| Err(kind.into()))
    }

    #[inline]
    pub(crate) fn is_broken(&self) -> bool {
        self.broken.is_some()
    }

    /// Closes the stream now. It is reset if `reset` says so, or if output is lost by this.
    #[cold]
    pub(crate) fn close(&mut self, cause: io::ErrorKind, reset: bool) {
        self.broken.get_or_insert(cause);
        if reset || self.buffered.has_output() {
            self.buffered.stream.abort();
        }
        self.buffered.stream = Default::default();
    }
}

/// Reading.
impl TimedIo {
    /// For a read that is pending: ready when its time is up.
    pub(crate) fn poll_read_timeout(
        &mut self,
        cx: &mut Context<'_>,
        timeout: ReadTimeout,
    ) -> Poll<()> {
        timeout.poll(cx, &mut self.read_timer, &self.buffered.stream, self.buffered.bytes_read())
    }

    /// Notes that a piece of a body has been read, and whether its reader `has_more` to come back for.
    #[inline]
    pub(crate) fn note_piece(&mut self, has_more: bool) {
        self.has_reader = has_more;
    }

    /// Ready when the client has closed its side. What it sends meanwhile is kept, up to
    /// `max_input` bytes. Beyond that it is no longer watched.
    pub(crate) fn poll_closed(
        &mut self,
        cx: &mut Context<'_>,
        max_input: usize,
    ) -> Poll<io::Result<()>> {
        if self.is_broken() {
            return Poll::Ready(Ok(()));
        }
        // A reader takes large pieces straight to where they are wanted, and meets a close itself. So
        // it goes first, and this reads only if that has not come back by the next look.
        if self.has_reader && !self.buffered.stream.awaits_event() {
            self.has_reader = false;
            cx.waker().wake_by_ref();
        } else if self.buffered.input().len() < max_input {
            if ready!(self.buffered.poll_fill_ahead(cx, max_input))? == 0 {
                return Poll::Ready(Ok(()));
            }
            // Look again, and let a body reader find the new bytes.
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }
}

/// Writing.
impl TimedIo {
    #[inline]
    pub(crate) fn set_output_room(&mut self, bytes: usize) {
        self.output_room = bytes;
    }

    /// Whether all that is left to do is a write that the driver has offered to make. Output that
    /// has had to wait stays here, where its timeout is running.
    #[inline]
    pub(crate) fn can_leave_output_to_driver(&self) -> bool {
        let io = &self.buffered;
        !io.has_input()
            && io.stream.awaits_event()
            && !self.write_timer.has_waited()
            && io.unwritten().len() <= self.output_room
    }

    /// Polls `write`, which fails once the client has taken too little for `timeout`.
    #[inline]
    pub(crate) fn poll_write<T>(
        &mut self,
        cx: &mut Context<'_>,
        worker: &Worker,
        timeout: Duration,
        write: impl FnOnce(&mut BufferedIo, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        self.check()?;
        match write(&mut self.buffered, cx) {
            Poll::Pending => self.poll_write_stalled(cx, worker, timeout).map(Err),
            written => {
                self.writes += 1;
                written
            }
        }
    }

    #[cold]
    fn poll_write_stalled(
        &mut self,
        cx: &mut Context<'_>,
        worker: &Worker,
        timeout: Duration,
    ) -> Poll<io::Error> {
        // Counted in steps, or a few bytes now and then would keep a response in memory for ever.
        let steps = self.buffered.bytes_written() / worker.config().min_write_rate.progress;
        let count = steps + self.writes;
        let rate = || worker.min_write_rate();
        ready!(self.write_timer.poll_write(cx, &self.buffered.stream, count, timeout, rate));
        Poll::Ready(write_timed_out())
    }
}
