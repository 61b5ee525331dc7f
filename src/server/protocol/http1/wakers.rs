//! The tasks that wait on one connection.
//!
//! A stream wakes only the task that polled it last. But a request's handles can move to other
//! tasks: a body reader, a body writer, and any number of watchers for the client's leaving.

use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use crate::sync::lock;

#[derive(Default)]
pub(crate) struct Wakers {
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
    /// There have been two at once. The list is kept until the request ends, so it is allocated once.
    Many(Arc<WakerList>),
}

impl Wakers {
    /// Adds a reader. If there may be others, it returns the waker to poll the stream with, which
    /// wakes them all.
    pub(crate) fn add_reader(&mut self, waker: &Waker) -> Option<Waker> {
        match &self.readers {
            Readers::None => self.readers = Readers::One(waker.clone()),
            Readers::One(sole) if sole.will_wake(waker) => {}
            Readers::One(first) => {
                let both = Arc::new(WakerList(Mutex::new(vec![first.clone(), waker.clone()])));
                self.readers = Readers::Many(Arc::clone(&both));
                return Some(both.into());
            }
            Readers::Many(all) => {
                let mut wakers = lock(&all.0);
                if !wakers.iter().any(|other| other.will_wake(waker)) {
                    wakers.push(waker.clone());
                }
                return Some(Arc::clone(all).into());
            }
        }
        None
    }

    #[inline]
    pub(crate) fn wake_readers(&mut self) {
        match std::mem::take(&mut self.readers) {
            Readers::None => {}
            Readers::One(sole) => sole.wake(),
            Readers::Many(all) => {
                all.wake_by_ref();
                self.readers = Readers::Many(all);
            }
        }
    }

    pub(crate) fn has_writer(&self) -> bool {
        self.writer.is_some()
    }

    /// Sets the writer that waits, and returns the one that did.
    pub(crate) fn replace_writer(&mut self, waker: Option<Waker>) -> Option<Waker> {
        std::mem::replace(&mut self.writer, waker)
    }

    /// Wakes the readers and the writer, since what they wait for will not come.
    #[inline(always)]
    pub(crate) fn wake_handles(&mut self) {
        if !matches!(self.readers, Readers::None) || self.writer.is_some() {
            self.wake_readers();
            self.readers = Readers::None;
            self.writer.take().into_iter().for_each(Waker::wake);
        }
    }

    /// Notes the waker of a driver that goes to sleep.
    #[inline]
    pub(crate) fn suspend_driver(&mut self, waker: &Waker) {
        self.driver = Some(waker.clone());
    }

    /// Notes that the driver is running. A reader within it is polled now, and needs no wake-up.
    #[inline]
    pub(crate) fn resume_driver(&mut self) {
        if let Some(driver) = self.driver.take()
            && matches!(&self.readers, Readers::One(sole) if sole.will_wake(&driver))
        {
            self.readers = Readers::None;
        }
    }

    pub(crate) fn wake_driver(&mut self) {
        self.driver.take().into_iter().for_each(Waker::wake);
    }
}

struct WakerList(Mutex<Vec<Waker>>);

impl Wake for WakerList {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        lock(&self.0).drain(..).for_each(Waker::wake);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;

    #[derive(Default)]
    struct Count(AtomicUsize);

    impl Wake for Count {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
        }
    }

    #[test]
    fn two_readers_share_one_list_until_the_request_ends() {
        let counts: [Arc<Count>; 2] = Default::default();
        let [first, second] = counts.clone().map(Waker::from);
        let mut wakers = Wakers::default();
        assert!(wakers.add_reader(&first).is_none());
        let list = wakers.add_reader(&second).unwrap();
        for wait in 1..=3 {
            wakers.wake_readers();
            assert_eq!(counts.each_ref().map(|count| count.0.load(Relaxed)), [wait; 2]);
            for reader in [&first, &second] {
                assert_eq!(wakers.add_reader(reader).unwrap().data(), list.data());
            }
        }
        wakers.wake_handles();
        assert_eq!(counts.each_ref().map(|count| count.0.load(Relaxed)), [4; 2]);
        assert!(wakers.add_reader(&first).is_none());
    }
}
