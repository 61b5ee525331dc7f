//! The bound on the large buffers that a worker's contexts keep from one request to the next.

use std::cell::Cell;

use super::config::Config;

pub(crate) struct KeptBuffers {
    bytes: Cell<usize>,
    max: usize,
}

impl KeptBuffers {
    /// The workers share a quarter of the budget's size, but each can keep one context's buffers.
    pub(crate) fn new(config: &Config, workers: usize) -> Self {
        let share = usize::try_from(config.memory_budget / 4).unwrap_or(usize::MAX) / workers;
        Self {
            bytes: Cell::new(0),
            max: share.max(config.max_pooled_buffer_size.saturating_mul(4)),
        }
    }

    /// Counts `new` bytes in place of `old`, unless that is over the bound.
    pub(crate) fn try_replace(&self, old: usize, new: usize) -> bool {
        let bytes = self.bytes.get() - old + new;
        if bytes <= self.max {
            self.bytes.set(bytes);
        }
        bytes <= self.max
    }
}
