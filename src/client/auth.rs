//! Credentials: `Basic` ones, and logins by NTLM and Negotiate, which hold for a connection rather than
//! for a request (RFC 4559 §6).
//!
//! The server takes every later request on such a connection for that user's. So the connection
//! never returns to the pool that all calls draw on. It is kept for the request's [`LoginSession`],
//! or else closed.

use std::fmt;
use std::io::Write as _;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use base64::prelude::BASE64_STANDARD;
use base64::write::EncoderWriter;

use crate::message::{Headers, Request, Response};
use crate::sync::lock;
use crate::wire::encode;

/// Those for which Windows servers and proxies remember the user.
const SCHEMES: [&[u8]; 4] = [b"NTLM", b"Negotiate", b"Kerberos", b"Nego2"];

/// The calls of one user who logs in by NTLM or Negotiate.
///
/// These schemes log in the connection, so one that has carried them serves no other call. Within a
/// session it is kept: for the next leg of the handshake, and then for that user's later calls.
///
/// ```no_run
/// use zerohttp::client::{Client, LoginSession};
///
/// # fn answer(_: Option<&str>) -> String { String::new() }
/// # async fn example(client: Client, hello: &str) -> Result<(), zerohttp::client::Error> {
/// let ann = LoginSession::new();
/// let get = |url| client.get(url).login_session(&ann);
///
/// let challenge = get("http://intranet/").header("Authorization", hello).await?;
/// let proof = answer(challenge.header("www-authenticate"));
/// let home = get("http://intranet/").header("Authorization", proof).await?;
/// let inbox = get("http://intranet/inbox").await?; // still as Ann
/// # Ok(()) }
/// ```
///
/// A call gets an ordinary connection, and so a 401, if the session's is busy, has expired, or has
/// made room in a full pool. Clones are the same session, and its connections close with the last.
#[derive(Clone)]
pub struct LoginSession(Arc<Session>);

pub(super) struct Session {
    id: u64,
    /// Whether its calls may be those of several users.
    is_shared: AtomicBool,
    /// Where it may have idle connections.
    origins: Mutex<Vec<Weak<dyn KeepsLogins>>>,
}

/// The pool of an origin, as a session knows it.
pub(super) trait KeepsLogins: Send + Sync {
    /// Closes the idle connections of the session with `id`.
    fn close_session(&self, id: u64);
}

impl LoginSession {
    /// A session that has no connection yet.
    pub fn new() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self(Arc::new(Session {
            id: NEXT_ID.fetch_add(1, Relaxed),
            is_shared: AtomicBool::new(false),
            origins: Mutex::default(),
        }))
    }

    /// Makes `request` and its copies part of this session, until it is [reset](Request::reset).
    pub fn attach(&self, request: &mut Request) {
        request.login_session = Some(Arc::downgrade(&self.0) as _);
    }

    /// Says that its calls may be those of several users, as on a front proxy's connection. From now on a
    /// connection is kept only between the legs of a handshake, so nobody inherits another's login.
    pub fn mark_shared(&self) {
        self.0.is_shared.store(true, Relaxed);
    }

    /// Whether `request` logs its connection in, or begins to, and so needs a session.
    ///
    /// ```
    /// use zerohttp::{Request, client::LoginSession};
    ///
    /// let mut request = Request::new();
    /// assert!(LoginSession::is_login(request.set_header("Authorization", "NTLM TlRM")));
    /// assert!(!LoginSession::is_login(request.set_header("Authorization", "Bearer 1")));
    /// ```
    pub fn is_login(request: &Request) -> bool {
        has_login(request.headers())
    }
}

impl Default for LoginSession {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for LoginSession {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoginSession").finish_non_exhaustive()
    }
}

impl Session {
    #[inline]
    pub(super) fn of(request: &Request) -> Option<Arc<Self>> {
        request.login_session.as_ref()?.upgrade()?.downcast().ok()
    }

    pub(super) fn id(&self) -> u64 {
        self.id
    }

    pub(super) fn is_shared(&self) -> bool {
        self.is_shared.load(Relaxed)
    }

    /// Has the session's connections to `origin` close when it ends.
    pub(super) fn note_origin(&self, origin: Weak<dyn KeepsLogins>) {
        let mut origins = lock(&self.origins);
        if !origins.iter().any(|known| known.ptr_eq(&origin)) {
            origins.retain(|known| known.strong_count() > 0);
            origins.push(origin);
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        for origin in lock(&self.origins).iter().filter_map(Weak::upgrade) {
            origin.close_session(self.id);
        }
    }
}

/// Whether the fields of a request log its connection in, or begin to.
#[inline]
pub(super) fn has_login(fields: &Headers) -> bool {
    fields.iter_bytes().any(|(name, value)| {
        let is_named = |known: &[u8]| name.eq_ignore_ascii_case(known);
        (is_named(b"authorization") || is_named(b"proxy-authorization"))
            && after_scheme(value).is_some()
    })
}

/// Whether `response` is one leg of a handshake, whose next has to come on the same connection.
#[inline]
pub(super) fn is_challenge(response: &Response) -> bool {
    match response.status().as_u16() {
        401 => has_token(response.headers(), "www-authenticate"),
        407 => has_token(response.headers(), "proxy-authenticate"),
        _ => false,
    }
}

/// A scheme without a token is only an offer.
#[cold]
fn has_token(fields: &Headers, name: &str) -> bool {
    let challenges = fields.get_all_bytes(name).flat_map(crate::wire::list_items);
    challenges.filter_map(after_scheme).any(|token| !token.is_empty())
}

/// What follows the scheme in `value`, if that is one of [`SCHEMES`].
fn after_scheme(value: &[u8]) -> Option<&[u8]> {
    SCHEMES.iter().find_map(|scheme| {
        let (start, rest) = value.trim_ascii().split_at_checked(scheme.len())?;
        start.eq_ignore_ascii_case(scheme).then_some(rest)
    })
}

/// Appends a field line with `Basic` credentials.
pub(super) fn write_basic_field(out: &mut Vec<u8>, name: &str, user: &[u8], password: &[u8]) {
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(b": ");
    write_basic_value(out, user, password);
    out.extend_from_slice(encode::CRLF);
}

/// Appends `Basic` and the encoded credentials (RFC 7617).
pub(super) fn write_basic_value(out: &mut Vec<u8>, user: &[u8], password: &[u8]) {
    out.extend_from_slice(b"Basic ");
    let mut encoder = EncoderWriter::new(out, &BASE64_STANDARD);
    // Writing to a `Vec` cannot fail, and dropping the encoder finishes it.
    for part in [user, b":", password] {
        _ = encoder.write_all(part);
    }
}
