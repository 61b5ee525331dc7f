//! Accepting connections, and running the requests on them.
//!
//! A [`connection`] goes through the same states under either of two drivers. On a worker's own
//! [`thread`] the [`poller`] keeps it in a [`table`], with no task. Anywhere else it is driven as a
//! [`task`]. While it is busy it borrows a [`context`] from the [`pools`].

mod accept;
#[cfg(not(unix))]
mod accept_without_poller;
#[cfg(unix)]
mod batch;
mod connection;
pub(super) mod context;
#[cfg(unix)]
mod deadlines;
pub(super) mod handshake;
mod heap;
mod http1;
#[cfg(feature = "http2")]
mod http2;
#[cfg(unix)]
pub(super) mod inherit;
mod linger;
pub(super) mod listener;
#[cfg(unix)]
pub(super) mod poller;
pub(super) mod pools;
#[cfg(feature = "deployment")]
mod proxy_header;
mod refuse;
#[cfg(unix)]
mod run_queue;
#[cfg(feature = "deployment")]
mod signals;
pub(super) mod supervisor;
#[cfg(unix)]
mod table;
pub(super) mod task;
pub(super) mod thread;
#[cfg(any(unix, feature = "http2"))]
mod wake_queue;
