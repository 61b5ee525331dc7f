//! What the future of a pooled context says when it is done with a connection or a stream.

use super::http1::close_or_keep::Fate;
use super::http1::detached::DetachedResponse;
#[cfg(feature = "http2")]
use super::http2::serve::DetachedStream;

/// Why a connection or a stream no longer needs its context.
pub(crate) enum Released {
    Done(Fate),
    Detached(Box<DetachedResponse>),
    /// The input starts with the preface of HTTP/2.
    #[cfg(feature = "http2")]
    Http2Preface,
    #[cfg(feature = "http2")]
    DetachedStream(Box<DetachedStream>),
}
