//! The calls that wait for an origin's HTTP/2 connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use crate::permits::{Permit, Permits, Place};

/// The most trials of large heads at once. Each may take a dial, and one often settles the others.
const MAX_TRIALS: usize = 8;

pub(in crate::client) struct Waiters {
    notify: Notify,
    /// At the origin's limit only the call that holds this looks for room, so all are served in order.
    front: Permits,
    /// For the call at the front. A single wake-up could go to a call whose runtime is blocked.
    notify_front: Notify,
    trials: Arc<Permits>,
    pub(in crate::client) for_stream: Count,
    /// Those that only HTTP/1 can serve, while the origin is at its limit.
    pub(in crate::client) for_connection: Count,
}

impl Default for Waiters {
    fn default() -> Self {
        let trials = Arc::new(Permits::new(MAX_TRIALS));
        Self {
            notify: Notify::new(),
            front: Permits::default(),
            notify_front: Notify::new(),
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
        self.front.free() == 0
    }

    /// Waits for those ahead. The next goes on when the result is dropped.
    pub(in crate::client) async fn reach_front(&self) -> Place<&Permits> {
        let mut place = Place::new(&self.front, 1);
        place.reach_front().await;
        place
    }

    /// Waits until a large head may be tried. The turn ends when the result is dropped.
    pub(in crate::client) async fn turn_for_trial(&self) -> impl Send + use<> {
        Permit::acquire(Arc::clone(&self.trials), 1).await
    }

    /// Ready when there may be room for a stream.
    pub(in crate::client) fn changed(&self, is_at_front: bool) -> Notified<'_> {
        if is_at_front { self.notify_front.notified() } else { self.notify.notified() }
    }

    #[inline]
    pub(super) fn wake_one(&self) {
        if self.for_stream.get() > 0 {
            self.notify.notify_one();
            self.notify_front.notify_waiters();
        }
    }

    pub(in crate::client) fn wake_all(&self) {
        self.notify.notify_waiters();
        self.notify_front.notify_waiters();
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
