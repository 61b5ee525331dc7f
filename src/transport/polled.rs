//! A socket that a server's own poller watches, in place of tokio's reactor.
//!
//! It keeps its readiness itself, so it needs no allocation. Whoever owns the poller passes each
//! event on with [`PolledSocket::set_ready`].

use std::io;
use std::ops::BitOrAssign;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use mio::event::Event;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use rustix::buffer::spare_capacity;
use rustix::net::RecvFlags;
#[cfg(not(miri))]
use rustix::net::recv;
use socket2::Socket;
use tokio::io::ReadBuf;

use super::sys;
#[cfg(miri)]
use super::sys::recv;

/// The kinds of socket that a server accepts.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum SocketKind {
    Tcp,
    Unix,
}

/// A poller, and the token under which it is to report one socket.
pub(crate) struct Registration {
    pub(crate) registry: Arc<Registry>,
    pub(crate) token: u32,
}

/// What a poller has reported of a socket, in one event or in several.
#[derive(Clone, Copy, Default)]
pub(crate) struct Readiness(u8);

impl Readiness {
    const READABLE: u8 = 1;
    const READ_CLOSED: u8 = 2;
    const WRITABLE: u8 = 4;
    const ERROR: u8 = 8;

    #[inline]
    pub(crate) fn of(event: &Event) -> Self {
        let bit = |is_set, bit| if is_set { bit } else { 0 };
        Self(
            bit(event.is_readable(), Self::READABLE)
                | bit(event.is_read_closed(), Self::READ_CLOSED)
                | bit(event.is_writable() || event.is_write_closed(), Self::WRITABLE)
                | bit(event.is_error(), Self::ERROR),
        )
    }

    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub(crate) fn is_error(self) -> bool {
        self.has_any(Self::ERROR)
    }

    fn has_any(self, bits: u8) -> bool {
        self.0 & bits != 0
    }
}

impl BitOrAssign for Readiness {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

pub(crate) struct PolledSocket {
    socket: Socket,
    kind: SocketKind,
    registry: Arc<Registry>,
    token: u32,
    /// `None` until it first has to wait, which one that is answered and closed at once never does.
    watched: Option<Interest>,
    input: Input,
    is_writable: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

/// What a read is expected to find. The poller reports edges, so this has to be remembered.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum Input {
    /// Perhaps bytes, which are left where they are for now.
    Held,
    Nothing,
    Bytes,
    /// Perhaps bytes, and then the end or an error, of which there will be no further event.
    BytesThenEnd,
}

impl PolledSocket {
    /// Takes a non-blocking socket, which counts as ready until a call shows otherwise.
    pub(crate) fn new(socket: Socket, kind: SocketKind, registration: Registration) -> Self {
        let Registration { registry, token } = registration;
        let input = Input::Bytes;
        let reader = None;
        let writer = None;
        Self {
            socket,
            kind,
            registry,
            token,
            watched: None,
            input,
            is_writable: true,
            reader,
            writer,
        }
    }

    /// Takes the socket out of the poller.
    pub(super) fn into_socket(self) -> io::Result<(Socket, SocketKind)> {
        if self.watched.is_some() {
            self.registry.deregister(&mut SourceFd(&self.socket.as_raw_fd()))?;
        }
        Ok((self.socket, self.kind))
    }

    /// The socket, to be closed. That takes it out of the poller.
    pub(super) fn into_closing(self) -> Socket {
        self.socket
    }

    /// Takes it out of its poller, so that it can [go to another](Self::rebind).
    pub(crate) fn unwatch(&mut self) {
        if self.watched.take().is_some() {
            // If this fails, the old poller gets events that are only hints.
            _ = self.registry.deregister(&mut SourceFd(&self.socket.as_raw_fd()));
        }
        self.reader = None;
        self.writer = None;
    }

    /// Gives a socket that no poller watches to another. It counts as ready until a call shows otherwise.
    pub(crate) fn rebind(&mut self, registration: Registration) {
        self.registry = registration.registry;
        self.token = registration.token;
        self.is_writable = true;
        self.assume_readable();
    }

    pub(super) fn socket(&self) -> &Socket {
        &self.socket
    }

    pub(super) fn kind(&self) -> SocketKind {
        self.kind
    }

    /// Records `events`, and wakes whoever waits for it.
    ///
    /// An event is only a hint. While a child process is being started it holds copies of all
    /// descriptors, so a socket that was closed here can still be reported under its old token.
    #[inline]
    pub(crate) fn set_ready(&mut self, events: Readiness) {
        if events.has_any(Readiness::READ_CLOSED | Readiness::ERROR) {
            self.input = Input::BytesThenEnd;
        } else if events.has_any(Readiness::READABLE) && self.input == Input::Nothing {
            self.input = Input::Bytes;
        }
        self.is_writable |= events.has_any(Readiness::WRITABLE | Readiness::ERROR);
        if self.reader.is_some() || self.writer.is_some() {
            self.wake();
        }
    }

    fn wake(&mut self) {
        let is_readable = self.is_readable();
        let is_writable = self.is_writable;
        self.reader.take_if(|_| is_readable).into_iter().for_each(Waker::wake);
        self.writer.take_if(|_| is_writable).into_iter().for_each(Waker::wake);
    }

    /// Whether a read is worth trying.
    #[inline]
    pub(crate) fn is_readable(&self) -> bool {
        self.input > Input::Nothing
    }

    /// Whether a write is worth trying.
    #[inline]
    pub(crate) fn is_writable(&self) -> bool {
        self.is_writable
    }

    /// Has reads find nothing, until it is [released](Self::release_input) or the peer closes.
    pub(crate) fn hold_input(&mut self) {
        if self.input != Input::BytesThenEnd {
            self.input = Input::Held;
        }
    }

    pub(crate) fn release_input(&mut self) {
        self.assume_readable();
        self.wake();
    }

    /// Makes the next read ask the kernel, whatever the poller has reported.
    #[inline]
    pub(crate) fn assume_readable(&mut self) {
        self.input = self.input.max(Input::Bytes);
    }

    /// Leaves it to the poller to say when there is input, even if some has arrived already.
    pub(crate) fn assume_empty(&mut self) {
        debug_assert!(self.watched.is_none(), "only registering reports what has arrived");
        self.input = Input::Nothing;
    }

    /// Whether the connection has failed, as by a reset. It clears the error, so close it then.
    #[cold]
    pub(crate) fn has_failed(&self) -> bool {
        matches!(self.socket.take_error(), Ok(Some(_)))
    }

    /// Makes sure that the poller reports input and failures.
    #[inline]
    pub(crate) fn watch_input(&mut self) -> io::Result<()> {
        if self.watched.is_some() { Ok(()) } else { self.watch(Interest::READABLE) }
    }

    /// Like [`Self::watch_input`], for a socket that no task waits on any more.
    #[inline]
    pub(crate) fn park(&mut self) -> io::Result<()> {
        self.reader = None;
        self.writer = None;
        self.watch_input()
    }

    /// Reads, unless that would have to wait. If a ring has `done` the call, only its result is noted.
    #[inline]
    pub(crate) fn try_read(
        &mut self,
        buffer: &mut [u8],
        done: Option<io::Result<usize>>,
    ) -> Option<io::Result<usize>> {
        self.try_read_with(buffer.len(), |socket| {
            done.unwrap_or_else(|| Ok(recv(socket, buffer, RecvFlags::empty())?.0))
        })
    }

    pub(super) fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match self
            .is_readable()
            .then(|| self.try_read(buffer.initialize_unfilled(), None))
            .flatten()
        {
            Some(read) => Poll::Ready(read.map(|len| buffer.advance(len))),
            None => self.wait_for_input(cx),
        }
    }

    /// Reads into the spare capacity of `buffer`, of which there must be some.
    #[inline]
    pub(super) fn poll_read_vec(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut Vec<u8>,
    ) -> Poll<io::Result<usize>> {
        let read = self.try_read_with(buffer.capacity() - buffer.len(), |socket| {
            Ok(recv(socket, spare_capacity(buffer), RecvFlags::empty())?.0)
        });
        read.map_or_else(|| self.wait_for_input(cx), Poll::Ready)
    }

    /// Calls `read` once there is input. It may take less than there is.
    pub(super) fn poll_read_with(
        &mut self,
        cx: &mut Context<'_>,
        read: impl FnOnce(&Socket) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        self.try_read_with(0, read).map_or_else(|| self.wait_for_input(cx), Poll::Ready)
    }

    /// Like [`Self::poll_read_vec`], for no more than `max` bytes of the spare capacity.
    pub(super) fn poll_read_at_most(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut Vec<u8>,
        max: usize,
    ) -> Poll<io::Result<usize>> {
        let read = self.try_read_with(max, |socket| sys::recv_at_most(socket, buffer, max));
        read.map_or_else(|| self.wait_for_input(cx), Poll::Ready)
    }

    #[inline(always)]
    fn try_read_with(
        &mut self,
        room: usize,
        read: impl FnOnce(&Socket) -> io::Result<usize>,
    ) -> Option<io::Result<usize>> {
        let result = self.is_readable().then(|| read(&self.socket)).filter(|it| !would_block(it));
        match result {
            None => self.input = self.input.min(Input::Nothing),
            // A short read has emptied the socket (epoll(7)), which saves asking again.
            Some(Ok(len)) if (1..room).contains(&len) && self.input == Input::Bytes => {
                self.input = Input::Nothing;
            }
            Some(_) => {}
        }
        result
    }

    fn wait_for_input<T>(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<T>> {
        self.watch_input()?;
        self.reader.get_or_insert_with(|| cx.waker().clone()).clone_from(cx.waker());
        Poll::Pending
    }

    /// Writes, unless that would have to wait. If a ring has `done` the call, only its result is noted.
    #[inline]
    pub(crate) fn try_write(
        &mut self,
        bytes: &[u8],
        done: Option<io::Result<usize>>,
    ) -> Option<io::Result<usize>> {
        self.try_write_with(|socket| done.unwrap_or_else(|| sys::send(socket, bytes)))
    }

    /// Calls `write` once the socket has room.
    #[inline(always)]
    pub(super) fn poll_write_with(
        &mut self,
        cx: &mut Context<'_>,
        write: impl FnOnce(&Socket) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        self.try_write_with(write).map_or_else(|| self.wait_for_room(cx), Poll::Ready)
    }

    #[inline(always)]
    fn try_write_with(
        &mut self,
        write: impl FnOnce(&Socket) -> io::Result<usize>,
    ) -> Option<io::Result<usize>> {
        let result = self.is_writable.then(|| write(&self.socket)).filter(|it| !would_block(it));
        self.is_writable = result.is_some();
        result
    }

    #[cold]
    fn wait_for_room<T>(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<T>> {
        self.watch(Interest::READABLE | Interest::WRITABLE)?;
        self.writer.get_or_insert_with(|| cx.waker().clone()).clone_from(cx.waker());
        Poll::Pending
    }

    /// Adds `interest` to what the poller reports. It reports at once what is ready already.
    fn watch(&mut self, interest: Interest) -> io::Result<()> {
        let fd = self.socket.as_raw_fd();
        let token = Token(self.token as usize);
        match self.watched {
            None => self.registry.register(&mut SourceFd(&fd), token, interest)?,
            Some(watched) if watched | interest == watched => return Ok(()),
            Some(_) => self.registry.reregister(&mut SourceFd(&fd), token, interest)?,
        }
        self.watched = Some(interest);
        #[cfg(miri)]
        sys::announce_events();
        Ok(())
    }
}

impl AsRawFd for PolledSocket {
    fn as_raw_fd(&self) -> RawFd {
        self.socket.as_raw_fd()
    }
}

#[inline]
fn would_block(result: &io::Result<usize>) -> bool {
    result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}
