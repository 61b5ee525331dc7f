//! Getting a request to an upstream. The client retries it, and goes to another if that is safe.

use std::borrow::Cow;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use super::hooks::Hook;
use super::request::{BodyPlace, take_body};
use super::response::Responder;
use super::settings::{Settings, Timeouts};
use super::upload::Uploader;
use super::visitor::{Progress, Visitor};
use crate::client::{Client, UpstreamLog};
use crate::{Headers, Request, RequestCtx, Response, Result, StatusCode, Version};

/// One request on its way through a proxy.
pub(super) struct Proxied<'a, R> {
    client: Cow<'a, Client>,
    /// Only if the completion hook is going to hear of the upstreams.
    log: Option<&'a UpstreamLog>,
    settings: &'a Settings,
    on_response: &'a R,
    timeouts: Timeouts,
    is_grpc: bool,
}

impl<'a, R: Hook<Response>> Proxied<'a, R> {
    pub(super) fn new(
        client: &'a Client,
        log: Option<&'a UpstreamLog>,
        settings: &'a Settings,
        on_response: &'a R,
        received: &Request,
    ) -> Self {
        // The type alone would let any visitor of any site choose the longer timeouts.
        let is_grpc =
            received.version() == Version::HTTP_2 && received.is_grpc() && client.offers_http2();
        let mut client =
            log.map_or(Cow::Borrowed(client), |log| Cow::Owned(client.with_upstream_log(log)));
        let mut timeouts = settings.timeouts;
        if is_grpc {
            // A stream's head comes with its first message, and the caller has its own deadline.
            client = Cow::Owned(client.with_timeout(timeouts.quiet));
            timeouts.stall = timeouts.quiet;
        }
        Self { client, log, settings, on_response, timeouts, is_grpc }
    }

    pub(super) async fn run(
        &self,
        ctx: &mut RequestCtx,
        request: &mut Request,
        response: &mut Response,
    ) -> Result {
        if self.is_grpc {
            ctx.set_read_timeout(self.timeouts.quiet);
        }
        if let BodyPlace::ToStream = take_body(ctx, request, self.timeouts.expect).await? {
            return Box::pin(self.stream(ctx, request, response)).await;
        }
        let progress = Progress { upstreams: self.log, interims: response.collect_interims() };
        let mut visitor = Visitor::new(self.timeouts.half_close, None);
        let mut download = {
            let call = pin!(self.client.send_streaming(request, response));
            visitor.wait_for(ctx, call, Some(&progress)).await??
        };
        let mut responder = self.responder(visitor);
        let rest = responder.answer(ctx, self.on_response, response, &mut download).await?;
        responder.leave(ctx, rest, download)
    }

    /// Passes the body up while the response comes down, since either may wait for the other.
    async fn stream(
        &self,
        ctx: &mut RequestCtx,
        request: &mut Request,
        response: &mut Response,
    ) -> Result {
        let progress = Progress { upstreams: self.log, interims: response.collect_interims() };
        // Over HTTP/1 a body of declared length has no trailers to vet.
        let has_no_trailers =
            ctx.request.version() != Version::HTTP_2 && ctx.unread_len().is_some();
        let head = if has_no_trailers { Headers::new() } else { request.headers().clone() };
        let uploader = Uploader::new(head, ctx.body_reader());
        let mut visitor = Visitor::new(self.timeouts.half_close, Some(Box::new(uploader)));
        // Whether the body is wanted is the upstream's to say (RFC 9110 §10.1.1).
        let mut expects = ctx.awaits_continue();
        loop {
            if expects {
                request.set_header("Expect", "100-continue");
            } else {
                request.headers_mut().remove("expect");
            }
            let opened = pin!(self.client.open_with_replay(request, self.settings.max_replay_size));
            let exchange = visitor.wait_for(ctx, opened, Some(&progress)).await??;
            let (upload, reply) = exchange.with_upload_timeout(self.timeouts.stall).split();
            if let Some(uploader) = visitor.uploader() {
                uploader.begin(upload, expects.then_some(self.timeouts.expect));
                poll_fn(|cx| {
                    uploader.queue_start(cx);
                    Poll::Ready(())
                })
                .await;
            }
            let mut download =
                visitor.wait_for(ctx, pin!(reply.response(response)), Some(&progress)).await??;
            let is_expectation_refused =
                expects && response.status() == StatusCode::EXPECTATION_FAILED;
            if !is_expectation_refused || !ctx.awaits_continue() {
                let mut responder = self.responder(visitor);
                let rest = responder.answer(ctx, self.on_response, response, &mut download).await?;
                return responder.leave(ctx, rest, download);
            }
            // The upstream knows no expectations, and this one was ours to pass on or not.
            expects = false;
            if let Some(uploader) = visitor.uploader() {
                uploader.leave();
            }
        }
    }

    fn responder(&self, visitor: Visitor) -> Responder<'a> {
        let Self { settings, timeouts, is_grpc, .. } = *self;
        Responder { settings, timeouts, visitor, is_grpc }
    }
}
