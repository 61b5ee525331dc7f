//! What a socket's large messages draw on the memory budget. A small one touches nothing here.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::Instant;

use super::error::Error;
use crate::budget::{Account, Age, Budget, Reservation, SMALL};

/// How much of a message on the budget has to move for that to count.
pub(super) const MIN_PROGRESS: usize = 4096;

/// The memory for the message that is arriving.
pub(super) struct Memory {
    budget: Option<Arc<Budget>>,
    /// Messages that the program still holds share it with the next, which would otherwise wait for
    /// an overdraft that they have.
    account: Option<Box<Account>>,
    large: Option<Box<LargeMessage>>,
    /// Whether the last request for room has not been met.
    is_waiting: bool,
}

struct LargeMessage {
    reservation: Reservation,
    /// The message's length when it last [advanced](Memory::has_advanced), and when that was.
    last_len: usize,
    advanced_at: Instant,
}

impl Memory {
    pub(super) fn new(budget: Option<Arc<Budget>>) -> Self {
        Self { budget, account: None, large: None, is_waiting: false }
    }

    /// Covers `bytes` if they are few, or memory is plentiful.
    pub(super) fn try_cover(&mut self, bytes: usize, timeout: Duration) -> bool {
        if bytes <= SMALL {
            return true;
        }
        if let Some(large) = &mut self.large {
            return large.reservation.try_cover(bytes as u64);
        }
        let Some(mut large) = self.start_large(timeout) else { return true };
        self.large = large.reservation.try_cover(bytes as u64).then(|| Box::new(large));
        self.large.is_some()
    }

    /// Ready once `bytes` are covered, of a message that is `expected` to need more.
    ///
    /// Only a message that `is_wanted` joins the queue. Any other is read ahead if memory is
    /// plentiful, and otherwise stays with the peer, where it neither takes a turn nor times out.
    pub(super) fn poll_cover(
        &mut self,
        cx: &mut Context<'_>,
        bytes: usize,
        expected: usize,
        is_wanted: bool,
        timeout: Duration,
    ) -> Poll<Result<(), Error>> {
        if bytes <= SMALL || !is_wanted {
            self.is_waiting = !self.try_cover(bytes, timeout);
            return if self.is_waiting { Poll::Pending } else { Poll::Ready(Ok(())) };
        }
        if self.large.is_none() {
            self.large = self.start_large(timeout).map(Box::new);
        }
        let covered = match &mut self.large {
            Some(large) => large.reservation.poll_cover(cx, bytes as u64, expected as u64),
            // A client has no budget unless it runs on a server's worker.
            None => Poll::Ready(Ok(())),
        };
        self.is_waiting = covered.is_pending();
        covered.map_err(|_| Error::MemoryBudgetFull)
    }

    fn start_large(&mut self, timeout: Duration) -> Option<LargeMessage> {
        let budget = self.budget.as_ref()?;
        let account = self.account.get_or_insert_with(|| {
            Box::new(Account::new(Arc::clone(budget), Age::without_request()))
        });
        if account.held() == 0 {
            account.reopen(Age::without_request());
        }
        let reservation = Reservation::new(Some(account.with_timeout(timeout)));
        Some(LargeMessage { reservation, last_len: 0, advanced_at: Instant::now() })
    }

    /// What covers a message that is whole, and takes `bytes`.
    pub(super) fn hand_over(&mut self, bytes: usize) -> Option<Box<Reservation>> {
        let large = self.large.as_mut()?;
        large.reservation.set(bytes as u64);
        Some(Box::new(std::mem::take(&mut large.reservation)))
    }

    pub(super) fn release(&mut self) {
        self.large = None;
        self.is_waiting = false;
    }

    /// Whether a large message is arriving, or has not been received.
    pub(super) fn is_held(&self) -> bool {
        self.large.is_some()
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.is_waiting
    }

    /// Whether a message on the budget, of which `len` bytes are here, has grown enough since this
    /// last said so.
    pub(super) fn has_advanced(&mut self, len: usize) -> bool {
        let Some(large) = &mut self.large else { return false };
        let has_advanced = len.abs_diff(large.last_len) >= MIN_PROGRESS;
        if has_advanced {
            large.last_len = len;
            large.advanced_at = Instant::now();
        }
        has_advanced
    }

    /// Whether a message has been on the budget for `timeout` since it last advanced.
    pub(super) fn has_rested_for(&self, timeout: Duration) -> bool {
        self.large.as_ref().is_some_and(|it| it.advanced_at.elapsed() >= timeout)
    }
}
