//! The chunked transfer coding (RFC 9112 §7.1), decoded without copying or looking back.

use super::syntax::{is_token_byte, is_value_byte, is_whitespace};
use super::{ProtocolError, Strictness};

/// As many as a `u64` holds. Leading zeros count, so they cannot pad a line without end.
const MAX_SIZE_DIGITS: u8 = 16;

/// How many bytes of extensions each byte of data pays for.
const EXTENSION_BYTES_PER_DATA_BYTE: u64 = 8;

/// What the front of the input is. The caller consumes all that a step names.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum ChunkStep {
    /// The input is empty.
    NeedMore,
    /// This many bytes of sizes, extensions and line endings.
    Skip(usize),
    /// This many bytes of the body.
    Data(usize),
    /// The last chunk has been consumed, and the trailer section is next.
    Trailers,
}

/// Tells the data of a chunked body from its framing.
///
/// Every line must end in CRLF, even when lenient: a proxy that reads a bare LF differently lets a
/// message be smuggled. Leniency covers whitespace after a size and the grammar of extensions.
#[derive(Clone, Copy, Debug)]
pub struct ChunkedDecoder {
    state: State,
    /// The size as far as it has been read, and then the data that is still to come.
    size: u64,
    /// How many more bytes of extensions are tolerated. Data refills it, up to `max_allowance`.
    allowance: u32,
    max_allowance: u32,
    strictness: Strictness,
}

/// What the next byte belongs to.
#[derive(Clone, Copy, Debug)]
enum State {
    Size { digits: u8 },
    Extension(Extension),
    SizeLf,
    Data,
    DataCr,
    DataLf,
    Trailers,
}

impl ChunkedDecoder {
    /// Starts a body. Extensions are checked and skipped; one chunk may have `max_extension_bytes`
    /// of them, and the whole body that many plus eight for each byte of data.
    pub fn new(strictness: Strictness, max_extension_bytes: usize) -> Self {
        let allowance = u32::try_from(max_extension_bytes).unwrap_or(u32::MAX);
        let state = State::Size { digits: 0 };
        Self { state, size: 0, allowance, max_allowance: allowance, strictness }
    }

    /// Says what the front of `input` is, and moves past it.
    #[inline]
    pub fn step(&mut self, input: &[u8]) -> Result<ChunkStep, ProtocolError> {
        Ok(match self.state {
            State::Trailers => ChunkStep::Trailers,
            _ if input.is_empty() => ChunkStep::NeedMore,
            State::Data => {
                let len = self.size.min(input.len() as u64);
                self.size -= len;
                if self.size == 0 {
                    self.state = State::DataCr;
                }
                ChunkStep::Data(len as usize)
            }
            _ => ChunkStep::Skip(self.skip_framing(input)?),
        })
    }

    /// Reads up to the next data, the trailers or the end of `input`.
    fn skip_framing(&mut self, input: &[u8]) -> Result<usize, ProtocolError> {
        for (at, &byte) in input.iter().enumerate() {
            self.state = match (self.state, byte) {
                (State::Data | State::Trailers, _) => return Ok(at),

                (State::Size { digits: 1.. }, b'\r') => State::SizeLf,
                (State::Size { digits: 1.. }, b';' | b' ' | b'\t') => {
                    self.extension(Extension::AfterSize, byte)?
                }
                (State::Size { digits: digits @ ..MAX_SIZE_DIGITS }, _) => {
                    let digit = char::from(byte).to_digit(16);
                    let digit = digit.ok_or(ProtocolError::InvalidChunkSize)?;
                    self.size = self.size << 4 | u64::from(digit);
                    State::Size { digits: digits + 1 }
                }
                (State::Extension(extension), _) => self.extension(extension, byte)?,
                (State::SizeLf, b'\n') if self.size == 0 => State::Trailers,
                (State::SizeLf, b'\n') => {
                    self.refill_allowance();
                    State::Data
                }
                (State::Size { .. } | State::SizeLf, _) => {
                    return Err(ProtocolError::InvalidChunkSize);
                }

                (State::DataCr, b'\r') => State::DataLf,
                (State::DataLf, b'\n') => State::Size { digits: 0 },
                (State::DataCr | State::DataLf, _) => return Err(ProtocolError::UnterminatedChunk),
            };
        }
        Ok(input.len())
    }

    #[cold]
    fn extension(&mut self, extension: Extension, byte: u8) -> Result<State, ProtocolError> {
        let is_lenient = self.strictness == Strictness::Lenient;
        if byte == b'\r' && (is_lenient || extension.is_complete()) {
            return Ok(State::SizeLf);
        }
        let next = match (extension.then(byte), extension) {
            (Some(next), _) => next,
            (None, Extension::AfterSize) => return Err(ProtocolError::InvalidChunkSize),
            (None, _) if is_lenient && is_value_byte(byte) => extension,
            (None, _) => return Err(ProtocolError::InvalidChunkExtension),
        };
        let allowance = self.allowance.checked_sub(1);
        self.allowance = allowance.ok_or(ProtocolError::ChunkExtensionsTooLarge)?;
        Ok(State::Extension(next))
    }

    fn refill_allowance(&mut self) {
        let earned = self.size.saturating_mul(EXTENSION_BYTES_PER_DATA_BYTE);
        let allowance = earned.saturating_add(self.allowance.into());
        self.allowance = allowance.min(self.max_allowance.into()) as u32;
    }
}

/// A place in `*( BWS ";" BWS name [ BWS "=" BWS ( token / quoted-string ) ] )` (§7.1.1).
#[derive(Clone, Copy, Debug)]
enum Extension {
    AfterSize,
    BeforeName,
    Name,
    AfterName,
    BeforeValue,
    Token,
    Quoted,
    Escaped,
    Closed,
    AfterValue,
}

impl Extension {
    fn then(self, byte: u8) -> Option<Self> {
        use Extension::*;

        Some(match (self, byte) {
            (Quoted, b'"') => Closed,
            (Quoted, b'\\') => Escaped,
            (Quoted | Escaped, _) if is_value_byte(byte) => Quoted,
            (AfterSize | Name | AfterName | Token | Closed | AfterValue, b';') => BeforeName,
            (Name | AfterName, b'=') => BeforeValue,
            (BeforeValue, b'"') => Quoted,
            (BeforeName | Name, _) if is_token_byte(byte) => Name,
            (BeforeValue | Token, _) if is_token_byte(byte) => Token,
            (Name, _) if is_whitespace(byte) => AfterName,
            (Token | Closed, _) if is_whitespace(byte) => AfterValue,
            _ if is_whitespace(byte) => self,
            _ => return None,
        })
    }

    /// Whether the line may end here.
    fn is_complete(self) -> bool {
        matches!(self, Self::Name | Self::Token | Self::Closed)
    }
}
