//! The tasks that wait for a connection's input.
//!
//! A stream wakes only the task that polled it last. But a body reader and any number of watchers
//! for the client's leaving may wait at once, each on a task of its own.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Wake, Waker};

#[derive(Default)]
pub(super) struct Waiters {
    /// Allocated by the first wait, and then reused.
    list: Option<Arc<List>>,
    /// False if the list is known to be empty, which spares the lock.
    any: bool,
}

#[derive(Default)]
struct List(Mutex<Vec<Waker>>);

impl Waiters {
    /// Adds `waker`, and returns the one to poll the stream with: it wakes them all.
    pub(super) fn join(&mut self, waker: &Waker) -> Waker {
        let list = self.list.get_or_insert_default();
        let mut wakers = list.wakers();
        if !wakers.iter().any(|other| other.will_wake(waker)) {
            wakers.push(waker.clone());
        }
        self.any = true;
        Arc::clone(list).into()
    }

    /// Makes them all look again.
    #[inline]
    pub(super) fn wake(&mut self) {
        if self.any {
            self.any = false;
            self.list.iter().for_each(Wake::wake_by_ref);
        }
    }
}

impl List {
    fn wakers(&self) -> MutexGuard<'_, Vec<Waker>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Wake for List {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.wakers().drain(..).for_each(Waker::wake);
    }
}
