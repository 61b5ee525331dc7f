//! The calls that wait for an origin's HTTP/2 connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tokio::sync::futures::Notified;
use tokio::sync::{Notify, Semaphore};

/// The most trials of large heads at once. Each may take a dial, and one often settles the others.
const MAX_TRIALS: usize = 8;

pub(in crate::client) struct Waiters {
    notify: Notify,
    /// At the origin's limit only the call that holds this looks for room, so all are served in order.
    front: Semaphore,
    trials: Arc<Semaphore>,
    pub(in crate::client) for_stream: Count,
    /// Those that only HTTP/1 can serve, while the origin is at its limit.
    pub(in crate::client) for_connection: Count,
}

impl Default for Waiters {
    fn default() -> Self {
        let trials = Arc::new(Semaphore::new(MAX_TRIALS));
        Self {
            notify: Notify::new(),
            front: Semaphore::new(1),
            trials,
            for_stream: Count::default(),
            for_connection: Count::default(),
        }
    }
}

impl Waiters {
    /// Whether a new call has to [queue](Self::reach_front).
    #[inline]
    pub(in crate::client) fn has_queue(&self) -> bool {
        self.front.available_permits() == 0
    }

    /// Waits for those ahead. The next goes on when the result is dropped.
    pub(in crate::client) async fn reach_front(&self) -> impl Sized {
        self.front.acquire().await
    }

    /// Waits until a large head may be tried. The turn ends when the result is dropped.
    pub(in crate::client) async fn turn_for_trial(&self) -> impl Send + use<> {
        Arc::clone(&self.trials).acquire_owned().await
    }

    /// Ready when there may be room for a stream.
    pub(in crate::client) fn changed(&self) -> Notified<'_> {
        self.notify.notified()
    }

    #[inline]
    pub(super) fn wake_one(&self) {
        if self.for_stream.get() > 0 {
            self.notify.notify_one();
        }
    }

    pub(in crate::client) fn wake_all(&self) {
        self.notify.notify_waiters();
    }
}

#[derive(Default)]
pub(in crate::client) struct Count(AtomicUsize);

impl Count {
    /// Counts a call until the result is dropped.
    pub(in crate::client) fn join(&self) -> impl Drop {
        struct Joined<'a>(&'a AtomicUsize);
        impl Drop for Joined<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, SeqCst);
            }
        }
        self.0.fetch_add(1, SeqCst);
        Joined(&self.0)
    }

    #[inline]
    pub(in crate::client) fn get(&self) -> usize {
        self.0.load(SeqCst)
    }
}
