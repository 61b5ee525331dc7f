//! [`Traced`]: an id and a span for each request.

use crate::{Handler, Layer, Next, RequestCtx, Result, Trace};

/// Gives each request a [`Trace`]: an id, which the response has in `X-Request-Id`, and a `tracing` span.
///
/// ```
/// use zerohttp::handlers::Traced;
/// use zerohttp::{RequestCtx, Server};
///
/// async fn order(ctx: &mut RequestCtx) {
///     tracing::info!("ordered"); // request{id=… trace_id=… method=GET path="/"}: ordered
/// }
///
/// let server = Server::new(Traced::new(order));
/// ```
///
/// The span covers the handler, its detached function, WebSocket and spawned jobs, and what the server
/// logs about them. Its level is `ERROR`, so that no filter drops it and keeps the lines inside.
///
/// A valid `traceparent` is continued, and otherwise a trace begins. A client
/// [passes it on](crate::client::ClientBuilder::propagate_trace) if it is set to. Ids are random, but
/// no secrets.
#[derive(Clone, Debug)]
pub struct Traced<H = ()> {
    inner: H,
    trusts_request_id: bool,
}

impl Traced {
    /// Like [`new`](Self::new), as a [layer](super::Router::layer).
    pub fn layer() -> Self {
        Self::new(())
    }
}

impl<H> Traced<H> {
    /// Traces the requests of `handler`.
    pub fn new(handler: H) -> Self {
        Self { inner: handler, trusts_request_id: false }
    }

    /// Whether a request's own `X-Request-Id` is used, as from a proxy that sets it. Off by default, since
    /// a visitor could pose as another in the log. It may have up to 64 letters, digits and `-_.:=+/`.
    #[must_use]
    pub fn trust_request_id(mut self, trust: bool) -> Self {
        self.trusts_request_id = trust;
        self
    }

    async fn run(&self, ctx: &mut RequestCtx, next: Next<'_>) -> Result {
        let request = &ctx.request;
        let given = self.trusts_request_id.then(|| request.header("x-request-id")).flatten();
        let trace = Trace::new(request.headers(), given, |trace| {
            tracing::error_span!(
                "request",
                id = %trace.request_id(),
                trace_id = %trace.trace_id(),
                method = %request.method(),
                path = ?request.path(),
            )
        });
        ctx.response.set_header("X-Request-Id", trace.request_id());
        ctx.values.insert(trace.clone());
        trace.scope(next.run(ctx)).await
    }
}

impl<H: Handler> Handler for Traced<H> {
    fn handle(&self, ctx: &mut RequestCtx) -> impl Future<Output = Result> {
        self.run(ctx, Next::new(&self.inner))
    }
}

impl Layer for Traced {
    fn handle(&self, ctx: &mut RequestCtx, next: Next<'_>) -> impl Future<Output = Result> {
        self.run(ctx, next)
    }
}
