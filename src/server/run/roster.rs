//! A worker's list of its waiting connections: one timer for all their idle deadlines, and the way
//! a shutdown reaches each of them.
//!
//! A connection that serves a request does not touch the list. Its alarm rings at the deadline it
//! once had, and it then either closes or sets the alarm again.

use std::cell::Cell;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::Duration;

use slab::Slab;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::admission::Caps;
use super::worker::Shared;
use crate::server::stats::Counters;
use crate::transport::deadline_after;

/// How far a shutdown has come.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Phase {
    Running,
    /// Responses announce a close, and connections that have been quiet for a while close.
    Stopping,
    /// The grace is over: every idle connection closes.
    Draining,
    /// The deadline has passed: everything closes.
    Forced,
}

/// Aligned so that two workers never write to one cache line.
#[repr(align(128))]
pub(crate) struct Roster {
    phase: AtomicU8,
    pub(crate) counters: Counters,
    pub(super) caps: Arc<Caps>,
    sleepers: Mutex<Slab<Sleeper>>,
    stopping: Notify,
    pub(super) emptied: Notify,
}

struct Sleeper {
    waker: Waker,
    wake_at: Option<Instant>,
}

/// A connection's own note of its entry, which lets it skip the lock.
#[derive(Default)]
pub(crate) struct Alarm {
    /// The entry's key, and the address that identifies its waker.
    entry: Cell<Option<(u32, std::num::NonZeroUsize)>>,
    wake_at: Cell<Option<Instant>>,
}

impl Roster {
    pub(super) fn new(caps: Arc<Caps>) -> Self {
        let (counters, sleepers, stopping, emptied) = Default::default();
        Self { phase: AtomicU8::new(0), counters, caps, sleepers, stopping, emptied }
    }

    #[inline]
    pub(crate) fn phase(&self) -> Phase {
        match self.phase.load(Ordering::Acquire) {
            0 => Phase::Running,
            1 => Phase::Stopping,
            2 => Phase::Draining,
            _ => Phase::Forced,
        }
    }

    /// Makes sure that `waker` hears of a shutdown, and is woken no later than `deadline`.
    #[inline]
    pub(crate) fn watch(
        &self,
        alarm: &Alarm,
        waker: &Waker,
        now: Instant,
        deadline: Option<Instant>,
    ) {
        let known = alarm.entry.get().is_some_and(|(_, identity)| identity == identify(waker));
        let rings_in_time = |due| alarm.wake_at.get().is_some_and(|at| now < at && at <= due);
        if !known || !deadline.is_none_or(rings_in_time) {
            self.enter(alarm, waker, deadline);
        }
    }

    #[cold]
    fn enter(&self, alarm: &Alarm, waker: &Waker, wake_at: Option<Instant>) {
        let (mut sleepers, sleeper) = (self.sleepers(), Sleeper { waker: waker.clone(), wake_at });
        let key = match alarm.entry.get() {
            Some((key, _)) => {
                sleepers[key as usize] = sleeper;
                key
            }
            None => sleepers.insert(sleeper) as u32,
        };
        alarm.entry.set(Some((key, identify(waker))));
        alarm.wake_at.set(wake_at);
    }

    pub(crate) fn leave(&self, alarm: &Alarm) {
        if let Some((key, _)) = alarm.entry.take() {
            self.sleepers().remove(key as usize);
        }
    }

    /// Ready once a shutdown has begun.
    pub(crate) async fn stopping(&self) {
        let notified = self.stopping.notified();
        if self.phase() == Phase::Running {
            notified.await;
        }
    }

    /// Ready once no connection is open, during a shutdown.
    pub(super) async fn emptied(&self) {
        loop {
            let notified = self.emptied.notified();
            if self.counters.open.load(Ordering::SeqCst) == 0 {
                return;
            }
            notified.await;
        }
    }

    /// Ready at the deadline of a shutdown. Until then it rings the alarms, and steps through the
    /// phases once a shutdown is asked for.
    pub(super) async fn keep_time(&self, shared: &Shared) {
        let config = &shared.config;
        let shortest = config.head_timeout.min(config.idle_timeout).max(Duration::from_millis(16));
        let mut stop = shared.stop.subscribe();
        while timeout_at(self.ring(shortest), stop.wait_for(Option::is_some)).await.is_err() {}

        self.advance(Phase::Stopping);
        let mut grace = std::pin::pin!(sleep(config.shutdown_grace));
        // A later call may bring the deadline forward.
        while let Some(deadline) = { *stop.borrow_and_update() } {
            tokio::select! {
                biased;
                () = sleep_until(deadline) => break,
                _ = stop.changed() => {}
                () = &mut grace, if self.phase() == Phase::Stopping => self.advance(Phase::Draining),
            }
        }
        self.advance(Phase::Forced);
    }

    /// Wakes those that are due, and says when to look again. No new alarm can be set for less
    /// than `shortest` from now, and a sixteenth of that is how late one may ring.
    fn ring(&self, shortest: Duration) -> Instant {
        let now = Instant::now();
        let mut next = deadline_after(now, shortest);
        let mut sleepers = self.sleepers();
        for (_, sleeper) in sleepers.iter_mut() {
            if sleeper.wake_at.take_if(|at| *at <= now).is_some() {
                sleeper.waker.wake_by_ref();
                // It may set its alarm again, for what little is left of a later deadline.
                next = now;
            }
            next = sleeper.wake_at.map_or(next, |at| next.min(at));
        }
        next.max(deadline_after(now, shortest / 16))
    }

    /// Gives back the room that a burst of connections took.
    pub(super) fn trim(&self) {
        let mut sleepers = self.sleepers();
        if sleepers.capacity() > 1024 && sleepers.len() < sleepers.capacity() / 8 {
            sleepers.shrink_to_fit();
        }
    }

    fn advance(&self, phase: Phase) {
        self.phase.store(phase as u8, Ordering::SeqCst);
        self.stopping.notify_waiters();
        self.sleepers().iter().for_each(|(_, sleeper)| sleeper.waker.wake_by_ref());
    }

    fn sleepers(&self) -> MutexGuard<'_, Slab<Sleeper>> {
        self.sleepers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Tells one task's waker from another's, for a connection whose future moves between tasks.
#[inline]
fn identify(waker: &Waker) -> std::num::NonZeroUsize {
    std::num::NonZeroUsize::MIN | waker.data().addr()
}
