//! Fields, kept as offsets into the buffer that they arrived in.

use super::syntax::is_whitespace;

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
    #[inline]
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
