//! A TLS [`Session`] on a stream, for either side.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rustls::CommonState;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::session::{MAX_RECORD, Session, invalid, release_if_empty};
use crate::spare_buffers;
use crate::transport::poll::{ReadToVec, now_or_never, poll_later};
use crate::wire::ByteQueue;

/// The most input that rustls may leave unconsumed: a handshake message of its largest size, and a record.
const MAX_UNCONSUMED: usize = 0xffff + 18 * 1024;
/// Below this much room, the input is compacted or grown before a read.
const MIN_READ: usize = 2 * 1024;
/// The most that one write encrypts: as many records as fit in a spare buffer.
const SLICE: usize = 7 * MAX_RECORD;
/// The most that the input grows to for a long body.
const MAX_READ_AHEAD: usize = 64 * 1024;
/// After this many reads in a row that bring no plaintext, a reader yields.
const MAX_EMPTY_READS: usize = 8;

pub(crate) struct TlsStream<S> {
    inner: S,
    session: Session,
    /// Whether `inner` may still hold records, as it does if it is TLS too.
    is_unflushed: bool,
    has_sent_close: bool,
}

impl<S> TlsStream<S> {
    /// A stream whose handshake is still to be done.
    pub(crate) fn new(inner: S, session: Session) -> Box<Self> {
        Box::new(Self { inner, session, is_unflushed: false, has_sent_close: false })
    }

    /// What the handshake has settled so far.
    pub(crate) fn info(&self) -> &CommonState {
        self.session.info()
    }

    pub(crate) fn get_ref(&self) -> &S {
        &self.inner
    }

    pub(crate) fn get_mut(&mut self) -> &mut S {
        &mut self.inner
    }

    fn has_output(&self) -> bool {
        self.is_unflushed || !self.session.output().is_empty()
    }
}

/// Waits for a client's first bytes, and holds no buffer meanwhile.
pub(crate) async fn read_first_bytes(stream: &mut impl ReadToVec) -> io::Result<Vec<u8>> {
    let mut input = ByteQueue::default();
    poll_fn(|cx| poll_records(stream, cx, &mut input, 0)).await?;
    let bytes = input.take_unread().to_vec();
    release_if_empty(&mut input);
    Ok(bytes)
}

/// The handshake. A server takes the steps itself, since it looks at the session between them.
impl<S: ReadToVec + AsyncWrite + Unpin> TlsStream<S> {
    pub(crate) async fn handshake(&mut self) -> io::Result<()> {
        loop {
            self.step()?;
            self.send().await?;
            if !self.info().is_handshaking() {
                return Ok(());
            }
            self.receive().await?;
        }
    }

    /// Answers what has been received. Unless it is an alert, the answer waits for [`Self::send`].
    pub(crate) fn step(&mut self) -> io::Result<()> {
        self.session.advance().inspect_err(|_| self.send_alert())
    }

    /// Sends the answer that waits, and says how long it was.
    pub(crate) async fn send(&mut self) -> io::Result<usize> {
        let len = self.session.output().len();
        poll_fn(|cx| self.poll_send(cx)).await?;
        Ok(len)
    }

    /// Waits for more bytes, and returns those.
    pub(crate) async fn receive(&mut self) -> io::Result<&[u8]> {
        let input = self.session.input_mut();
        let len = poll_fn(|cx| poll_records(&mut self.inner, cx, input, 0)).await?;
        let unread = input.unread();
        Ok(&unread[unread.len() - len..])
    }

    /// Takes back the answer that waits, and has `session` answer in its place, but for the first `sent`
    /// bytes.
    ///
    /// What has left by then can only be a `HelloRetryRequest`, which comes out the same again. If it did
    /// not, the two sides' transcripts would differ and the handshake would fail.
    #[cold]
    pub(crate) fn start_over(&mut self, session: Session, sent: usize) -> io::Result<()> {
        self.session = session;
        let answered = self.session.advance();
        self.session.output_mut().consume(sent);
        answered.inspect_err(|_| self.send_alert())
    }
}

/// For an owner that reads or writes the socket itself.
impl<S> TlsStream<S> {
    /// Whether it holds nothing that a read or a flush would act on.
    #[cfg(unix)]
    pub(crate) fn is_drained(&self) -> bool {
        self.session.is_quiet() && !self.session.has_input() && !self.has_output()
    }

    /// Takes `records` that have been read from the socket.
    pub(crate) fn preload(&mut self, records: &[u8]) {
        self.session.receive(records);
    }

    /// Whether the records so far are only TLS's own business, such as session tickets.
    pub(crate) fn is_quiet(&mut self) -> bool {
        (!self.session.has_input() || self.session.advance().is_ok()) && self.session.is_quiet()
    }

    /// Encrypts `bytes`, and leaves it to `send` to get the records to the socket. If that fails, it is no
    /// longer [drained](Self::is_drained), and the next read fails.
    #[cfg(unix)]
    pub(crate) fn encrypt(&mut self, bytes: &[u8], send: impl FnOnce(&[u8])) {
        _ = self.session.write(bytes);
        let output = self.session.output_mut();
        send(output.take_unread());
        release_if_empty(output);
        self.is_unflushed = false;
    }

    /// Takes back `records` from [`Self::encrypt`] that the socket had no room for.
    #[cfg(unix)]
    #[cold]
    pub(crate) fn return_unsent(&mut self, records: &[u8]) {
        self.session.output_mut().back().extend_from_slice(records);
    }
}

impl<S: AsyncWrite + Unpin> TlsStream<S> {
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let output = self.session.output_mut();
        while !output.is_empty() {
            match ready!(Pin::new(&mut self.inner).poll_write(cx, output.unread()))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                sent => output.consume(sent),
            }
            self.is_unflushed = true;
        }
        release_if_empty(output);
        if self.is_unflushed {
            ready!(Pin::new(&mut self.inner).poll_flush(cx))?;
            self.is_unflushed = false;
        }
        Poll::Ready(Ok(()))
    }

    /// Makes one try. If the socket is full, the alert leaves with the next write or the close.
    #[cold]
    fn send_alert(&mut self) {
        now_or_never(poll_fn(|cx| self.poll_send(cx)));
    }

    /// Sends what waits, and then the records that `write` adds, as far as the stream takes those.
    fn poll_write_with(
        &mut self,
        cx: &mut Context<'_>,
        write: impl FnOnce(&mut Session) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        if self.has_sent_close {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        ready!(self.poll_send(cx))?;
        let taken = write(&mut self.session).inspect_err(|_| self.send_alert())?;
        _ = self.poll_send(cx)?;
        Poll::Ready(Ok(taken))
    }
}

/// Reads more of the peer's records, and says how many bytes. If a long record is cut short, `input` may
/// grow to `read_ahead` bytes for the rest of the body.
fn poll_records(
    stream: &mut impl ReadToVec,
    cx: &mut Context<'_>,
    input: &mut ByteQueue,
    read_ahead: usize,
) -> Poll<io::Result<usize>> {
    if input.unread().len() > MAX_UNCONSUMED {
        return Poll::Ready(Err(invalid(rustls::Error::PeerSentOversizedRecord)));
    }
    let buffer = spare_buffers::borrow(input.compact());
    if buffer.len() >= MIN_READ {
        buffer.reserve(read_ahead.saturating_sub(buffer.len()));
    }
    if buffer.capacity() - buffer.len() < MIN_READ {
        buffer.reserve(MAX_RECORD.saturating_sub(buffer.len()).max(MIN_READ));
    }
    let read = stream.poll_read_vec(cx, buffer);
    release_if_empty(input);
    Poll::Ready(match ready!(read)? {
        0 => {
            let cause = "the peer closed without TLS close_notify";
            Err(io::Error::new(io::ErrorKind::UnexpectedEof, cause))
        }
        len => Ok(len),
    })
}

/// Encrypts the front of `slices`, and says how much. Short ones share records.
fn write_slices(session: &mut Session, slices: &[IoSlice<'_>]) -> io::Result<usize> {
    let mut gathered = spare_buffers::take();
    let mut taken = 0;
    for slice in slices {
        let bytes = &slice[..slice.len().min(SLICE - taken)];
        if bytes.len() < MAX_RECORD {
            gathered.extend_from_slice(bytes);
        } else {
            session.write(&gathered)?;
            gathered.clear();
            session.write(bytes)?;
        }
        taken += bytes.len();
    }
    session.write(&gathered)?;
    spare_buffers::offer(&mut gathered);
    Ok(taken)
}

impl<S: ReadToVec + AsyncWrite + Unpin> AsyncRead for TlsStream<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = Pin::into_inner(self);
        // Several records in a read make a long body faster. Only its reader has room for so many.
        let read_ahead = buf.remaining().min(MAX_READ_AHEAD);
        for reads in 0..=MAX_EMPTY_READS {
            // Output that waits has a writer that waits, whose waker a flush here would replace.
            let has_writer = this.has_output();
            let is_over = this.session.read(buf);
            // rustls has answered by itself, with a fatal alert or to refuse a renegotiation. The peer
            // waits for that, so no write may come to take it along.
            if !has_writer && this.has_output() {
                this.send_alert();
            }
            if is_over? {
                return Poll::Ready(Ok(()));
            }
            if reads < MAX_EMPTY_READS {
                ready!(poll_records(&mut this.inner, cx, this.session.input_mut(), read_ahead))?;
            }
        }
        poll_later(cx)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for TlsStream<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        // A slice of a body comes with its framing, whose last bytes are not worth a system call.
        let bytes = if bytes.len() <= SLICE + 1024 { bytes } else { &bytes[..SLICE] };
        self.poll_write_with(cx, |session| session.write(bytes).map(|()| bytes.len()))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_with(cx, |session| write_slices(session, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_send(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !std::mem::replace(&mut self.has_sent_close, true) {
            self.session.close()?;
        }
        ready!(self.poll_send(cx))?;
        Poll::Ready(match ready!(Pin::new(&mut self.inner).poll_shutdown(cx)) {
            Err(error) if error.kind() == io::ErrorKind::NotConnected => Ok(()),
            result => result,
        })
    }
}
