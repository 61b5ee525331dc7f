//! The order in which a poller serves the connections that are ready.
//!
//! One that keeps using whole turns, such as a stream that is being compressed, is *long-running*.
//! Those wait apart and join the queue one at a time, so a quick request waits for one of them and
//! not for all.

use std::collections::VecDeque;

use super::wake_queue::KEPT_CAPACITY;

pub(super) struct RunQueue {
    ready: VecDeque<u32>,
    long_running: VecDeque<u32>,
    /// Whether a long-running connection has had the last turn.
    had_long_turn: bool,
}

/// How many polls in a row a connection has been cut short by the end of a turn. That happens to
/// any connection now and then, so once proves nothing.
#[derive(Clone, Copy, Default)]
pub(super) struct Overruns(u8);

impl Overruns {
    fn is_long_running(self) -> bool {
        self.0 >= 2
    }
}

impl RunQueue {
    pub(super) fn new() -> Self {
        let ready = VecDeque::with_capacity(KEPT_CAPACITY);
        let long_running = VecDeque::with_capacity(16);
        Self { ready, long_running, had_long_turn: false }
    }

    #[inline]
    pub(super) fn push(&mut self, key: usize, overruns: Overruns) {
        if overruns.is_long_running() {
            self.long_running.push_back(key as u32)
        } else {
            self.ready.push_back(key as u32)
        }
    }

    pub(super) fn retain(&mut self, is_kept: impl Fn(usize) -> bool) {
        self.ready.retain(|&key| is_kept(key as usize));
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = usize> {
        self.ready.iter().chain(&self.long_running).map(|&key| key as usize)
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<usize> {
        self.ready.pop_front().map(|key| key as usize)
    }

    /// Returns how many are in line for this turn. Long-running ones get every other turn at most,
    /// unless nobody else wants it.
    #[inline]
    pub(super) fn start_turn(&mut self) -> usize {
        if !std::mem::take(&mut self.had_long_turn) || self.ready.is_empty() {
            self.ready.extend(self.long_running.pop_front());
        }
        self.ready.len()
    }

    #[cold]
    pub(super) fn count_overrun(&mut self, before: Overruns) -> Overruns {
        let overruns = Overruns(before.0.saturating_add(1));
        self.had_long_turn |= overruns.is_long_running();
        overruns
    }

    pub(super) fn is_empty(&self) -> bool {
        self.ready.is_empty() && self.long_running.is_empty()
    }

    /// Frees what a burst took.
    pub(super) fn trim(&mut self) {
        if self.is_empty() {
            self.ready.shrink_to(KEPT_CAPACITY);
            self.long_running.shrink_to(KEPT_CAPACITY);
        }
    }
}
