//! The load generator: one thread, canned requests, and a check of every response.
//!
//! A [`Pool`] holds the connections to one server. [`waves`] drives it from the server's own core,
//! and [`polling`] from another. Every slice ends with nothing in flight, so that what the server
//! spent and what the load counted are the same requests.

mod check;
mod connection;
mod http2;
mod polling;
mod pool;
pub mod process;
pub mod waves;
mod websocket;

use std::time::Duration;

pub use self::pool::Pool;
pub use self::process::LoadProcess;
use crate::Result;

/// How long a server may stay silent while it owes a response.
pub const RESPONSE_TIMEOUT: Duration = Duration::from_secs(10);

/// How a connection makes its next request: [`Pool::send`] or [`Pool::reconnect_and_send`].
type Ask = fn(&mut Pool, usize) -> Result<()>;
