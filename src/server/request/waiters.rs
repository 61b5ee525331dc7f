//! The tasks that wait on one request.
//!
//! A protocol wakes only the task that polled it last. But a request's handles can move to other
//! tasks: a body reader, a body writer, and any number of watchers for the client's leaving.

use std::task::{Context, Poll, Waker};

use crate::sync::WakerSet;

#[derive(Default)]
pub(super) struct Waiters {
    readers: WakerSet,
    writer: Option<Waker>,
    /// The request's driver, while it sleeps. It does the flushing, so a handle on another task has
    /// to wake it.
    driver: Option<Waker>,
}

impl Waiters {
    /// Polls `read` for a handle, which may not be the only one that waits for input.
    #[inline]
    pub(super) fn poll_input<T>(
        &mut self,
        cx: &mut Context<'_>,
        mut read: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        let mut output = read(cx);
        if output.is_pending() {
            self.readers.register(cx.waker());
            if let Some(all) = self.readers.combined() {
                output = read(&mut Context::from_waker(&all));
            }
        }
        if output.is_ready() {
            // A watcher may have stopped reading for want of room.
            self.readers.wake_all();
        }
        output
    }

    /// Notes whether the task of `cx` waits for the output to drain.
    #[inline]
    pub(super) fn note_writer(&mut self, cx: &Context<'_>, is_waiting: bool) {
        if is_waiting {
            self.writer = Some(cx.waker().clone());
            // A writer on another task may give up, so the driver takes the wait over.
            self.wake_driver();
        } else {
            self.writer.take_if(|writer| writer.will_wake(cx.waker()));
        }
    }

    #[inline]
    pub(super) fn wake_writer(&mut self) {
        if let Some(writer) = self.writer.take() {
            writer.wake();
        }
    }

    /// Wakes the readers and the writer, since what they wait for will not come.
    #[inline(always)]
    pub(super) fn wake_handles(&mut self) {
        if !self.readers.is_unused() {
            // Dropped, so that the next request's reader is not taken for one of several.
            std::mem::take(&mut self.readers).wake_all();
        }
        self.wake_writer();
    }

    pub(super) fn suspend_driver(&mut self, waker: &Waker) {
        self.driver = Some(waker.clone());
    }

    /// Notes that the driver is running. A reader within it is polled now, and needs no wake-up.
    #[inline]
    pub(super) fn resume_driver(&mut self) {
        if let Some(driver) = self.driver.take() {
            self.readers.remove(&driver);
        }
    }

    #[inline]
    pub(super) fn wake_driver(&mut self) {
        if let Some(driver) = self.driver.take() {
            driver.wake();
        }
    }
}
