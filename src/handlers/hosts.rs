//! [`Hosts`]: choosing a handler by the host that a request names.

use std::collections::HashMap;
use std::{fmt, io};

use super::util::invalid;
use crate::server::{AnyThread, BoxHandler, Holds, OneThread, Threading};
use crate::{Error, Handler, RequestCtx, Result, StatusCode, Uri};

/// The longest name that DNS has room for.
const MAX_NAME: usize = 253;

/// Passes each request to the handler for its host.
///
/// ```
/// use zerohttp::{RequestCtx, handlers::Hosts};
///
/// # async fn home(_: &mut RequestCtx) {}
/// # async fn tenant(_: &mut RequestCtx) {}
/// let sites = Hosts::new().host("example.com", home).host("*.example.com", tenant);
/// ```
///
/// `*.example.com` covers the names below `example.com` at any depth, and not that name itself. The
/// longest match wins. Case, the port and a final dot do not count. A host that has no handler goes to
/// the [fallback](Self::fallback), or fails with 404. One that is neither a name nor an address, such as
/// `example.com..` or `a,example.com`, fails with 400, since the fallback might take it for one that has.
#[must_use = "it does nothing until it is served"]
pub struct Hosts<T: Threading = AnyThread> {
    /// `*.example.com` is filed under `.example.com`.
    handlers: HashMap<Box<str>, BoxHandler<T>>,
    fallback: Option<BoxHandler<T>>,
}

impl Hosts {
    /// One without hosts, which workers can share.
    pub fn new() -> Self {
        Self::default()
    }
}

impl Hosts<OneThread> {
    /// One for [`Server::per_worker`](crate::Server::per_worker), whose handlers need not be `Send` or
    /// `Sync`.
    pub fn local() -> Self {
        Self::default()
    }
}

impl<T: Threading> Hosts<T> {
    /// Gives `handler` the requests for `pattern`: a name in ASCII, an IP address as a URL has it, or
    /// `*.` and a name.
    ///
    /// # Panics
    ///
    /// If `pattern` is malformed, has a port, or has a handler already.
    #[track_caller]
    pub fn host<H: Handler>(self, pattern: &str, handler: H) -> Self
    where
        T: Holds<H>,
    {
        match self.try_host(pattern, handler) {
            Ok(hosts) => hosts,
            Err(error) => panic!("{error}"),
        }
    }

    /// Like [`host`](Self::host), with an error in place of the panic, for names from a configuration.
    ///
    /// # Errors
    ///
    /// If `pattern` is malformed, has a port, or has a handler already.
    pub fn try_host<H: Handler>(mut self, pattern: &str, handler: H) -> io::Result<Self>
    where
        T: Holds<H>,
    {
        let key = pattern.trim().trim_end_matches('.').to_ascii_lowercase();
        let name = key.strip_prefix("*.").unwrap_or(&key);
        let fault = if !is_host(name) || !is_name(name) || without_port(name) != name {
            "is not a name without a port, or `*.` and such a name"
        } else if self
            .handlers
            .insert(key.trim_start_matches('*').into(), BoxHandler::new(handler))
            .is_some()
        {
            "has a handler already"
        } else {
            return Ok(self);
        };
        Err(invalid(format!("the host `{pattern}` {fault}")))
    }

    /// Gives `handler` the requests for any other host, and those that name none.
    pub fn fallback<H: Handler>(self, handler: H) -> Self
    where
        T: Holds<H>,
    {
        Self { fallback: Some(BoxHandler::new(handler)), ..self }
    }

    fn find(&self, host: &str) -> Result<Option<&BoxHandler<T>>> {
        let name = without_port(host);
        let name = name.strip_suffix('.').unwrap_or(name);
        if !is_name(name) {
            return Err(Error::public(StatusCode::BAD_REQUEST, NOT_A_HOST));
        }
        let parents = name.match_indices('.').map(|(dot, _)| &name[dot..]);
        Ok([name].into_iter().chain(parents).find_map(|key| self.handlers.get(key)))
    }
}

pub(super) const NOT_A_HOST: &str = "the host is neither a name nor an address";

/// Whether every server reads `name`, which has lost its port and its final dot, as the same host.
fn is_name(name: &str) -> bool {
    let has_stray_dot = name.starts_with('.') || name.ends_with('.');
    name.len() <= MAX_NAME && !has_stray_dot && is_plain_host(name.as_bytes())
}

/// Whether `host` has only what names, addresses and ports are made of. The grammar also allows `,`,
/// `;` and escapes, at which others would split it, or read another name.
pub(super) fn is_plain_host(host: &[u8]) -> bool {
    let is_plain = |byte: &u8| matches!(byte, b'-' | b'.' | b'_' | b':' | b'[' | b']');
    host.iter().all(|byte| byte.is_ascii_alphanumeric() || is_plain(byte))
}

/// Whether `text` is a host with perhaps a port, as the `Host` field has it.
pub(super) fn is_host(text: &str) -> bool {
    text.is_ascii() && Uri::new().set_host(text).is_ok()
}

fn without_port(host: &str) -> &str {
    host.rsplit_once(':').filter(|_| !host.ends_with(']')).map_or(host, |(name, _)| name)
}

impl<T: Threading> Handler for Hosts<T> {
    async fn handle(&self, ctx: &mut RequestCtx) -> Result {
        let handler = self.find(ctx.request.host().unwrap_or_default())?.or(self.fallback.as_ref());
        handler.ok_or_else(|| Error::from_status(StatusCode::NOT_FOUND))?.handle(ctx).await
    }
}

impl<T: Threading> Default for Hosts<T> {
    fn default() -> Self {
        Self { handlers: HashMap::new(), fallback: None }
    }
}

impl<T: Threading> fmt::Debug for Hosts<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.handlers.keys()).finish()
    }
}
