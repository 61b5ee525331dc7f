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

pub use error::{ProtocolError, misuse, protocol_error};
pub use field::{Field, Span};
pub use http1::{
    BodyDecoder, BodyEncoder, ChunkStep, ChunkedDecoder, Framing, HeadLimits, RequestHead,
    RequestParser, ResponseHead, ResponseParser, TrailerParser, encode,
};
pub use proxy::{ProxyError, ProxyStep, Relayed};
pub use queue::ByteQueue;
pub use short::rarely;
pub use syntax::{
    Strictness, is_cgi_twin, is_field_value, is_forbidden_trailer, is_token, list_items,
    parse_decimal,
};
