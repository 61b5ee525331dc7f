//! Whether a shutdown has begun, and when it will use force.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio::sync::Notify;
use tokio::time::Instant;

use crate::sync::lock;
use crate::transport::timeout_at;

/// Each worker has a copy of its own, so that waiting for it contends with no other.
#[derive(Default)]
pub(crate) struct Shutdown {
    has_begun: AtomicBool,
    schedule: Mutex<Option<Schedule>>,
    changed: Notify,
}

#[derive(Clone, Copy)]
struct Schedule {
    began: Instant,
    /// Whatever is left then is cut.
    deadline: Instant,
}

impl Shutdown {
    /// Begins the shutdown, or brings the deadline of one under way forward.
    pub(crate) fn begin(&self, now: Instant, deadline: Instant) {
        {
            let mut schedule = lock(&self.schedule);
            let schedule = schedule.get_or_insert(Schedule { began: now, deadline });
            schedule.deadline = schedule.deadline.min(deadline);
        }
        self.has_begun.store(true, SeqCst);
        self.changed.notify_waiters();
    }

    #[inline]
    pub(crate) fn has_begun(&self) -> bool {
        self.has_begun.load(SeqCst)
    }

    #[inline]
    pub(crate) fn began_at(&self) -> Option<Instant> {
        self.has_begun().then(|| lock(&self.schedule).map(|schedule| schedule.began)).flatten()
    }

    /// Whether its deadline has passed.
    #[inline]
    pub(crate) fn is_overdue(&self) -> bool {
        self.has_begun() && lock(&self.schedule).is_some_and(|it| it.deadline <= Instant::now())
    }

    /// Ready once the shutdown has begun.
    pub(crate) async fn begun(&self) {
        let changed = self.changed.notified();
        if !self.has_begun() {
            changed.await;
        }
    }

    /// Ready at the deadline. It also wakes its task when the shutdown begins.
    pub(crate) async fn deadline_passed(&self) {
        self.begun().await;
        // Boxed, so that there is no need for this room before a shutdown.
        Box::pin(self.follow_deadline()).await;
    }

    async fn follow_deadline(&self) {
        loop {
            let changed = self.changed.notified();
            let Some(Schedule { deadline, .. }) = *lock(&self.schedule) else { return };
            if deadline <= Instant::now() || timeout_at(deadline, changed).await.is_none() {
                return;
            }
        }
    }
}
