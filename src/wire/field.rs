//! Field lines (RFC 9112 §5), kept as offsets into the buffer that they arrived in.

use super::lines::{Line, rarely};
use super::scan::{COMMON_NAME, Scan};
use super::syntax::{is_whitespace, token_len};

/// A range of the parser's input.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Span {
    /// The offset of the first byte.
    pub start: u32,
    /// The offset after the last byte.
    pub end: u32,
}

impl Span {
    /// The bytes of `input` that this span covers.
    ///
    /// # Panics
    ///
    /// If `input` is shorter than the input that the span was made from.
    #[inline]
    pub fn of(self, input: &[u8]) -> &[u8] {
        &input[self.start as usize..self.end as usize]
    }

    /// The parser reads no further than `u32::MAX`, so its offsets fit.
    #[inline(always)]
    pub(super) fn between(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    /// `input[start..end]` without the whitespace around it.
    #[inline(always)]
    pub(super) fn trimmed(input: &[u8], mut start: usize, mut end: usize) -> Self {
        while start < end && is_whitespace(input[start]) {
            start += 1;
        }
        while start < end && is_whitespace(input[end - 1]) {
            end -= 1;
        }
        Self::between(start, end)
    }
}

/// One field of a head or of a trailer section.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Field {
    /// Always a token.
    pub name: Span,
    /// Has no whitespace around it, and no control byte other than a tab.
    pub value: Span,
}

impl Field {
    /// Splits a line at its colon, unless what comes before is not a token.
    #[inline(always)]
    pub(super) fn parse(scan: impl Scan, input: &[u8], line: Line) -> Option<Self> {
        let colon = line.start + scan.run_len(input, line.start, COMMON_NAME);
        // The line holds no control byte but tabs, so whatever is above a space is visible.
        if let Some(&[b':', b' ', first]) = input.get(colon..colon + 3)
            && first > b' '
            && input[line.end - 1] > b' '
            && colon > line.start
        {
            let name = Span::between(line.start, colon);
            return Some(Self { name, value: Span::between(colon + 2, line.end) });
        }
        rarely();
        let colon = colon + token_len(&input[colon..line.end]);
        (input[colon] == b':' && colon > line.start).then(|| Self {
            name: Span::between(line.start, colon),
            value: Span::trimmed(input, colon + 1, line.end),
        })
    }
}
