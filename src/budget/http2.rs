//! The budget's three shares for HTTP/2: for windows, for streams, and for what responses hold
//! while they are stalled.
//!
//! None ever waits. They are apart, so that neither full windows nor stalled responses refuse a
//! request.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::shared::Budget;

/// What a connection's windows, and its streams, may hold without drawing on the budget.
const FREE: u64 = 256 * 1024;

/// What `bytes` draw on the budget. It is in whole steps, so that the budget is seldom asked.
#[inline]
fn beyond_free(bytes: u64) -> u64 {
    bytes.saturating_sub(FREE).next_multiple_of(FREE)
}

#[derive(Clone, Copy)]
enum Share {
    Windows,
    Streams,
    Stalls,
}

/// How many eighths of the budget a share may take, for each purpose. The windows' share is small,
/// so that bodies which wait for room are never held up by the windows that they would empty.
const LARGER_WINDOW: u64 = 1;
const UNREAD_BODIES: u64 = 2;
const STREAMS: u64 = 3;
const STALLS: u64 = 3;

/// One connection's part of each share. Dropping it gives that back.
pub(crate) struct ConnectionMemory {
    budget: Arc<Budget>,
    /// By [`Share`].
    held: [u64; 3],
}

/// Windows.
impl ConnectionMemory {
    pub(crate) fn new(budget: Arc<Budget>) -> Self {
        Self { budget, held: [0; 3] }
    }

    /// How much may be unread or on its way.
    #[inline]
    pub(crate) fn window_capacity(&self) -> u64 {
        FREE + self.held[Share::Windows as usize]
    }

    /// Covers windows that have grown by `growth`, and `extra` more for one of them. That leaves
    /// room for three more steps of its size, so that many streams grow a little before a few grow
    /// much.
    pub(crate) fn grow_window(&mut self, growth: u64, extra: u32) -> bool {
        let extra = u64::from(extra);
        let bytes = growth + extra;
        let limit = self.limit(LARGER_WINDOW).saturating_sub(3 * extra);
        bytes <= self.held[Share::Windows as usize] || self.resize(Share::Windows, bytes, limit)
    }

    /// Covers `unread` bytes, and windows that have grown by `growth`. False if there is no room.
    #[inline]
    pub(crate) fn cover_windows(&mut self, unread: u64, growth: u64) -> bool {
        self.resize(Share::Windows, beyond_free(unread).max(growth), self.limit(UNREAD_BODIES))
    }

    /// Counts what a client has been sent on credit that it has given, whether that fits or not.
    #[inline]
    pub(crate) fn count_responses(&mut self, unread: u64, growth: u64) {
        self.resize(Share::Windows, growth, u64::MAX);
        self.resize(Share::Streams, beyond_free(unread.saturating_sub(growth)), u64::MAX);
    }
}

/// Streams.
impl ConnectionMemory {
    /// Covers streams that hold `bytes`. False if there is no room.
    #[inline]
    pub(crate) fn cover_streams(&mut self, bytes: u64) -> bool {
        self.resize(Share::Streams, beyond_free(bytes), self.limit(STREAMS))
    }

    /// Covers `stalled` bytes, beside streams that hold `bytes`. False if there is no room.
    #[inline]
    pub(crate) fn cover_stalls(&mut self, bytes: u64, stalled: u64) -> bool {
        let unused = FREE.saturating_sub(bytes);
        let needed = stalled.saturating_sub(unused).next_multiple_of(FREE);
        needed == self.held[Share::Stalls as usize]
            || self.change(Share::Stalls, needed, self.stalls_limit())
    }

    /// Whether others wait for memory, or are being refused.
    pub(crate) fn is_short(&self) -> bool {
        let is_full = |share, limit: u64| self.taken(share) + FREE > limit.max(FREE);
        is_full(Share::Streams, self.limit(STREAMS))
            || is_full(Share::Stalls, self.stalls_limit())
            || self.budget.usage().1 > 0
    }
}

impl ConnectionMemory {
    #[inline]
    fn limit(&self, eighths: u64) -> u64 {
        self.budget.limit / 8 * eighths
    }

    /// A proxy's upstreams can overfill the streams' share, on credit that cannot be taken back. That
    /// is the doing of stalled responses, so they make up for it.
    fn stalls_limit(&self) -> u64 {
        let excess = self.taken(Share::Streams).saturating_sub(self.limit(STREAMS));
        self.limit(STALLS).saturating_sub(excess)
    }

    /// What all connections hold of a share.
    fn taken(&self, share: Share) -> u64 {
        self.budget.shares[share as usize].load(Relaxed)
    }

    /// Holds `bytes` of a share, unless that is more than now and takes the share past `limit`.
    #[inline]
    fn resize(&mut self, share: Share, bytes: u64, limit: u64) -> bool {
        bytes == self.held[share as usize] || self.change(share, bytes, limit)
    }

    fn change(&mut self, share: Share, bytes: u64, limit: u64) -> bool {
        let held = &mut self.held[share as usize];
        let taken = &self.budget.shares[share as usize];
        if bytes > *held {
            let more = bytes - *held;
            let add = |taken: u64| Some(taken + more).filter(|&total| total <= limit);
            if taken.fetch_update(Relaxed, Relaxed, add).is_err() {
                return false;
            }
            self.budget.with_ledger(|ledger| ledger.take(more));
        } else {
            let freed = *held - bytes;
            taken.fetch_sub(freed, Relaxed);
            self.budget.with_ledger(|ledger| ledger.give_back(None, freed));
        }
        *held = bytes;
        true
    }
}

impl Drop for ConnectionMemory {
    fn drop(&mut self) {
        for share in [Share::Windows, Share::Streams, Share::Stalls] {
            self.resize(share, 0, 0);
        }
    }
}
