//! The bound on the empty buffers that busy connections keep until they are calm. A page's assets
//! leave most of a megabyte, so a crowd could otherwise take all memory within those seconds.

use std::rc::Rc;

use crate::server::core::worker::Worker;
use crate::wire::http2::CALM_SIZE;

/// One connection's part of what its worker keeps for reuse.
pub(super) struct Spares {
    worker: Rc<Worker>,
    counted: usize,
}

impl Spares {
    pub(super) fn new(worker: &Rc<Worker>) -> Self {
        Self { worker: Rc::clone(worker), counted: 0 }
    }

    /// Counts `bytes` in place of the last. False if they have to be freed, and so are not counted.
    #[inline]
    pub(super) fn keep(&mut self, bytes: usize) -> bool {
        let wanted = if bytes > 4 * CALM_SIZE { bytes } else { 0 };
        let kept = self.worker.kept_buffers();
        let fits = wanted == self.counted || kept.try_replace(self.counted, wanted);
        if !fits {
            kept.try_replace(self.counted, 0);
        }
        self.counted = if fits { wanted } else { 0 };
        fits
    }
}

impl Drop for Spares {
    fn drop(&mut self) {
        self.keep(0);
    }
}
