//! Response heads, read leniently wherever that cannot move the end of the message.

use http::{Method, StatusCode, Version};

use super::lines::{Cursor, Folding, HeadLimits, Parsed, Progress, Stop, wait};
use super::plain;
use super::start_line::StatusLine;
use crate::wire::http1::framing;
use crate::wire::scan::{self, BASELINE, Job, Scan};
use crate::wire::{Field, Framing, ProtocolError, Span};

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

/// Parses one response head after another, and resumes an unfinished one where it stopped.
#[derive(Clone, Debug, Default)]
pub struct ResponseParser {
    pub(super) cursor: Cursor,
    status_line: StatusLine,
    folding: Folding,
}

#[cfg(any(test, feature = "client"))]
impl ResponseParser {
    /// Parses the head of a response to `request_method` at the front of `input`, or asks for more of it.
    ///
    /// Lines may end in a bare LF. The line breaks of a folded value become spaces in `input`.
    /// A line that does not start with a token and a colon is left out, so that it can neither
    /// frame this message nor be sent on to somebody for whom it would.
    #[inline]
    pub fn parse(
        &mut self,
        input: &mut [u8],
        fields: &mut Vec<Field>,
        limits: HeadLimits,
        request_method: &Method,
    ) -> Parsed<ResponseHead> {
        scan::with_best(ResponseJob { parser: self, input, fields, limits, request_method })
    }

    /// Forgets an unfinished head.
    #[inline]
    pub fn reset(&mut self) {
        // The rest is overwritten when the first line of the next head is read.
        self.cursor = Cursor::default();
    }
}

/// One call of [`ResponseParser::parse`].
pub struct ResponseJob<'a> {
    pub parser: &'a mut ResponseParser,
    pub input: &'a mut [u8],
    pub fields: &'a mut Vec<Field>,
    pub limits: HeadLimits,
    pub request_method: &'a Method,
}

#[cfg(any(test, feature = "client"))]
impl Job for ResponseJob<'_> {
    type Output = Parsed<ResponseHead>;

    #[inline(always)]
    fn run(self, scan: impl Scan) -> Self::Output {
        let Self { parser, input, fields, limits, request_method } = self;
        let text = limits.clip(input);
        if parser.cursor.is_fresh() {
            fields.clear();
            if let Some((line, next)) = plain::status_line(scan, text) {
                let run = plain::fields(scan, text, next, fields, limits.max_fields);
                if let Some(len) = plain::crlf(text, run.next) {
                    return conclude(line, text, len, fields, run.known(), request_method);
                }
                parser.status_line = line;
                parser.cursor.move_to(run.next);
            }
            parser.folding = Folding::default();
        }
        resume(parser, input, fields, limits, request_method)
    }
}

/// Goes on with a head that is cut short, or has a line that is not plain.
#[cold]
#[inline(never)]
fn resume(
    parser: &mut ResponseParser,
    input: &mut [u8],
    fields: &mut Vec<Field>,
    limits: HeadLimits,
    request_method: &Method,
) -> Parsed<ResponseHead> {
    // Taken, so that the parser is fresh on every way out but the one that puts it back.
    let mut cursor = std::mem::take(&mut parser.cursor);
    loop {
        let text = limits.clip(input);
        let progress = any_line(parser, &mut cursor, text, fields, limits);
        // Browsers and curl read past a control byte. It is replaced, so that it is not sent on.
        // A NUL or a lone CR may have ended the line for the sender.
        if matches!(progress, Err(ProtocolError::InvalidFieldValue))
            && !matches!(text[cursor.stopped_at()], b'\0' | b'\r')
        {
            input[cursor.stopped_at()] = b'?';
            continue;
        }
        match progress? {
            Progress::Continue => {}
            Progress::End => break,
            Progress::NeedMore => {
                parser.cursor = cursor;
                return Ok(None);
            }
        }
        let run = plain::fields(BASELINE, text, cursor.offset(), fields, limits.max_fields);
        cursor.move_to(run.next);
    }

    // Only now is it certain that no field will be continued, so framing comes last.
    parser.folding.unfold(input, fields);
    conclude(parser.status_line, input, cursor.offset(), fields, 0..fields.len(), request_method)
}

/// Sums up a head of `len` bytes. The indices in `known` include every field that frames it.
#[inline(always)]
fn conclude(
    line: StatusLine,
    input: &[u8],
    len: usize,
    fields: &mut Vec<Field>,
    known: impl Iterator<Item = usize>,
    request_method: &Method,
) -> Parsed<ResponseHead> {
    let StatusLine { version, status, reason } = line;
    let (framing, persistent) =
        framing::of_response(input, fields, known, version, status, request_method)?;
    Ok(Some(ResponseHead { len, status, reason, version, framing, persistent }))
}

/// Reads the next line by the whole grammar.
fn any_line(
    parser: &mut ResponseParser,
    cursor: &mut Cursor,
    input: &[u8],
    fields: &mut Vec<Field>,
    limits: HeadLimits,
) -> Result<Progress, ProtocolError> {
    let is_first = cursor.offset() == 0;
    if is_first {
        StatusLine::check_start(input)?;
    }
    match cursor.next_line(input) {
        Ok(line) if is_first => parser.status_line = StatusLine::parse(&input[..line.end])?,
        Ok(line) if line.is_empty() => return Ok(Progress::End),
        Ok(line) => match line.field(input) {
            Ok(field) => limits.push(fields, field)?,
            Err(_) => parser.folding.odd_line(input, line, fields),
        },
        Err(Stop::ControlByte) if is_first => return Err(ProtocolError::InvalidStatusLine),
        Err(stop) => return wait(stop, input, limits),
    }
    Ok(Progress::Continue)
}
