//! The bound on handlers that run on after their client has left. Without one, a client could pile
//! them up as fast as it can cancel streams, or dial.

use std::rc::Rc;

use crate::server::core::worker::Worker;

/// One connection's part of its worker's count.
pub(super) struct Abandoned {
    worker: Rc<Worker>,
    count: usize,
    /// `max_abandoned_requests` and `max_concurrent_streams`.
    limit: usize,
    max_streams: usize,
    is_gone: bool,
}

impl Abandoned {
    pub(super) fn new(worker: &Rc<Worker>) -> Self {
        let settings = worker.config().http2.unwrap_or_default();
        Self {
            worker: Rc::clone(worker),
            count: 0,
            limit: settings.max_abandoned_requests,
            max_streams: settings.max_concurrent_streams as usize,
            is_gone: false,
        }
    }

    /// Whether a connection that has so many `requests` may start another. It has more than its
    /// streams only if some have been cancelled, and those beyond are counted.
    #[inline]
    pub(super) fn make_room(&mut self, requests: usize) -> bool {
        requests < self.max_streams || self.try_count(requests + 1 - self.max_streams)
    }

    /// Counts all the `requests` of a connection that has gone. False if they have to be dropped.
    /// One alone may always run on, as over HTTP/1.
    #[cold]
    pub(super) fn take_all(&mut self, requests: usize) -> bool {
        self.is_gone = requests > 0;
        let may_run = requests <= 1 || self.try_count(requests);
        if !may_run && self.worker.abandoned().warning.allows_another() {
            tracing::warn!(requests, "dropped handlers; see `max_abandoned_requests`");
        }
        may_run
    }

    /// Stops counting those that have ended, now that the connection has so many `requests`.
    #[inline]
    pub(super) fn note_requests(&mut self, requests: usize) {
        if self.count > 0 {
            let allowed = if self.is_gone { 0 } else { self.max_streams };
            self.set(self.count.min(requests.saturating_sub(allowed)));
        }
        self.is_gone &= requests > 0;
    }

    fn try_count(&mut self, count: usize) -> bool {
        let others = self.worker.abandoned().count.get() - self.count;
        let fits = count <= self.count || others + count <= self.limit;
        if fits {
            self.set(count);
        }
        fits
    }

    fn set(&mut self, count: usize) {
        let total = &self.worker.abandoned().count;
        total.set(total.get() + count - self.count);
        self.count = count;
    }
}

impl Drop for Abandoned {
    fn drop(&mut self) {
        self.set(0);
    }
}
