//! Private items that benchmarks and fuzz targets use.
//!
//! Not part of the stable API: anything here can change or go in any release.

#[cfg(feature = "files")]
pub use crate::handlers::files::path::{PathMapping, PathRefusal};
#[cfg(all(unix, feature = "server"))]
pub use crate::server::local::serve_listener;
#[cfg(feature = "client")]
pub use crate::wire::ResponseParser;
#[cfg(feature = "http2")]
pub use crate::wire::http2;
pub use crate::wire::syntax::is_dropped_trailer;
pub use crate::wire::{
    ChunkStep, ChunkedDecoder, Field, Framing, HeadLimits, RequestHead, RequestParser,
    ResponseHead, Span, Strictness, TrailerParser,
};
#[cfg(feature = "deployment")]
pub use crate::wire::{ProxyError, ProxyStep, Relayed};
