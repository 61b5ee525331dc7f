//! HTTP/1 on one connection (RFC 9112).
//!
//! [`serve`] is the loop: a head from [`head_reader`], the handler, and again. [`connection`] has
//! the states that a request and its response go through, and [`timed_io`] the bytes under them.

pub(super) mod close_or_keep;
pub(super) mod connection;
pub(super) mod detached;
pub(super) mod head_reader;
pub(super) mod serve;
mod timed_io;
mod wakers;
