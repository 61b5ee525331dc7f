//! All that a worker lends to its busy connections.

use std::rc::Rc;

use super::context::{ContextPool, WorkerHandler};
#[cfg(feature = "http2")]
use super::http2::connection::Http2Connection;
use crate::server::core::worker::Worker;
#[cfg(feature = "http2")]
use crate::spares::Spares;

pub(crate) struct Pools {
    contexts: ContextPool,
    #[cfg(feature = "http2")]
    http2: Spares<Box<Http2Connection>>,
}

impl Pools {
    pub(crate) fn new(worker: Worker, handler: WorkerHandler) -> Rc<Self> {
        Rc::new(Self {
            #[cfg(feature = "http2")]
            http2: Spares::preallocated(worker.config().max_pooled_contexts),
            contexts: ContextPool::new(worker, handler),
        })
    }

    #[inline]
    pub(crate) fn worker(&self) -> &Rc<Worker> {
        self.contexts.worker()
    }

    pub(super) fn contexts(&self) -> &ContextPool {
        &self.contexts
    }

    #[cfg(feature = "http2")]
    #[inline]
    pub(super) fn take_http2(&self) -> Box<Http2Connection> {
        self.http2.take().unwrap_or_else(|| Http2Connection::vacant(self.worker()))
    }

    #[cfg(feature = "http2")]
    #[inline]
    pub(super) fn give_back_http2(&self, connection: Box<Http2Connection>) {
        self.http2.keep(connection);
    }

    /// Frees what has not been needed since the last call.
    pub(crate) fn trim(&self) {
        self.contexts.trim();
        self.worker().large_buffers().trim();
        #[cfg(feature = "http2")]
        self.http2.trim();
    }
}
