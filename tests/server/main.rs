//! The connection loop, as a client sees it on the wire.

mod afterwards;
mod batches;
mod blocking;
mod bodies;
mod budget;
mod clock;
#[cfg(target_os = "linux")]
mod closing;
mod errors;
mod fairness;
mod handover;
mod keep_alive;
mod panics;
mod platform;
mod protocol;
mod runtime;
mod shedding;
mod shutdown;
#[cfg(target_os = "linux")]
mod slow_peers;
mod sockets;
mod streams;
#[path = "../support/mod.rs"]
mod support;
mod tasks;
mod timing;
