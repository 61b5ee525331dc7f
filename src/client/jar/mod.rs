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
/// A cookie for a top-level domain is ignored, but by default a site under `co.uk` can set one for
/// all of `co.uk`. `with_public_suffixes` prevents that.
#[derive(Clone)]
pub struct CookieJar {
    store: Arc<Mutex<Store>>,
    /// Whether unrelated sites share a domain, beyond the top-level ones.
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
        Self { store, is_public_suffix: |_| false }
    }

    /// Ignores cookies for a domain on the Public Suffix List, such as `co.uk` or `github.io`. The
    /// list is that of the `psl` crate, so `cargo update` renews it. Needs the feature
    /// `public-suffixes`.
    #[cfg(feature = "public-suffixes")]
    #[must_use]
    pub fn with_public_suffixes(self) -> Self {
        Self { is_public_suffix: |domain| psl::domain(domain.as_bytes()).is_none(), ..self }
    }

    /// Takes `cookie` as if the response from `url` had set it, unless that site may not.
    pub fn insert(&self, url: &Uri, cookie: &Cookie<'_>) {
        self.keep(url, cookie, [cookie.name().as_bytes(), cookie.value().as_bytes()]);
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
        self.visit(url, |pair| found.extend(Cookie::parse(pair).map(Cookie::into_owned)));
        found
    }

    /// Forgets every cookie.
    pub fn clear(&self) {
        lock(&self.store).clear();
    }

    /// Calls `visit` with each `name=value` for `url`, in the order in which they are sent.
    pub(super) fn visit(&self, url: &Uri, visit: impl FnMut(&[u8])) {
        lock(&self.store).visit(url, visit);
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
