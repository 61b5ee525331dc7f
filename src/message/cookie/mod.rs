//! Cookies (RFC 6265): the `Set-Cookie` value here, and the methods of messages in [`fields`].

mod date;
mod fields;
#[cfg(feature = "secure-cookies")]
mod sealed;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::fmt::{self, Write as _};
use std::time::{Duration, SystemTime};

#[cfg(feature = "secure-cookies")]
pub use self::sealed::CookieKey;
use super::text::{HttpDate, latin1_if_not_utf8, parse_decimal_saturating, split_at_first};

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
/// A scope that was asked for is never widened, so a browser still ignores a `__Host-` cookie that is
/// given a domain or another path.
#[derive(Clone, Eq, PartialEq)]
pub struct Cookie<'a> {
    name: Cow<'a, str>,
    value: Cow<'a, str>,
    domain: Option<Cow<'a, str>>,
    path: Option<Cow<'a, str>>,
    attributes: Attributes,
}

/// The attributes that borrow nothing.
#[derive(Clone, Copy, Default, Eq, PartialEq)]
struct Attributes {
    expires: Option<SystemTime>,
    max_age: Option<Duration>,
    same_site: Option<SameSite>,
    secure: bool,
    http_only: bool,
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
        let (name, value) = (name.into(), value.into());
        Self { name, value, domain: None, path: None, attributes: Attributes::default() }
    }

    /// Reads a `Set-Cookie` value as a browser does (RFC 6265 §5.2): a bad attribute is skipped,
    /// and the last of each kind wins. `None` if it does not start with `name=`.
    ///
    /// Quotes are part of the value, since they must be sent back. Text that is not UTF-8 is read
    /// as Latin-1, which allocates.
    pub fn parse(set_cookie: &'a (impl AsRef<[u8]> + ?Sized)) -> Option<Self> {
        let mut items = set_cookie.as_ref().split(|&byte| byte == b';').map(|item| {
            let (name, value) = split_at_first(item, b'=');
            (name.trim_ascii(), value.map(<[u8]>::trim_ascii))
        });
        let (name @ [_, ..], Some(value)) = items.next()? else { return None };
        let mut cookie = Self::new(latin1_if_not_utf8(name), latin1_if_not_utf8(value));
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
            self.domain = Some(latin1_if_not_utf8(name.unwrap_or(value)));
        } else if is("path") {
            self.path = value.starts_with(b"/").then(|| latin1_if_not_utf8(value));
        } else if is("samesite") {
            let mut all = [SameSite::Strict, SameSite::Lax, SameSite::None].into_iter();
            attributes.same_site =
                all.find(|rule| value.eq_ignore_ascii_case(rule.as_str().as_bytes()));
        } else {
            attributes.secure |= is("secure");
            attributes.http_only |= is("httponly");
            attributes.partitioned |= is("partitioned");
        }
    }

    /// The name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The value.
    pub fn value(&self) -> &str {
        &self.value
    }

    /// The `Domain` attribute.
    pub fn domain(&self) -> Option<&str> {
        self.domain.as_deref()
    }

    /// The `Path` attribute.
    pub fn path(&self) -> Option<&str> {
        self.path.as_deref()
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
        self.attributes.http_only
    }

    /// Whether it has the `Partitioned` attribute.
    pub fn is_partitioned(&self) -> bool {
        self.attributes.partitioned
    }

    /// Replaces the value.
    #[must_use]
    pub fn with_value(self, value: impl Into<Cow<'a, str>>) -> Self {
        Self { value: value.into(), ..self }
    }

    /// Shares the cookie with `domain` and its subdomains, instead of only the host that set it.
    #[must_use]
    pub fn with_domain(self, domain: impl Into<Cow<'a, str>>) -> Self {
        Self { domain: Some(domain.into()), ..self }
    }

    /// Limits the cookie to `path` and below, instead of the directory of the request.
    #[must_use]
    pub fn with_path(self, path: impl Into<Cow<'a, str>>) -> Self {
        Self { path: Some(path.into()), ..self }
    }

    /// Keeps the cookie until `time`. It is not written if there is a `Max-Age`, which overrides it.
    #[must_use]
    pub fn with_expires(mut self, time: SystemTime) -> Self {
        self.attributes.expires = Some(time);
        self
    }

    /// Keeps the cookie for `age`, in whole seconds. Zero deletes it.
    #[must_use]
    pub fn with_max_age(mut self, age: Duration) -> Self {
        self.attributes.max_age = Some(age);
        self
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
        self.attributes.http_only = http_only;
        self
    }

    /// Says whether the cookie is kept apart for each site that embeds this one. Such a cookie is
    /// written with `Secure`, and gets the path `/` if it has none.
    #[must_use]
    pub fn with_partitioned(mut self, partitioned: bool) -> Self {
        self.attributes.partitioned = partitioned;
        self.path = self.path.or(partitioned.then_some("/".into()));
        self
    }

    /// Copies what it borrows.
    pub fn into_owned(self) -> Cookie<'static> {
        let own = |text: Cow<'_, str>| Cow::Owned(text.into_owned());
        let Self { name, value, domain, path, attributes } = self;
        let (domain, path) = (domain.map(own), path.map(own));
        Cookie { name: own(name), value: own(value), domain, path, attributes }
    }

    /// Whether it can be written without escapes: no part would start another attribute or field.
    fn is_valid(&self) -> bool {
        let texts = [Some(self.value()), self.domain(), self.path()];
        is_name(self.name()) && texts.into_iter().flatten().all(is_value)
    }

    /// Whether a browser would store this in the place of `other` (RFC 6265 §5.3).
    fn replaces(&self, other: &Cookie<'_>) -> bool {
        let ((domain, path), (other_domain, other_path)) = (self.scope(), other.scope());
        let [ours, theirs] =
            [domain, other_domain].map(|name| name.unwrap_or("").trim_start_matches('.'));
        (self.name(), path) == (other.name(), other_path)
            && self.is_partitioned() == other.is_partitioned()
            && ours.eq_ignore_ascii_case(theirs)
    }

    /// The domain and the path that are written.
    fn scope(&self) -> (Option<&str>, Option<&str>) {
        (self.domain(), self.path().or(self.has_prefix("__Host-").then_some("/")))
    }

    fn has_prefix(&self, prefix: &str) -> bool {
        crate::wire::syntax::has_prefix(self.name.as_bytes(), prefix)
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, value: &str) -> fmt::Result {
        let attributes = self.attributes;
        write!(f, "{}={}", Escaped(&self.name), Escaped(value))?;
        match (attributes.max_age, attributes.expires) {
            (Some(age), _) => write!(f, "; Max-Age={}", age.as_secs())?,
            (None, Some(time)) => write!(f, "; Expires={}", HttpDate(time))?,
            (None, None) => {}
        }
        let (domain, path) = self.scope();
        for (name, text) in [("Domain", domain), ("Path", path)] {
            text.map_or(Ok(()), |text| write!(f, "; {name}={}", Escaped(text)))?;
        }
        let is_any = |prefixes: &[&str]| prefixes.iter().any(|prefix| self.has_prefix(prefix));
        let secure = attributes.secure
            || attributes.partitioned
            || attributes.same_site == Some(SameSite::None)
            || is_any(&["__Secure-", "__Host-", "__Http-"]);
        let flags = [
            ("; Secure", secure),
            ("; HttpOnly", attributes.http_only || is_any(&["__Http-", "__Host-Http-"])),
            ("; Partitioned", attributes.partitioned),
        ];
        flags.iter().filter(|(_, set)| *set).try_for_each(|(flag, _)| f.write_str(flag))?;
        attributes.same_site.map_or(Ok(()), |rule| write!(f, "; SameSite={}", rule.as_str()))
    }
}

/// The value of a `Set-Cookie` field. A `;` or a control byte, which
/// [`set_cookie`](crate::Response::set_cookie) refuses, is percent-encoded here.
impl fmt::Display for Cookie<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, &self.value)
    }
}

impl fmt::Debug for Cookie<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, "(hidden)")
    }
}

/// Displays text with `;` and control bytes percent-encoded, so that it cannot start another attribute
/// or field.
struct Escaped<'a>(&'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if is_value(self.0) {
            return f.write_str(self.0);
        }
        self.0.chars().try_for_each(|letter| match u8::try_from(letter) {
            Ok(byte) if !is_value_byte(byte) => write!(f, "%{byte:02X}"),
            _ => f.write_char(letter),
        })
    }
}

/// Wider than the RFC's token, because names such as `cart[0]` are in use.
fn is_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| is_value_byte(byte) && !matches!(byte, b'=' | b' '))
}

fn is_value(value: &str) -> bool {
    value.bytes().all(is_value_byte)
}

/// Wider than the RFC's `cookie-octet`, because browsers keep spaces, commas and quotes.
fn is_value_byte(byte: u8) -> bool {
    byte != b';' && !byte.is_ascii_control()
}

/// RFC 6265 §5.2.2.
fn parse_max_age(value: &[u8]) -> Option<Duration> {
    match value.strip_prefix(b"-") {
        Some(digits) => parse_decimal_saturating(digits).map(|_| Duration::ZERO),
        None => parse_decimal_saturating(value).map(Duration::from_secs),
    }
}
