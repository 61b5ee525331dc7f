//! [`EncoderMemory`]: a response filter's way to the memory budget.

use std::rc::Rc;

use super::ctx::RequestCtx;
use crate::budget::OptionalReservation;
use crate::server::core::worker::Worker;

/// The memory of one response's encoder. Nothing shared is touched until some is reserved.
pub(crate) struct EncoderMemory {
    worker: Rc<Worker>,
    reserved: Option<OptionalReservation>,
}

impl EncoderMemory {
    pub(crate) fn new(ctx: &RequestCtx) -> Self {
        Self { worker: Rc::clone(ctx.worker()), reserved: None }
    }

    /// Reserves `bytes` if there is room, and otherwise counts a response that is sent plain.
    pub(crate) fn try_reserve(&mut self, bytes: u64) -> bool {
        self.reserved = self.worker.server().budget().try_reserve(bytes);
        if self.reserved.is_none() {
            self.worker.counters().skipped_compressions.add(1);
        }
        self.reserved.is_some()
    }

    /// Counts `bytes` unless they have been reserved, now that the head has promised a coding.
    pub(crate) fn ensure(&mut self, bytes: u64) {
        self.reserved.get_or_insert_with(|| self.worker.server().budget().force_reserve(bytes));
    }

    pub(crate) fn release(&mut self) {
        self.reserved = None;
    }
}
