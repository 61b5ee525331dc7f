//! The memory budget: one bound, for a whole server, on what its peers can make it hold.
//!
//! There are two ways to draw on it. What a request cannot do without, such as room for its body,
//! is a [`Reservation`] on the request's [`Account`], and may have to wait. What only makes things
//! faster or smaller, such as an encoder, is an [`OptionalReservation`], which never waits.
//! The [`ledger`] decides who gets what.

mod ledger;
mod reservation;
#[cfg(feature = "http2")]
mod share;

use std::cell::RefCell;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::Waker;

pub(crate) use self::ledger::Age;
use self::ledger::Ledger;
pub(crate) use self::reservation::{Account, Reservation, Wait};
#[cfg(feature = "http2")]
pub(crate) use self::share::ConnectionMemory;

/// A body, a form or a decoder of up to this many bytes is not counted. So a small request never
/// waits, and touches nothing that workers share.
pub(crate) const SMALL: usize = 64 * 1024;

/// The default size of a server's budget, and of the one that a client has when it stands alone.
pub(crate) const DEFAULT_LIMIT: u64 = 256 * 1024 * 1024;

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

/// The room in `buffer`, unless that is [`SMALL`].
#[inline]
pub(crate) fn large_capacity(buffer: &Vec<u8>) -> usize {
    if buffer.capacity() > SMALL { buffer.capacity() } else { 0 }
}

thread_local!(static CURRENT: RefCell<Option<Arc<Budget>>> = const { RefCell::new(None) });

pub(crate) struct Budget {
    ledger: Mutex<Ledger>,
    refusals: AtomicU64,
    #[cfg(feature = "http2")]
    limit: u64,
    /// What all HTTP/2 connections hold of each [`share`].
    #[cfg(feature = "http2")]
    shares: [AtomicU64; 3],
}

impl Budget {
    pub(crate) fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self {
            ledger: Mutex::new(Ledger::new(limit)),
            refusals: AtomicU64::new(0),
            #[cfg(feature = "http2")]
            limit,
            #[cfg(feature = "http2")]
            shares: Default::default(),
        })
    }

    /// The budget of the server whose worker is running on this thread. A client draws on it.
    pub(crate) fn current() -> Option<Arc<Self>> {
        CURRENT.with_borrow(Clone::clone)
    }

    /// Makes this the [current](Self::current) budget while `work` runs.
    pub(crate) fn scope<T>(self: &Arc<Self>, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Arc<Budget>>);
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0.take());
            }
        }
        let _restore = Restore(CURRENT.replace(Some(Arc::clone(self))));
        work()
    }

    /// The bytes that are reserved, and the number of reservations that wait.
    pub(crate) fn usage(&self) -> (u64, u64) {
        self.with_ledger(|ledger| (ledger.used(), ledger.waiting() as u64))
    }

    /// The most bytes that have been reserved since the last call.
    pub(crate) fn take_peak(&self) -> u64 {
        self.with_ledger(Ledger::take_peak)
    }

    /// How many requests have waited in vain.
    pub(crate) fn refusals(&self) -> u64 {
        self.refusals.load(Relaxed)
    }

    /// Reserves `bytes` if memory is plentiful.
    pub(crate) fn try_reserve(self: &Arc<Self>, bytes: u64) -> Option<OptionalReservation> {
        let is_granted = self.with_ledger(|ledger| ledger.take_if_plentiful(bytes));
        is_granted.then(|| OptionalReservation { budget: Arc::clone(self), bytes })
    }

    /// Counts `bytes` whether they fit or not, for work that it is too late to do without.
    pub(crate) fn force_reserve(self: &Arc<Self>, bytes: u64) -> OptionalReservation {
        self.with_ledger(|ledger| ledger.take(bytes));
        OptionalReservation { budget: Arc::clone(self), bytes }
    }

    /// Wakes those whom `change` has served, once the lock is free for them.
    fn with_ledger<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut ledger = self.ledger.lock().unwrap_or_else(PoisonError::into_inner);
        let result = change(&mut ledger);
        let served = ledger.take_served();
        drop(ledger);
        served.into_iter().for_each(Waker::wake);
        result
    }
}

/// A part of the budget that belongs to no request's account. Dropping it gives it back.
pub(crate) struct OptionalReservation {
    budget: Arc<Budget>,
    bytes: u64,
}

impl Drop for OptionalReservation {
    fn drop(&mut self) {
        self.budget.with_ledger(|ledger| ledger.give_back(None, self.bytes));
    }
}
