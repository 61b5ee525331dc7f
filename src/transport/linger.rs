//! Closing without losing what has been written (RFC 9112 §9.6).
//!
//! A closed socket answers any input with a reset, and that discards all that the kernel has yet to
//! deliver, which can be megabytes. What the peer holds unread survives on Linux but not everywhere,
//! and its next write fails. So the write side is shut, and the socket stays open to discard input.
//!
//! ```text
//! Shutting ──> Delivering <──> Discarding
//! ```

use std::future::poll_fn;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Instant;

use super::{BufferedIo, MinRate, Progress, Stream, Timer, deadline_after};

/// No event says that the kernel's queue is empty, so it is asked, after pauses that double.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// A peer's first buffer takes about this much unread, so less is not worth a system call at a close.
pub(crate) const LONG_OUTPUT: u64 = 128 * 1024;

/// How long a peer is waited for.
#[derive(Clone, Copy, Default)]
pub(crate) struct LingerLimits {
    /// For progress, while there is output that it has not taken.
    pub(crate) write_timeout: Duration,
    pub(crate) rate: MinRate,
    /// For its close, apart from that.
    pub(crate) close_timeout: Duration,
    /// For its next bytes, if that is to end the wait for its close.
    pub(crate) quiet_timeout: Option<Duration>,
}

/// An HTTP/2 frame by which the peer will show that it has read its input.
pub(crate) struct Receipt {
    pub(crate) frame: [u8; 17],
    /// The most that it has to read first.
    pub(crate) unread: u64,
}

pub(crate) struct Linger {
    io: BufferedIo,
    stage: Stage,
    /// Whether the kernel may hold output even once the peer has shut its side.
    may_have_backlog: bool,
    receipt: Option<Receipt>,
    /// Whether the write side stays open until the receipt has come. nginx takes a response for cut
    /// if it reads the end of its input while it still owes the answer to a ping.
    is_held_open: bool,
    /// The last bytes of the input, in which the receipt may have begun.
    recent: [u8; 16],
    has_input_ended: bool,
    discarded: u64,
    quiet: Progress,
    delivery: Progress,
    pause: Duration,
    timer: Timer,
}

#[derive(Clone, Copy)]
enum Stage {
    /// The last output is written, and the write side shut.
    Shutting,
    /// The kernel holds output, and is next asked about it then.
    Delivering(Instant),
    /// The peer's close has been awaited since then.
    Discarding(Instant),
}

impl Linger {
    /// Writes the output of `io` and shuts its write side first.
    pub(crate) fn new(mut io: BufferedIo) -> Self {
        // There each read counts against the task's budget, so a flood cannot hold the thread. A
        // failure closes the stream, which the first poll then finds.
        _ = io.stream.move_to_runtime();
        Self {
            io,
            stage: Stage::Shutting,
            may_have_backlog: true,
            receipt: None,
            is_held_open: false,
            recent: [0; 16],
            has_input_ended: false,
            discarded: 0,
            quiet: Progress::default(),
            delivery: Progress::default(),
            pause: FIRST_PAUSE,
            timer: Timer::default(),
        }
    }

    /// For a stream whose write side has been shut.
    pub(crate) fn after_shutdown(stream: Stream, may_have_backlog: bool) -> Self {
        let stage = Stage::Discarding(Instant::now());
        Self { stage, may_have_backlog, ..Self::new(BufferedIo::new(stream)) }
    }

    /// Waits for `receipt` before it shuts the write side, unless the peer closes.
    pub(crate) fn with_receipt(self, receipt: Option<Receipt>) -> Self {
        let stage = if receipt.is_some() { Stage::Shutting } else { self.stage };
        Self { is_held_open: receipt.is_some(), receipt, stage, ..self }
    }

    /// Closes `stream`, on a task of its own if the kernel still holds output. `guard` lasts as long.
    /// TLS's closing alert is the caller's to send, who knows whether its message is whole.
    pub(crate) fn in_background(
        stream: &mut Stream,
        limits: LingerLimits,
        guard: impl Send + 'static,
    ) {
        if stream.has_backlog()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let mut linger = Self::new(BufferedIo::new(stream.take_bottom()));
            runtime.spawn(async move {
                let _guard = guard;
                poll_fn(|cx| linger.poll(cx, &limits)).await;
            });
        }
        *stream = Stream::Closed;
    }

    /// Whether a close now might keep the peer from reading all that was written.
    pub(crate) fn is_unfinished(&self) -> bool {
        self.receipt.is_some() || self.io.stream.has_backlog()
    }

    /// Ready when all that is left is to close.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>, limits: &LingerLimits) -> Poll<()> {
        // Before any read, which may spend the task's budget.
        if let Stage::Shutting = self.stage {
            match self.poll_shutdown(cx) {
                Poll::Ready(Ok(())) => self.stage = Stage::Delivering(Instant::now()),
                Poll::Ready(Err(_)) => {
                    self.receipt = None;
                    return Poll::Ready(());
                }
                Poll::Pending => {}
            }
        }
        let had_input_ended = self.has_input_ended;
        self.discard_input(cx);
        if self.is_held_open && self.receipt.is_none() {
            self.is_held_open = false;
            self.stage = Stage::Shutting;
            return self.poll(cx, limits);
        }
        // A peer that closes has usually read everything.
        let mut has_news = self.has_input_ended && !had_input_ended;
        loop {
            self.stage = match self.stage {
                Stage::Shutting => return self.poll_write_stalled(cx, limits),
                Stage::Delivering(next) => {
                    if !std::mem::take(&mut has_news) && Instant::now() < next {
                        ready!(self.timer.poll(cx, next));
                    }
                    if !self.io.stream.has_backlog() {
                        Stage::Discarding(Instant::now())
                    } else if self.has_stalled(limits) {
                        return Poll::Ready(());
                    } else {
                        self.pause = LONGEST_PAUSE.min(2 * self.pause);
                        Stage::Delivering(Instant::now() + self.pause)
                    }
                }
                Stage::Discarding(since) => {
                    if !self.has_input_ended {
                        let deadline = self.close_deadline(since, limits);
                        ready!(self.timer.poll(cx, deadline));
                    }
                    let is_ordinary = self.has_input_ended && !self.may_have_backlog;
                    if is_ordinary || !self.io.stream.has_backlog() {
                        return Poll::Ready(());
                    }
                    Stage::Delivering(Instant::now() + self.pause)
                }
            };
        }
    }

    fn poll_shutdown(&mut self, cx: &mut Context<'_>) -> Poll<std::io::Result<()>> {
        ready!(self.io.poll_flush(cx))?;
        if self.is_held_open {
            return Poll::Ready(Ok(()));
        }
        Pin::new(&mut self.io.stream).poll_shutdown(cx)
    }

    fn poll_write_stalled(&mut self, cx: &mut Context<'_>, limits: &LingerLimits) -> Poll<()> {
        while !self.has_stalled(limits) {
            let since = self.delivery.since(self.io.bytes_written());
            ready!(self.timer.poll(cx, deadline_after(since, limits.write_timeout)));
        }
        Poll::Ready(())
    }

    fn has_stalled(&mut self, limits: &LingerLimits) -> bool {
        let since = self.delivery.since(self.io.bytes_written());
        deadline_after(since, limits.write_timeout) <= Instant::now()
            && !self.delivery.excuse(&self.io.stream, limits.rate, 0)
    }

    fn close_deadline(&mut self, since: Instant, limits: &LingerLimits) -> Instant {
        if let Some(receipt) = &self.receipt {
            let timeouts = (receipt.unread / limits.rate.pace).clamp(1, u32::MAX.into()) as u32;
            return deadline_after(since, limits.write_timeout.saturating_mul(timeouts));
        }
        let deadline = deadline_after(since, limits.close_timeout);
        match limits.quiet_timeout {
            Some(quiet) => deadline.min(deadline_after(self.quiet.since(self.discarded), quiet)),
            None => deadline,
        }
    }

    fn discard_input(&mut self, cx: &mut Context<'_>) {
        let mut scratch = [MaybeUninit::uninit(); 16 * 1024];
        while !self.has_input_ended {
            let mut scratch = ReadBuf::uninit(&mut scratch);
            scratch.put_slice(&self.recent);
            let Poll::Ready(read) = Pin::new(&mut self.io.stream).poll_read(cx, &mut scratch)
            else {
                return;
            };
            let input = scratch.filled();
            let len = scratch.filled().len() - self.recent.len();
            self.has_input_ended = read.is_err() || len == 0;
            self.discarded += len as u64;
            self.recent.copy_from_slice(&input[len..]);
            // The input may begin within a frame, so it is searched and not parsed. A peer that puts
            // these bytes in a body only ends its own wait.
            self.receipt.take_if(|receipt| {
                self.has_input_ended || memchr::memmem::find(input, &receipt.frame).is_some()
            });
        }
    }
}
