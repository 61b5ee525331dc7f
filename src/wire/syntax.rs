//! The small grammars that fields are made of: tokens, values, lists, numbers and hosts.

use std::net::Ipv6Addr;

use super::short::all_bytes;

/// The end of a line, and on its own the end of a head.
pub const CRLF: &[u8; 2] = b"\r\n";

/// How much sloppiness a peer is allowed.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Strictness {
    /// The grammar as written. For requests, where a second reading means smuggling.
    Strict,
    /// Also the common mistakes that cannot move the end of a message. For responses.
    Lenient,
}

/// A set of bytes, as a table.
struct ByteSet([bool; 256]);

/// `tchar` (RFC 9110 §5.6.2).
static TOKEN: ByteSet = ByteSet::alphanumeric_and(b"!#$%&'*+-.^_`|~");
/// `unreserved` and `sub-delims` (RFC 3986 §2).
static REG_NAME: ByteSet = ByteSet::alphanumeric_and(b"-._~!$&'()*+,;=");

impl ByteSet {
    const fn alphanumeric_and(mut others: &[u8]) -> Self {
        let mut table = [false; 256];
        let mut byte = 0;
        while byte < table.len() {
            table[byte] = (byte as u8).is_ascii_alphanumeric();
            byte += 1;
        }
        while let [byte, rest @ ..] = others {
            table[*byte as usize] = true;
            others = rest;
        }
        Self(table)
    }

    #[inline]
    fn contains(&self, byte: u8) -> bool {
        self.0[usize::from(byte)]
    }
}

/// Whether `bytes` is a token, as methods and field names are (RFC 9110 §5.6.2).
#[inline]
pub fn is_token(bytes: &[u8]) -> bool {
    let is_usual = all_bytes(bytes, |byte| is_usual_in_name(byte) | byte.is_ascii_uppercase());
    !bytes.is_empty() && (is_usual || token_len(bytes) == bytes.len())
}

/// Whether `bytes` is a token without capitals, as a name is in HTTP/2 (RFC 9113 §8.2.1).
#[inline]
#[cfg(any(test, feature = "http2"))]
pub fn is_lower_case_token(bytes: &[u8]) -> bool {
    let is_allowed = |&byte: &u8| is_token_byte(byte) && !byte.is_ascii_uppercase();
    !bytes.is_empty() && (all_bytes(bytes, is_usual_in_name) || bytes.iter().all(is_allowed))
}

/// The token bytes that most names keep to. Unlike a table, this can be tested a vector at a time.
#[inline(always)]
fn is_usual_in_name(byte: u8) -> bool {
    byte.is_ascii_lowercase() | byte.is_ascii_digit() | (byte == b'-')
}

/// Whether `byte` may appear in a token.
#[inline]
pub fn is_token_byte(byte: u8) -> bool {
    TOKEN.contains(byte)
}

/// The length of the token that `bytes` starts with, which may be zero.
#[inline]
pub fn token_len(bytes: &[u8]) -> usize {
    bytes.iter().position(|&byte| !is_token_byte(byte)).unwrap_or(bytes.len())
}

/// Whether `bytes` holds no control byte other than a tab (RFC 9110 §5.5).
#[inline(always)]
pub fn is_field_value(bytes: &[u8]) -> bool {
    all_bytes(bytes, is_value_byte)
}

/// Whether `byte` may appear in a field value.
#[inline]
pub fn is_value_byte(byte: u8) -> bool {
    ((byte >= b' ') & (byte != 0x7f)) | (byte == b'\t')
}

/// Whether `byte` is optional whitespace (RFC 9110 §5.6.3).
#[inline]
pub fn is_whitespace(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

/// Whether `bytes` is `uri-host [":" port]` with a host that is not empty (RFC 9110 §7.2).
pub fn is_host(bytes: &[u8]) -> bool {
    let after_host = match bytes {
        [b'[', rest @ ..] => after_ip_literal(rest),
        _ => after_reg_name(bytes),
    };
    match after_host {
        Some([]) => true,
        Some([b':', port @ ..]) => port.iter().all(u8::is_ascii_digit),
        _ => false,
    }
}

fn after_ip_literal(bytes: &[u8]) -> Option<&[u8]> {
    let end = bytes.iter().position(|&byte| byte == b']')?;
    str::from_utf8(&bytes[..end]).ok()?.parse::<Ipv6Addr>().ok()?;
    Some(&bytes[end + 1..])
}

fn after_reg_name(bytes: &[u8]) -> Option<&[u8]> {
    let mut rest = bytes;
    loop {
        rest = match rest {
            [byte, rest @ ..] if REG_NAME.contains(*byte) => rest,
            [b'%', high, low, rest @ ..] if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() => {
                rest
            }
            _ => return (rest.len() < bytes.len()).then_some(rest),
        };
    }
}

/// The items of a comma-separated list, trimmed, without the empty ones (RFC 9110 §5.6.1).
///
/// Meant for lists of tokens: a comma inside a quoted string separates too.
pub fn list_items(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    ListItems(value)
}

/// What is left of a list. A chain of adapters would be compiled again for each of its many users.
struct ListItems<'a>(&'a [u8]);

impl<'a> Iterator for ListItems<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        while !self.0.is_empty() {
            let end = self.0.iter().position(|&byte| byte == b',').unwrap_or(self.0.len());
            let item = self.0[..end].trim_ascii();
            self.0 = self.0.get(end + 1..).unwrap_or_default();
            if !item.is_empty() {
                return Some(item);
            }
        }
        None
    }
}

/// Reads `1*DIGIT`. A sign, whitespace or an overflow gives `None`.
#[inline]
pub fn parse_decimal(digits: &[u8]) -> Option<u64> {
    let digit = |&byte: &u8| char::from(byte).to_digit(10).map(u64::from);
    match digits.len() {
        0 => None,
        // Too short to overflow.
        1..20 => digits.iter().try_fold(0, |number, byte| Some(number * 10 + digit(byte)?)),
        _ => digits
            .iter()
            .try_fold(0_u64, |number, byte| number.checked_mul(10)?.checked_add(digit(byte)?)),
    }
}

/// Whether a field must be known before the body, and so cannot be a trailer (RFC 9110 §6.5.1).
///
/// Proxies vet these names in a head only. One that slipped through behind the body could pose as
/// vetted wherever trailers are merged into the headers. `WWW-Authenticate` is not among them, since
/// a gRPC call that is refused says why in its trailers.
pub fn is_forbidden_trailer(name: &[u8]) -> bool {
    const NAMES: &[&str] = &[
        "authorization",
        "cache-control",
        "connection",
        "content-encoding",
        "content-length",
        "content-range",
        "content-type",
        "cookie",
        "expect",
        "forwarded",
        "host",
        "keep-alive",
        "location",
        "max-forwards",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "range",
        "set-cookie",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
        "x-real-ip",
    ];
    NAMES.iter().any(|forbidden| name.eq_ignore_ascii_case(forbidden.as_bytes()))
        || has_prefix(name, "x-forwarded")
}

/// Whether a trailer of a request is left out: a forbidden one, or any
/// other that selects, redirects or controls a message, and so has no meaning behind its body.
pub fn is_dropped_trailer(name: &[u8]) -> bool {
    const NAMES: &[&str] = &[
        "accept",
        "accept-charset",
        "accept-encoding",
        "accept-language",
        "age",
        "content-disposition",
        "content-location",
        "date",
        "expires",
        "http2-settings",
        "origin",
        "pragma",
        "retry-after",
        "vary",
        "via",
        "warning",
        "www-authenticate",
        "x-http-method-override",
        "x-original-url",
        "x-rewrite-url",
    ];
    is_forbidden_trailer(name)
        || NAMES.iter().any(|dropped| name.eq_ignore_ascii_case(dropped.as_bytes()))
        || has_prefix(name, "if-")
}

/// Whether the two names are one to a server that follows CGI, as PHP and WSGI do. Such a server ignores
/// case, and makes `_` of `-` (RFC 3875 §4.1.18). Some do so with every other sign too.
#[inline]
pub fn is_cgi_twin(left: &[u8], right: &[u8]) -> bool {
    let fold = |byte: &u8| if byte.is_ascii_alphanumeric() { byte | 0x20 } else { b'_' };
    // From the end, since related names share their start.
    left.len() == right.len() && left.iter().zip(right).rev().all(|(a, b)| fold(a) == fold(b))
}

/// Whether `name` starts with `prefix`, in any case.
pub fn has_prefix(name: &[u8], prefix: &str) -> bool {
    name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
}

/// Splits `input` around its first `delimiter`.
#[inline]
pub fn split_at_first(input: &[u8], delimiter: u8) -> (&[u8], Option<&[u8]>) {
    match input.iter().position(|&byte| byte == delimiter) {
        Some(at) => (&input[..at], Some(&input[at + 1..])),
        None => (input, None),
    }
}

/// The pieces of `input` between its `delimiter`s, except an empty one at the end. It searches a vector at
/// a time, which a slice's `split` does not.
#[inline]
pub fn split(mut input: &[u8], delimiter: u8) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        if input.is_empty() {
            return None;
        }
        let (piece, rest) = input.split_at(memchr::memchr(delimiter, input).unwrap_or(input.len()));
        input = rest.get(1..).unwrap_or_default();
        Some(piece)
    })
}

#[cfg(test)]
mod tests {
    use http::{HeaderName, HeaderValue};

    use super::*;

    #[test]
    fn tokens_are_what_the_http_crate_allows_in_a_name() {
        assert!(!is_token(b""));
        for byte in 0..=255 {
            for (len, at) in [(2, 1), (8, 0), (11, 10), (16, 7), (40, 17), (40, 39)] {
                let mut name = vec![b'a'; len];
                name[at] = byte;
                let is_name = HeaderName::from_bytes(&name).is_ok();
                assert_eq!(is_token(&name), is_name, "{byte:#x}");
                assert_eq!(is_lower_case_token(&name), is_name && !byte.is_ascii_uppercase());
            }
        }
    }

    #[test]
    fn a_control_byte_is_found_anywhere_in_a_value_of_any_length() {
        assert!(is_field_value(b""));
        for byte in 0..=255 {
            assert_eq!(is_field_value(&[byte]), HeaderValue::from_bytes(&[byte]).is_ok());
        }
        for len in 1..70 {
            for at in 0..len {
                for (byte, is_allowed) in
                    [(b'\t', true), (0xff, true), (b'\n', false), (0x7f, false)]
                {
                    let mut value = vec![b'v'; len];
                    value[at] = byte;
                    assert_eq!(is_field_value(&value), is_allowed, "{byte:#x} at {at} of {len}");
                }
            }
        }
    }

    #[test]
    fn hosts_follow_the_uri_grammar() {
        for host in ["a", "A.b_c~", "a%2Fb", "a:", "1.2.3.4:80", "[::1]", "[::ffff:1.2.3.4]:80"] {
            assert!(is_host(host.as_bytes()), "{host}");
        }
        for host in ["", ":80", "a%2", "a b", "a@b", "a?", "é", "a:b", "::1", "[]", "[a]", "[::1]a"]
        {
            assert!(!is_host(host.as_bytes()), "{host}");
        }
    }

    #[test]
    fn lists_lose_whitespace_and_empty_items() {
        let items: Vec<_> = list_items(b", keep-alive ,,\tUpgrade,a b, ").collect();
        assert_eq!(items, [&b"keep-alive"[..], b"Upgrade", b"a b"]);
    }

    #[test]
    fn decimals_are_digits_only() {
        assert_eq!(parse_decimal(b"0"), Some(0));
        assert_eq!(parse_decimal(b"000000000000000000000042"), Some(42));
        assert_eq!(parse_decimal(b"9999999999999999999"), Some(9_999_999_999_999_999_999));
        assert_eq!(parse_decimal(b"18446744073709551615"), Some(u64::MAX));
        for text in ["", "+1", "-1", " 1", "1 ", "1a", "1.0", "18446744073709551616"] {
            assert_eq!(parse_decimal(text.as_bytes()), None, "{text:?}");
        }
    }
}
