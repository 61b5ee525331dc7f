//! A server's TLS stream, on rustls's unbuffered interface.
//!
//! Its buffers are borrowed from the thread while they have bytes in them, so an idle connection holds only
//! the session and its keys. rustls still allocates once for each record.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use rustls::server::{ServerConnectionData, UnbufferedServerConnection};
use rustls::unbuffered::{
    ConnectionState, EncodeError, EncodeTlsData, EncryptError, UnbufferedStatus, WriteTraffic,
};
use rustls::{CommonState, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{BufferedIo, Stream, now_or_never, poll_later, spare_buffers};

/// The most input that rustls may leave unconsumed: a handshake message of its largest size, and a record.
const MAX_UNCONSUMED: usize = 0xffff + 18 * 1024;
/// The most that one write encrypts.
const WRITE_SLICE: usize = 64 * 1024;
/// The most plaintext in a record (RFC 8446 §5.1).
const MAX_RECORD: usize = 16 * 1024;
/// After this many reads in a row that bring no plaintext, a reader yields.
const MAX_EMPTY_READS: usize = 8;
/// Enough for the header, nonce and tag of a record. If not, rustls says how much is.
const RECORD_OVERHEAD: usize = 32;

pub(crate) struct ServerTls {
    /// The stream below, with the records that have come and those that are to leave.
    io: BufferedIo,
    session: UnbufferedServerConnection,
    /// What has been decrypted. It is empty once all has been read.
    plaintext: Vec<u8>,
    plaintext_read: usize,
    state: State,
    has_sent_close: bool,
}

enum State {
    Open,
    /// The client has sent `close_notify`. It can still be written to.
    HalfClosed,
    Failed(Box<rustls::Error>),
}

/// What there is to encrypt.
#[derive(Clone, Copy)]
enum Outbound<'a> {
    Nothing,
    Data(&'a [u8]),
    Close,
}

/// The steps of a handshake.
impl ServerTls {
    /// Waits for a client's first bytes, and holds no buffer meanwhile.
    pub(crate) async fn read_first_bytes(stream: Stream) -> io::Result<BufferedIo> {
        let mut io = BufferedIo::new(stream);
        poll_fn(|cx| poll_records(&mut io, cx)).await?;
        Ok(io)
    }

    pub(crate) fn new(io: BufferedIo, config: Arc<ServerConfig>) -> io::Result<Box<Self>> {
        Ok(Box::new(Self {
            io,
            session: UnbufferedServerConnection::new(config).map_err(invalid)?,
            plaintext: Vec::new(),
            plaintext_read: 0,
            state: State::Open,
            has_sent_close: false,
        }))
    }

    /// Answers what has been received. Unless it is an alert, the answer waits for [`Self::poll_send`].
    pub(crate) fn step(&mut self) -> io::Result<()> {
        self.process(Outbound::Nothing)?;
        self.check()
    }

    /// Waits for more bytes, and returns those.
    pub(crate) async fn receive(&mut self) -> io::Result<&[u8]> {
        let len = poll_fn(|cx| poll_records(&mut self.io, cx)).await?;
        Ok(&self.io.input()[self.io.input().len() - len..])
    }

    /// Takes back the answer that waits, and has a new session under `config` answer all that was
    /// `received`.
    ///
    /// What has left by then can only be a `HelloRetryRequest`, which comes out the same again. If it did
    /// not, the two sides' transcripts would differ and the handshake would fail.
    #[cold]
    pub(crate) fn start_over(
        &mut self,
        config: Arc<ServerConfig>,
        received: &[u8],
    ) -> io::Result<()> {
        self.session = UnbufferedServerConnection::new(config).map_err(invalid)?;
        self.plaintext.clear();
        self.io.clear();
        self.io.preload(received);
        self.step()?;
        let sent = self.io.output.len().min(self.io.bytes_written() as usize);
        self.io.output.drain(..sent);
        Ok(())
    }

    pub(crate) fn session(&self) -> &CommonState {
        &self.session
    }
}

/// For a driver that reads and writes the socket itself.
impl ServerTls {
    #[inline]
    pub(super) fn stream(&self) -> &Stream {
        &self.io.stream
    }

    #[inline]
    pub(super) fn stream_mut(&mut self) -> &mut Stream {
        &mut self.io.stream
    }

    /// Whether it holds nothing that a read or a flush would act on.
    #[cfg(unix)]
    #[inline]
    pub(crate) fn is_drained(&self) -> bool {
        self.plaintext.is_empty()
            && !self.io.has_input()
            && !self.io.has_output()
            && matches!(self.state, State::Open)
    }

    /// Takes `records` that have been read from the socket.
    #[cfg(unix)]
    #[inline]
    pub(crate) fn preload(&mut self, records: &[u8]) {
        self.io.borrow_input();
        self.io.preload(records);
    }

    /// Encrypts `bytes`, and leaves it to `send` to get the records to the socket. If that fails, it is no
    /// longer [drained](Self::is_drained), and the next read fails.
    #[cfg(unix)]
    #[inline]
    pub(crate) fn encrypt(&mut self, bytes: &[u8], send: impl FnOnce(&[u8])) {
        _ = self.process(Outbound::Data(bytes));
        send(self.io.unwritten());
        self.io.discard_output();
        self.io.shed_buffers();
    }

    /// Takes back `records` from [`Self::encrypt`] that the socket had no room for.
    #[cfg(unix)]
    #[cold]
    pub(crate) fn return_unsent(&mut self, records: &[u8]) {
        self.io.output.extend_from_slice(records);
    }
}

/// Records.
impl ServerTls {
    /// Has the session take all whole records of the input, and then encrypts `outbound`. A fault in the
    /// input is kept for the reader, who gets the plaintext before it first.
    fn process(&mut self, outbound: Outbound<'_>) -> io::Result<()> {
        while !matches!(self.state, State::Failed(_)) {
            let (input, output) = self.io.input_and_output();
            let UnbufferedStatus { mut discard, state } = self.session.process_tls_records(input);
            let done = match state {
                Ok(ConnectionState::ReadTraffic(mut traffic)) => {
                    while let Some(record) = traffic.next_record().transpose().map_err(invalid)? {
                        discard += record.discard;
                        spare_buffers::borrow(&mut self.plaintext)
                            .extend_from_slice(record.payload);
                    }
                    None
                }
                Ok(ConnectionState::EncodeTlsData(data)) => encode(data, output).err().map(Err),
                Ok(ConnectionState::TransmitTlsData(data)) => {
                    // The output keeps its order, so being in there is as good as having left.
                    data.done();
                    self.session.is_handshaking().then_some(Ok(()))
                }
                Ok(ConnectionState::PeerClosed) => {
                    self.state = State::HalfClosed;
                    None
                }
                Ok(ConnectionState::WriteTraffic(traffic)) => {
                    Some(encrypt(traffic, outbound, output))
                }
                Ok(_) if matches!(outbound, Outbound::Data(_)) => {
                    Some(Err(io::ErrorKind::BrokenPipe.into()))
                }
                Ok(_) => Some(Ok(())),
                Err(error) => {
                    self.fail(error);
                    None
                }
            };
            self.io.consume(discard);
            match done {
                None => {}
                Some(Ok(())) => return Ok(()),
                // No alert follows, since `close_notify` would make a cut response look whole.
                Some(Err(error)) => {
                    self.state = State::Failed(Box::new(rustls::Error::General(error.to_string())));
                    return Err(error);
                }
            }
        }
        if let Outbound::Data(_) = outbound { self.check() } else { Ok(()) }
    }

    /// Ends the session, with one try at telling the client why.
    #[cold]
    fn fail(&mut self, error: rustls::Error) {
        self.state = State::Failed(Box::new(error));
        // Output that waits has a writer that waits, whose waker a flush here would replace.
        let may_flush = self.session.is_handshaking() || !self.io.has_output();
        while self.session.wants_write()
            && let Ok(ConnectionState::EncodeTlsData(alert)) =
                self.session.process_tls_records(&mut []).state
        {
            _ = encode(alert, &mut self.io.output);
        }
        if may_flush {
            self.send_alert();
        }
    }

    /// Makes one try. If the socket is full, the alert leaves with the next write or the close.
    #[cold]
    fn send_alert(&mut self) {
        now_or_never(poll_fn(|cx| self.io.poll_flush(cx)));
    }

    #[inline]
    fn check(&self) -> io::Result<()> {
        match &self.state {
            State::Failed(error) => Err(invalid((**error).clone())),
            _ => Ok(()),
        }
    }

    pub(crate) fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = self.io.poll_flush(cx);
        self.io.shed_buffers();
        flushed
    }

    /// Gives `take` the next plaintext, of which that says how much it took. Zero is the end of the stream.
    #[inline]
    pub(super) fn poll_read_with(
        &mut self,
        cx: &mut Context<'_>,
        take: impl FnOnce(&[u8]) -> usize,
    ) -> Poll<io::Result<usize>> {
        let mut reads = 0;
        loop {
            if self.plaintext.is_empty() && self.io.has_input() {
                let has_writer = self.io.has_output();
                self.process(Outbound::Nothing)?;
                // rustls has answered by itself, as it does to refuse a renegotiation. The client waits
                // for that, so no response will come to take it along.
                if !has_writer && self.io.has_output() {
                    self.send_alert();
                }
                self.io.shed_buffers();
            }
            if !self.plaintext.is_empty() {
                break;
            } else if matches!(self.state, State::HalfClosed) {
                return Poll::Ready(Ok(0));
            }
            self.check()?;
            if reads == MAX_EMPTY_READS {
                return poll_later(cx);
            }
            ready!(poll_records(&mut self.io, cx))?;
            reads += 1;
        }
        let taken = take(&self.plaintext[self.plaintext_read..]);
        self.plaintext_read += taken;
        if self.plaintext_read == self.plaintext.len() {
            spare_buffers::offer(&mut std::mem::take(&mut self.plaintext));
            self.plaintext_read = 0;
        }
        Poll::Ready(Ok(taken))
    }

    /// Sends what waits, and then the records that `write` adds, as far as the stream takes those.
    fn poll_write_with(
        &mut self,
        cx: &mut Context<'_>,
        write: impl FnOnce(&mut Self) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        if self.has_sent_close {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        ready!(self.poll_send(cx))?;
        let taken = write(self)?;
        _ = self.poll_send(cx)?;
        Poll::Ready(Ok(taken))
    }

    /// Encrypts the front of `slices`, and says how much. Short ones share records.
    fn encrypt_slices(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let (mut gathered, mut taken) = (spare_buffers::take(), 0);
        for slice in slices {
            let bytes = &slice[..slice.len().min(WRITE_SLICE - taken)];
            if bytes.len() < MAX_RECORD {
                gathered.extend_from_slice(bytes);
            } else {
                self.process(Outbound::Data(&gathered))?;
                gathered.clear();
                self.process(Outbound::Data(bytes))?;
            }
            taken += bytes.len();
        }
        self.process(Outbound::Data(&gathered))?;
        spare_buffers::offer(&mut gathered);
        Ok(taken)
    }
}

/// Reads more of the client's records, and says how many bytes.
fn poll_records(io: &mut BufferedIo, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
    if io.input().len() > MAX_UNCONSUMED {
        return Poll::Ready(Err(invalid(rustls::Error::PeerSentOversizedRecord)));
    }
    io.borrow_input();
    let read = io.poll_fill(cx);
    io.shed_buffers();
    Poll::Ready(match ready!(read)? {
        0 => Err(io::Error::new(
            io::ErrorKind::UnexpectedEof,
            "the client closed without TLS close_notify",
        )),
        len => Ok(len),
    })
}

/// Appends a message of TLS's own.
fn encode(
    mut data: EncodeTlsData<'_, ServerConnectionData>,
    output: &mut Vec<u8>,
) -> io::Result<()> {
    append(output, 0, |room| match data.encode(room) {
        Ok(len) => Ok(Written::Used(len)),
        Err(EncodeError::InsufficientSize(it)) => Ok(Written::Needs(it.required_size)),
        Err(error) => Err(io::Error::other(error)),
    })
}

fn encrypt(
    mut traffic: WriteTraffic<'_, ServerConnectionData>,
    outbound: Outbound<'_>,
    output: &mut Vec<u8>,
) -> io::Result<()> {
    let sized = |encrypted| match encrypted {
        Ok(len) => Ok(Written::Used(len)),
        Err(EncryptError::InsufficientSize(it)) => Ok(Written::Needs(it.required_size)),
        Err(error) => Err(io::Error::other(error)),
    };
    match outbound {
        Outbound::Nothing => Ok(()),
        Outbound::Data(bytes) => {
            let likely = bytes.len() + RECORD_OVERHEAD * (1 + bytes.len() / MAX_RECORD);
            append(output, likely, |room| sized(traffic.encrypt(bytes, room)))
        }
        Outbound::Close => {
            append(output, RECORD_OVERHEAD, |room| sized(traffic.queue_close_notify(room)))
        }
    }
}

/// What rustls has made of the room that it was given.
enum Written {
    Used(usize),
    Needs(usize),
}

/// Appends what `write` puts into room of `len` bytes, or of as many as it asks for.
fn append(
    output: &mut Vec<u8>,
    mut len: usize,
    mut write: impl FnMut(&mut [u8]) -> io::Result<Written>,
) -> io::Result<()> {
    let start = spare_buffers::borrow(output).len();
    loop {
        output.resize(start + len, 0);
        let written = write(&mut output[start..]);
        output.truncate(start + if let Ok(Written::Used(len)) = written { len } else { 0 });
        match written? {
            Written::Used(_) => return Ok(()),
            Written::Needs(needed) => len = needed,
        }
    }
}

fn invalid(error: rustls::Error) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}

impl AsyncRead for ServerTls {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = self.get_mut().poll_read_with(cx, |bytes| {
            let len = bytes.len().min(buf.remaining());
            buf.put_slice(&bytes[..len]);
            len
        });
        read.map_ok(drop)
    }
}

impl AsyncWrite for ServerTls {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let bytes = &bytes[..bytes.len().min(WRITE_SLICE)];
        let write = |tls: &mut Self| tls.process(Outbound::Data(bytes)).map(|()| bytes.len());
        self.get_mut().poll_write_with(cx, write)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().poll_write_with(cx, |tls| tls.encrypt_slices(slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().poll_send(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if !std::mem::replace(&mut this.has_sent_close, true) {
            this.process(Outbound::Close)?;
        }
        ready!(this.poll_send(cx))?;
        Poll::Ready(ready!(Pin::new(&mut this.io.stream).poll_shutdown(cx)).or_else(|error| {
            match error.kind() {
                io::ErrorKind::NotConnected => Ok(()),
                _ => Err(error),
            }
        }))
    }
}
