//! Bodies in and out, whatever their framing (RFC 9112 §6).

use std::io;

use super::chunked::{ChunkStep, ChunkedDecoder};
use super::encode;
use super::framing::Framing;
use super::head::{HeadLimits, TrailerParser};
use crate::wire::{Field, ProtocolError, Strictness, misuse};

/// How far one message's body has been read. The default is at its end.
#[derive(Default)]
pub struct BodyDecoder {
    state: State,
    received: u64,
}

#[derive(Default)]
enum State {
    #[default]
    Done,
    /// `left` is never zero.
    Sized {
        left: u64,
    },
    Chunked {
        decoder: ChunkedDecoder,
        limits: HeadLimits,
        strictness: Strictness,
    },
    Trailers {
        parser: TrailerParser,
        /// It allocates only for a body that has trailers.
        fields: Vec<Field>,
        limits: HeadLimits,
        strictness: Strictness,
    },
    UntilClose,
    /// The connection is out of step, and every further read reports why.
    Failed(ProtocolError),
}

impl BodyDecoder {
    /// `limits` bound the trailers and the chunk extensions.
    #[inline]
    pub fn new(framing: Framing, strictness: Strictness, limits: HeadLimits) -> Self {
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
    pub fn is_done(&self) -> bool {
        matches!(self.state, State::Done)
    }

    /// Whether only a close marks the end of the body.
    pub fn ends_with_close(&self) -> bool {
        matches!(self.state, State::UntilClose)
    }

    /// Why the rest cannot be read, if it cannot.
    pub fn failure(&self) -> Option<ProtocolError> {
        match self.state {
            State::Failed(error) => Some(error),
            _ => None,
        }
    }

    /// The bytes still to come, if the head declared a length.
    pub fn remaining(&self) -> Option<u64> {
        match self.state {
            State::Done => Some(0),
            State::Sized { left } => Some(left),
            _ => None,
        }
    }

    /// The body bytes delivered so far.
    pub fn received(&self) -> u64 {
        self.received
    }

    /// Gives up on the body.
    #[cold]
    pub fn fail(&mut self, error: ProtocolError) -> ProtocolError {
        self.state = State::Failed(error);
        error
    }

    /// Fails if the body is known to be longer than `limit`, or has failed before.
    pub fn check(&mut self, limit: u64) -> Result<(), ProtocolError> {
        if let Some(error) = self.failure() {
            return Err(error);
        }
        if self.received.saturating_add(self.remaining().unwrap_or(0)) > limit {
            return Err(self.fail(ProtocolError::BodyTooLarge { limit }));
        }
        Ok(())
    }

    /// The rest of a body of declared length, if it is all at the front of `input` and within `limit`.
    #[inline]
    pub fn take_rest<'a>(&mut self, input: &'a [u8], limit: u64) -> Option<&'a [u8]> {
        let State::Sized { left } = self.state else { return None };
        if left > input.len() as u64 || self.received + left > limit {
            return None;
        }
        self.state = State::Done;
        self.received += left;
        Some(&input[..left as usize])
    }

    /// Appends what `input` has of the body to `body`, and says how much of `input` it is done with. If the
    /// body ends in trailers, `on_trailers` is given their section and its fields.
    ///
    /// It fails for a body that is malformed or longer than `limit`, and then appends nothing. The bytes
    /// before a malformed part are delivered first, and the next call fails.
    pub fn decode(
        &mut self,
        input: &[u8],
        body: &mut Vec<u8>,
        limit: u64,
        mut on_trailers: impl FnMut(&[u8], &mut Vec<Field>),
    ) -> Result<usize, ProtocolError> {
        self.check(limit)?;
        let start = body.len();
        let mut used = 0;
        loop {
            match self.step(&input[used..], body, &mut on_trailers) {
                Ok(Some(len)) => used += len,
                Ok(None) => break,
                Err(error) => {
                    self.fail(error);
                    break;
                }
            }
        }
        match self.failure() {
            Some(error) if body.len() == start => Err(error),
            _ if self.received > limit => {
                body.truncate(start);
                Err(self.fail(ProtocolError::BodyTooLarge { limit }))
            }
            _ => Ok(used),
        }
    }

    /// Takes the front of `input`, and says how much. `None` at the end of the body, or if it needs more.
    #[inline] // As a call, it costs 15% of reading a body in chunks of 128 bytes.
    fn step(
        &mut self,
        input: &[u8],
        body: &mut Vec<u8>,
        on_trailers: &mut dyn FnMut(&[u8], &mut Vec<Field>),
    ) -> Result<Option<usize>, ProtocolError> {
        let len = match &mut self.state {
            _ if input.is_empty() => return Ok(None),
            State::Done | State::Failed(_) => return Ok(None),
            State::Sized { left } => (*left).min(input.len() as u64) as usize,
            State::UntilClose => input.len(),
            &mut State::Chunked { ref mut decoder, limits, strictness } => {
                match decoder.step(input)? {
                    ChunkStep::NeedMore => return Ok(None),
                    ChunkStep::Skip(len) => return Ok(Some(len)),
                    ChunkStep::Data(len) => len,
                    ChunkStep::Trailers => {
                        let parser = TrailerParser::default();
                        self.state =
                            State::Trailers { parser, fields: Vec::new(), limits, strictness };
                        return Ok(Some(0));
                    }
                }
            }
            State::Trailers { parser, fields, limits, strictness } => {
                let Some(len) = parser.parse(input, fields, *limits, *strictness)? else {
                    return Ok(None);
                };
                if !fields.is_empty() {
                    on_trailers(&input[..len], fields);
                }
                self.state = State::Done;
                return Ok(Some(len));
            }
        };
        body.extend_from_slice(&input[..len]);
        self.advance(len);
        Ok(Some(len))
    }

    /// Counts `len` bytes of the body. Where there are no chunks, a reader may take those from its stream
    /// by itself, up to the [remaining](Self::remaining) number.
    pub fn advance(&mut self, len: usize) {
        self.received += len as u64;
        if let State::Sized { left } = &mut self.state {
            *left -= len as u64;
            if *left == 0 {
                self.state = State::Done;
            }
        }
    }

    /// Says that the stream has ended, which fails unless that is what ends the body.
    pub fn end_input(&mut self) -> Result<(), ProtocolError> {
        if !self.ends_with_close() {
            return Err(self.fail(ProtocolError::IncompleteBody));
        }
        self.state = State::Done;
        Ok(())
    }
}

/// How the rest of one message's body is to be framed.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum BodyEncoder {
    Sized {
        left: u64,
    },
    Chunked,
    UntilClose,
    /// The message has no body on the wire, as in an answer to HEAD.
    Discard,
}

impl BodyEncoder {
    pub fn new(framing: Framing) -> Self {
        match framing {
            Framing::None => Self::Discard,
            Framing::Length(left) => Self::Sized { left },
            Framing::Chunked => Self::Chunked,
            Framing::UntilClose => Self::UntilClose,
        }
    }

    /// Appends all of `bytes` to `out`, framed.
    pub fn encode(&mut self, out: &mut Vec<u8>, bytes: &[u8]) -> io::Result<()> {
        self.admit(bytes.len() as u64)?;
        match self {
            // An empty chunk would end the body.
            Self::Chunked if !bytes.is_empty() => {
                encode::chunk_size(out, bytes.len());
                out.extend_from_slice(bytes);
                out.extend_from_slice(encode::CRLF);
            }
            Self::Discard => {}
            _ => out.extend_from_slice(bytes),
        }
        self.count(bytes.len());
        Ok(())
    }

    /// Fails if the body is shorter than was declared.
    pub fn check_end(self) -> io::Result<()> {
        match self {
            Self::Sized { left: left @ 1.. } => {
                Err(misuse(format!("the body ended {left} bytes short of its declared length")))
            }
            _ => Ok(()),
        }
    }

    /// Fails if `len` more bytes would make the body longer than was declared.
    pub fn admit(self, len: u64) -> io::Result<()> {
        match self {
            Self::Sized { left } if len > left => {
                Err(misuse("the body is longer than its declared length"))
            }
            _ => Ok(()),
        }
    }

    /// Notes that `sent` bytes have been taken, and returns that number.
    pub fn count(&mut self, sent: usize) -> usize {
        if let Self::Sized { left } = self {
            *left -= sent as u64;
        }
        sent
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The body, the names of the trailers and the unused input, from reads that meet at `cut`.
    fn decode(framing: Framing, wire: &str, cut: usize) -> Result<String, ProtocolError> {
        let mut decoder = BodyDecoder::new(framing, Strictness::Strict, HeadLimits::default());
        let mut body = Vec::new();
        let mut names = Vec::new();
        let mut used = 0;
        for end in [cut, wire.len(), wire.len()] {
            used +=
                decoder.decode(&wire.as_bytes()[used..end], &mut body, 5, |section, fields| {
                    names.extend(fields.iter().flat_map(|field| field.name.of(section)));
                })?;
        }
        if !decoder.is_done() {
            decoder.end_input()?;
        }
        assert_eq!(decoder.received(), body.len() as u64);
        Ok(String::from_utf8([&body, &names, &wire.as_bytes()[used..]].join(&b'|')).unwrap())
    }

    #[test]
    fn bodies_decode_alike_wherever_the_read_ends() {
        use Framing::{Chunked, Length, UntilClose};
        let too_large = Err(ProtocolError::BodyTooLarge { limit: 5 });
        let cases = [
            (Length(0), "next", Ok("||next")),
            (Length(4), "zeronext", Ok("zero||next")),
            (Length(4), "zer", Err(ProtocolError::IncompleteBody)),
            (Length(6), "", too_large),
            (UntilClose, "zeros", Ok("zeros||")),
            (UntilClose, "zeroes", too_large),
            (Chunked, "2\r\nze\r\n2\r\nro\r\n0\r\n\r\nnext", Ok("zero||next")),
            (Chunked, "4\r\nzero\r\n0\r\nSum: 1\r\n\r\nnext", Ok("zero|Sum|next")),
            (Chunked, "4\r\nzero\r\n0\r\n", Err(ProtocolError::IncompleteBody)),
            (Chunked, "2\r\nzero\r\n", Err(ProtocolError::UnterminatedChunk)),
            (Chunked, "4\r\nzero\r\n2\r\nes\r\n0\r\n\r\n", too_large),
        ];
        for (framing, wire, expected) in cases {
            for cut in 0..=wire.len() {
                let decoded = decode(framing, wire, cut);
                assert_eq!(decoded, expected.map(String::from), "{wire:?}, cut at {cut}");
            }
        }
    }
}
