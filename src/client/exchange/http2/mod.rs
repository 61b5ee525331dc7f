//! Exchanges that share an HTTP/2 connection.
//!
//! A call queues frames in the [`connection`] through its [`stream`], and copies its response out of
//! it. One task, the [`driver`], moves the bytes.

mod connection;
mod driver;
mod lifetime;
mod liveness;
mod memory;
mod stream;
mod waiters;

pub(in crate::client) use self::connection::Connection;
pub(in crate::client) use self::driver::Driver;
pub(in crate::client) use self::stream::Http2Stream;
pub(in crate::client) use self::waiters::Waiters;
