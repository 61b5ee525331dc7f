//! A pool's settings and statistics.

use std::time::{Duration, Instant};

/// The limits of one origin's pool. See
/// [`configure_pool`](crate::client::ClientBuilder::configure_pool).
#[non_exhaustive]
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct PoolSettings {
    /// See
    /// [`max_connections_per_origin`](crate::client::ClientBuilder::max_connections_per_origin).
    pub max_connections: usize,
    /// See [`queue_timeout`](crate::client::ClientBuilder::queue_timeout).
    pub queue_timeout: Duration,
    /// See [`idle_timeout`](crate::client::ClientBuilder::idle_timeout).
    pub idle_timeout: Duration,
    /// See [`max_connection_age`](crate::client::ClientBuilder::max_connection_age).
    pub max_connection_age: Duration,
    /// See [`reuse_order`](crate::client::ClientBuilder::reuse_order).
    pub reuse_order: ReuseOrder,
}

impl Default for PoolSettings {
    fn default() -> Self {
        Self {
            max_connections: 512,
            queue_timeout: Duration::MAX,
            idle_timeout: Duration::from_secs(10),
            max_connection_age: Duration::from_secs(300),
            reuse_order: ReuseOrder::default(),
        }
    }
}

/// Which idle connection a call takes.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub enum ReuseOrder {
    /// The one that was used last. This lets surplus connections expire.
    #[default]
    Newest,
    /// The one that has been idle longest. This spreads calls over all connections.
    Oldest,
}

/// A client's gauges and counters, summed over its origins and runtimes.
///
/// They are read one after another, so on a busy client they need not add up exactly.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Stats {
    /// Connections that are in use, idle or being dialled.
    pub connections_open: u64,
    /// Connections that are idle.
    pub connections_idle: u64,
    /// Calls that wait for a connection of a full pool.
    pub calls_waiting: u64,
    /// Requests that have asked for a connection. Each redirect that is followed is one.
    pub requests: u64,
    /// Further attempts after a failed one, or after a status that is retried.
    pub retries: u64,
    /// Calls, uploads and downloads that ended in a timeout.
    pub timeouts: u64,
    /// Responses that were read [after their call had ended][late], to keep the connection.
    ///
    /// [late]: crate::client::ClientBuilder::finish_late_responses
    pub late_responses: u64,
    /// Connections that have been dialled, with or without success.
    pub dials: u64,
    /// Dials that failed.
    pub dials_failed: u64,
    /// When the last request began.
    pub last_used: Option<Instant>,
    /// The calls on HTTP/2 connections, beyond one for each.
    sharing: u64,
}

impl Stats {
    /// Requests under way: those that hold a connection or a stream, and those that wait for one.
    pub fn pending(&self) -> u64 {
        self.connections_open.saturating_sub(self.connections_idle)
            + self.calls_waiting
            + self.sharing
    }

    /// Counts an open HTTP/2 connection that has so many `streams`.
    #[cfg(feature = "http2")]
    pub(super) fn add_multiplexed(&mut self, streams: u64) {
        self.connections_idle += u64::from(streams == 0);
        self.sharing += streams.saturating_sub(1);
    }
}
