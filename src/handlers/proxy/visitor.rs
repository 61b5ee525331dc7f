//! Waiting for an upstream only as long as the visitor stays.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Poll, ready};
use std::time::Duration;

use crate::handlers::CLIENT_CLOSED_REQUEST;
use crate::message::Interims;
use crate::{Error, RequestCtx, Result, StatusCode, Version};

pub(super) struct Visitor {
    half_close_timeout: Duration,
    is_uploading: Cell<bool>,
}

impl Visitor {
    pub(super) fn new(half_close_timeout: Duration) -> Self {
        Self { half_close_timeout, is_uploading: Cell::new(false) }
    }

    /// Whether its body is being streamed to the upstream.
    pub(super) fn is_uploading(&self) -> bool {
        self.is_uploading.get()
    }

    pub(super) fn set_uploading(&self, is_uploading: bool) {
        self.is_uploading.set(is_uploading);
    }

    /// Awaits `upstream`, and passes on the `interims` that it comes across. It fails if the visitor
    /// leaves first, and the request then gets no response.
    #[inline]
    pub(super) fn wait_for<F: Future>(
        &self,
        ctx: &RequestCtx,
        mut upstream: Pin<&mut F>,
        interims: Option<&Interims>,
    ) -> impl Future<Output = Result<F::Output>> {
        let mut grace = None;
        poll_fn(move |cx| {
            let polled = upstream.as_mut().poll(cx);
            for (status, mut headers) in interims.into_iter().flat_map(Interims::take) {
                headers.strip_hop_by_hop();
                // If the visitor is gone, that shows below.
                _ = ctx.queue_interim(status, &headers);
            }
            // Over HTTP/1 a close comes behind the body, so it is for the body's reader to find.
            if polled.is_ready()
                || (self.is_uploading() && ctx.request.version() != Version::HTTP_2)
            {
                return polled.map(Ok);
            }
            if ready!(ctx.poll_client_left(cx)) {
                let sleep = || Box::pin(tokio::time::sleep(self.half_close_timeout));
                ready!(grace.get_or_insert_with(sleep).as_mut().poll(cx));
            }
            Poll::Ready(Err(disconnect(ctx)))
        })
    }
}

#[cold]
fn disconnect(ctx: &RequestCtx) -> Error {
    ctx.disconnect();
    Error::new(StatusCode::from_u16(CLIENT_CLOSED_REQUEST).unwrap_or_default(), "the visitor left")
}
