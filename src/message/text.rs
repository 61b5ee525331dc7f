//! Small conversions that HTTP needs, none of which allocates beyond the caller's buffer.
//!
//! ```
//! use zerohttp::text::{FormEncoded, Html};
//!
//! let name = "Tom & <Jerry>";
//! let link = format!(r#"<a href="/find?q={}">{}</a>"#, FormEncoded(name), Html(name));
//! assert_eq!(link, r#"<a href="/find?q=Tom+%26+%3CJerry%3E">Tom &amp; &lt;Jerry&gt;</a>"#);
//! ```
//!
//! Floating-point numbers and IP addresses are left to the standard library, whose `write!` and
//! `parse` allocate nothing either.

use std::{
    fmt::{self, Write},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

pub use super::params::{MediaType, Param, Params};
use super::percent;
pub(super) use crate::wire::syntax::split_at_first;

/// What `Debug` shows in place of a value that may be a secret.
pub(super) const HIDDEN: &str = "(hidden)";

/// Displays a value with `&`, `<`, `>`, `"` and `'` escaped, for HTML text or a quoted attribute.
#[derive(Clone, Copy, Debug)]
pub struct Html<T>(pub T);

impl<T: fmt::Display> fmt::Display for Html<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(HtmlEscaper(f), "{}", self.0)
    }
}

struct HtmlEscaper<W>(W);

impl<W: Write> Write for HtmlEscaper<W> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let mut written = 0;
        for (at, byte) in text.bytes().enumerate() {
            let entity = match byte {
                b'&' => "&amp;",
                b'<' => "&lt;",
                b'>' => "&gt;",
                b'"' => "&quot;",
                b'\'' => "&#39;",
                _ => continue,
            };
            self.0.write_str(&text[written..at])?;
            self.0.write_str(entity)?;
            written = at + 1;
        }
        self.0.write_str(&text[written..])
    }
}

/// Displays bytes as a name or value in a query or form: a space is `+`, and all but letters,
/// digits and `-._~` is percent-encoded.
#[derive(Clone, Copy, Debug)]
pub struct FormEncoded<T>(pub T);

impl<T: AsRef<[u8]>> fmt::Display for FormEncoded<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        percent::write_form(f, self.0.as_ref())
    }
}

/// Displays bytes with all but letters, digits and `-._~` percent-encoded, which is safe as one
/// segment of a path, as the value of a cookie, and in HTML.
///
/// No escape keeps a server from reading `.` or `..` as a step along the path. So those two become
/// `%2E` and `%2E%2E`, and a client refuses to send a path that has such a segment.
#[derive(Clone, Copy, Debug)]
pub struct PercentEncoded<T>(pub T);

impl<T: AsRef<[u8]>> fmt::Display for PercentEncoded<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_ref() {
            b"." => f.write_str(ENCODED_DOTS[0]),
            b".." => f.write_str(ENCODED_DOTS[1]),
            bytes => percent::UNRESERVED.write(f, bytes),
        }
    }
}

/// What [`PercentEncoded`] makes of `.` and `..`.
pub(super) const ENCODED_DOTS: [&str; 2] = ["%2E", "%2E%2E"];

/// Appends `input` to `out` with its percent-escapes decoded. A `%` that starts none stays.
pub fn percent_decode(input: impl AsRef<[u8]>, out: &mut Vec<u8>) {
    percent::decode(out, input.as_ref());
}

/// Like [`percent_decode`], and a `+` is a space.
pub fn form_decode(input: impl AsRef<[u8]>, out: &mut Vec<u8>) {
    percent::decode_form(out, input.as_ref());
}

/// Appends `number` to `out` in decimal.
pub fn append_decimal(number: u64, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// Reads a number as HTTP writes it: only digits. A sign, a space or an overflow gives `None`.
pub fn parse_decimal(digits: impl AsRef<[u8]>) -> Option<u64> {
    crate::wire::syntax::parse_decimal(digits.as_ref())
}

/// Displays a time as `Sun, 06 Nov 1994 08:49:37 GMT` (RFC 9110 §5.6.7).
///
/// A time before 1970 or after 9999 is shown as the nearest one in those years.
#[derive(Clone, Copy, Debug)]
pub struct HttpDate(pub SystemTime);

impl fmt::Display for HttpDate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let end_of_9999 = UNIX_EPOCH + Duration::from_secs(253_402_300_799);
        httpdate::HttpDate::from(self.0.clamp(UNIX_EPOCH, end_of_9999)).fmt(f)
    }
}

/// Reads a date in any of the three forms of RFC 9110 §5.6.7.
pub fn parse_http_date(date: impl AsRef<[u8]>) -> Option<SystemTime> {
    httpdate::parse_http_date(str::from_utf8(date.as_ref()).ok()?).ok()
}

/// Like [`parse_decimal`], but a number that overflows is `u64::MAX`.
pub(super) fn parse_decimal_saturating(digits: &[u8]) -> Option<u64> {
    let is_number = !digits.is_empty() && digits.iter().all(u8::is_ascii_digit);
    is_number.then(|| parse_decimal(digits).unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_unescapes() {
        assert_eq!(Html("<é a='&'>\"").to_string(), "&lt;é a=&#39;&amp;&#39;&gt;&quot;");
        assert_eq!(FormEncoded("a b/é~").to_string(), "a+b%2F%C3%A9~");
        assert_eq!(PercentEncoded("a b/+").to_string(), "a%20b%2F%2B");
        let mut out = Vec::new();
        percent_decode("a+%41%4", &mut out);
        form_decode("+%2b", &mut out);
        append_decimal(42, &mut out);
        assert_eq!(out, b"a+A%4 +42");
    }

    #[test]
    fn reads_three_forms_of_date_and_writes_one() {
        let preferred = "Sun, 06 Nov 1994 08:49:37 GMT";
        for date in [preferred, "Sunday, 06-Nov-94 08:49:37 GMT", "Sun Nov  6 08:49:37 1994"] {
            assert_eq!(HttpDate(parse_http_date(date).unwrap()).to_string(), preferred);
        }
        assert_eq!(parse_http_date("yesterday"), None);
        let early = HttpDate(UNIX_EPOCH - Duration::from_secs(1));
        assert_eq!(early.to_string(), "Thu, 01 Jan 1970 00:00:00 GMT");
    }
}
