//! What a socket's large messages draw on the memory budget. A small one touches nothing here.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::Instant;

use super::Error;
use crate::budget::{Account, Age, Budget, Reservation, SMALL};

/// How much of a message on the budget has to move for that to count.
pub(super) const MIN_PROGRESS: usize = 4096;

/// An empty reservation, for something that will not wait.
pub(super) fn reservation(budget: Option<&Arc<Budget>>) -> Reservation {
    Reservation::new(budget.map(|budget| Account::new(Arc::clone(budget), new_age())))
}

/// A place behind all who have begun so far, which no request has.
fn new_age() -> Age {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    Age { started: Instant::now(), connection: u64::MAX, number: COUNT.fetch_add(1, Relaxed) }
}

/// The memory for the message that is arriving.
pub(super) struct Memory {
    budget: Option<Arc<Budget>>,
    /// Messages that the program still holds share it with the next, which would otherwise wait for
    /// an overdraft that they have.
    account: Option<Box<Account>>,
    claim: Option<Box<Claim>>,
    /// Whether the last request for room has not been met.
    is_waiting: bool,
}

struct Claim {
    reservation: Reservation,
    /// The message's length when it last [advanced](Memory::has_advanced), and when that was.
    mark: usize,
    advanced_at: Instant,
}

impl Memory {
    pub(super) fn new(budget: Option<Arc<Budget>>) -> Self {
        Self { budget, account: None, claim: None, is_waiting: false }
    }

    /// Covers `bytes` if they are few, or memory is plentiful.
    #[inline]
    pub(super) fn try_cover(&mut self, bytes: usize, timeout: Duration) -> bool {
        bytes <= SMALL || self.try_cover_large(bytes, timeout)
    }

    fn try_cover_large(&mut self, bytes: usize, timeout: Duration) -> bool {
        if let Some(claim) = &mut self.claim {
            return claim.reservation.try_cover(bytes as u64);
        }
        let Some(mut claim) = self.new_claim(timeout) else { return true };
        self.claim = claim.reservation.try_cover(bytes as u64).then(|| Box::new(claim));
        self.claim.is_some()
    }

    /// Ready once `bytes` are covered, of a message that is `expected` to need more.
    ///
    /// Only a message that `is_asked` for joins the queue. Any other is read ahead if memory is
    /// plentiful, and otherwise stays with the peer, where it neither takes a turn nor times out.
    pub(super) fn poll_cover(
        &mut self,
        cx: &mut Context<'_>,
        (bytes, expected): (usize, usize),
        is_asked: bool,
        timeout: Duration,
    ) -> Poll<Result<(), Error>> {
        let covered = if bytes <= SMALL || !is_asked {
            if self.try_cover(bytes, timeout) { Poll::Ready(Ok(())) } else { Poll::Pending }
        } else {
            if self.claim.is_none() {
                self.claim = self.new_claim(timeout).map(Box::new);
            }
            self.claim.as_deref_mut().map_or(Poll::Ready(Ok(())), |claim| {
                claim.reservation.poll_cover(cx, bytes as u64, expected as u64)
            })
        };
        self.is_waiting = covered.is_pending();
        covered.map_err(|_| Error::MemoryBudgetFull)
    }

    fn new_claim(&mut self, timeout: Duration) -> Option<Claim> {
        let budget = self.budget.as_ref()?;
        let account = self
            .account
            .get_or_insert_with(|| Box::new(Account::new(Arc::clone(budget), new_age())));
        if account.held() == 0 {
            account.reopen(new_age());
        }
        let reservation = Reservation::new(Some(account.with_timeout(timeout)));
        Some(Claim { reservation, mark: 0, advanced_at: Instant::now() })
    }

    /// What covers a message that is whole, and takes `bytes`.
    #[inline]
    pub(super) fn hand_over(&mut self, bytes: usize) -> Option<Box<Reservation>> {
        let claim = self.claim.as_mut()?;
        claim.reservation.set(bytes as u64);
        Some(Box::new(std::mem::take(&mut claim.reservation)))
    }

    #[inline]
    pub(super) fn release(&mut self) {
        self.claim = None;
        self.is_waiting = false;
    }

    /// Whether a large message is arriving, or has not been received.
    #[inline]
    pub(super) fn is_held(&self) -> bool {
        self.claim.is_some()
    }

    #[inline]
    pub(super) fn is_waiting(&self) -> bool {
        self.is_waiting
    }

    /// Whether a message on the budget, of which `len` bytes are here, has grown enough since this
    /// last said so.
    #[inline]
    pub(super) fn has_advanced(&mut self, len: usize) -> bool {
        let Some(claim) = &mut self.claim else { return false };
        let has_advanced = len.abs_diff(claim.mark) >= MIN_PROGRESS;
        if has_advanced {
            claim.mark = len;
            claim.advanced_at = Instant::now();
        }
        has_advanced
    }

    /// Whether a message has been on the budget for `timeout` since it last advanced.
    pub(super) fn has_rested_for(&self, timeout: Duration) -> bool {
        self.claim.as_ref().is_some_and(|it| it.advanced_at.elapsed() >= timeout)
    }
}
