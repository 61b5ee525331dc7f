//! The visitor's side of an exchange, which goes on while the proxy waits for the upstream.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::upload::Uploader;
use crate::client::UpstreamLog;
use crate::handlers::util::CLIENT_CLOSED_REQUEST;
use crate::server::ClientLeft;
use crate::{Error, Interims, RequestCtx, Result, StatusCode, Version};

/// The fields that browsers read in `103 Early Hints`.
const HINTS: [&str; 3] = ["content-security-policy", "link", "referrer-policy"];

/// What a call comes across before the head of its response.
pub(super) struct Progress<'a> {
    pub(super) upstreams: Option<&'a UpstreamLog>,
    pub(super) interims: Interims,
}

pub(super) struct Visitor {
    half_close_timeout: Duration,
    /// Only if its body is streamed.
    uploader: Option<Box<Uploader>>,
}

impl Visitor {
    pub(super) fn new(half_close_timeout: Duration, uploader: Option<Box<Uploader>>) -> Self {
        Self { half_close_timeout, uploader }
    }

    pub(super) fn uploader(&mut self) -> Option<&mut Uploader> {
        self.uploader.as_deref_mut()
    }

    /// Whether its body is being streamed to the upstream.
    pub(super) fn is_uploading(&self) -> bool {
        self.uploader.as_ref().is_some_and(|uploader| !uploader.has_ended())
    }

    /// Awaits `main`. The upload goes on meanwhile, since either may wait for the other.
    pub(super) fn while_uploading<F: Future>(
        &mut self,
        mut main: Pin<&mut F>,
    ) -> impl Future<Output = Result<F::Output>> {
        poll_fn(move |cx| self.poll_both(cx, |_, cx| main.as_mut().poll(cx)))
    }

    /// Like [`Self::while_uploading`], and passes on the `progress` that `upstream` makes. It fails
    /// if the visitor leaves first, and the request then gets no response.
    #[inline]
    pub(super) fn wait_for<F: Future>(
        &mut self,
        ctx: &RequestCtx,
        mut upstream: Pin<&mut F>,
        progress: Option<&Progress<'_>>,
    ) -> impl Future<Output = Result<F::Output>> + Unpin {
        let mut grace = None;
        poll_fn(move |cx| {
            let polled = self.poll_both(cx, |visitor, cx| {
                let polled = upstream.as_mut().poll(cx);
                if let Some(progress) = progress {
                    visitor.pass_on(ctx, progress);
                }
                polled
            });
            // Over HTTP/1 a close comes behind the body, so it is for the body's reader to find.
            if polled.is_ready()
                || (self.is_uploading() && ctx.request.version() != Version::HTTP_2)
            {
                return polled;
            }
            if ready!(ctx.poll_client_left(cx)) == ClientLeft::HalfClosed {
                let sleep = || Box::pin(tokio::time::sleep(self.half_close_timeout));
                ready!(grace.get_or_insert_with(sleep).as_mut().poll(cx));
            }
            Poll::Ready(Err(disconnect(ctx)))
        })
    }

    #[inline]
    fn poll_both<T>(
        &mut self,
        cx: &mut Context<'_>,
        mut main: impl FnMut(&mut Self, &mut Context<'_>) -> Poll<T>,
    ) -> Poll<Result<T>> {
        // The end of the upload starts the timeout for the head, so `main` is polled again then.
        loop {
            if let Poll::Ready(output) = main(self, cx) {
                return Poll::Ready(Ok(output));
            }
            match &mut self.uploader {
                Some(uploader) if !uploader.has_ended() => ready!(uploader.poll(cx))?,
                _ => return Poll::Pending,
            }
        }
    }

    #[inline]
    fn pass_on(&mut self, ctx: &RequestCtx, progress: &Progress<'_>) {
        note_attempts(ctx, progress.upstreams);
        for (status, mut headers) in progress.interims.take() {
            if status != StatusCode::CONTINUE {
                headers.strip_hop_by_hop();
                // Go repeats the final response's fields here, where no middleware could remove one.
                if matches!(status, StatusCode::PROCESSING | StatusCode::EARLY_HINTS) {
                    headers.retain(|name, _| HINTS.iter().any(|it| it.eq_ignore_ascii_case(name)));
                }
                // If the visitor is gone, the wait for it finds that.
                _ = ctx.queue_interim(status, headers);
            } else if let Some(uploader) = &mut self.uploader {
                // The server sends its own as soon as the body is read.
                uploader.proceed();
            }
        }
    }
}

/// Tells the completion hook of the upstreams in `log`.
#[inline]
pub(super) fn note_attempts(ctx: &RequestCtx, log: Option<&UpstreamLog>) {
    if let Some(log) = log {
        log.drain(|address| ctx.note_upstream(|info| info.note_attempt(address)));
    }
}

#[cold]
fn disconnect(ctx: &RequestCtx) -> Error {
    ctx.disconnect();
    Error::new(StatusCode::from_u16(CLIENT_CLOSED_REQUEST).unwrap_or_default(), "the visitor left")
}
