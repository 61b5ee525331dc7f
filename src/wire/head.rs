//! The head parser: a start line and its fields, or a trailer section, from input that may be cut.
//!
//! Every fault is found at the byte or the line end that proves it, so the result is the same
//! wherever the reads end.

use http::{Method, StatusCode, Version};

use super::framing::{self, Notes};
use super::lines::{Bookmark, Line, Lines, Stop, rarely};
use super::scan::{self, Job, Scan};
use super::start_line::{RequestLine, StatusLine};
use super::syntax::{is_field_value, is_forbidden_trailer, is_whitespace};
use super::{Field, Framing, ProtocolError, Span, Strictness};

/// The bounds on one head or one trailer section.
#[derive(Clone, Copy, Debug)]
pub struct HeadLimits {
    /// Bytes, from the first through the empty line. At most `u32::MAX` takes effect.
    pub max_size: usize,
    /// Fields, repeated ones included.
    pub max_fields: usize,
}

impl Default for HeadLimits {
    fn default() -> Self {
        Self { max_size: 32 * 1024, max_fields: 128 }
    }
}

impl HeadLimits {
    #[inline(always)]
    fn size(self) -> usize {
        self.max_size.min(u32::MAX as usize)
    }

    /// The part of `input` in which the head has to end.
    #[inline(always)]
    fn clip(self, input: &[u8]) -> &[u8] {
        &input[..input.len().min(self.size())]
    }

    #[inline(always)]
    fn push(self, fields: &mut Vec<Field>, field: Field) -> Result<(), ProtocolError> {
        if fields.len() >= self.max_fields {
            rarely();
            return Err(ProtocolError::TooManyFields { limit: self.max_fields });
        }
        fields.push(field);
        Ok(())
    }
}

/// A request head that has passed every check but the URI grammar.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct RequestHead {
    /// The size in bytes, with the empty line.
    pub len: usize,
    /// The method.
    pub method: Method,
    /// Not empty, and free of spaces and control bytes. `*` comes only with `OPTIONS`.
    pub target: Span,
    /// HTTP/1.0 or HTTP/1.1.
    pub version: Version,
    /// Never [`Framing::UntilClose`].
    pub framing: Framing,
    /// Whether another request may follow. Never after a head with bare LFs.
    pub persistent: bool,
    /// Whether the client waits for `100 Continue`. Never in HTTP/1.0.
    pub expects_continue: bool,
}

/// The head of a final or an interim response.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct ResponseHead {
    /// The size in bytes, with the empty line.
    pub len: usize,
    /// The status code.
    pub status: StatusCode,
    /// The reason phrase, which may be empty.
    pub reason: Span,
    /// HTTP/1.0 or HTTP/1.1.
    pub version: Version,
    /// [`Framing::None`] for 1xx, 204 and 304, after `HEAD`, and for 2xx after `CONNECT`.
    pub framing: Framing,
    /// Whether another response may follow.
    pub persistent: bool,
}

/// Parses one head after another, and resumes an unfinished one where it stopped.
///
/// In every method `input` starts at the head's first byte and may run past its last. `Ok(None)`
/// asks for another call with the same `fields` and a longer `input`. After any other result the
/// parser is fresh again, and the next call clears `fields`.
#[derive(Clone, Debug, Default)]
pub struct HeadParser {
    bookmark: Bookmark,
    request_line: RequestLine,
    notes: Notes,
    status_line: StatusLine,
    folding: Folding,
}

type Parsed<T> = Result<Option<T>, ProtocolError>;

impl HeadParser {
    /// Parses a request head, strictly.
    #[inline]
    pub fn request(
        &mut self,
        input: &[u8],
        fields: &mut Vec<Field>,
        limits: HeadLimits,
    ) -> Parsed<RequestHead> {
        scan::with_best(RequestJob { parser: self, input, fields, limits })
    }

    /// Parses the head of a response to `request_method`, leniently.
    ///
    /// Lines may end in a bare LF. The line breaks of a folded value become spaces in `input`.
    /// A line that does not start with a token and a colon is left out, so that it can neither
    /// frame this message nor be sent on to somebody for whom it would.
    #[inline]
    pub fn response(
        &mut self,
        input: &mut [u8],
        fields: &mut Vec<Field>,
        limits: HeadLimits,
        request_method: &Method,
    ) -> Parsed<ResponseHead> {
        scan::with_best(ResponseJob { parser: self, input, fields, limits, request_method })
    }

    /// Parses the section behind the last chunk, and returns its size with the empty line.
    ///
    /// A field that is malformed, folded or not allowed as a trailer is an error when strict, and
    /// is left out when lenient.
    pub fn trailers(
        &mut self,
        input: &[u8],
        fields: &mut Vec<Field>,
        limits: HeadLimits,
        strictness: Strictness,
    ) -> Parsed<usize> {
        if limits.clip(input).starts_with(b"\r\n") {
            self.reset();
            fields.clear();
            return Ok(Some(2));
        }
        scan::with_best(TrailersJob { parser: self, input, fields, limits, strictness })
    }

    /// Forgets an unfinished head.
    #[inline]
    pub fn reset(&mut self) {
        // The rest is overwritten when the first line of the next head is read.
        self.bookmark = Bookmark::default();
    }

    /// Picks up the walk over the lines. The parser is fresh unless [`Self::pause`] follows.
    #[inline(always)]
    fn resume<'a, S: Scan>(&mut self, scan: S, input: &'a [u8]) -> Lines<'a, S> {
        Lines::resume(scan, input, std::mem::take(&mut self.bookmark))
    }

    /// Waits for more input after a walk that stopped among the fields, if more can help.
    #[cold]
    fn pause(
        &mut self,
        stop: Stop,
        bookmark: Bookmark,
        received: usize,
        limits: HeadLimits,
    ) -> Result<(), ProtocolError> {
        match stop {
            Stop::ControlByte => Err(ProtocolError::InvalidFieldValue),
            Stop::NeedMore if received >= limits.size() => {
                Err(ProtocolError::HeadTooLarge { limit: limits.size() })
            }
            Stop::NeedMore => {
                self.bookmark = bookmark;
                Ok(())
            }
        }
    }
}

pub(super) struct RequestJob<'a> {
    pub parser: &'a mut HeadParser,
    pub input: &'a [u8],
    pub fields: &'a mut Vec<Field>,
    pub limits: HeadLimits,
}

impl Job for RequestJob<'_> {
    type Output = Parsed<RequestHead>;

    #[inline(always)]
    fn run(self, scan: impl Scan) -> Self::Output {
        let Self { parser, input, fields, limits } = self;
        let input = limits.clip(input);
        let mut lines = parser.resume(scan, input);

        if lines.offset() == 0 {
            fields.clear();
            parser.notes = Notes::default();
            match lines.next() {
                Ok(line) => parser.request_line = RequestLine::parse(scan, input, line.end)?,
                Err(stop) => {
                    RequestLine::check_start(input)?;
                    return match stop {
                        Stop::ControlByte => Err(ProtocolError::InvalidRequestLine),
                        Stop::NeedMore if input.len() == limits.size() => {
                            Err(ProtocolError::RequestLineTooLong { limit: input.len() })
                        }
                        _ => {
                            parser.pause(stop, lines.bookmark(), input.len(), limits).map(|()| None)
                        }
                    };
                }
            }
        }

        loop {
            let line = match lines.next() {
                Ok(line) if line.start == line.end => break,
                Ok(line) => line,
                Err(stop) => {
                    return parser
                        .pause(stop, lines.bookmark(), input.len(), limits)
                        .map(|()| None);
                }
            };
            let field = Field::parse(scan, input, line).ok_or_else(|| fault_of(input, line))?;
            limits.push(fields, field)?;
            parser.notes.request_field(scan, input, field, parser.request_line.version)?;
        }

        // A head typed into netcat is served, but not trusted to share its connection.
        let is_typed = lines.bare_line_feeds() > 0;
        if is_typed && lines.bare_line_feeds() != fields.len() + 2 {
            return Err(ProtocolError::MixedLineEndings);
        }
        let RequestLine { target, version } = parser.request_line;
        let framing = parser.notes.request_framing(version)?;
        Ok(Some(RequestHead {
            len: lines.offset(),
            method: parser.request_line.method(input)?,
            target,
            version,
            framing,
            persistent: parser.notes.is_persistent(version) && !is_typed,
            expects_continue: parser.notes.expects_continue(),
        }))
    }
}

pub(super) struct ResponseJob<'a> {
    pub parser: &'a mut HeadParser,
    pub input: &'a mut [u8],
    pub fields: &'a mut Vec<Field>,
    pub limits: HeadLimits,
    pub request_method: &'a Method,
}

impl Job for ResponseJob<'_> {
    type Output = Parsed<ResponseHead>;

    #[inline(always)]
    fn run(self, scan: impl Scan) -> Self::Output {
        let Self { parser, input: buffer, fields, limits, request_method } = self;
        let input = limits.clip(buffer);
        let mut lines = parser.resume(scan, input);

        if lines.offset() == 0 {
            fields.clear();
            parser.folding = Folding::default();
            match lines.next() {
                Ok(line) => parser.status_line = StatusLine::parse(&input[..line.end])?,
                Err(stop) => {
                    StatusLine::check_start(input)?;
                    return match stop {
                        Stop::ControlByte => Err(ProtocolError::InvalidStatusLine),
                        _ => {
                            parser.pause(stop, lines.bookmark(), input.len(), limits).map(|()| None)
                        }
                    };
                }
            }
        }

        loop {
            let line = match lines.next() {
                Ok(line) if line.start == line.end => break,
                Ok(line) => line,
                Err(stop) => {
                    return parser
                        .pause(stop, lines.bookmark(), input.len(), limits)
                        .map(|()| None);
                }
            };
            match Field::parse(scan, input, line) {
                Some(field) => limits.push(fields, field)?,
                None => parser.folding.odd_line(input, line, fields),
            }
        }

        let len = lines.offset();
        parser.folding.unfold(buffer, fields);
        let StatusLine { version, status, reason } = parser.status_line;
        let (framing, persistent) =
            framing::of_response(buffer, fields, version, status, request_method)?;
        Ok(Some(ResponseHead { len, status, reason, version, framing, persistent }))
    }
}

pub(super) struct TrailersJob<'a> {
    pub parser: &'a mut HeadParser,
    pub input: &'a [u8],
    pub fields: &'a mut Vec<Field>,
    pub limits: HeadLimits,
    pub strictness: Strictness,
}

impl Job for TrailersJob<'_> {
    type Output = Parsed<usize>;

    #[inline(always)]
    fn run(self, scan: impl Scan) -> Self::Output {
        let Self { parser, input, fields, limits, strictness } = self;
        let is_strict = strictness == Strictness::Strict;
        let input = limits.clip(input);
        let mut lines = parser.resume(scan, input);

        if lines.offset() == 0 {
            fields.clear();
            parser.folding = Folding::default();
        }

        loop {
            let line = match lines.next() {
                Ok(_) if is_strict && lines.bare_line_feeds() > 0 => {
                    return Err(ProtocolError::MixedLineEndings);
                }
                Ok(line) if line.start == line.end => break,
                Ok(line) => line,
                Err(stop) => {
                    return parser
                        .pause(stop, lines.bookmark(), input.len(), limits)
                        .map(|()| None);
                }
            };
            match Field::parse(scan, input, line) {
                Some(field) if is_strict && is_forbidden_trailer(field.name.of(input)) => {
                    return Err(ProtocolError::ForbiddenTrailer);
                }
                Some(field) => limits.push(fields, field)?,
                None if is_strict => return Err(fault_of(input, line)),
                None => parser.folding.odd_line(input, line, fields),
            }
        }

        if !is_strict {
            fields.retain(|field| {
                !is_forbidden_trailer(field.name.of(input)) && is_field_value(field.value.of(input))
            });
        }
        Ok(Some(lines.offset()))
    }
}

/// Why `line` is not a field.
#[cold]
fn fault_of(input: &[u8], line: Line) -> ProtocolError {
    if is_whitespace(input[line.start]) {
        ProtocolError::FoldedField
    } else {
        ProtocolError::InvalidFieldName
    }
}

/// The lenient reading of lines that are not fields (RFC 9112 §5.2).
#[derive(Clone, Copy, Debug, Default)]
struct Folding {
    /// Where the last line that was left out starts. What continues it is left out too.
    dropped: u32,
    /// Whether some value spans several lines.
    is_folded: bool,
}

impl Folding {
    /// Adds `line` to the field that it continues, or else leaves it out.
    #[cold]
    fn odd_line(&mut self, input: &[u8], line: Line, fields: &mut [Field]) {
        match fields.last_mut() {
            Some(field) if is_whitespace(input[line.start]) && field.name.start >= self.dropped => {
                let more = Span::trimmed(input, line.start, line.end);
                if field.value.of(input).is_empty() {
                    field.value = more;
                } else if !more.of(input).is_empty() {
                    field.value.end = more.end;
                    self.is_folded = true;
                }
            }
            _ => self.dropped = line.start as u32,
        }
    }

    /// Turns the line breaks inside values into spaces.
    #[inline(always)]
    fn unfold(self, input: &mut [u8], fields: &[Field]) {
        if !self.is_folded {
            return;
        }
        for Field { value, .. } in fields {
            for byte in &mut input[value.start as usize..value.end as usize] {
                if matches!(byte, b'\r' | b'\n') {
                    *byte = b' ';
                }
            }
        }
    }
}
