//! HTTP/2 (RFC 9113).

mod memory;
pub(crate) mod shared;
pub(crate) mod stream;
