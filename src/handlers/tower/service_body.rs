//! The body of a tower service's response, as that of ours.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use bytes::{Buf, Bytes};
use http_body::Body;
use tokio::time::timeout;

use super::request_body::{BoxError, Feed, append_trailers};
use crate::handlers::util::{is_event_stream, until};
use crate::server::{BodySource, Sink};
use crate::{Error, Method, ProtocolError, RequestCtx, Response, Result, StatusCode};

/// A body that is ready at once is sent with its head, up to about this many bytes or frames.
const GATHERED_BYTES: usize = 64 * 1024;
const GATHERED_FRAMES: usize = 16;

/// How long a body that has given all of its exact size may take to end. hyper does not ask it again, so
/// some never do.
const TRAILERS_TIMEOUT: Duration = Duration::from_secs(5);

/// A body that was not all there at once.
pub(super) struct ServiceBody<B> {
    /// What was there.
    front: Bytes,
    rest: Pin<Box<B>>,
    /// The service may go on reading the request while it answers.
    feed: Feed,
    /// Whether `rest` has only trailers left, if anything.
    has_all: bool,
    ends_with_client: bool,
}

impl<B: Body<Error: Into<BoxError>> + 'static> ServiceBody<B> {
    /// Makes `body` that of the response in `ctx`: as bytes if it is all there, and otherwise as a source.
    pub(super) async fn attach(
        ctx: &mut RequestCtx,
        body: B,
        feed: Feed,
        ends_with_client: bool,
    ) -> Result {
        let limit = ctx.max_body_size();
        let is_too_large = ctx.unread_len().is_some_and(|len| len > limit);
        let response = &mut ctx.response;
        // Announced trailers need chunks, whatever is known of the length.
        let len = body.size_hint().exact().filter(|_| !response.headers().contains("trailer"));
        let is_head = ctx.request.method() == Method::HEAD;
        let mut rest = Box::pin(body);
        if gather(response, rest.as_mut()).await? {
            let is_omitted = is_head || response.status() == StatusCode::NOT_MODIFIED;
            if !is_omitted
                && response.content_length().is_some_and(|it| Some(it) != response.body_len())
            {
                return Err(failure("the service's body does not have its declared length"));
            }
            return Ok(());
        }
        // A service that answers while it reads would have its success cut off.
        if is_too_large && response.status().is_success() {
            return Err(ProtocolError::BodyTooLarge { limit }.into());
        }
        // If all of a small body is here, it waits only for trailers, and those need chunks too.
        let has_all = len.is_some_and(|len| len < GATHERED_BYTES as u64)
            && len == response.body_len()
            && !is_head;
        if has_all {
            response.headers_mut().remove("content-length");
        } else if let (Some(len), None) = (len, response.content_length()) {
            response.set_content_length(len);
        }
        // A client that has only finished sending looks like one that has left. So as a rule just the one
        // kind of body that may stay silent for ever is given up on that sign.
        let ends_with_client = ends_with_client || is_event_stream(response);
        let front = response.share_body().unwrap_or_default();
        let len = response.content_length();
        ctx.set_body_source(Self { front, rest, feed, has_all, ends_with_client }, len);
        Ok(())
    }
}

impl<B: Body<Error: Into<BoxError>> + 'static> BodySource for ServiceBody<B> {
    async fn pump(&mut self, ctx: &mut RequestCtx, sink: &mut Sink) -> Result {
        let Self { front, rest, feed, has_all, ends_with_client } = self;
        let left = ends_with_client.then(|| ctx.client_left());
        {
            let copying = pin!(async {
                sink.write_all(&std::mem::take(front)).await?;
                loop {
                    let next = poll_fn(|cx| poll_data(rest.as_mut(), cx, &mut ctx.response));
                    let data = if *has_all {
                        Box::pin(timeout(TRAILERS_TIMEOUT, next)).await.unwrap_or(Ok(None))?
                    } else {
                        next.await?
                    };
                    let Some(data) = data else { return Ok(()) };
                    sink.write_all(&data).await?;
                    tokio::task::coop::consume_budget().await;
                }
            });
            if let Some(copied) = until(left, feed.during(copying)).await {
                return copied;
            }
        }
        Err(client_left(ctx))
    }

    /// [`Self::attach`] has set `Content-Length` unless it expects some.
    fn may_add_trailers(&self) -> bool {
        true
    }
}

pub(super) fn failure(cause: impl Into<BoxError>) -> Error {
    Error::new(StatusCode::INTERNAL_SERVER_ERROR, cause)
}

/// Ends the request of a client that has left.
pub(super) fn client_left(ctx: &RequestCtx) -> Error {
    ctx.disconnect();
    Error::new(StatusCode::BAD_REQUEST, "the client left")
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
            append_trailers(trailers, response.trailers_mut())?;
            return Ok(None);
        }
        let data = frame.into_data().map(|mut data| data.copy_to_bytes(data.remaining()));
        Ok(Some(data.unwrap_or_default()))
    })
}
