//! The bound on the large buffers that are kept for reuse, by a pool, contexts and HTTP/2 connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// One owner's part of what is kept. Dropping it gives that back.
pub(crate) struct KeptBuffers {
    bytes: usize,
    total: Arc<Total>,
}

struct Total {
    bytes: AtomicUsize,
    max: usize,
}

impl KeptBuffers {
    /// The first part of a total of at most `max` bytes.
    pub(crate) fn new(max: usize) -> Self {
        Self { bytes: 0, total: Arc::new(Total { bytes: AtomicUsize::new(0), max }) }
    }

    /// An empty part of the same total, for another owner.
    pub(crate) fn new_part(&self) -> Self {
        Self { bytes: 0, total: Arc::clone(&self.total) }
    }

    pub(super) fn max(&self) -> usize {
        self.total.max
    }

    /// Counts `bytes` in place of the last. If that is over the bound it counts none and returns
    /// false, and the owner has to free its buffers.
    #[inline]
    pub(crate) fn keep(&mut self, bytes: usize) -> bool {
        bytes == self.bytes || self.recount(bytes)
    }

    fn recount(&mut self, bytes: usize) -> bool {
        let mut counted = 0;
        _ = self.total.bytes.fetch_update(Relaxed, Relaxed, |total| {
            let others = total - self.bytes;
            counted = if bytes <= self.total.max - others { bytes } else { 0 };
            Some(others + counted)
        });
        self.bytes = counted;
        counted == bytes
    }
}

impl Drop for KeptBuffers {
    fn drop(&mut self) {
        self.keep(0);
    }
}
