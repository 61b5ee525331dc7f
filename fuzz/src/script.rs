//! A peer that says what it was told to, piece by piece, and then closes.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::runtime::Builder;

use crate::Cuts;

/// The bytes that have been written to a [`Script`].
pub type Output = Arc<Mutex<Vec<u8>>>;

/// A stream whose reads and writes are short, and often have to wait.
pub struct Script {
    input: Vec<u8>,
    read: usize,
    output: Output,
    cuts: Cuts,
    has_waited: bool,
}

impl Script {
    pub fn new(input: &[u8], cuts: Cuts) -> Self {
        Self { input: input.to_vec(), read: 0, output: Arc::default(), cuts, has_waited: false }
    }

    pub fn output(&self) -> Output {
        Arc::clone(&self.output)
    }

    /// How many of `len` bytes may pass now.
    fn poll_turn(&mut self, cx: &mut Context<'_>, len: usize) -> Poll<usize> {
        if self.cuts.take(2) == 1 && !std::mem::replace(&mut self.has_waited, true) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        self.has_waited = false;
        Poll::Ready(self.cuts.take(len))
    }
}

impl AsyncRead for Script {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let wanted = buf.remaining().min(self.input.len() - self.read);
        let len = ready!(self.poll_turn(cx, wanted));
        buf.put_slice(&self.input[self.read..][..len]);
        self.read += len;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Script {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        // Longer than reads, since what we write is not what the fuzzer varies.
        let len = ready!(self.poll_turn(cx, bytes.len())).saturating_mul(16);
        let len = len.clamp(bytes.len() / 4, bytes.len());
        self.output.lock().unwrap().extend_from_slice(&bytes[..len]);
        Poll::Ready(Ok(len))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

/// Runs `future` on a paused clock. A script never stalls, so it is a failure if time has to pass.
pub fn run_paused<T>(future: impl Future<Output = T>) -> T {
    run_paused_within(Duration::from_millis(500), future)
}

/// Like [`run_paused`], for code that has reason to sleep for up to `limit`.
pub fn run_paused_within<T>(limit: Duration, future: impl Future<Output = T>) -> T {
    let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let guarded = async { tokio::time::timeout(limit, future).await };
    runtime.block_on(guarded).expect("a wake-up was lost")
}
