//! [`TrustedProxies`]: reading who the client is from `Forwarded` (RFC 7239) or `X-Forwarded-*`.

use std::io;
use std::net::SocketAddr;

use super::hosts::is_plain_host;
use crate::server::Networks;
use crate::{Handler, Headers, Layer, Next, RequestCtx, Result};

/// Takes the client's address and scheme from `X-Forwarded-For` and `X-Forwarded-Proto`, but only as
/// far as trusted proxies have written them.
///
/// ```
/// use zerohttp::{RequestCtx, handlers::TrustedProxies};
///
/// async fn who(ctx: &mut RequestCtx) {
///     let (ip, scheme) = (ctx.remote_addr().ip(), ctx.scheme());
///     write!(ctx.response, "{ip} by {scheme}");
/// }
///
/// let handler = TrustedProxies::new(who, ["10.0.0.0/8", "::1"])?;
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// It corrects [`RequestCtx::remote_addr`] and [`RequestCtx::scheme`], for the handlers inside it and
/// for the access log. The client is the last address in the list that is not trusted, so nothing that
/// it has put before that counts. If that entry is no address, as `unknown` is not, the client is
/// taken to be the proxy that wrote it. Its port is 0 unless the entry has one.
#[derive(Clone, Debug)]
pub struct TrustedProxies<H = ()> {
    inner: H,
    trusted: Networks,
    family: Family,
    trusts_all_fields: bool,
}

/// The fields that the trusted proxies write. The others could be anybody's.
#[derive(Clone, Copy, Debug)]
enum Family {
    XForwarded,
    Standard,
}

/// What can be believed of a request's fields. It is among the values of one whose peer is trusted.
pub(super) struct Vouched {
    family: Family,
    /// The first entry of the list that can be believed, which is the client's.
    first: usize,
    covers_all_fields: bool,
}

impl TrustedProxies {
    /// Like [`new`](Self::new), as a [layer](super::Router::layer).
    pub fn layer(networks: impl IntoIterator<Item = impl AsRef<str>>) -> io::Result<Self> {
        Self::new((), networks)
    }
}

impl<H> TrustedProxies<H> {
    /// Trusts the peers in `networks`, which are addresses or CIDR blocks, and those on a Unix socket.
    /// Any other peer without an address counts as `0.0.0.0`.
    ///
    /// # Errors
    ///
    /// If one of them is malformed.
    pub fn new(
        handler: H,
        networks: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> io::Result<Self> {
        Ok(Self {
            inner: handler,
            trusted: Networks::parse(networks)?,
            family: Family::XForwarded,
            trusts_all_fields: false,
        })
    }

    /// Whether `Forwarded` is read instead of `X-Forwarded-*`. Off by default. It never reads both: a
    /// proxy that writes one passes the other on as the visitor sent it.
    #[must_use]
    pub fn use_forwarded_header(self, use_it: bool) -> Self {
        Self { family: if use_it { Family::Standard } else { Family::XForwarded }, ..self }
    }

    /// Whether a [`ReverseProxy`](super::ReverseProxy) inside it passes on the forwarded host, any
    /// other `X-Forwarded-*`, and their kin such as `CF-Connecting-IP` and `X-Original-URL`. Off by default.
    /// Use it only if the trusted proxies drop a visitor's own, as few do by default.
    #[must_use]
    pub fn trust_all_headers(self, trust: bool) -> Self {
        Self { trusts_all_fields: trust, ..self }
    }

    fn correct(&self, ctx: &mut RequestCtx) {
        let headers = ctx.request.headers();
        let family = self.family;
        let mut first = 0;
        let mut len = 0;
        for address in family.addresses(headers) {
            match address {
                Some(address) if self.trusted.contains(address.ip()) => {}
                Some(_) => first = len,
                None => first = len + 1,
            }
            len += 1;
        }
        let client = family.addresses(headers).nth(first).flatten();
        let is_https = family.proto(headers, first, len).map(|proto| {
            proto.eq_ignore_ascii_case(b"https") || proto.eq_ignore_ascii_case(b"wss")
        });
        if let Some(client) = client {
            ctx.set_remote_addr(client);
        }
        if let Some(is_https) = is_https {
            ctx.set_https(is_https);
        }
        ctx.values.insert(Vouched { family, first, covers_all_fields: self.trusts_all_fields });
    }

    async fn run(&self, ctx: &mut RequestCtx, next: Next<'_>) -> Result {
        let peer = ctx.connection();
        if peer.is_unix_socket() || self.trusted.contains(peer.remote_addr().ip()) {
            self.correct(ctx);
        }
        next.run(ctx).await
    }
}

impl<H: Handler> Handler for TrustedProxies<H> {
    fn handle(&self, ctx: &mut RequestCtx) -> impl Future<Output = Result> {
        self.run(ctx, Next::new(&self.inner))
    }
}

impl Layer for TrustedProxies {
    fn handle(&self, ctx: &mut RequestCtx, next: Next<'_>) -> impl Future<Output = Result> {
        self.run(ctx, next)
    }
}

impl Vouched {
    /// Whether the proxies are [trusted with all fields](TrustedProxies::trust_all_headers).
    pub(super) fn covers_all_fields(&self) -> bool {
        self.covers_all_fields
    }

    /// The host that the client has asked for, if the proxies are trusted with that.
    pub(super) fn host<'a>(&self, headers: &'a Headers) -> Option<&'a [u8]> {
        if self.covers_all_fields { self.family.host(headers, self.first) } else { None }
    }

    /// The client's address, and then those of the proxies before the peer.
    pub(super) fn addresses(&self, headers: &Headers) -> impl Iterator<Item = SocketAddr> {
        self.family.addresses(headers).skip(self.first).flatten()
    }
}

impl Family {
    /// The list's entries.
    fn entries(self, headers: &Headers) -> impl Iterator<Item = &[u8]> {
        let name = match self {
            Self::XForwarded => "x-forwarded-for",
            Self::Standard => "forwarded",
        };
        headers.get_all_bytes(name).flat_map(|list| split_outside_quotes(list, b','))
    }

    fn addresses(self, headers: &Headers) -> impl Iterator<Item = Option<SocketAddr>> {
        self.entries(headers).map(move |entry| match self {
            Self::XForwarded => parse_address(entry),
            Self::Standard => parse_address(parameter(entry, b"for")?),
        })
    }

    /// The scheme that the client at `index`, of `len` entries, has used.
    fn proto(self, headers: &Headers, index: usize, len: usize) -> Option<&[u8]> {
        let index = index.min(len.saturating_sub(1));
        match self {
            Self::Standard => parameter(self.entries(headers).nth(index)?, b"proto"),
            Self::XForwarded => {
                from_the_end(headers, "x-forwarded-proto", len.saturating_sub(index + 1))
            }
        }
    }

    /// The host that the client at `index` has asked for.
    fn host(self, headers: &Headers, index: usize) -> Option<&[u8]> {
        let later = self.entries(headers).count().saturating_sub(index + 1);
        let host = match self {
            Self::Standard => parameter(self.entries(headers).nth(index)?, b"host"),
            Self::XForwarded => from_the_end(headers, "x-forwarded-host", later),
        };
        host.filter(|host| !host.is_empty() && is_plain_host(host))
    }
}

/// The item that has `later` others behind it, or else the first. Some proxies append to such a list,
/// and most replace it or leave it.
fn from_the_end<'a>(headers: &'a Headers, name: &'a str, later: usize) -> Option<&'a [u8]> {
    let items = || headers.get_list(name);
    items().nth(items().count().saturating_sub(later + 1))
}

/// The pieces of `text`, trimmed and without the empty ones. A quoted string stays whole (RFC 7239 §4).
///
/// Quotes are paired from the end, where the proxies have written. Otherwise a visitor could leave one
/// open, and so swallow what they append.
fn split_outside_quotes(text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let quote_finder = || {
        let mut is_escaped = false;
        move |byte: u8| {
            let is_quote = byte == b'"' && !is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
            is_quote
        }
    };
    let mut is_quote = quote_finder();
    let mut is_quoted =
        text.contains(&b'"') && text.iter().filter(|&&byte| is_quote(byte)).count() % 2 == 1;
    let mut is_quote = quote_finder();
    let pieces = text.split(move |&byte| {
        is_quoted ^= is_quote(byte);
        byte == separator && !is_quoted
    });
    pieces.map(<[u8]>::trim_ascii).filter(|piece| !piece.is_empty())
}

/// The value of `name` in `entry`. If it has two, one has come in a host that a proxy did not quote.
fn parameter<'a>(entry: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    let mut values = split_outside_quotes(entry, b';').filter_map(|pair| {
        let (key, value) = pair.split_at(memchr::memchr(b'=', pair)?);
        let value = value[1..].trim_ascii();
        let unquoted = value.strip_prefix(b"\"").and_then(|it| it.strip_suffix(b"\""));
        key.trim_ascii().eq_ignore_ascii_case(name).then_some(unquoted.unwrap_or(value))
    });
    values.next().filter(|_| values.next().is_none())
}

/// Reads an address with or without brackets and a port, which may be obfuscated.
fn parse_address(text: &[u8]) -> Option<SocketAddr> {
    let text = str::from_utf8(text).ok()?;
    let bare = || {
        let ip = text.split_once(":_").map_or(text, |(ip, _)| ip).trim_matches(['[', ']']);
        Some(SocketAddr::new(ip.parse().ok()?, 0))
    };
    let address: SocketAddr = text.parse().ok().or_else(bare)?;
    Some(SocketAddr::new(address.ip().to_canonical(), address.port()))
}
