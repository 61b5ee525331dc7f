//! What the completion hook is told of a finished request.

use std::net::SocketAddr;
use std::time::Duration;

use http::StatusCode;

use super::connection_info::ConnectionInfo;
use super::error::Error;
use super::upstream::UpstreamInfo;
use super::values::Values;
use crate::{Request, Response, Trace};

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
