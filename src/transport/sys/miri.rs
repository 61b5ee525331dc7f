//! Stands in for the system calls that Miri lacks, so that a server can run under it.
//!
//! Miri's socket pairs can only be read and written, and its epoll cannot watch another. So the runtime
//! watches a bell in place of each poller. The events themselves still come from the poller.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, Weak};

use rustix::buffer::Buffer;
use rustix::event::{EventfdFlags, eventfd};
use rustix::net::RecvFlags;
use socket2::Socket;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::sync::lock;

static BELLS: Mutex<Vec<Weak<OwnedFd>>> = Mutex::new(Vec::new());

pub(crate) type Watch = AsyncFd<Arc<OwnedFd>>;

pub(crate) fn watch(_: Arc<mio::Registry>) -> io::Result<Watch> {
    let bell = Arc::new(eventfd(0, EventfdFlags::NONBLOCK)?);
    lock(&BELLS).push(Arc::downgrade(&bell));
    // SAFETY: the descriptor is owned, and never swapped.
    Ok(unsafe { AsyncFd::register_with_interest(bell, Interest::READABLE) }?)
}

/// Has every poller look for events. Whoever may have caused one has to call this.
pub(crate) fn announce_events() {
    for bell in lock(&BELLS).iter().filter_map(Weak::upgrade) {
        _ = rustix::io::write(bell, &1u64.to_ne_bytes());
    }
}

pub(crate) fn send(socket: &Socket, bytes: &[u8]) -> io::Result<usize> {
    Ok(rustix::io::write(socket, bytes)?)
}

pub(crate) fn recv<B: Buffer<u8>>(
    socket: &Socket,
    buffer: B,
    _: RecvFlags,
) -> io::Result<(B::Output, ())> {
    Ok((rustix::io::read(socket, buffer)?, ()))
}
