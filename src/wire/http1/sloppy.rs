//! Framing fields of a response that break the grammar, but leave no doubt where the body ends.

use crate::wire::syntax::{list_items, parse_decimal};
use crate::wire::{Field, Span};

/// Reduces a length that is repeated (RFC 9110 §8.6) to one, and the transfer codings `identity`
/// and a repeated `chunked` to what they mean. Fields that disagree are left as they are.
///
/// Returns whether the codings were such, after which the connection is not to be trusted.
#[cold]
pub(super) fn tidy(input: &[u8], fields: &mut Vec<Field>) -> bool {
    let length = items(input, fields, "content-length").next().and_then(parse_decimal);
    // Some readers take an empty one for zero.
    let is_blank = |field: &Field| {
        has_name(input, field, "content-length")
            && list_items(field.value.of(input)).next().is_none()
    };
    if length.is_some()
        && !fields.iter().any(is_blank)
        && items(input, fields, "content-length").all(|item| parse_decimal(item) == length)
    {
        keep_one_item(input, fields, "content-length", |_| true);
    }

    let is = |coding: &[u8], name: &str| coding.eq_ignore_ascii_case(name.as_bytes());
    let mut codings = 0;
    let mut are_known = true;
    for coding in items(input, fields, "transfer-encoding") {
        codings += 1;
        are_known &= is(coding, "chunked") || is(coding, "identity");
    }
    if are_known {
        keep_one_item(input, fields, "transfer-encoding", |coding| is(coding, "chunked"));
    }
    codings > 0 && are_known
}

fn items<'a>(input: &'a [u8], fields: &[Field], name: &str) -> impl Iterator<Item = &'a [u8]> {
    let named = fields.iter().filter(|field| has_name(input, field, name));
    named.flat_map(|field| list_items(field.value.of(input)))
}

/// Leaves of the fields with `name` only the first item that `is_wanted`.
fn keep_one_item(
    input: &[u8],
    fields: &mut Vec<Field>,
    name: &str,
    is_wanted: impl Fn(&[u8]) -> bool,
) {
    let mut has_one = false;
    fields.retain_mut(|field| {
        if !has_name(input, field, name) {
            return true;
        }
        let item = list_items(field.value.of(input)).find(|item| !has_one && is_wanted(item));
        let Some(item) = item else { return false };
        let start = item.as_ptr().addr() - input.as_ptr().addr();
        field.value = Span::between(start, start + item.len());
        has_one = true;
        true
    });
}

fn has_name(input: &[u8], field: &Field, name: &str) -> bool {
    field.name.of(input).eq_ignore_ascii_case(name.as_bytes())
}
