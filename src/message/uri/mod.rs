//! URLs and request targets: the type and its getters. The setters are in [`edit`] and [`forward`].

mod edit;
mod forward;
pub(super) mod lenient;
mod origin;
mod path;
mod syntax;
#[cfg(test)]
mod tests;

use std::{fmt, hash, str::FromStr};

pub use self::syntax::UriError;
use self::{
    origin::{OptionalText, Origin, SetBy},
    path::CleanPath,
};
use super::text::{ENCODED_DOTS, HIDDEN, split_at_first};
use super::{Args, args, lazy::Lazy, lossy::as_utf8, percent};

/// An absolute URL, or the target of a request.
///
/// ```
/// use zerohttp::Uri;
///
/// let mut uri: Uri = "https://Example.com/docs/../a%20b?q=caf%C3%A9#top".parse()?;
/// assert_eq!(uri.host(), Some("example.com"));
/// assert_eq!(uri.path(), "/a b");
/// assert_eq!(uri.query("q"), Some("café"));
/// assert_eq!(uri.target(), b"/docs/../a%20b?q=caf%C3%A9");
///
/// uri.resolve("/search")?;
/// uri.append_query("q", "fish & chips");
/// assert_eq!(uri.to_string(), "https://example.com/search?q=fish+%26+chips");
/// # Ok::<(), zerohttp::UriError>(())
/// ```
///
/// The target is kept as it was given, and that is what the client sends. Decoded forms are worked
/// out on first use and never change it. What is not UTF-8 once decoded reads as U+FFFD; the
/// `_bytes` and `raw_` methods are exact.
///
/// Storage is reused, so nothing allocates once it has grown to fit. `Display` leaves out the user
/// name and the password, and `Debug` also hides the query's values and the fragment.
#[derive(Default)]
pub struct Uri {
    /// A path and query that start with `/`, or `*`, or the `host:port` of a `CONNECT`. Empty
    /// stands for `/`. It never holds a space or a control byte.
    target: Vec<u8>,
    /// Whether the path came in a request, so that a visitor chose its dot segments.
    is_path_received: bool,
    origin: Origin,
    fragment: OptionalText,
    clean_path: Lazy<CleanPath>,
    args: Lazy<Args>,
}

impl Uri {
    /// Makes the target `/`, without allocating.
    pub fn new() -> Self {
        Self::default()
    }

    /// The scheme in lower case; `http` if none was given.
    #[inline]
    pub fn scheme(&self) -> &str {
        if self.origin.scheme.is_empty() { "http" } else { &self.origin.scheme }
    }

    /// The host in lower case. An IPv6 address keeps its brackets.
    ///
    /// Most requests that a server receives name their host only in the `Host` field.
    #[inline]
    pub fn host(&self) -> Option<&str> {
        Some(self.origin.host()).filter(|host| !host.is_empty())
    }

    /// The port, if one was given.
    pub fn port(&self) -> Option<u16> {
        self.origin.port
    }

    /// The port that was given, or else 443 for `https` and `wss` and 80 for any other scheme.
    pub fn port_or_default(&self) -> u16 {
        self.port().unwrap_or(if matches!(self.scheme(), "https" | "wss") { 443 } else { 80 })
    }

    /// The host and the port that was given, as in a `Host` field.
    #[inline]
    pub fn authority(&self) -> Option<&str> {
        Some(self.origin.authority.as_str()).filter(|authority| !authority.is_empty())
    }

    /// The user name, percent-decoded.
    pub fn username(&self) -> Option<&str> {
        self.origin.username.text()
    }

    /// The password, percent-decoded.
    pub fn password(&self) -> Option<&str> {
        self.origin.password.text()
    }

    /// The path and query as they go on the wire; or `*`, or the `host:port` of a `CONNECT`.
    #[inline]
    pub fn target(&self) -> &[u8] {
        if self.target.is_empty() { b"/" } else { &self.target }
    }

    /// The path, cleaned for routing: decoded once, with no `.` or `..` and no `//`.
    ///
    /// It never climbs above `/`, and keeps a final slash. An encoded slash stays `%2F`, so that it
    /// cannot split a segment; [`segments`](Self::segments) tells it from a literal `%2F`. Any
    /// other byte may appear, NUL and `\` included.
    ///
    /// The path of `OPTIONS *` is `*`, and that of a `CONNECT` is empty.
    #[inline]
    pub fn path(&self) -> &str {
        self.plain_path().unwrap_or_else(|| self.clean_path().text())
    }

    /// Like [`path`](Self::path), as the bytes that its escapes stand for.
    #[inline]
    pub fn path_bytes(&self) -> &[u8] {
        self.plain_path().map_or_else(|| self.clean_path().bytes(), str::as_bytes)
    }

    /// The path as it was given.
    pub fn raw_path(&self) -> &[u8] {
        match self.target() {
            target @ ([b'/', ..] | b"*") => split_at_first(target, b'?').0,
            _ => b"",
        }
    }

    /// The segments of [`path`](Self::path), each fully decoded. None is empty, `.` or `..`.
    ///
    /// A segment may hold a `/` that was sent as `%2F`, so check it before using it as a file name.
    pub fn segments(&self) -> impl Iterator<Item = &str> + Clone {
        let plain = self.plain_path();
        let decoded = plain.is_none().then(|| self.clean_path().segments());
        plain_segments(plain).chain(decoded.into_iter().flatten())
    }

    /// Like [`segments`](Self::segments), as the bytes that their escapes stand for.
    pub fn segments_bytes(&self) -> impl Iterator<Item = &[u8]> + Clone {
        let plain = self.plain_path();
        let decoded = plain.is_none().then(|| self.clean_path().segments_bytes());
        plain_segments(plain).map(str::as_bytes).chain(decoded.into_iter().flatten())
    }

    /// The first value of the query argument `name`, decoded. See [`Args::get`].
    #[inline]
    pub fn query(&self, name: &str) -> Option<&str> {
        let is_plain = |part: &[u8]| part.iter().all(|b| !matches!(b, b'%' | b'+' | 0x80..));
        for (other, value) in args::pairs(self.raw_query()?) {
            let value = value.unwrap_or_default();
            let found = other == name.as_bytes();
            if !is_plain(other) || (found && !is_plain(value)) {
                return self.args().get(name);
            } else if found {
                return as_utf8(value);
            }
        }
        None
    }

    /// The query as it was given, without its `?`.
    #[inline]
    pub fn raw_query(&self) -> Option<&[u8]> {
        split_at_first(&self.target, b'?').1
    }

    /// Every argument of the query, parsed on first use.
    pub fn args(&self) -> &Args {
        self.args.get_or_fill(|args| args.parse(self.raw_query().unwrap_or_default()))
    }

    /// The fragment, still encoded and without its `#`. It is never sent.
    pub fn fragment(&self) -> Option<&str> {
        self.fragment.text()
    }

    /// Whether the program named the host. One that came in a request does not count, so that a
    /// visitor never chooses where the client connects.
    #[inline]
    pub(crate) fn has_destination(&self) -> bool {
        !self.origin.authority.is_empty() && self.origin.authority_set_by == SetBy::Program
    }

    /// The user name and password as exact bytes, for `Basic` authentication.
    #[inline]
    pub fn credentials(&self) -> Option<(&[u8], &[u8])> {
        Some((self.origin.username.bytes()?, self.origin.password.bytes().unwrap_or_default()))
    }

    /// The whole URL, or else the target in ASCII. Unlike `Display`, it never adds to the path.
    #[cfg(feature = "tower")]
    pub(crate) fn to_request_target(&self) -> String {
        if self.authority().is_some() {
            return self.to_string();
        }
        let mut target = String::new();
        _ = percent::RAW_TARGET.write(&mut target, self.target());
        target
    }

    /// Whether a client may send the path: it has no dot segment that someone but the program chose.
    #[inline]
    pub(crate) fn check_dots(&self) -> Result<(), &'static str> {
        if self.is_path_received && self.has_dot_segments() {
            return Err(
                "a received path has a `.` or `..` segment; call `remove_dot_segments` first",
            );
        }
        let is_dots = |segment: &[u8]| ENCODED_DOTS.iter().any(|dots| segment == dots.as_bytes());
        if self.target.contains(&b'%') && self.raw_path().split(|&byte| byte == b'/').any(is_dots) {
            return Err("a value in the path is `.` or `..`, which would name another path");
        }
        Ok(())
    }

    /// The path, if it needs no cleaning and every server reads it alike.
    #[inline]
    fn plain_path(&self) -> Option<&str> {
        match self.target.as_slice() {
            target @ [b'/', ..] => path::plain(target),
            _ => as_utf8(self.raw_path()),
        }
    }

    #[inline(never)]
    fn clean_path(&self) -> &CleanPath {
        self.clean_path.get_or_fill(|path| path.fill(self.raw_path()))
    }

    /// What equality compares.
    fn key(&self) -> [Option<&[u8]>; 6] {
        [
            Some(self.scheme().as_bytes()),
            self.origin.username.bytes(),
            self.origin.password.bytes(),
            Some(self.origin.authority.as_bytes()),
            Some(self.target()),
            self.fragment.bytes(),
        ]
    }

    /// The target as it follows the host in a URL. A `CONNECT`'s is the host, and `*` has no place there.
    fn target_in_url(&self) -> &[u8] {
        let follows = self.authority().is_none() || self.target().starts_with(b"/");
        if follows { self.target() } else { b"" }
    }
}

/// The segments of a path that needs no cleaning, if this is one.
#[inline]
fn plain_segments(path: Option<&str>) -> impl Iterator<Item = &str> + Clone {
    path.unwrap_or_default().split('/').skip(1).filter(|segment| !segment.is_empty())
}

impl Clone for Uri {
    fn clone(&self) -> Self {
        let mut copy = Self::new();
        copy.clone_from(self);
        copy
    }

    fn clone_from(&mut self, source: &Self) {
        self.target_mut().clone_from(&source.target);
        self.is_path_received = source.is_path_received;
        self.origin.copy_from(&source.origin);
        self.fragment.copy_from(&source.fragment);
    }
}

/// Compares the parts as they are written: `/a` differs from `/%61`, and `:80` from no port.
impl PartialEq for Uri {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Uri {}

impl hash::Hash for Uri {
    fn hash<H: hash::Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl FromStr for Uri {
    type Err = UriError;

    fn from_str(input: &str) -> Result<Self, UriError> {
        let mut uri = Self::new();
        uri.set(input)?;
        Ok(uri)
    }
}

impl fmt::Display for Uri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(authority) = self.authority() {
            write!(f, "{}://{authority}", self.scheme())?;
        } else if let [b'/', b'/' | b'\\', ..] = self.target() {
            // As a link or a `Location`, that would name another host. The URL standard adds this too.
            f.write_str("/.")?;
        }
        percent::RAW_TARGET.write(f, self.target_in_url())?;
        self.fragment().map_or(Ok(()), |fragment| write!(f, "#{fragment}"))
    }
}

/// A token can be a user name, a query's value, a query's name without a value, or in the fragment.
impl fmt::Debug for Uri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(authority) = self.authority() {
            write!(f, "{}://", self.scheme())?;
            if self.username().is_some() {
                write!(f, "{HIDDEN}@")?;
            }
            f.write_str(authority)?;
        }
        let (path, query) = split_at_first(self.target_in_url(), b'?');
        percent::RAW_TARGET.write(f, path)?;
        for (index, (name, value)) in args::pairs(query.unwrap_or_default()).enumerate() {
            f.write_str(if index == 0 { "?" } else { "&" })?;
            if value.is_some() {
                percent::RAW_TARGET.write(f, name)?;
                f.write_str("=")?;
            }
            f.write_str(HIDDEN)?;
        }
        self.fragment().map_or(Ok(()), |_| write!(f, "#{HIDDEN}"))
    }
}
