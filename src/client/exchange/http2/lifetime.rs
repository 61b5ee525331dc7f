//! When a connection is too old, or has been idle for too long, to take more streams.

use std::time::Duration;

use tokio::time::Instant;

use crate::client::PoolSettings;
use crate::transport::deadline_after;

/// However short the idle timeout is, the calls that a connection was dialled for get this long.
pub(super) const FIRST_USE: Duration = Duration::from_secs(1);

pub(super) struct Lifetime {
    retires: Instant,
    last_active: Instant,
    idle_timeout: Duration,
    is_used: bool,
}

impl Lifetime {
    pub(super) fn new(now: Instant, pool: &PoolSettings) -> Self {
        Self {
            retires: deadline_after(now, pool.max_connection_age),
            last_active: now,
            idle_timeout: pool.idle_timeout,
            is_used: false,
        }
    }

    /// Whether it has ever had a stream.
    #[inline]
    pub(super) fn is_used(&self) -> bool {
        self.is_used
    }

    #[inline]
    pub(super) fn note_use(&mut self) {
        self.is_used = true;
    }

    /// When it takes no more streams, as things stand.
    #[inline]
    pub(super) fn end(&self, is_idle: bool) -> Instant {
        match (self.is_used, is_idle) {
            (false, _) => deadline_after(self.last_active, self.idle_timeout.max(FIRST_USE)),
            (true, true) => deadline_after(self.last_active, self.idle_timeout).min(self.retires),
            (true, false) => self.retires,
        }
    }

    pub(super) fn note_activity(&mut self, now: Instant) {
        self.last_active = now;
    }
}
