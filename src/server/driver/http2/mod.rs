//! Driving an HTTP/2 connection (RFC 9113).

mod abandoned;
pub(super) mod connection;
mod runners;
