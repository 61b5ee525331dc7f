//! Keeping cookies between calls, by RFC 6265bis.

mod entry;
mod store;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::{Arc, Mutex};

use self::entry::{Entry, is_secure_url};
use self::store::Store;
use crate::message::{Cookie, Uri};
use crate::sync::lock;
use crate::wire::encode::CRLF;

/// The cookies that servers have set, to be sent back where they belong. Clones share them.
///
/// ```
/// use zerohttp::{Client, Cookie, client::CookieJar};
///
/// let jar = CookieJar::new();
/// let client = Client::builder().cookie_jar(jar.clone()).build();
///
/// jar.insert(&"https://example.com/".parse()?, &Cookie::new("theme", "dark"));
/// assert_eq!(jar.cookies(&"https://example.com/app".parse()?)[0].value(), "dark");
/// assert!(jar.cookies(&"https://example.org/".parse()?).is_empty());
/// # Ok::<(), zerohttp::UriError>(())
/// ```
///
/// A cookie whose name and value are over 4096 bytes is ignored, and none is kept for over 400 days.
/// As in a browser, `localhost` and loopback addresses count as secure.
///
/// A cookie for a domain on the Public Suffix List, such as `co.uk` or `github.io`, is ignored. The
/// list is that of the `psl` crate, so `cargo update` renews it. Needs the feature `cookie-jar`.
#[derive(Clone)]
pub struct CookieJar {
    store: Arc<Mutex<Store>>,
    /// A pointer, so that the list is linked only into the programs that make a jar.
    is_public_suffix: fn(&str) -> bool,
}

impl CookieJar {
    /// An empty jar for 3000 cookies, 150 of them per domain.
    pub fn new() -> Self {
        Self::with_limits(3000, 150)
    }

    /// An empty jar. At either limit, the cookie that was used longest ago makes room, but plain
    /// HTTP cannot push out a `Secure` one.
    pub fn with_limits(max: usize, max_per_domain: usize) -> Self {
        let store = Arc::new(Mutex::new(Store::new(max, max_per_domain)));
        Self { store, is_public_suffix: |domain| psl::domain(domain.as_bytes()).is_none() }
    }

    /// Takes `cookie` as if the response from `url` had set it, unless that site may not.
    pub fn insert(&self, url: &Uri, cookie: &Cookie<'_>) {
        self.keep(url, cookie, [cookie.name_bytes(), cookie.value_bytes()]);
    }

    /// Takes the cookie in a `Set-Cookie` field.
    pub(super) fn receive(&self, url: &Uri, field: &[u8]) {
        let Some(cookie) = Cookie::parse(field) else { return };
        // The prefix needs its path spelt out, as it is whenever this crate writes such a cookie.
        if entry::has_prefix(&cookie, "__Host-") && cookie.path().is_none() {
            return;
        }
        let pair = field.split(|&byte| byte == b';').next().unwrap_or_default();
        let mut halves = pair.splitn(2, |&byte| byte == b'=').map(<[u8]>::trim_ascii);
        self.keep(url, &cookie, std::array::from_fn(|_| halves.next().unwrap_or_default()));
    }

    fn keep(&self, url: &Uri, cookie: &Cookie<'_>, name_and_value: [&[u8]; 2]) {
        if let Some((domain, entry)) =
            Entry::admit(url, cookie, name_and_value, self.is_public_suffix)
        {
            lock(&self.store).insert(domain, entry, is_secure_url(url));
        }
    }

    /// The names and values that a request for `url` would carry.
    pub fn cookies(&self, url: &Uri) -> Vec<Cookie<'static>> {
        let mut found = Vec::new();
        let collect = |pair: &[u8]| found.extend(Cookie::parse(pair).map(Cookie::into_owned));
        lock(&self.store).visit(url, collect);
        found
    }

    /// Forgets every cookie.
    pub fn clear(&self) {
        lock(&self.store).clear();
    }

    /// Appends the cookies for `url` to a head.
    ///
    /// A request has one `Cookie` line (RFC 6265 §5.4), so one that is there after `start` is moved
    /// to the end and extended.
    pub(super) fn write_field(&self, out: &mut Vec<u8>, mut start: usize, url: &Uri) {
        let own = out[start..].split_inclusive(|&byte| byte == b'\n').find(|line| {
            let is_own = line.get(..7).is_some_and(|name| name.eq_ignore_ascii_case(b"cookie:"));
            start += if is_own { 0 } else { line.len() };
            is_own
        });
        let mut is_open =
            own.map(<[u8]>::len).inspect(|&len| out[start..].rotate_left(len)).is_some();
        if is_open {
            out.truncate(out.len() - CRLF.len());
        }
        lock(&self.store).visit(url, |pair| {
            let lead = if std::mem::replace(&mut is_open, true) { "; " } else { "Cookie: " };
            out.extend_from_slice(lead.as_bytes());
            out.extend_from_slice(pair);
        });
        if is_open {
            out.extend_from_slice(CRLF);
        }
    }
}

impl Default for CookieJar {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for CookieJar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CookieJar").field("len", &lock(&self.store).len()).finish_non_exhaustive()
    }
}
