//! Sending the upstream's response on to the visitor.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Poll, ready};

use super::hooks::{Hook, Verdict};
use super::request::{is_grpc, protocol_name, upgrades};
use super::settings::{Settings, Timeouts};
use super::visitor::Visitor;
use super::{rewrite, tunnel};
use crate::client::{self, Destination, Download};
use crate::handlers::relay::{is_additive, is_event_stream};
use crate::message::Source;
use crate::transport::Pipe;
use crate::wire::list_items;
use crate::{Error, Method, RequestCtx, Response, Result, StatusCode, Version};

/// A shorter body is copied, which takes no more system calls.
const MIN_SPLICED: u64 = 64 * 1024;

/// Passes the response of one upstream on.
pub(super) struct Responder<'a> {
    pub(super) settings: &'a Settings,
    pub(super) timeouts: Timeouts,
    pub(super) visitor: &'a Visitor,
    pub(super) upstream: &'a Destination,
}

impl Responder<'_> {
    /// Answers with the head in `response` and the body in `download`, unless `hook` decides otherwise.
    pub(super) async fn send(
        self,
        ctx: &mut RequestCtx,
        hook: &impl Hook<Response>,
        response: &mut Response,
        download: &mut Download,
    ) -> Result {
        ctx.note_upstream(|upstream| upstream.note_head(response.status()));
        let protocols = match response.status() {
            StatusCode::SWITCHING_PROTOCOLS => Some(chosen_protocols(ctx, response)?),
            _ => None,
        };
        response.headers_mut().strip_hop_by_hop();
        if let Some(protocols) = &protocols {
            response.set_header("Connection", "upgrade").set_header("Upgrade", protocols);
        }
        rewrite::apply(self.settings, ctx, self.upstream, response);
        response.parts.body.set_source(Source::Unread);
        if hook.call(ctx, response).await? == Verdict::Answered {
            return Ok(());
        }

        let is_replaced = !matches!(response.parts.body.source, Source::Unread);
        let may_have_trailers = response.version() == Version::HTTP_2
            && (response.headers().contains("trailer") || is_grpc(&ctx.request));
        let is_accepted_early = self.visitor.is_uploading() && response.status().is_success();
        if is_replaced {
            for name in ["content-encoding", "content-range", "etag"] {
                response.headers_mut().remove(name);
            }
            adopt_head(&mut ctx.response, response);
            std::mem::swap(&mut ctx.response.parts.body, &mut response.parts.body);
            Ok(())
        } else if protocols.is_some() && response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let upstream = download.take_connection().map_err(upstream_failed)?;
            adopt_head(&mut ctx.response, response);
            Box::pin(tunnel::open(ctx, upstream, self.timeouts)).await
        } else if download.has_arrived() && (!is_accepted_early || is_grpc(&ctx.request)) {
            // This also keeps a gRPC response without a message in one block, as it has to be.
            download.read_body(&mut ctx.response).await.map_err(upstream_failed)?;
            adopt_head(&mut ctx.response, response);
            Ok(())
        } else {
            if may_have_trailers {
                // HTTP/1.1 has trailers only behind chunks.
                response.headers_mut().remove("content-length");
            }
            adopt_head(&mut ctx.response, response);
            self.stream(ctx, download).await
        }
    }

    async fn stream(&self, ctx: &mut RequestCtx, download: &mut Download) -> Result {
        let Timeouts { stall, quiet, .. } = self.timeouts;
        download.set_stall_timeout(download.remaining().map_or(quiet, |_| stall));
        // A subscription has no end for a shutdown to wait for, and its client asks again.
        let is_endless = ctx.request.method() == Method::GET && is_event_stream(&ctx.response);
        let mut stopping = pin!(ctx.stopping());
        ctx.response.set_body("");
        let mut body = ctx.stream().await?;
        let mut may_splice = !is_endless
            && download.remaining().is_some_and(|len| len >= MIN_SPLICED)
            && ctx.can_write_pipes();
        loop {
            if may_splice && download.can_fill_pipe() {
                may_splice = self.splice(ctx, download).await?;
                continue;
            }
            let chunk = pin!(download.chunk());
            let chunk = tokio::select! {
                biased;
                () = &mut stopping, if is_endless => return Err(shutting_down()),
                chunk = self.visitor.wait_for(ctx, chunk, None) => chunk?.map_err(upstream_failed)?,
            };
            let Some(chunk) = chunk else { break };
            body.write_all(chunk).await?;
        }
        ctx.response.trailers_mut().clone_from(download.trailers());
        Ok(())
    }

    /// Moves the next bytes from socket to socket, inside the kernel. False if there is no pipe.
    async fn splice(&self, ctx: &RequestCtx, download: &mut Download) -> Result<bool> {
        poll_fn(|cx| ctx.poll_room(cx)).await?;
        let moved = pin!(poll_fn(|cx| {
            let moved = Pipe::lend(|pipe| {
                ready!(download.poll_fill_pipe(cx, pipe)).map_err(upstream_failed)?;
                ctx.write_pipe(cx, pipe)?;
                Poll::Ready(Ok(true))
            });
            moved.unwrap_or(Poll::Ready(Ok(false)))
        }));
        self.visitor.wait_for(ctx, moved, None).await?
    }
}

/// The `Upgrade` of a 101, which may name only what was offered (RFC 9110 §7.8).
#[cold]
fn chosen_protocols(ctx: &RequestCtx, response: &Response) -> Result<Vec<u8>> {
    let is_offered = |chosen: &[u8]| {
        upgrades(&ctx.request)
            .any(|it| protocol_name(it).eq_ignore_ascii_case(protocol_name(chosen)))
    };
    match response.headers().get_bytes("upgrade") {
        Some(chosen) if list_items(chosen).next().is_some_and(is_offered) => Ok(chosen.to_vec()),
        _ => Err(Error::new(StatusCode::BAD_GATEWAY, "the upstream switched protocols unasked")),
    }
}

/// Gives `response` the head of `upstream`. Fields that middleware has set already stay, unless the
/// upstream has the same. [Additive](is_additive) ones always stay.
#[inline]
fn adopt_head(response: &mut Response, upstream: &mut Response) {
    response.set_status(upstream.status());
    std::mem::swap(&mut response.reason, &mut upstream.reason);
    std::mem::swap(response.headers_mut(), upstream.headers_mut());
    response.parts.is_relayed = true;
    let (headers, earlier) = (response.headers_mut(), upstream.headers_mut());
    if !earlier.is_empty() {
        earlier.retain(|name, _| is_additive(name) || !headers.contains(name));
        headers.extend(earlier.iter());
    }
}

#[cold]
fn shutting_down() -> Error {
    Error::new(StatusCode::SERVICE_UNAVAILABLE, "the server is shutting down")
}

#[cold]
pub(super) fn upstream_failed(error: client::Error) -> Error {
    Error::new(error.gateway_status(), error)
}
