//! The format of a signed or encrypted cookie.
//!
//! What is signed or encrypted is `NAME=EXPIRY:VALUE`. The expiry is in Unix seconds, or empty, and the
//! value is percent-encoded. The `cookie` crate seals that, with keys that it derives by HKDF. Browsers
//! keep these cookies across releases, so the format must stay readable.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cookie::{CookieJar, Key};

use crate::message::text::{PercentEncoded, percent_decode};

/// A cookie as the `cookie` crate has it.
pub(super) type JarCookie = cookie::Cookie<'static>;

/// What a cookie was sealed from. It keeps this, so that a lifetime which is set later is sealed too.
#[derive(Clone, PartialEq)]
pub(super) struct Seal {
    key: Key,
    protection: Protection,
    /// The plain value, percent-encoded.
    encoded: String,
}

impl Eq for Seal {}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Protection {
    Signed,
    Encrypted,
}

impl Seal {
    pub(super) fn new(key: Key, protection: Protection, value: &str) -> Box<Self> {
        Box::new(Self { key, protection, encoded: PercentEncoded(value).to_string() })
    }

    /// The value to send for the cookie `name`, which lasts for `max_age`, or else until it `expires`.
    pub(super) fn value(
        &self,
        name: &str,
        max_age: Option<Duration>,
        expires: Option<SystemTime>,
    ) -> String {
        let now = seconds(SystemTime::now());
        let by_age = max_age.map(|age| now.saturating_add(age.as_secs()));
        let expiry = by_age.or(expires.map(seconds));
        let expiry = expiry.map(|it| it.to_string()).unwrap_or_default();
        let plain = JarCookie::new(name.to_owned(), format!("{name}={expiry}:{}", self.encoded));
        let mut jar = CookieJar::new();
        match self.protection {
            Protection::Signed => jar.signed_mut(&self.key).add(plain),
            Protection::Encrypted => jar.private_mut(&self.key).add(plain),
        }
        String::from_iter(jar.iter().map(JarCookie::value))
    }
}

/// The value in the `plain` text of the cookie `name`, unless it is another's or has expired.
pub(super) fn open(name: &str, plain: &str) -> Option<String> {
    let (expiry, value) = plain.strip_prefix(name)?.strip_prefix('=')?.split_once(':')?;
    if !expiry.is_empty() && expiry.parse::<u64>().ok()? <= seconds(SystemTime::now()) {
        return None;
    }
    let mut decoded = Vec::new();
    percent_decode(value, &mut decoded);
    String::from_utf8(decoded).ok()
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}
