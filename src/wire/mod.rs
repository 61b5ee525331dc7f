//! Protocols as bytes: HTTP/1, HTTP/2, WebSockets, the PROXY header, and the grammar and scanning
//! that they share.
//!
//! Nothing here knows a socket, a clock or a task. Bytes go in and a step comes out, so the server
//! and the client share one set of rules, and tests can cut the input anywhere.

mod error;
mod field;
mod http1;
#[cfg(feature = "http2")]
pub mod http2;
mod proxy;
mod queue;
mod scan;
pub mod short;
pub mod syntax;
#[cfg(test)]
mod testing;
#[cfg(feature = "websocket")]
pub mod websocket;

pub use error::ProtocolError;
pub use field::{Field, Span};
pub use http1::{
    ChunkStep, ChunkedDecoder, Framing, HeadLimits, HeadParser, RequestHead, ResponseHead, encode,
};
pub use proxy::{ProxyError, ProxyStep, Relayed};
pub use queue::ByteQueue;
pub use syntax::{
    has_prefix, is_cgi_twin, is_field_value, is_forbidden_trailer, is_host, is_token, list_items,
    parse_decimal,
};

/// How much sloppiness a peer is allowed.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Strictness {
    /// The grammar as written. For requests, where a second reading means smuggling.
    Strict,
    /// Also the common mistakes that cannot move the end of a message. For responses.
    Lenient,
}

/// Tells the optimiser that the branch it stands in is seldom taken.
#[cold]
#[inline]
pub fn rarely() {}
