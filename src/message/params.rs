//! Field values of the form `word; name=value; name="value"` (RFC 9110 §5.6.6).

use std::{borrow::Cow, fmt};

use super::{percent::split_at_first, text::latin1_if_not_utf8};
use crate::wire::syntax::token_len;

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
        str::from_utf8(split_at_first(self.0, b';').0.trim_ascii()).unwrap_or_default()
    }

    /// Whether the type and subtype are `essence`, in any case.
    pub fn is(&self, essence: &str) -> bool {
        self.essence().eq_ignore_ascii_case(essence)
    }

    /// Whether it is `application/json`, or has the suffix `+json` (RFC 6839 §3.1).
    pub fn is_json(&self) -> bool {
        let suffix = self.essence().rsplit_once('+').map(|(_, suffix)| suffix);
        self.is("application/json") || suffix.is_some_and(|s| s.eq_ignore_ascii_case("json"))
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
/// It skips what comes before the first `;`, and ends at a `,` or at the first malformed parameter.
#[derive(Clone, Debug)]
pub struct Params<'a> {
    rest: &'a [u8],
}

impl<'a> Params<'a> {
    /// Walks the parameters of a whole field value.
    pub fn new(value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        let value = value.as_ref();
        Self { rest: &value[split_at_first(value, b';').0.len()..] }
    }

    /// Whether it has reached the end of the value, rather than something malformed.
    pub(super) fn is_exhausted(&self) -> bool {
        self.rest.iter().all(|byte| matches!(byte, b';' | b' ' | b'\t'))
    }
}

impl<'a> Iterator for Params<'a> {
    type Item = Param<'a>;

    fn next(&mut self) -> Option<Param<'a>> {
        let mut rest = self.rest.trim_ascii_start().strip_prefix(b";")?;
        while let [b';' | b' ' | b'\t', after @ ..] = rest {
            rest = after;
        }
        let (name, rest) = rest.split_at(token_len(rest));
        let name = str::from_utf8(name).ok().filter(|name| !name.is_empty())?;
        let (raw, rest) = match rest.trim_ascii_start().strip_prefix(b"=")?.trim_ascii_start() {
            [b'"', rest @ ..] => {
                let (raw, rest) = rest.split_at(quoted_len(rest)?);
                (raw, &rest[1..])
            }
            // Wider than a token: boundaries with `=` or `/` in them are sent without quotes.
            rest => {
                let end = rest.iter().position(|byte| matches!(byte, b';' | b',' | b'"'));
                let (raw, rest) = rest.split_at(end.unwrap_or(rest.len()));
                (raw.trim_ascii_end(), rest)
            }
        };
        self.rest = rest;
        Some(Param { name, raw })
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

    /// The value as text. It allocates only if it has escapes, or is not UTF-8 and so is read as
    /// Latin-1.
    pub fn value(&self) -> Cow<'a, str> {
        match self.value_bytes() {
            Cow::Borrowed(bytes) => latin1_if_not_utf8(bytes),
            Cow::Owned(bytes) => latin1_if_not_utf8(&bytes).into_owned().into(),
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
    fn walks_parameters_up_to_the_first_bad_one() {
        let cases: [(&str, &[(&str, &str)]); 9] = [
            ("text/plain", &[]),
            ("a;b=c ;; D = \"e; f\" ;g=", &[("b", "c"), ("D", "e; f"), ("g", "")]),
            (r#"a; b="\"\\"; c="C:\dir\x""#, &[("b", r#""\"#), ("c", r"C:\dir\x")]),
            (r#"a; b="ends in \""#, &[("b", r"ends in \")]),
            ("a; boundary=--=_x/y", &[("boundary", "--=_x/y")]),
            ("a; b=1, c; d=2", &[("b", "1")]),
            ("a; b=1; flag; c=2", &[("b", "1")]),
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
        assert_eq!(form.param("boundary").unwrap().value(), "café");
        assert!(MediaType::new("application/problem+JSON; charset=utf-8").is_json());
    }
}
