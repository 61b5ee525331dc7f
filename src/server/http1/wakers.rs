//! The tasks that wait on one connection.
//!
//! A stream wakes only the task that polled it last. But a request's handles can move to other
//! tasks: a body reader, a body writer, and any number of watchers for the client's leaving.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Wake, Waker};

#[derive(Default)]
pub(super) struct Wakers {
    readers: Readers,
    /// A writer that waits for the output to drain.
    writer: Option<Waker>,
    /// The connection's driver, while it sleeps in the middle of a request. It does the flushing,
    /// so a writer on another task has to wake it.
    driver: Option<Waker>,
}

/// Those that wait for input.
#[derive(Default)]
enum Readers {
    #[default]
    None,
    One(Waker),
    Many(Arc<WakerList>),
}

impl Wakers {
    /// Adds a reader. If there are others, it returns the waker to poll the stream with, which wakes
    /// them all.
    pub(super) fn add_reader(&mut self, waker: &Waker) -> Option<Waker> {
        match &self.readers {
            Readers::None => self.readers = Readers::One(waker.clone()),
            Readers::One(sole) if sole.will_wake(waker) => {}
            Readers::One(first) => {
                let both = Arc::new(WakerList(Mutex::new(vec![first.clone(), waker.clone()])));
                self.readers = Readers::Many(Arc::clone(&both));
                return Some(both.into());
            }
            Readers::Many(all) => {
                let mut wakers = all.lock();
                if !wakers.iter().any(|other| other.will_wake(waker)) {
                    wakers.push(waker.clone());
                }
                return Some(Arc::clone(all).into());
            }
        }
        None
    }

    #[inline]
    pub(super) fn wake_readers(&mut self) {
        match std::mem::take(&mut self.readers) {
            Readers::None => {}
            Readers::One(sole) => sole.wake(),
            Readers::Many(all) => all.wake(),
        }
    }

    pub(super) fn has_writer(&self) -> bool {
        self.writer.is_some()
    }

    /// Sets the writer that waits, and returns the one that did.
    pub(super) fn replace_writer(&mut self, waker: Option<Waker>) -> Option<Waker> {
        std::mem::replace(&mut self.writer, waker)
    }

    /// Wakes the readers and the writer, since what they wait for will not come.
    #[inline(always)]
    pub(super) fn wake_handles(&mut self) {
        if !matches!(self.readers, Readers::None) || self.writer.is_some() {
            self.wake_readers();
            self.writer.take().into_iter().for_each(Waker::wake);
        }
    }

    /// Notes the waker of a driver that goes to sleep.
    #[inline]
    pub(super) fn suspend_driver(&mut self, waker: &Waker) {
        self.driver = Some(waker.clone());
    }

    /// Notes that the driver is running. A reader within it is polled now, and needs no wake-up.
    #[inline]
    pub(super) fn resume_driver(&mut self) {
        if let Some(driver) = self.driver.take()
            && matches!(&self.readers, Readers::One(sole) if sole.will_wake(&driver))
        {
            self.readers = Readers::None;
        }
    }

    pub(super) fn wake_driver(&mut self) {
        self.driver.take().into_iter().for_each(Waker::wake);
    }
}

struct WakerList(Mutex<Vec<Waker>>);

impl WakerList {
    fn lock(&self) -> MutexGuard<'_, Vec<Waker>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Wake for WakerList {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.lock().drain(..).for_each(Waker::wake);
    }
}
