//! Joining two connections after a `101 Switching Protocols`. A quiet tunnel holds no buffer.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWrite};

use super::stall::{MinRate, Progress, StallTimer};
use super::timer::{Timer, deadline_after};
use super::upgraded::Upgraded;
use crate::spare_buffers;

/// The room for one read.
const READ_SIZE: usize = 32 * 1024;
/// What a visitor may still send to an upstream that has left, while it reads that one's last words.
const MAX_DISCARDED: usize = 64 * 1024;

impl Upgraded {
    /// Copies bytes both ways between this visitor and its `upstream`, until both have finished. When one finishes
    /// sending, the other is told. It holds no buffer while nothing moves.
    ///
    /// ```
    /// use std::time::Duration;
    /// use zerohttp::Upgraded;
    ///
    /// async fn join(visitor: Upgraded, upstream: Upgraded) -> std::io::Result<()> {
    ///     visitor.tunnel(upstream, Duration::from_secs(30), Duration::from_secs(3600)).await
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// If a side breaks, if one takes nothing of what waits for it for `stall_timeout`, or if nothing passes either
    /// way for `quiet_timeout`. Both connections are then aborted, so that neither peer takes that for an orderly
    /// end. So they are if the future is dropped.
    pub fn tunnel(
        self,
        upstream: Self,
        stall_timeout: Duration,
        quiet_timeout: Duration,
    ) -> impl Future<Output = io::Result<()>> + Send + Unpin {
        let mut tunnel = Tunnel {
            visitor: self,
            upstream,
            up: Direction::default(),
            down: Direction::default(),
            stall_timeout,
            quiet_timeout,
            silence: Progress::default(),
            timer: Timer::default(),
        };
        poll_fn(move |cx| tunnel.poll(cx))
    }
}

struct Tunnel {
    visitor: Upgraded,
    upstream: Upgraded,
    up: Direction,
    down: Direction,
    stall_timeout: Duration,
    quiet_timeout: Duration,
    /// Since when nothing has moved either way.
    silence: Progress,
    timer: Timer,
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        if self.up.state != State::Done || self.down.state != State::Done {
            self.visitor.abort();
            self.upstream.abort();
        }
    }
}

#[derive(Default)]
struct Direction {
    state: State,
    buffer: Vec<u8>,
    /// Grows with each step that it makes.
    moved: u64,
    stall: StallTimer,
}

#[derive(Clone, Copy, Default, Eq, PartialEq)]
enum State {
    #[default]
    Reading,
    /// The buffer has been written up to here.
    Writing(usize),
    /// The source has ended, and the other side is being told.
    ShuttingDown,
    /// The other side has left, and this many bytes for it have been thrown away.
    Discarding(usize),
    Done,
}

impl Tunnel {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { visitor, upstream, up, down, stall_timeout, quiet_timeout, silence, timer } =
            self;
        let mut sent = up.poll(cx, visitor, upstream);
        // To cut the tunnel now would reset the visitor, and take what it has not read yet.
        if matches!(&sent, Poll::Ready(Err(error)) if up.is_writing() && is_orderly_close(error)) {
            up.state = State::Discarding(0);
            sent = up.poll(cx, visitor, upstream);
        }
        if let [Poll::Ready(()), Poll::Ready(())] = [sent?, down.poll(cx, upstream, visitor)?] {
            return Poll::Ready(Ok(()));
        }
        if !up.is_writing() && !down.is_writing() {
            // A side that has finished changes nothing: the other may be working on its answer.
            let moved = up.moved + down.moved;
            loop {
                ready!(timer.poll(cx, deadline_after(silence.since(moved), *quiet_timeout)));
                if ![&*visitor, &*upstream]
                    .iter()
                    .any(|it| silence.excuse(it.stream(), MinRate::default(), 0))
                {
                    return time_out("nothing has passed for `quiet_timeout`");
                }
            }
        }
        if up.has_stalled(cx, upstream, *stall_timeout) {
            return time_out("the upstream has read nothing for `stall_timeout`");
        }
        if down.has_stalled(cx, visitor, *stall_timeout) {
            return time_out("the visitor has read nothing for `stall_timeout`");
        }
        Poll::Pending
    }
}

/// Whether a write or a shutdown failed since the peer has closed. After a reset it fails otherwise,
/// or the next read does.
fn is_orderly_close(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::NotConnected)
}

fn time_out(cause: &'static str) -> Poll<io::Result<()>> {
    Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, cause)))
}

impl Direction {
    fn is_writing(&self) -> bool {
        matches!(self.state, State::Writing(_) | State::ShuttingDown)
    }

    /// Whether `to` has taken nothing for `timeout`. If not, `cx` is woken when it might have.
    fn has_stalled(&mut self, cx: &mut Context<'_>, to: &Upgraded, timeout: Duration) -> bool {
        self.is_writing()
            && self
                .stall
                .poll_write(cx, to.stream(), self.moved, timeout, MinRate::default)
                .is_ready()
    }

    /// Ready once `from` has ended, and `to` has been told.
    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut Upgraded,
        to: &mut Upgraded,
    ) -> Poll<io::Result<()>> {
        let mut to = Pin::new(to);
        loop {
            self.state = match self.state {
                State::Reading => match ready!(self.poll_read(cx, from))? {
                    0 => State::ShuttingDown,
                    _ => State::Writing(0),
                },
                State::Writing(at) if at == self.buffer.len() => {
                    ready!(to.as_mut().poll_flush(cx))?;
                    State::Reading
                }
                State::Writing(at) => match ready!(to.as_mut().poll_write(cx, &self.buffer[at..]))?
                {
                    0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                    len => State::Writing(at + len),
                },
                State::ShuttingDown => {
                    ready!(to.as_mut().poll_shutdown(cx))?;
                    State::Done
                }
                State::Discarding(total) => match ready!(self.poll_read(cx, from))? {
                    0 => State::Done,
                    len if total + len <= MAX_DISCARDED => State::Discarding(total + len),
                    _ => return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into())),
                },
                State::Done => return Poll::Ready(Ok(())),
            };
            self.moved += 1;
        }
    }

    fn poll_read(&mut self, cx: &mut Context<'_>, from: &mut Upgraded) -> Poll<io::Result<usize>> {
        spare_buffers::borrow(&mut self.buffer).clear();
        self.buffer.reserve(READ_SIZE);
        let read = pin!(from.read_buf(&mut self.buffer)).poll(cx);
        if !matches!(read, Poll::Ready(Ok(1..))) {
            spare_buffers::offer(&mut std::mem::take(&mut self.buffer));
        }
        // This is how TLS reports a close without its alert, which browsers often leave out.
        read.map(|read| {
            read.or_else(
                |it| if it.kind() == io::ErrorKind::UnexpectedEof { Ok(0) } else { Err(it) },
            )
        })
    }
}
