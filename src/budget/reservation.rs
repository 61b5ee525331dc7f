//! [`Reservation`]: the part of the budget that covers one thing.

use std::future::poll_fn;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{fmt, io, mem};

use super::account::{Account, Wait};
use super::ledger::{Ledger, Need};
use super::shared::Budget;
use crate::large_buffers;

/// A body, a form or a decoder of up to this many bytes is not counted. So a small request never
/// waits, and touches nothing that workers share.
pub(crate) const SMALL: usize = 64 * 1024;

/// The room in `buffer`, unless that is [`SMALL`].
#[inline]
pub(crate) fn large_capacity(buffer: &Vec<u8>) -> usize {
    if buffer.capacity() > SMALL { buffer.capacity() } else { 0 }
}

/// A part of the [memory budget](crate::Server::memory_budget), from
/// [`RequestCtx::reserve`](crate::RequestCtx::reserve) or a [`MemoryBudget`](crate::server::MemoryBudget).
/// Dropping it, on any thread, gives that back. Keep it beside the memory that it stands for.
#[must_use = "the bytes are given back as soon as this is dropped"]
pub struct Reservation {
    source: Source,
    bytes: u64,
    /// Only while [`Self::poll_cover`] is pending.
    wait: Option<Box<Wait>>,
}

enum Source {
    /// Everything is granted, which suits a form that is read outside a server.
    Uncounted,
    /// For memory that can be done without. It never waits, and every byte counts.
    Budget(Arc<Budget>),
    /// For memory that a request needs. Nothing counts while it is [`SMALL`].
    Account(Account),
}

/// Making one.
impl Reservation {
    /// An empty one on `account`. Without that it grants everything.
    pub(crate) fn new(account: Option<Account>) -> Self {
        Self::empty(account.map_or(Source::Uncounted, Source::Account))
    }

    /// An empty one for optional memory, to be grown by [`Self::try_cover`].
    pub(crate) fn on_budget(budget: Arc<Budget>) -> Self {
        Self::empty(Source::Budget(budget))
    }

    /// An empty one for optional memory, on the same budget as this.
    pub(crate) fn new_optional(&self) -> Self {
        self.budget().cloned().map_or_else(Self::default, Self::on_budget)
    }

    /// Reserves `bytes` if memory is plentiful.
    pub(crate) fn optional(budget: &Arc<Budget>, bytes: u64) -> Option<Self> {
        let mut reservation = Self::on_budget(Arc::clone(budget));
        reservation.try_cover(bytes).then_some(reservation)
    }

    /// Counts `bytes` whether they fit or not.
    pub(crate) fn forced(budget: &Arc<Budget>, bytes: u64) -> Self {
        let mut reservation = Self::on_budget(Arc::clone(budget));
        reservation.set(bytes);
        reservation
    }

    fn empty(source: Source) -> Self {
        Self { source, bytes: 0, wait: None }
    }
}

/// Growing and shrinking. Each size is a total.
impl Reservation {
    /// Waits until this covers `bytes`. If memory is short it asks for more, up to the `expected`
    /// total. It fails at the account's timeout. Cancel-safe.
    pub(crate) async fn cover(&mut self, bytes: u64, expected: u64) -> io::Result<()> {
        // The future owns the wait, so that dropping it leaves the queue.
        let mut wait = None;
        poll_fn(|cx| self.poll_cover_with(cx, &mut wait, bytes, expected)).await
    }

    /// Like [`Self::cover`]. It keeps its place in the queue between polls.
    pub(crate) fn poll_cover(
        &mut self,
        cx: &mut Context<'_>,
        bytes: u64,
        expected: u64,
    ) -> Poll<io::Result<()>> {
        let mut wait = self.wait.take();
        let covered = self.poll_cover_with(cx, &mut wait, bytes, expected);
        self.wait = wait;
        covered
    }

    fn poll_cover_with(
        &mut self,
        cx: &mut Context<'_>,
        wait: &mut Option<Box<Wait>>,
        bytes: u64,
        expected: u64,
    ) -> Poll<io::Result<()>> {
        // A wait may have begun for fewer bytes, so one grant is not always enough.
        while let Source::Account(account) = &self.source
            && bytes.max(expected) > SMALL as u64
            && self.bytes < bytes
        {
            let need = Need { held: self.bytes, required: bytes, expected };
            let granted = ready!(account.poll_grant(cx, wait, need))?;
            self.record(self.bytes + granted);
        }
        Poll::Ready(Ok(()))
    }

    /// Covers `bytes` if memory is plentiful, for something that can be done without.
    pub(crate) fn try_cover(&mut self, bytes: u64) -> bool {
        self.cover_if(bytes, Ledger::take_if_plentiful)
    }

    /// Covers `bytes` as [`Self::cover`] would, if that takes no waiting.
    #[cfg(feature = "websocket")]
    pub(crate) fn cover_now(&mut self, bytes: u64) -> bool {
        let Source::Account(account) = &self.source else { return self.try_cover(bytes) };
        let age = account.age();
        let need = Need { held: self.bytes, required: bytes, expected: bytes };
        self.cover_if(bytes, |ledger, _| ledger.take_now(age, need))
    }

    /// Covers `bytes` if `take` gets those that are missing.
    fn cover_if(&mut self, bytes: u64, take: impl FnOnce(&mut Ledger, u64) -> bool) -> bool {
        let missing = self.counted(bytes).saturating_sub(self.bytes);
        let Some(budget) = self.budget().filter(|_| missing > 0) else { return true };
        let is_granted = budget.with_ledger(|ledger| take(ledger, missing));
        if is_granted {
            self.record(bytes);
        }
        is_granted
    }

    /// Makes room for `more` bytes in `buffer`, in a spare one or by doubling it, once this covers that. The buffer will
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
            // A spare one is resident already, so it need not be let in step by step.
            let worth = large_buffers::room_for(buffer, needed, expected);
            if let Some(spare) = large_buffers::take(worth)
                && self.try_cover(spare.capacity() as u64)
            {
                // One that is `SMALL` has been covered for nothing, and may still have to wait below.
                size = spare.capacity();
                large_buffers::move_into(buffer, spare);
            } else {
                size = (2 * size as u64).min(max).max(needed as u64) as usize;
            }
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
        let bytes = self.counted(bytes);
        let Some(budget) = self.budget().filter(|_| bytes != self.bytes) else { return };
        let owner = match &self.source {
            Source::Account(account) => Some(account.age()),
            Source::Uncounted | Source::Budget(_) => None,
        };
        budget.with_ledger(|ledger| match bytes.checked_sub(self.bytes) {
            Some(more) => ledger.take(more),
            None => ledger.give_back(owner, self.bytes - bytes),
        });
        self.record(bytes);
    }

    /// Takes over what `other`, of the same account, covers. Giving it back and asking again would
    /// let others in while the memory is still in use.
    pub(crate) fn merge(&mut self, mut other: Self) {
        self.bytes += mem::take(&mut other.bytes);
    }

    fn budget(&self) -> Option<&Arc<Budget>> {
        match &self.source {
            Source::Uncounted => None,
            Source::Budget(budget) => Some(budget),
            Source::Account(account) => Some(account.budget()),
        }
    }

    /// What a thing of this size draws on the budget.
    fn counted(&self, bytes: u64) -> u64 {
        match self.source {
            Source::Account(_) if bytes <= SMALL as u64 => 0,
            _ => bytes,
        }
    }

    /// Notes that the ledger now has `bytes` for this.
    fn record(&mut self, bytes: u64) {
        if let Source::Account(account) = &self.source {
            account.count(self.bytes, bytes);
        }
        self.bytes = bytes;
    }
}

/// A reservation of nothing.
impl Default for Reservation {
    fn default() -> Self {
        Self::empty(Source::Uncounted)
    }
}

// Only the timer of a wait stands in the way, and it would take these traits from forms and messages.
impl UnwindSafe for Reservation {}
impl RefUnwindSafe for Reservation {}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.set(0);
    }
}

impl fmt::Debug for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reservation").field("bytes", &self.bytes).finish_non_exhaustive()
    }
}
