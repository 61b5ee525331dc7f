//! [`ReverseProxy`], and the types of its hooks.

mod download;
mod exchange;
mod forwarded;
mod hooks;
mod login;
mod request;
mod reserved;
mod response;
mod rewrite;
mod settings;
mod upload;
mod upstreams;
mod visitor;

use std::fmt;
use std::time::Duration;

use self::exchange::Proxied;
pub use self::hooks::{Chain, Hook, NoHook, Verdict};
use self::settings::{HostField, Settings};
use crate::client::{self, BalancedClient, Client, ClientBuilder, UpstreamLog};
use crate::{Handler, Request, RequestCtx, Response, Result};

/// The most room that the upstream's messages keep in a context, for each of their parts.
const MAX_KEPT: usize = 32 * 1024;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// Passes each request on to an upstream server, and its response back.
///
/// ```no_run
/// use zerohttp::{Result, Server, handlers::ReverseProxy};
///
/// fn main() -> Result {
///     Ok(Server::new(ReverseProxy::new("http://127.0.0.1:9000")?).serve("127.0.0.1:8080")?)
/// }
/// ```
///
/// Bodies stream in both directions at once, with their trailers. Interim responses, upgrades, event
/// streams and gRPC pass, between HTTP/1.1 and HTTP/2 in any pairing. The server's
/// [`max_body_size`](crate::Server::max_body_size) applies to uploads.
///
/// The upstream gets the path [that a router saw](crate::Uri::remove_dot_segments). `Forwarded` and
/// `X-Forwarded-For`, `-Host` and `-Proto` say who asked. A visitor's own are dropped, unless
/// [`TrustedProxies`](super::TrustedProxies) vouches for them. The request in the context is not edited.
///
/// An upstream that fails gives 502, one that stays silent 504, and having none to ask 503. The cause
/// is in the error, and so in the log. If the visitor leaves, the call is cancelled.
///
/// Clones share the upstreams.
#[derive(Clone)]
#[must_use = "a proxy does nothing until it is served"]
pub struct ReverseProxy<Q = NoHook, R = NoHook> {
    upstreams: Client,
    settings: Settings,
    on_request: Q,
    on_response: R,
}

/// Upstreams.
impl ReverseProxy {
    /// A proxy to the server at `url`. A path in that becomes the [prefix](Self::add_prefix), and a
    /// user and a password are sent to it unless the visitor has an `Authorization` of its own.
    ///
    /// With the feature `http2`, the scheme `h2` is `https` with HTTP/2 on offer, and `h2c` is
    /// HTTP/2 without TLS.
    ///
    /// # Errors
    ///
    /// If `url` is malformed, or has another scheme or a query.
    pub fn new(url: &str) -> Result<Self, client::Error> {
        let (backend, path) = upstreams::from_url(url)?;
        Ok(Self::over(backend).add_prefix(&path))
    }

    /// A proxy to a set of upstreams, or to one `HostClient`.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use zerohttp::handlers::ReverseProxy;
    /// let pool = ReverseProxy::upstreams(["10.0.0.1:8080", "10.0.0.2:8080"])?;
    /// let proxy = ReverseProxy::over(pool.probe("/health", Duration::from_secs(5))?);
    /// # Ok::<(), zerohttp::client::Error>(())
    /// ```
    ///
    /// It fails over as [`BalancedClient`] does, as long as it can [send the body
    /// again](Self::max_replay_size). Its own timeouts replace the clients' `timeout` and
    /// `stall_timeout`, and it follows no redirect.
    pub fn over(upstreams: impl Into<BalancedClient>) -> Self {
        let upstreams = upstreams.into().with_max_redirects(0).with_timeout(DEFAULT_TIMEOUT);
        Self { upstreams, settings: Settings::default(), on_request: NoHook, on_response: NoHook }
    }

    /// A set with a [client](Self::client_builder) for each of `addresses`. Each is `host:port`, or a URL as for
    /// [`new`](Self::new) that has no path.
    ///
    /// # Errors
    ///
    /// If an address is malformed, or has a path or a query.
    pub fn upstreams(
        addresses: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<BalancedClient, client::Error> {
        upstreams::from_addresses(addresses)
    }

    /// The settings of the clients that this type makes, as a start for your own. They have no limit on
    /// connections, or a few long streams would make all other requests queue.
    pub fn client_builder() -> ClientBuilder {
        upstreams::client()
    }
}

/// What the upstream is sent.
impl<Q, R> ReverseProxy<Q, R> {
    /// Whether the visitor's `Host` is sent. By default it is the upstream's own address.
    pub fn keep_host(mut self, keep: bool) -> Self {
        self.settings.host = if keep { HostField::Visitor } else { HostField::Upstream };
        self
    }

    /// Sends `host` as `Host`.
    ///
    /// # Panics
    ///
    /// If `host` is not a host with perhaps a port.
    #[track_caller]
    pub fn host(mut self, host: &str) -> Self {
        assert!(super::hosts::is_host(host), "`{host}` cannot be sent as `Host`");
        self.settings.host = HostField::Fixed(host.into());
        self
    }

    /// Whether the prefix at which a router has [nested](super::Router::nest) this handler is left out,
    /// and named in `X-Forwarded-Prefix`. Off by default.
    pub fn strip_prefix(mut self, strip: bool) -> Self {
        self.settings.strips_prefix = strip;
        self
    }

    /// Puts `prefix`, which is percent-encoded already, before every path. No path can climb out of it.
    /// It replaces an earlier prefix, such as the path that [`new`](Self::new) was given.
    pub fn add_prefix(mut self, prefix: &str) -> Self {
        self.settings.set_prefix(prefix);
        self
    }

    /// Whether a path with an [encoded slash](crate::Uri::has_encoded_slash) passes, as GitLab and npm
    /// need. By default it gets 400, since an upstream that splits there would see another path than
    /// middleware did.
    ///
    /// One that would then belong to another route of a [`Router`](super::Router) still gets 400, and so
    /// does one in which such a server would find a dot segment, as in `/..%2Fa`.
    pub fn pass_encoded_slashes(mut self, pass: bool) -> Self {
        self.settings.passes_encoded_slashes = pass;
        self
    }

    /// The most bytes of a streamed body that are kept until the response begins, so that the request
    /// can still go to another upstream. Default: 64 KiB. A longer one is not sent twice, unless an
    /// HTTP/2 upstream refuses it unread. More than 144 KiB are kept only while half of the
    /// [memory budget](crate::Server::memory_budget) is free.
    pub fn max_replay_size(mut self, bytes: usize) -> Self {
        self.settings.max_replay_size = bytes;
        self
    }
}

/// What the visitor is sent.
impl<Q, R> ReverseProxy<Q, R> {
    /// Whether `Location` is left alone, unless a [rule](Self::rewrite_location) covers it. By default, one
    /// that points into the upstream is made to point at the same place through this proxy.
    pub fn keep_location(mut self, keep: bool) -> Self {
        self.settings.rewrites.keeps_location = keep;
        self
    }

    /// Replaces the start `from` of a `Location` with `to`. The first rule that fits applies.
    pub fn rewrite_location(mut self, from: &str, to: &str) -> Self {
        self.settings.rewrites.locations.push((from.into(), to.into()));
        self
    }

    /// Replaces a cookie's `Domain`, if it is `from`, with `to`. An empty `to` removes it, which ties the
    /// cookie to the host that the visitor asked for.
    pub fn rewrite_cookie_domain(mut self, from: &str, to: &str) -> Self {
        self.settings.rewrites.cookie_domains.push((from.into(), to.into()));
        self
    }

    /// Moves a cookie whose `Path` is `from`, or below that, to `to`.
    pub fn rewrite_cookie_path(mut self, from: &str, to: &str) -> Self {
        self.settings.rewrites.cookie_paths.push((from.into(), to.into()));
        self
    }
}

/// Timeouts. `Duration::MAX` turns one off.
impl<Q, R> ReverseProxy<Q, R> {
    /// How long an upstream has for the head of its response, connecting included. While a body is
    /// streamed to it, the time does not run. Default: 30 s. Then the visitor gets 504.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.upstreams = self.upstreams.with_timeout(timeout);
        self
    }

    /// How long an upstream may take nothing of an upload, or send nothing of a body whose length it has
    /// declared. It also holds for a tunnel that one side does not read.
    /// Default: 30 s. Then both sides are cut off.
    pub fn stall_timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeouts.stall = timeout;
        self
    }

    /// How long nothing may pass on a tunnel, a gRPC call, or a response of no declared length, such as
    /// an event stream. Default: 1 hour. Then both sides are cut off.
    ///
    /// For a gRPC call, from a visitor on HTTP/2 to upstreams with HTTP/2, it also replaces the other
    /// timeouts, and the server's [`read_timeout`](crate::Server::read_timeout).
    pub fn quiet_timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeouts.quiet = timeout;
        self
    }

    /// How long an upstream has to answer `Expect: 100-continue`. Default: 1 s. Then the visitor is asked
    /// for its body anyway, since some servers never answer.
    ///
    /// It is also how long a GET, HEAD, DELETE or OPTIONS over HTTP/2 that has not ended with its head
    /// has to show whether it has a body. Then it is sent on as if it had.
    pub fn continue_timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeouts.expect = timeout;
        self
    }

    /// How long the upstream may be silent once the visitor has closed its side. Default: 1 s. Then the
    /// call is cancelled.
    ///
    /// A visitor that has gone looks like one that has only finished sending, until it is written to.
    /// A reset cancels the call at once.
    pub fn half_close_timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeouts.half_close = timeout;
        self
    }
}

/// Hooks. Each gets the context, with the visitor's request, and the upstream's message. Those of one kind
/// run in the order in which they were added, until one answers or fails.
impl<Q, R> ReverseProxy<Q, R> {
    /// Lets `hook` edit the request just before it leaves, or answer in the upstream's place.
    ///
    /// ```
    /// use zerohttp::StatusCode;
    /// use zerohttp::handlers::proxy::{ReverseProxy, Verdict};
    ///
    /// let proxy = ReverseProxy::new("http://127.0.0.1:9000")?.on_request(async |ctx, request| {
    ///     let Some(user) = ctx.request.cookie("user") else {
    ///         ctx.response.redirect(StatusCode::SEE_OTHER, "/login");
    ///         return Ok(Verdict::Answered);
    ///     };
    ///     request.set_header("X-User", user);
    ///     Ok(Verdict::Pass)
    /// });
    /// # Ok::<(), zerohttp::client::Error>(())
    /// ```
    ///
    /// The body is not in `request`, but in the [context](RequestCtx::read_body).
    /// It follows, unless the hook sets another. The visitor's `Content-Encoding` is then dropped.
    pub fn on_request<F>(self, hook: F) -> ReverseProxy<Chain<Q, F>, R>
    where
        F: AsyncFn(&mut RequestCtx, &mut Request) -> Result<Verdict> + 'static,
    {
        let Self { upstreams, settings, on_request, on_response } = self;
        ReverseProxy { upstreams, settings, on_request: Chain(on_request, hook), on_response }
    }

    /// Lets `hook` edit the head of the upstream's response before it returns, or answer in its place.
    ///
    /// The body is not in `response`: middleware can [read it](RequestCtx::read_response_body). It follows,
    /// unless the hook sets another. `Content-Encoding`, `Content-Range` and `ETag` are then dropped.
    pub fn on_response<F>(self, hook: F) -> ReverseProxy<Q, Chain<R, F>>
    where
        F: AsyncFn(&mut RequestCtx, &mut Response) -> Result<Verdict> + 'static,
    {
        let Self { upstreams, settings, on_request, on_response } = self;
        ReverseProxy { upstreams, settings, on_request, on_response: Chain(on_response, hook) }
    }
}

/// The upstream's side of an exchange, which a context keeps for the next.
#[derive(Default)]
struct Messages {
    request: Request,
    response: Response,
    log: UpstreamLog,
}

impl<Q: Hook<Request>, R: Hook<Response>> Handler for ReverseProxy<Q, R> {
    async fn handle(&self, ctx: &mut RequestCtx) -> Result {
        let mut messages = ctx.take_reusable::<Messages>();
        let Messages { request, response, log } = &mut *messages;
        // The note is taken only if there is a hook to hear of it.
        let mut is_observed = false;
        ctx.note_upstream(|_| is_observed = true);
        let log = is_observed.then_some(&*log);
        let result = async {
            request::prepare(&self.settings, ctx, request)?;
            if self.on_request.call(ctx, request).await? == Verdict::Answered {
                return Ok(());
            }
            let proxied =
                Proxied::new(&self.upstreams, log, &self.settings, &self.on_response, &ctx.request);
            proxied.run(ctx, request, response).await
        }
        .await;
        // The upload, too, may have led the call to an upstream since the log was last read.
        visitor::note_attempts(ctx, log);
        ctx.note_upstream(|upstream| upstream.note_end());
        request.reset_and_shrink(MAX_KEPT);
        response.reset_and_shrink(MAX_KEPT);
        ctx.keep_reusable(messages);
        result
    }
}

impl<Q, R> fmt::Debug for ReverseProxy<Q, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReverseProxy").field("upstreams", &self.upstreams).finish_non_exhaustive()
    }
}
