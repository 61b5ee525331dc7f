//! Preconditions and ranges, in the order of RFC 9110 §13.2.2.

use std::time::SystemTime;

use crate::text::parse_http_date;
use crate::{ByteRange, Headers, Method, Request};

/// The representation that a request's conditions are held against.
pub(super) struct Representation<'a> {
    pub(super) etag: &'a str,
    /// In whole seconds.
    pub(super) modified: Option<SystemTime>,
    /// Whether no other bytes can have been sent under that date (RFC 9110 §8.8.2.2).
    pub(super) has_strong_date: bool,
    pub(super) len: u64,
}

pub(super) enum Outcome {
    Send(ByteRange),
    NotModified,
    PreconditionFailed,
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Comparison {
    Strong,
    Weak,
}

impl Representation<'_> {
    /// How to answer a GET or HEAD `request`.
    pub(super) fn evaluate(&self, request: &Request) -> Outcome {
        let headers = request.headers();
        if !headers.iter().any(|(name, _)| may_be_condition(name.as_bytes())) {
            return Outcome::Send(ByteRange::Whole);
        }
        let changed_since =
            |name| Some(self.modified? > parse_http_date(only_value(headers, name)?)?);

        let is_expected = (self.is_listed(headers, "if-match", Comparison::Strong))
            .or_else(|| changed_since("if-unmodified-since").map(|changed| !changed));
        if is_expected == Some(false) {
            return Outcome::PreconditionFailed;
        }
        let is_known = (self.is_listed(headers, "if-none-match", Comparison::Weak))
            .or_else(|| changed_since("if-modified-since").map(|changed| !changed));
        if is_known == Some(true) {
            return Outcome::NotModified;
        }
        Outcome::Send(match only_value(headers, "range") {
            Some(range) if request.method() == Method::GET && self.matches_if_range(headers) => {
                ByteRange::parse(range, self.len)
            }
            _ => ByteRange::Whole,
        })
    }

    /// Whether the `name` fields list this version, if there are any. Splitting at commas may cut
    /// another server's tag in two, but cannot make one of ours, which has none.
    fn is_listed(&self, headers: &Headers, name: &str, comparison: Comparison) -> Option<bool> {
        let mut values = headers.get_all_bytes(name).peekable();
        values.peek()?;
        let mut tags = values.flat_map(|value| value.split(|&byte| byte == b','));
        Some(tags.any(|tag| match tag.trim_ascii() {
            b"*" => true,
            [b'W', b'/', tag @ ..] => comparison == Comparison::Weak && tag == self.etag.as_bytes(),
            tag => tag == self.etag.as_bytes(),
        }))
    }

    /// Whether the part that the client holds is of this version (RFC 9110 §13.1.5).
    fn matches_if_range(&self, headers: &Headers) -> bool {
        let strong_date = self.modified.filter(|_| self.has_strong_date);
        headers.get_all_bytes("if-range").all(|validator| {
            validator == self.etag.as_bytes()
                || parse_http_date(validator).is_some_and(|date| Some(date) == strong_date)
        })
    }
}

/// Whether `name` is `Range` or starts with `If-`. Most requests have neither, and take one pass.
fn may_be_condition(name: &[u8]) -> bool {
    matches!(name, [b'I' | b'i', b'F' | b'f', b'-', ..]) || name.eq_ignore_ascii_case(b"range")
}

fn only_value<'a>(headers: &'a Headers, name: &str) -> Option<&'a [u8]> {
    let mut values = headers.get_all_bytes(name);
    values.next().filter(|_| values.next().is_none())
}
