//! One request's standing with the budget, and its wait for room.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{fmt, io, mem};

use tokio::time::Sleep;

use super::ledger::{Age, Grant, Need, Ticket};
use super::shared::Budget;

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
        let shared = Arc::new(Shared { budget, age, held: 0.into(), was_refused: false.into() });
        Self { shared, timeout: Duration::ZERO, is_paced: true }
    }

    /// Makes this the account of another request. It allocates only if the last has left a
    /// reservation behind, as in a form that was kept.
    pub(crate) fn reopen(&mut self, age: Age) {
        match Arc::get_mut(&mut self.shared) {
            Some(shared) => {
                shared.age = age;
                shared.was_refused = false.into();
            }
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

    pub(super) fn budget(&self) -> &Arc<Budget> {
        &self.shared.budget
    }

    /// Notes that one of its reservations has gone from `before` to `after` bytes.
    pub(super) fn count(&self, before: u64, after: u64) {
        if self.is_paced {
            self.shared.held.fetch_add(after.wrapping_sub(before), Relaxed);
        }
    }

    /// Ready with the bytes that are granted for `need`. The caller keeps `wait` between polls.
    pub(super) fn poll_grant(
        &self,
        cx: &mut Context<'_>,
        wait: &mut Option<Box<Wait>>,
        need: Need,
    ) -> Poll<io::Result<u64>> {
        let waiting = match wait {
            Some(waiting) => waiting,
            None => match self.budget().with_ledger(|it| it.ask(self.age(), need, cx.waker())) {
                Grant::Now(bytes) => return Poll::Ready(Ok(bytes)),
                Grant::Later(bytes, ticket) => {
                    let timeout = Box::pin(tokio::time::sleep(self.timeout));
                    wait.insert(Box::new(Wait { account: self.clone(), bytes, ticket, timeout }))
                }
            },
        };
        let granted = ready!(waiting.poll(cx));
        *wait = None;
        Poll::Ready(granted)
    }
}

/// A place in the queue. Dropping it leaves the queue, or gives back what has been granted.
pub(super) struct Wait {
    account: Account,
    /// Zero once they have been handed on.
    bytes: u64,
    ticket: Ticket,
    timeout: Pin<Box<Sleep>>,
}

impl Wait {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<u64>> {
        let Shared { budget, was_refused, .. } = &*self.account.shared;
        if !budget.with_ledger(|ledger| ledger.keeps_waiting(self.ticket, cx.waker())) {
            return Poll::Ready(Ok(mem::take(&mut self.bytes)));
        }
        ready!(self.timeout.as_mut().poll(cx));
        if !was_refused.swap(true, Relaxed) {
            budget.count_refusal();
        }
        Poll::Ready(Err(io::Error::new(io::ErrorKind::OutOfMemory, BudgetFull)))
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        if self.bytes > 0 {
            self.account.budget().with_ledger(|ledger| {
                // Another worker may have served it since it was last polled.
                if !ledger.cancel(self.ticket) {
                    ledger.give_back(Some(self.account.age()), self.bytes);
                }
            });
        }
    }
}

/// The budget had no room in time. This is no fault of the peer's.
#[derive(Debug)]
pub(crate) struct BudgetFull;

impl fmt::Display for BudgetFull {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("no room for the body now; try again later")?;
        if f.alternate() { Ok(()) } else { f.write_str(", or raise `memory_budget`") }
    }
}

impl std::error::Error for BudgetFull {}
