//! Bytes on a connection: one stream type, its buffers, and the one body reader and body writer
//! that the server and the client share.
//!
//! Everything here is polled rather than awaited, so that a caller can hold its state behind a
//! borrow that lasts one poll, and so that dropping a future never loses bytes.

mod buffered_io;
mod grace;
mod incoming;
mod linger;
mod network;
mod outgoing;
mod pipe;
mod poll;
#[cfg(unix)]
mod polled;
mod response_reader;
mod source;
mod stall;
mod standalone;
mod stream;
pub(crate) mod sys;
mod timer;
#[cfg(feature = "tls")]
pub(crate) mod tls;
mod upgraded;

pub(crate) use self::buffered_io::BufferedIo;
pub(crate) use self::grace::{Grace, timeout_with_grace};
pub(crate) use self::incoming::Incoming;
pub(crate) use self::linger::{LONG_OUTPUT, Linger, LingerLimits, Receipt};
pub(crate) use self::network::{ClientKey, Network, TrustedNetworks};
pub(crate) use self::outgoing::{Outgoing, misuse};
pub(crate) use self::pipe::Pipe;
pub(crate) use self::poll::{now_or_never, poll_later, poll_read_buffered};
#[cfg(unix)]
pub(crate) use self::polled::{PolledSocket, Registration, SocketKind};
pub(crate) use self::response_reader::{AfterResponse, ResponseReader};
pub(crate) use self::source::{BodySink, send_body, send_reader, write_all};
pub(crate) use self::stall::{Activity, MinRate, Progress, StallTimer};
pub use self::standalone::MessageReader;
pub(crate) use self::stream::Stream;
pub(crate) use self::timer::{Timer, deadline_after, timeout_at};
pub use self::upgraded::Upgraded;
use crate::wire::ProtocolError;

/// Wraps a peer's fault for callers that deal in I/O errors.
impl From<ProtocolError> for std::io::Error {
    #[cold]
    fn from(error: ProtocolError) -> Self {
        use std::io::ErrorKind;
        let kind = match error {
            ProtocolError::HeadTimeout | ProtocolError::BodyTimeout => ErrorKind::TimedOut,
            ProtocolError::IncompleteHead | ProtocolError::IncompleteBody => {
                ErrorKind::UnexpectedEof
            }
            _ => ErrorKind::InvalidData,
        };
        Self::new(kind, error)
    }
}

/// Takes a close without TLS's closing alert for an ordinary end of the stream. Use it only where
/// framing shows whether a message is whole.
#[inline]
fn ignore_missing_alert(error: std::io::Error) -> std::io::Result<usize> {
    if error.kind() == std::io::ErrorKind::UnexpectedEof { Ok(0) } else { Err(error) }
}

/// The peer's fault inside `error`, if that is what it is.
pub(crate) fn protocol_error(error: &std::io::Error) -> Option<ProtocolError> {
    error.get_ref()?.downcast_ref().copied()
}
