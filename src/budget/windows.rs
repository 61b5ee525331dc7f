//! The budget's share for what HTTP/2 clients may send ahead of its readers.
//!
//! It never waits: a connection that is refused gives its client less credit. The share is small, so
//! that bodies which wait for room are never held up by the windows that they would empty.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Budget;

/// One connection's part of that share. Dropping it gives that back.
pub(crate) struct WindowReservation {
    budget: Arc<Budget>,
    bytes: u64,
}

impl WindowReservation {
    pub(crate) fn new(budget: &Arc<Budget>) -> Self {
        Self { budget: Arc::clone(budget), bytes: 0 }
    }

    #[inline]
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Covers `bytes` that are needed, if all windows then take at most a quarter of the budget.
    #[inline]
    pub(crate) fn resize(&mut self, bytes: u64) {
        if bytes > self.bytes {
            self.grow_within(bytes, 4);
        } else if bytes < self.bytes {
            let freed = std::mem::replace(&mut self.bytes, bytes) - bytes;
            self.budget.windows.fetch_sub(freed, Relaxed);
            self.budget.with_ledger(|ledger| ledger.give_back(None, freed));
        }
    }

    /// Covers `bytes` that would only make a stream faster, if all then take at most an eighth.
    pub(crate) fn try_grow_to(&mut self, bytes: u64) -> bool {
        bytes <= self.bytes || self.grow_within(bytes, 8)
    }

    fn grow_within(&mut self, bytes: u64, parts: u64) -> bool {
        let (more, share) = (bytes - self.bytes, self.budget.limit / parts);
        let add = |taken: u64| Some(taken + more).filter(|&total| total <= share);
        let is_granted = self.budget.windows.fetch_update(Relaxed, Relaxed, add).is_ok();
        if is_granted {
            self.budget.with_ledger(|ledger| ledger.take(more));
            self.bytes = bytes;
        }
        is_granted
    }
}

impl Drop for WindowReservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}
