//! A worker's request contexts, which it lends to busy connections and to streams.

use std::rc::Rc;

use super::context::{PooledContext, WorkerHandler};
use crate::server::core::worker::Worker;
use crate::spares::Spares;

pub(super) struct ContextPool {
    worker: Rc<Worker>,
    handler: WorkerHandler,
    spare: Spares<Box<PooledContext>>,
}

impl ContextPool {
    pub(super) fn new(worker: Worker, handler: WorkerHandler) -> Self {
        let spare = Spares::preallocated(worker.config().max_pooled_contexts);
        Self { worker: Rc::new(worker), handler, spare }
    }

    #[inline]
    pub(super) fn worker(&self) -> &Rc<Worker> {
        &self.worker
    }

    #[inline]
    pub(super) fn take(&self) -> Box<PooledContext> {
        let spare = self.spare.take();
        self.worker.counters().busy.add(1);
        self.count_spare();
        spare.unwrap_or_else(|| PooledContext::new(&self.worker, &self.handler))
    }

    /// Takes back a context that has been released, and keeps it if there is room.
    #[inline]
    pub(super) fn give_back(&self, context: Box<PooledContext>) {
        let config = self.worker.config();
        {
            let mut state = context.state().borrow_mut();
            state.http1().reset(config.max_pooled_buffer_size);
            state.release_over(config.max_pooled_buffer_size);
        }
        self.worker.counters().busy.decrement();
        self.spare.keep(context);
        self.count_spare();
    }

    /// Ends a context in the middle of its work, which cancels the handler.
    #[cold]
    pub(super) fn discard(&self, context: Box<PooledContext>) {
        self.worker.contain("the destructor of a cancelled handler", || drop(context));
        self.worker.counters().busy.decrement();
    }

    /// Frees the contexts that have not been needed since the last call.
    pub(super) fn trim(&self) {
        self.spare.trim();
        self.count_spare();
    }

    #[inline]
    fn count_spare(&self) {
        self.worker.counters().pooled.set(self.spare.len() as u64);
    }
}
