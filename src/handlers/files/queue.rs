//! [`Queue`]: where a flood of work for the blocking pool waits, so that it starts no flood of threads.

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use crate::permits::{Permit, Permits};

/// Lets only so much of one kind of work run at once.
#[derive(Clone)]
pub(super) struct Queue {
    permits: Arc<Permits>,
}

impl Queue {
    pub(super) fn new(limit: usize) -> Self {
        Self { permits: Permits::new(limit.max(1)).into() }
    }

    pub(super) async fn permit(&self) -> Permit {
        Permit::acquire(Arc::clone(&self.permits), 1).await
    }

    /// A permit, or `None` if there is none by `deadline`. With `alone` it takes all of them, so
    /// that no other work runs meanwhile.
    pub(super) async fn permit_by(&self, deadline: Instant, alone: bool) -> Option<Permit> {
        let count = if alone { self.permits.max() } else { 1 };
        match Permit::try_acquire(&self.permits, count) {
            None if Instant::now() < deadline => {
                timeout_at(deadline, Permit::acquire(Arc::clone(&self.permits), count)).await.ok()
            }
            permit => permit,
        }
    }
}
