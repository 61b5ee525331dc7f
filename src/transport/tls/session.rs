//! One side of a TLS connection, without its I/O: records and plaintext go in, and come out.
//!
//! This is the only file that uses rustls's unbuffered interface. That lets the buffers be borrowed from
//! the thread while they have bytes in them, so an idle connection holds only its keys. rustls still
//! allocates once for each record.

use std::io;
use std::sync::Arc;

use rustls::client::UnbufferedClientConnection;
use rustls::pki_types::ServerName;
use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{ConnectionState, EncodeError, EncryptError, UnbufferedStatus};
use rustls::{ClientConfig, CommonState, ServerConfig};
use tokio::io::ReadBuf;

use crate::spare_buffers;
use crate::wire::ByteQueue;

/// The most plaintext in a record (RFC 8446 §5.1).
pub(super) const MAX_RECORD: usize = 16 * 1024;
/// Enough for the header, nonce and tag of a record. If not, rustls says how much is.
const RECORD_OVERHEAD: usize = 32;

pub(crate) struct Session {
    connection: Connection,
    /// The peer's records that have not been processed.
    input: ByteQueue,
    /// The records that are to leave.
    output: ByteQueue,
    /// What has been decrypted while no reader had room for it.
    plaintext: ByteQueue,
    state: State,
}

enum Connection {
    Client(UnbufferedClientConnection),
    Server(UnbufferedServerConnection),
}

enum State {
    Open,
    /// The peer has sent `close_notify`. It can still be written to.
    HalfClosed,
    Failed(Box<rustls::Error>),
}

/// What the input is processed for. rustls encrypts only once it has taken all whole records.
enum Goal<'a, 'b> {
    Advance,
    Read(&'a mut ReadBuf<'b>),
    Write(&'a [u8]),
    Close,
}

/// What one call into rustls has led to.
enum Step {
    Continue,
    /// All that rustls had to say is in the output.
    Answered,
    PeerClosed,
    Done,
    /// The input is at fault.
    Refused(rustls::Error),
    /// The output could not be made.
    Failed(io::Error),
}

impl Session {
    pub(crate) fn client(
        config: Arc<ClientConfig>,
        name: ServerName<'static>,
        alpn_protocols: Vec<Vec<u8>>,
    ) -> io::Result<Self> {
        let connection = UnbufferedClientConnection::new_with_alpn(config, name, alpn_protocols);
        Ok(Self::new(Connection::Client(connection.map_err(io::Error::other)?)))
    }

    /// A server's session, which has been sent `received` so far.
    pub(crate) fn server(config: Arc<ServerConfig>, received: &[u8]) -> io::Result<Self> {
        let connection = UnbufferedServerConnection::new(config).map_err(invalid)?;
        let mut session = Self::new(Connection::Server(connection));
        session.receive(received);
        Ok(session)
    }

    fn new(connection: Connection) -> Self {
        Self {
            connection,
            input: ByteQueue::default(),
            output: ByteQueue::default(),
            plaintext: ByteQueue::default(),
            state: State::Open,
        }
    }

    /// What the handshake has settled so far.
    pub(super) fn info(&self) -> &CommonState {
        match &self.connection {
            Connection::Client(connection) => connection,
            Connection::Server(connection) => connection,
        }
    }

    /// Whether a read would have to wait, once the input has been processed.
    pub(super) fn is_quiet(&self) -> bool {
        self.plaintext.is_empty() && matches!(self.state, State::Open)
    }

    /// Fails once the session has.
    pub(super) fn check(&self) -> io::Result<()> {
        match &self.state {
            State::Failed(error) => Err(invalid((**error).clone())),
            State::Open | State::HalfClosed => Ok(()),
        }
    }

    pub(super) fn has_input(&self) -> bool {
        !self.input.is_empty()
    }

    /// Where the peer's records go.
    pub(super) fn input_mut(&mut self) -> &mut ByteQueue {
        &mut self.input
    }

    /// Takes a copy of the peer's `records`.
    pub(super) fn receive(&mut self, records: &[u8]) {
        spare_buffers::borrow(self.input.compact()).extend_from_slice(records);
    }

    /// The records that are to leave.
    pub(super) fn output(&self) -> &[u8] {
        self.output.unread()
    }

    pub(super) fn output_mut(&mut self) -> &mut ByteQueue {
        &mut self.output
    }

    /// Processes the input, and puts any answer in the output.
    pub(super) fn advance(&mut self) -> io::Result<()> {
        self.process(Goal::Advance)?;
        self.check()
    }

    /// Decrypts into `buf`, and says whether the read is over: it has got bytes, or is at the end of the
    /// stream. A fault in the input is reported once the plaintext before it has been read.
    pub(super) fn read(&mut self, buf: &mut ReadBuf<'_>) -> io::Result<bool> {
        let room = buf.remaining();
        if !self.plaintext.is_empty() {
            let taken = put_front(buf, self.plaintext.unread());
            self.plaintext.consume(taken);
            release_if_empty(&mut self.plaintext);
        }
        if self.has_input() && self.plaintext.is_empty() {
            self.process(Goal::Read(buf))?;
        }
        if buf.remaining() < room || !self.plaintext.is_empty() {
            return Ok(true);
        }
        self.check()?;
        Ok(matches!(self.state, State::HalfClosed))
    }

    /// Encrypts `bytes` into the output.
    pub(super) fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.process(Goal::Write(bytes))?;
        self.check()
    }

    /// Puts `close_notify` in the output, unless the session has failed.
    pub(super) fn close(&mut self) -> io::Result<()> {
        self.process(Goal::Close)
    }

    fn process(&mut self, mut goal: Goal<'_, '_>) -> io::Result<()> {
        while !matches!(self.state, State::Failed(_)) {
            match self.step(&mut goal) {
                // rustls counts the early data that it skips in each call against its limit, so a
                // handshake gets no call that it does not need.
                Step::Answered if self.info().is_handshaking() => break,
                Step::Answered | Step::Continue => {}
                Step::PeerClosed => self.state = State::HalfClosed,
                Step::Done => break,
                Step::Refused(error) => self.refuse(error),
                // No alert follows, since `close_notify` would make a cut message look whole.
                Step::Failed(error) => {
                    self.state = State::Failed(Box::new(rustls::Error::General(error.to_string())));
                    return Err(error);
                }
            }
        }
        release_if_empty(&mut self.input);
        Ok(())
    }

    /// Ends the session, and puts the alert that says why in the output.
    #[cold]
    fn refuse(&mut self, error: rustls::Error) {
        self.state = State::Failed(Box::new(error));
        self.input.consume(usize::MAX);
        while self.info().wants_write() && matches!(self.step(&mut Goal::Advance), Step::Continue) {
        }
    }

    fn step(&mut self, goal: &mut Goal<'_, '_>) -> Step {
        let Self { connection, input, output, plaintext, .. } = self;
        let (used, step) = match connection {
            Connection::Client(connection) => {
                act(connection.process_tls_records(input.unread_mut()), goal, output, plaintext)
            }
            Connection::Server(connection) => {
                act(connection.process_tls_records(input.unread_mut()), goal, output, plaintext)
            }
        };
        input.consume(used);
        step
    }
}

/// Does what rustls asks for, and says how much of the input it is done with.
fn act<Side>(
    status: UnbufferedStatus<'_, '_, Side>,
    goal: &mut Goal<'_, '_>,
    output: &mut ByteQueue,
    plaintext: &mut ByteQueue,
) -> (usize, Step) {
    let mut used = status.discard;
    let step = match status.state {
        Ok(ConnectionState::ReadTraffic(mut traffic)) => match traffic.next_record() {
            Some(Ok(record)) => {
                used += record.discard;
                deliver(record.payload, goal, plaintext)
            }
            Some(Err(error)) => Step::Refused(error),
            None => Step::Continue,
        },
        Ok(ConnectionState::EncodeTlsData(mut message)) => {
            let encoded = append(output, 0, |room| Ok(message.encode(room)?));
            encoded.map_or_else(Step::Failed, |()| Step::Continue)
        }
        Ok(ConnectionState::TransmitTlsData(transmit)) => {
            // The output keeps its order, so being in there is as good as having left.
            transmit.done();
            Step::Answered
        }
        Ok(ConnectionState::PeerClosed) => Step::PeerClosed,
        Ok(ConnectionState::WriteTraffic(mut traffic)) => {
            let encrypted = match goal {
                Goal::Write(bytes) => {
                    let likely = bytes.len() + RECORD_OVERHEAD * (1 + bytes.len() / MAX_RECORD);
                    append(output, likely, |room| Ok(traffic.encrypt(bytes, room)?))
                }
                Goal::Close => {
                    append(output, RECORD_OVERHEAD, |room| Ok(traffic.queue_close_notify(room)?))
                }
                Goal::Advance | Goal::Read(_) => Ok(()),
            };
            encrypted.map_or_else(Step::Failed, |()| Step::Done)
        }
        Ok(_) if matches!(goal, Goal::Write(_)) => Step::Failed(io::ErrorKind::BrokenPipe.into()),
        Ok(_) => Step::Done,
        Err(error) => Step::Refused(error),
    };
    (used, step)
}

/// Gives a record's `payload` to the reader, and keeps what that has no room for.
fn deliver(mut payload: &[u8], goal: &mut Goal<'_, '_>, plaintext: &mut ByteQueue) -> Step {
    let mut step = Step::Continue;
    if let Goal::Read(buf) = goal {
        payload = &payload[put_front(buf, payload)..];
        // Further records stay encrypted until they have a reader, which saves them a copy.
        if buf.remaining() == 0 {
            step = Step::Done;
        }
    }
    if !payload.is_empty() {
        spare_buffers::borrow(plaintext.back()).extend_from_slice(payload);
    }
    step
}

/// Copies as much of `bytes` as fits, and says how much.
fn put_front(buf: &mut ReadBuf<'_>, bytes: &[u8]) -> usize {
    let len = bytes.len().min(buf.remaining());
    buf.put_slice(&bytes[..len]);
    len
}

/// Gives the buffer of an empty `queue` back to the thread, or else frees it.
pub(super) fn release_if_empty(queue: &mut ByteQueue) {
    if queue.is_empty() {
        spare_buffers::offer(&mut std::mem::take(queue.back()));
    }
}

/// Why rustls has written nothing.
enum Unwritten {
    NeedsRoom(usize),
    Failed(io::Error),
}

impl From<EncodeError> for Unwritten {
    fn from(error: EncodeError) -> Self {
        match error {
            EncodeError::InsufficientSize(size) => Self::NeedsRoom(size.required_size),
            error => Self::Failed(io::Error::other(error)),
        }
    }
}

impl From<EncryptError> for Unwritten {
    fn from(error: EncryptError) -> Self {
        match error {
            EncryptError::InsufficientSize(size) => Self::NeedsRoom(size.required_size),
            error => Self::Failed(io::Error::other(error)),
        }
    }
}

/// Appends what `write` puts into `room` bytes, or into as many as it asks for.
fn append(
    output: &mut ByteQueue,
    mut room: usize,
    mut write: impl FnMut(&mut [u8]) -> Result<usize, Unwritten>,
) -> io::Result<()> {
    let output = spare_buffers::borrow(output.back());
    let start = output.len();
    loop {
        // Doubling from an odd size could make it too large to be lent again.
        output.reserve_exact((start + room).next_power_of_two() - start);
        output.resize(start + room, 0);
        let written = write(&mut output[start..]);
        output.truncate(start + written.as_ref().unwrap_or(&0));
        match written {
            Ok(_) => return Ok(()),
            Err(Unwritten::NeedsRoom(needed)) => room = needed,
            Err(Unwritten::Failed(error)) => return Err(error),
        }
    }
}

pub(super) fn invalid(error: rustls::Error) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}
