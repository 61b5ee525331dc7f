//! A client's settings for making and keeping connections.

use std::any::Any;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};

use super::ClientBuilder;
use crate::client::dial::DialPermits;
use crate::client::{Destination, PoolSettings, Proxy, ReuseOrder, is_public_address};
use crate::transport::Stream;

/// The pool of each origin.
impl ClientBuilder {
    /// The most connections to one origin, over all runtimes: 512 by default, and at least 1.
    /// Further calls wait their turn.
    pub fn max_connections_per_origin(mut self, max: usize) -> Self {
        self.pool.max_connections = max;
        self
    }

    /// How long a call waits for a connection of a full pool before it fails as unavailable. By
    /// default it waits until its deadline; with zero it does not wait.
    pub fn queue_timeout(mut self, timeout: Duration) -> Self {
        self.pool.queue_timeout = timeout;
        self
    }

    /// How long an unused connection is kept, 10 s by default. With zero none is used twice.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.pool.idle_timeout = timeout;
        self
    }

    /// The age after which a connection takes no more requests, 5 minutes by default. This is what
    /// makes a busy client follow a change in DNS.
    pub fn max_connection_age(mut self, age: Duration) -> Self {
        self.pool.max_connection_age = age;
        self
    }

    /// Which idle connection is taken first; by default the newest.
    pub fn reuse_order(mut self, order: ReuseOrder) -> Self {
        self.pool.reuse_order = order;
        self
    }

    /// Lets `configure` change these settings for each origin, when its pool is made.
    pub fn configure_pool(
        mut self,
        configure: impl Fn(&Destination, &mut PoolSettings) + Send + Sync + 'static,
    ) -> Self {
        self.configure_pool = Some(Box::new(configure));
        self
    }
}

/// How connections are made.
impl ClientBuilder {
    /// Connects through `proxy`. By default the client connects directly, and reads the
    /// environment only if it is given [`Proxy::from_env`].
    pub fn proxy(mut self, proxy: Proxy) -> Self {
        self.proxy = proxy;
        self
    }

    /// Connects from `address`, and so only to hosts of its family. By default the system chooses.
    pub fn local_ip(mut self, address: IpAddr) -> Self {
        self.dialer.local_ip = Some(address);
        self
    }

    /// Dials only addresses that `allows` is true for, in place of an earlier filter. It sees each
    /// one just before it would be used: literal or resolved, and after any redirect. A host with
    /// none left fails as [`AddressForbidden`](crate::client::ErrorKind::AddressForbidden).
    ///
    /// A [proxy](Self::proxy) or a [`dialer`](Self::dialer) is given an address that has passed, in
    /// place of the name. An HTTP proxy is then asked for a tunnel even for an `http` URL, so it has
    /// to allow `CONNECT` to that port. The proxy's own address is not checked.
    pub fn address_filter(
        mut self,
        allows: impl Fn(SocketAddr) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.dialer.filter = Some(Box::new(allows));
        self
    }

    /// An [address filter](Self::address_filter) for fetching URLs that others choose: it keeps
    /// calls away from this machine and its private networks. See [`is_public_address`].
    pub fn public_addresses_only(self) -> Self {
        self.address_filter(|address| is_public_address(address.ip()))
    }

    /// The most dials under way at once, over all origins: 1000 by default, and at least 1. Further
    /// ones wait.
    ///
    /// A quarter of them is held in reserve, and no origin gets more than four of those. So hosts
    /// that do not answer leave room for the others.
    pub fn max_concurrent_dials(mut self, max: usize) -> Self {
        self.dialer.permits = DialPermits::new(max);
        self
    }

    /// How long a resolved name is used, 60 s by default. Zero switches the cache off. For as long
    /// again, the old answer serves while a new one is being fetched or cannot be had.
    pub fn dns_ttl(mut self, ttl: Duration) -> Self {
        self.dialer.dns.ttl = ttl;
        self
    }

    /// The most names that are cached, 1024 by default. At the limit the older half is dropped.
    pub fn max_dns_entries(mut self, names: usize) -> Self {
        self.dialer.dns.capacity = names;
        self
    }

    /// Replaces the system's resolver. The addresses that `resolve` gives are dialled as they are,
    /// ports included. It is not asked about IP addresses.
    pub fn resolver<F>(mut self, resolve: impl Fn(Destination) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = io::Result<Vec<SocketAddr>>> + Send + 'static,
    {
        self.dialer.dns.resolver = Box::new(move |destination| Box::pin(resolve(destination)));
        self
    }

    /// Replaces DNS and TCP with `dial`, which may give any stream. It is asked for the proxy if
    /// there is one. TLS is added for `https`, and the timeouts apply.
    pub fn dialer<F, S>(mut self, dial: impl Fn(Destination) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = io::Result<S>> + Send + 'static,
        S: AsyncRead + AsyncWrite + Send + 'static,
    {
        self.dialer.custom = Some(Box::new(move |destination| {
            let dialled = dial(destination);
            Box::pin(async { dialled.await.map(into_stream) })
        }));
        self
    }

    /// Makes every connection to the Unix socket at `path`. URLs still give the `Host`.
    #[cfg(unix)]
    pub fn unix_socket(self, path: impl AsRef<std::path::Path>) -> Self {
        let path = path.as_ref().to_owned();
        self.dialer(move |_| {
            let path = path.clone();
            async move {
                tokio::net::UnixStream::connect(&path).await.map_err(|error| {
                    io::Error::new(error.kind(), format!("{error} at {}", path.display()))
                })
            }
        })
    }
}

/// Recognises a socket, since the kernel can be asked whether one of those is still alive.
fn into_stream<S: AsyncRead + AsyncWrite + Send + 'static>(stream: S) -> Stream {
    let mut slot = Some(stream);
    let any: &mut dyn Any = &mut slot;
    let known = any.downcast_mut().and_then(Option::take).map(Stream::Tcp);
    #[cfg(unix)]
    let known = known.or_else(|| any.downcast_mut().and_then(Option::take).map(Stream::Unix));
    known.or(slot.map(Stream::other)).unwrap_or_default()
}
