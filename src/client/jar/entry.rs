//! One cookie in a jar: whether a site may set it, and which requests carry it.

use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use crate::client::destination::is_within;
use crate::message::{Cookie, Uri};

/// The most bytes in a cookie's name and value together.
const MAX_SIZE: usize = 4096;
/// A longer domain or path counts as absent.
const MAX_ATTRIBUTE: usize = 1024;
const MAX_AGE: Duration = Duration::from_secs(400 * 24 * 3600);

pub(super) struct Entry {
    /// `name=value` in the bytes that the server sent, which need not be UTF-8.
    pair: Vec<u8>,
    name_len: usize,
    path: String,
    expires: Option<SystemTime>,
    is_host_only: bool,
    is_secure: bool,
}

impl Entry {
    /// The domain to keep `cookie` under and what to keep, if `url` may set it.
    pub(super) fn admit(
        url: &Uri,
        cookie: &Cookie<'_>,
        [name, value]: [&[u8]; 2],
        is_public_suffix: fn(&str) -> bool,
    ) -> Option<(String, Self)> {
        let fits = |attribute: &&str| (1..=MAX_ATTRIBUTE).contains(&attribute.len());
        let named = cookie.domain().map(|it| it.strip_prefix('.').unwrap_or(it)).filter(fits);
        let (domain, is_host_only) = scope(url.host()?, named, is_public_suffix)?;
        let path = cookie.path().filter(fits).map_or_else(|| default_path(url), str::to_owned);

        let is_secure = cookie.is_secure();
        let is_forbidden = |&byte: &u8| byte == b';' || (byte.is_ascii_control() && byte != b'\t');
        let is_refused = (is_secure && !is_secure_url(url))
            || (has_prefix(cookie, "__Secure-") && !is_secure)
            || (has_prefix(cookie, "__Host-") && !(is_secure && named.is_none() && path == "/"))
            || name.is_empty()
            || name.contains(&b'=')
            || name.iter().chain(value).any(is_forbidden)
            || name.len() + value.len() > MAX_SIZE;
        let now = SystemTime::now();
        let expires = match cookie.max_age() {
            Some(age) if age.is_zero() => Some(SystemTime::UNIX_EPOCH),
            Some(age) => Some(now + age.min(MAX_AGE)),
            None => cookie.expires().map(|expires| expires.min(now + MAX_AGE)),
        };
        let pair = [name, value].join(&b'=');
        (!is_refused).then_some((
            domain,
            Self { pair, name_len: name.len(), path, expires, is_host_only, is_secure },
        ))
    }

    pub(super) fn pair(&self) -> &[u8] {
        &self.pair
    }

    fn name(&self) -> &[u8] {
        &self.pair[..self.name_len]
    }

    pub(super) fn path_len(&self) -> usize {
        self.path.len()
    }

    pub(super) fn is_secure(&self) -> bool {
        self.is_secure
    }

    pub(super) fn is_expired(&self, now: SystemTime) -> bool {
        self.expires.is_some_and(|expires| expires <= now)
    }

    /// As in a browser, a host's own cookie is another than the one for its whole domain.
    pub(super) fn replaces(&self, old: &Self) -> bool {
        (self.name(), &self.path, self.is_host_only) == (old.name(), &old.path, old.is_host_only)
    }

    /// Whether it would replace the `Secure` cookie `old`, or go along with it under its name.
    pub(super) fn would_hide(&self, old: &Self) -> bool {
        old.is_secure && old.name() == self.name() && is_under(self.path.as_bytes(), &old.path)
    }

    /// Whether a request for `url` carries it, if it is kept under `domain`.
    pub(super) fn is_for(&self, url: &Uri, domain: &str) -> bool {
        (!self.is_host_only || url.host() == Some(domain))
            && (!self.is_secure || is_secure_url(url))
            && is_under(url.raw_path(), &self.path)
    }
}

/// Whether nobody on a network can see or change a request for `url`.
pub(super) fn is_secure_url(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default();
    url.scheme() == "https"
        || is_within(host.trim_end_matches('.'), "localhost")
        || address(host).is_some_and(|ip| ip.is_loopback())
}

pub(super) fn has_prefix(cookie: &Cookie<'_>, prefix: &str) -> bool {
    cookie.name().get(..prefix.len()).is_some_and(|own| own.eq_ignore_ascii_case(prefix))
}

/// The domain of a cookie from `host`, and whether it is for that host alone.
fn scope(
    host: &str,
    named: Option<&str>,
    is_public_suffix: fn(&str) -> bool,
) -> Option<(String, bool)> {
    let Some(domain) = named.map(str::to_ascii_lowercase) else { return Some((host.into(), true)) };
    let name = domain.trim_end_matches('.');
    let is_name = !host.starts_with('[') && address(host).is_none();
    if is_name && !is_public_suffix(name) {
        is_within(host, &domain).then_some((domain, false))
    } else {
        (domain == host).then_some((domain, true))
    }
}

fn address(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

/// The directory of the request's path (RFC 6265 §5.1.4).
fn default_path(url: &Uri) -> String {
    let path = String::from_utf8_lossy(url.raw_path());
    let directory = path.rsplit_once('/').map(|(directory, _)| directory);
    directory.filter(|directory| !directory.is_empty()).unwrap_or("/").to_owned()
}

fn is_under(path: &[u8], prefix: &str) -> bool {
    let rest = path.strip_prefix(prefix.as_bytes());
    rest.is_some_and(|rest| prefix.ends_with('/') || matches!(rest, [] | [b'/', ..]))
}
