//! The HTTP client: pooled, safe to cancel, and free of allocation once it is warm.
//!
//! | To | Use |
//! |---|---|
//! | fetch a URL | [`Client::get`], [`Client::post`] |
//! | reuse a request and a response | [`Client::send`] |
//! | read a long body as it comes | [`Client::send_streaming`] |
//! | write a body while reading the response | [`Client::open`] |
//! | talk to one service at fixed addresses | [`HostClient`] |
//! | send without waiting for earlier responses | [`PipelineClient`] |
//! | spread calls over several services | [`BalancedClient`] |

mod balance;
mod builder;
mod call;
mod connection;
mod decode;
mod destination;
mod dial;
mod error;
mod head;
mod host;
mod intercept;
mod jar;
mod pipeline;
mod pool;
mod redirect;
mod stream;
mod time;
mod upload;

use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use http::Method;

pub use self::balance::{Backend, BalancedClient};
pub use self::builder::ClientBuilder;
use self::builder::Settings;
use self::call::{Call, Delivery};
pub use self::destination::Destination;
use self::destination::Key;
use self::dial::Dialer;
pub use self::dial::Proxy;
pub use self::error::{Error, ErrorKind, Phase};
pub use self::host::HostClient;
use self::host::Upstream;
pub use self::intercept::{Attempt, Intercepted, Interceptor};
pub use self::jar::CookieJar;
pub use self::pipeline::{PipelineBuilder, PipelineClient};
use self::pool::Pool;
pub use self::pool::{PoolSettings, ReuseOrder, Stats};
pub use self::stream::{Download, Exchange, Reply, Upload};
use self::time::Allowance;
use crate::message::{Args, Request, Response, Uri};

/// How many redirects `get` and `post` follow unless they are told otherwise.
const DEFAULT_REDIRECTS: usize = 16;

/// An HTTP/1.1 client with a pool of connections for each origin.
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
/// pool. The server may have received the request, and the `Response` may hold part of an answer.
///
/// # Panics
///
/// Calls panic outside a tokio runtime with I/O and time enabled.
#[derive(Clone)]
pub struct Client {
    shared: Arc<Shared>,
    allowance: Allowance,
    /// `None` leaves the choice to the method that is called.
    max_redirects: Option<usize>,
}

struct Shared {
    settings: Settings,
    dialer: Dialer,
    pool: Arc<Pool>,
    /// Where every request goes, whatever its URL.
    upstream: Option<Upstream>,
}

impl Client {
    /// A client with the default settings. It opens nothing until it is used.
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// Starts from the default settings.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::new()
    }

    /// Fetches `url` into a new response, following up to 16 redirects.
    pub async fn get(&self, url: impl AsRef<[u8]>) -> Result<Response, Error> {
        self.fetch(request_for(url.as_ref())?).await
    }

    /// Posts a copy of `body` to `url`, following up to 16 redirects.
    pub async fn post(
        &self,
        url: impl AsRef<[u8]>,
        content_type: &str,
        body: impl AsRef<[u8]>,
    ) -> Result<Response, Error> {
        let mut request = request_for(url.as_ref())?;
        request.set_method(Method::POST).set_content_type(content_type).set_body(body);
        self.fetch(request).await
    }

    /// Posts `fields` to `url` as a URL-encoded form, following up to 16 redirects.
    pub async fn post_form(&self, url: impl AsRef<[u8]>, fields: &Args) -> Result<Response, Error> {
        let mut request = request_for(url.as_ref())?;
        request.set_method(Method::POST).set_form(fields);
        self.fetch(request).await
    }

    async fn fetch(&self, mut request: Request) -> Result<Response, Error> {
        let mut response = Response::new();
        let redirects = self.max_redirects.unwrap_or(DEFAULT_REDIRECTS);
        let mut call = Call::new(&self.shared, &self.allowance, Delivery::Buffered);
        call.run(&mut request, &mut response, redirects).await?;
        if response.uri().is_none() {
            std::mem::swap(response.uri_slot(), request.uri_mut());
        }
        Ok(response)
    }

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
        let mut call = Call::new(&self.shared, &self.allowance, Delivery::Buffered);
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
        let mut call = Call::new(&self.shared, &self.allowance, Delivery::Streamed);
        call.run(request, response, self.max_redirects.unwrap_or(0)).await?;
        Ok(Download::after(self, call.connection, response))
    }

    /// Starts an exchange in which the caller writes the body, and can read the response
    /// meanwhile. See [`Exchange`].
    ///
    /// Nothing is retried and no redirect is followed.
    pub async fn open(&self, request: &Request) -> Result<Exchange, Error> {
        Exchange::open(self, request).await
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
        Self { allowance: Allowance { timeout, ..self.allowance }, ..self.clone() }
    }

    /// This client, with `deadline` in place of its timeout. Unlike a timeout, it also cuts off a
    /// stream that is making progress.
    #[must_use]
    pub fn with_deadline(&self, deadline: Instant) -> Self {
        let allowance = Allowance { timeout: Duration::MAX, cutoff: Some(deadline.into()) };
        Self { allowance, ..self.clone() }
    }

    /// This client, with another [limit on redirects](ClientBuilder::max_redirects).
    #[must_use]
    pub fn with_max_redirects(&self, max: usize) -> Self {
        Self { max_redirects: Some(max), ..self.clone() }
    }

    /// The pool's gauges and counters.
    pub fn stats(&self) -> Stats {
        self.shared.pool.stats()
    }

    /// Closes every idle connection. Those in use are left alone.
    pub fn close_idle(&self) {
        self.shared.pool.close_idle();
    }

    /// Forgets every resolved name. Open connections stay until they expire or are closed.
    pub fn flush_dns(&self) {
        self.shared.dialer.dns.flush();
    }
}

impl Default for Client {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("timeout", &self.allowance.timeout).finish_non_exhaustive()
    }
}

impl Shared {
    /// The pool that a request for `uri` draws on.
    #[inline]
    fn key<'a>(&'a self, uri: &'a Uri) -> Result<Key<'a>, Error> {
        match &self.upstream {
            None => Key::of(uri),
            Some(upstream) => upstream.key(uri),
        }
    }

    /// The whole URL of `request`, which to a fixed upstream may have only a target.
    fn url_of<'a>(&self, request: &'a Request) -> Cow<'a, Uri> {
        match self.upstream.as_ref().filter(|_| !request.uri().has_destination()) {
            None => Cow::Borrowed(request.uri()),
            Some(upstream) => Cow::Owned(upstream.url_of(request)),
        }
    }

    fn keep_cookies(&self, url: &Uri, response: &Response) {
        if let Some(jar) = &self.settings.jar {
            let fields = response.headers().get_all_bytes("set-cookie");
            fields.for_each(|field| jar.receive(url, field));
        }
    }
}

fn request_for(url: &[u8]) -> Result<Request, Error> {
    let mut request = Request::new();
    request.set_uri(url).map_err(|cause| Error::unparsed(url, cause))?;
    Ok(request)
}

/// No lock here is held while its data is half changed, so a panic under one spoils nothing.
#[inline]
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
