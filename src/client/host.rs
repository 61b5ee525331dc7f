//! A client for one service at fixed addresses.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use super::fixed::FixedHost;
use super::login::Session;
use super::pool::Origin;
use super::{Client, ClientBuilder, Destination, Error};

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
    /// Keeps the pool, and so a limit that was changed, while no connection is open.
    origin: Arc<Origin>,
}

impl HostClient {
    /// A client with the default settings. See [`ClientBuilder::build_host`].
    pub fn new(addresses: &str) -> Result<Self, Error> {
        Client::builder().build_host(addresses)
    }

    /// Changes the [limit on connections](ClientBuilder::max_connections_per_origin). Surplus
    /// ones are closed as they come free.
    pub fn set_max_connections(&self, max: usize) {
        self.client.connector().pool.set_max_connections(&self.origin, max);
    }

    /// Whether an idle connection has logged in for `session`.
    pub(super) fn has_login(&self, session: &Session) -> bool {
        self.origin.logins.has(session)
    }

    /// The first address.
    pub(crate) fn destination(&self) -> &Destination {
        &self.origin.destination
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
        let fixed = FixedHost::parse(addresses)?;
        let first = fixed.first().clone();
        let client = self.build_for(Some(fixed));
        Ok(HostClient { origin: client.connector().pool.origin(first.key()), client })
    }
}
