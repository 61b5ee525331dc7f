//! Cookies in messages: `Cookie` in a request, and `Set-Cookie` in a response.

use std::time::Duration;

use super::{Attributes, Cookie, Text, is_name, is_value};
use crate::message::lossy::as_utf8;
use crate::message::text::split_at_first;
use crate::message::{Headers, InvalidField};
use crate::spare_buffers::with_scratch;
use crate::wire::syntax::split;

/// The value of a request's first cookie called `name`.
pub(in crate::message) fn find<'a>(headers: &'a Headers, name: &str) -> Option<&'a [u8]> {
    let name = name.as_bytes();
    for field in headers.get_all_bytes("cookie") {
        for item in items(field) {
            // Only a cookie that starts with the name is worth taking apart.
            if name.iter().zip(item).all(|(wanted, byte)| wanted == byte)
                && let (other, value) = pair(item)
                && other == name
            {
                return Some(value);
            }
        }
    }
    None
}

/// The name and value of each of a request's cookies.
pub(in crate::message) fn pairs(headers: &Headers) -> impl Iterator<Item = (&str, &str)> {
    // Text that is cut at ASCII bytes is still text.
    let text = |bytes| as_utf8(bytes).unwrap_or_default();
    let pairs = headers.get_all("cookie").map(str::as_bytes).flat_map(items).map(pair);
    pairs.map(move |(name, value)| (text(name), text(value)))
}

pub(in crate::message) fn set_pair(headers: &mut Headers, name: &str, value: &[u8]) {
    if is_name(name.as_bytes()) && is_value(value) {
        rewrite_pairs(headers, name, Some(value));
    } else {
        headers.remember(Err(InvalidField::Cookie));
    }
}

/// Joins all of a request's cookies in one field (RFC 6265 §5.4), with `name` last or left out.
pub(in crate::message) fn rewrite_pairs(headers: &mut Headers, name: &str, value: Option<&[u8]>) {
    with_scratch(|line| {
        let old = headers.get_all_bytes("cookie").flat_map(items);
        for item in old.filter(|item| pair(item).0 != name.as_bytes()) {
            line.extend(b"; ".iter().chain(item));
        }
        if let Some(value) = value {
            line.extend([b"; ", name.as_bytes(), b"=", value].into_iter().flatten());
        }
        match line.strip_prefix(b"; ") {
            Some(line) => headers.set_out_of_line("Cookie", line),
            None => _ = headers.remove("cookie"),
        }
    });
}

#[inline]
fn items(field: &[u8]) -> impl Iterator<Item = &[u8]> {
    split(field, b';').map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

fn pair(item: &[u8]) -> (&[u8], &[u8]) {
    let (name, value) = match split_at_first(item, b'=') {
        (name, Some(value)) => (name.trim_ascii(), value.trim_ascii()),
        (value, None) => (&[][..], value),
    };
    if let [b'"', inner @ .., b'"'] = value { (name, inner) } else { (name, value) }
}

/// The cookies that a response sets.
pub(in crate::message) fn parse_all(headers: &Headers) -> impl Iterator<Item = Cookie<'_>> {
    headers.get_all_bytes("set-cookie").filter_map(Cookie::parse)
}

pub(in crate::message) fn set(headers: &mut Headers, cookie: &Cookie<'_>) {
    match cookie.check() {
        Ok(()) => {
            remove(headers, |other| cookie.replaces(other));
            let write = |out: &mut Vec<u8>| cookie.write(out, cookie.value_bytes());
            headers.claim_addition(b"Set-Cookie");
            headers.append_with(b"Set-Cookie", write);
        }
        refusal => _ = headers.remember(refusal),
    }
}

pub(in crate::message) fn expire(headers: &mut Headers, cookie: &Cookie<'_>) {
    let expired = Cookie {
        domain: cookie.domain.as_ref().map(Text::borrowed),
        path: cookie.path.as_ref().map(Text::borrowed),
        attributes: Attributes { max_age: Some(Duration::ZERO), ..cookie.attributes },
        ..Cookie::of(cookie.name.borrowed(), Text::new(""))
    };
    set(headers, &expired);
    if expired.path.is_none() {
        let at_root = expired.with_path("/");
        if !parse_all(headers).any(|other| at_root.replaces(&other)) {
            set(headers, &at_root);
        }
    }
}

/// Says whether there was one to remove.
pub(in crate::message) fn remove(
    headers: &mut Headers,
    is_unwanted: impl Fn(&Cookie<'_>) -> bool,
) -> bool {
    let present = parse_all(headers).any(|cookie| is_unwanted(&cookie));
    if present {
        headers.retain(|name, value| {
            !name.eq_ignore_ascii_case("set-cookie")
                || !Cookie::parse(value).is_some_and(|cookie| is_unwanted(&cookie))
        });
    }
    present
}
