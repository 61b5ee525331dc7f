//! Layers that give a handler settings of its own: [`Timeout`], [`BodyLimit`] and [`MapErrors`].

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::server::{ErrorMapper, timeout};
use crate::{
    Error, Handler, Layer, Next, ProtocolError, Request, RequestCtx, Response, Result, StatusCode,
};

/// Cancels a handler that takes too long, and fails with 503 in its place.
///
/// ```
/// use std::time::Duration;
/// use zerohttp::{RequestCtx, StatusCode, handlers::Timeout};
///
/// async fn report(ctx: &mut RequestCtx) { /* asks a slow database */ }
///
/// let handler = Timeout::new(report, Duration::from_secs(5))
///     .status(StatusCode::GATEWAY_TIMEOUT)
///     .message("the database did not answer");
/// ```
///
/// The handler's future is dropped where it is waiting, so one that blocks its thread cannot be
/// stopped. The time includes reading the request's body and whatever the handler streams. A
/// response that has begun is cut, so that it cannot pass for a whole one. What is sent after the
/// handler has returned, such as a file, a proxied body or a detached response, is not timed.
///
/// If the limit passes while the process is stopped or the thread is blocked, the handler gets up
/// to a second more, so that it can take what has arrived meanwhile.
#[derive(Clone, Debug)]
pub struct Timeout<H = ()> {
    inner: H,
    limit: Duration,
    status: StatusCode,
    message: Cow<'static, str>,
}

impl Timeout {
    /// Like [`new`](Self::new), as a [layer](super::Router::layer).
    pub fn layer(limit: Duration) -> Self {
        Self::new((), limit)
    }
}

impl<H> Timeout<H> {
    /// Gives `handler` the time `limit` for each request. `Duration::MAX` means no limit, and zero
    /// lets it finish only if what it waits for is there already.
    pub fn new(handler: H, limit: Duration) -> Self {
        let message = "the request took too long".into();
        Self { inner: handler, limit, status: StatusCode::SERVICE_UNAVAILABLE, message }
    }

    /// The status at the limit. Default: 503.
    #[must_use]
    pub fn status(mut self, status: StatusCode) -> Self {
        self.status = status;
        self
    }

    /// The text that is sent at the limit. Default: `the request took too long`.
    #[must_use]
    pub fn message(mut self, message: impl Into<Cow<'static, str>>) -> Self {
        self.message = message.into();
        self
    }

    async fn run(&self, ctx: &mut RequestCtx, next: Next<'_>) -> Result {
        let outcome = timeout(self.limit, next.run(ctx)).await;
        outcome.unwrap_or_else(|| Err(Error::public(self.status, &*self.message)))
    }
}

impl<H: Handler> Handler for Timeout<H> {
    fn handle(&self, ctx: &mut RequestCtx) -> impl Future<Output = Result> {
        self.run(ctx, Next::new(&self.inner))
    }
}

impl Layer for Timeout {
    fn handle(&self, ctx: &mut RequestCtx, next: Next<'_>) -> impl Future<Output = Result> {
        self.run(ctx, next)
    }
}

/// Replaces [`Server::max_body_size`](crate::Server::max_body_size) for one handler, with a
/// smaller limit or a larger one.
///
/// ```
/// use zerohttp::RequestCtx;
/// use zerohttp::handlers::{BodyLimit, Router};
///
/// async fn login(ctx: &mut RequestCtx) {}
///
/// let router = Router::new().post("/login", BodyLimit::new(login, 1024));
/// ```
///
/// A larger body gets 413, and none of it is read if it declares its length. Where these wrappers
/// are inside each other, the innermost one's limit holds. Middleware further out that reads the body
/// does so under the limit in force there, and can [set its own](RequestCtx::set_max_body_size).
#[derive(Clone, Debug)]
pub struct BodyLimit<H = ()> {
    inner: H,
    limit: u64,
}

impl BodyLimit {
    /// Like [`new`](Self::new), as a [layer](super::Router::layer).
    pub fn layer(bytes: u64) -> Self {
        Self::new((), bytes)
    }
}

impl<H> BodyLimit<H> {
    /// Lets `handler` have bodies of up to `bytes`.
    pub fn new(handler: H, bytes: u64) -> Self {
        Self { inner: handler, limit: bytes }
    }

    async fn run(&self, ctx: &mut RequestCtx, next: Next<'_>) -> Result {
        // Middleware further out may have read the body already, under its own limit.
        if ctx.request.body_len().is_some_and(|len| len > self.limit) {
            return Err(ProtocolError::BodyTooLarge { limit: self.limit }.into());
        }
        ctx.set_max_body_size(self.limit);
        next.run(ctx).await
    }
}

impl<H: Handler> Handler for BodyLimit<H> {
    fn handle(&self, ctx: &mut RequestCtx) -> impl Future<Output = Result> {
        self.run(ctx, Next::new(&self.inner))
    }
}

impl Layer for BodyLimit {
    fn handle(&self, ctx: &mut RequestCtx, next: Next<'_>) -> impl Future<Output = Result> {
        self.run(ctx, next)
    }
}

/// Replaces [`Server::map_errors`](crate::Server::map_errors) for the requests that reach this layer.
///
/// ```
/// use zerohttp::handlers::{MapErrors, Router};
///
/// let api = Router::new().layer(MapErrors::layer(|error, _request, response| {
///     response.set_content_type("application/json").set_body("");
///     write!(response, r#"{{"status":{}}}"#, error.status().as_u16());
/// }));
/// let site = Router::new().nest("/api", api);
/// ```
///
/// It sees a handler's error or panic, the router's 404 and 405, and the refusals of later layers, so add it
/// first. Where there are several, only the innermost is called. The request's body may be gone by then.
#[derive(Clone)]
pub struct MapErrors(Arc<ErrorMapper>);

impl MapErrors {
    /// Lets `mapper` rewrite the answer to an error. The response holds the default answer when it is called.
    pub fn layer(mapper: impl Fn(&Error, &Request, &mut Response) + Send + Sync + 'static) -> Self {
        Self(Arc::new(mapper))
    }
}

impl Layer for MapErrors {
    async fn handle(&self, ctx: &mut RequestCtx, next: Next<'_>) -> Result {
        ctx.set_error_mapper(Arc::clone(&self.0));
        next.run(ctx).await
    }
}

impl fmt::Debug for MapErrors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MapErrors").finish_non_exhaustive()
    }
}
