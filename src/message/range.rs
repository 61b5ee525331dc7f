//! Byte ranges: asking for one, reading the request, and describing the answer (RFC 9110 §14).

use std::ops::{Bound, Range, RangeBounds};

use super::text::parse_decimal_saturating;
use super::{Headers, InvalidField};

/// What a `Range` field asks of a representation.
///
/// [`Files`](crate::handlers::Files) sees to ranges itself. For content from elsewhere:
///
/// ```
/// use zerohttp::{ByteRange, Request, Response, StatusCode};
///
/// let (mut request, mut response, content) = (Request::new(), Response::new(), b"0123456789");
/// request.set_byte_suffix(3);
///
/// match request.byte_range(10) {
///     ByteRange::Whole => response.set_body(content),
///     ByteRange::Part(part) => response
///         .set_status(StatusCode::PARTIAL_CONTENT)
///         .set_body(&content[part.start as usize..part.end as usize])
///         .set_content_range(part, 10),
///     ByteRange::Unsatisfiable => {
///         response.set_status(StatusCode::RANGE_NOT_SATISFIABLE).set_content_range(0..0, 10)
///     }
/// };
/// assert_eq!(response.header("content-range"), Some("bytes 7-9/10"));
/// assert_eq!(response.body(), b"789");
/// ```
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum ByteRange {
    /// All of it. The field is absent, is malformed, has another unit or lists several ranges, and
    /// a server may ignore any of those.
    Whole,
    /// These bytes: at least one, and none past the end.
    Part(Range<u64>),
    /// Bytes that it does not have.
    Unsatisfiable,
}

impl ByteRange {
    /// Reads the `value` of a `Range` field for a representation of `len` bytes.
    pub fn parse(value: impl AsRef<[u8]>, len: u64) -> Self {
        let Some((first, last)) = only_range(value.as_ref()) else { return Self::Whole };
        // A number too large to hold is past the end of any file.
        let range = match (parse_decimal_saturating(first), parse_decimal_saturating(last)) {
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

/// What the fields of a GET ask of the representation that has `len` bytes and this `validator`.
pub(super) fn requested(headers: &Headers, len: u64, validator: &str) -> ByteRange {
    // A weak tag does not promise the same bytes (RFC 9110 §13.1.5).
    let is_strong = !validator.is_empty() && !validator.starts_with("W/");
    let mut conditions = headers.get_all_bytes("if-range");
    let is_same = conditions.all(|condition| is_strong && condition == validator.as_bytes());
    let mut values = headers.get_all_bytes("range");
    match values.next() {
        Some(value) if is_same && values.next().is_none() => ByteRange::parse(value, len),
        _ => ByteRange::Whole,
    }
}

/// Sets the `Range` field.
pub(super) fn request(headers: &mut Headers, range: impl RangeBounds<u64>) {
    let first = match range.start_bound() {
        Bound::Included(&first) => Some(first),
        Bound::Excluded(before) => before.checked_add(1),
        Bound::Unbounded => Some(0),
    };
    let last = match range.end_bound() {
        Bound::Included(&last) => Some(last),
        Bound::Excluded(end) => end.checked_sub(1),
        Bound::Unbounded => Some(u64::MAX),
    };
    match first.zip(last).filter(|(first, last)| first <= last) {
        Some((first, u64::MAX)) => headers.set_display("Range", format_args!("bytes={first}-")),
        Some((first, last)) => headers.set_display("Range", format_args!("bytes={first}-{last}")),
        None => headers.remember(Err(InvalidField::EmptyRange)),
    };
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

#[cfg(test)]
mod tests {
    use super::ByteRange::{self, Part, Unsatisfiable, Whole};
    use crate::{Method, Request};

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
            assert_eq!(ByteRange::parse(value, len), expected, "{value} of {len}");
        }
    }

    #[test]
    fn only_one_field_of_a_get_counts() {
        let mut request = Request::new();
        assert_eq!(request.byte_range(10), Whole);
        assert_eq!(request.set_byte_range(2..5).byte_range(10), Part(2..5));
        assert_eq!(request.clone().set_method(Method::HEAD).byte_range(10), Whole);
        request.headers_mut().append("Range", "bytes=7-8");
        assert_eq!(request.byte_range(10), Whole);
    }
}
