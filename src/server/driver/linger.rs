//! A connection that is over, and stays open until its client has the last response.

use std::pin::Pin;
use std::task::{Context, Poll};

use crate::server::core::worker::Worker;
use crate::transport::{Linger, LingerLimits};

pub(super) struct Lingering {
    linger: Linger,
    /// Ready once a shutdown has begun. `None` from then on.
    stopping: Option<Pin<Box<dyn Future<Output = ()>>>>,
}

impl Lingering {
    pub(super) fn new(linger: Linger, worker: &Worker) -> Self {
        Self { linger, stopping: Some(Box::pin(worker.stopping())) }
    }

    /// Ready when all that is left is to close.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>, worker: &Worker) -> Poll<()> {
        self.stopping.take_if(|stopping| stopping.as_mut().poll(cx).is_ready());
        let config = worker.config();
        let limits = LingerLimits {
            // A shutdown does not wait for a client that has everything, and has stopped sending.
            quiet_timeout: self.stopping.is_none().then_some(config.shutdown_grace),
            ..config.linger_limits()
        };
        self.linger.poll(cx, &limits)
    }

    /// See [`Linger::is_unfinished`].
    pub(super) fn is_unfinished(&self) -> bool {
        self.linger.is_unfinished()
    }
}
