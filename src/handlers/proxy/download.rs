//! Streaming the upstream's body to the visitor, after the middleware has returned.

use std::future::{poll_fn, ready};
use std::pin::pin;
use std::time::Duration;

use super::visitor::Visitor;
use crate::client::Download;
use crate::handlers::util::{is_event_stream, until};
use crate::server::{BodySource, Sink};
use crate::{Error, Method, RequestCtx, Result, StatusCode};

/// A shorter body is copied, which takes no more system calls.
const MIN_SPLICED: u64 = 64 * 1024;

/// What is left of an exchange once the upstream's head has come.
pub(super) struct Relay {
    pub(super) download: Download,
    pub(super) visitor: Visitor,
    /// Whether the rest of an upload is sent even if the response ends first.
    pub(super) finishes_upload: bool,
    pub(super) stall_timeout: Duration,
}

impl Relay {
    async fn copy(&mut self, ctx: &RequestCtx, sink: &mut Sink) -> Result {
        // A subscription has no end for a shutdown to wait for, and its client asks again.
        let is_endless = ctx.request.method() == Method::GET && is_event_stream(&ctx.response);
        let mut stopping = pin!(ctx.stopping());
        let may_splice =
            !is_endless && self.download.remaining().is_some_and(|len| len >= MIN_SPLICED);
        loop {
            if may_splice && self.splice(ctx, sink).await? {
                continue;
            }
            // An upstream that always has more would never let the wait below notice this.
            if is_endless && ctx.is_stopping() {
                return Err(shutting_down());
            }
            let chunk = pin!(self.download.chunk());
            let stopping = is_endless.then_some(&mut stopping);
            let chunk = until(stopping, self.visitor.wait_for(ctx, chunk, None)).await;
            let Some(chunk) = chunk.ok_or_else(shutting_down)??? else { return Ok(()) };
            self.visitor.while_uploading(pin!(sink.write_all(chunk))).await??;
        }
    }

    /// See [`Sink::splice`].
    async fn splice(&mut self, ctx: &RequestCtx, sink: &mut Sink) -> Result<bool> {
        // Bytes that are there already share their packets with the head, if that is still queued.
        if let Some(moved) = until(Some(ready(())), pin!(sink.splice(&mut self.download))).await {
            return moved;
        }
        // A visitor that is slow to read has not left, even if it has finished sending.
        self.visitor.while_uploading(pin!(sink.drain())).await??;
        self.visitor.wait_for(ctx, pin!(sink.splice(&mut self.download)), None).await?
    }
}

impl BodySource for Relay {
    async fn pump(&mut self, ctx: &mut RequestCtx, sink: &mut Sink) -> Result {
        let copied = self.copy(ctx, sink).await;
        ctx.note_upstream(|upstream| upstream.note_end());
        ctx.response.trailers_mut().extend(self.download.trailers().iter());
        copied
    }

    /// The upstream's `Content-Length` has been kept or removed with that in mind.
    fn may_add_trailers(&self) -> bool {
        true
    }

    fn is_uploading(&self) -> bool {
        self.finishes_upload && self.visitor.is_uploading()
    }

    async fn finish_upload(&mut self, ctx: &mut RequestCtx) -> Result {
        let Self { download, visitor, stall_timeout, .. } = self;
        let Some(uploader) = visitor.uploader() else { return Ok(()) };
        // If middleware has replaced the body, the upstream must not be left blocked on writing it.
        let mut discarding = pin!(async { while let Ok(Some(_)) = download.chunk().await {} });
        let mut is_discarded = false;
        let sent = poll_fn(|cx| {
            is_discarded = is_discarded || discarding.as_mut().poll(cx).is_ready();
            uploader.poll(cx)
        });
        // The visitor has its whole response, so a failure can no longer be told.
        if sent.await.is_ok() && !is_discarded {
            // Leaving now would reset the exchange, and take what the upstream has not read yet.
            _ = tokio::time::timeout(*stall_timeout, discarding).await;
        }
        ctx.note_upstream(|upstream| upstream.note_end());
        Ok(())
    }
}

#[cold]
fn shutting_down() -> Error {
    Error::refusal(StatusCode::SERVICE_UNAVAILABLE, "the server is shutting down")
}
