//! [`Semaphore`]: a limit that workers share.

use std::fmt;
use std::sync::Arc;

use crate::permits::{Permit, Permits, Place, Source};

/// A fair semaphore that a blocked worker cannot drain.
///
/// tokio's gives each freed permit to the oldest waiter, even if that one's thread is blocked, and then
/// all workers stop. Here a permit that is not taken up within 20 ms goes to a waiter on another runtime.
/// The blocked one gets its place back when it runs again.
///
/// ```
/// use std::sync::Arc;
/// use zerohttp::{RequestCtx, Server, server::Semaphore};
///
/// let renders = Arc::new(Semaphore::new(4));
/// let server = Server::new(async move |ctx: &mut RequestCtx| {
///     let _permit = renders.acquire(1).await;
///     write!(ctx.response, "at most four at once");
/// });
/// ```
///
/// Waiting needs a tokio runtime with timers, and is cancel-safe.
pub struct Semaphore(Permits);

/// Permits of a [`Semaphore`], which go back when this is dropped, on any thread.
#[must_use = "dropping it gives the permits back"]
pub struct SemaphorePermit {
    _permit: Permit<Arc<Semaphore>>,
}

impl Semaphore {
    /// A semaphore with so many `permits`.
    pub fn new(permits: usize) -> Self {
        Self(Permits::new(permits))
    }

    /// Takes `count` permits, if they are free and nobody waits.
    pub fn try_acquire(self: &Arc<Self>, count: usize) -> Option<SemaphorePermit> {
        Permit::try_acquire(self, count).map(|_permit| SemaphorePermit { _permit })
    }

    /// Waits for `count` permits, in order of arrival. For more than there are it waits for ever.
    pub async fn acquire(self: &Arc<Self>, count: usize) -> SemaphorePermit {
        SemaphorePermit { _permit: Permit::acquire(Arc::clone(self), count).await }
    }

    /// Waits for one permit, and then for `next`, such as a permit of another semaphore. If this worker is
    /// blocked during that second wait, the permit may go to another, and this returns `None`.
    pub async fn acquire_then<F: Future>(
        self: &Arc<Self>,
        next: F,
    ) -> Option<(SemaphorePermit, F::Output)> {
        let mut place = Place::new(Arc::clone(self), 1);
        place.reach_front().await;
        let output = place.hold(next).await;
        Some((SemaphorePermit { _permit: place.take()? }, output))
    }
}

impl Source for Arc<Semaphore> {
    type Connection = ();

    fn permits(&self) -> &Permits {
        &self.0
    }
}

impl fmt::Debug for Semaphore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Semaphore").field("free", &self.0.free()).finish_non_exhaustive()
    }
}

impl fmt::Debug for SemaphorePermit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SemaphorePermit").finish_non_exhaustive()
    }
}
