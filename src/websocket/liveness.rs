//! When to ping the peer, and when to give up on it.
//!
//! A message only sets a flag, so a busy socket reads no clock and touches no timer.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::Interest;
use tokio::time::Instant;

use super::settings::Values;
use crate::transport::{Stream, Timer, deadline_after};

pub(super) struct Liveness {
    timer: Timer,
    deadline: Instant,
    waits_for: Wait,
    /// Whether the peer has shown life since the deadline was set.
    has_heard: bool,
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Wait {
    NextPing,
    Answer,
    /// A busy function is waited for until `limit`.
    Close {
        limit: Instant,
        was_busy: bool,
    },
}

pub(super) enum Due {
    Ping,
    Timeout,
}

impl Liveness {
    pub(super) fn new(settings: &Values) -> Self {
        let deadline = deadline_after(Instant::now(), settings.ping_interval);
        Self { timer: Timer::default(), deadline, waits_for: Wait::NextPing, has_heard: false }
    }

    #[inline]
    pub(super) fn note_life(&mut self) {
        self.has_heard = true;
    }

    /// Ready when something is due. A side that has stopped reading passes no `stream`, and then
    /// never times out.
    #[inline]
    pub(super) fn poll_open(
        &mut self,
        cx: &mut Context<'_>,
        stream: Option<&Stream>,
        settings: &Values,
    ) -> Poll<Due> {
        if self.waits_for == Wait::Answer && self.has_heard {
            self.wait(Wait::NextPing, settings);
        }
        loop {
            ready!(match stream {
                Some(stream) =>
                    self.timer.poll_io(cx, None, self.deadline, (stream, Interest::READABLE)),
                None => self.timer.poll(cx, self.deadline),
            });
            match self.waits_for {
                _ if self.has_heard => self.wait(Wait::NextPing, settings),
                Wait::Answer if stream.is_some() => return Poll::Ready(Due::Timeout),
                _ => {
                    self.wait(Wait::Answer, settings);
                    return Poll::Ready(Due::Ping);
                }
            }
        }
    }

    /// Ready once the close timeout has passed since the first call, and since the kernel last got rid of
    /// something that was sent on `stream`. While the socket's function `is_busy`, that is put off up
    /// to the function timeout.
    pub(super) fn poll_closing(
        &mut self,
        cx: &mut Context<'_>,
        stream: &Stream,
        settings: &Values,
        is_busy: bool,
    ) -> Poll<()> {
        // The kernel's clock is coarse.
        const TICK: Duration = Duration::from_millis(100);
        let (limit, mut was_busy) = match self.waits_for {
            Wait::Close { limit, was_busy } => (limit, was_busy || is_busy),
            Wait::NextPing | Wait::Answer => {
                let limit = deadline_after(Instant::now(), settings.function_timeout);
                self.wait(Wait::Close { limit, was_busy: is_busy }, settings);
                (limit, is_busy)
            }
        };
        loop {
            self.waits_for = Wait::Close { limit, was_busy };
            ready!(self.timer.poll(cx, self.deadline));
            match stream.last_delivery().map(|at| deadline_after(at, settings.close_timeout)) {
                Some(later) if later > self.deadline + TICK => self.deadline = later,
                // What counts is the whole period, since this moment may fall between two messages.
                _ if was_busy && self.deadline < limit => {
                    let period = settings.close_timeout.max(TICK);
                    self.deadline = deadline_after(Instant::now(), period).min(limit);
                    was_busy = is_busy;
                }
                _ => return Poll::Ready(()),
            }
        }
    }

    /// Makes the next [`Self::poll_closing`] count as the first.
    pub(super) fn restart_closing(&mut self) {
        self.waits_for = Wait::NextPing;
    }

    fn wait(&mut self, waits_for: Wait, settings: &Values) {
        let timeout = match waits_for {
            Wait::NextPing => settings.ping_interval,
            Wait::Answer => settings.ping_timeout,
            Wait::Close { .. } => settings.close_timeout,
        };
        self.deadline = deadline_after(Instant::now(), timeout);
        (self.waits_for, self.has_heard) = (waits_for, false);
    }
}
