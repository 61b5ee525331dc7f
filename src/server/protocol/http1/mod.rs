//! HTTP/1 (RFC 9112).

pub(crate) mod connection;
mod timed_io;
