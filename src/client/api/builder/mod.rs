//! A client's settings.

mod connections;
#[cfg(feature = "http2")]
mod http2;
#[cfg(feature = "tls")]
mod tls;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::client::Client;
use super::request::IntoUrl;
use crate::client::attempt::{Backend, Policy};
use crate::client::auth::has_login;
use crate::client::call::Target;
use crate::client::connector::Connector;
use crate::client::destination::Key;
use crate::client::dial::Dialer;
use crate::client::pool::{Origin, Pool};
use crate::client::settings::{ReadSettings, Settings};
use crate::client::{Destination, Error, Interceptor, PoolSettings, Proxy};
use crate::coding::Coding;
use crate::message::{Known, Request};
use crate::transport::LingerLimits;
use crate::wire::encode;

const STALL_TIMEOUT: Duration = Duration::from_secs(30);

type ConfigurePool = Box<dyn Fn(&Destination, &mut PoolSettings) + Send + Sync>;

/// Settings for a [`Client`]. `Duration::MAX` switches any timeout off.
///
/// ```
/// use std::time::Duration;
///
/// let client = zerohttp::Client::builder()
///     .timeout(Duration::from_secs(5))
///     .max_connections_per_origin(32)
///     .user_agent("inventory/2.1")
///     .decompress(true)
///     .build();
/// ```
#[must_use]
pub struct ClientBuilder {
    settings: Settings,
    policy: Policy,
    pool: PoolSettings,
    configure_pool: Option<ConfigurePool>,
    proxy: Proxy,
    dialer: Dialer,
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
}

impl Default for Client {
    fn default() -> Self {
        Self::new()
    }
}

impl ClientBuilder {
    /// The default settings.
    pub fn new() -> Self {
        let builder = Self {
            settings: Settings {
                stall_timeout: STALL_TIMEOUT,
                read: ReadSettings {
                    max_body_size: 64 << 20,
                    linger: LingerLimits {
                        write_timeout: STALL_TIMEOUT,
                        ..LingerLimits::default()
                    },
                    ..ReadSettings::default()
                },
                ..Settings::default()
            },
            policy: Policy { timeout: Duration::from_secs(30), ..Policy::default() },
            pool: PoolSettings::default(),
            configure_pool: None,
            proxy: Proxy::default(),
            dialer: Dialer::default(),
        };
        builder.user_agent(concat!("zerohttp/", env!("CARGO_PKG_VERSION")))
    }

    /// Makes the client.
    pub fn build(self) -> Client {
        Client::to(Target::One(Arc::new(self.into_backend())))
    }

    pub(super) fn into_backend(self) -> Backend {
        let Self { mut settings, policy, pool, configure_pool, proxy, dialer } = self;
        if let Some(name) = settings.default_headers.get_bytes("user-agent") {
            if !name.is_empty() {
                encode::field(&mut settings.user_agent_line, b"User-Agent", name);
            }
            settings.default_headers.remove("user-agent");
        }
        if settings.decompress && !Coding::ALL.is_empty() {
            let names: Vec<_> = Coding::ALL.iter().map(|coding| coding.as_str()).collect();
            let line = &mut settings.accept_encoding_line;
            encode::field(line, b"Accept-Encoding", names.join(", ").as_bytes());
        }
        settings.has_default_login = has_login(&settings.default_headers);
        settings.retries_safe_requests = policy.retry.retries_safe_requests();
        settings.has_extras = settings.decompress
            || settings.propagates_trace
            || settings.has_jar()
            || !settings.default_headers.is_empty();

        let pool = Pool::new(Arc::new(move |destination| {
            let mut settings = pool.clone();
            if let Some(configure) = &configure_pool {
                configure(&destination, &mut settings);
            }
            let proxy = proxy.choose(&destination);
            Origin::new(destination, settings, proxy)
        }));
        let connector = Connector::new(settings, pool, Arc::new(dialer));
        Backend { connector, policy: Arc::new(policy) }
    }
}

/// Time and size.
impl ClientBuilder {
    /// The time for a whole call, 30 s by default: queueing, DNS, connecting, proxy, TLS, retries,
    /// redirects and a body in memory. After it the call fails with a timeout that names the phase.
    ///
    /// While a request's body is streamed the clock stands still, and it starts anew afterwards.
    /// This or any other timeout that passes while the process is stopped or the thread is blocked
    /// is put off by up to a second, so that the call can take what has arrived meanwhile.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.policy.timeout = timeout;
        self
    }

    /// How long a streamed body may make no progress before it fails, 30 s by default. An upload
    /// is held to the [timeout](Self::timeout) if that is shorter.
    pub fn stall_timeout(mut self, timeout: Duration) -> Self {
        self.settings.stall_timeout = timeout;
        self.settings.read.linger.write_timeout = timeout;
        self
    }

    /// How many bytes of an upload a server has to read in each timeout while its window shows
    /// nothing of that, 128 KiB by default.
    ///
    /// A server with a large buffer reads up to 2 MiB without a sign, and over HTTP/2 up to 16 MiB.
    /// So the wait to send more of a streamed body, and then the wait for the head, last one timeout
    /// for each so many bytes that it may still be reading. With `u64::MAX` they last one.
    pub fn min_peer_pace(mut self, bytes: u64) -> Self {
        self.settings.read.linger.rate.pace = bytes.max(1);
        self
    }

    /// The time for one dial, from DNS to the end of the TLS handshake, 10 s by default.
    ///
    /// A dial goes on for this long even if its call has given up, and then joins the pool.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.dialer.timeout = timeout;
        self
    }

    /// Keeps the connection of a call that times out or is dropped once its request has been sent.
    /// A task reads the response and throws it away, and closes the connection only if that takes
    /// longer than `timeout`. By default, and with zero, the connection is closed at once.
    ///
    /// This saves a caller with tight deadlines a new connection for every slow answer. Until the
    /// response has ended, the connection counts towards its origin's limit. It does not apply to
    /// [`open`](Client::open), to a download that is dropped, or to pipelined calls.
    pub fn finish_late_responses(mut self, timeout: Duration) -> Self {
        self.settings.late_response_timeout = timeout;
        self
    }

    /// Whether a request gets `traceparent` and `tracestate` from the [current trace](crate::Trace::current),
    /// unless it has its own. Off by default, since they are of no concern to a stranger's server. A
    /// redirect to another origin gets neither.
    pub fn propagate_trace(mut self, propagate: bool) -> Self {
        self.settings.propagates_trace = propagate;
        self
    }

    /// Whether each response has its [`timings`](crate::Response::timings). Off by default, since
    /// it takes two more readings of the clock. Pipelined responses have none.
    pub fn record_timings(mut self, record: bool) -> Self {
        self.settings.read.record_timings = record;
        self
    }

    /// The most bytes of a response's body that are held in memory, before and after decoding,
    /// 64 MiB by default. A longer one is an error.
    pub fn max_body_size(mut self, bytes: u64) -> Self {
        self.settings.read.max_body_size = bytes;
        self
    }

    /// The most bytes in a response's head, or in its trailers, 32 KiB by default. More is an error.
    pub fn max_head_size(mut self, bytes: usize) -> Self {
        self.settings.read.head_limits.max_size = bytes;
        self
    }

    /// The most fields in a response's head, or in its trailers, 128 by default. More is an error.
    pub fn max_header_fields(mut self, fields: usize) -> Self {
        self.settings.read.head_limits.max_fields = fields;
        self
    }
}

/// Retries and redirects.
impl ClientBuilder {
    /// The most attempts at one request, 2 by default. After the last, its error is returned.
    ///
    /// A request is tried again, at once and on a new connection, only if its connection closed
    /// before any byte of a response, and it is idempotent or had not left at all.
    pub fn max_attempts(mut self, attempts: usize) -> Self {
        self.policy.retry.max_attempts = attempts;
        self
    }

    /// Replaces the rule for which failures are retried. The limit on attempts and the deadline
    /// still hold, and a body that was a reader is never sent twice.
    pub fn retry_if(
        mut self,
        retry: impl Fn(&Request, &Error) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.policy.retry.retry_if = Some(Box::new(retry));
        self
    }

    /// How often a request is repeated after `429 Too Many Requests` or `503 Service Unavailable`;
    /// by default never. These do not count towards [`max_attempts`](Self::max_attempts).
    ///
    /// The call first waits for the [backoff](Self::retry_backoff), and at least for as long as
    /// `Retry-After` says. It returns the response instead if that would pass its deadline, if no
    /// retry is left, or if the body was a reader. After a 503 the request may have been acted on,
    /// so it also has to be idempotent or have an `Idempotency-Key`.
    pub fn max_status_retries(mut self, retries: usize) -> Self {
        self.policy.retry.max_status_retries = retries;
        self
    }

    /// The wait before a [retry by status](Self::max_status_retries). It starts at `first` and
    /// doubles up to `max`, by default from 200 ms to 10 s. Up to half of it is left out at random.
    pub fn retry_backoff(mut self, first: Duration, max: Duration) -> Self {
        self.policy.retry.first_backoff = first;
        self.policy.retry.max_backoff = max;
        self
    }

    /// The most redirects that a call follows; one more is an error. With zero a redirect is
    /// returned like any response. By default `get` and its like follow 16, and `send` none.
    ///
    /// Another origin gets only the fields that are [known to be harmless](Self::keep_header_on_redirect).
    pub fn max_redirects(mut self, max: usize) -> Self {
        self.policy.max_redirects = Some(max);
        self
    }

    /// Lets the field `name` follow a redirect to any origin.
    ///
    /// By default only standard fields that hold no secret do: `User-Agent`, `Accept` and its like,
    /// ranges, conditions, those about caching, and those that describe the body. The rule is the
    /// same for a request's own fields, default ones, and those that an interceptor sets.
    pub fn keep_header_on_redirect(mut self, name: &str) -> Self {
        self.settings.harmless_fields.add(name);
        self
    }

    /// Whether a POST stays a POST after a 301 or 302. By default it becomes a GET without a body,
    /// as in a browser.
    pub fn keep_post_on_redirect(mut self, keep: bool) -> Self {
        self.policy.keep_post_on_redirect = keep;
        self
    }

    /// Puts `interceptor` around every attempt, inside the earlier ones. So the last to be added
    /// sees the request last and the response first, which is the place for one that signs.
    pub fn add_interceptor(mut self, interceptor: impl Interceptor) -> Self {
        self.policy.interceptors.push(Box::new(interceptor));
        self
    }
}

/// What is sent, and what is made of the response.
impl ClientBuilder {
    /// What [`get`](Client::get) and its like put before a URL that has no scheme. Under
    /// `https://example.com/v1`, both `users` and `/users` are `https://example.com/v1/users`.
    ///
    /// A whole URL is used as it is, and so is the URL of a [`Request`].
    ///
    /// # Errors
    ///
    /// Unless it is an `http` or `https` URL without a query.
    pub fn base_url(mut self, url: impl IntoUrl) -> Result<Self, Error> {
        let url = url.complete(None)?;
        Key::of(&url)?;
        if url.raw_query().is_some() {
            return Err(Error::invalid_url("a base URL cannot have a query").named(url.host()));
        }
        self.policy.base_url = Some(Arc::new(url));
        Ok(self)
    }

    /// The `User-Agent` of requests that have none; by default `zerohttp/` and the version. With an
    /// empty name none is added.
    pub fn user_agent(self, name: &str) -> Self {
        self.default_header("User-Agent", name)
    }

    /// A field for every request that lacks it, whichever host its URL names. It follows a redirect
    /// to another origin only if it is [harmless](Self::keep_header_on_redirect).
    ///
    /// If the field is [refused](crate::Headers#refused-fields), every call fails. `Host`,
    /// `Content-Length` and `Transfer-Encoding` are the client's own business, and are ignored.
    pub fn default_header(mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        if !Known::of(name.as_ref()).has(Known::FRAMING | Known::HOST) {
            self.settings.default_headers.set(name, value);
        }
        self
    }

    /// Whether to send `Accept-Encoding` and decode the response. Off by default.
    ///
    /// A decoded response has no `Content-Encoding` or `Content-Length`. A partial one is left as
    /// it came, and so is one in a coding that this build lacks or in more than three.
    pub fn decompress(mut self, decompress: bool) -> Self {
        self.settings.decompress = decompress;
        self
    }

    /// Keeps the cookies that servers set in `jar`, and sends them back. By default none are kept.
    /// Needs the feature `cookie-jar`.
    #[cfg(feature = "cookie-jar")]
    pub fn cookie_jar(mut self, jar: crate::client::CookieJar) -> Self {
        self.settings.jar = Some(jar);
        self
    }

    /// Whether a request's own `Host` field wins over the host in its URL. Off by default, so
    /// that a request which is sent on names its new host.
    pub fn use_host_header(mut self, use_it: bool) -> Self {
        self.settings.use_host_header = use_it;
        self
    }

    /// Whether a request's fields are sent exactly as they are set, with none added, moved or left
    /// out. Off by default. The request must then have its own `Host`, and is refused unless its
    /// own `Content-Length` or `Transfer-Encoding` fits its body.
    pub fn verbatim_headers(mut self, verbatim: bool) -> Self {
        self.settings.verbatim_headers = verbatim;
        self
    }

    /// Whether a body that only the close of its TLS connection ends counts as whole without a
    /// `close_notify`. Off by default, because anybody on the path could cut it short.
    pub fn accept_missing_close_notify(mut self, accept: bool) -> Self {
        self.settings.read.accept_missing_close_notify = accept;
        self
    }
}

impl Default for ClientBuilder {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder")
            .field("timeout", &self.policy.timeout)
            .field("pool", &self.pool)
            .field("proxy", &self.proxy)
            .finish_non_exhaustive()
    }
}
