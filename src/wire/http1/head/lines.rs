//! Finds the lines of a head and vets their bytes, in input that may end anywhere.
//!
//! Line ends and forbidden bytes are both control bytes, so one search finds them all.

use crate::wire::scan::{BASELINE, CONTROL, Scan};
use crate::wire::syntax::{is_whitespace, token_len};
use crate::wire::{Field, ProtocolError, Span};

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
    pub(super) fn size(self) -> usize {
        self.max_size.min(u32::MAX as usize)
    }

    /// The part of `input` in which the head has to end.
    #[inline(always)]
    pub(super) fn clip(self, input: &[u8]) -> &[u8] {
        &input[..input.len().min(self.size())]
    }

    pub(super) fn push(self, fields: &mut Vec<Field>, field: Field) -> Result<(), ProtocolError> {
        if fields.len() >= self.max_fields {
            return Err(ProtocolError::TooManyFields { limit: self.max_fields });
        }
        fields.push(field);
        Ok(())
    }
}

/// A whole head, or `None` if the input ends inside it.
pub type Parsed<T> = Result<Option<T>, ProtocolError>;

/// How far a head has been read. The input is no longer than `u32::MAX`, so offsets fit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    line_start: u32,
    /// Where the search for the end of the line goes on, so that no byte is searched twice.
    scanned: u32,
    bare_line_feeds: u32,
}

/// Why there is no next line.
#[derive(Clone, Copy)]
pub enum Stop {
    /// The input ends inside the line.
    NeedMore,
    /// The line holds a control byte that is neither a tab nor its ending.
    ControlByte,
}

impl Cursor {
    /// Moves past the next line, which may end in CRLF or in a bare LF.
    pub fn next_line(&mut self, input: &[u8]) -> Result<Line, Stop> {
        let start = self.line_start as usize;
        let mut from = self.scanned as usize;
        loop {
            let end = BASELINE.find(input, from, CONTROL).unwrap_or(input.len());
            match input[end..] {
                [b'\t', ..] => {
                    from = end + 1;
                    continue;
                }
                [b'\r', b'\n', ..] => self.move_to(end + 2),
                [b'\n', ..] => {
                    self.bare_line_feeds += 1;
                    self.move_to(end + 1);
                }
                [] | [b'\r'] => {
                    self.scanned = end as u32;
                    return Err(Stop::NeedMore);
                }
                _ => {
                    self.scanned = end as u32;
                    return Err(Stop::ControlByte);
                }
            }
            return Ok(Line { start, end });
        }
    }

    /// Moves past lines that were read some other way.
    #[inline(always)]
    pub fn move_to(&mut self, line_start: usize) {
        self.line_start = line_start as u32;
        self.scanned = line_start as u32;
    }

    /// The length of the lines so far, with their endings.
    #[inline(always)]
    pub fn offset(self) -> usize {
        self.line_start as usize
    }

    /// Where the last search stopped, which after [`Stop::ControlByte`] is at that byte.
    pub fn stopped_at(self) -> usize {
        self.scanned as usize
    }

    /// Whether nothing has been read.
    pub fn is_fresh(self) -> bool {
        self.scanned == 0
    }

    /// How many of the lines so far ended in an LF without a CR.
    #[inline(always)]
    pub fn bare_line_feeds(self) -> usize {
        self.bare_line_feeds as usize
    }
}

/// One line, without its ending. It holds no control byte but tabs.
#[derive(Clone, Copy)]
pub struct Line {
    pub start: usize,
    pub end: usize,
}

impl Line {
    pub fn is_empty(self) -> bool {
        self.start == self.end
    }

    /// Reads the line as a field (RFC 9112 §5).
    pub fn field(self, input: &[u8]) -> Result<Field, ProtocolError> {
        let colon = self.start + token_len(&input[self.start..self.end]);
        if colon > self.start && input[colon] == b':' {
            let name = Span::between(self.start, colon);
            Ok(Field { name, value: Span::trimmed(input, colon + 1, self.end) })
        } else if is_whitespace(input[self.start]) {
            Err(ProtocolError::FoldedField)
        } else {
            Err(ProtocolError::InvalidFieldName)
        }
    }
}

/// What reading one line by the whole grammar led to.
pub enum Progress {
    /// The line was taken in, and another follows.
    Continue,
    /// The input ends inside the line.
    NeedMore,
    /// It was the empty line.
    End,
}

/// Waits for the rest of a line, if more input can help.
pub fn wait(stop: Stop, input: &[u8], limits: HeadLimits) -> Result<Progress, ProtocolError> {
    match stop {
        Stop::ControlByte => Err(ProtocolError::InvalidFieldValue),
        Stop::NeedMore if input.len() < limits.size() => Ok(Progress::NeedMore),
        Stop::NeedMore => Err(ProtocolError::HeadTooLarge { limit: limits.size() }),
    }
}

/// What a lenient parser makes of lines that are not fields (RFC 9112 §5.2). It joins folded lines to
/// their field, and leaves out every other odd line.
#[derive(Clone, Copy, Debug, Default)]
pub struct Folding {
    /// Where the last line that was left out starts. What continues it is left out too.
    dropped: u32,
    /// Whether some value spans several lines.
    is_folded: bool,
}

impl Folding {
    /// Adds `line` to the field that it continues, or else leaves it out.
    #[cold]
    pub fn odd_line(&mut self, input: &[u8], line: Line, fields: &mut [Field]) {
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
    pub fn unfold(self, input: &mut [u8], fields: &[Field]) {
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
