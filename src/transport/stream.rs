//! One stream type over TCP, Unix sockets, TLS and anything else that reads and writes.

use std::any::Any;
use std::fs::File;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::{SockRef, Socket, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
#[cfg(unix)]
use tokio::net::UnixStream;
#[cfg(feature = "websocket")]
use tokio::time::Instant;

use super::poll::ReadToVec;
#[cfg(unix)]
use super::polled::{PolledSocket, Registration, SocketKind};
#[cfg(feature = "tls")]
use super::tls::TlsStream;
use super::{Pipe, sys};

pub(crate) trait Io: AsyncRead + AsyncWrite + Send + Any {}

impl<T: AsyncRead + AsyncWrite + Send + Any> Io for T {}

#[derive(Default)]
pub(crate) enum Stream {
    /// No connection: the stream has been closed or handed to another owner.
    #[default]
    Closed,
    /// A non-blocking socket that joins the reactor of whoever uses it first, and is then `Tcp`.
    Unregistered(std::net::TcpStream),
    Tcp(TcpStream),
    #[cfg(unix)]
    Unix(UnixStream),
    #[cfg(unix)]
    Polled(PolledSocket),
    #[cfg(feature = "tls")]
    Tls(Box<TlsStream<Stream>>),
    Other(Pin<Box<dyn Io>>),
}

/// Evaluates `$call` with `$io` pinned to the stream inside. The caller sees to a polled socket.
macro_rules! dispatch {
    ($stream:ident, $io:ident => $call:expr) => {{
        if let Stream::Unregistered(_) = $stream {
            $stream.move_to_runtime()?;
        }
        match $stream {
            Stream::Tcp(inner) => {
                let $io = Pin::new(inner);
                $call
            }
            #[cfg(unix)]
            Stream::Unix(inner) => {
                let $io = Pin::new(inner);
                $call
            }
            #[cfg(feature = "tls")]
            Stream::Tls(inner) => {
                let $io = Pin::new(&mut **inner);
                $call
            }
            Stream::Other(inner) => {
                let $io = inner.as_mut();
                $call
            }
            _ => Poll::Ready(Err(io::ErrorKind::NotConnected.into())),
        }
    }};
}

/// Who watches the socket.
impl Stream {
    pub(crate) fn other(stream: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        Self::Other(Box::pin(stream))
    }

    /// Has the current runtime's reactor watch the socket, unless a reactor does already.
    #[cold]
    pub(crate) fn move_to_runtime(&mut self) -> io::Result<()> {
        let bottom = self.bottom_mut();
        *bottom = match std::mem::take(bottom) {
            Self::Unregistered(socket) => Self::Tcp(TcpStream::from_std(socket)?),
            #[cfg(unix)]
            Self::Polled(polled) => match polled.into_socket()? {
                (socket, SocketKind::Tcp) => Self::Tcp(TcpStream::from_std(socket.into())?),
                (socket, SocketKind::Unix) => Self::Unix(UnixStream::from_std(socket.into())?),
            },
            other => other,
        };
        Ok(())
    }

    /// Takes the socket from its reactor, for a server's poller to watch.
    #[cfg(unix)]
    pub(crate) fn move_to_poller(&mut self, registration: Registration) -> io::Result<()> {
        let bottom = self.bottom_mut();
        let polled = |socket, kind| Self::Polled(PolledSocket::new(socket, kind, registration));
        *bottom = match std::mem::take(bottom) {
            Self::Tcp(socket) => polled(socket.into_std()?.into(), SocketKind::Tcp),
            Self::Unix(socket) => polled(socket.into_std()?.into(), SocketKind::Unix),
            other => other,
        };
        Ok(())
    }

    /// The socket, if a server's poller watches it.
    #[cfg(unix)]
    #[inline]
    pub(crate) fn polled_mut(&mut self) -> Option<&mut PolledSocket> {
        match self.bottom_mut() {
            Self::Polled(socket) => Some(socket),
            _ => None,
        }
    }

    /// Takes out the socket, if a server's poller watches it, for the caller to close.
    #[cfg(unix)]
    pub(crate) fn take_polled_socket(&mut self) -> Option<Socket> {
        self.polled_mut()?;
        let Self::Polled(polled) = self.take_bottom() else { return None };
        Some(polled.into_closing())
    }

    /// Whether it is known that there is nothing to read, and that a poller will say when there is.
    #[inline]
    pub(crate) fn awaits_event(&self) -> bool {
        match self {
            #[cfg(unix)]
            Self::Polled(socket) => !socket.is_readable(),
            #[cfg(all(unix, feature = "tls"))]
            Self::Tls(tls) => {
                tls.is_drained()
                    && matches!(tls.get_ref(), Self::Polled(socket) if !socket.is_readable())
            }
            _ => false,
        }
    }

    /// Passes `output` to `take` as it goes on the socket, encrypted if this is TLS. The caller writes it.
    #[cfg(unix)]
    #[inline]
    pub(super) fn encode(&mut self, output: &[u8], take: impl FnOnce(&[u8])) {
        match self {
            #[cfg(feature = "tls")]
            Self::Tls(tls) => tls.encrypt(output, take),
            _ => take(output),
        }
    }

    /// The stream under TLS, or this one.
    #[inline]
    fn bottom_mut(&mut self) -> &mut Self {
        match self {
            #[cfg(feature = "tls")]
            Self::Tls(tls) => tls.get_mut(),
            plain => plain,
        }
    }
}

/// Asking the kernel, and closing.
impl Stream {
    /// The operating system's socket at the bottom of the stream, if there is one.
    pub(crate) fn socket(&self) -> Option<SockRef<'_>> {
        match self {
            Self::Unregistered(socket) => Some(socket.into()),
            Self::Tcp(socket) => Some(socket.into()),
            #[cfg(unix)]
            Self::Unix(socket) => Some(socket.into()),
            #[cfg(unix)]
            Self::Polled(polled) => Some(polled.socket().into()),
            #[cfg(feature = "tls")]
            Self::Tls(tls) => tls.get_ref().socket(),
            Self::Other(_) | Self::Closed => None,
        }
    }

    /// The remote and the local address of a TCP socket.
    pub(crate) fn ends(&self) -> Option<(SocketAddr, SocketAddr)> {
        self.socket()?.peer_addr().ok()?.as_socket().zip(self.local_addr())
    }

    /// Whether it is TLS, and ALPN has chosen `h2`.
    #[cfg(any(feature = "http2", feature = "tls"))]
    pub(crate) fn has_chosen_http2(&self) -> bool {
        match self {
            #[cfg(feature = "tls")]
            Self::Tls(tls) => tls.info().alpn_protocol() == Some(b"h2"),
            _ => false,
        }
    }

    /// The socket's own address, which this asks the kernel for.
    pub(crate) fn local_addr(&self) -> Option<SocketAddr> {
        self.socket()?.local_addr().ok()?.as_socket()
    }

    /// Whether a read or a write, as `interest` says, would not have to wait. `None` if there is no
    /// socket to ask about.
    #[cold]
    pub(crate) fn is_ready(&self, interest: Interest) -> Option<bool> {
        self.socket().map(|socket| sys::is_ready(&socket, interest))
    }

    /// Like [`Self::socket`], and it also finds a `TcpStream` that a caller has brought.
    fn any_socket(&self) -> Option<SockRef<'_>> {
        match self {
            Self::Other(io) => (&**io as &dyn Any).downcast_ref::<TcpStream>().map(Into::into),
            #[cfg(feature = "tls")]
            Self::Tls(tls) => tls.get_ref().any_socket(),
            _ => self.socket(),
        }
    }

    /// How far the peer has got with what the kernel was given, if that can be known.
    #[cold]
    pub(super) fn sending(&self) -> Option<sys::Sending> {
        sys::sending(&*self.any_socket()?)
    }

    /// Whether the kernel is known to hold output that the peer has yet to take.
    #[cold]
    pub(crate) fn has_backlog(&self) -> bool {
        use sys::Backlog::{AwaitsWindow, InFlight};
        self.sending().is_some_and(|sending| matches!(sending.backlog, InFlight | AwaitsWindow))
    }

    /// Whether the kernel is known to have sent output that the peer has not acknowledged. A peer that
    /// is only slow to read acknowledges all that it is sent.
    #[cfg(feature = "websocket")]
    #[cold]
    pub(crate) fn is_unacknowledged(&self) -> bool {
        use sys::Backlog::{InFlight, Lost};
        self.sending().is_some_and(|sending| matches!(sending.backlog, InFlight | Lost))
    }

    /// When the peer last took bytes that the kernel had queued, if that can be known.
    #[cfg(feature = "websocket")]
    #[cold]
    pub(crate) fn last_delivery(&self) -> Option<Instant> {
        Instant::now().checked_sub(self.sending()?.since_delivery)
    }

    /// Has the kernel ask a quiet peer for its window about so often. A peer that has all of the
    /// output does not say by itself that it has read more, but its answer to a keep-alive does.
    #[cold]
    pub(super) fn probe_window(&self, period: Duration) {
        // The kernel counts in seconds, and refuses more than nine hours.
        let period = period.clamp(Duration::from_secs(1), Duration::from_secs(3600));
        if let Some(socket) = self.any_socket() {
            _ = socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(period));
        }
    }

    /// Takes the stream under TLS, or this one.
    pub(super) fn take_bottom(&mut self) -> Self {
        std::mem::take(self.bottom_mut())
    }

    /// Makes one try at TLS's closing alert, ahead of a close. Nothing is lost without it.
    pub(crate) fn announce_close(&mut self, cx: &mut Context<'_>) {
        if !self.is_bare_socket() {
            _ = Pin::new(self).poll_shutdown(cx);
        }
    }

    /// Closes with a reset where that is possible, so that the peer cannot mistake the close for
    /// the end of a body.
    pub(crate) fn abort(&mut self) {
        if let Some(socket) = self.socket() {
            // If this fails, an ordinary close is all that is left.
            _ = socket.set_linger(Some(Duration::ZERO));
        }
        *self = Self::Closed;
    }

    /// Whether nothing stands between this stream and the kernel.
    #[inline]
    pub(crate) fn is_bare_socket(&self) -> bool {
        match self {
            Self::Unregistered(_) | Self::Tcp(_) => true,
            #[cfg(unix)]
            Self::Unix(_) | Self::Polled(_) => true,
            _ => false,
        }
    }
}

impl ReadToVec for Stream {
    #[inline]
    fn poll_read_vec(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut Vec<u8>,
    ) -> Poll<io::Result<usize>> {
        match self {
            #[cfg(unix)]
            Self::Polled(socket) => socket.poll_read_vec(cx, buffer),
            stream => pin!(stream.read_buf(buffer)).poll(cx),
        }
    }
}

/// Reads and writes that `AsyncRead` and `AsyncWrite` cannot express.
impl Stream {
    /// Like [`ReadToVec::poll_read_vec`], for no more than `max` bytes of the spare capacity.
    pub(super) fn poll_read_at_most(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut Vec<u8>,
        max: usize,
    ) -> Poll<io::Result<usize>> {
        match self {
            #[cfg(unix)]
            Self::Polled(socket) => socket.poll_read_at_most(cx, buffer, max),
            stream => pin!(stream.read_buf(&mut bytes::BufMut::limit(buffer, max))).poll(cx),
        }
    }

    /// Like `poll_write`, with a hint that a file or a close follows at once, which then shares
    /// a packet with `bytes`.
    pub(super) fn poll_write_more(
        &mut self,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.is_bare_socket() {
            self.poll_write_with(cx, |socket| sys::send_more(socket, bytes))
        } else {
            Pin::new(self).poll_write(cx, bytes)
        }
    }

    /// Like [`Self::poll_write_more`], for a few slices.
    pub(super) fn poll_write_vectored_more(
        &mut self,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.is_bare_socket() {
            self.poll_write_with(cx, |socket| sys::send_vectored_more(socket, slices))
        } else {
            Pin::new(self).poll_write_vectored(cx, slices)
        }
    }

    /// Whether [`Self::poll_send_file`] can work.
    pub(super) fn can_send_files(&self) -> bool {
        let is_tcp = match self {
            Self::Unregistered(_) | Self::Tcp(_) => true,
            #[cfg(unix)]
            Self::Polled(socket) => socket.kind() == SocketKind::Tcp,
            _ => false,
        };
        is_tcp && sys::can_send_files()
    }

    /// Has a TCP socket send only full packets, or send what it has kept (`TCP_CORK`).
    pub(super) fn set_cork(&self, is_corked: bool) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        if let Some(socket) = self.socket() {
            return Ok(rustix::net::sockopt::set_tcp_cork(&*socket, is_corked)?);
        }
        _ = is_corked;
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Sends up to `len` bytes of `file` from `offset`, by `sendfile`.
    pub(super) fn poll_send_file(
        &mut self,
        cx: &mut Context<'_>,
        file: &File,
        offset: u64,
        len: usize,
    ) -> Poll<io::Result<usize>> {
        self.poll_write_with(cx, |socket| sys::send_file(socket, file, offset, len))
    }

    /// Whether [`Self::poll_fill_pipe`] can work.
    pub(super) fn can_fill_pipes(&self) -> bool {
        match self {
            Self::Tcp(_) => true,
            #[cfg(unix)]
            Self::Polled(socket) => socket.kind() == SocketKind::Tcp,
            _ => false,
        }
    }

    /// Moves up to `max` bytes into `pipe`, which is empty.
    pub(super) fn poll_fill_pipe(
        &mut self,
        cx: &mut Context<'_>,
        pipe: &mut Pipe,
        max: u64,
    ) -> Poll<io::Result<usize>> {
        let socket = match self {
            Self::Tcp(socket) => &*socket,
            #[cfg(unix)]
            Self::Polled(socket) => return socket.poll_read_with(cx, |it| pipe.fill(it, max)),
            _ => return Poll::Ready(Err(io::ErrorKind::Unsupported.into())),
        };
        loop {
            ready!(socket.poll_read_ready(cx))?;
            match socket.try_io(Interest::READABLE, || pipe.fill(&SockRef::from(socket), max)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                moved => return Poll::Ready(moved),
            }
        }
    }

    /// Calls `write` on a bare socket once that has room.
    pub(super) fn poll_write_with(
        &mut self,
        cx: &mut Context<'_>,
        mut write: impl FnMut(&Socket) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        loop {
            let written = match self {
                Self::Unregistered(_) => {
                    self.move_to_runtime()?;
                    continue;
                }
                Self::Tcp(socket) => {
                    ready!(socket.poll_write_ready(cx))?;
                    socket.try_io(Interest::WRITABLE, || write(&SockRef::from(&*socket)))
                }
                #[cfg(unix)]
                Self::Unix(socket) => {
                    ready!(socket.poll_write_ready(cx))?;
                    socket.try_io(Interest::WRITABLE, || write(&SockRef::from(&*socket)))
                }
                #[cfg(unix)]
                Self::Polled(socket) => return socket.poll_write_with(cx, write),
                _ => Err(io::ErrorKind::NotConnected.into()),
            };
            if !written.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
                return Poll::Ready(written);
            }
        }
    }
}

impl AsyncRead for Stream {
    #[inline]
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match self.get_mut() {
            #[cfg(unix)]
            Self::Polled(socket) => socket.poll_read(cx, buf),
            stream => dispatch!(stream, io => io.poll_read(cx, buf)),
        }
    }
}

impl AsyncWrite for Stream {
    #[inline]
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        match self.get_mut() {
            #[cfg(unix)]
            Self::Polled(socket) => socket.poll_write_with(cx, |socket| sys::send(socket, bytes)),
            stream => dispatch!(stream, io => io.poll_write(cx, bytes)),
        }
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match self.get_mut() {
            // tokio would call `writev`, which raises SIGPIPE if the peer has gone.
            stream if stream.is_bare_socket() => {
                stream.poll_write_with(cx, |socket| sys::send_vectored(socket, slices))
            }
            stream => dispatch!(stream, io => io.poll_write_vectored(cx, slices)),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    #[inline]
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.get_mut() {
            stream if stream.is_bare_socket() => Poll::Ready(Ok(())),
            stream => dispatch!(stream, io => io.poll_flush(cx)),
        }
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.get_mut() {
            #[cfg(unix)]
            Self::Polled(polled) => {
                Poll::Ready(polled.socket().shutdown(std::net::Shutdown::Write))
            }
            stream => dispatch!(stream, io => io.poll_shutdown(cx)),
        }
    }
}
