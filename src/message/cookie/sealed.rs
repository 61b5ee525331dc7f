//! [`CookieKey`]: cookies that a client cannot change, or cannot read.
//!
//! What is signed or encrypted is `NAME=EXPIRY:VALUE`. The expiry is in Unix seconds, or empty, and the
//! value is percent-encoded. The `cookie` crate seals that, with keys that it derives by HKDF. Browsers
//! keep these cookies across releases, so the format must stay readable.

use std::time::{SystemTime, UNIX_EPOCH};
use std::{fmt, io};

use cookie::{CookieJar, Key};

use super::{Cookie, SameSite, Text};
use crate::message::Request;
use crate::message::text::{PercentEncoded, percent_decode};

/// Signs cookies with HMAC-SHA256, or encrypts them with AES-256-GCM. Needs the feature `secure-cookies`.
///
/// ```
/// use zerohttp::{Cookie, CookieKey, RequestCtx};
///
/// async fn visit(key: &CookieKey, ctx: &mut RequestCtx) {
///     let user = ctx.request.signed_cookie("user", key).unwrap_or_else(|| "guest".into());
///     ctx.response.set_cookie(key.sign(Cookie::new("user", user)));
/// }
/// ```
///
/// A value may be any text. It is tied to its cookie's name and lifetime, so a client can neither pass it
/// off as another cookie nor keep it for longer. It can still send an older one that has not expired.
///
/// The cookie gets `HttpOnly`, `SameSite=Lax` and `Path=/`, unless it has its own choice of each.
#[derive(Clone)]
pub struct CookieKey {
    /// The current one first.
    keys: Vec<Key>,
}

impl CookieKey {
    /// A key made from `secret`, which has to be random, as from `openssl rand -base64 32`.
    ///
    /// # Errors
    ///
    /// If it has fewer than 32 bytes.
    pub fn new(secret: impl AsRef<[u8]>) -> io::Result<Self> {
        if secret.as_ref().len() < 32 {
            let cause = "a cookie key needs a secret of 32 bytes or more";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
        }
        Ok(Self { keys: vec![Key::derive_from(secret.as_ref())] })
    }

    /// Also reads the cookies of an `older` key, while that is being replaced.
    #[must_use]
    pub fn or_older(mut self, older: Self) -> Self {
        self.keys.extend(older.keys);
        self
    }

    /// `cookie` with a signature, for [`Request::signed_cookie`]. The client can still read it.
    #[must_use]
    pub fn sign<'a>(&self, cookie: Cookie<'a>) -> Cookie<'a> {
        self.seal(cookie, Protection::Signed)
    }

    /// `cookie` encrypted, for [`Request::encrypted_cookie`].
    #[must_use]
    pub fn encrypt<'a>(&self, cookie: Cookie<'a>) -> Cookie<'a> {
        self.seal(cookie, Protection::Encrypted)
    }

    fn seal<'a>(&self, mut cookie: Cookie<'a>, protection: Protection) -> Cookie<'a> {
        cookie.attributes.http_only.get_or_insert(true);
        cookie.attributes.same_site.get_or_insert(SameSite::Lax);
        cookie.path.get_or_insert(Text::new("/"));
        let encoded = PercentEncoded(cookie.value()).to_string();
        cookie.seal = Some(Box::new(Seal { key: self.keys[0].clone(), protection, encoded }));
        cookie.apply_seal();
        cookie
    }
}

/// Signed and encrypted cookies. Needs the feature `secure-cookies`.
impl Request {
    /// The value of the cookie `name`, if `key` has [signed](CookieKey::sign) it and it has not expired.
    pub fn signed_cookie(&self, name: &str, key: &CookieKey) -> Option<String> {
        self.unseal(name, key, |key, sealed| CookieJar::new().signed(key).verify(sealed))
    }

    /// The value of the cookie `name`, if `key` has [encrypted](CookieKey::encrypt) it and it has not expired.
    pub fn encrypted_cookie(&self, name: &str, key: &CookieKey) -> Option<String> {
        self.unseal(name, key, |key, sealed| CookieJar::new().private(key).decrypt(sealed))
    }

    /// A stale cookie of the same name may come first, from another path or a sibling domain.
    fn unseal(
        &self,
        name: &str,
        key: &CookieKey,
        open: fn(&Key, JarCookie) -> Option<JarCookie>,
    ) -> Option<String> {
        self.cookies().filter(|(other, _)| *other == name).find_map(|(_, sealed)| {
            let sealed = JarCookie::new(name.to_owned(), sealed.to_owned());
            let plain = key.keys.iter().find_map(|key| open(key, sealed.clone()))?;
            let (expiry, value) =
                plain.value().strip_prefix(name)?.strip_prefix('=')?.split_once(':')?;
            if !expiry.is_empty() && expiry.parse::<u64>().ok()? <= seconds(SystemTime::now()) {
                return None;
            }
            let mut decoded = Vec::new();
            percent_decode(value, &mut decoded);
            String::from_utf8(decoded).ok()
        })
    }
}

/// A cookie as the `cookie` crate has it.
type JarCookie = cookie::Cookie<'static>;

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
enum Protection {
    Signed,
    Encrypted,
}

impl Cookie<'_> {
    /// If it is sealed, makes its value anew for the lifetime that it has now.
    pub(super) fn apply_seal(&mut self) {
        let Some(seal) = &self.seal else { return };
        let now = seconds(SystemTime::now());
        let by_age = self.max_age().map(|age| now.saturating_add(age.as_secs()));
        let expiry = by_age.or(self.expires().map(seconds));
        let expiry = expiry.map(|it| it.to_string()).unwrap_or_default();
        let name = self.name();
        let plain = JarCookie::new(name.to_owned(), format!("{name}={expiry}:{}", seal.encoded));
        let mut jar = CookieJar::new();
        match seal.protection {
            Protection::Signed => jar.signed_mut(&seal.key).add(plain),
            Protection::Encrypted => jar.private_mut(&seal.key).add(plain),
        }
        self.value = Text::new(String::from_iter(jar.iter().map(JarCookie::value)));
    }
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

impl fmt::Debug for CookieKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CookieKey").finish_non_exhaustive()
    }
}
