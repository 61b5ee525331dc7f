//! HTTP/1.0 and HTTP/1.1: heads, framing and the chunked coding (RFC 9112).

mod body;
mod chunked;
pub mod encode;
mod framing;
mod head;
mod sloppy;

pub use body::{BodyDecoder, BodyEncoder};
pub use chunked::{ChunkStep, ChunkedDecoder};
pub use framing::Framing;
pub use head::{
    HeadLimits, RequestHead, RequestParser, ResponseHead, ResponseParser, TrailerParser,
};
