//! HTTP/2: clients that pass each limit beside a healthy one, streams that stall, and shutdowns under load.

mod client;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../../../tests/support/frames.rs"]
mod frames;
mod limits;
#[cfg(feature = "websocket")]
pub mod stalls;
mod stopping;

pub use self::limits::run as limits;
pub use self::stopping::run as shutdown;
