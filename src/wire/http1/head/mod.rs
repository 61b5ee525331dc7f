//! The head parser: a start line and its fields, or a trailer section, from input that may be cut.
//!
//! Each line is read in one of two ways. [`plain`] recognises, with a few vector instructions, a
//! complete line in the shape that nearly all lines have; it never refuses anything. Any other line
//! goes through [`lines`] and the whole grammar, which can stop and resume at any byte. Every fault
//! is found there, at the byte or the line end that proves it, so the result is the same wherever
//! the reads end.

mod folding;
mod lines;
mod plain;
mod request;
mod response;
mod start_line;
#[cfg(test)]
mod tests;
mod trailers;

use http::{Method, StatusCode, Version};

use self::folding::Folding;
use self::lines::{Cursor, Stop};
use self::request::RequestJob;
use self::response::ResponseJob;
use self::start_line::{RequestLine, StatusLine};
use super::framing::KnownFields;
use crate::wire::{Field, Framing, ProtocolError, Span, Strictness, scan};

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

    fn push(self, fields: &mut Vec<Field>, field: Field) -> Result<(), ProtocolError> {
        if fields.len() >= self.max_fields {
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
    cursor: Cursor,
    request_line: RequestLine,
    known: KnownFields,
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
    /// A field that is not allowed as a trailer is left out. One that is malformed or folded is an
    /// error when strict, and is left out when lenient.
    pub fn trailers(
        &mut self,
        input: &[u8],
        fields: &mut Vec<Field>,
        limits: HeadLimits,
        strictness: Strictness,
    ) -> Parsed<usize> {
        trailers::parse(self, limits.clip(input), fields, limits, strictness)
    }

    /// Forgets an unfinished head.
    #[inline]
    pub fn reset(&mut self) {
        // The rest is overwritten when the first line of the next head is read.
        self.cursor = Cursor::default();
    }
}

/// What reading one line by the whole grammar led to.
enum Progress {
    /// The line was taken in, and another follows.
    Continue,
    /// The input ends inside the line.
    NeedMore,
    /// It was the empty line.
    End,
}

/// Waits for the rest of a line, if more input can help.
fn wait(stop: Stop, input: &[u8], limits: HeadLimits) -> Result<Progress, ProtocolError> {
    match stop {
        Stop::ControlByte => Err(ProtocolError::InvalidFieldValue),
        Stop::NeedMore if input.len() < limits.size() => Ok(Progress::NeedMore),
        Stop::NeedMore => Err(ProtocolError::HeadTooLarge { limit: limits.size() }),
    }
}
