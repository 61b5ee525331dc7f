//! [`ServiceHandler`]: a tower service as a handler.

use std::cell::Cell;
use std::fmt;
use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use bytes::{Buf, Bytes};
use http::{Extensions, HeaderMap, Version};
use http_body::Body;
use tower_service::Service;

use super::convert::{append_fields, request_head};
use super::uri::routed_uri;
use super::{BoxError, RequestBody};
use crate::handlers::relay::{is_additive, is_event_stream};
use crate::{Error, Handler, Method, ProtocolError, RequestCtx, Response, Result, StatusCode};

/// A body that is ready at once is sent with its head, up to about this many bytes or frames.
const GATHERED_BYTES: usize = 64 * 1024;
const GATHERED_FRAMES: usize = 16;

/// How long a body that has given all of its exact size may take to end. hyper does not ask it again, so
/// some never do.
const TRAILERS_TIMEOUT: Duration = Duration::from_secs(5);

type Extender = dyn Fn(&RequestCtx, &mut Extensions) + Send + Sync;

/// Runs a tower service, such as an axum app with its layers, as a handler.
///
/// ```
/// use axum::routing::get;
/// use zerohttp::{Server, handlers::tower::ServiceHandler};
///
/// let app: axum::Router = axum::Router::new().route("/", get(async || "Hello from axum!"));
/// let server = Server::new(ServiceHandler::new(app));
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
}

impl<S> ServiceHandler<S> {
    /// Wraps `service`.
    pub fn new<B>(service: S) -> Self
    where
        S: Service<http::Request<RequestBody>, Response = http::Response<B>> + Clone,
    {
        Self { service, extenders: Vec::new() }
    }

    /// Lets `extend` add to each request's extensions, which start empty. This is how the peer's
    /// address, or a value from middleware, reaches an extractor:
    ///
    /// ```
    /// # use zerohttp::handlers::tower::ServiceHandler;
    /// # let app: axum::Router = axum::Router::new();
    /// let handler = ServiceHandler::new(app).extensions(|ctx, extensions| {
    ///     extensions.insert(ctx.remote_addr()); // for `Extension<SocketAddr>`
    /// });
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
    B: Body<Error: Into<BoxError>>,
{
    async fn handle(&self, ctx: &mut RequestCtx) -> Result {
        let head = self.head(ctx, &routed_uri(&ctx.request)?)?;
        // Over HTTP/2 a client that cancels says so, and a service expects to be dropped then.
        let (left, can_cancel) = (ctx.client_left(), ctx.request.version() == Version::HTTP_2);
        tokio::select! {
            biased;
            result = self.call(ctx, head) => result,
            () = left, if can_cancel => {
                Err(Error::new(StatusCode::BAD_REQUEST, "the client cancelled the request"))
            }
        }
    }
}

impl<S, B> ServiceHandler<S>
where
    S: Service<http::Request<RequestBody>, Response = http::Response<B>> + Clone,
    S::Error: Into<BoxError>,
    B: Body<Error: Into<BoxError>>,
{
    pub(super) fn head(&self, ctx: &RequestCtx, uri: &str) -> Result<http::Request<()>> {
        let mut head = request_head(&ctx.request, uri)
            .map_err(|cause| Error::public(StatusCode::BAD_REQUEST, cause))?;
        self.extenders.iter().for_each(|extend| extend(ctx, head.extensions_mut()));
        Ok(head)
    }

    /// Has the service answer `head`, with the body in `ctx`.
    pub(super) async fn call(&self, ctx: &mut RequestCtx, head: http::Request<()>) -> Result {
        let (body, feed) = RequestBody::take(ctx);
        let fault = Cell::new(None::<ProtocolError>);
        let answering = async {
            let mut service = self.service.clone();
            poll_fn(|cx| service.poll_ready(cx)).await.map_err(failure)?;
            let (head, body) =
                service.call(head.map(|()| body)).await.map_err(failure)?.into_parts();
            set_head(&mut ctx.response, head.status, &head.headers)?;
            match fault.get() {
                // The service knows only that reading failed, and would say 400 or 500.
                Some(fault) if head.status.as_u16() >= 400 => Err(fault.into()),
                _ => send(ctx, pin!(body)).await,
            }
        };
        let feeding = async {
            if let Some(feed) = feed {
                feed.run(&fault).await;
            }
            pending().await
        };
        tokio::select! {
            biased;
            result = answering => result,
            never = feeding => never,
        }
    }
}

fn failure(cause: impl Into<BoxError>) -> Error {
    Error::new(StatusCode::INTERNAL_SERVER_ERROR, cause)
}

/// The service's fields replace those that middleware has set, except for [additive](is_additive) ones.
fn set_head(response: &mut Response, status: StatusCode, fields: &HeaderMap) -> Result {
    let ours = response.set_status(status).headers_mut();
    if !ours.is_empty() {
        ours.retain(|name, _| is_additive(name) || !fields.contains_key(name));
    }
    Ok(append_fields(fields, ours)?)
}

async fn send<B: Body<Error: Into<BoxError>>>(
    ctx: &mut RequestCtx,
    mut body: Pin<&mut B>,
) -> Result {
    // Announced trailers need chunks, whatever is known of the length.
    let len = body.size_hint().exact().filter(|_| !ctx.response.headers().contains("trailer"));
    let is_head = ctx.request.method() == Method::HEAD;
    if gather(&mut ctx.response, body.as_mut()).await? {
        let response = &ctx.response;
        let is_omitted = is_head || response.status() == StatusCode::NOT_MODIFIED;
        if !is_omitted
            && response.content_length().is_some_and(|it| Some(it) != response.body_len())
        {
            return Err(failure("the service's body does not have its declared length"));
        }
        return Ok(());
    }
    // If all of a small body is here, it waits only for trailers, and those need chunks too.
    let has_all = len.is_some_and(|len| len < GATHERED_BYTES as u64)
        && len == ctx.response.body_len()
        && !is_head;
    if has_all {
        ctx.response.headers_mut().remove("content-length");
    } else if let (Some(len), None) = (len, ctx.response.content_length()) {
        ctx.response.set_content_length(len);
    }

    // A client that has only finished sending looks like one that has left. So just the one kind
    // of body that may stay silent for ever is given up on that sign.
    let is_endless = is_event_stream(&ctx.response);
    let mut left = pin!(ctx.client_left());
    let mut writer = ctx.stream().await?;
    if is_head {
        return Ok(());
    }
    loop {
        let next = poll_fn(|cx| poll_data(body.as_mut(), cx, &mut ctx.response));
        let data = tokio::select! {
            biased;
            data = next => data?,
            () = async { Box::pin(tokio::time::sleep(TRAILERS_TIMEOUT)).await }, if has_all => None,
            () = &mut left, if is_endless => {
                return Err(Error::new(StatusCode::BAD_REQUEST, "the client left the event stream"));
            }
        };
        let Some(data) = data else { return Ok(()) };
        writer.write_all(data).await?;
        tokio::task::coop::consume_budget().await;
    }
}

/// Moves the front of `body` into `response` without waiting, and says whether that was all of it.
async fn gather<B>(response: &mut Response, mut body: Pin<&mut B>) -> Result<bool>
where
    B: Body<Error: Into<BoxError>>,
{
    response.set_body([]);
    for frames in 0..GATHERED_FRAMES {
        if body.is_end_stream() || response.body().len() >= GATHERED_BYTES {
            break;
        }
        let ready = poll_fn(|cx| Poll::Ready(poll_data(body.as_mut(), cx, response))).await;
        match ready? {
            Poll::Ready(Some(data)) if frames == 0 => response.set_body_shared(data),
            Poll::Ready(Some(data)) => response.append_body(data),
            Poll::Ready(None) => return Ok(true),
            Poll::Pending => return Ok(false),
        };
    }
    Ok(body.is_end_stream())
}

/// The next bytes of `body`. Trailers go to `response`, and end it.
fn poll_data<B: Body<Error: Into<BoxError>>>(
    body: Pin<&mut B>,
    cx: &mut std::task::Context<'_>,
    response: &mut Response,
) -> Poll<Result<Option<Bytes>>> {
    body.poll_frame(cx).map(|frame| {
        let Some(frame) = frame.transpose().map_err(failure)? else { return Ok(None) };
        if let Some(trailers) = frame.trailers_ref() {
            append_fields(trailers, response.trailers_mut())?;
            return Ok(None);
        }
        let data = frame.into_data().map(|mut data| data.copy_to_bytes(data.remaining()));
        Ok(Some(data.unwrap_or_default()))
    })
}

impl<S> fmt::Debug for ServiceHandler<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServiceHandler").finish_non_exhaustive()
    }
}
