//! The router, the ready-made middleware, the access log, metrics and the tower bridge.

mod access_log;
mod cors;
mod layers;
mod limits;
mod metrics;
mod router;
#[path = "../support/mod.rs"]
mod support;
#[cfg(feature = "tower")]
mod tower;
