//! Wrappers that give a handler limits of its own: [`Timeout`] and [`BodyLimit`].

use std::borrow::Cow;
use std::pin::pin;
use std::time::Duration;

use tokio::time::Instant;

use crate::transport::{deadline_after, timeout_with_grace};
use crate::{Error, Handler, ProtocolError, RequestCtx, Result, StatusCode};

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
pub struct Timeout<H> {
    inner: H,
    limit: Duration,
    status: StatusCode,
    message: Cow<'static, str>,
}

impl<H: Handler> Timeout<H> {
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
}

impl<H: Handler> Handler for Timeout<H> {
    async fn handle(&self, ctx: &mut RequestCtx) -> Result {
        let (start, handling) = (Instant::now(), pin!(self.inner.handle(ctx)));
        let outcome = timeout_with_grace(start, deadline_after(start, self.limit), handling).await;
        outcome.unwrap_or_else(|| Err(Error::public(self.status, &*self.message)))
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
pub struct BodyLimit<H> {
    inner: H,
    limit: u64,
}

impl<H: Handler> BodyLimit<H> {
    /// Lets `handler` have bodies of up to `bytes`.
    pub fn new(handler: H, bytes: u64) -> Self {
        Self { inner: handler, limit: bytes }
    }
}

impl<H: Handler> Handler for BodyLimit<H> {
    async fn handle(&self, ctx: &mut RequestCtx) -> Result {
        // Middleware further out may have read the body already, under its own limit.
        if ctx.request.body_len().is_some_and(|len| len > self.limit) {
            return Err(ProtocolError::BodyTooLarge { limit: self.limit }.into());
        }
        ctx.set_max_body_size(self.limit);
        self.inner.handle(ctx).await
    }
}
