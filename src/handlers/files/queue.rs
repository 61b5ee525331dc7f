//! [`Queue`]: where a flood of work for the blocking pool waits, so that it starts no flood of threads.

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use crate::server::{Semaphore, SemaphorePermit};

/// Lets only so much of one kind of work run at once.
#[derive(Clone)]
pub(super) struct Queue {
    permits: Arc<Semaphore>,
    limit: usize,
}

impl Queue {
    pub(super) fn new(limit: usize) -> Self {
        let limit = limit.max(1);
        Self { permits: Semaphore::new(limit).into(), limit }
    }

    pub(super) async fn permit(&self) -> SemaphorePermit {
        self.permits.acquire(1).await
    }

    /// A permit, or `None` if there is none by `deadline`. With `alone` it takes all of them, so
    /// that no other work runs meanwhile.
    pub(super) async fn permit_by(
        &self,
        deadline: Instant,
        alone: bool,
    ) -> Option<SemaphorePermit> {
        let count = if alone { self.limit } else { 1 };
        match self.permits.try_acquire(count) {
            None if Instant::now() < deadline => {
                timeout_at(deadline, self.permits.acquire(count)).await.ok()
            }
            permit => permit,
        }
    }
}
