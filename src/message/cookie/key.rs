//! [`CookieKey`]: cookies that a client cannot change, or cannot read.

use std::{fmt, io};

use cookie::{CookieJar, Key};

use super::seal::{self, JarCookie, Protection, Seal};
use super::{Cookie, SameSite, Text, fields};
use crate::message::Headers;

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

    /// `cookie` with a signature, for [`signed_cookie`](crate::Request::signed_cookie). The client can still read it.
    #[must_use]
    pub fn sign<'a>(&self, cookie: Cookie<'a>) -> Cookie<'a> {
        self.seal(cookie, Protection::Signed)
    }

    /// `cookie` encrypted, for [`encrypted_cookie`](crate::Request::encrypted_cookie).
    #[must_use]
    pub fn encrypt<'a>(&self, cookie: Cookie<'a>) -> Cookie<'a> {
        self.seal(cookie, Protection::Encrypted)
    }

    fn seal<'a>(&self, mut cookie: Cookie<'a>, protection: Protection) -> Cookie<'a> {
        cookie.attributes.http_only.get_or_insert(true);
        cookie.attributes.same_site.get_or_insert(SameSite::Lax);
        cookie.path.get_or_insert(Text::new("/"));
        cookie.seal = Some(Seal::new(self.keys[0].clone(), protection, cookie.value()));
        cookie.apply_seal();
        cookie
    }

    pub(in crate::message) fn verify(&self, headers: &Headers, name: &str) -> Option<String> {
        self.unseal(headers, name, |key, sealed| CookieJar::new().signed(key).verify(sealed))
    }

    pub(in crate::message) fn decrypt(&self, headers: &Headers, name: &str) -> Option<String> {
        self.unseal(headers, name, |key, sealed| CookieJar::new().private(key).decrypt(sealed))
    }

    /// A stale cookie of the same name may come first, from another path or a sibling domain.
    fn unseal(
        &self,
        headers: &Headers,
        name: &str,
        open: fn(&Key, JarCookie) -> Option<JarCookie>,
    ) -> Option<String> {
        fields::pairs(headers).filter(|(other, _)| *other == name).find_map(|(_, sealed)| {
            let sealed = JarCookie::new(name.to_owned(), sealed.to_owned());
            let plain = self.keys.iter().find_map(|key| open(key, sealed.clone()))?;
            seal::open(name, plain.value())
        })
    }
}

impl fmt::Debug for CookieKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CookieKey").finish_non_exhaustive()
    }
}
