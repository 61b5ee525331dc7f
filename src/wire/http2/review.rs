//! When a connection looks over its windows and buffers: each second, until nothing moves.

use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_secs(1);
/// It takes this many reviews for a new stream to have had a whole period without moving.
const TO_SETTLE: u8 = 2;
/// A connection that moves less in a period needs no buffer larger than this.
pub const CALM_SIZE: usize = 16 * 1024;

#[derive(Default)]
pub struct Reviews {
    /// How many are still to come if nothing else happens.
    wanted: u8,
    next: Option<Instant>,
    /// The bytes that had moved at the last one.
    traffic: u64,
}

impl Reviews {
    /// Notes that something holds memory or credit, which may have to go back.
    #[inline]
    pub fn request(&mut self) {
        self.wanted = TO_SETTLE;
    }

    /// Whether one is wanted, and [`Self::next`] has not been asked since.
    #[inline]
    pub fn is_unscheduled(&self) -> bool {
        self.wanted > 0 && self.next.is_none()
    }

    /// When the next one is due, if one is wanted.
    #[inline]
    pub fn next(&mut self, now: Instant) -> Option<Instant> {
        if self.is_unscheduled() {
            self.next = Some(now + PERIOD);
        }
        self.next
    }

    /// Counts one, after so much `traffic` in all. True if the period has been calm.
    pub(super) fn count(&mut self, traffic: u64) -> bool {
        self.wanted = self.wanted.saturating_sub(1);
        self.next = None;
        let is_calm = traffic - std::mem::replace(&mut self.traffic, traffic) < CALM_SIZE as u64;
        if !is_calm {
            self.wanted = self.wanted.max(1);
        }
        is_calm
    }

    /// Starts on another connection, which has no streams.
    #[inline]
    pub(super) fn restart(&mut self, traffic: u64) {
        *self = Self { wanted: 0, next: None, traffic };
    }
}
