//! [`ServiceHandler`]: a tower service as a handler.

use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;

use http::{Extensions, Version};
use http_body::Body;
use tower_service::Service;

use super::grpc::Pauses;
use super::request_body::{BoxError, RequestBody};
use super::service_body::{ServiceBody, client_left, failure};
use super::uri::routed_uri;
use crate::handlers::cors;
use crate::handlers::util::until;
use crate::{ConvertError, Error, Handler, Headers, Request, RequestCtx, Result, StatusCode};

/// The most bytes of a response's fields whose room is kept for the next.
const MAX_KEPT_FIELDS: usize = 8 * 1024;

type Extender = dyn Fn(&RequestCtx, &mut Extensions) + Send + Sync;

/// Runs a tower service, such as an axum app with its layers, as a handler.
///
/// ```
/// # #[cfg(feature = "axum")] {
/// use axum::routing::get;
/// use zerohttp::{Server, handlers::tower::ServiceHandler};
///
/// let app: axum::Router = axum::Router::new().route("/", get(async || "Hello from axum!"));
/// let server = Server::new(ServiceHandler::new(app));
/// # }
/// ```
///
/// What a service collects of a body is outside the [memory budget](crate::Server::memory_budget),
/// unless middleware calls [`read_body`](crate::RequestCtx::read_body) first.
///
/// The service is cloned for each request. Bodies stream both ways, with their trailers, and the
/// server's limits and timeouts hold: if the service fails because the request's body was too
/// large, the client gets 413. An error from the service means 500, and one from a body that has
/// begun cuts the response. An event stream is dropped when its client leaves.
///
/// The service sees the path that routers and middleware here have seen: still escaped, but
/// without `.`, `..` and `//`, and without the prefix at which it is nested.
///
/// Upgrades through `hyper::upgrade`, as in axum's WebSocket extractor, work only under
/// `Server::axum`.
pub struct ServiceHandler<S> {
    service: S,
    extenders: Vec<Box<Extender>>,
    quiet_timeout: Duration,
}

impl<S> ServiceHandler<S> {
    /// Wraps `service`.
    pub fn new<B>(service: S) -> Self
    where
        S: Service<http::Request<RequestBody>, Response = http::Response<B>> + Clone,
    {
        Self { service, extenders: Vec::new(), quiet_timeout: Duration::from_secs(3600) }
    }

    /// How long the caller of a gRPC method may pause between two messages. Default: 1 hour. Then the
    /// service's read fails. Within a message, or if it is longer, the server's
    /// [`read_timeout`](crate::Server::read_timeout) holds.
    #[must_use]
    pub fn quiet_timeout(mut self, timeout: Duration) -> Self {
        self.quiet_timeout = timeout;
        self
    }

    /// Lets `extend` add to each request's extensions, which start empty. This is how the peer's
    /// address, or a value from middleware, reaches an extractor:
    ///
    /// ```
    /// # use zerohttp::handlers::tower::ServiceHandler;
    /// # #[cfg(feature = "axum")] {
    /// # let app: axum::Router = axum::Router::new();
    /// let handler = ServiceHandler::new(app).extensions(|ctx, extensions| {
    ///     extensions.insert(ctx.remote_addr()); // for `Extension<SocketAddr>`
    /// });
    /// # }
    /// ```
    #[must_use]
    pub fn extensions(
        mut self,
        extend: impl Fn(&RequestCtx, &mut Extensions) + Send + Sync + 'static,
    ) -> Self {
        self.extenders.push(Box::new(extend));
        self
    }
}

impl<S, B> Handler for ServiceHandler<S>
where
    S: Service<http::Request<RequestBody>, Response = http::Response<B>> + Clone + 'static,
    S::Error: Into<BoxError>,
    B: Body<Error: Into<BoxError>> + 'static,
{
    async fn handle(&self, ctx: &mut RequestCtx) -> Result {
        let head = self.head(ctx, routed_uri(ctx)?)?;
        // Over HTTP/2 a client that cancels says so, and a service expects to be dropped then.
        self.call(ctx, head, ctx.request.version() == Version::HTTP_2).await
    }
}

impl<S, B> ServiceHandler<S>
where
    S: Service<http::Request<RequestBody>, Response = http::Response<B>> + Clone,
    S::Error: Into<BoxError>,
    B: Body<Error: Into<BoxError>> + 'static,
{
    pub(super) fn head(&self, ctx: &RequestCtx, uri: String) -> Result<http::Request<()>> {
        let mut head = request_head(&ctx.request, uri)
            .map_err(|cause| Error::public(StatusCode::BAD_REQUEST, cause))?;
        self.extenders.iter().for_each(|extend| extend(ctx, head.extensions_mut()));
        Ok(head)
    }

    /// Has the service answer `head`, with the body in `ctx`. If it `ends_with_client`, it is dropped when
    /// the client closes its side.
    pub(super) async fn call(
        &self,
        ctx: &mut RequestCtx,
        head: http::Request<()>,
        ends_with_client: bool,
    ) -> Result {
        let pauses = Pauses::of(ctx, self.quiet_timeout);
        let (body, mut feed) = RequestBody::take(ctx, pauses);
        let left = ends_with_client.then(|| ctx.client_left());
        let answering = pin!(async {
            let mut service = self.service.clone();
            poll_fn(|cx| service.poll_ready(cx)).await.map_err(failure)?;
            service.call(head.map(|()| body)).await.map_err(failure)
        });
        let Some(response) = until(left, feed.during(answering)).await else {
            return Err(client_left(ctx));
        };
        let (head, body) = response?.into_parts();
        let mut theirs = ctx.take_reusable::<Headers>();
        for (name, value) in &head.headers {
            theirs.try_append(name, value).map_err(|_| ConvertError::InvalidField)?;
        }
        if cors::is_in_force(ctx) {
            theirs.retain(|name, _| !cors::is_cors_field(name));
        }
        ctx.response.set_status(head.status).headers_mut().extend_relayed(&theirs);
        if theirs.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>()
            <= MAX_KEPT_FIELDS
        {
            theirs.clear();
            ctx.keep_reusable(theirs);
        }
        let attached = match feed.fault() {
            // The service knows only that reading failed, and would say 400 or 500.
            Some(fault) if head.status.as_u16() >= 400 => Err(fault.into()),
            _ => ServiceBody::attach(ctx, body, feed, ends_with_client).await,
        };
        if attached.is_err() {
            // As a copy they count as ours, so the error keeps the service's fields, as of its CORS layer.
            *ctx.response.headers_mut() = Headers::from_iter(ctx.response.headers().iter());
        }
        attached
    }
}

fn request_head(request: &Request, uri: String) -> Result<http::Request<()>, ConvertError> {
    let mut head = http::Request::new(());
    *head.method_mut() = request.method().clone();
    *head.uri_mut() = uri.try_into().map_err(|_| ConvertError::InvalidUri)?;
    *head.version_mut() = request.version();
    *head.headers_mut() = request.headers().try_into()?;
    Ok(head)
}

impl<S> fmt::Debug for ServiceHandler<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServiceHandler").finish_non_exhaustive()
    }
}
