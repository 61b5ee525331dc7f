//! A request's URI as text for the `http` crate.

use std::fmt::Write as _;

use crate::handlers::router::rivals;
use crate::{RequestCtx, Result};

/// The URI with the path that was routed, below the mount. With the path as it was sent, `/admin/../x`
/// would pass a guard here as `/x` and then match `/admin/{*rest}` in the service.
pub(super) fn routed_uri(ctx: &RequestCtx) -> Result<String> {
    rivals::check_path(ctx)?;
    let request = &ctx.request;
    let uri = request.uri();
    let mut out = String::with_capacity(uri.target().len());
    if !uri.target().starts_with(b"/") {
        push_escaped(&mut out, uri.target());
        return Ok(out);
    }
    if let Some(authority) = uri.authority().and(request.host()) {
        out.extend([uri.scheme(), "://", authority]);
    }
    if request.mount_depth() == 0 && uri.path_bytes() == uri.raw_path() {
        push_escaped(&mut out, uri.target());
        return Ok(out);
    }

    let mut stripped = uri.clone();
    stripped.strip_segments(request.mount_depth());
    // That may leave `//`, which a router reads as one slash.
    let path = stripped.raw_path();
    for segment in path.split(|&byte| byte == b'/').filter(|segment| !segment.is_empty()) {
        out.push('/');
        push_escaped(&mut out, segment);
    }
    if path.ends_with(b"/") {
        out.push('/');
    }
    if let Some(query) = uri.raw_query() {
        out.push('?');
        push_escaped(&mut out, query);
    }
    Ok(out)
}

/// Escapes the bytes that this server accepts in a target and the `http` crate may not.
pub(super) fn push_escaped(out: &mut String, raw: &[u8]) {
    for &byte in raw {
        match byte {
            b'"' | b'#' | b'<' | b'>' | b'`' | 0x7f.. => _ = write!(out, "%{byte:02X}"),
            _ => out.push(char::from(byte)),
        }
    }
}
