//! [`Worker`]: what everything on one worker's thread has at hand.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::clock::Clock;
use super::config::Config;
use super::error::Error;
use super::heartbeat::Label;
use super::panics;
use super::shared::{ServerShared, Wait, WorkerShared};
use super::shutdown::Shutdown;
use super::stats::Counters;
use super::values::Values;
use crate::large_buffers::{self, KeptBuffers};
use crate::transport::MinRate;
#[cfg(feature = "http2")]
use crate::wire::http2::{Role, Session};

pub(crate) struct Worker {
    server: Arc<ServerShared>,
    shared: Arc<WorkerShared>,
    clock: Clock,
    next_connection_id: Cell<u64>,
    connection_values: ConnectionValues,
    flood_limits: FloodLimits,
    kept_buffers: KeptBuffers,
    large_buffers: large_buffers::Owner,
    late_edit_warning: WarningLimit,
    #[cfg(feature = "http2")]
    abandoned: AbandonedRequests,
}

/// The HTTP/2 requests that run on after their client has left.
#[cfg(feature = "http2")]
#[derive(Default)]
pub(crate) struct AbandonedRequests {
    pub(crate) count: Cell<usize>,
    pub(crate) warning: WarningLimit,
}

/// What bounds a worker's reaction to a flood of connections.
#[derive(Default)]
pub(crate) struct FloodLimits {
    pub(crate) cap_warning: WarningLimit,
    /// Each refusal under way holds a clone.
    pub(crate) refusals: Rc<()>,
}

impl Worker {
    pub(crate) fn new(server: Arc<ServerShared>, index: usize) -> Self {
        // The workers share a quarter of the budget's size, but each can keep one context's buffers.
        let config = server.config();
        let quarter = usize::try_from(config.memory_budget / 4).unwrap_or(usize::MAX);
        let share = quarter / server.workers().len();
        let kept_buffers =
            KeptBuffers::new(share.max(config.max_pooled_buffer_size.saturating_mul(4)));
        Self {
            shared: Arc::clone(&server.workers()[index]),
            large_buffers: large_buffers::Owner::install(kept_buffers.new_part()),
            kept_buffers,
            server,
            clock: Clock::new(),
            next_connection_id: Cell::new(index as u64 + 1),
            connection_values: ConnectionValues::default(),
            flood_limits: FloodLimits::default(),
            late_edit_warning: WarningLimit::default(),
            #[cfg(feature = "http2")]
            abandoned: AbandonedRequests::default(),
        }
    }

    pub(crate) fn server(&self) -> &ServerShared {
        &self.server
    }

    pub(crate) fn late_edit_warning(&self) -> &WarningLimit {
        &self.late_edit_warning
    }

    #[cfg(feature = "http2")]
    pub(crate) fn abandoned(&self) -> &AbandonedRequests {
        &self.abandoned
    }

    pub(crate) fn shared(&self) -> &Arc<WorkerShared> {
        &self.shared
    }

    #[inline]
    pub(crate) fn config(&self) -> &Config {
        self.server.config()
    }

    #[inline]
    pub(crate) fn counters(&self) -> &Counters {
        self.shared.counters()
    }

    /// Whether so many requests are under way that they push each other out of the cache. It then pays
    /// to [prefetch](crate::prefetch) what the next one needs.
    #[inline]
    pub(crate) fn is_crowded(&self) -> bool {
        self.counters().busy.get() > 16
    }

    #[inline]
    pub(crate) fn shutdown(&self) -> &Shutdown {
        self.shared.shutdown()
    }

    /// What names the request that is running, should that block.
    #[inline]
    pub(crate) fn label(&self) -> &Label {
        self.shared.heartbeat().label()
    }

    pub(crate) fn clock(&self) -> &Clock {
        &self.clock
    }

    pub(crate) fn flood_limits(&self) -> &FloodLimits {
        &self.flood_limits
    }

    /// An empty part of what this worker keeps, for a new owner of buffers.
    pub(crate) fn kept_buffers(&self) -> KeptBuffers {
        self.kept_buffers.new_part()
    }

    pub(crate) fn large_buffers(&self) -> &large_buffers::Owner {
        &self.large_buffers
    }

    /// Ready once a shutdown has begun.
    pub(crate) fn stopping(&self) -> impl Future<Output = ()> + Send + use<> {
        let shared = Arc::clone(&self.shared);
        async move { shared.shutdown().begun().await }
    }

    #[inline]
    pub(crate) fn drop_connection_values(&self, id: u64) {
        let values = self.connection_values.0.borrow_mut().remove(&id);
        if let Some(values) = values {
            self.contain("the destructor of a connection's value", || drop(values));
        }
    }

    pub(crate) fn connection_values(&self) -> &ConnectionValues {
        &self.connection_values
    }

    /// Workers count in strides, so ids are unique without a shared counter.
    pub(crate) fn new_connection_id(&self) -> u64 {
        let id = self.next_connection_id.get();
        self.next_connection_id.set(id + self.server.workers().len() as u64);
        id
    }

    #[cfg(feature = "http2")]
    pub(crate) fn new_http2_session(&self) -> Session {
        let config = self.config();
        let now = self.clock.now().into_std();
        let settings = config.http2.unwrap_or_default().with_peer_pace(config.min_write_rate.pace);
        Session::new(Role::Server, settings, config.head_limits, now)
    }

    /// What a client that is written to is held to now.
    #[cold]
    pub(crate) fn min_write_rate(&self) -> MinRate {
        let rate = self.config().min_write_rate;
        let (_, waiting) = self.server.budget().usage();
        // Its response may hold the memory that they wait for. By default 20 KB/s is still enough.
        if waiting > 0 { MinRate { pace: rate.pace.saturating_mul(4), ..rate } } else { rate }
    }

    /// When a connection that has been quiet `since` then is closed.
    #[inline]
    pub(crate) fn idle_deadline(&self, wait: Wait, since: Instant) -> Instant {
        self.shared.idle_deadline(self.config(), wait, since)
    }

    /// Runs a user's code. A panic in it is counted and logged as one in `what`, and makes this
    /// return false.
    #[inline(always)]
    pub(crate) fn contain(&self, what: &'static str, code: impl FnOnce()) -> bool {
        panics::catch(code).map_err(|panic| self.report_panic(what, &panic)).is_ok()
    }

    #[cold]
    pub(crate) fn report_panic(&self, what: &'static str, panic: &Error) {
        self.counters().count_panic();
        tracing::error!(cause = ?panic.to_string(), "{what} failed");
    }
}

/// The values of each of a worker's connections that has any, by its id. Few do, so the others do not
/// pay for a field.
#[derive(Default)]
pub(crate) struct ConnectionValues(RefCell<BTreeMap<u64, Values>>);

impl ConnectionValues {
    #[inline]
    pub(crate) fn get<T: Clone + 'static>(&self, id: u64) -> Option<T> {
        self.0.borrow().get(&id)?.get().cloned()
    }

    #[inline]
    pub(crate) fn has_any(&self, id: u64) -> bool {
        let values = self.0.borrow();
        !values.is_empty() && values.contains_key(&id)
    }

    /// Returns the value that it replaces, so that its destructor runs outside the borrow.
    pub(crate) fn insert<T: 'static>(&self, id: u64, value: T) -> Option<T> {
        self.0.borrow_mut().entry(id).or_default().insert(value)
    }
}

/// Allows one warning a minute, so that a lasting trouble does not flood the log.
#[derive(Default)]
pub(crate) struct WarningLimit(Cell<Option<Instant>>);

impl WarningLimit {
    pub(crate) fn allows_another(&self) -> bool {
        let now = Instant::now();
        let is_due = self.0.get().is_none_or(|last| now - last >= Duration::from_secs(60));
        if is_due {
            self.0.set(Some(now));
        }
        is_due
    }
}
