//! What the hooks are told: about a connection, and about a finished request.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use tokio::time::Instant;

use super::error::Error;
#[cfg(feature = "tls")]
use super::tls_info::TlsInfo;
use super::upstream::UpstreamInfo;
use super::values::Values;
use crate::{Request, Response, Trace};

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

/// A request that is over. See [`Server::on_complete`](crate::server::Server::on_complete).
#[derive(Debug)]
pub struct Completion<'a> {
    pub(crate) connection: &'a ConnectionInfo,
    pub(crate) remote_addr: SocketAddr,
    pub(crate) request: Option<&'a Request>,
    pub(crate) response: Option<&'a Response>,
    pub(crate) values: &'a Values,
    pub(crate) received: Option<&'a Request>,
    pub(crate) upstream: Option<&'a UpstreamInfo>,
    pub(crate) status: Option<StatusCode>,
    pub(crate) error: Option<&'a Error>,
    pub(crate) bytes_received: u64,
    pub(crate) bytes_sent: u64,
    pub(crate) duration: Duration,
    pub(crate) whole: bool,
}

impl Completion<'_> {
    /// The connection that carried the request.
    pub fn connection(&self) -> &ConnectionInfo {
        self.connection
    }

    /// The client's address, as [a handler may have corrected it](crate::server::RequestCtx::set_remote_addr).
    pub fn remote_addr(&self) -> SocketAddr {
        self.remote_addr
    }

    /// The request as the handler left it. `None` if its head was refused.
    pub fn request(&self) -> Option<&Request> {
        self.request
    }

    /// The request's head as it arrived, without a body. `None` if it was refused.
    pub fn received_request(&self) -> Option<&Request> {
        self.received
    }

    /// The response whose head was sent. Its body may be gone.
    pub fn response(&self) -> Option<&Response> {
        self.response
    }

    /// The request's [value](crate::server::Values) of type `T`. They are gone for a response that was
    /// [detached](crate::server::RequestCtx::detach), but not for an event stream or a WebSocket.
    pub fn value<T: 'static>(&self) -> Option<&T> {
        self.values.get()
    }

    /// The pattern of the [route](Request::route) that matched.
    pub fn route(&self) -> Option<&str> {
        self.request?.route()
    }

    /// The id that [`Traced`](crate::handlers::Traced) has given the request.
    pub fn request_id(&self) -> Option<&str> {
        self.value().map(Trace::request_id)
    }

    /// Where a [`ReverseProxy`](crate::handlers::ReverseProxy) has sent the request, if one has.
    pub fn upstream(&self) -> Option<&UpstreamInfo> {
        self.upstream
    }

    /// The status of the response. `None` if there was none, because the client left first, the
    /// server was stopped by force, or the connection was hijacked silently.
    pub fn status(&self) -> Option<StatusCode> {
        self.status
    }

    /// The handler's error or panic, the reason for a refusal, or what cut the response short.
    pub fn error(&self) -> Option<&Error> {
        self.error
    }

    /// The bytes of the request's body that were read.
    pub fn bytes_received(&self) -> u64 {
        self.bytes_received
    }

    /// The bytes of the response's body that were handed to the connection, after any filter.
    pub fn bytes_sent(&self) -> u64 {
        self.bytes_sent
    }

    /// The time since the whole head arrived.
    pub fn duration(&self) -> Duration {
        self.duration
    }

    /// Whether the response was handed to the connection up to its end.
    pub fn is_whole(&self) -> bool {
        self.whole
    }
}
