//! Request heads, read strictly.

use http::{Method, Version};

use super::lines::{Cursor, HeadLimits, Parsed, Progress, Stop, wait};
use super::plain;
use super::start_line::RequestLine;
use crate::wire::http1::framing::KnownFields;
use crate::wire::scan::{self, BASELINE, Job, Scan};
use crate::wire::{Field, Framing, ProtocolError, Span};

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

/// Parses one request head after another, and resumes an unfinished one where it stopped.
#[derive(Clone, Debug, Default)]
pub struct RequestParser {
    pub(super) cursor: Cursor,
    request_line: RequestLine,
    known: KnownFields,
}

impl RequestParser {
    /// Parses the head at the front of `input`, or asks for more of it.
    #[inline]
    pub fn parse(
        &mut self,
        input: &[u8],
        fields: &mut Vec<Field>,
        limits: HeadLimits,
    ) -> Parsed<RequestHead> {
        scan::with_best(RequestJob { parser: self, input, fields, limits })
    }

    /// Forgets an unfinished head.
    #[inline]
    pub fn reset(&mut self) {
        // The rest is overwritten when the first line of the next head is read.
        self.cursor = Cursor::default();
    }
}

/// One call of [`RequestParser::parse`].
pub struct RequestJob<'a> {
    pub parser: &'a mut RequestParser,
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
        if !parser.cursor.is_fresh() {
            return resume(parser, input, fields, limits);
        }
        fields.clear();
        parser.known = KnownFields::default();

        let Some((line, mut next)) = plain::request_line(scan, input) else {
            return resume(parser, input, fields, limits);
        };
        if let Some((host, after)) = plain::host_line(scan, input, next)
            && limits.max_fields > 0
            && fields.len() != fields.capacity()
        {
            fields.push(host);
            parser.known.note_valid_host();
            next = after;
        }
        if plain::crlf(input, next).is_none() {
            next = plain_fields(scan, &mut parser.known, line, input, next, fields, limits)?;
        }
        if let Some(len) = plain::crlf(input, next) {
            return conclude(&parser.known, line, input, len, false);
        }
        parser.request_line = line;
        parser.cursor.move_to(next);
        resume(parser, input, fields, limits)
    }
}

/// Goes on with a head that is cut short, or has a line that is not plain.
#[cold]
#[inline(never)]
fn resume(
    parser: &mut RequestParser,
    input: &[u8],
    fields: &mut Vec<Field>,
    limits: HeadLimits,
) -> Parsed<RequestHead> {
    // Taken, so that the parser is fresh on every way out but the one that puts it back.
    let mut cursor = std::mem::take(&mut parser.cursor);
    loop {
        match any_line(parser, &mut cursor, input, fields, limits)? {
            Progress::Continue => {}
            Progress::End => break,
            Progress::NeedMore => {
                parser.cursor = cursor;
                return Ok(None);
            }
        }
        let line = parser.request_line;
        let start = cursor.offset();
        let next = plain_fields(BASELINE, &mut parser.known, line, input, start, fields, limits)?;
        cursor.move_to(next);
    }

    let has_bare_lfs = cursor.bare_line_feeds() > 0;
    if has_bare_lfs && cursor.bare_line_feeds() != fields.len() + 2 {
        return Err(ProtocolError::MixedLineEndings);
    }
    conclude(&parser.known, parser.request_line, input, cursor.offset(), has_bare_lfs)
}

/// Takes in the plain fields from `start` on, and says where the next line starts.
#[inline(always)]
fn plain_fields(
    scan: impl Scan,
    known: &mut KnownFields,
    line: RequestLine,
    input: &[u8],
    start: usize,
    fields: &mut Vec<Field>,
    limits: HeadLimits,
) -> Result<usize, ProtocolError> {
    let run = plain::fields(scan, input, start, fields, limits.max_fields);
    for index in run.known() {
        known.request_field(scan, input, fields[index], line.version)?;
    }
    Ok(run.next)
}

/// Sums up a head of `len` bytes. One whose lines all end in a bare LF, as typed into netcat, is
/// served, and then its connection is closed.
#[inline(always)]
fn conclude(
    known: &KnownFields,
    line: RequestLine,
    input: &[u8],
    len: usize,
    has_bare_lfs: bool,
) -> Parsed<RequestHead> {
    let RequestLine { target, version } = line;
    let framing = known.request_framing(version)?;
    let persistent = known.is_persistent(version) && !has_bare_lfs;
    let expects_continue = known.expects_continue();
    let head = |method| RequestHead {
        len,
        method,
        target,
        version,
        framing,
        persistent,
        expects_continue,
    };
    if input.starts_with(b"GET ") {
        Ok(Some(head(Method::GET)))
    } else if input.starts_with(b"POST ") {
        Ok(Some(head(Method::POST)))
    } else {
        Ok(Some(head(line.method(input)?)))
    }
}

/// Reads the next line by the whole grammar.
fn any_line(
    parser: &mut RequestParser,
    cursor: &mut Cursor,
    input: &[u8],
    fields: &mut Vec<Field>,
    limits: HeadLimits,
) -> Result<Progress, ProtocolError> {
    let is_first = cursor.offset() == 0;
    if is_first {
        RequestLine::check_start(input)?;
    }
    match cursor.next_line(input) {
        Ok(line) if is_first => parser.request_line = RequestLine::parse(&input[..line.end])?,
        Ok(line) if line.is_empty() => return Ok(Progress::End),
        Ok(line) => {
            let field = line.field(input)?;
            limits.push(fields, field)?;
            parser.known.request_field(BASELINE, input, field, parser.request_line.version)?;
        }
        Err(Stop::ControlByte) if is_first => return Err(ProtocolError::InvalidRequestLine),
        Err(Stop::NeedMore) if is_first && input.len() == limits.size() => {
            return Err(ProtocolError::RequestLineTooLong { limit: limits.size() });
        }
        Err(stop) => return wait(stop, input, limits),
    }
    Ok(Progress::Continue)
}
