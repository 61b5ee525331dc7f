//! What a pool can be told, and what it can tell.

use std::time::{Duration, Instant};

/// The limits of one origin's pool. See [`configure_pool`](crate::client::ClientBuilder::configure_pool).
#[non_exhaustive]
#[derive(Clone, Debug)]
pub struct PoolSettings {
    /// See [`ClientBuilder::max_connections`](crate::client::ClientBuilder::max_connections).
    pub max_connections: usize,
    /// See [`ClientBuilder::queue_timeout`](crate::client::ClientBuilder::queue_timeout).
    pub queue_timeout: Duration,
    /// See [`ClientBuilder::idle_timeout`](crate::client::ClientBuilder::idle_timeout).
    pub idle_timeout: Duration,
    /// See [`ClientBuilder::max_age`](crate::client::ClientBuilder::max_age).
    pub max_age: Duration,
    /// See [`ClientBuilder::reuse_order`](crate::client::ClientBuilder::reuse_order).
    pub reuse_order: ReuseOrder,
}

impl Default for PoolSettings {
    fn default() -> Self {
        Self {
            max_connections: 512,
            queue_timeout: Duration::MAX,
            idle_timeout: Duration::from_secs(10),
            max_age: Duration::from_secs(300),
            reuse_order: ReuseOrder::Newest,
        }
    }
}

/// Which idle connection a call takes.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum ReuseOrder {
    /// The one that was used last. Its buffers are warm, and surplus connections expire.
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
    pub connections: usize,
    /// Connections that are idle.
    pub idle: usize,
    /// Calls that wait for a connection of a full pool.
    pub waiting: usize,
    /// Requests that have asked for a connection. Each redirect that is followed is one.
    pub requests: u64,
    /// Further attempts after a failed one.
    pub retries: u64,
    /// Connections that have been dialled, with or without success.
    pub dials: u64,
    /// Dials that failed.
    pub failed_dials: u64,
    /// When the last request began.
    pub last_used: Option<Instant>,
}

impl Stats {
    /// Requests under way: those that hold a connection and those that wait for one.
    pub fn pending(&self) -> usize {
        self.connections.saturating_sub(self.idle) + self.waiting
    }
}
