//! Reading `Range` (RFC 9110 §14.2).

use std::ops::Range;

/// What a `Range` field asks of a representation.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum ByteRange {
    /// All of it. The field is malformed, has another unit or lists several ranges, and a server
    /// may ignore any of those.
    Whole,
    /// These bytes: at least one, and none past the end.
    Part(Range<u64>),
    /// Bytes that it does not have.
    Unsatisfiable,
}

impl ByteRange {
    /// Reads the field's `value` for a representation of `len` bytes.
    pub fn parse(value: &[u8], len: u64) -> Self {
        let Some((first, last)) = only_range(value) else { return Self::Whole };
        let range = match (position(first), position(last)) {
            (Some(first), Some(last)) if first <= last => first..last.saturating_add(1).min(len),
            (Some(first), None) if last.is_empty() => first..len,
            // The end of nothing is satisfiable, but `Content-Range` has no way to state it.
            (None, Some(1..)) if len == 0 => return Self::Whole,
            (None, Some(suffix)) if first.is_empty() => len.saturating_sub(suffix)..len,
            _ => return Self::Whole,
        };
        if range.is_empty() { Self::Unsatisfiable } else { Self::Part(range) }
    }
}

/// What stands before and after the dash, if `value` is one range of bytes.
fn only_range(value: &[u8]) -> Option<(&[u8], &[u8])> {
    let (unit, list) = value.split_at_checked("bytes=".len())?;
    let items = list.split(|&byte| byte == b',').map(<[u8]>::trim_ascii);
    let mut ranges = items.filter(|item| !item.is_empty());
    let range = ranges.next()?;
    let dash = memchr::memchr(b'-', range)?;
    (unit.eq_ignore_ascii_case(b"bytes=") && ranges.next().is_none())
        .then(|| (&range[..dash], &range[dash + 1..]))
}

/// A number too large to hold is past the end of any file, so it saturates.
fn position(digits: &[u8]) -> Option<u64> {
    let is_number = !digits.is_empty() && digits.iter().all(u8::is_ascii_digit);
    is_number.then(|| crate::text::parse_decimal(digits).unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use super::ByteRange::{self, Part, Unsatisfiable, Whole};

    #[test]
    fn reads_one_range_and_ignores_the_rest() {
        let cases = [
            ("bytes=0-0", 10, Part(0..1)),
            ("Bytes=2-5", 10, Part(2..6)),
            ("bytes= 2-, ", 10, Part(2..10)),
            ("bytes=-3", 10, Part(7..10)),
            ("bytes=-30", 10, Part(0..10)),
            ("bytes=9-99999999999999999999999", 10, Part(9..10)),
            ("bytes=10-", 10, Unsatisfiable),
            ("bytes=99999999999999999999999-", 10, Unsatisfiable),
            ("bytes=-0", 10, Unsatisfiable),
            ("bytes=0-", 0, Unsatisfiable),
            ("bytes=-1", 0, Whole),
            ("bytes=5-2", 10, Whole),
            ("bytes=0-1,4-5", 10, Whole),
            ("bytes=+1-2", 10, Whole),
            ("bytes=1-x", 10, Whole),
            ("bytes=-", 10, Whole),
            ("bytes=", 10, Whole),
            ("lines=1-2", 10, Whole),
        ];
        for (value, len, expected) in cases {
            assert_eq!(ByteRange::parse(value.as_bytes(), len), expected, "{value} of {len}");
        }
    }
}
