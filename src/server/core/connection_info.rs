//! What handlers and hooks are told of a connection.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use tokio::time::Instant;

#[cfg(feature = "tls")]
use super::tls_info::TlsInfo;

/// The facts of one connection.
#[derive(Debug)]
pub struct ConnectionInfo {
    id: u64,
    remote_addr: SocketAddr,
    opened: Instant,
    /// On the heap, so that a plain connection does not pay for it.
    handshake: Option<Arc<HandshakeInfo>>,
}

/// What a PROXY header and a TLS handshake have told of a connection.
#[derive(Debug, Default)]
pub(crate) struct HandshakeInfo {
    /// The address that the client connected to, where the socket's own is not it.
    pub(crate) local_addr: Option<SocketAddr>,
    pub(crate) proxy_addr: Option<SocketAddr>,
    /// Whether the program has brought a stream and no address, so that anybody may be at its other end.
    pub(crate) is_anonymous: bool,
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<TlsInfo>,
}

impl ConnectionInfo {
    #[inline]
    pub(crate) fn new(
        id: u64,
        remote_addr: SocketAddr,
        opened: Instant,
        handshake: Option<HandshakeInfo>,
    ) -> Self {
        Self { id, remote_addr, opened, handshake: handshake.map(Arc::new) }
    }

    #[inline]
    pub(crate) fn duplicate(&self) -> Self {
        Self { handshake: self.handshake.clone(), ..*self }
    }

    /// The address that the client connected to, if a PROXY header named it.
    pub(crate) fn local_addr(&self) -> Option<SocketAddr> {
        self.handshake.as_ref()?.local_addr
    }

    /// A number that no other connection of this server has.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The peer's address, or the one that a trusted PROXY header named. It is `0.0.0.0:0` where
    /// there is none, as on a Unix socket.
    pub fn remote_addr(&self) -> SocketAddr {
        self.remote_addr
    }

    /// The peer's own address, if its PROXY header named a client.
    pub fn proxy_addr(&self) -> Option<SocketAddr> {
        self.handshake.as_ref()?.proxy_addr
    }

    /// Whether the peer is on a Unix socket that the server listens on, and speaks for itself.
    pub fn is_unix_socket(&self) -> bool {
        let is_other = |info: &HandshakeInfo| info.is_anonymous || info.proxy_addr.is_some();
        self.remote_addr.ip().is_unspecified() && !self.handshake.as_deref().is_some_and(is_other)
    }

    /// Whether this server encrypts the connection.
    pub fn is_tls(&self) -> bool {
        #[cfg(feature = "tls")]
        return self.tls().is_some();
        #[cfg(not(feature = "tls"))]
        return false;
    }

    /// The facts of the TLS session, if there is one.
    #[cfg(feature = "tls")]
    pub fn tls(&self) -> Option<&TlsInfo> {
        self.handshake.as_ref()?.tls.as_ref()
    }

    /// When the connection was ready for its first request.
    pub fn opened_at(&self) -> std::time::Instant {
        self.opened.into_std()
    }
}

/// A step in a connection's life. See [`Server::on_connection`](crate::server::Server::on_connection).
#[non_exhaustive]
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum ConnectionState {
    /// Accepted and, if it uses TLS, past its handshake.
    New,
    /// A request has arrived.
    Active,
    /// Every request has been answered, and the connection waits for another.
    Idle,
    /// A handler or an ALPN hand-off has taken it over. This is final.
    Hijacked,
    /// Closed. This is final.
    Closed,
}

/// Stands for the address of a peer that has none.
pub(crate) const NO_ADDR: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);

/// An IPv4 client of a dual-stack socket has an IPv4 address, not `::ffff:a.b.c.d`.
pub(crate) fn canonical(mut addr: SocketAddr) -> SocketAddr {
    addr.set_ip(addr.ip().to_canonical());
    addr
}
