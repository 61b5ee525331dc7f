//! The HTTP client: pooled, safe to cancel, and free of allocation once it is warm.
//!
//! | To | Use |
//! |---|---|
//! | make a call in one expression | [`Client::get`] and its like, which give a [`RequestBuilder`] |
//! | reuse a request and a response | [`Client::send`] |
//! | read a long body as it comes | [`Client::send_streaming`] |
//! | write a body while reading the response | [`Client::open`] |
//! | talk to one service at fixed addresses | [`HostClient`] |
//! | send without waiting for earlier responses | [`PipelineClient`] |
//! | spread calls over several services, and fail over | [`BalancedClient`] |
//! | log in by NTLM or Negotiate | [`LoginSession`] |
//! | call without a runtime (feature `blocking`) | `blocking::Client` |

mod balance;
#[cfg(feature = "blocking")]
pub mod blocking;
mod builder;
mod call;
mod connector;
mod destination;
mod dial;
mod error;
mod exchange;
mod fixed;
mod host;
#[cfg(feature = "cookie-jar")]
mod jar;
mod leased;
mod login;
mod pipeline;
mod pool;
mod replay;
mod request;
mod settings;
mod stream;
mod time;
#[cfg(feature = "tls")]
mod tls_errors;
#[cfg(feature = "websocket")]
mod websocket;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use self::balance::BalancedClient;
pub use self::builder::ClientBuilder;
pub use self::call::{Attempt, Intercepted, Interceptor};
use self::call::{Call, Policy};
pub(crate) use self::call::{resend_pause, retry_pause};
use self::connector::Connector;
pub use self::destination::Destination;
pub(crate) use self::destination::address_to_url;
pub use self::dial::{Proxy, is_public_address};
pub use self::error::{Error, ErrorKind, Phase};
use self::exchange::Delivery;
pub(crate) use self::exchange::head::{is_grpc, write_basic_value};
pub use self::host::HostClient;
#[cfg(feature = "cookie-jar")]
pub use self::jar::CookieJar;
pub use self::login::LoginSession;
pub(crate) use self::login::has_login;
pub use self::pipeline::{PipelineBuilder, PipelineClient};
pub use self::pool::{PoolSettings, ReuseOrder, Stats};
pub(crate) use self::replay::Replay;
pub use self::request::{IntoUrl, RequestBuilder};
pub use self::stream::{Download, Exchange, Reply, Upload};
use self::time::TimeLimit;
pub use crate::message::Timings;
use crate::message::{Request, Response, Uri};

/// An HTTP client with a pool of connections for each origin.
///
/// ```no_run
/// use zerohttp::{Client, Request, Response};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # fn consume(_: zerohttp::StatusCode, _: Option<&str>, _: &[u8]) {}
/// let client = Client::new();
/// let page = client.get("https://example.com/").await?; // a fresh Response
///
/// let (mut request, mut response) = (Request::new(), Response::new());
/// request.set_uri("http://127.0.0.1:8080/?name=loop")?;
/// loop {
///     client.send(&mut request, &mut response).await?; // allocates nothing once warm
///     consume(response.status(), response.headers().get("etag"), response.body());
/// }
/// # }
/// ```
///
/// Clones share the pool. One client can serve any number of threads and runtimes, the workers of
/// a server included, and its futures are `Send`. A status such as 404 or 500 is a response, not
/// an error.
///
/// # Cancel safety
///
/// Dropping a call's future closes the connection that it was using and frees its place in the
/// pool, unless the client [finishes late responses](ClientBuilder::finish_late_responses). The
/// server may have received the request, and the `Response` may hold part of an answer.
///
/// # Panics
///
/// Calls panic outside a tokio runtime with I/O and time enabled.
#[derive(Clone)]
pub struct Client {
    shared: Arc<Shared>,
    limit: TimeLimit,
    /// `None` leaves the choice to the method that is called.
    max_redirects: Option<usize>,
}

struct Shared {
    connector: Arc<Connector>,
    policy: Policy,
    base_url: Option<Uri>,
}

impl Client {
    /// Sends `request` and reads the whole answer into `response`.
    ///
    /// Over plain TCP this allocates nothing, once there is a pooled connection and `response` has
    /// held an answer of this size. Redirects are followed only if the client was
    /// [told to](Self::with_max_redirects). The request is left as it was, except that a body
    /// which is a reader is used up.
    ///
    /// A response that comes before the body has been sent is returned, and unless it is a
    /// success it ends the upload.
    ///
    /// # Errors
    ///
    /// After an error `response` is empty. A body that is cut short is always an error.
    pub async fn send(&self, request: &mut Request, response: &mut Response) -> Result<(), Error> {
        let mut call = self.call(&self.limit, Delivery::Buffered);
        call.run(request, response, self.max_redirects.unwrap_or(0)).await
    }

    /// Like [`send`](Self::send), but `response` gets only the head. The body is left to the
    /// [`Download`], which also yields the connection after a `101 Switching Protocols`.
    ///
    /// The deadline ends with the head. The body has no limit on its size, and fails if it makes
    /// no progress for the [stall timeout](ClientBuilder::stall_timeout).
    pub async fn send_streaming(
        &self,
        request: &mut Request,
        response: &mut Response,
    ) -> Result<Download, Error> {
        let mut call = self.call(&self.limit, Delivery::Streamed);
        call.run(request, response, self.max_redirects.unwrap_or(0)).await?;
        Ok(Download::after(self.connector(), self.limit, call.take_lease(), response))
    }

    /// Starts an exchange in which the caller writes the body, and can read the response
    /// meanwhile. See [`Exchange`].
    ///
    /// No redirect is followed, and nothing is retried but a request that an HTTP/2 server says it
    /// has not acted on.
    pub async fn open(&self, request: &Request) -> Result<Exchange, Error> {
        Exchange::open(self.connector(), self.limit, request, true).await
    }

    /// Like [`open`](Self::open), for a caller that keeps the body and sends it again by itself.
    pub(crate) async fn open_once(&self, request: &Request) -> Result<Exchange, Error> {
        Exchange::open(self.connector(), self.limit, request, false).await
    }

    /// This client, with another [timeout](ClientBuilder::timeout) for each call. The pool is
    /// shared, and nothing is allocated.
    ///
    /// ```no_run
    /// # async fn example(client: zerohttp::Client) -> Result<(), zerohttp::client::Error> {
    /// let second = std::time::Duration::from_secs(1);
    /// let page = client.with_timeout(second).get("http://example.com/").await?;
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { limit: self.limit.with_timeout(timeout), ..self.clone() }
    }

    /// This client, with `deadline` in place of its timeout. Unlike a timeout, it also cuts off a
    /// stream that is making progress.
    #[must_use]
    pub fn with_deadline(&self, deadline: Instant) -> Self {
        let limit = TimeLimit { timeout: Duration::MAX, cutoff: Some(deadline.into()) };
        Self { limit, ..self.clone() }
    }

    /// This client, with another [limit on redirects](ClientBuilder::max_redirects).
    #[must_use]
    pub fn with_max_redirects(&self, max: usize) -> Self {
        Self { max_redirects: Some(max), ..self.clone() }
    }

    /// This client as a gateway uses it: with `timeout`, and following no redirect.
    pub(crate) fn for_gateway(&self, timeout: Duration) -> Self {
        Self { max_redirects: Some(0), ..self.with_timeout(timeout) }
    }

    /// Whether it sends an idempotent request again if the connection turns out closed.
    pub(crate) fn retries(&self) -> bool {
        self.connector().settings.retries_safe_requests
    }

    /// Whether HTTP/2 is turned on.
    fn offers_http2(&self) -> bool {
        #[cfg(feature = "http2")]
        return self.connector().settings.http2.is_enabled;
        #[cfg(not(feature = "http2"))]
        false
    }

    /// The pool's gauges and counters.
    pub fn stats(&self) -> Stats {
        self.connector().stats()
    }

    /// Closes every idle connection. Those in use are left alone.
    pub fn close_idle(&self) {
        self.connector().pool.close_idle();
    }

    /// Forgets every resolved name. Open connections stay until they expire or are closed.
    pub fn flush_dns(&self) {
        self.connector().dialer.dns.flush();
    }

    #[inline]
    fn connector(&self) -> &Arc<Connector> {
        &self.shared.connector
    }

    fn base_url(&self) -> Option<&Uri> {
        self.shared.base_url.as_ref()
    }

    #[inline]
    fn call<'a>(&'a self, limit: &'a TimeLimit, delivery: Delivery) -> Call<'a> {
        Call::new(self.connector(), &self.shared.policy, limit, delivery)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("timeout", &self.limit.timeout).finish_non_exhaustive()
    }
}
