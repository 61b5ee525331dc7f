//! A worker: one thread's share of a server.
//!
//! A [`connection`] goes through the same states under either of two drivers. On a worker's own
//! [`thread`] the [`poller`] keeps it in a [`table`], with no task. Anywhere else it is driven as a
//! [`task`]. While it is busy it borrows a context from the [`pool`].

mod accept;
#[cfg(not(unix))]
mod accept_loop;
#[cfg(unix)]
mod batch;
mod caps;
pub(super) mod clock;
mod connection;
mod connection_values;
#[cfg(unix)]
mod deadlines;
pub(super) mod handshake;
pub(super) mod heap;
mod kept_buffers;
mod linger;
pub(super) mod permit;
#[cfg(unix)]
pub(super) mod poller;
pub(super) mod pool;
pub(super) mod pools;
mod proxy;
mod refuse;
pub(super) mod released;
#[cfg(unix)]
mod run_queue;
pub(super) mod shared;
pub(super) mod shutdown;
mod spares;
pub(super) mod state;
#[cfg(unix)]
mod table;
pub(super) mod task;
pub(super) mod thread;
#[cfg(any(unix, feature = "http2"))]
pub(super) mod wake_queue;
mod warning_limit;
