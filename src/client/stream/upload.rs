//! The writer of a request's body.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use tokio::io::AsyncWrite;

use super::duplex::Duplex;
use crate::client::Error;
use crate::client::exchange::Step;
use crate::message::Headers;
use crate::sync::lock;
use crate::transport::Pipe;
use crate::wire::BodyEncoder;

/// What is left to write of a body that has ended.
const NOTHING: BodyEncoder = BodyEncoder::Sized { left: 0 };

/// The half of an [`Exchange`](super::Exchange) that writes the request's body.
///
/// It is also an [`AsyncWrite`], which buffers until it is flushed and finishes when it is shut
/// down. If it is dropped unfinished, the server sees a body that is cut short.
///
/// Writing fails with [`Closed`](crate::client::ErrorKind::Closed) once the server has refused
/// the request. The response can still be read then.
pub struct Upload {
    duplex: Arc<Mutex<Duplex>>,
    outgoing: BodyEncoder,
    trailers: Headers,
}

impl Upload {
    pub(super) fn new(duplex: Arc<Mutex<Duplex>>, outgoing: BodyEncoder) -> Self {
        Self { duplex, outgoing, trailers: Headers::new() }
    }

    /// Sends all of `bytes` now. If the future is dropped, some of them may have been sent.
    pub async fn write_all(&mut self, bytes: impl AsRef<[u8]>) -> Result<(), Error> {
        let mut bytes = bytes.as_ref();
        while !bytes.is_empty() {
            bytes = &bytes[poll_fn(|cx| self.poll_queue(cx, bytes)).await?..];
        }
        poll_fn(|cx| self.poll_send(cx)).await
    }

    /// The fields to send after the body, if it is chunked.
    pub fn trailers_mut(&mut self) -> &mut Headers {
        &mut self.trailers
    }

    /// Ends the body.
    ///
    /// # Errors
    ///
    /// Also if the body is shorter than its declared length.
    pub async fn finish(mut self) -> Result<(), Error> {
        poll_fn(|cx| self.poll_finish(cx)).await
    }

    /// Whether some of the next `len` bytes could be [taken from pipes](Self::take_from_pipe).
    pub(crate) fn can_take_pipes(&mut self, len: u64) -> bool {
        matches!(self.outgoing, BodyEncoder::Sized { left } if left >= len)
            && lock(&self.duplex).can_send_pipes(len)
    }

    /// Sends as much of what is in `pipe` as the socket takes now, and says how much.
    pub(crate) fn take_from_pipe(&mut self, cx: &mut Context<'_>, pipe: &mut Pipe) -> usize {
        let mut duplex = lock(&self.duplex);
        let sent = self.outgoing.count(duplex.send_pipe(cx, pipe));
        if self.outgoing == NOTHING {
            duplex.end_request();
        }
        sent
    }

    fn poll_queue(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<Result<usize, Error>> {
        let mut duplex = lock(&self.duplex);
        let taken = ready!(duplex.poll_writing(cx, &mut self.outgoing, Step::Bytes(bytes)))?;
        if self.outgoing == NOTHING {
            duplex.end_request();
        }
        Poll::Ready(Ok(taken))
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let mut duplex = lock(&self.duplex);
        if !duplex.is_request_sent() {
            ready!(duplex.poll_writing(cx, &mut self.outgoing, Step::Flush))?;
            duplex.release_if_done();
        }
        Poll::Ready(Ok(()))
    }

    fn poll_finish(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        if self.outgoing != NOTHING {
            let mut duplex = lock(&self.duplex);
            ready!(duplex.poll_writing(cx, &mut self.outgoing, Step::End(&self.trailers)))?;
            duplex.end_request();
            self.outgoing = NOTHING;
        }
        self.poll_send(cx)
    }
}

impl AsyncWrite for Upload {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().poll_queue(cx, bytes).map_err(Into::into)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().poll_send(cx).map_err(Into::into)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().poll_finish(cx).map_err(Into::into)
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let reader = lock(&self.duplex).leave_writing(self.outgoing == NOTHING);
        if let Some(waker) = reader {
            waker.wake();
        }
    }
}

impl fmt::Debug for Upload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upload").field("framing", &self.outgoing).finish_non_exhaustive()
    }
}
