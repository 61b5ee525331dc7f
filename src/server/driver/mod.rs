//! Accepting connections, and running the requests on them.
//!
//! A [`connection`] goes through the same states under either of two drivers. On a worker's own
//! [`thread`] the [`poller`] keeps it in a [`table`], with no task. Anywhere else it is driven as a
//! [`task`]. While it is busy it borrows a [`context`] from the [`pools`].
//!
//! An idle one can go to another worker's [`remote`]: when the [`watchdog`] finds its own stalled, or when
//! that one's [`balancer`] finds it too busy.

mod accept;
#[cfg(not(unix))]
mod accept_without_poller;
#[cfg(unix)]
mod balancer;
#[cfg(unix)]
mod batch;
#[cfg(unix)]
mod batching;
mod connection;
pub(super) mod context;
#[cfg(unix)]
mod deadlines;
#[cfg(all(test, unix))]
mod hand_over_tests;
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
mod moving;
#[cfg(unix)]
pub(super) mod poller;
#[cfg(unix)]
mod poller_state;
pub(super) mod pools;
#[cfg(feature = "deployment")]
mod proxy_header;
mod refuse;
#[cfg(unix)]
pub(super) mod remote;
#[cfg(unix)]
mod run_queue;
#[cfg(feature = "deployment")]
mod signals;
pub(super) mod supervisor;
#[cfg(unix)]
mod table;
#[cfg(unix)]
mod takeover;
pub(super) mod task;
pub(super) mod thread;
#[cfg(unix)]
mod turn;
#[cfg(any(unix, feature = "http2"))]
mod wake_queue;
#[cfg(unix)]
mod watchdog;
#[cfg(all(unix, feature = "websocket"))]
mod websockets;
