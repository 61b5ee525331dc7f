//! Joining two connections after a `101 Switching Protocols`. A quiet tunnel holds no buffer.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncReadExt, AsyncWrite};

use super::settings::Timeouts;
use crate::transport::{Progress, Timer, deadline_after, spare_buffers};
use crate::{RequestCtx, Upgraded};

/// The room for one read.
const READ_SIZE: usize = 32 * 1024;

/// Has the response sent after the middleware, and then leaves the tunnel to a task, so that it holds no
/// context. A shutdown cuts it, since it has no end to wait for.
#[cold]
pub(super) fn open(ctx: &mut RequestCtx, upstream: Upgraded, timeouts: Timeouts) {
    let stopping = ctx.stopping();
    ctx.response.set_body("");
    ctx.upgrade_later(async move |visitor| {
        let (up, down, silence, timer) = Default::default();
        let mut tunnel = Tunnel { visitor, upstream, up, down, timeouts, silence, timer };
        tokio::spawn(async move {
            let ended = tokio::select! {
                () = stopping => Err(io::Error::other("the server is shutting down")),
                ended = poll_fn(|cx| tunnel.poll(cx)) => ended,
            };
            if let Err(error) = ended {
                tracing::debug!(%error, "a tunnel was cut");
                // Neither side may take this for an orderly end.
                tunnel.visitor.abort();
                tunnel.upstream.abort();
            }
        });
        Ok(())
    });
}

struct Tunnel {
    visitor: Upgraded,
    upstream: Upgraded,
    up: Direction,
    down: Direction,
    timeouts: Timeouts,
    /// Since when nothing has moved either way.
    silence: Progress,
    timer: Timer,
}

#[derive(Default)]
struct Direction {
    state: State,
    buffer: Vec<u8>,
    /// Grows with each step that it makes.
    moved: u64,
    stall: Progress,
}

#[derive(Clone, Copy, Default, Eq, PartialEq)]
enum State {
    #[default]
    Reading,
    /// The buffer has been written up to here.
    Writing(usize),
    /// The source has ended, and the other side is being told.
    ShuttingDown,
    Done,
}

impl Tunnel {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { visitor, upstream, up, down, timeouts, silence, timer } = self;
        let ended = [up.poll(cx, visitor, upstream)?, down.poll(cx, upstream, visitor)?];
        let timeout = match ended.map(|it| it.is_ready()) {
            [true, true] => return Poll::Ready(Ok(())),
            [false, false] => timeouts.quiet,
            _ => timeouts.stall,
        };
        let mut deadline = deadline_after(silence.since(up.moved + down.moved), timeout);
        for Direction { state, moved, stall, .. } in [up, down] {
            if let State::Writing(_) | State::ShuttingDown = state {
                deadline = deadline.min(deadline_after(stall.since(*moved), timeouts.stall));
            }
        }
        ready!(timer.poll(cx, deadline));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl Direction {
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
