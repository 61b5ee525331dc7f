//! The admission policy: when a path may evict another from a full cache.
//!
//! If the entry that was used longest ago always had to go, a round of one file more than fits
//! would evict each just before its turn. So the cache remembers what it dropped or turned away,
//! and lets that back in only in place of an entry that has not been used since. A round then keeps
//! what fits, while files that have come into demand get in on their second request.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use tokio::time::Instant;

/// How long a compressed copy must have gone unused before another may take its place. So whatever
/// the order of requests, copies do not keep pushing each other out.
const MIN_COPY_IDLE: Duration = Duration::from_secs(10);
/// The history holds at least this many of the latest needs, and at most twice as many.
const GENERATION: usize = 7000;

/// What a path needs of the cache.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub(super) enum Need {
    /// Room for its entry and its files' bytes.
    Memory,
    OpenFiles,
    /// Room to make a compressed copy.
    Copy,
}

/// One request's need for room, which is compared with the entries that it would evict.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    id: u64,
    need: Need,
    now: Instant,
    /// When the same was last needed, if the cache has been without it since.
    previous: Option<Instant>,
}

impl Claim {
    pub(super) fn is_repeated(&self) -> bool {
        self.previous.is_some()
    }

    /// Whether an entry that was last `used` then has to make way.
    pub(super) fn may_evict(&self, used: Instant, has_copies: bool) -> bool {
        let is_protected =
            self.need == Need::Copy && has_copies && self.now.duration_since(used) < MIN_COPY_IDLE;
        !is_protected && self.previous.is_none_or(|previous| used < previous)
    }
}

/// When things that the cache does not hold were last needed, by a hash of the path and the need.
#[derive(Default)]
pub(super) struct History {
    hasher: RandomState,
    newer: HashMap<u64, Instant>,
    older: HashMap<u64, Instant>,
}

impl History {
    pub(super) fn claim(&self, path: &[u8], need: Need, now: Instant) -> Claim {
        let id = self.hasher.hash_one((path, need));
        let previous = self.newer.get(&id).or_else(|| self.older.get(&id)).copied();
        Claim { id, need, now, previous }
    }

    pub(super) fn admitted(&mut self, claim: &Claim) {
        self.newer.remove(&claim.id);
        self.older.remove(&claim.id);
    }

    pub(super) fn refused(&mut self, claim: &Claim) {
        self.note(claim.id, claim.now);
    }

    pub(super) fn evicted(&mut self, path: &[u8], need: Need, used: Instant) {
        self.note(self.hasher.hash_one((path, need)), used);
    }

    fn note(&mut self, id: u64, needed: Instant) {
        if self.newer.len() == GENERATION {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(id, needed);
    }
}
