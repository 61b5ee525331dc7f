//! An origin's HTTP/2 connections, which calls share, and the dials that are to add one.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};

use tokio::runtime;
use tokio::time::Instant;

use super::settings::Stats;
use crate::client::exchange::http2::{Connection, Http2Stream, Learned, Waiters};
use crate::client::{Error, ErrorKind, Phase};
use crate::sync::lock;

#[derive(Default)]
pub(in crate::client) struct Multiplexed {
    connections: Mutex<Vec<Arc<Connection>>>,
    dials: Mutex<Dials>,
    /// How many streams the last connection took. Zero until there has been one.
    capacity: AtomicUsize,
    /// Whether the origin has turned out to speak only HTTP/1.
    is_http1: AtomicBool,
    pub(in crate::client) waiters: Arc<Waiters>,
    pub(in crate::client) learned: Arc<Learned>,
}

#[derive(Default)]
struct Dials {
    under_way: Vec<Arc<SharedDial>>,
    /// How many calls wait for a stream on each runtime.
    demand: Vec<(runtime::Id, usize)>,
}

/// Counts a call that waits for a stream, until it is dropped.
pub(in crate::client) struct Demand<'a> {
    multiplexed: &'a Multiplexed,
    runtime: runtime::Id,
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

    /// Has dials on `runtime` provide for one more call.
    pub(in crate::client) fn add_demand(&self, runtime: runtime::Id) -> Demand<'_> {
        let demand = &mut lock(&self.dials).demand;
        match demand.iter_mut().find(|(other, _)| *other == runtime) {
            Some((_, calls)) => *calls += 1,
            None => demand.push((runtime, 1)),
        }
        Demand { multiplexed: self, runtime }
    }

    /// The newest dial that is under way on `runtime`.
    pub(in crate::client) fn dial(&self, runtime: runtime::Id) -> Option<Arc<SharedDial>> {
        lock(&self.dials).under_way.iter().rfind(|dial| dial.runtime == runtime).cloned()
    }

    /// How many more dials the calls that wait on `runtime` need. Until a server has named its limit,
    /// a connection is taken to be good for `max_streams`.
    pub(in crate::client) fn missing_dials(&self, runtime: runtime::Id, max_streams: u32) -> usize {
        lock(&self.dials).missing(runtime, self.capacity(max_streams))
    }

    /// Notes that a dial begins on `runtime`, unless none is [missing](Self::missing_dials).
    pub(in crate::client) fn begin_dial(
        &self,
        runtime: runtime::Id,
        max_streams: u32,
    ) -> Option<Arc<SharedDial>> {
        let mut dials = lock(&self.dials);
        if dials.missing(runtime, self.capacity(max_streams)) == 0 {
            return None;
        }
        let dial = Arc::new(SharedDial::new(runtime));
        dials.under_way.push(Arc::clone(&dial));
        Some(dial)
    }

    fn capacity(&self, max_streams: u32) -> usize {
        match self.capacity.load(SeqCst) {
            0 => max_streams as usize,
            streams => streams,
        }
    }

    /// Records the outcome of `dial`, unless it has ended already, and tells those who wait.
    pub(in crate::client) fn end_dial(
        &self,
        dial: &Arc<SharedDial>,
        outcome: Result<Arc<Connection>, Error>,
    ) {
        if dial.outcome.set(outcome.clone()).is_ok() {
            if let Ok(connection) = outcome {
                self.capacity.store(connection.max_streams(), SeqCst);
                lock(&self.connections).push(connection);
            }
            lock(&self.dials).under_way.retain(|other| !Arc::ptr_eq(other, dial));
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

    /// Has the oldest connection that is shared take no more streams, which frees its permit.
    pub(in crate::client) fn retire_one(&self) {
        let connections = lock(&self.connections).clone();
        if let Some(connection) = connections.iter().find(|it| it.is_shared()) {
            connection.retire();
        }
    }

    /// For a call that waits for a whole connection: until the result is dropped, one that is or
    /// becomes idle here closes, and so frees its place under the origin's limit.
    pub(in crate::client) fn reclaim_idle(&self) -> impl Drop {
        let claim = self.waiters.for_connection.join();
        let connections = lock(&self.connections).clone();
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
        self.waiters.for_stream.get().saturating_sub(lock(&self.dials).under_way.len())
    }
}

impl Dials {
    fn missing(&self, runtime: runtime::Id, capacity: usize) -> usize {
        let calls = self.demand.iter().find(|(other, _)| *other == runtime).map_or(0, |it| it.1);
        let under_way = self.under_way.iter().filter(|dial| dial.runtime == runtime).count();
        calls.div_ceil(capacity).saturating_sub(under_way)
    }
}

impl Drop for Demand<'_> {
    fn drop(&mut self) {
        lock(&self.multiplexed.dials).demand.retain_mut(|(runtime, calls)| {
            *calls -= usize::from(*runtime == self.runtime);
            *calls > 0
        });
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

    pub(in crate::client) fn has_ended(&self) -> bool {
        self.outcome.get().is_some()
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
            Ok(connection) => connection.has_closed_unused().then(|| connection.closed_unused()),
            Err(error) => Some(error.clone()),
        }
    }
}
