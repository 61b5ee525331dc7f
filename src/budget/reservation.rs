//! One request's part of the budget, and waiting for it.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::Sleep;

use super::ledger::{Age, Grant, Need, Ticket};
use super::{Budget, BudgetFull, OptionalReservation, SMALL};

/// One request's standing with the budget. Its body, its decoder and its form each have a clone.
#[derive(Clone)]
pub(crate) struct Account {
    shared: Arc<Shared>,
    /// How long a reservation may wait.
    timeout: Duration,
    /// Whether its reservations hold the body to the minimum rate.
    is_paced: bool,
}

struct Shared {
    budget: Arc<Budget>,
    age: Age,
    /// The bytes in the reservations that are paced.
    held: AtomicU64,
    was_refused: AtomicBool,
}

impl Account {
    pub(crate) fn new(budget: Arc<Budget>, age: Age) -> Self {
        let (held, was_refused) = Default::default();
        let shared = Arc::new(Shared { budget, age, held, was_refused });
        Self { shared, timeout: Duration::ZERO, is_paced: true }
    }

    /// Makes this the account of another request. It allocates only if the last has left a
    /// reservation behind, as in a form that was kept.
    pub(crate) fn reopen(&mut self, age: Age) {
        match Arc::get_mut(&mut self.shared) {
            Some(shared) => (shared.age, shared.was_refused) = (age, false.into()),
            None => *self = Self::new(Arc::clone(&self.shared.budget), age),
        }
    }

    /// A clone whose reservations wait for up to `timeout`.
    pub(crate) fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// The same account, for reservations that do not hold the body to the minimum rate.
    pub(crate) fn unpaced(self) -> Self {
        Self { is_paced: false, ..self }
    }

    pub(crate) fn age(&self) -> Age {
        self.shared.age
    }

    /// The bytes in its reservations, other than the [unpaced](Self::unpaced) ones.
    pub(crate) fn held(&self) -> u64 {
        self.shared.held.load(Relaxed)
    }

    /// Whether one of its reservations has waited in vain.
    pub(crate) fn was_refused(&self) -> bool {
        self.shared.was_refused.load(Relaxed)
    }

    /// Notes that one of its reservations has gone from `before` to `after` bytes.
    fn count(&self, before: u64, after: u64) {
        if self.is_paced {
            self.shared.held.fetch_add(after.wrapping_sub(before), Relaxed);
        }
    }

    fn give_back(&self, bytes: u64) {
        self.shared.budget.with_ledger(|ledger| ledger.give_back(Some(self.shared.age), bytes));
    }
}

/// The memory for one thing that grows. Dropping it gives that back.
///
/// Without an account it grants everything, which suits a form that is read outside a server.
#[derive(Default)]
pub(crate) struct Reservation {
    account: Option<Account>,
    bytes: u64,
}

impl Reservation {
    pub(crate) fn new(account: Option<Account>) -> Self {
        Self { account, bytes: 0 }
    }

    /// Waits until this covers `bytes`. If memory is short it asks for more, up to the `expected`
    /// total. It fails at the account's timeout. Cancel-safe.
    pub(crate) async fn cover(&mut self, bytes: u64, expected: u64) -> io::Result<()> {
        let mut wait = None;
        poll_fn(|cx| self.poll_cover(cx, &mut wait, bytes, expected)).await
    }

    /// Like [`Self::cover`]. The caller keeps `wait` between polls.
    pub(crate) fn poll_cover(
        &mut self,
        cx: &mut Context<'_>,
        wait: &mut Option<Wait>,
        bytes: u64,
        expected: u64,
    ) -> Poll<io::Result<()>> {
        let is_small = bytes.max(expected) <= SMALL as u64;
        let Some(account) = self.account.as_ref().filter(|_| !is_small) else {
            return Poll::Ready(Ok(()));
        };
        let Shared { budget, age, .. } = &*account.shared;
        while self.bytes < bytes {
            let need = Need { held: self.bytes, required: bytes, expected };
            let granted = match wait {
                Some(waiting) => {
                    let served = ready!(waiting.poll(cx));
                    *wait = None;
                    served?
                }
                None => match budget.with_ledger(|ledger| ledger.ask(*age, need, cx.waker())) {
                    Grant::Now(granted) => granted,
                    Grant::Later(granted, ticket) => {
                        *wait = Some(Wait::new(account, granted, ticket));
                        continue;
                    }
                },
            };
            account.count(self.bytes, self.bytes + granted);
            self.bytes += granted;
        }
        Poll::Ready(Ok(()))
    }

    /// Covers `bytes` if memory is plentiful, for something that can be done without.
    #[cfg(feature = "websocket")]
    pub(crate) fn try_cover(&mut self, bytes: u64) -> bool {
        self.cover_if(bytes, |ledger, _, need| ledger.take_if_plentiful(need.required - need.held))
    }

    /// Covers `bytes` if that takes no waiting.
    #[cfg(feature = "websocket")]
    pub(crate) fn cover_now(&mut self, bytes: u64) -> bool {
        self.cover_if(bytes, |ledger, age, need| {
            match ledger.ask(age, need, std::task::Waker::noop()) {
                Grant::Now(_) => true,
                Grant::Later(_, ticket) => !ledger.cancel(ticket),
            }
        })
    }

    #[cfg(feature = "websocket")]
    fn cover_if(&mut self, bytes: u64, take: fn(&mut super::Ledger, Age, Need) -> bool) -> bool {
        let is_needed = bytes > self.bytes.max(SMALL as u64);
        let Some(account) = self.account.as_ref().filter(|_| is_needed) else { return true };
        let Shared { budget, age, .. } = &*account.shared;
        let need = Need { held: self.bytes, required: bytes, expected: bytes };
        let is_granted = budget.with_ledger(|ledger| take(ledger, *age, need));
        if is_granted {
            account.count(self.bytes, bytes);
            self.bytes = bytes;
        }
        is_granted
    }

    /// Makes room for `more` bytes in `buffer`, doubling it, once this covers that. The buffer will
    /// never need more than `max`, and is likely to need the `expected` size if that is known.
    pub(crate) async fn grow(
        &mut self,
        buffer: &mut Vec<u8>,
        more: usize,
        expected: Option<u64>,
        max: u64,
    ) -> io::Result<()> {
        let needed = buffer.len() + more;
        let mut size = buffer.capacity();
        if size < needed {
            size = (2 * size as u64).min(max).max(needed as u64) as usize;
        }
        if needed > SMALL || expected.is_some_and(|expected| expected > SMALL as u64) {
            // A guess of two more doublings lets a few finish, where all would stop halfway.
            let expected = expected.unwrap_or((4 * size as u64).min(max));
            self.cover((size as u64).min(max), expected).await?;
        }
        buffer.reserve_exact(size - buffer.len());
        Ok(())
    }

    /// Makes this `bytes` without waiting, for memory that is in use already or has been freed.
    pub(crate) fn set(&mut self, bytes: u64) {
        let Some(account) = &self.account else { return };
        let bytes = if bytes <= SMALL as u64 { 0 } else { bytes };
        let before = std::mem::replace(&mut self.bytes, bytes);
        if bytes > before {
            account.shared.budget.with_ledger(|ledger| ledger.take(bytes - before));
        } else if bytes < before {
            account.give_back(before - bytes);
        }
        account.count(before, bytes);
    }

    /// Takes over what `other`, of the same account, covers. Giving it back and asking again would
    /// let others in while the memory is still in use.
    pub(crate) fn merge(&mut self, mut other: Self) {
        self.bytes += std::mem::take(&mut other.bytes);
    }

    /// Whether `bytes` more may be used for something optional. `place` then holds them.
    pub(crate) fn try_extra(&self, bytes: u64, place: &mut Option<OptionalReservation>) -> bool {
        let Some(account) = &self.account else { return true };
        if place.is_none() {
            *place = account.shared.budget.try_reserve(bytes);
        }
        place.is_some()
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// A place in the queue. Dropping it leaves the queue, or gives back what has been granted.
pub(crate) struct Wait {
    account: Account,
    /// Zero once they have been handed on.
    bytes: u64,
    ticket: Ticket,
    timeout: Pin<Box<Sleep>>,
}

impl Wait {
    fn new(account: &Account, bytes: u64, ticket: Ticket) -> Self {
        let timeout = Box::pin(tokio::time::sleep(account.timeout));
        Self { account: account.clone(), bytes, ticket, timeout }
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<u64>> {
        let Shared { budget, was_refused, .. } = &*self.account.shared;
        if !budget.with_ledger(|ledger| ledger.keeps_waiting(self.ticket, cx.waker())) {
            return Poll::Ready(Ok(std::mem::take(&mut self.bytes)));
        }
        ready!(self.timeout.as_mut().poll(cx));
        if !was_refused.swap(true, Relaxed) {
            budget.refusals.fetch_add(1, Relaxed);
        }
        Poll::Ready(Err(io::Error::new(io::ErrorKind::OutOfMemory, BudgetFull)))
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        let budget = &self.account.shared.budget;
        if self.bytes > 0 && !budget.with_ledger(|ledger| ledger.cancel(self.ticket)) {
            self.account.give_back(self.bytes);
        }
    }
}
