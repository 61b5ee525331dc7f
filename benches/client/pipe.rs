//! The twin of `fasthttputil.PipeConns`: a connection in memory whose ends may be on two threads.
//!
//! As there, a write copies into a pooled buffer, a read copies out of it and gives it back, and
//! an idle pipe holds none. `tokio::io::duplex` keeps one buffer per direction instead.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// Once this many bytes are unread, writing waits.
const CAPACITY: usize = 64 * 1024;

thread_local!(static POOL: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) });

/// One end of a pipe.
pub struct End {
    sides: Arc<Mutex<[Side; 2]>>,
    index: usize,
}

/// What is on its way to one end.
#[derive(Default)]
struct Side {
    unread: Vec<u8>,
    is_closed: bool,
    /// The task that uses this end, and whether it waits to read or to write.
    waker: Option<Waker>,
    is_waiting: bool,
}

pub fn pair() -> (End, End) {
    let sides = Arc::default();
    (End { sides: Arc::clone(&sides), index: 0 }, End { sides, index: 1 })
}

impl End {
    /// Runs `act` on this end's side and the peer's.
    fn with<T>(&self, act: impl FnOnce(&mut Side, &mut Side) -> T) -> T {
        let mut sides = self.sides.lock().unwrap();
        let [first, second] = &mut *sides;
        if self.index == 0 { act(first, second) } else { act(second, first) }
    }
}

impl Side {
    fn wait<T>(&mut self, cx: &Context<'_>) -> Poll<T> {
        self.waker.get_or_insert_with(|| cx.waker().clone()).clone_from(cx.waker());
        self.is_waiting = true;
        Poll::Pending
    }

    fn wake(&mut self) {
        if std::mem::take(&mut self.is_waiting) {
            self.waker.iter().for_each(Waker::wake_by_ref);
        }
    }

    fn close(&mut self) {
        self.is_closed = true;
        self.wake();
    }
}

impl AsyncRead for End {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.with(|own, peer| {
            if own.unread.is_empty() {
                return if own.is_closed { Poll::Ready(Ok(())) } else { own.wait(cx) };
            }
            if own.unread.len() >= CAPACITY {
                peer.wake();
            }
            let len = own.unread.len().min(buf.remaining());
            buf.put_slice(&own.unread[..len]);
            if len == own.unread.len() {
                own.unread.clear();
                POOL.with_borrow_mut(|pool| pool.push(std::mem::take(&mut own.unread)));
            } else {
                own.unread.drain(..len);
            }
            Poll::Ready(Ok(()))
        })
    }
}

impl AsyncWrite for End {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.with(|own, peer| {
            if peer.is_closed {
                return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
            }
            if peer.unread.len() >= CAPACITY {
                return own.wait(cx);
            }
            if peer.unread.capacity() == 0 {
                peer.unread = POOL.with_borrow_mut(Vec::pop).unwrap_or_default();
            }
            peer.unread.extend_from_slice(bytes);
            peer.wake();
            Poll::Ready(Ok(bytes.len()))
        })
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.with(|_, peer| peer.close());
        Poll::Ready(Ok(()))
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.with(|own, peer| {
            (own.is_closed, own.waker) = (true, None);
            peer.close();
        });
    }
}
