//! A call's deadline, and the timeout on a stream that makes no progress.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::Interest;
use tokio::time::Instant;

use crate::transport::{Activity, Grace, MinRate, Progress, Timer, deadline_after};

/// The time that a call is allowed.
#[derive(Clone, Copy, Debug)]
pub(super) struct TimeLimit {
    pub(super) timeout: Duration,
    /// A moment that nothing outlasts, not even a stream that makes progress.
    pub(super) cutoff: Option<Instant>,
}

impl TimeLimit {
    /// The deadline of a call that begins at `start`.
    #[inline]
    pub(super) fn deadline(&self, start: Instant) -> Instant {
        let end = deadline_after(start, self.timeout);
        self.cutoff.map_or(end, |cutoff| cutoff.min(end))
    }

    /// The same cutoff, with another timeout.
    pub(super) fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub(super) fn at_most(self, timeout: Duration) -> Self {
        self.with_timeout(self.timeout.min(timeout))
    }

    /// Whether the cutoff has passed. No timer tells that to a stream that never has to wait.
    #[inline]
    pub(super) fn is_cut_off(&self) -> bool {
        self.cutoff.is_some_and(|cutoff| cutoff <= Instant::now())
    }
}

/// The deadline of one call, and a clock that is read only when time may have passed.
pub(super) struct Deadline<'a> {
    limit: &'a TimeLimit,
    at: Instant,
    grace: Grace,
    /// The time, unless the call has waited since it was read.
    now: Option<Instant>,
}

impl<'a> Deadline<'a> {
    #[inline]
    pub(super) fn start(limit: &'a TimeLimit) -> Self {
        let now = Instant::now();
        Self { limit, at: limit.deadline(now), grace: Grace::default(), now: Some(now) }
    }

    pub(super) fn limit(&self) -> &'a TimeLimit {
        self.limit
    }

    pub(super) fn at(&self) -> Instant {
        self.at
    }

    #[inline]
    pub(super) fn now(&mut self) -> Instant {
        *self.now.get_or_insert_with(Instant::now)
    }

    #[inline]
    pub(super) fn has_passed(&mut self) -> bool {
        self.now() >= self.at
    }

    /// Notes that time has passed.
    pub(super) fn waited(&mut self) {
        self.now = None;
    }

    /// Waits for `pause`, or until the deadline if that comes first.
    pub(super) async fn pause(&mut self, pause: Duration) {
        if !pause.is_zero() {
            tokio::time::sleep_until(deadline_after(self.now(), pause).min(self.at)).await;
            self.waited();
        }
    }

    /// Gives the call its whole time again.
    pub(super) fn restart(&mut self) {
        self.waited();
        self.at = self.limit.deadline(self.now());
    }

    /// Puts the deadline off if it passed while the thread could not run, so that the call can go
    /// on from what has arrived meanwhile. False if it stays.
    pub(super) fn extend_if_overdue(&mut self) -> bool {
        let is_granted = self.grace.grant(self.at, self.limit.timeout);
        self.at = self.grace.extend(self.at);
        is_granted
    }

    /// Ready once the deadline has passed with nothing to read on `io`.
    #[inline]
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        io: Activity<'_>,
        timer: &mut Timer,
    ) -> Poll<()> {
        loop {
            ready!(timer.poll_io(cx, self.now.take(), self.at, (io.stream, Interest::READABLE)));
            if !self.extend_if_overdue() {
                return Poll::Ready(());
            }
        }
    }
}

/// A timeout that starts anew whenever bytes move on a connection.
#[derive(Default)]
pub(super) struct Stall {
    progress: Progress,
    grace: Grace,
    rate: MinRate,
    /// The length of a request that the server has to read before it answers.
    awaited: u64,
}

impl Stall {
    pub(super) fn new(rate: MinRate) -> Self {
        Self { rate, ..Self::default() }
    }

    /// Says that the wait is for the answer to a request of `len` bytes, or with zero that it is not.
    /// The server may have megabytes of that in its own kernel, unread.
    #[inline]
    pub(super) fn await_answer_to(&mut self, len: u64) {
        self.awaited = len;
    }

    /// Starts the timeout anew if the count of `traffic` has grown.
    pub(super) fn note_traffic(&mut self, traffic: u64) {
        self.progress.since(traffic);
    }

    /// Ready once `limit` has run out, counted from when bytes last moved on `io`.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        io: Activity<'_>,
        timer: &mut Timer,
        limit: TimeLimit,
    ) -> Poll<()> {
        loop {
            let extended = |since| self.grace.extend(limit.deadline(since));
            ready!(io.poll_stalled(
                cx,
                &mut self.progress,
                timer,
                extended,
                (self.rate, self.awaited)
            ));
            let since = self.progress.since(io.traffic());
            let missed = limit.deadline(since);
            if !self.grace.grant(missed, missed.saturating_duration_since(since)) {
                return Poll::Ready(());
            }
        }
    }
}
