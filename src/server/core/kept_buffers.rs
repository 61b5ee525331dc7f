//! The bound on the large buffers that a worker's contexts and HTTP/2 connections keep for reuse.

use std::cell::Cell;
use std::rc::Rc;

use super::config::Config;

/// One owner's part of what its worker keeps. Dropping it gives that back.
pub(crate) struct KeptBuffers {
    bytes: usize,
    worker: Rc<Total>,
}

struct Total {
    bytes: Cell<usize>,
    max: usize,
}

impl KeptBuffers {
    /// The workers share a quarter of the budget's size, but each can keep one context's buffers.
    pub(super) fn new(config: &Config, workers: usize) -> Self {
        let share = usize::try_from(config.memory_budget / 4).unwrap_or(usize::MAX) / workers;
        let max = share.max(config.max_pooled_buffer_size.saturating_mul(4));
        Self { bytes: 0, worker: Rc::new(Total { bytes: Cell::new(0), max }) }
    }

    /// An empty part for another owner on the same worker.
    pub(super) fn new_part(&self) -> Self {
        Self { bytes: 0, worker: Rc::clone(&self.worker) }
    }

    /// Counts `bytes` in place of the last. If that is over the bound it counts none and returns
    /// false, and the owner has to free its buffers.
    pub(crate) fn keep(&mut self, bytes: usize) -> bool {
        let others = self.worker.bytes.get() - self.bytes;
        let fits = others + bytes <= self.worker.max;
        self.bytes = if fits { bytes } else { 0 };
        self.worker.bytes.set(others + self.bytes);
        fits
    }
}

impl Drop for KeptBuffers {
    fn drop(&mut self) {
        self.keep(0);
    }
}
