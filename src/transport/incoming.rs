//! Reading a body from a connection, whatever its framing.

use std::io;
use std::task::{Context, Poll, ready};

use super::{BufferedIo, Pipe, ignore_missing_alert};
use crate::message::Headers;
use crate::wire::{
    ChunkStep, ChunkedDecoder, Field, Framing, HeadLimits, HeadParser, ProtocolError, Strictness,
};

/// How far one message's body has been read.
#[derive(Default)]
pub(crate) struct Incoming {
    state: State,
    received: u64,
}

#[derive(Default)]
enum State {
    #[default]
    Done,
    Sized {
        left: u64,
    },
    Chunked {
        decoder: ChunkedDecoder,
        limits: HeadLimits,
        strictness: Strictness,
    },
    Trailers {
        /// Boxed and allocating, since only a body that has trailers comes here.
        partial: Box<(HeadParser, Vec<Field>)>,
        limits: HeadLimits,
        strictness: Strictness,
    },
    /// Past the last chunk, before it is known whether trailers follow.
    LastChunk {
        limits: HeadLimits,
        strictness: Strictness,
    },
    UntilClose,
    /// The connection is out of step, and every further read reports why.
    Failed(ProtocolError),
}

impl Incoming {
    /// `limits` bound the trailers and the chunk extensions.
    #[inline]
    pub(crate) fn new(framing: Framing, strictness: Strictness, limits: HeadLimits) -> Self {
        let state = match framing {
            Framing::None | Framing::Length(0) => State::Done,
            Framing::Length(left) => State::Sized { left },
            Framing::Chunked => {
                let decoder = ChunkedDecoder::new(strictness, limits.max_size);
                State::Chunked { decoder, limits, strictness }
            }
            Framing::UntilClose => State::UntilClose,
        };
        Self { state, received: 0 }
    }

    /// Whether the body and its trailers have been read to their end.
    #[inline]
    pub(crate) fn is_done(&self) -> bool {
        matches!(self.state, State::Done)
    }

    /// Why the rest cannot be read, if it cannot.
    pub(crate) fn failure(&self) -> Option<ProtocolError> {
        match self.state {
            State::Failed(error) => Some(error),
            _ => None,
        }
    }

    /// The bytes still to come, if the head declared a length.
    pub(crate) fn remaining(&self) -> Option<u64> {
        match self.state {
            State::Done => Some(0),
            State::Sized { left } => Some(left),
            _ => None,
        }
    }

    /// The body bytes delivered so far.
    #[inline]
    pub(crate) fn received(&self) -> u64 {
        self.received
    }

    /// Gives up on the body.
    #[cold]
    pub(crate) fn fail(&mut self, error: ProtocolError) -> io::Error {
        self.state = State::Failed(error);
        error.into()
    }

    /// Fails if the body is known to be longer than `limit`, or has failed before.
    pub(crate) fn check(&mut self, limit: u64) -> io::Result<()> {
        if let Some(error) = self.failure() {
            return Err(error.into());
        }
        match self.received.saturating_add(self.remaining().unwrap_or(0)) > limit {
            true => Err(self.fail(ProtocolError::BodyTooLarge { limit })),
            false => Ok(()),
        }
    }

    /// Appends the next bytes of the body to `body` and returns their number. Zero means that
    /// the body is whole, and that `trailers` has been filled if there were any.
    ///
    /// A body that is cut short, malformed or longer than `limit` is an error.
    #[inline]
    pub(crate) fn poll_append(
        &mut self,
        cx: &mut Context<'_>,
        io: &mut BufferedIo,
        body: &mut Vec<u8>,
        trailers: &mut Headers,
        limit: u64,
    ) -> Poll<io::Result<usize>> {
        // A short body usually comes with its head. This saves it 90 instructions.
        if let State::Sized { left } = self.state
            && left <= io.input().len() as u64
            && self.received + left <= limit
        {
            body.extend_from_slice(&io.input()[..left as usize]);
            io.consume(left as usize);
            self.state = State::Done;
            self.received += left;
            return Poll::Ready(Ok(left as usize));
        }
        self.poll_append_any(cx, io, body, trailers, limit)
    }

    fn poll_append_any(
        &mut self,
        cx: &mut Context<'_>,
        io: &mut BufferedIo,
        body: &mut Vec<u8>,
        trailers: &mut Headers,
        limit: u64,
    ) -> Poll<io::Result<usize>> {
        self.check(limit)?;
        let start = body.len();
        loop {
            let decoded = self.decode(io, body, trailers);
            // Bytes that came before a fault are delivered first. The next call reports it.
            let failure = decoded.err().map(|error| self.fail(error));
            if body.len() > start || self.is_done() {
                break;
            }
            failure.map_or(Ok(()), Err)?;
            if ready!(self.poll_read(cx, io, body))? == 0 {
                match self.state {
                    State::UntilClose => self.state = State::Done,
                    _ => return Poll::Ready(Err(self.fail(ProtocolError::IncompleteBody))),
                }
            }
        }
        self.received += (body.len() - start) as u64;
        if self.received > limit {
            body.truncate(start);
            return Poll::Ready(Err(self.fail(ProtocolError::BodyTooLarge { limit })));
        }
        Poll::Ready(Ok(body.len() - start))
    }

    /// Moves the next bytes of a body of declared length into `pipe`, and returns their number.
    pub(crate) fn poll_fill_pipe(
        &mut self,
        cx: &mut Context<'_>,
        io: &mut BufferedIo,
        pipe: &mut Pipe,
    ) -> Poll<io::Result<usize>> {
        let State::Sized { left } = self.state else {
            return Poll::Ready(Err(io::ErrorKind::Unsupported.into()));
        };
        let read = ready!(io.poll_fill_pipe(cx, pipe, left))?;
        self.received += read as u64;
        self.state = match left - read as u64 {
            _ if read == 0 => return Poll::Ready(Err(self.fail(ProtocolError::IncompleteBody))),
            0 => State::Done,
            left => State::Sized { left },
        };
        Poll::Ready(Ok(read))
    }

    /// Reads from the stream: straight into `body` where no framing is in the way.
    fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        io: &mut BufferedIo,
        body: &mut Vec<u8>,
    ) -> Poll<io::Result<usize>> {
        let read = match &mut self.state {
            State::Sized { left } => {
                ready!(io.poll_read_into(cx, body, *left)).inspect(|&read| *left -= read as u64)
            }
            State::UntilClose => return io.poll_read_into(cx, body, u64::MAX),
            _ => ready!(io.poll_fill(cx)),
        };
        Poll::Ready(read.or_else(ignore_missing_alert))
    }

    /// Moves as much of the body as the connection has buffered into `body`.
    fn decode(
        &mut self,
        io: &mut BufferedIo,
        body: &mut Vec<u8>,
        trailers: &mut Headers,
    ) -> Result<(), ProtocolError> {
        loop {
            let input = io.input();
            let used = match &mut self.state {
                State::Done => return Ok(()),
                State::Failed(error) => return Err(*error),
                State::Sized { left: 0 } => {
                    self.state = State::Done;
                    0
                }
                _ if input.is_empty() => return Ok(()),
                State::Sized { left } => {
                    let len = (*left).min(input.len() as u64);
                    *left -= len;
                    body.extend_from_slice(&input[..len as usize]);
                    len as usize
                }
                State::UntilClose => {
                    body.extend_from_slice(input);
                    input.len()
                }
                &mut State::Chunked { ref mut decoder, limits, strictness } => {
                    match decoder.step(input)? {
                        ChunkStep::NeedMore => return Ok(()),
                        ChunkStep::Skip(len) => len,
                        ChunkStep::Data(len) => {
                            body.extend_from_slice(&input[..len]);
                            len
                        }
                        ChunkStep::Trailers => {
                            self.state = State::LastChunk { limits, strictness };
                            0
                        }
                    }
                }
                &mut State::LastChunk { limits, strictness } => match input {
                    b"\r" => return Ok(()),
                    [b'\r', b'\n', ..] => {
                        self.state = State::Done;
                        2
                    }
                    _ => {
                        self.state =
                            State::Trailers { partial: Box::default(), limits, strictness };
                        0
                    }
                },
                State::Trailers { partial, limits, strictness } => {
                    let (parser, fields) = &mut **partial;
                    let Some(len) = parser.trailers(input, fields, *limits, *strictness)? else {
                        return Ok(());
                    };
                    trailers.adopt(&input[..len], fields);
                    self.state = State::Done;
                    len
                }
            };
            io.consume(used);
        }
    }
}
