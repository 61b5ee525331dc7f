//! The timeout on making no progress, and telling a peer that reads slowly from one that has stopped.
//!
//! A write that waits says little. Linux reports a socket as writable only once a third of its
//! buffer is free, so the kernel is asked how far the peer has got. That too moves in steps: a
//! receiver whose buffer has grown to megabytes reads 0.5 to 2 MiB before it opens its window again,
//! which at 20 KB/s is a silence of up to 100 s. So what a peer has taken earns it time to read that.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::Interest;
use tokio::time::Instant;

use super::stream::Stream;
use super::sys::Backlog;
use super::timer::{Timer, deadline_after};

/// The kernel's clock is coarse, so one delivery can seem later each time it is asked.
const TICK: Duration = Duration::from_millis(20);

/// How much a peer has to read in each timeout, in bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MinRate {
    /// Taking less is no progress.
    pub(crate) progress: u64,
    /// While it takes nothing, it is thought to read this much of what it holds.
    pub(crate) pace: u64,
}

impl Default for MinRate {
    fn default() -> Self {
        Self { progress: 4 * 1024, pace: 128 * 1024 }
    }
}

/// A timeout that restarts whenever a count of bytes grows. Poll it when a read or a write is pending.
#[derive(Default)]
pub(crate) struct StallTimer {
    timer: Timer,
    progress: Progress,
}

impl StallTimer {
    /// Ready once the count of bytes `read` from `stream` has stood still for `timeout`.
    pub(crate) fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        stream: &Stream,
        read: u64,
        timeout: Duration,
    ) -> Poll<()> {
        let deadline = deadline_after(self.progress.since(read), timeout);
        self.poll_read_deadline(cx, stream, deadline)
    }

    /// Ready at `deadline`, however much has been read.
    pub(crate) fn poll_read_deadline(
        &mut self,
        cx: &mut Context<'_>,
        stream: &Stream,
        deadline: Instant,
    ) -> Poll<()> {
        self.timer.poll_io(cx, None, deadline, (stream, Interest::READABLE))
    }

    /// Ready once the count of bytes `written` to `stream` has stood still for `timeout`, and the peer
    /// is not reading at the `rate` either. That is asked for only at a deadline.
    pub(crate) fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        stream: &Stream,
        written: u64,
        timeout: Duration,
        rate: impl Fn() -> MinRate,
    ) -> Poll<()> {
        let deadline = |since| deadline_after(since, timeout);
        let excuse = |progress: &mut Progress| progress.excuse(stream, rate(), 0);
        let awaited = (stream, Interest::WRITABLE);
        self.progress.poll(cx, &mut self.timer, written, awaited, deadline, excuse)
    }

    /// Whether there has been a wait since the last [`Self::reset`].
    #[inline]
    pub(crate) fn has_waited(&self) -> bool {
        self.progress.last.is_some()
    }

    /// Makes the next wait start afresh, even if the count has not moved.
    #[inline]
    pub(crate) fn reset(&mut self) {
        if self.has_waited() {
            self.progress = Progress::default();
        }
    }
}

/// What has moved on a connection, or on one of its streams, for a wait that either direction restarts.
#[derive(Clone, Copy)]
pub(crate) struct Activity<'a> {
    /// It is asked whether the awaited bytes have come after all.
    pub(crate) stream: &'a Stream,
    /// Counts that grow whenever bytes move in, and out.
    pub(crate) read: u64,
    pub(crate) written: u64,
    pub(crate) has_output: bool,
}

impl Activity<'_> {
    /// A count that grows whenever bytes move in either direction.
    pub(crate) fn traffic(&self) -> u64 {
        self.read + self.written
    }

    /// For a caller that waits for input, and for room if there is output: ready at the `deadline`
    /// that follows from when bytes last moved, either way. See [`Progress::excuse`] for the rest.
    pub(crate) fn poll_stalled(
        &self,
        cx: &mut Context<'_>,
        progress: &mut Progress,
        timer: &mut Timer,
        deadline: impl Fn(Instant) -> Instant,
        (rate, awaited): (MinRate, u64),
    ) -> Poll<()> {
        let interest = if self.has_output {
            Interest::READABLE | Interest::WRITABLE
        } else {
            Interest::READABLE
        };
        // Even without output, the peer may still be taking what the kernel holds.
        let excuse = |progress: &mut Progress| progress.excuse(self.stream, rate, awaited);
        progress.poll(cx, timer, self.traffic(), (self.stream, interest), deadline, excuse)
    }
}

/// When a count of bytes last grew. It stands apart from a [`StallTimer`] where the timer is borrowed:
/// a call's progress ends with the call, and the timer stays with the connection.
#[derive(Default)]
pub(crate) struct Progress {
    last: Option<(u64, Instant)>,
    /// Where the peer's TCP window ended when it was last seen to move.
    window_end: u64,
    /// What the peer may have to read before that moves again.
    unread: u64,
}

impl Progress {
    /// The moment at which `count` was first seen. Reads the clock only if that is now.
    pub(crate) fn since(&mut self, count: u64) -> Instant {
        match self.last {
            Some((seen, since)) if seen == count => since,
            _ => self.last.insert((count, Instant::now())).1,
        }
    }

    /// Ready at the `deadline` that follows from when `count` last grew, unless there is an `excuse`.
    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        timer: &mut Timer,
        count: u64,
        awaited: (&Stream, Interest),
        deadline: impl Fn(Instant) -> Instant,
        excuse: impl Fn(&mut Self) -> bool,
    ) -> Poll<()> {
        loop {
            ready!(timer.poll_io(cx, None, deadline(self.since(count)), awaited));
            if !excuse(self) {
                return Poll::Ready(());
            }
        }
    }

    /// For a wait whose time is up: restarts it if the peer is still reading, or may be. False if not.
    ///
    /// With nothing left in the kernel, that holds only for an answer to `awaited` bytes, which the
    /// peer has to read first.
    #[cold]
    pub(crate) fn excuse(&mut self, stream: &Stream, rate: MinRate, awaited: u64) -> bool {
        let Some(((_, since), sending)) = self.last.as_mut().zip(stream.sending()) else {
            return false;
        };
        let now = Instant::now();
        let waited = now.saturating_duration_since(*since);
        let taken = sending.window_end.saturating_sub(self.window_end);
        if taken >= rate.progress {
            self.window_end = sending.window_end;
            self.unread = (self.unread + taken).min(largest_step(sending.window_end));
            if sending.since_delivery + TICK < waited {
                *since = now - sending.since_delivery;
                return true;
            }
        }
        let unread = match sending.backlog {
            Backlog::AwaitsWindow => self.unread,
            Backlog::Empty => self.unread.min(awaited),
            // A peer that is only slow to read still acknowledges.
            Backlog::InFlight | Backlog::Lost => 0,
        };
        if unread <= rate.pace || waited <= TICK {
            return false;
        }
        if awaited > 0 {
            stream.probe_window(waited / 3);
        }
        self.unread = unread - rate.pace;
        *since = now;
        true
    }
}

/// The most that a peer which has taken `total` bytes reads without a sign of it. Linux frees its
/// buffer in pieces of up to 700 KiB, and waits for a sixteenth of it. That grows to 32 MiB at most.
fn largest_step(total: u64) -> u64 {
    (total / 16).clamp(768 << 10, 2 << 20)
}
