//! When to ping the peer, and when to give up on it.
//!
//! A message only sets a flag, so a busy socket reads no clock and touches no timer.
//!
//! A peer cannot answer a ping or a close before it has read all that was sent ahead of it, and
//! megabytes of that may lie in kernels and proxies. So the wait is longer by the time that a slow
//! reader needs for them.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::Interest;
use tokio::time::Instant;

use super::memory::MIN_PROGRESS;
use super::settings::Values;
use crate::transport::{BufferedIo, Stream, Timer, deadline_after};

/// The bytes a second that a slow peer is taken to read.
const MIN_PACE: u64 = 4096;
/// The kernel's clock is coarse.
const TICK: Duration = Duration::from_millis(100);

pub(super) struct Liveness {
    timer: Timer,
    deadline: Instant,
    waits_for: Wait,
    /// When this wait began.
    since: Instant,
    /// Whether the peer has shown life since then.
    has_heard: bool,
    /// The bytes that had been written by then, and how long a slow peer would still read them.
    written: u64,
    lag: Duration,
    unanswered_pings: u32,
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Wait {
    NextPing,
    Answer,
    /// With the bytes that had been `read` when the deadline was last put off for those.
    Close {
        read: u64,
        was_busy: bool,
    },
}

pub(super) enum Due {
    Ping,
    Timeout,
}

impl Liveness {
    pub(super) fn new(settings: &Values) -> Self {
        let now = Instant::now();
        Self {
            timer: Timer::default(),
            deadline: deadline_after(now, settings.ping_interval),
            waits_for: Wait::NextPing,
            since: now,
            has_heard: false,
            written: 0,
            lag: Duration::ZERO,
            unanswered_pings: 0,
        }
    }

    pub(super) fn note_life(&mut self) {
        self.has_heard = true;
    }

    /// The answer to the latest ping shows that the peer has caught up.
    pub(super) fn note_pong(&mut self) {
        self.unanswered_pings = self.unanswered_pings.saturating_sub(1);
        if self.waits_for == Wait::Answer && self.unanswered_pings == 0 {
            self.lag = Duration::ZERO;
        }
    }

    /// Ready when something is due. A side that has stopped listening never times out.
    pub(super) fn poll_open(
        &mut self,
        cx: &mut Context<'_>,
        io: &BufferedIo,
        is_listening: bool,
        settings: &Values,
    ) -> Poll<Due> {
        if self.waits_for == Wait::Answer && self.has_heard {
            self.wait(Wait::NextPing, io, settings);
        }
        loop {
            if is_listening {
                ready!(self.timer.poll_io(
                    cx,
                    None,
                    self.deadline,
                    (&io.stream, Interest::READABLE)
                ));
            } else {
                ready!(self.timer.poll(cx, self.deadline));
            }
            match self.waits_for {
                _ if self.has_heard => self.wait(Wait::NextPing, io, settings),
                Wait::Answer if is_listening => {
                    if !self.allow_for_lag(io, settings.ping_timeout, settings) {
                        return Poll::Ready(Due::Timeout);
                    }
                }
                _ => {
                    self.wait(Wait::Answer, io, settings);
                    self.unanswered_pings = self.unanswered_pings.saturating_add(1);
                    return Poll::Ready(Due::Ping);
                }
            }
        }
    }

    /// Ready once the close timeout has passed since the first call. That is put off for a peer which
    /// is still reading or sending, and up to the function timeout while the function `is_busy`.
    pub(super) fn poll_closing(
        &mut self,
        cx: &mut Context<'_>,
        io: &BufferedIo,
        settings: &Values,
        is_busy: bool,
    ) -> Poll<()> {
        let (mut read, mut was_busy) = match self.waits_for {
            Wait::Close { read, was_busy } => (read, was_busy || is_busy),
            Wait::NextPing | Wait::Answer => {
                self.wait(Wait::Close { read: io.bytes_read(), was_busy: is_busy }, io, settings);
                (io.bytes_read(), is_busy)
            }
        };
        loop {
            self.waits_for = Wait::Close { read, was_busy };
            ready!(self.timer.poll(cx, self.deadline));
            let is_connected = !matches!(io.stream, Stream::Closed);
            if is_connected && self.allow_for_lag(io, settings.close_timeout, settings) {
                continue;
            }
            // The peer's close comes behind whatever it had queued.
            let is_sending = is_connected && io.bytes_read() - read >= MIN_PROGRESS as u64;
            let mut patience = if is_sending { settings.drain_timeout } else { Duration::ZERO };
            // What counts is the whole period, since this moment may fall between two messages.
            if was_busy {
                patience = patience.max(settings.function_timeout);
            }
            let limit = deadline_after(self.since, patience);
            if self.deadline >= limit {
                return Poll::Ready(());
            }
            let period = settings.close_timeout.max(TICK);
            self.deadline = deadline_after(Instant::now(), period).min(limit);
            read = io.bytes_read();
            was_busy = is_busy;
        }
    }

    /// Makes the next [`Self::poll_closing`] count as the first.
    pub(super) fn restart_closing(&mut self) {
        self.waits_for = Wait::NextPing;
    }

    /// Puts the deadline off if the peer may not yet have had `timeout` to answer. False if it has.
    #[cold]
    fn allow_for_lag(&mut self, io: &BufferedIo, timeout: Duration, settings: &Values) -> bool {
        let delivery = io.stream.last_delivery();
        // The kernel does not say what it has delivered, so later messages must not count.
        let is_last = io.bytes_written() - self.written < MIN_PROGRESS as u64;
        let sent = delivery.filter(|_| is_last).map_or(self.since, |at| at.max(self.since));
        let mut later = deadline_after(sent, timeout.saturating_add(self.lag));
        // A peer that has vanished is not waited for as if it were reading.
        if let Some(at) = delivery.filter(|_| io.stream.is_unacknowledged()) {
            later = later.min(deadline_after(at, settings.write_timeout));
        }
        let is_put_off = later > self.deadline + TICK;
        if is_put_off {
            self.deadline = later;
        }
        is_put_off
    }

    fn wait(&mut self, waits_for: Wait, io: &BufferedIo, settings: &Values) {
        let timeout = match waits_for {
            Wait::NextPing => settings.ping_interval,
            Wait::Answer => settings.ping_timeout,
            Wait::Close { .. } => settings.close_timeout,
        };
        let now = Instant::now();
        let fresh = (io.bytes_written() - self.written).saturating_mul(1000) / MIN_PACE;
        let lag = self.lag.saturating_sub(now - self.since) + Duration::from_millis(fresh);
        self.lag = lag.min(settings.drain_timeout);
        self.written = io.bytes_written();
        self.since = now;
        self.deadline = deadline_after(now, timeout);
        self.waits_for = waits_for;
        self.has_heard = false;
    }
}
