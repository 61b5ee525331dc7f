//! The limit on dials under way, shared so that hosts which do not answer cannot use it up.

use crate::select::race;
use tokio::sync::{Semaphore, SemaphorePermit};

/// One permit in this many is reserved.
const RESERVED_PART: usize = 4;
/// The most reserved permits that one origin holds.
const SHARE: usize = 4;

pub(in crate::client) struct DialPermits {
    common: Semaphore,
    reserved: Semaphore,
}

/// An origin's claim on the reserved permits.
pub(in crate::client) struct DialShare(Semaphore);

impl DialPermits {
    pub(in crate::client) fn new(max: usize) -> Self {
        let max = max.clamp(1, Semaphore::MAX_PERMITS);
        let reserved = max / RESERVED_PART;
        Self { common: Semaphore::new(max - reserved), reserved: Semaphore::new(reserved) }
    }

    /// Waits for whichever comes first: a common permit, or a reserved one within `share`.
    pub(super) async fn acquire<'a>(
        &'a self,
        share: &'a DialShare,
    ) -> [Option<SemaphorePermit<'a>>; 2] {
        let reserved = async { [share.0.acquire().await.ok(), self.reserved.acquire().await.ok()] };
        race(async { [self.common.acquire().await.ok(), None] }, reserved).await
    }
}

impl Default for DialShare {
    fn default() -> Self {
        Self(Semaphore::new(SHARE))
    }
}
