//! What every layer above has at hand: the settings, the counters, the clock and the shutdown.
//!
//! A server's threads have a [`shared`] part in common. Each has a [`worker`] of its own, and a
//! [`peer`] for each of its connections.

pub(super) mod clock;
pub(super) mod completion;
pub(super) mod config;
pub(super) mod connection_info;
pub(super) mod error;
pub(super) mod heartbeat;
pub(super) mod panics;
pub(super) mod peer;
pub(super) mod permit;
pub(super) mod shared;
pub(super) mod shutdown;
pub(super) mod stats;
#[cfg(feature = "tls")]
pub(super) mod tls_info;
pub(super) mod upstream;
pub(super) mod values;
pub(super) mod worker;
