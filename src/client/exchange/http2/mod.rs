//! Exchanges that share an HTTP/2 connection.
//!
//! A call queues frames in the [`connection`] through its [`stream`], and copies its response out of
//! it. One task, the [`driver`], moves the bytes.

mod connection;
mod driver;
mod fields;
mod learned;
mod lifetime;
mod liveness;
mod responses;
mod stream;
mod trial;
mod waiters;

pub(in crate::client) use self::connection::Connection;
pub(in crate::client) use self::driver::Driver;
pub(in crate::client) use self::fields::Unfit;
pub(in crate::client) use self::learned::Learned;
pub(in crate::client) use self::lifetime::Lifetime;
pub(in crate::client) use self::stream::Http2Stream;
pub(in crate::client) use self::waiters::Waiters;
