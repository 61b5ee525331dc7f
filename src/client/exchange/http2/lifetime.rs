//! When a connection is too old, too much used or too long idle to take more streams.

use std::time::Duration;

use tokio::time::Instant;

use super::learned::Learned;
use crate::transport::deadline_after;

/// However short the idle timeout is, the calls that a connection was dialled for get this long.
pub(super) const FIRST_USE: Duration = Duration::from_secs(1);

pub(in crate::client) struct Lifetime {
    retires: Instant,
    last_active: Instant,
    idle_timeout: Duration,
    requests: u32,
    max_requests: u32,
}

impl Lifetime {
    pub(in crate::client) fn new(
        max_age: Duration,
        idle_timeout: Duration,
        learned: &Learned,
    ) -> Self {
        let now = Instant::now();
        Self {
            retires: deadline_after(now, max_age),
            last_active: now,
            idle_timeout,
            requests: 0,
            max_requests: learned.max_requests(),
        }
    }

    /// Whether it has ever had a stream.
    pub(super) fn is_used(&self) -> bool {
        self.requests > 0
    }

    /// Whether it has had as many streams as its server takes on one connection.
    #[inline]
    pub(super) fn is_used_up(&self) -> bool {
        self.requests >= self.max_requests
    }

    pub(super) fn max_requests(&self) -> u32 {
        self.max_requests
    }

    pub(super) fn note_use(&mut self) {
        self.requests += 1;
    }

    /// When it takes no more streams, as things stand.
    #[inline]
    pub(super) fn end(&self, is_idle: bool) -> Instant {
        match (self.is_used(), is_idle) {
            (false, _) => deadline_after(self.last_active, self.idle_timeout.max(FIRST_USE)),
            (true, true) => deadline_after(self.last_active, self.idle_timeout).min(self.retires),
            (true, false) => self.retires,
        }
    }

    pub(super) fn note_activity(&mut self, now: Instant) {
        self.last_active = now;
    }
}
