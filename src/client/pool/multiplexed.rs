//! An origin's HTTP/2 connections, which calls share, and the dials that are to add one.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};

use tokio::runtime;
use tokio::time::Instant;

use super::Stats;
use crate::client::exchange::http2::{Connection, Http2Stream, Waiters};
use crate::client::{Error, ErrorKind, Phase};
use crate::sync::lock;

#[derive(Default)]
pub(in crate::client) struct Multiplexed {
    connections: Mutex<Vec<Arc<Connection>>>,
    /// At most one for each runtime, since one connection may serve all who wait for it.
    dials: Mutex<Vec<Arc<SharedDial>>>,
    /// Whether the origin has turned out to speak only HTTP/1.
    is_http1: AtomicBool,
    pub(in crate::client) waiters: Arc<Waiters>,
}

/// A dial that any number of calls wait for.
pub(in crate::client) struct SharedDial {
    runtime: runtime::Id,
    pub(in crate::client) phase: Mutex<Phase>,
    has_connected: AtomicBool,
    outcome: OnceLock<Result<Arc<Connection>, Error>>,
}

impl Multiplexed {
    #[inline]
    pub(in crate::client) fn is_http1(&self) -> bool {
        self.is_http1.load(SeqCst)
    }

    pub(in crate::client) fn fall_back(&self) {
        self.is_http1.store(true, SeqCst);
    }

    /// A stream for a call on `runtime`, on the oldest connection that `is_wanted` and has room.
    pub(in crate::client) fn open(
        &self,
        runtime: runtime::Id,
        now: Instant,
        is_wanted: impl Fn(&Connection) -> bool,
    ) -> Option<(Http2Stream, Arc<Connection>)> {
        let connections = lock(&self.connections);
        let mut wanted = connections.iter().filter(|it| is_wanted(it));
        wanted.find_map(|it| Some((Http2Stream::open(it, runtime, now)?, Arc::clone(it))))
    }

    /// The dial that is under way on `runtime`.
    pub(in crate::client) fn dial(&self, runtime: runtime::Id) -> Option<Arc<SharedDial>> {
        lock(&self.dials).iter().find(|dial| dial.runtime == runtime).cloned()
    }

    /// Notes that a dial begins on `runtime`, unless one is under way there already.
    pub(in crate::client) fn begin_dial(&self, runtime: runtime::Id) -> Option<Arc<SharedDial>> {
        let mut dials = lock(&self.dials);
        if dials.iter().any(|other| other.runtime == runtime) {
            return None;
        }
        let dial = Arc::new(SharedDial::new(runtime));
        dials.push(Arc::clone(&dial));
        Some(dial)
    }

    /// Records the outcome of `dial`, unless it has ended already, and tells those who wait.
    pub(in crate::client) fn end_dial(
        &self,
        dial: &Arc<SharedDial>,
        outcome: Result<Arc<Connection>, Error>,
    ) {
        if dial.outcome.set(outcome.clone()).is_ok() {
            lock(&self.connections).extend(outcome);
            lock(&self.dials).retain(|other| !Arc::ptr_eq(other, dial));
            self.waiters.wake_all();
        }
    }

    /// Forgets the connection that `dial` has made.
    pub(in crate::client) fn remove(&self, dial: &SharedDial) {
        if let Some(Ok(connection)) = dial.outcome.get() {
            lock(&self.connections).retain(|other| !Arc::ptr_eq(other, connection));
        }
    }

    /// Has the connections close once they are idle: all of them, or those that are idle now.
    pub(super) fn retire(&self, only_idle: bool) {
        let connections = lock(&self.connections).clone();
        connections
            .iter()
            .filter(|it| !only_idle || it.stream_count() == 0)
            .for_each(|it| it.retire());
    }

    /// For a call that waits for a whole connection: until the result is dropped, one that is or
    /// becomes idle here closes, and so frees its place under the origin's limit.
    pub(in crate::client) fn reclaim_idle(&self) -> impl Drop {
        let (claim, connections) =
            (self.waiters.for_connection.join(), lock(&self.connections).clone());
        _ = connections.iter().any(|it| it.close_for_waiter());
        claim
    }

    pub(super) fn add_to(&self, stats: &mut Stats) {
        for connection in &*lock(&self.connections) {
            stats.connections_open += u64::from(!connection.has_permit());
            stats.add_multiplexed(connection.stream_count() as u64);
        }
    }

    /// The calls that wait for a stream. As over HTTP/1, one for each dial counts as having its
    /// connection.
    pub(super) fn waiting(&self) -> usize {
        self.waiters.for_stream.get().saturating_sub(lock(&self.dials).len())
    }
}

impl SharedDial {
    pub(in crate::client) fn new(runtime: runtime::Id) -> Self {
        Self {
            runtime,
            phase: Mutex::new(Phase::Connect),
            has_connected: AtomicBool::new(false),
            outcome: OnceLock::new(),
        }
    }

    pub(in crate::client) fn note_connected(&self) {
        self.has_connected.store(true, SeqCst);
    }

    /// Whether the server accepted, and then closed before any request, as one may that is reloading.
    pub(in crate::client) fn was_closed(&self) -> bool {
        match self.outcome.get() {
            Some(Err(error)) => {
                self.has_connected.load(SeqCst)
                    && matches!(error.kind(), ErrorKind::Connect | ErrorKind::Closed)
            }
            Some(Ok(connection)) => connection.has_closed_unused(),
            None => false,
        }
    }

    /// The error, if it has failed or its connection has closed unused.
    pub(in crate::client) fn failure(&self) -> Option<Error> {
        match self.outcome.get()? {
            Ok(connection) => connection.has_closed_unused().then(Error::closed_unused),
            Err(error) => Some(error.clone()),
        }
    }
}
