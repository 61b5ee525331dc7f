//! A client for one service at fixed addresses.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use super::builder::ClientBuilder;
use super::client::Client;
use crate::client::attempt::Backend;
use crate::client::balance::Upstream;
use crate::client::call::Target;
use crate::client::destination::FixedHost;
use crate::client::{Destination, Error};

/// A [`Client`] that sends every request to one service, whatever host its URL names.
///
/// ```no_run
/// # async fn example() -> Result<(), zerohttp::client::Error> {
/// let orders = zerohttp::client::HostClient::new("10.0.0.1:8080, 10.0.0.2:8080")?;
/// let order = orders.get("/orders/7").await?;
/// # Ok(()) }
/// ```
///
/// The addresses share one pool. New connections go to each in turn, and also to the next if one
/// fails or is not ready within 250 ms. `Host` is the URL's host, or else the request's own field,
/// or else the address. A URL of the other scheme is an error, and a redirect to another origin is
/// returned rather than followed.
///
/// It has all of [`Client`]'s methods.
#[derive(Clone)]
pub struct HostClient {
    client: Client,
    upstream: Upstream,
}

impl HostClient {
    /// A client with the default settings. See [`ClientBuilder::build_host`].
    pub fn new(addresses: &str) -> Result<Self, Error> {
        Client::builder().build_host(addresses)
    }

    /// A client for another service, at `addresses`. It has a pool and [`stats`](Client::stats) of its own,
    /// and shares this one's settings, DNS cache, TLS sessions and limit on dials.
    ///
    /// ```
    /// let first = zerohttp::client::HostClient::new("cache-a")?;
    /// let second = first.with_addresses("cache-b")?;
    /// assert_eq!(second.destination().host(), "cache-b");
    /// # Ok::<(), zerohttp::client::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`ClientBuilder::build_host`].
    pub fn with_addresses(&self, addresses: &str) -> Result<Self, Error> {
        Self::sharing(&self.upstream.backend, addresses)
    }

    /// Changes the [limit on connections](ClientBuilder::max_connections_per_origin). Surplus
    /// ones are closed as they come free.
    pub fn set_max_connections(&self, max: usize) {
        self.upstream.backend.connector.pool.set_max_connections(&self.upstream.origin, max);
    }

    /// The first of its addresses.
    pub fn destination(&self) -> &Destination {
        &self.upstream.origin.destination
    }

    pub(super) fn sharing(model: &Backend, addresses: &str) -> Result<Self, Error> {
        let fixed = FixedHost::parse(addresses)?;
        let first = fixed.first().clone();
        let connector = model.connector.for_host(fixed);
        let origin = connector.pool.origin(first.key());
        let backend = Arc::new(Backend { connector, policy: Arc::clone(&model.policy) });
        Ok(Self::of(Upstream { backend, origin }))
    }

    pub(super) fn of(upstream: Upstream) -> Self {
        Self { client: Client::to(Target::One(Arc::clone(&upstream.backend))), upstream }
    }

    pub(super) fn upstream(&self) -> &Upstream {
        &self.upstream
    }
}

impl From<HostClient> for Client {
    fn from(host: HostClient) -> Self {
        host.client
    }
}

impl Deref for HostClient {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl fmt::Debug for HostClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("HostClient");
        fields.field("client", &self.client).field("origin", self.destination()).finish()
    }
}

impl ClientBuilder {
    /// Makes a client for the service at `addresses`, which are separated by commas. Each is
    /// `host[:port]`, with `https://` before it for TLS.
    ///
    /// # Errors
    ///
    /// If there is no address, one is malformed or has a path or a user, or their schemes differ.
    pub fn build_host(self, addresses: &str) -> Result<HostClient, Error> {
        HostClient::sharing(&self.into_backend(), addresses)
    }
}
