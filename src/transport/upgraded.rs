//! A connection that has left HTTP behind.

use std::any::Any;
use std::fmt;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{BufferedIo, Linger, LingerLimits, Stream};

/// A connection after a hijack, a `101 Switching Protocols` or an ALPN hand-off.
///
/// Reading first yields the bytes that arrived behind the last HTTP message. No limit or timeout
/// applies any more. Dropping it closes the connection, once the peer has what was flushed or has
/// stopped reading.
pub struct Upgraded {
    stream: Stream,
    unread: Bytes,
    /// Whatever counts this connection as open.
    permit: Option<Box<dyn Any + Send>>,
    linger_limits: LingerLimits,
}

impl Upgraded {
    /// Takes the stream and the unread input of `io`, whose output has been flushed.
    pub(crate) fn new(
        io: &mut BufferedIo,
        permit: Option<Box<dyn Any + Send>>,
        linger_limits: LingerLimits,
    ) -> Self {
        let unread = Bytes::copy_from_slice(io.input());
        io.clear();
        Self { stream: std::mem::take(&mut io.stream), unread, permit, linger_limits }
    }

    /// The bytes that have arrived already, which the next reads will return.
    pub fn unread(&self) -> &[u8] {
        &self.unread
    }

    #[cfg(feature = "websocket")]
    pub(crate) fn into_io(mut self) -> BufferedIo {
        let mut io = BufferedIo::new(std::mem::take(&mut self.stream));
        io.preload(&self.unread);
        io
    }

    pub(crate) fn stream(&self) -> &Stream {
        &self.stream
    }

    /// See [`Stream::abort`].
    pub(crate) fn abort(&mut self) {
        self.stream.abort();
    }
}

impl Drop for Upgraded {
    fn drop(&mut self) {
        Linger::in_background(&mut self.stream, self.linger_limits, self.permit.take());
    }
}

impl AsyncRead for Upgraded {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            return Pin::new(&mut self.stream).poll_read(cx, buf);
        }
        let len = self.unread.len().min(buf.remaining());
        buf.put_slice(&self.unread[..len]);
        self.unread.advance(len);
        if self.unread.is_empty() {
            self.unread = Bytes::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Upgraded {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

impl fmt::Debug for Upgraded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upgraded").field("unread", &self.unread.len()).finish_non_exhaustive()
    }
}
