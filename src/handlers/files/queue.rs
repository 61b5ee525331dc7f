//! [`Queue`]: where a flood of work for the blocking pool waits, so that it starts no flood of threads.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

/// Lets only so much of one kind of work run at once.
#[derive(Clone)]
pub(super) struct Queue {
    permits: Arc<Semaphore>,
    limit: u16,
}

impl Queue {
    pub(super) fn new(limit: usize) -> Self {
        let limit = u16::try_from(limit).unwrap_or(u16::MAX).max(1);
        Self { permits: Semaphore::new(limit.into()).into(), limit }
    }

    pub(super) async fn permit(&self) -> OwnedSemaphorePermit {
        Arc::clone(&self.permits).acquire_owned().await.expect("the semaphore is never closed")
    }

    /// A permit, or `None` if there is none by `deadline`. With `alone` it takes all of them, so
    /// that no other work runs meanwhile.
    pub(super) async fn permit_by(
        &self,
        deadline: Instant,
        alone: bool,
    ) -> Option<OwnedSemaphorePermit> {
        let permits = Arc::clone(&self.permits);
        let count = if alone { self.limit } else { 1 };
        match Arc::clone(&permits).try_acquire_many_owned(count.into()) {
            Ok(permit) => Some(permit),
            Err(_) if Instant::now() >= deadline => None,
            Err(_) => {
                timeout_at(deadline, permits.acquire_many_owned(count.into())).await.ok()?.ok()
            }
        }
    }
}
