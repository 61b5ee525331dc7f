//! Field values of the form `word; name=value; name="value"` (RFC 9110 §5.6.6).

use std::{borrow::Cow, fmt};

use super::lossy::as_utf8;
use crate::wire::short::eq_ignore_case;
use crate::wire::syntax::{split_at_first, token_len};

/// A media type with its parameters, as in `Content-Type` (RFC 9110 §8.3.1).
///
/// ```
/// use zerohttp::text::MediaType;
///
/// let media_type = MediaType::new(r#"Text/HTML; Charset="utf-8""#);
/// assert!(media_type.is("text/html"));
/// assert_eq!(media_type.param("charset").unwrap().value(), "utf-8");
/// ```
#[derive(Clone, Copy)]
pub struct MediaType<'a>(&'a [u8]);

impl<'a> MediaType<'a> {
    /// Looks at a field value, without copying or checking it.
    pub fn new(value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self(value.as_ref())
    }

    /// The type and subtype as they were written, or nothing if they are not text.
    pub fn essence(&self) -> &'a str {
        as_utf8(split_at_first(self.0, b';').0.trim_ascii()).unwrap_or_default()
    }

    /// Whether the type and subtype are `essence`, in any case.
    pub fn is(&self, essence: &str) -> bool {
        eq_ignore_case(self.essence().as_bytes(), essence.as_bytes())
    }

    /// Whether it is `application/json`, or has the suffix `+json` (RFC 6839 §3.1).
    pub fn is_json(&self) -> bool {
        let essence = self.essence().as_bytes();
        eq_ignore_case(essence, b"application/json")
            || essence.last_chunk::<5>().is_some_and(|end| eq_ignore_case(end, b"+json"))
    }

    /// The first parameter called `name`, in any case.
    pub fn param(&self, name: &str) -> Option<Param<'a>> {
        self.params().find(|param| param.name.eq_ignore_ascii_case(name))
    }

    /// Every parameter, in order.
    pub fn params(&self) -> Params<'a> {
        Params::new(self.0)
    }
}

impl fmt::Debug for MediaType<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MediaType(\"{}\")", self.0.escape_ascii())
    }
}

/// The parameters of a field value such as `attachment; filename="a b.txt"`.
///
/// It skips what comes before the first `;`, and every parameter that is malformed or has no `=`.
/// It ends at a `,`, and at a quote that is never closed.
#[derive(Clone, Debug)]
pub struct Params<'a> {
    rest: &'a [u8],
    /// Whether a `,` starts another item of a list, and a `;` has to start each parameter.
    is_list: bool,
}

/// What stands between two `;`.
pub(super) enum Item<'a> {
    Param(Param<'a>),
    /// A name alone.
    Flag(&'a str),
    Malformed,
}

impl<'a> Params<'a> {
    /// Walks the parameters of a whole field value.
    pub fn new(value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        let value = value.as_ref();
        Self { rest: &value[split_at_first(value, b';').0.len()..], is_list: true }
    }

    /// Walks a response's `Content-Disposition`, where servers leave out the type, a `;`, or the
    /// quotes around a name with a comma in it.
    pub(super) fn of_disposition(value: &'a [u8]) -> Self {
        Self { rest: value, is_list: false }
    }

    /// Like `next`, and also yields what that skips.
    pub(super) fn next_item(&mut self) -> Option<Item<'a>> {
        let is_separated = !self.is_list || self.rest.trim_ascii_start().starts_with(b";");
        while let [b';' | b' ' | b'\t', rest @ ..] = self.rest {
            self.rest = rest;
        }
        if self.rest.is_empty() {
            return None;
        }
        if is_separated && let Some(item) = self.take_item() {
            return Some(item);
        }
        self.skip_malformed();
        Some(Item::Malformed)
    }

    fn take_item(&mut self) -> Option<Item<'a>> {
        let (name, rest) = self.rest.split_at(token_len(self.rest));
        let name = str::from_utf8(name).ok().filter(|name| !name.is_empty())?;
        let Some(value) = rest.trim_ascii_start().strip_prefix(b"=") else {
            self.rest = rest;
            return Some(Item::Flag(name));
        };
        let raw;
        (raw, self.rest) = self.split_value(value.trim_ascii_start())?;
        Some(Item::Param(Param { name, raw }))
    }

    /// The value that `input` starts with, without its quotes, and what follows it.
    fn split_value(&self, input: &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
        if let [b'"', rest @ ..] = input {
            let (raw, rest) = rest.split_at(quoted_len(rest)?);
            return Some((raw, &rest[1..]));
        }
        // Wider than a token: boundaries with `=` or `/` in them are sent without quotes.
        let ends = |&byte: &u8| matches!(byte, b';' | b'"') || (byte == b',' && self.is_list);
        let (raw, rest) = input.split_at(input.iter().position(ends).unwrap_or(input.len()));
        (!rest.starts_with(b"\"")).then_some((raw.trim_ascii_end(), rest))
    }

    /// Moves to the next `;` outside quotes, or else to the end.
    fn skip_malformed(&mut self) {
        loop {
            self.rest = match self.rest {
                [] | [b';', ..] => return,
                [b',', ..] if self.is_list => &[],
                [b'"', rest @ ..] => quoted_len(rest).map_or(&[], |len| &rest[len + 1..]),
                [_, rest @ ..] => rest,
            };
        }
    }
}

impl<'a> Iterator for Params<'a> {
    type Item = Param<'a>;

    fn next(&mut self) -> Option<Param<'a>> {
        loop {
            if let Item::Param(param) = self.next_item()? {
                return Some(param);
            }
        }
    }
}

/// The length of a quoted string, from after its opening quote to before its closing one.
fn quoted_len(rest: &[u8]) -> Option<usize> {
    let mut at = 0;
    loop {
        match rest.get(at)? {
            b'"' => return Some(at),
            // Browsers escape nothing with a backslash, so their strings can end in one.
            b'\\' if &rest[at + 1..] != b"\"" => at += 2,
            _ => at += 1,
        }
    }
}

/// One `name=value` of [`Params`].
#[derive(Clone, Copy)]
pub struct Param<'a> {
    name: &'a str,
    /// Without its quotes.
    raw: &'a [u8],
}

impl<'a> Param<'a> {
    /// The name as it was written. Compare it without regard to case.
    pub fn name(&self) -> &'a str {
        self.name
    }

    /// The value as text. It allocates only if it has escapes, or has U+FFFD in place of what is
    /// not UTF-8.
    pub fn value(&self) -> Cow<'a, str> {
        match self.value_bytes() {
            Cow::Borrowed(bytes) => String::from_utf8_lossy(bytes),
            Cow::Owned(bytes) => String::from_utf8_lossy(&bytes).into_owned().into(),
        }
    }

    /// The value without its quotes. It allocates only if it has escapes.
    ///
    /// A backslash escapes only `"` and `\`. Elsewhere it stays, as in the Windows paths that some
    /// clients send.
    pub fn value_bytes(&self) -> Cow<'a, [u8]> {
        if self.raw.contains(&b'\\') { self.unescaped().collect() } else { self.raw.into() }
    }

    fn unescaped(&self) -> impl Iterator<Item = u8> + use<'a> {
        let mut rest = self.raw;
        std::iter::from_fn(move || {
            let ([b'\\', byte @ (b'"' | b'\\'), after @ ..] | [byte, after @ ..]) = rest else {
                return None;
            };
            rest = after;
            Some(*byte)
        })
    }
}

impl fmt::Debug for Param<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={:?}", self.name, self.value())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn walks_parameters_and_skips_the_bad_ones() {
        let cases: [(&str, &[(&str, &str)]); 15] = [
            ("text/plain", &[]),
            ("a;b=c ;; D = \"e; f\" ;g=", &[("b", "c"), ("D", "e; f"), ("g", "")]),
            (r#"a; b="\"\\"; c="C:\dir\x""#, &[("b", r#""\"#), ("c", r"C:\dir\x")]),
            (r#"a; b="ends in \""#, &[("b", r"ends in \")]),
            ("a; boundary=--=_x/y", &[("boundary", "--=_x/y")]),
            ("a; b=1, c; d=2", &[("b", "1")]),
            ("a; b=1; flag; c=2", &[("b", "1"), ("c", "2")]),
            ("text/html;flag;charset=utf-8", &[("charset", "utf-8")]),
            ("a; b ; b=1; c", &[("b", "1")]),
            ("a; =1; b c=2; é; d=3", &[("d", "3")]),
            ("a; \"; b=1\"; c d=\"; e=2\"; f=3", &[("f", "3")]),
            ("a; b=\"1\"c=2; d=3\"4\"; e=5", &[("b", "1"), ("e", "5")]),
            ("a; flag, b; c=1", &[]),
            ("a; b=\"open", &[]),
            ("a; b=\"open\\", &[]),
        ];
        for (value, expected) in cases {
            let found: Vec<_> = Params::new(value).map(|p| (p.name(), p.value())).collect();
            let expected: Vec<_> = expected.iter().map(|&(n, v)| (n, Cow::from(v))).collect();
            assert_eq!(found, expected, "{value}");
        }
    }

    #[test]
    fn media_types_ignore_case_and_parameters() {
        let form = MediaType::new(b" Multipart/Form-Data ; charset=x; BOUNDARY=\"caf\xe9\"");
        assert!(form.is("multipart/form-data") && !form.is_json());
        assert_eq!(form.param("boundary").unwrap().value(), "caf\u{fffd}");
        assert!(MediaType::new("application/problem+JSON; charset=utf-8").is_json());
    }
}
