//! Getting a request to an upstream, and to another if that fails and it is safe.

use std::pin::pin;

use super::hooks::Hook;
use super::request::{BodyPlace, is_grpc, take_body};
use super::response::Responder;
use super::settings::{Settings, Timeouts};
use super::upload::Uploader;
use super::visitor::Visitor;
use crate::client::{self, BalancedClient, ErrorKind, HostClient, resend_pause, retry_pause};
use crate::message::Source;
use crate::{Headers, Request, RequestCtx, Response, Result, StatusCode, Version};

/// One request on its way through a proxy.
pub(super) struct Proxied<'a, R> {
    upstreams: &'a BalancedClient,
    settings: &'a Settings,
    on_response: &'a R,
    timeouts: Timeouts,
    is_grpc: bool,
}

impl<'a, R: Hook<Response>> Proxied<'a, R> {
    pub(super) fn new(
        upstreams: &'a BalancedClient,
        settings: &'a Settings,
        on_response: &'a R,
        received: &Request,
    ) -> Self {
        // The type alone would let any visitor of any site choose the longer timeouts.
        let is_grpc =
            received.version() == Version::HTTP_2 && is_grpc(received) && upstreams.offers_http2();
        let mut timeouts = settings.timeouts;
        if is_grpc {
            // A stream's head comes with its first message, and the caller has its own deadline.
            (timeouts.head, timeouts.stall) = (timeouts.quiet, timeouts.quiet);
        }
        Self { upstreams, settings, on_response, timeouts, is_grpc }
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
        let mut failover = self.upstreams.failover();
        let interims = response.collect_interims();
        let mut visitor = Visitor::new(self.timeouts.half_close, None);
        loop {
            let choice = failover.next(request)?;
            let client = self.begin_attempt(ctx, choice.backend());
            let sent = {
                let call = pin!(client.send_streaming(request, response));
                visitor.wait_for(ctx, call, Some(&interims)).await?
            };
            match sent {
                Ok(mut download) => {
                    failover.succeeded(&choice, request, response);
                    let mut responder = self.responder(choice.backend(), visitor);
                    let rest =
                        responder.answer(ctx, self.on_response, response, &mut download).await?;
                    return responder.leave(ctx, rest, download);
                }
                Err(error) => failover.failed(choice, request, error)?,
            }
        }
    }

    /// Passes the body up while the response comes down, since either may wait for the other.
    async fn stream(
        &self,
        ctx: &mut RequestCtx,
        request: &mut Request,
        response: &mut Response,
    ) -> Result {
        let mut failover = self.upstreams.failover();
        let interims = response.collect_interims();
        // Over HTTP/1 a body of declared length has no trailers to vet.
        let has_no_trailers =
            ctx.request.version() != Version::HTTP_2 && ctx.unread_len().is_some();
        let head = if has_no_trailers { Headers::new() } else { request.headers().clone() };
        let uploader = Uploader::new(head, ctx.body_reader(), self.settings.max_replay_size);
        let mut visitor = Visitor::new(self.timeouts.half_close, Some(Box::new(uploader)));
        let mut choice = failover.next(request)?;
        let mut resends = 0;
        let mut was_retried = false;
        let mut may_expect = true;
        loop {
            // Whether the body is wanted is the upstream's to say (RFC 9110 §10.1.1).
            let expects = may_expect && ctx.awaits_continue();
            if expects {
                request.set_header("Expect", "100-continue");
            } else {
                request.headers_mut().remove("expect");
            }
            let client = self.begin_attempt(ctx, choice.backend());
            let opened = visitor.wait_for(ctx, pin!(client.open_once(request)), None).await?;
            let head = match opened {
                Ok(exchange) => {
                    let (upload, reply) = exchange.with_upload_timeout(self.timeouts.stall).split();
                    if let Some(uploader) = visitor.uploader() {
                        uploader.begin(upload, expects.then_some(self.timeouts.expect));
                    }
                    visitor.wait_for(ctx, pin!(reply.response(response)), Some(&interims)).await?
                }
                Err(error) => Err(error),
            };
            let error = match head {
                // The upstream knows no expectations, and this one was ours to pass on or not.
                Ok(_)
                    if response.status() == StatusCode::EXPECTATION_FAILED
                        && expects
                        && ctx.awaits_continue() =>
                {
                    visitor.uploader().map(Uploader::rewind);
                    may_expect = false;
                    continue;
                }
                Ok(mut download) => {
                    failover.succeeded(&choice, request, response);
                    let mut responder = self.responder(choice.backend(), visitor);
                    let rest =
                        responder.answer(ctx, self.on_response, response, &mut download).await?;
                    return responder.leave(ctx, rest, download);
                }
                Err(error) => error,
            };
            if !visitor.uploader().is_some_and(Uploader::rewind) {
                request.parts.body.set_source(Source::Spent);
            }
            // A pooled connection may have been closed just as the request set out, and an HTTP/2
            // server refuses the streams that cross its GOAWAY.
            let pause = match error.may_have_been_received() {
                _ if error.kind() != ErrorKind::Closed || request.parts.body.is_spent() => None,
                true => {
                    let is_harmless = request.method().is_idempotent() && client.retries();
                    (is_harmless && !std::mem::replace(&mut was_retried, true))
                        .then(|| retry_pause(&error))
                }
                false => {
                    resends += 1;
                    resend_pause(request, &error, resends)
                }
            };
            if let Some(pause) = pause {
                if !pause.is_zero() {
                    visitor.wait_for(ctx, pin!(tokio::time::sleep(pause)), None).await?;
                }
                continue;
            }
            failover.failed(choice, request, error)?;
            choice = failover.next(request)?;
        }
    }

    fn begin_attempt(&self, ctx: &RequestCtx, backend: &HostClient) -> client::Client {
        ctx.note_upstream(|upstream| upstream.note_attempt(backend.destination()));
        backend.for_gateway(self.timeouts.head)
    }

    fn responder<'b>(&'b self, backend: &'b HostClient, visitor: Visitor) -> Responder<'b> {
        let Self { settings, timeouts, is_grpc, .. } = *self;
        Responder { settings, timeouts, visitor, upstream: backend.destination(), is_grpc }
    }
}
