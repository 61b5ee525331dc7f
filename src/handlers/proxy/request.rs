//! Making the upstream's request from the visitor's.

use super::forwarded::{self, ForwardedField};
use super::settings::{HostField, Settings};
use crate::handlers::hosts::is_plain_host;
use crate::message::Source;
use crate::wire::list_items;
use crate::{Error, Headers, Method, Request, RequestCtx, Result, StatusCode, Uri, Version};

/// A body of up to this many bytes is read first, and leaves in one write with its head.
const SMALL_BODY: usize = 16 * 1024;

/// Gives `request` its head. Its body is left unread, for [`take_body`].
#[inline]
pub(super) fn prepare(settings: &Settings, ctx: &RequestCtx, request: &mut Request) -> Result {
    let received = &ctx.request;
    if received.method() == Method::CONNECT {
        return Err(Error::public(StatusCode::NOT_IMPLEMENTED, "this is a reverse proxy"));
    }
    let host = received.host();
    if let Some(fault) = path_fault(settings, received.uri()).or_else(|| head_fault(received, host))
    {
        return Err(Error::public(StatusCode::BAD_REQUEST, fault));
    }
    request.reset();
    request.set_method(received.method().clone());
    request.parts.is_relayed = true;
    request.parts.body.source = Source::Unread;

    let ((uri, headers), is_vouched_for) = (request.head_mut(), forwarded::is_vouched_for(ctx));
    headers.clone_from(received.headers());
    // The server answers `Expect` itself, and `HTTP2-Settings` is the other half of `Upgrade: h2c`.
    headers.strip_hop_by_hop_and(|name| {
        [&b"host"[..], b"expect", b"http2-settings"].iter().any(|it| it.eq_ignore_ascii_case(name))
            || ForwardedField::of(name).is_some_and(|it| !(is_vouched_for && it.is_passed_on()))
    });
    match (&settings.host, host) {
        (HostField::Fixed(host), _) => _ = headers.append("Host", &**host),
        (HostField::Visitor, Some(host)) => _ = headers.append("Host", host),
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
    Ok(())
}

/// Why an upstream might read the path otherwise than the router did.
fn path_fault(settings: &Settings, uri: &Uri) -> Option<&'static str> {
    if !uri.raw_path().iter().any(|byte| matches!(byte, b'%' | b'\\' | b';' | b'#')) {
        None
    } else if uri.raw_path().contains(&b'#') {
        Some("the path has a `#` in it")
    } else if uri.hides_dot_segment() {
        Some("the path has a disguised `.` or `..` in it")
    } else if !settings.passes_encoded_slashes && uri.has_encoded_slash() {
        Some("the path has an encoded slash or a backslash in it")
    } else {
        None
    }
}

/// Why an upstream might read the host or the body otherwise than the guards did.
fn head_fault(request: &Request, host: Option<&str>) -> Option<&'static str> {
    let describes_body = |name: &[u8]| {
        [&b"content-encoding"[..], b"content-type"].iter().any(|it| it.eq_ignore_ascii_case(name))
    };
    if !host.is_none_or(|host| is_plain_host(host.as_bytes())) {
        Some("the host is neither a name nor an address")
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

/// gRPC-Web is not meant: it is ordinary HTTP.
pub(super) fn is_grpc(request: &Request) -> bool {
    let content_type = request.headers().get_bytes("content-type").unwrap_or_default();
    content_type.split_at_checked("application/grpc".len()).is_some_and(|(start, rest)| {
        start.eq_ignore_ascii_case(b"application/grpc") && matches!(rest, [] | [b'+' | b';', ..])
    })
}

/// Where the body of the upstream's request is.
pub(super) enum BodyPlace {
    InRequest,
    ToStream,
}

/// Gives `request` the visitor's body, unless a hook has set another, or it has to be streamed.
pub(super) async fn take_body(ctx: &mut RequestCtx, request: &mut Request) -> Result<BodyPlace> {
    if !matches!(request.parts.body.source, Source::Unread) {
        if ctx.request.headers().contains("content-encoding") {
            request.headers_mut().remove("content-encoding");
        }
        return Ok(BodyPlace::InRequest);
    }
    request.parts.body.clear();
    if ctx.has_unread_body() {
        // Over HTTP/2 trailers can follow a declared length, and a GET can have a body unannounced.
        let may_have_trailers =
            ctx.request.version() == Version::HTTP_2 && ctx.request.headers().contains("trailer");
        match ctx.unread_len() {
            // One that is over the limit fails here, before an upstream is troubled with it.
            Some(len) if len <= SMALL_BODY as u64 || len > ctx.max_body_size() => {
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
        copy_trailers(ctx.request.trailers(), request.trailers_mut());
    }
    Ok(BodyPlace::InRequest)
}

/// Some servers merge trailers into the head, so they may not say who the client is either.
pub(super) fn copy_trailers(from: &Headers, to: &mut Headers) {
    to.clone_from(from);
    to.strip_hop_by_hop_and(|name| ForwardedField::of(name).is_some());
}
