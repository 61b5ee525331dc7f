//! Cookies (RFC 6265): the `Set-Cookie` value here, and the fields of messages in [`fields`].

mod date;
pub(super) mod fields;
#[cfg(feature = "secure-cookies")]
mod key;
#[cfg(feature = "secure-cookies")]
mod seal;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::fmt;
use std::io::{self, Write as _};
use std::time::{Duration, SystemTime};

#[cfg(feature = "secure-cookies")]
pub use self::key::CookieKey;
use super::InvalidField;
use super::text::{HIDDEN, HttpDate, parse_decimal_saturating, split_at_first};
use crate::spare_buffers::with_scratch;

/// The most that browsers keep of a name and a value together, in bytes (RFC 6265bis §5.6).
const MAX_SIZE: usize = 4096;
/// They ignore a longer domain or path.
const MAX_ATTRIBUTE: usize = 1024;

/// A cookie with its attributes, as in `Set-Cookie`.
///
/// ```
/// use std::time::Duration;
/// use zerohttp::{Cookie, Response, SameSite};
///
/// let mut response = Response::new();
/// response.set_cookie(
///     Cookie::new("sid", "7")
///         .with_path("/")
///         .with_max_age(Duration::from_secs(3600))
///         .with_http_only(true)
///         .with_same_site(SameSite::Lax),
/// );
/// assert_eq!(
///     response.header("set-cookie"),
///     Some("sid=7; Max-Age=3600; Path=/; HttpOnly; SameSite=Lax"),
/// );
/// assert_eq!(response.cookie("sid").unwrap().path(), Some("/"));
/// ```
///
/// It borrows its text, so making, parsing and setting one allocates nothing. Values are neither
/// encoded nor decoded: put arbitrary text through [`PercentEncoded`](crate::text::PercentEncoded).
/// `Debug` hides the value.
///
/// # Prefixes
///
/// A browser ignores a cookie that breaks the promise of its name. So these names, in any case, are
/// written with what they promise:
///
/// | The name starts with | It is written with |
/// |---|---|
/// | `__Secure-` | `Secure` |
/// | `__Host-` | `Secure`, and `Path=/` unless a path is set |
/// | `__Http-`, `__Host-Http-` | `Secure` and `HttpOnly` |
///
/// A `__Host-` cookie that is given a domain or another path is
/// [refused](crate::Response::set_cookie).
#[derive(Clone, Eq, PartialEq)]
pub struct Cookie<'a> {
    name: Text<'a>,
    value: Text<'a>,
    domain: Option<Text<'a>>,
    path: Option<Text<'a>>,
    attributes: Attributes,
    #[cfg(feature = "secure-cookies")]
    seal: Option<Box<seal::Seal>>,
}

/// A part of a cookie. It is written as the bytes that it was made from.
#[derive(Clone, Eq, PartialEq)]
struct Text<'a> {
    text: Cow<'a, str>,
    /// The bytes, if they are not UTF-8.
    original: Option<Box<[u8]>>,
}

impl<'a> Text<'a> {
    fn new(text: impl Into<Cow<'a, str>>) -> Self {
        Self { text: text.into(), original: None }
    }

    fn received(bytes: &'a [u8]) -> Self {
        let text = String::from_utf8_lossy(bytes);
        Self { original: matches!(text, Cow::Owned(_)).then(|| bytes.into()), text }
    }

    fn bytes(&self) -> &[u8] {
        self.original.as_deref().unwrap_or(self.text.as_bytes())
    }

    fn borrowed(&self) -> Text<'_> {
        Text::received(self.bytes())
    }

    fn into_owned(self) -> Text<'static> {
        Text { text: self.text.into_owned().into(), original: self.original }
    }
}

/// The attributes that borrow nothing.
#[derive(Clone, Copy, Default, Eq, PartialEq)]
struct Attributes {
    expires: Option<SystemTime>,
    max_age: Option<Duration>,
    same_site: Option<SameSite>,
    secure: bool,
    /// `None` until it is set, so that sealing can tell a choice from the default.
    http_only: Option<bool>,
    partitioned: bool,
}

/// When a browser sends a cookie with a request that another site started.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum SameSite {
    /// Never.
    Strict,
    /// Only when the user navigates here with a safe method.
    Lax,
    /// Always. Browsers require `Secure` with it, so that is written too.
    None,
}

impl SameSite {
    fn as_str(self) -> &'static str {
        match self {
            Self::Strict => "Strict",
            Self::Lax => "Lax",
            Self::None => "None",
        }
    }
}

impl<'a> Cookie<'a> {
    /// A cookie with no attributes, which lasts until the browser closes.
    pub fn new(name: impl Into<Cow<'a, str>>, value: impl Into<Cow<'a, str>>) -> Self {
        Self::of(Text::new(name), Text::new(value))
    }

    fn of(name: Text<'a>, value: Text<'a>) -> Self {
        Self {
            name,
            value,
            domain: None,
            path: None,
            attributes: Attributes::default(),
            #[cfg(feature = "secure-cookies")]
            seal: None,
        }
    }

    /// Reads a `Set-Cookie` value as a browser does (RFC 6265 §5.2): a bad attribute is skipped,
    /// and the last of each kind wins. `None` if it does not start with `name=`.
    ///
    /// Quotes are part of the value, since they must be sent back. What is not UTF-8 reads as
    /// U+FFFD, which allocates, and is sent on as the bytes that it was.
    pub fn parse(set_cookie: &'a (impl AsRef<[u8]> + ?Sized)) -> Option<Self> {
        let mut items = set_cookie.as_ref().split(|&byte| byte == b';').map(|item| {
            let (name, value) = split_at_first(item, b'=');
            (name.trim_ascii(), value.map(<[u8]>::trim_ascii))
        });
        let (name @ [_, ..], Some(value)) = items.next()? else { return None };
        let mut cookie = Self::of(Text::received(name), Text::received(value));
        for (name, value) in items {
            cookie.take_attribute(name, value.unwrap_or_default());
        }
        Some(cookie)
    }

    fn take_attribute(&mut self, name: &[u8], value: &'a [u8]) {
        let is = |attribute: &str| name.eq_ignore_ascii_case(attribute.as_bytes());
        let attributes = &mut self.attributes;
        if is("expires") {
            attributes.expires = date::parse(value).or(attributes.expires);
        } else if is("max-age") {
            attributes.max_age = parse_max_age(value).or(attributes.max_age);
        } else if is("domain") && !value.is_empty() {
            // One leading dot means nothing. With two, the domain matches no host.
            let name = value.strip_prefix(b".").filter(|name| !name.starts_with(b"."));
            self.domain = Some(Text::received(name.unwrap_or(value)));
        } else if is("path") {
            self.path = value.starts_with(b"/").then(|| Text::received(value));
        } else if is("samesite") {
            let mut all = [SameSite::Strict, SameSite::Lax, SameSite::None].into_iter();
            attributes.same_site =
                all.find(|rule| value.eq_ignore_ascii_case(rule.as_str().as_bytes()));
        } else {
            attributes.secure |= is("secure");
            attributes.http_only = attributes.http_only.or(is("httponly").then_some(true));
            attributes.partitioned |= is("partitioned");
        }
    }

    /// The name.
    pub fn name(&self) -> &str {
        &self.name.text
    }

    /// The name, as exact bytes.
    pub fn name_bytes(&self) -> &[u8] {
        self.name.bytes()
    }

    /// The value.
    pub fn value(&self) -> &str {
        &self.value.text
    }

    /// The value, as exact bytes.
    pub fn value_bytes(&self) -> &[u8] {
        self.value.bytes()
    }

    /// The `Domain` attribute.
    pub fn domain(&self) -> Option<&str> {
        Some(&self.domain.as_ref()?.text)
    }

    /// The `Path` attribute.
    pub fn path(&self) -> Option<&str> {
        Some(&self.path.as_ref()?.text)
    }

    /// The `Expires` attribute. A date before 1970 is read as the start of that year.
    pub fn expires(&self) -> Option<SystemTime> {
        self.attributes.expires
    }

    /// The `Max-Age` attribute. Zero, which a negative number is read as, deletes the cookie.
    pub fn max_age(&self) -> Option<Duration> {
        self.attributes.max_age
    }

    /// The `SameSite` attribute.
    pub fn same_site(&self) -> Option<SameSite> {
        self.attributes.same_site
    }

    /// Whether it has the `Secure` attribute.
    pub fn is_secure(&self) -> bool {
        self.attributes.secure
    }

    /// Whether it has the `HttpOnly` attribute.
    pub fn is_http_only(&self) -> bool {
        self.attributes.http_only == Some(true)
    }

    /// Whether it has the `Partitioned` attribute.
    pub fn is_partitioned(&self) -> bool {
        self.attributes.partitioned
    }

    /// Replaces the value.
    #[must_use]
    pub fn with_value(self, value: impl Into<Cow<'a, str>>) -> Self {
        Self {
            value: Text::new(value),
            #[cfg(feature = "secure-cookies")]
            seal: None,
            ..self
        }
    }

    /// Shares the cookie with `domain` and its subdomains, instead of only the host that set it.
    #[must_use]
    pub fn with_domain(self, domain: impl Into<Cow<'a, str>>) -> Self {
        Self { domain: Some(Text::new(domain)), ..self }
    }

    /// Limits the cookie to `path` and below, instead of the directory of the request.
    #[must_use]
    pub fn with_path(self, path: impl Into<Cow<'a, str>>) -> Self {
        Self { path: Some(Text::new(path)), ..self }
    }

    /// Keeps the cookie until `time`. It is not written if there is a `Max-Age`, which overrides it.
    #[must_use]
    pub fn with_expires(mut self, time: SystemTime) -> Self {
        self.attributes.expires = Some(time);
        #[cfg(feature = "secure-cookies")]
        self.apply_seal();
        self
    }

    /// Keeps the cookie for `age`, in whole seconds. Zero deletes it.
    #[must_use]
    pub fn with_max_age(mut self, age: Duration) -> Self {
        self.attributes.max_age = Some(age);
        #[cfg(feature = "secure-cookies")]
        self.apply_seal();
        self
    }

    /// If it is sealed, makes its value anew for the lifetime that it has now.
    #[cfg(feature = "secure-cookies")]
    fn apply_seal(&mut self) {
        if let Some(seal) = &self.seal {
            self.value = Text::new(seal.value(self.name(), self.max_age(), self.expires()));
        }
    }

    /// Says when the cookie goes along with requests that other sites start.
    #[must_use]
    pub fn with_same_site(mut self, rule: SameSite) -> Self {
        self.attributes.same_site = Some(rule);
        self
    }

    /// Says whether the cookie is sent only over HTTPS.
    #[must_use]
    pub fn with_secure(mut self, secure: bool) -> Self {
        self.attributes.secure = secure;
        self
    }

    /// Says whether the cookie is hidden from scripts.
    #[must_use]
    pub fn with_http_only(mut self, http_only: bool) -> Self {
        self.attributes.http_only = Some(http_only);
        self
    }

    /// Says whether the cookie is kept apart for each site that embeds this one. Such a cookie is
    /// written with `Secure`, and gets the path `/` if it has none.
    #[must_use]
    pub fn with_partitioned(mut self, partitioned: bool) -> Self {
        self.attributes.partitioned = partitioned;
        self.path = self.path.or(partitioned.then_some(Text::new("/")));
        self
    }

    /// Copies what it borrows.
    pub fn into_owned(self) -> Cookie<'static> {
        Cookie {
            name: self.name.into_owned(),
            value: self.value.into_owned(),
            domain: self.domain.map(Text::into_owned),
            path: self.path.map(Text::into_owned),
            attributes: self.attributes,
            #[cfg(feature = "secure-cookies")]
            seal: self.seal,
        }
    }

    /// Whether it can be written without escapes, and a browser would keep it.
    fn check(&self) -> Result<(), InvalidField> {
        let (domain, path) = self.scope();
        let scope = [domain, path].map(Option::unwrap_or_default);
        if !is_name(self.name_bytes())
            || !is_value(self.value_bytes())
            || !scope.into_iter().all(is_value)
        {
            return Err(InvalidField::Cookie);
        }
        // What a browser would not keep is as good as deleted.
        if self.max_age() == Some(Duration::ZERO) {
            return Ok(());
        }
        if self.name_bytes().len() + self.value_bytes().len() > MAX_SIZE
            || scope.iter().any(|attribute| attribute.len() > MAX_ATTRIBUTE)
        {
            return Err(InvalidField::CookieTooLarge);
        }
        if self.has_prefix("__Host-") && !matches!(scope, [b"", b"/"]) {
            return Err(InvalidField::CookieScope);
        }
        Ok(())
    }

    /// Whether a browser would store this in the place of `other` (RFC 6265 §5.3).
    fn replaces(&self, other: &Cookie<'_>) -> bool {
        let [ours, theirs] =
            [self.domain(), other.domain()].map(|name| name.unwrap_or("").trim_start_matches('.'));
        self.name_bytes() == other.name_bytes()
            && self.scope().1 == other.scope().1
            && self.is_partitioned() == other.is_partitioned()
            && ours.eq_ignore_ascii_case(theirs)
    }

    /// The domain and the path that are written.
    fn scope(&self) -> (Option<&[u8]>, Option<&[u8]>) {
        let path = self.path.as_ref().map(Text::bytes);
        (self.domain.as_ref().map(Text::bytes), path.or(self.has_prefix("__Host-").then_some(b"/")))
    }

    fn has_prefix(&self, prefix: &str) -> bool {
        crate::wire::syntax::has_prefix(self.name_bytes(), prefix)
    }

    /// Appends the value of a `Set-Cookie` field, with `value` as the cookie's.
    fn write(&self, out: &mut Vec<u8>, value: &[u8]) {
        let attributes = self.attributes;
        append_escaped(out, "", self.name_bytes());
        append_escaped(out, "=", value);
        // Writing to a `Vec` cannot fail.
        let _: io::Result<()> = match (attributes.max_age, attributes.expires) {
            (Some(age), _) => write!(out, "; Max-Age={}", age.as_secs()),
            (None, Some(time)) => write!(out, "; Expires={}", HttpDate(time)),
            (None, None) => Ok(()),
        };
        let (domain, path) = self.scope();
        let is_any = |prefixes: &[&str]| prefixes.iter().any(|prefix| self.has_prefix(prefix));
        let secure = attributes.secure
            || attributes.partitioned
            || attributes.same_site == Some(SameSite::None)
            || is_any(&["__Secure-", "__Host-", "__Http-"]);
        let http_only = self.is_http_only() || is_any(&["__Http-", "__Host-Http-"]);
        let flag = |is_set: bool| is_set.then_some(&b""[..]);
        for (label, text) in [
            ("; Domain=", domain),
            ("; Path=", path),
            ("; Secure", flag(secure)),
            ("; HttpOnly", flag(http_only)),
            ("; Partitioned", flag(attributes.partitioned)),
            ("; SameSite=", attributes.same_site.map(|rule| rule.as_str().as_bytes())),
        ] {
            if let Some(text) = text {
                append_escaped(out, label, text);
            }
        }
    }

    fn display(&self, f: &mut fmt::Formatter<'_>, value: &[u8]) -> fmt::Result {
        with_scratch(|field| {
            self.write(field, value);
            f.write_str(&String::from_utf8_lossy(field))
        })
    }
}

/// The value of a `Set-Cookie` field. A `;` or a control byte, which
/// [`set_cookie`](crate::Response::set_cookie) refuses, is percent-encoded here.
impl fmt::Display for Cookie<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.display(f, self.value_bytes())
    }
}

impl fmt::Debug for Cookie<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.display(f, HIDDEN.as_bytes())
    }
}

/// Appends `label`, and then `text` with `;` and control bytes percent-encoded, so that it cannot start
/// another attribute or field.
fn append_escaped(out: &mut Vec<u8>, label: &str, text: &[u8]) {
    out.extend_from_slice(label.as_bytes());
    if is_value(text) {
        return out.extend_from_slice(text);
    }
    for &byte in text {
        if is_value(&[byte]) {
            out.push(byte)
        } else {
            out.extend_from_slice(&super::percent::escape(byte))
        }
    }
}

/// Wider than the RFC's token, because names such as `cart[0]` are in use. White space around a name
/// would be trimmed, which makes it another.
fn is_name(name: &[u8]) -> bool {
    !name.is_empty() && is_value(name) && !name.contains(&b'=') && name.trim_ascii() == name
}

/// Wider than the RFC's `cookie-octet`, because browsers keep spaces, tabs, commas and quotes.
fn is_value(value: &[u8]) -> bool {
    value.iter().all(|&byte| byte == b'\t' || (byte != b';' && !byte.is_ascii_control()))
}

/// RFC 6265 §5.2.2.
fn parse_max_age(value: &[u8]) -> Option<Duration> {
    match value.strip_prefix(b"-") {
        Some(digits) => parse_decimal_saturating(digits).map(|_| Duration::ZERO),
        None => parse_decimal_saturating(value).map(Duration::from_secs),
    }
}
