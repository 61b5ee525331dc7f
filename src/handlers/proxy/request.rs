//! Making the upstream's request from the visitor's.

use std::time::Duration;

use super::forwarded;
use super::reserved::Reserved;
use super::settings::{HostField, Settings};
use crate::budget::SMALL;
use crate::handlers::hosts::{NOT_A_HOST, is_plain_host};
use crate::handlers::router::rivals;
use crate::message::Source;
use crate::transport::misuse;
use crate::wire::{encode, list_items};
use crate::{Error, Headers, Method, Request, RequestCtx, Result, StatusCode, Version};

/// A body of up to this many bytes is read first, and leaves in one write with its head.
const SMALL_BODY: usize = 16 * 1024;

/// Gives `request` its head. Its body is left unread, for [`take_body`].
#[inline]
pub(super) fn prepare(settings: &Settings, ctx: &RequestCtx, request: &mut Request) -> Result {
    let received = &ctx.request;
    if received.method() == Method::CONNECT {
        return Err(Error::refusal(StatusCode::NOT_IMPLEMENTED, "this is a reverse proxy"));
    }
    check_path(settings, ctx)?;
    let host = received.host().filter(|host| !host.is_empty());
    if let Some(fault) = head_fault(received, host) {
        return Err(Error::public(StatusCode::BAD_REQUEST, fault));
    }
    request.reset();
    request.set_method(received.method().clone());
    request.parts.is_relayed = true;
    request.parts.body.source = Source::Unread;

    let ((uri, headers), is_vouched_for) = (request.head_mut(), forwarded::is_vouched_for(ctx));
    let is_withheld = |reserved| !(is_vouched_for && reserved == Reserved::Trusted);
    headers.clone_from(received.headers());
    // `Expect` comes back if the body is still held back, and `HTTP2-Settings` is the other half of
    // `Upgrade: h2c`.
    headers.strip_hop_by_hop_and(|name| {
        [&b"host"[..], b"expect", b"http2-settings"].iter().any(|it| it.eq_ignore_ascii_case(name))
            || Reserved::of(name).is_some_and(is_withheld)
    });
    // What middleware has set is the gateway's own word.
    for (name, value) in received.headers().added_by_program() {
        if Reserved::of(name).is_some_and(|it| is_withheld(it) && it != Reserved::Rewritten) {
            headers.append(name, value);
        }
    }
    match (&settings.host, host) {
        (HostField::Fixed(host), _) => headers.append_literal("Host", host.as_bytes()),
        (HostField::Visitor, Some(host)) => headers.append_literal("Host", host.as_bytes()),
        _ => {}
    }
    forwarded::write(ctx, host, headers);
    if received.headers().has_token("te", "trailers") {
        headers.append_literal("TE", b"trailers");
        headers.append_literal("Connection", b"TE");
    }
    if upgrades(received).next().is_some() {
        let protocols = Vec::from_iter(upgrades(received)).join(&b", "[..]);
        // Some servers look for this in the first `Connection` only.
        let options = if headers.contains("te") { "upgrade, TE" } else { "upgrade" };
        headers.append("Upgrade", protocols).set("Connection", options);
    }

    let depth = settings.stripped_segments(received);
    uri.copy_target(received.uri());
    if depth > 0 {
        // `raw_prefix` needs this first.
        uri.remove_dot_segments();
        headers.remove("x-forwarded-prefix");
        // Without empty segments, since a redirect that starts with `//` leads to another host.
        headers.append_with(b"X-Forwarded-Prefix", |out| {
            for segment in uri.raw_prefix(depth).split(|&byte| byte == b'/') {
                if !segment.is_empty() {
                    out.push(b'/');
                    out.extend_from_slice(segment);
                }
            }
        });
        uri.strip_segments(depth);
    }
    uri.prepend_path(settings.prefix());
    super::login::attach_session(ctx, request);
    Ok(())
}

/// Fails if an upstream might read the path otherwise than the guards did.
fn check_path(settings: &Settings, ctx: &RequestCtx) -> Result {
    rivals::check_case(ctx)?;
    let request = &ctx.request;
    let path = request.uri().raw_path();
    if !path.iter().any(|byte| matches!(byte, b'%' | b'\\' | b';' | b'#')) {
        return Ok(());
    }
    let fault = if path.contains(&b'#') || request.uri().path_bytes().contains(&0) {
        "the path has a `#` or a NUL in it"
    } else if !settings.passes_encoded_slashes && request.uri().has_encoded_slash() {
        "the path has an encoded slash or a backslash in it"
    } else {
        return rivals::check_path(ctx);
    };
    Err(Error::public(StatusCode::BAD_REQUEST, fault))
}

/// Why an upstream might read the host or the body otherwise than the guards did.
fn head_fault(request: &Request, host: Option<&str>) -> Option<&'static str> {
    let describes_body = |name: &[u8]| {
        [&b"content-encoding"[..], b"content-type"].iter().any(|it| it.eq_ignore_ascii_case(name))
    };
    if !host.is_none_or(|host| is_plain_host(host.as_bytes())) {
        Some(NOT_A_HOST)
    } else if request.headers().get_all_bytes("connection").flat_map(list_items).any(describes_body)
    {
        Some("`Connection` names a field that describes the body")
    } else {
        None
    }
}

/// The protocols that `request` may switch to. In a tunnel that carries HTTP, no guard would see the
/// requests.
pub(super) fn upgrades(request: &Request) -> impl Iterator<Item = &[u8]> {
    let offered = request.upgrade().map(|_| request.headers().get_all_bytes("upgrade"));
    offered.into_iter().flatten().flat_map(list_items).filter(|protocol| {
        let name = protocol_name(protocol);
        ![&b"h2c"[..], b"h2", b"http", b"tls"].iter().any(|it| it.eq_ignore_ascii_case(name))
    })
}

/// A protocol without its version.
pub(super) fn protocol_name(protocol: &[u8]) -> &[u8] {
    protocol.split(|&byte| byte == b'/').next().unwrap_or_default()
}

/// Where the body of the upstream's request is.
pub(super) enum BodyPlace {
    InRequest,
    ToStream,
}

/// Gives `request` the visitor's body, unless a hook has set another, or it has to be streamed.
pub(super) async fn take_body(
    ctx: &mut RequestCtx,
    request: &mut Request,
    patience: Duration,
) -> Result<BodyPlace> {
    request.parts.body.check_not_misread().map_err(misuse)?;
    if !matches!(request.parts.body.source, Source::Unread) {
        if ctx.request.headers().contains("content-encoding") {
            request.headers_mut().remove("content-encoding");
        }
        return Ok(BodyPlace::InRequest);
    }
    request.parts.body.clear();
    if ctx.has_unread_body() && is_body_in_doubt(ctx) {
        // The wait has an end, since such a visitor may want to hear from the upstream first.
        Box::pin(tokio::time::timeout(patience, ctx.read_start(1))).await.unwrap_or(Ok(()))?;
    }
    if ctx.has_unread_body() {
        // Over HTTP/2 trailers can follow a declared length. Without one, the length is known only
        // if the body has arrived, and its trailers with it.
        let is_undeclared = is_length_undeclared(&ctx.request);
        let may_have_trailers = is_undeclared
            || (ctx.request.version() == Version::HTTP_2
                && ctx.request.headers().contains("trailer"));
        let max_read = if is_undeclared { SMALL } else { SMALL_BODY };
        match ctx.unread_len() {
            // One that is over the limit fails here, before an upstream is troubled with it.
            Some(len) if len > ctx.max_body_size() => _ = ctx.read_body().await?,
            Some(len) if len <= max_read as u64 && !ctx.awaits_continue() => {
                ctx.read_body().await?;
            }
            Some(len) if !may_have_trailers => {
                request.set_content_length(len);
                return Ok(BodyPlace::ToStream);
            }
            _ => {
                request
                    .set_header("Transfer-Encoding", "chunked")
                    .headers_mut()
                    .remove("content-length");
                return Ok(BodyPlace::ToStream);
            }
        }
    }
    match ctx.request.try_body() {
        Some(body) if body.len() <= SMALL_BODY => _ = request.set_body(body),
        _ => {
            let body = &mut ctx.request.parts.body;
            let shared = body.share().ok_or_else(|| body.absence())?;
            request.set_body_shared(shared);
        }
    }
    if !ctx.request.trailers().is_empty() {
        let parts = request.parts_mut();
        copy_trailers(&parts.headers, ctx.request.trailers(), &mut parts.trailers);
    }
    Ok(BodyPlace::InRequest)
}

/// Whether a request that seldom has a body may just not have ended yet. Some HTTP/2 clients end a
/// GET with a frame of its own, and many servers refuse a GET that is chunked.
fn is_body_in_doubt(ctx: &RequestCtx) -> bool {
    is_length_undeclared(&ctx.request)
        && !encode::expects_body(ctx.request.method())
        && !ctx.awaits_continue()
        && !ctx.request.is_grpc()
}

/// Whether only the end of its HTTP/2 stream says how long the body of `request` is.
fn is_length_undeclared(request: &Request) -> bool {
    request.version() == Version::HTTP_2 && !request.headers().contains("content-length")
}

/// Some servers merge trailers into the head. So they may not say who the client is either, nor have a name
/// that the gateway has set in `head` or removed from it.
pub(super) fn copy_trailers(head: &Headers, from: &Headers, to: &mut Headers) {
    to.clone_from(from);
    to.strip_hop_by_hop_and(|name| Reserved::of(name).is_some() || head.is_edited(name));
}
