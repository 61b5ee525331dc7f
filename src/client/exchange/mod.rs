//! One request and its response on one connection.
//!
//! Buffered, streamed and pipelined calls all read and write through [`Http1`], and so share its
//! rules: when a response ends an upload, which failure is reported, and when the connection can
//! be used again. They differ only in the [`Timeout`] that they pass.

pub(super) mod head;
mod http1;

pub(super) use self::http1::{Delivery, Http1};
