//! A server's TLS stream, on rustls's unbuffered interface.
//!
//! Its buffers are borrowed from the thread while they have bytes in them, so an idle connection holds only
//! the session and its keys. rustls still allocates once for each record.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use rustls::server::{Acceptor, ServerConnectionData, UnbufferedServerConnection};
use rustls::unbuffered::{
    ConnectionState, EncodeError, EncryptError, UnbufferedStatus, WriteTraffic,
};
use rustls::{CommonState, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{BufferedIo, Stream, now_or_never, spare_buffers};

/// The most input that rustls may leave unconsumed: a handshake message of its largest size, and a record.
const MAX_UNCONSUMED: usize = 0xffff + 18 * 1024;
/// The most that one write encrypts.
const WRITE_SLICE: usize = 64 * 1024;
/// Enough for the header, nonce and tag of a record. If not, rustls says how much is.
const RECORD_OVERHEAD: usize = 32;

pub(crate) struct ServerTls {
    /// The stream below, with the records that have come and those that are to leave.
    io: BufferedIo,
    session: UnbufferedServerConnection,
    /// What has been decrypted, and how much of that has been read.
    plaintext: (Vec<u8>, usize),
    reading: Reading,
    has_sent_close: bool,
}

enum Reading {
    Open,
    /// The client has sent `close_notify`.
    Closed,
    Failed(Box<rustls::Error>),
}

/// What there is to encrypt.
#[derive(Clone, Copy)]
enum Outbound<'a> {
    Nothing,
    Data(&'a [u8]),
    Close,
}

/// The handshake.
impl ServerTls {
    /// Shakes hands with a client that has sent `start` so far. It also returns the name that was asked for.
    pub(crate) async fn accept(
        stream: Stream,
        start: &[u8],
        config: Arc<ServerConfig>,
    ) -> io::Result<(Box<Self>, Option<Box<str>>)> {
        let mut io = BufferedIo::new(stream);
        io.borrow_input();
        io.preload(start);
        let server_name = Box::pin(read_server_name(&mut io)).await?;
        let session = UnbufferedServerConnection::new(config).map_err(invalid)?;
        let (plaintext, reading) = (Default::default(), Reading::Open);
        let mut tls = Box::new(Self { io, session, plaintext, reading, has_sent_close: false });
        poll_fn(|cx| tls.poll_handshake(cx)).await?;
        Ok((tls, server_name))
    }

    fn poll_handshake(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            self.process(Outbound::Nothing)?;
            self.check()?;
            ready!(self.poll_send(cx))?;
            if !self.session.is_handshaking() {
                return Poll::Ready(Ok(()));
            } else if matches!(self.reading, Reading::Closed) {
                return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
            }
            ready!(self.poll_receive(cx))?;
        }
    }

    pub(crate) fn session(&self) -> &CommonState {
        &self.session
    }
}

/// The unbuffered interface does not tell the name, so the `ClientHello` is read once more for it. One that
/// is malformed is left for the session to refuse.
async fn read_server_name(io: &mut BufferedIo) -> io::Result<Option<Box<str>>> {
    let (mut acceptor, mut fed) = (Acceptor::default(), 0);
    loop {
        while fed < io.input().len() {
            fed += acceptor.read_tls(&mut &io.input()[fed..])?;
            match acceptor.accept() {
                Ok(None) => {}
                Ok(Some(accepted)) => {
                    return Ok(accepted.client_hello().server_name().map(Box::from));
                }
                Err(_) => return Ok(None),
            }
        }
        if poll_fn(|cx| io.poll_fill(cx)).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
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
        self.plaintext.0.is_empty()
            && !self.io.has_input()
            && !self.io.has_output()
            && matches!(self.reading, Reading::Open)
    }

    /// Takes `records` that have been read from the socket.
    #[cfg(unix)]
    #[inline]
    pub(crate) fn preload(&mut self, records: &[u8]) {
        self.io.borrow_input();
        self.io.preload(records);
    }

    /// Encrypts `bytes`, and leaves it to `send` to get the records to the socket. If that fails, the next
    /// read does too.
    #[cfg(unix)]
    #[inline]
    pub(crate) fn encrypt(&mut self, bytes: &[u8], send: impl FnOnce(&[u8])) {
        if let Err(error) = self.process(Outbound::Data(bytes)) {
            self.reading = Reading::Failed(Box::new(rustls::Error::General(error.to_string())));
        }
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
    /// input is noted for the reader.
    fn process(&mut self, outbound: Outbound<'_>) -> io::Result<()> {
        loop {
            if !matches!(self.reading, Reading::Open | Reading::Closed)
                && !self.session.wants_write()
            {
                return if let Outbound::Nothing = outbound { Ok(()) } else { self.check() };
            }
            let (input, output) = self.io.input_and_output();
            let UnbufferedStatus { mut discard, state } = self.session.process_tls_records(input);
            let done = match state {
                Ok(ConnectionState::ReadTraffic(mut traffic)) => {
                    while let Some(record) = traffic.next_record().transpose().map_err(invalid)? {
                        discard += record.discard;
                        spare_buffers::borrow(&mut self.plaintext.0)
                            .extend_from_slice(record.payload);
                    }
                    None
                }
                Ok(ConnectionState::EncodeTlsData(mut data)) => {
                    append(output, 0, |room| match data.encode(room) {
                        Err(EncodeError::InsufficientSize(it)) => Ok(Err(it.required_size)),
                        encoded => encoded.map(Ok).map_err(io::Error::other),
                    })?;
                    None
                }
                Ok(ConnectionState::TransmitTlsData(data)) => {
                    // The output keeps its order, so being in there is as good as having left.
                    data.done();
                    None
                }
                Ok(ConnectionState::ReadEarlyData(mut early)) => {
                    // It could be a replay, so it is never served.
                    while early.next_record().is_some() {}
                    None
                }
                Ok(ConnectionState::PeerClosed) => {
                    self.reading = Reading::Closed;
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
                    self.reading = Reading::Failed(Box::new(error));
                    None
                }
            };
            self.io.consume(discard);
            if let Some(result) = done {
                return result;
            }
        }
    }

    /// Fails if the input has, after one try at telling the client why.
    #[inline]
    fn check(&mut self) -> io::Result<()> {
        let Reading::Failed(error) = &self.reading else { return Ok(()) };
        now_or_never(poll_fn(|cx| self.io.poll_flush(cx)));
        Err(invalid((**error).clone()))
    }

    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.io.input().len() > MAX_UNCONSUMED {
            return Poll::Ready(Err(invalid(rustls::Error::PeerSentOversizedRecord)));
        }
        self.io.borrow_input();
        let read = self.io.poll_fill(cx);
        self.io.shed_buffers();
        Poll::Ready(match ready!(read)? {
            0 => Err(io::Error::new(
                io::ErrorKind::UnexpectedEof,
                "the client closed without TLS close_notify",
            )),
            _ => Ok(()),
        })
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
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
        while self.plaintext.0.is_empty() {
            if self.io.has_input() {
                self.process(Outbound::Nothing)?;
                self.io.shed_buffers();
            }
            if !self.plaintext.0.is_empty() {
                break;
            } else if matches!(self.reading, Reading::Closed) {
                return Poll::Ready(Ok(0));
            }
            self.check()?;
            // Alerts that a client provokes and does not read must not pile up.
            if self.io.output.len() > 2 * WRITE_SLICE {
                return Poll::Ready(Err(io::Error::other(
                    "the client does not read TLS's own messages",
                )));
            }
            ready!(self.poll_receive(cx))?;
        }
        let (bytes, read) = &mut self.plaintext;
        let taken = take(&bytes[*read..]);
        *read += taken;
        if *read == bytes.len() {
            spare_buffers::offer(bytes);
            self.plaintext = Default::default();
        }
        Poll::Ready(Ok(taken))
    }
}

fn encrypt(
    mut traffic: WriteTraffic<'_, ServerConnectionData>,
    outbound: Outbound<'_>,
    output: &mut Vec<u8>,
) -> io::Result<()> {
    let sized = |encrypted| match encrypted {
        Err(EncryptError::InsufficientSize(it)) => Ok(Err(it.required_size)),
        encrypted => encrypted.map(Ok).map_err(io::Error::other),
    };
    match outbound {
        Outbound::Nothing => Ok(()),
        Outbound::Data(bytes) => {
            let likely = bytes.len() + RECORD_OVERHEAD * (1 + bytes.len() / (16 * 1024));
            append(output, likely, |room| sized(traffic.encrypt(bytes, room)))
        }
        Outbound::Close => {
            append(output, RECORD_OVERHEAD, |room| sized(traffic.queue_close_notify(room)))
        }
    }
}

/// Appends what `write` puts into room of `len` bytes. That returns how much it used, or else needs.
fn append(
    output: &mut Vec<u8>,
    mut len: usize,
    mut write: impl FnMut(&mut [u8]) -> io::Result<Result<usize, usize>>,
) -> io::Result<()> {
    let start = spare_buffers::borrow(output).len();
    loop {
        output.resize(start + len, 0);
        let written = write(&mut output[start..]);
        output.truncate(start + if let Ok(Ok(used)) = written { used } else { 0 });
        match written? {
            Ok(_) => return Ok(()),
            Err(needed) => len = needed,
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
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let (this, mut taken) = (self.get_mut(), 0);
        if this.has_sent_close {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        ready!(this.poll_send(cx))?;
        for slice in slices {
            let bytes = &slice[..slice.len().min(WRITE_SLICE - taken)];
            this.process(Outbound::Data(bytes))?;
            taken += bytes.len();
        }
        _ = this.poll_send(cx)?;
        Poll::Ready(Ok(taken))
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
