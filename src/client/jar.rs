//! Keeping cookies between calls (RFC 6265 §5.3, §5.4).

use std::collections::HashMap;
use std::fmt;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use crate::message::{Cookie, Uri};
use crate::sync::lock;

/// The most bytes in a cookie's name, value, domain and path together (RFC 6265 §6.1).
const MAX_COOKIE_SIZE: usize = 4096;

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
/// A cookie over 4096 bytes is ignored. So is one for a top-level domain, but the jar has no list
/// of public suffixes: a site under `co.uk` can set a cookie for all of `co.uk`. Give sites that
/// do not trust each other a jar each.
#[derive(Clone)]
pub struct CookieJar {
    store: Arc<Mutex<Store>>,
}

struct Store {
    /// Per domain, with longer paths first and older cookies first among equals.
    domains: HashMap<String, Vec<Entry>>,
    len: usize,
    max: usize,
    max_per_domain: usize,
    /// Counts insertions and lookups, to tell which cookie was used longest ago.
    clock: u64,
}

struct Entry {
    name: String,
    /// `name=value` in the bytes that the server sent, which need not be UTF-8.
    pair: Vec<u8>,
    path: String,
    expires: Option<SystemTime>,
    is_host_only: bool,
    is_secure: bool,
    used: u64,
}

impl CookieJar {
    /// An empty jar for 3000 cookies, 150 of them per domain.
    pub fn new() -> Self {
        Self::with_limits(3000, 150)
    }

    /// An empty jar. At either limit, the cookie that was used longest ago makes room.
    pub fn with_limits(max: usize, max_per_domain: usize) -> Self {
        let store = Store { domains: HashMap::new(), len: 0, max, max_per_domain, clock: 0 };
        Self { store: Arc::new(Mutex::new(store)) }
    }

    /// Takes `cookie` as if the response from `url` had set it, unless that site may not.
    pub fn insert(&self, url: &Uri, cookie: &Cookie<'_>) {
        self.keep(url, cookie, [cookie.name().as_bytes(), cookie.value().as_bytes()]);
    }

    /// Takes the cookie in a `Set-Cookie` field.
    pub(super) fn receive(&self, url: &Uri, field: &[u8]) {
        let Some(cookie) = Cookie::parse(field) else { return };
        let pair = field.split(|&byte| byte == b';').next().unwrap_or_default();
        let mut halves = pair.splitn(2, |&byte| byte == b'=').map(<[u8]>::trim_ascii);
        self.keep(url, &cookie, std::array::from_fn(|_| halves.next().unwrap_or_default()));
    }

    fn keep(&self, url: &Uri, cookie: &Cookie<'_>, name_and_value: [&[u8]; 2]) {
        let Some((domain, entry)) = admit(url, cookie, name_and_value.join(&b'=')) else { return };
        let mut store = lock(&self.store);
        if url.scheme() == "https" || !store.would_hide_secure(&domain, &entry) {
            store.insert(domain, entry);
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
        let mut store = lock(&self.store);
        store.domains.clear();
        store.len = 0;
    }

    /// Calls `visit` with each `name=value` for `url`, the most specific first.
    pub(super) fn visit(&self, url: &Uri, mut visit: impl FnMut(&[u8])) {
        let (host, now) = (url.host().unwrap_or_default(), SystemTime::now());
        let parents = host.match_indices('.').map(|(dot, _)| &host[dot + 1..]);
        let store = &mut *lock(&self.store);
        store.clock += 1;
        for domain in [host].into_iter().chain(parents) {
            for entry in store.domains.get_mut(domain).into_iter().flatten() {
                if (domain == host || !entry.is_host_only)
                    && (url.scheme() == "https" || !entry.is_secure)
                    && !entry.is_expired(now)
                    && is_under(url.raw_path(), entry.path.as_bytes())
                {
                    entry.used = store.clock;
                    visit(&entry.pair);
                }
            }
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
        f.debug_struct("CookieJar").field("len", &lock(&self.store).len).finish_non_exhaustive()
    }
}

impl Store {
    /// Whether `entry` would replace a cookie that was set for HTTPS alone, or go along with it
    /// under the same name. Plain HTTP may do neither.
    fn would_hide_secure(&self, domain: &str, entry: &Entry) -> bool {
        let is_within = |inner: &str, outer: &str| {
            inner.strip_suffix(outer).is_some_and(|front| front.is_empty() || front.ends_with('.'))
        };
        let related =
            self.domains.iter().filter(|(it, _)| is_within(it, domain) || is_within(domain, it));
        related.flat_map(|(_, entries)| entries).any(|old| {
            old.is_secure
                && old.name == entry.name
                && is_under(entry.path.as_bytes(), old.path.as_bytes())
                && !old.is_expired(SystemTime::now())
        })
    }

    fn insert(&mut self, domain: String, mut entry: Entry) {
        self.clock += 1;
        entry.used = self.clock;
        let entries = self.domains.entry(domain.clone()).or_default();
        self.len -= entries.len();
        match entries.iter().position(|old| old.identity() == entry.identity()) {
            Some(old) => entries[old] = entry,
            None => entries
                .insert(entries.partition_point(|old| old.path.len() >= entry.path.len()), entry),
        }
        let now = SystemTime::now();
        entries.retain(|entry| !entry.is_expired(now));
        self.len += entries.len();

        if entries.is_empty() {
            self.domains.remove(&domain);
        } else if entries.len() > self.max_per_domain {
            self.evict(&domain);
        } else if self.len > self.max {
            let oldest =
                self.domains.iter().min_by_key(|(_, all)| all.iter().map(|it| it.used).min());
            self.evict(&oldest.map(|(domain, _)| domain.clone()).unwrap_or_default());
        }
    }

    /// Removes the cookie of `domain` that was used longest ago.
    fn evict(&mut self, domain: &str) {
        let Some(entries) = self.domains.get_mut(domain) else { return };
        if let Some(oldest) = (0..entries.len()).min_by_key(|&index| entries[index].used) {
            entries.remove(oldest);
            self.len -= 1;
        }
        if entries.is_empty() {
            self.domains.remove(domain);
        }
    }
}

impl Entry {
    /// As in a browser, a host's own cookie is another than the one for its whole domain.
    fn identity(&self) -> (&str, &str, bool) {
        (&self.name, &self.path, self.is_host_only)
    }

    fn is_expired(&self, now: SystemTime) -> bool {
        self.expires.is_some_and(|expires| expires <= now)
    }
}

/// The domain to keep `cookie` under and what to keep, if `url` may set it.
fn admit(url: &Uri, cookie: &Cookie<'_>, pair: Vec<u8>) -> Option<(String, Entry)> {
    let host = url.host()?;
    let named = cookie.domain().map(|domain| domain.trim_start_matches('.').to_ascii_lowercase());
    let is_name = !host.starts_with('[') && host.parse::<IpAddr>().is_err();
    let is_shared = |domain: &str| is_name && domain.trim_end_matches('.').contains('.');
    let (domain, is_host_only) = match named {
        None => (host.to_owned(), true),
        Some(domain) if domain == host => (domain, !is_shared(host)),
        Some(domain) if is_shared(&domain) && host.strip_suffix(&domain)?.ends_with('.') => {
            (domain, false)
        }
        Some(_) => return None,
    };
    let path = cookie.path().map_or_else(|| default_path(url), str::to_owned);

    let (name, value, is_secure) = (cookie.name(), cookie.value(), cookie.is_secure());
    let has_prefix =
        |it: &str| name.get(..it.len()).is_some_and(|own| own.eq_ignore_ascii_case(it));
    let is_refused = (is_secure && url.scheme() != "https")
        || (has_prefix("__Secure-") && !is_secure)
        || (has_prefix("__Host-") && !(is_secure && is_host_only && path == "/"))
        || name.is_empty()
        || name.contains('=')
        || name.bytes().chain(value.bytes()).any(|byte| byte == b';' || byte.is_ascii_control())
        || name.len() + value.len() + domain.len() + path.len() > MAX_COOKIE_SIZE;
    let expires = match cookie.max_age() {
        Some(age) if age.is_zero() => Some(SystemTime::UNIX_EPOCH),
        Some(age) => SystemTime::now().checked_add(age),
        None => cookie.expires(),
    };
    let entry = Entry { name: name.into(), pair, path, expires, is_host_only, is_secure, used: 0 };
    (!is_refused).then_some((domain, entry))
}

/// The directory of the request's path (RFC 6265 §5.1.4).
fn default_path(url: &Uri) -> String {
    let path = String::from_utf8_lossy(url.raw_path());
    let directory = path.rsplit_once('/').map(|(directory, _)| directory);
    directory.filter(|directory| !directory.is_empty()).unwrap_or("/").to_owned()
}

fn is_under(path: &[u8], prefix: &[u8]) -> bool {
    let rest = path.strip_prefix(prefix);
    rest.is_some_and(|rest| prefix.ends_with(b"/") || matches!(rest, [] | [b'/', ..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(jar: &CookieJar, url: &str, field: &str) {
        jar.insert(&url.parse().unwrap(), &Cookie::parse(field).unwrap());
    }

    fn sent(jar: &CookieJar, url: &str) -> String {
        let cookies = jar.cookies(&url.parse().unwrap());
        let pairs: Vec<_> =
            cookies.iter().map(|it| format!("{}={}", it.name(), it.value())).collect();
        pairs.join("; ")
    }

    #[test]
    fn a_cookie_goes_back_only_where_it_belongs() {
        let cases = [
            ("http://a.com/", "k=v", "http://a.com:81/x", true),
            ("http://a.com/", "k=v", "http://www.a.com/", false),
            ("http://www.a.com/", "k=v; Domain=.A.com", "http://api.a.com/", true),
            ("http://bada.com/", "k=v; Domain=a.com", "http://a.com/", false),
            ("http://a.com/", "k=v; Domain=com", "http://b.com/", false),
            ("http://a.com./", "k=v; Domain=com.", "http://b.com./", false),
            ("http://10.0.0.1/", "k=v; Domain=0.0.1", "http://11.0.0.1/", false),
            ("http://localhost/", "k=v; Domain=localhost", "http://localhost/", true),
            ("http://a.com/docs/page", "k=v", "http://a.com/docs", true),
            ("http://a.com/docs/page", "k=v", "http://a.com/docs2", false),
            ("https://a.com/", "k=v; Secure", "http://a.com/", false),
            ("https://a.com/", "k=v; Secure", "https://a.com/", true),
            ("http://a.com/", "k=v; Secure", "https://a.com/", false),
            ("https://a.com/", "__Host-k=v; Secure; Domain=a.com", "https://a.com/", false),
            ("http://a.com/", "k=v; Expires=Tue, 01-Jan-1980 00:00:00 GMT", "http://a.com/", false),
            ("http://a.com/", "k=v; Max-Age=99999999999999999999", "http://a.com/", true),
        ];
        for (from, field, to, is_sent) in cases {
            let jar = CookieJar::new();
            set(&jar, from, field);
            assert_eq!(!sent(&jar, to).is_empty(), is_sent, "{field} from {from} to {to}");
        }
    }

    #[test]
    fn cookies_are_ordered_replaced_and_deleted() {
        let jar = CookieJar::new();
        for field in ["a=1", "b=2; Path=/x", "c=3", "a=4", "c=; Max-Age=0", "s=1; Secure"] {
            set(&jar, "https://a.com/", field);
        }
        set(&jar, "http://a.com/", "s=2");
        assert_eq!(sent(&jar, "https://a.com/x"), "b=2; a=4; s=1");
    }

    #[test]
    fn the_cookie_used_longest_ago_makes_room() {
        let jar = CookieJar::with_limits(3, 2);
        for (url, field) in [("a", "x=1"), ("a", "y=2"), ("a", "z=3"), ("b", "x=4"), ("c", "x=5")] {
            set(&jar, &format!("http://{url}/"), field);
        }
        assert_eq!(
            ["a", "b", "c"].map(|it| sent(&jar, &format!("http://{it}/"))),
            ["z=3", "x=4", "x=5"]
        );
    }
}
