//! The one client, whose calls go to each URL's host, to a fixed one, or to a set of upstreams.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::client::attempt::Backend;
use crate::client::balance::Failover;
use crate::client::call::{Call, Limits, Target, WholeRequest, probe};
use crate::client::exchange::BodyMode;
use crate::client::{Download, Error, Exchange, Stats, UpstreamLog};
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
/// A [`HostClient`](super::HostClient) and a [`BalancedClient`](super::BalancedClient) are clients of
/// this type whose calls go to fixed upstreams.
///
/// # Cancel safety
///
/// Dropping a call's future closes the connection that it was using and frees its place in the
/// pool, unless the client [finishes late responses](super::ClientBuilder::finish_late_responses). The
/// server may have received the request, and the `Response` may hold part of an answer.
///
/// # Panics
///
/// Calls panic outside a tokio runtime with I/O and time enabled.
#[derive(Clone)]
pub struct Client {
    pub(super) target: Target,
    pub(super) limits: Limits,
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
        let mut call = self.start(request).inspect_err(|_| response.reset())?;
        call.run(&mut WholeRequest::new(request, response, BodyMode::Buffered)).await?;
        call.succeed(request, response);
        Ok(())
    }

    /// Like [`send`](Self::send), but `response` gets only the head. The body is left to the
    /// [`Download`], which also yields the connection after a `101 Switching Protocols`.
    ///
    /// The deadline ends with the head. The body has no limit on its size, and fails if it makes
    /// no progress for the [stall timeout](super::ClientBuilder::stall_timeout).
    pub async fn send_streaming(
        &self,
        request: &mut Request,
        response: &mut Response,
    ) -> Result<Download, Error> {
        let mut call = self.start(request).inspect_err(|_| response.reset())?;
        let lease = call.run(&mut WholeRequest::new(request, response, BodyMode::Streamed)).await?;
        Ok(Download::after(call, lease, request, response))
    }

    /// Starts an exchange in which the caller writes the body, and can read the response
    /// meanwhile. See [`Exchange`].
    ///
    /// No redirect is followed. Once the request has left, it is sent again only if an HTTP/2 server says
    /// that it has not acted on it.
    pub async fn open(&self, request: &Request) -> Result<Exchange, Error> {
        Exchange::open(self.start(request)?, request, None).await
    }

    /// Like [`open`](Self::open), but keeps up to `max_size` bytes of the body until the response begins.
    /// While it has them all, the request is retried and fails over by the rules of [`send`](Self::send),
    /// and the caller goes on writing as if nothing had happened. No status is retried, and an interim response
    /// does not count as an answer.
    ///
    /// ```no_run
    /// # use zerohttp::{Client, Request, Response};
    /// # async fn example(store: Client, put: Request) -> Result<(), zerohttp::client::Error> {
    /// let mut exchange = store.open_with_replay(&put, 64 * 1024).await?;
    /// exchange.upload().write_all("one line\n").await?;
    /// exchange.response(&mut Response::new()).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// More than 144 KiB are kept only while half of the memory budget is free: that of the server whose
    /// handler makes the call, or else, with the feature `http2`, the client's own. A request that is sent
    /// again with part of its body loses its `Expect`.
    pub async fn open_with_replay(
        &self,
        request: &Request,
        max_size: usize,
    ) -> Result<Exchange, Error> {
        Exchange::open(self.start(request)?, request, Some(max_size)).await
    }

    /// This client, with another [timeout](super::ClientBuilder::timeout) for each call. The pool is
    /// shared, and nothing is allocated. In a set of upstreams, each that a call tries has this long.
    ///
    /// ```no_run
    /// # async fn example(client: zerohttp::Client) -> Result<(), zerohttp::client::Error> {
    /// let second = std::time::Duration::from_secs(1);
    /// let page = client.with_timeout(second).get("http://example.com/").await?;
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        self.with_limits(Limits { timeout: Some(timeout), ..self.limits })
    }

    /// This client, with `deadline` in place of its timeout. Unlike a timeout, it also cuts off a
    /// stream that is making progress, and it covers all upstreams that a call tries.
    #[must_use]
    pub fn with_deadline(&self, deadline: Instant) -> Self {
        let cutoff = Some(deadline.into());
        self.with_limits(Limits { timeout: Some(Duration::MAX), cutoff, ..self.limits })
    }

    /// This client, with another [limit on redirects](super::ClientBuilder::max_redirects).
    #[must_use]
    pub fn with_max_redirects(&self, max: usize) -> Self {
        self.with_limits(Limits { max_redirects: Some(max), ..self.limits })
    }

    /// This client, with the upstreams that its calls try listed in `log`. Nothing is allocated.
    #[must_use]
    pub fn with_upstream_log(&self, log: &UpstreamLog) -> Self {
        let mut client = self.clone();
        if let Target::Set(_, own) = &mut client.target {
            *own = Some(log.clone());
        }
        client
    }

    /// Whether HTTP/2 is turned on, for any of its upstreams if it has a set.
    pub fn offers_http2(&self) -> bool {
        let mut offers = false;
        self.for_each_backend(|backend| offers |= backend.connector.settings.offers_http2());
        offers
    }

    /// The pool's gauges and counters. For a set they are summed over its present upstreams.
    pub fn stats(&self) -> Stats {
        let mut stats = Stats::default();
        self.for_each_backend(|backend| backend.connector.add_to(&mut stats));
        stats
    }

    /// Closes every idle connection. Those in use are left alone.
    pub fn close_idle(&self) {
        self.for_each_backend(|backend| backend.connector.pool.close_idle());
    }

    /// Forgets every resolved name. Open connections stay until they expire or are closed.
    pub fn flush_dns(&self) {
        self.for_each_backend(|backend| backend.connector.dialer.dns.flush());
    }

    pub(super) fn to(target: Target) -> Self {
        Self { target, limits: Limits::default() }
    }

    pub(super) fn with_limits(&self, limits: Limits) -> Self {
        Self { target: self.target.clone(), limits }
    }

    /// A URL is completed before an upstream is chosen for it, so a set goes by its first.
    pub(super) fn base_url(&self) -> Option<Arc<Uri>> {
        match &self.target {
            Target::One(backend) => backend.policy.base_url.clone(),
            Target::Set(balancer, _) => {
                balancer.members.read().first()?.upstream.backend.policy.base_url.clone()
            }
        }
    }

    /// Begins a call. That fails only for a set that has no upstream.
    #[inline]
    fn start(&self, request: &Request) -> Result<Call<'_>, Error> {
        match &self.target {
            Target::One(backend) => Ok(Call::direct(backend, self.limits)),
            Target::Set(balancer, log) => {
                probe::ensure_running(balancer);
                let failover = Failover::start(balancer, log.as_ref(), request)?;
                Ok(Call::balanced(failover, self.limits))
            }
        }
    }

    fn for_each_backend(&self, mut visit: impl FnMut(&Backend)) {
        match &self.target {
            Target::One(backend) => visit(backend),
            Target::Set(balancer, _) => {
                for member in balancer.members.read().iter() {
                    visit(&member.upstream.backend);
                }
            }
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Client");
        match &self.target {
            Target::One(backend) => {
                fields.field("timeout", &self.limits.time(&backend.policy).timeout)
            }
            Target::Set(balancer, _) => fields.field("upstreams", &balancer.members.read().len()),
        };
        fields.finish_non_exhaustive()
    }
}
