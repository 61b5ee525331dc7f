//! Helpers for code that polls streams by hand.

use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};

use tokio::io::{AsyncBufRead, ReadBuf};
use tokio::task::unconstrained;

/// A stream that reads into memory which has not been zeroed, as `AsyncRead` cannot without `unsafe`.
pub(crate) trait ReadToVec {
    /// Reads into the spare capacity of `buffer`, of which there must be some.
    fn poll_read_vec(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut Vec<u8>,
    ) -> Poll<io::Result<usize>>;
}

/// `AsyncRead::poll_read` for a `reader` that lends its bytes.
pub(crate) fn poll_read_buffered(
    mut reader: Pin<&mut impl AsyncBufRead>,
    cx: &mut Context<'_>,
    buf: &mut ReadBuf<'_>,
) -> Poll<io::Result<()>> {
    let bytes = ready!(reader.as_mut().poll_fill_buf(cx))?;
    let len = bytes.len().min(buf.remaining());
    buf.put_slice(&bytes[..len]);
    reader.consume(len);
    Poll::Ready(Ok(()))
}

/// Yields: the caller is polled again once the runtime has seen to its sockets, timers and tasks.
/// A plain wake-up would come before the sockets and timers.
#[cold]
pub(crate) fn poll_later<T>(cx: &mut Context<'_>) -> Poll<T> {
    _ = pin!(tokio::task::yield_now()).poll(cx);
    Poll::Pending
}

/// Polls `future` once, outside the task's budget.
#[inline]
pub(crate) fn now_or_never<F: Future>(future: F) -> Option<F::Output> {
    let mut cx = Context::from_waker(Waker::noop());
    match pin!(unconstrained(future)).poll(&mut cx) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}
