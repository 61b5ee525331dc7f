//! The addresses that a [`HostClient`](super::HostClient) sends every request to.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::destination::{Key, parse_address};
use super::{Destination, Error};
use crate::message::{Request, Uri};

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
