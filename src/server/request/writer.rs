//! [`BodyWriter`]: a response's body, piece by piece.

use std::fs::File;
use std::future::poll_fn;
use std::io::Write as _;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use tokio::io::AsyncWrite;

use super::state::Handle;
use crate::Headers;
use crate::budget::{Budget, Reservation};
use crate::message::{BodySink, write_all};
use crate::spare_buffers;

/// The body of a response whose head has been sent. See
/// [`RequestCtx::stream`](super::RequestCtx::stream).
///
/// Small writes are gathered, and leave as soon as the handler waits for anything, so an event is
/// never held back. A write waits while the client is behind.
///
/// A write fails if the client is gone or has stalled, if it would exceed a declared length, or if
/// the request has ended. It also fails if the response can have no body, as for HEAD: pass that
/// error on with `?`, and the server takes it for success.
pub struct BodyWriter {
    handle: Handle,
}

impl BodyWriter {
    pub(super) fn new(handle: Handle) -> Self {
        Self { handle }
    }

    pub(super) fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Another writer of the same body.
    pub(super) fn duplicate(&self) -> Self {
        Self::new(self.handle.clone())
    }

    /// Writes all of `bytes`. If the future is dropped, the front of them may have been written.
    pub async fn write_all(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        write_all(self, bytes.as_ref()).await
    }

    /// Writes formatted text. This is what `write!` calls; await its result.
    pub fn write_fmt<'a>(
        &'a mut self,
        text: fmt::Arguments<'_>,
    ) -> impl Future<Output = io::Result<()>> + use<'a> {
        let mut buffer = spare_buffers::take();
        let formatted = buffer.write_fmt(text);
        async move {
            formatted?;
            let written = write_all(self, &buffer).await;
            spare_buffers::offer(&mut buffer);
            written
        }
    }

    /// Takes all of `bytes` or none, once there is room.
    pub(super) fn poll_write_whole(
        &mut self,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<()>> {
        let mut state = self.handle.get()?;
        ready!(state.poll_room(cx))?;
        Poll::Ready(state.write_all(cx, bytes))
    }

    pub(super) fn budget(&self) -> io::Result<Arc<Budget>> {
        Ok(Arc::clone(self.handle.get()?.worker().server().budget()))
    }

    /// An empty reservation on the request's account, for what waits to be written.
    pub(super) fn reservation(&self) -> io::Result<Reservation> {
        Ok(Reservation::new(Some(self.handle.get()?.account().unpaced())))
    }

    /// Gives up on the rest of the body, in a way that the client cannot take for its end.
    pub(super) fn abort(&mut self) -> io::Result<()> {
        self.handle.get().map(|mut state| state.exchange.abort())
    }

    /// Waits until everything written has been handed to the operating system. Only a handler
    /// that goes on without ever waiting needs this.
    pub async fn flush(&mut self) -> io::Result<()> {
        poll_fn(|cx| Pin::new(&mut *self).poll_flush(cx)).await
    }

    /// Ends the body now, without trailers, so that the client need not wait for the handler to
    /// return.
    pub async fn finish(mut self) -> io::Result<()> {
        poll_fn(|cx| Pin::new(&mut self).poll_shutdown(cx)).await
    }
}

impl BodySink for BodyWriter {
    fn poll_write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.handle.get()?.poll_write(cx, bytes)
    }

    fn poll_send_file(
        &mut self,
        cx: &mut Context<'_>,
        file: &File,
        offset: u64,
        len: u64,
    ) -> Poll<io::Result<usize>> {
        self.handle.get()?.poll_send_file(cx, (file, offset, len))
    }

    fn is_plain_socket(&mut self) -> bool {
        self.handle.get().is_ok_and(|mut state| state.can_write_pipes())
    }

    /// The connection flushes whenever it waits. What is left is to stop if that has failed.
    fn idle(&mut self, _: &mut Context<'_>) -> io::Result<()> {
        self.handle.get()?.exchange.check_connection()
    }
}

/// Shutting down ends the body, as [`BodyWriter::finish`] does.
impl AsyncWrite for BodyWriter {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        BodySink::poll_write(self.get_mut(), cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut state = self.handle.get()?;
        state.flush_filters(cx)?;
        state.exchange.poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut state = self.handle.get()?;
        state.finish(cx, &Headers::new())?;
        state.exchange.poll_flush(cx)
    }
}

impl fmt::Debug for BodyWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BodyWriter").finish_non_exhaustive()
    }
}
