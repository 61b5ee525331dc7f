//! Making the upstream's request from the visitor's.

use std::time::Duration;

use super::forwarded;
use super::reserved::Reserved;
use super::rewrite::raw_prefix;
use super::settings::{HostField, Settings};
use crate::handlers::hosts::{NOT_A_HOST, is_plain_host};
use crate::handlers::router::rivals;
use crate::{Error, Headers, Method, Request, RequestCtx, Result, StatusCode, Version};

/// A body of up to this many bytes is read first, and leaves in one write with its head.
const SMALL_BODY: usize = 16 * 1024;
/// So is one of up to this many that has arrived without a length. It draws nothing on the memory budget.
const SMALL_UNDECLARED_BODY: usize = 64 * 1024;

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
    let is_vouched_for = forwarded::is_vouched_for(ctx);
    let is_withheld = |reserved| !(is_vouched_for && reserved == Reserved::Trusted);
    // This leaves out `Expect`, which comes back if the body is still held back.
    request.relay_from(received, |name| Reserved::of(name).is_some_and(is_withheld));
    let headers = request.headers_mut();
    // What middleware has set is the gateway's own word.
    for (name, value) in received.headers().added_by_program() {
        if Reserved::of(name).is_some_and(|it| is_withheld(it) && it != Reserved::Rewritten) {
            headers.append(name, value);
        }
    }
    match (&settings.host, host) {
        (HostField::Fixed(host), _) => _ = headers.append("Host", host.as_bytes()),
        (HostField::Visitor, Some(host)) => _ = headers.append("Host", host.as_bytes()),
        _ => {}
    }
    forwarded::write(ctx, host, headers);
    if received.headers().has_token("te", "trailers") {
        headers.append("TE", "trailers").append("Connection", "TE");
    }
    if upgrades(received).next().is_some() {
        let protocols = Vec::from_iter(upgrades(received)).join(&b", "[..]);
        // Some servers look for this in the first `Connection` only.
        let options = if headers.contains("te") { "upgrade, TE" } else { "upgrade" };
        headers.append("Upgrade", protocols).set("Connection", options);
    }

    let depth = settings.stripped_segments(received);
    if depth > 0 {
        headers.remove("x-forwarded-prefix");
        let uri = std::mem::take(request.uri_mut());
        // Without empty segments, since a redirect that starts with `//` leads to another host.
        forwarded::append_with(request.headers_mut(), "X-Forwarded-Prefix", |out| {
            for segment in raw_prefix(&uri, depth).split(|&byte| byte == b'/') {
                if !segment.is_empty() {
                    out.push(b'/');
                    out.extend_from_slice(segment);
                }
            }
        });
        *request.uri_mut() = uri;
        request.uri_mut().strip_segments(depth);
    }
    request.uri_mut().prepend_path(settings.prefix());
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
    } else if request.headers().get_list("connection").any(describes_body) {
        Some("`Connection` names a field that describes the body")
    } else {
        None
    }
}

/// The protocols that `request` may switch to. In a tunnel that carries HTTP, no guard would see the
/// requests.
pub(super) fn upgrades(request: &Request) -> impl Iterator<Item = &[u8]> {
    let offered = request.upgrade().map(|_| request.headers().get_list("upgrade"));
    offered.into_iter().flatten().filter(|protocol| {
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
    if !request.is_body_deferred()? {
        if ctx.request.headers().contains("content-encoding") {
            request.headers_mut().remove("content-encoding");
        }
        return Ok(BodyPlace::InRequest);
    }
    request.set_body("");
    if ctx.has_unread_body() && is_body_in_doubt(ctx) {
        // The wait has an end, since such a visitor may want to hear from the upstream first.
        Box::pin(tokio::time::timeout(patience, ctx.peek_raw_body(1))).await.unwrap_or(Ok(&[]))?;
    }
    if ctx.has_unread_body() {
        // Over HTTP/2 trailers can follow a declared length. Without one, the length is known only
        // if the body has arrived, and its trailers with it.
        let is_undeclared = is_length_undeclared(&ctx.request);
        let may_have_trailers = is_undeclared
            || (ctx.request.version() == Version::HTTP_2
                && ctx.request.headers().contains("trailer"));
        let max_read = if is_undeclared { SMALL_UNDECLARED_BODY } else { SMALL_BODY };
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
        _ => match ctx.request.share_body() {
            Some(shared) => _ = request.set_body_shared(shared),
            // Middleware has consumed it, and this fails with the cause.
            None => _ = request.set_body(ctx.read_body().await?),
        },
    }
    if !ctx.request.trailers().is_empty() {
        let mut trailers = std::mem::take(request.trailers_mut());
        copy_trailers(request.headers(), ctx.request.trailers(), &mut trailers);
        *request.trailers_mut() = trailers;
    }
    Ok(BodyPlace::InRequest)
}

/// Whether a request that seldom has a body may just not have ended yet. Some HTTP/2 clients end a
/// GET with a frame of its own, and many servers refuse a GET that is chunked.
fn is_body_in_doubt(ctx: &RequestCtx) -> bool {
    const SELDOM: [Method; 5] =
        [Method::GET, Method::HEAD, Method::DELETE, Method::OPTIONS, Method::TRACE];

    is_length_undeclared(&ctx.request)
        && SELDOM.contains(ctx.request.method())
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
    to.strip_hop_by_hop();
    to.retain(|name, _| Reserved::of(name.as_bytes()).is_none() && !head.is_edited(name));
}
