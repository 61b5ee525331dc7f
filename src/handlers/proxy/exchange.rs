//! Getting a request to an upstream, and to another if that fails and it is safe.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Poll, ready};

use super::hooks::Hook;
use super::request::{BodyPlace, copy_trailers, is_grpc, take_body};
use super::response::{Responder, upstream_failed};
use super::settings::{Settings, Timeouts};
use super::visitor::Visitor;
use crate::client::{self, BalancedClient, ErrorKind, HostClient, Upload};
use crate::message::Source;
use crate::server::BodyReader;
use crate::{Request, RequestCtx, Response, Result, Version};

/// How often a streamed request goes to the same upstream again, if that has not acted on it. An HTTP/2
/// server refuses the streams that cross its GOAWAY.
const MAX_RESENDS: usize = 2;

/// One request on its way through a proxy.
pub(super) struct Proxied<'a, R> {
    upstreams: &'a BalancedClient,
    settings: &'a Settings,
    on_response: &'a R,
    timeouts: Timeouts,
    visitor: Visitor,
    is_grpc: bool,
}

/// All that has been read of a streamed body, until it is too long or no longer needed.
type Replay = RefCell<Option<Vec<u8>>>;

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
        let visitor = Visitor::new(timeouts.half_close);
        Self { upstreams, settings, on_response, timeouts, visitor, is_grpc }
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
        if let BodyPlace::ToStream = take_body(ctx, request).await? {
            return Box::pin(self.stream(ctx, request, response)).await;
        }
        let (mut failover, interims) = (self.upstreams.failover(), response.collect_interims());
        loop {
            let choice = failover.next(request).map_err(upstream_failed)?;
            let client = self.begin_attempt(ctx, choice.backend());
            let mut sent = {
                let call = pin!(client.send_streaming(request, response));
                self.visitor.wait_for(ctx, call, Some(&interims)).await?
            };
            match sent {
                Ok(ref mut download) => {
                    failover.succeeded(&choice, request, response);
                    return self
                        .responder(choice.backend())
                        .send(ctx, self.on_response, response, download)
                        .await;
                }
                Err(error) => failover.failed(choice, request, error).map_err(upstream_failed)?,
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
        let (mut failover, interims) = (self.upstreams.failover(), response.collect_interims());
        let (mut body, replay) = (ctx.body_reader(), Replay::new(Some(Vec::new())));
        let (mut choice, mut resends) = (failover.next(request).map_err(upstream_failed)?, 0);
        loop {
            self.visitor.set_uploading(true);
            let client = self.begin_attempt(ctx, choice.backend());
            let opened = self.visitor.wait_for(ctx, pin!(client.open(request)), None).await?;
            let error = match opened.map(|it| it.with_upload_timeout(self.timeouts.stall).split()) {
                Err(error) => error,
                Ok((upload, reply)) => {
                    let mut sending = pin!(self.send_body(request, &mut body, upload, &replay));
                    let head = {
                        let head = pin!(reply.response(response));
                        let head = pin!(self.visitor.wait_for(ctx, head, Some(&interims)));
                        self.while_uploading(head, sending.as_mut()).await?
                    };
                    match head {
                        Err(error) => error,
                        Ok(mut download) => {
                            failover.succeeded(&choice, request, response);
                            replay.take();
                            let answer = self.responder(choice.backend()).send(
                                ctx,
                                self.on_response,
                                response,
                                &mut download,
                            );
                            self.while_uploading(pin!(answer), sending.as_mut()).await?;
                            return self.finish_upload(ctx, sending).await;
                        }
                    }
                }
            };
            match &*replay.borrow() {
                Some(start) => _ = request.set_body(start),
                None => request.parts.body.set_source(Source::Spent),
            }
            // A pooled connection may have been closed just as the request set out.
            let may_resend = match error.may_have_been_received() {
                true => resends == 0 && request.method().is_idempotent() && client.retries(),
                false => resends < MAX_RESENDS,
            };
            if error.kind() == ErrorKind::Closed && may_resend && replay.borrow().is_some() {
                resends += 1;
                continue;
            }
            failover.failed(choice, request, error).map_err(upstream_failed)?;
            choice = failover.next(request).map_err(upstream_failed)?;
        }
    }

    fn begin_attempt(&self, ctx: &RequestCtx, backend: &HostClient) -> client::Client {
        ctx.note_upstream(|upstream| upstream.note_attempt(backend.destination()));
        backend.for_gateway(self.timeouts.head)
    }

    fn responder<'b>(&'b self, backend: &'b HostClient) -> Responder<'b> {
        let Self { settings, timeouts, ref visitor, .. } = *self;
        Responder { settings, timeouts, visitor, upstream: backend.destination() }
    }

    /// Fails by the visitor's fault, or if the upstream stalls. If that stops reading in any other way,
    /// its response says why.
    async fn send_body(
        &self,
        request: &Request,
        body: &mut BodyReader,
        mut upload: Upload,
        replay: &Replay,
    ) -> Result {
        let sent = loop {
            let Some(chunk) = body.chunk().await? else {
                copy_trailers(request.headers(), body.trailers(), upload.trailers_mut());
                break upload.finish().await;
            };
            {
                let mut replay = replay.borrow_mut();
                replay.take_if(|start| start.len() + chunk.len() > self.settings.max_replay_size);
                replay.iter_mut().for_each(|start| start.extend_from_slice(chunk));
            }
            if let Err(error) = upload.write_all(chunk).await {
                break Err(error);
            }
        };
        sent.or_else(|error| if error.is_timeout() { Err(upstream_failed(error)) } else { Ok(()) })
    }

    /// Awaits `main`, and meanwhile `sending` unless that has ended.
    fn while_uploading<T>(
        &self,
        mut main: Pin<&mut impl Future<Output = Result<T>>>,
        mut sending: Pin<&mut impl Future<Output = Result>>,
    ) -> impl Future<Output = Result<T>> {
        poll_fn(move |cx| {
            // The end of the upload starts the timeout for the head, and the watch for the visitor.
            loop {
                let polled = main.as_mut().poll(cx);
                if polled.is_ready() || !self.visitor.is_uploading() {
                    return polled;
                }
                let sent = ready!(sending.as_mut().poll(cx));
                self.visitor.set_uploading(false);
                if let Err(error) = sent {
                    return Poll::Ready(Err(error));
                }
            }
        })
    }

    /// An upstream that has accepted a request may still want the rest of it. The visitor gets its
    /// whole response first, since it may be waiting for that.
    async fn finish_upload(
        &self,
        ctx: &mut RequestCtx,
        sending: Pin<&mut impl Future<Output = Result>>,
    ) -> Result {
        let is_accepted = ctx.response_has_begun() && ctx.response.status().is_success();
        if self.visitor.is_uploading() && is_accepted && !self.is_grpc {
            ctx.end_stream().await?;
            _ = sending.await;
        }
        Ok(())
    }
}
