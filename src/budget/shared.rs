//! [`Budget`]: the ledger under a lock, as all of a server's workers share it.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::ledger::Ledger;
use crate::sync::lock;

/// The default size of a server's budget, and of the one that a client has when it stands alone.
pub(crate) const DEFAULT_LIMIT: u64 = 256 * 1024 * 1024;

thread_local!(static CURRENT: RefCell<Option<Arc<Budget>>> = const { RefCell::new(None) });

pub(crate) struct Budget {
    ledger: Mutex<Ledger>,
    refusals: AtomicU64,
    #[cfg(feature = "http2")]
    pub(super) limit: u64,
    /// What all HTTP/2 connections hold of each of their three shares.
    #[cfg(feature = "http2")]
    pub(super) shares: [AtomicU64; 3],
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

    /// Keeps memory from going to the reservations that wait on `thread`, until that goes on.
    #[cfg(all(unix, feature = "server"))]
    pub(crate) fn pass_over(&self, thread: std::thread::ThreadId) {
        self.with_ledger(|ledger| ledger.set_aside(thread));
    }

    /// How many requests have waited in vain.
    pub(crate) fn refusals(&self) -> u64 {
        self.refusals.load(Relaxed)
    }

    pub(super) fn count_refusal(&self) {
        self.refusals.fetch_add(1, Relaxed);
    }

    /// Wakes those whom `change` has served, once the lock is free for them.
    pub(super) fn with_ledger<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut ledger = lock(&self.ledger);
        let result = change(&mut ledger);
        let served = ledger.take_served();
        drop(ledger);
        for waker in served {
            waker.wake();
        }
        result
    }
}
