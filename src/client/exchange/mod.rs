//! One request and its response: on an HTTP/1 connection, or on a stream of an HTTP/2 one.
//!
//! Buffered, streamed and pipelined calls all read and write through these, and so share their
//! rules: when a response ends an upload, which failure is reported, and when the connection can
//! be used again. They differ only in the [`Timeout`] that they pass.

pub(super) mod head;
mod http1;
#[cfg(feature = "http2")]
pub(super) mod http2;
mod step;

pub(super) use self::http1::Http1;
pub(super) use self::step::{BodyMode, Step, Timeout, Written};
