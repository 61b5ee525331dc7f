//! Making the visitor's response from the upstream's.

use std::pin::pin;

use super::download::Relay;
use super::hooks::{Hook, Verdict};
use super::request::{protocol_name, upgrades};
use super::rewrite;
use super::settings::{Settings, Timeouts};
use super::visitor::Visitor;
use crate::client::Download;
use crate::handlers::cors;
use crate::handlers::util::until;
use crate::{Error, RequestCtx, Response, Result, StatusCode, Upgraded, Version};

/// Passes the response of one upstream on.
pub(super) struct Responder<'a> {
    pub(super) settings: &'a Settings,
    pub(super) timeouts: Timeouts,
    pub(super) visitor: Visitor,
    pub(super) is_grpc: bool,
}

/// What an exchange has left to do once the context has its response.
pub(super) enum Rest {
    Nothing,
    /// The upstream's body is not wanted, but it may have accepted an upload that is still under way.
    Upload,
    Body,
    Tunnel,
}

impl Responder<'_> {
    /// Gives the context the head in `response`, and the body if it has arrived, unless `hook` decides
    /// otherwise. Nothing is sent yet, since middleware may edit both.
    pub(super) async fn answer(
        &mut self,
        ctx: &mut RequestCtx,
        hook: &impl Hook<Response>,
        response: &mut Response,
        download: &mut Download,
    ) -> Result<Rest> {
        ctx.note_upstream(|upstream| upstream.note_head(response.status()));
        if let Some(uploader) = self.visitor.uploader() {
            uploader.answered(response.status().is_success());
        }
        let protocols = match response.status() {
            StatusCode::SWITCHING_PROTOCOLS => Some(chosen_protocols(ctx, response)?),
            _ => None,
        };
        response.headers_mut().strip_hop_by_hop();
        if cors::is_in_force(ctx) {
            response.headers_mut().retain(|name, _| !cors::is_cors_field(name));
        }
        if let Some(protocols) = &protocols {
            response.set_header("Connection", "upgrade").set_header("Upgrade", protocols);
        }
        if let Some(upstream) = download.upstream() {
            rewrite::apply(self.settings, ctx, upstream, response);
        }
        response.defer_body();
        let verdict = self.visitor.while_uploading(pin!(hook.call(ctx, response))).await??;
        let has_own_body = !response.is_body_deferred()?;

        if verdict == Verdict::Answered {
            Ok(Rest::Upload)
        } else if has_own_body {
            for name in ["content-encoding", "content-range", "etag"] {
                response.headers_mut().remove(name);
            }
            ctx.response.relay_from(response);
            Ok(Rest::Upload)
        } else if protocols.is_some() && response.status() == StatusCode::SWITCHING_PROTOCOLS {
            ctx.response.relay_from(response);
            Ok(Rest::Tunnel)
        } else if download.has_arrived() && (!self.visitor.is_uploading() || ctx.request.is_grpc())
        {
            // This also keeps a gRPC response without a message in one block, as it has to be.
            let earlier = Some(ctx.response.trailers()).filter(|it| !it.is_empty()).cloned();
            download.read_body(&mut ctx.response).await?;
            if let Some(earlier) = earlier {
                ctx.response.trailers_mut().extend(earlier.iter());
            }
            ctx.response.relay_from(response);
            Ok(Rest::Nothing)
        } else {
            let may_have_trailers = response.version() == Version::HTTP_2
                && (response.headers().contains("trailer") || ctx.request.is_grpc());
            if may_have_trailers {
                // HTTP/1.1 has trailers only behind chunks.
                response.headers_mut().remove("content-length");
            }
            ctx.response.relay_from(response);
            Ok(Rest::Body)
        }
    }

    /// Leaves the `rest` to the context, for when the middleware has returned.
    #[inline]
    pub(super) fn leave(self, ctx: &mut RequestCtx, rest: Rest, download: Download) -> Result {
        match rest {
            Rest::Upload if self.visitor.is_uploading() => {
                ctx.keep_source(self.into_relay(download))
            }
            Rest::Nothing | Rest::Upload => {}
            Rest::Body => {
                let len = download.remaining();
                ctx.set_body_source(self.into_relay(download), len);
            }
            Rest::Tunnel => open_tunnel(ctx, download.upgrade()?, self.timeouts),
        }
        Ok(())
    }

    fn into_relay(self, mut download: Download) -> Relay {
        let Timeouts { stall, quiet, .. } = self.timeouts;
        download.set_stall_timeout(download.remaining().map_or(quiet, |_| stall));
        Relay {
            download,
            visitor: self.visitor,
            finishes_upload: !self.is_grpc,
            stall_timeout: stall,
        }
    }
}

/// The `Upgrade` of a 101, which may name only what was offered (RFC 9110 §7.8).
#[cold]
fn chosen_protocols(ctx: &RequestCtx, response: &Response) -> Result<Vec<u8>> {
    let is_offered = |chosen: &[u8]| {
        upgrades(&ctx.request)
            .any(|it| protocol_name(it).eq_ignore_ascii_case(protocol_name(chosen)))
    };
    let headers = response.headers();
    match headers.get_bytes("upgrade").filter(|chosen| !chosen.is_empty()) {
        Some(chosen) if headers.get_list("upgrade").next().is_some_and(is_offered) => {
            Ok(chosen.to_vec())
        }
        _ => Err(Error::new(StatusCode::BAD_GATEWAY, "the upstream switched protocols unasked")),
    }
}

/// Has the response sent after the middleware, and then leaves the tunnel to a task, so that it holds no
/// context. A shutdown cuts it, since it has no end to wait for.
#[cold]
fn open_tunnel(ctx: &mut RequestCtx, upstream: Upgraded, timeouts: Timeouts) {
    let stopping = ctx.stopping();
    ctx.response.set_body("");
    ctx.upgrade_later(async move |visitor| {
        let mut tunnel = visitor.tunnel(upstream, timeouts.stall, timeouts.quiet);
        tokio::spawn(async move {
            match until(Some(pin!(stopping)), &mut tunnel).await {
                Some(Ok(())) => {}
                Some(Err(error)) => tracing::debug!(%error, "a tunnel was cut"),
                None => tracing::debug!(error = "the server is shutting down", "a tunnel was cut"),
            }
        });
        Ok(())
    });
}
