//! The grammar of a multipart body (RFC 2046 §5.1.1), with no I/O.
//!
//! A delimiter is CRLF, `--` and the boundary. Content is never copied: when the input ends in what
//! may be the start of a delimiter, only the length of that match is kept, and if the match then
//! fails, the bytes are lent from the delimiter itself. A boundary has no CR in it, so no other
//! match can have begun inside a failed one.
//!
//! A part with a transfer encoding is the exception: its content is lent from a decoder's buffer.

use std::fmt;
use std::ops::Range;

use memchr::memmem::{self, Finder};

use super::transfer::Decoder;
use super::{FormError, Limits, PartHead};
use crate::message::text::MediaType;

/// RFC 2046 allows 70 bytes, but longer boundaries are in use.
const MAX_BOUNDARY: usize = 256;
const CRLF: &[u8] = b"\r\n";
/// The most input that is decoded in one step, which bounds the decoder's buffers.
const DECODE_SLICE: usize = 8 << 10;

/// Splits a `multipart/form-data` body into parts, however it is cut into pieces.
///
/// ```
/// use zerohttp::multipart::{Event, Limits, Parser};
///
/// let mut parser = Parser::new("multipart/form-data; boundary=B", Limits::new())?;
/// let mut seen = String::new();
/// for piece in ["--B\r\nContent-Disposition: form-data; name=a\r\n\r\n1", "2\r\n-", "-B--"] {
///     let mut input = piece.as_bytes();
///     while let Some(event) = parser.next_event(&mut input)? {
///         match event {
///             Event::Head(head) => seen += &format!("{}=", head.name()),
///             Event::Data(bytes) => seen += &String::from_utf8_lossy(bytes),
///             Event::PartEnd => seen += ";",
///         }
///     }
/// }
/// parser.finish()?;
/// assert_eq!(seen, "a=12;");
/// # Ok::<(), zerohttp::FormError>(())
/// ```
pub struct Parser {
    delimiter: Finder<'static>,
    state: State,
    /// The line break after the boundary, then the head so far.
    lines: Vec<u8>,
    preamble: Preamble,
    head: PartHead,
    decoder: Option<Decoder>,
    pub(super) limits: Limits,
    parts: usize,
    file_size: u64,
    fields_size: u64,
}

/// What a [`Parser`] found. Each part is a `Head`, any number of `Data`, and a `PartEnd`.
#[derive(Clone, Copy)]
pub enum Event<'a> {
    /// A part begins.
    Head(&'a PartHead),
    /// Some of its content; never none.
    Data(&'a [u8]),
    /// The part is whole.
    PartEnd,
}

#[derive(Clone, Copy, Debug)]
enum State {
    /// Looking for a delimiter, of which `matched` bytes have passed. The first `implied` of those
    /// were the start of the body or the end of a head, and so are not content.
    Content {
        in_part: bool,
        matched: usize,
        implied: usize,
    },
    /// After a boundary, whose line so far ends in `last`.
    Boundary {
        in_part: bool,
        last: Option<u8>,
    },
    Head,
    /// After a first head with no fields, and `matched` bytes of the closing boundary. That is how
    /// .NET writes an empty form.
    Blank {
        matched: usize,
    },
    Epilogue,
    Failed,
}

impl State {
    /// The line break before a delimiter is optional at the start, and after a head.
    fn content(in_part: bool) -> Self {
        Self::Content { in_part, matched: CRLF.len(), implied: CRLF.len() }
    }
}

/// An [`Event`] that borrows nothing.
pub(super) enum Token {
    /// Bytes were consumed, and there is nothing to report.
    Nothing,
    Head,
    /// The consumed bytes are content.
    Data,
    /// These bytes of the delimiter were content after all.
    Held(Range<usize>),
    /// The decoder has content.
    Decoded,
    PartEnd,
}

impl Parser {
    /// Starts on a body that has this `Content-Type`.
    ///
    /// # Errors
    ///
    /// Fails unless that is `multipart/form-data` with a boundary.
    pub fn new(content_type: impl AsRef<[u8]>, limits: Limits) -> Result<Self, FormError> {
        let media_type = MediaType::new(&content_type);
        if !media_type.is("multipart/form-data") {
            return Err(FormError::NotAForm);
        }
        let boundary = media_type.param("boundary").map(|param| param.value_bytes());
        let boundary = boundary.ok_or(FormError::InvalidBoundary)?;
        if !(1..=MAX_BOUNDARY).contains(&boundary.len())
            || boundary.iter().any(u8::is_ascii_control)
        {
            return Err(FormError::InvalidBoundary);
        }
        Ok(Self {
            delimiter: Finder::new(&[b"\r\n--", &*boundary].concat()).into_owned(),
            state: State::content(false),
            lines: Vec::new(),
            preamble: Preamble::default(),
            head: PartHead::default(),
            decoder: None,
            limits,
            parts: 0,
            file_size: 0,
            fields_size: 0,
        })
    }

    /// Takes bytes from the front of `input` up to the next event. `None` means that it has taken
    /// them all and needs more.
    ///
    /// # Errors
    ///
    /// Fails on a malformed body and at a limit. Every later call fails too.
    pub fn next_event<'a, 'input: 'a>(
        &'a mut self,
        input: &mut &'input [u8],
    ) -> Result<Option<Event<'a>>, FormError> {
        while !input.is_empty() {
            let (len, token) = self.step(input)?;
            let consumed;
            (consumed, *input) = input.split_at(len);
            return Ok(Some(match token {
                Token::Nothing => continue,
                Token::Head => Event::Head(&self.head),
                Token::Data => Event::Data(consumed),
                Token::Held(range) => Event::Data(self.held(range)),
                Token::Decoded => Event::Data(self.decoded()),
                Token::PartEnd => Event::PartEnd,
            }));
        }
        Ok(None)
    }

    /// Says that the body has ended.
    ///
    /// # Errors
    ///
    /// Fails unless the closing boundary has passed.
    pub fn finish(&self) -> Result<(), FormError> {
        match self.state {
            State::Epilogue => Ok(()),
            State::Content { in_part: false, .. } if self.preamble.has_text() => {
                Err(FormError::MissingBoundary)
            }
            _ => Err(FormError::Truncated),
        }
    }

    pub(super) fn head(&self) -> &PartHead {
        &self.head
    }

    pub(super) fn held(&self, range: Range<usize>) -> &[u8] {
        &self.delimiter.needle()[range]
    }

    pub(super) fn decoded(&self) -> &[u8] {
        self.decoder.as_ref().map_or(&[], Decoder::output)
    }

    /// Says what the front of `input`, which is not empty, is and how long it is.
    pub(super) fn step(&mut self, input: &[u8]) -> Result<(usize, Token), FormError> {
        match self.state {
            State::Content { in_part, matched, implied } => {
                let is_encoded = self.decoder.is_some();
                let input =
                    if is_encoded { &input[..input.len().min(DECODE_SLICE)] } else { input };
                let (len, token) = match matched {
                    0 => self.search(input, in_part),
                    _ => self.continue_match(input, in_part, implied..matched),
                };
                self.take_content(&input[..len], token, in_part).map(|token| (len, token))
            }
            State::Boundary { in_part, last } => self.end_boundary(input[0], in_part, last),
            State::Head => self.read_head(input),
            State::Blank { matched } => self.close_blank(input[0], matched),
            State::Epilogue => Ok((input.len(), Token::Nothing)),
            State::Failed => Err(FormError::Truncated),
        }
        .inspect_err(|_| self.state = State::Failed)
    }

    fn search(&mut self, input: &[u8], in_part: bool) -> (usize, Token) {
        let delimiter = self.delimiter.needle();
        let start = self.delimiter.find(input).or_else(|| {
            let tail = input.len().saturating_sub(delimiter.len());
            let start = tail + memchr::memrchr(b'\r', &input[tail..])?;
            delimiter.starts_with(&input[start..]).then_some(start)
        });
        match start {
            Some(0) => self.continue_match(input, in_part, 0..0),
            _ => (start.unwrap_or(input.len()), Token::Data),
        }
    }

    /// `held` is the part of the match so far that is content if the match fails.
    fn continue_match(
        &mut self,
        input: &[u8],
        in_part: bool,
        held: Range<usize>,
    ) -> (usize, Token) {
        let wanted = &self.delimiter.needle()[held.end..];
        if input.starts_with(wanted) {
            self.state = State::Boundary { in_part, last: None };
            (wanted.len(), Token::Nothing)
        } else if wanted.starts_with(input) {
            let matched = held.end + input.len();
            self.state = State::Content { in_part, matched, implied: held.start };
            (input.len(), Token::Nothing)
        } else {
            self.state = State::Content { in_part, matched: 0, implied: 0 };
            (0, if held.is_empty() { Token::Nothing } else { Token::Held(held) })
        }
    }

    /// Skips, decodes or passes on the content that `token` stands for.
    fn take_content(
        &mut self,
        consumed: &[u8],
        token: Token,
        in_part: bool,
    ) -> Result<Token, FormError> {
        let delimiter = self.delimiter.needle();
        let content = match &token {
            Token::Data => consumed,
            Token::Held(range) => &delimiter[range.clone()],
            _ => &[],
        };
        if !in_part {
            return self.preamble.skip(content, &delimiter[CRLF.len()..]).map(|()| Token::Nothing);
        }
        let Some(decoder) = &mut self.decoder else {
            return self.count(content.len()).map(|()| token);
        };
        let outcome = decoder.decode(content, matches!(self.state, State::Boundary { .. }));
        let len = decoder.output().len();
        // What came before a fault counts first, so that the error does not depend on the cuts.
        self.count(len).and(outcome)?;
        Ok(if len == 0 { Token::Nothing } else { Token::Decoded })
    }

    /// Counts `len` bytes of content against the limits.
    fn count(&mut self, len: usize) -> Result<(), FormError> {
        match self.head.file_name() {
            Some(_) => self.file_size += len as u64,
            None => self.fields_size += len as u64,
        }
        if self.file_size > self.limits.file_size {
            Err(FormError::PartTooLarge { limit: self.limits.file_size })
        } else if self.fields_size > self.limits.fields_size {
            Err(FormError::FieldsTooLarge { limit: self.limits.fields_size })
        } else {
            Ok(())
        }
    }

    /// A part is reported whole only here, once its delimiter is known to be one.
    fn end_boundary(
        &mut self,
        byte: u8,
        in_part: bool,
        last: Option<u8>,
    ) -> Result<(usize, Token), FormError> {
        self.state = match (last, byte) {
            (None, b'-') | (None | Some(b' ' | b'\t'), b' ' | b'\t' | b'\r') => {
                self.state = State::Boundary { in_part, last: Some(byte) };
                return Ok((1, Token::Nothing));
            }
            // Text and then only the closing boundary is a form that has lost its parts.
            (Some(b'-'), b'-') if !in_part && self.preamble.has_text() => {
                return Err(FormError::MissingBoundary);
            }
            (Some(b'-'), b'-') => State::Epilogue,
            (Some(b'\r'), b'\n') => State::Head,
            _ => return Err(FormError::InvalidDelimiter),
        };
        CRLF.clone_into(&mut self.lines);
        Ok((1, if in_part { Token::PartEnd } else { Token::Nothing }))
    }

    /// Takes at most one line.
    fn read_head(&mut self, input: &[u8]) -> Result<(usize, Token), FormError> {
        let len = memchr::memchr(b'\n', input).map_or(input.len(), |at| at + 1);
        if self.lines.len() - CRLF.len() + len > self.limits.head_size {
            return Err(FormError::HeadTooLarge { limit: self.limits.head_size });
        }
        self.lines.extend_from_slice(&input[..len]);
        match self.lines[..] {
            [.., b'\r', b'\n', b'\r', b'\n'] => {}
            [.., before, b'\n'] if before != b'\r' => return Err(FormError::InvalidPartHead),
            _ => return Ok((len, Token::Nothing)),
        }
        if self.parts == 0 && self.lines == b"\r\n\r\n" && !self.preamble.has_text() {
            self.state = State::Blank { matched: 0 };
            return Ok((len, Token::Nothing));
        }
        if self.parts == self.limits.parts {
            return Err(FormError::TooManyParts { limit: self.limits.parts });
        }
        self.decoder = self.head.parse(&self.lines[CRLF.len()..self.lines.len() - CRLF.len()])?;
        self.parts += 1;
        self.file_size = 0;
        self.state = State::content(true);
        Ok((len, Token::Head))
    }

    fn close_blank(&mut self, byte: u8, matched: usize) -> Result<(usize, Token), FormError> {
        let boundary = &self.delimiter.needle()[CRLF.len()..];
        if byte != *boundary.get(matched).unwrap_or(&b'-') {
            return Err(FormError::InvalidDisposition);
        }
        let is_last = matched == boundary.len() + 1;
        self.state = if is_last { State::Epilogue } else { State::Blank { matched: matched + 1 } };
        Ok((1, Token::Nothing))
    }
}

impl fmt::Debug for Parser {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Parser")
            .field("state", &self.state)
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}

/// Content may be a password, so only its length is shown.
impl fmt::Debug for Event<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Head(head) => f.debug_tuple("Head").field(head).finish(),
            Self::Data(bytes) => write!(f, "Data({} bytes)", bytes.len()),
            Self::PartEnd => f.write_str("PartEnd"),
        }
    }
}

/// How much of the preamble is searched at once.
const PREAMBLE_WINDOW: usize = 1024;

/// What comes before the first delimiter. It is ignored, unless that would lose a part.
#[derive(Debug, Default)]
struct Preamble {
    has_text: bool,
    /// Its end, in which a boundary's line may have begun.
    tail: Vec<u8>,
}

impl Preamble {
    /// Takes its next bytes. `boundary` has its leading `--`.
    ///
    /// It fails at a line that ends in the boundary but does not start with it, as behind a byte
    /// order mark or a bare LF: the part that the line was meant to open would vanish.
    fn skip(&mut self, bytes: &[u8], boundary: &[u8]) -> Result<(), FormError> {
        self.has_text = self.has_text || !bytes.trim_ascii().is_empty();
        for window in bytes.chunks(PREAMBLE_WINDOW) {
            self.tail.extend_from_slice(window);
            if memmem::find_iter(&self.tail, b"\r\n").any(|at| self.tail[..at].ends_with(boundary))
            {
                return Err(FormError::MissingBoundary);
            }
            self.tail.drain(..self.tail.len().saturating_sub(boundary.len() + 1));
        }
        Ok(())
    }

    /// Whether there was anything but whitespace.
    fn has_text(&self) -> bool {
        self.has_text
    }
}
