//! Where a connection leads: a host, a port, and whether it speaks TLS.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Error;
use crate::message::{Request, Uri};

/// The host and port that a connection is for. Each has a pool of its own.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Destination {
    tls: bool,
    port: u16,
    /// As in a URL: an IPv6 address has its brackets.
    host: Box<str>,
}

/// A borrowed [`Destination`], ordered so that numbers are compared before text.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub(super) struct Key<'a> {
    pub(super) tls: bool,
    pub(super) port: u16,
    pub(super) host: &'a str,
}

impl Destination {
    /// A name in lower case, or an IP address without brackets.
    pub fn host(&self) -> &str {
        self.host.trim_start_matches('[').trim_end_matches(']')
    }

    /// The port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Whether the scheme is `https`.
    pub fn is_tls(&self) -> bool {
        self.tls
    }

    /// The host as an address, if it is one and has no zone.
    pub(super) fn ip(&self) -> Option<IpAddr> {
        self.host().parse().ok()
    }

    /// The same, at one of the addresses that it resolves to.
    pub(super) fn at(&self, address: SocketAddr) -> Self {
        let host = match address.ip().to_canonical() {
            IpAddr::V4(ip) => ip.to_string(),
            IpAddr::V6(ip) => format!("[{ip}]"),
        };
        Self { tls: self.tls, port: address.port(), host: host.into() }
    }

    #[inline]
    pub(super) fn key(&self) -> Key<'_> {
        Key { tls: self.tls, port: self.port, host: &self.host }
    }

    /// `https` or `http`.
    pub fn scheme(&self) -> &'static str {
        if self.tls { "https" } else { "http" }
    }

    /// The host, and the port unless it is the scheme's own, as in a `Host` field.
    pub(super) fn authority(&self) -> String {
        match (self.tls, self.port) {
            (false, 80) | (true, 443) => self.host.to_string(),
            _ => self.to_string(),
        }
    }
}

impl<'a> Key<'a> {
    /// Where `uri` leads.
    #[inline]
    pub(super) fn of(uri: &'a Uri) -> Result<Self, Error> {
        let (tls, default_port) = match uri.scheme() {
            "http" => (false, 80),
            "https" => (true, 443),
            _ => return Err(refuse(uri)),
        };
        match uri.host() {
            Some(host) if uri.has_destination() => {
                Ok(Self { tls, port: uri.port().unwrap_or(default_port), host })
            }
            _ => Err(refuse(uri)),
        }
    }

    pub(super) fn to_destination(self) -> Destination {
        Destination { tls: self.tls, port: self.port, host: self.host.into() }
    }
}

/// The address of a host or a proxy as a URL, which is `http` unless it has a scheme.
pub(super) fn parse_address(address: &str) -> Result<Uri, Error> {
    let scheme = if address.contains("://") { "" } else { "http://" };
    let url = format!("{scheme}{}", address.trim());
    Uri::parse_lenient(&url).map_err(|cause| Error::unparsed_url(url.as_bytes(), cause))
}

/// Whether `host` is `domain` or one of its subdomains.
pub(super) fn is_within(host: &str, domain: &str) -> bool {
    host.strip_suffix(domain).is_some_and(|front| front.is_empty() || front.ends_with('.'))
}

#[cold]
fn refuse(uri: &Uri) -> Error {
    match uri.scheme() {
        _ if !uri.has_destination() => Error::invalid_url(
            "the request names no host to connect to; give it a whole URL, or its upstream's \
             origin if it was received",
        ),
        scheme => Error::invalid_url(format!("the scheme is `{scheme}`, not `http` or `https`"))
            .named(uri.host()),
    }
}

/// Writes `host:port`.
impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.key().fmt(f)
    }
}

impl fmt::Display for Key<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// The addresses that a [`HostClient`](super::HostClient) sends every request to.
#[derive(Clone)]
pub(super) struct FixedHost {
    /// At least one, and all of one scheme.
    addresses: Vec<Destination>,
    /// Each address as a `Host` field has it.
    hosts: Vec<String>,
    turn: Arc<AtomicUsize>,
}

impl FixedHost {
    pub(super) fn parse(list: &str) -> Result<Self, Error> {
        let addresses = list.split(',').map(parse_destination).collect::<Result<Vec<_>, _>>()?;
        if let Some(odd) = addresses.iter().find(|it| it.is_tls() != addresses[0].is_tls()) {
            return Err(Error::invalid_url("the addresses mix `http` and `https`").at(odd));
        }
        let hosts = addresses.iter().map(Destination::authority).collect();
        Ok(Self { addresses, hosts, turn: Arc::default() })
    }

    /// The address that names the pool.
    pub(super) fn first(&self) -> &Destination {
        &self.addresses[0]
    }

    pub(super) fn includes(&self, key: Key<'_>) -> bool {
        self.addresses.iter().any(|address| address.key() == key)
    }

    pub(super) fn has_several(&self) -> bool {
        self.addresses.len() > 1
    }

    #[inline]
    pub(super) fn key(&self, uri: &Uri) -> Result<Key<'_>, Error> {
        let first = self.first();
        if uri.has_destination() && uri.scheme() != first.scheme() {
            let cause = format!("this client speaks `{}`, not `{}`", first.scheme(), uri.scheme());
            return Err(Error::invalid_url(cause).at(first));
        }
        Ok(first.key())
    }

    pub(super) fn host(&self, address: usize) -> &str {
        &self.hosts[address]
    }

    pub(super) fn port(&self, address: usize) -> u16 {
        self.addresses[address].port()
    }

    /// The addresses, and the one whose turn it is.
    pub(super) fn rotation(&self) -> (&[Destination], usize) {
        (&self.addresses, self.turn.fetch_add(1, Relaxed) % self.addresses.len())
    }

    /// The whole URL of a request that may have only a target.
    pub(super) fn url_of(&self, request: &Request, address: usize) -> Uri {
        let mut uri = request.uri().clone();
        if !uri.has_destination() {
            // Neither fails on an address, which came from a URL.
            _ = uri
                .set_host(request.host().unwrap_or_default())
                .or_else(|_| uri.set_host(self.host(address)));
            _ = uri.set_scheme(self.addresses[0].scheme());
        }
        uri
    }
}

fn parse_destination(address: &str) -> Result<Destination, Error> {
    let uri = parse_address(address)?;
    if uri.target() != b"/" || uri.username().is_some() {
        let cause = "an address has a scheme, a host and a port, but no path or user";
        // With an `@` in it, what was read as the host may be part of a password.
        return Err(Error::invalid_url(cause).named(uri.host().filter(|_| !address.contains('@'))));
    }
    Key::of(&uri).map(Key::to_destination)
}
