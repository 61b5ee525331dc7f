//! Polling a connection or a stream that has no task. Its waker puts its key in the queue of whoever
//! polls it.
//!
//! Wakers are pooled, so a handler that waits allocates nothing. They may be used on any thread.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use tokio::task::coop;

use crate::sync::lock;

/// Stands for no key.
const DISARMED: u32 = u32::MAX;

/// A poller's lists of keys start with room for this many, and are not shrunk below it.
pub(crate) const KEPT_CAPACITY: usize = 1024;

pub(crate) struct WakeQueue {
    inbox: Arc<Mutex<Inbox>>,
    /// Trades places with the inbox's list, so that both keep their capacity.
    taken: Vec<u32>,
    #[expect(clippy::vec_box, reason = "a connection holds its waker in one word")]
    spare: Vec<Box<KeyWaker>>,
}

struct Inbox {
    keys: Vec<u32>,
    /// The poller's task, while it sleeps.
    poller: Option<Waker>,
    /// Whether the poller is to take another turn, though no key may be here.
    is_called: bool,
}

/// See [`WakeQueue::poller_waker`].
#[cfg(unix)]
struct Call(Arc<Mutex<Inbox>>);

/// A waker that one connection after another can have. A clone that is kept for longer
/// can only cause a needless poll.
pub(crate) struct KeyWaker {
    waker: Waker,
    trigger: Arc<Trigger>,
}

struct Trigger {
    /// The first wake-up takes the key, so a connection is queued once however often it is woken.
    key: AtomicU32,
    inbox: Arc<Mutex<Inbox>>,
}

impl WakeQueue {
    pub(crate) fn with_capacity(keys: usize) -> Self {
        let inbox = Inbox { keys: Vec::with_capacity(keys), poller: None, is_called: false };
        let inbox = Arc::new(Mutex::new(inbox));
        let taken = Vec::with_capacity(keys);
        Self { inbox, taken, spare: Vec::with_capacity(keys) }
    }

    /// Calls `poll` as if it were a task of its own. While that is pending, `held` has the waker that puts
    /// `key` in this queue.
    #[inline]
    pub(crate) fn poll<T>(
        &mut self,
        key: u32,
        held: &mut Option<Box<KeyWaker>>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        let waker = if let Some(waker) = held.take() {
            // A swap, so that the poll sees what was done before a wake-up that found no key.
            waker.trigger.key.swap(key, Ordering::AcqRel);
            waker
        } else {
            let waker = self.spare.pop().unwrap_or_else(|| self.build());
            // Nothing has been given this waker for this key yet, so nothing can race with this.
            waker.trigger.key.store(key, Ordering::Relaxed);
            waker
        };
        let cx = &mut Context::from_waker(&waker.waker);
        // tokio's budget belongs to a task. Dropping this restores it to what it is now, so each
        // key has all of it. The caller's turn is bounded by time.
        let budget = coop::poll_proceed(cx);
        let polled = poll(cx);
        drop(budget);
        match polled {
            Poll::Pending => *held = Some(waker),
            Poll::Ready(_) => self.spare.push(waker),
        }
        polled
    }

    #[cold]
    fn build(&self) -> Box<KeyWaker> {
        let key = AtomicU32::new(DISARMED);
        let inbox = Arc::clone(&self.inbox);
        let trigger = Arc::new(Trigger { key, inbox });
        Box::new(KeyWaker { waker: Arc::clone(&trigger).into(), trigger })
    }

    /// The keys that have been woken since the last call. Further wake-ups leave the poller's task
    /// alone until it [sleeps](Self::sleep) again.
    pub(crate) fn take(&mut self) -> impl Iterator<Item = u32> {
        let mut inbox = lock(&self.inbox);
        inbox.poller = None;
        inbox.is_called = false;
        std::mem::swap(&mut inbox.keys, &mut self.taken);
        self.taken.drain(..)
    }

    /// Has the next wake-up wake `poller`. False if there has been one already.
    pub(crate) fn sleep(&self, poller: &Waker) -> bool {
        let mut inbox = lock(&self.inbox);
        inbox.poller = (inbox.keys.is_empty() && !inbox.is_called).then(|| poller.clone());
        inbox.poller.is_some()
    }

    /// A waker that has the poller take another turn. Its task's own would do that too, but in the middle of a
    /// turn it would undo the yield that follows, and so keep the runtime from its timers and sockets.
    #[cfg(unix)]
    pub(crate) fn poller_waker(&self) -> Waker {
        Arc::new(Call(Arc::clone(&self.inbox))).into()
    }

    /// Frees the wakers beyond `keep`, and the room that a burst took.
    pub(crate) fn trim(&mut self, keep: usize) {
        if self.spare.len() > keep {
            self.spare.truncate(keep);
            self.spare.shrink_to(keep.max(KEPT_CAPACITY));
            self.taken.shrink_to(KEPT_CAPACITY);
            lock(&self.inbox).keys.shrink_to(KEPT_CAPACITY);
        }
    }
}

#[cfg(unix)]
impl Wake for Call {
    fn wake(self: Arc<Self>) {
        let poller = {
            let mut inbox = lock(&self.0);
            inbox.is_called = true;
            inbox.poller.take()
        };
        if let Some(waker) = poller {
            waker.wake();
        }
    }
}

impl Wake for Trigger {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let key = self.key.swap(DISARMED, Ordering::AcqRel);
        if key != DISARMED {
            let poller = {
                let mut inbox = lock(&self.inbox);
                inbox.keys.push(key);
                inbox.poller.take()
            };
            if let Some(waker) = poller {
                waker.wake();
            }
        }
    }
}
