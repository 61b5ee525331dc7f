//! The rules for a request's head: its request line, its `Host` field and its framing.

use std::fmt;

use http::{Method, Version};

use crate::wire::Framing;
use crate::wire::short::append;
use crate::wire::syntax::CRLF;

/// A request target in one of its forms (RFC 9112 §3.2).
#[derive(Clone, Copy, Debug)]
pub enum Target<'a> {
    /// A path and query, or `*`, for the origin server.
    Origin(&'a [u8]),
    /// A whole `http` URL, for a proxy that forwards the request.
    Absolute { authority: &'a str, path_and_query: &'a [u8] },
    /// The far end of a tunnel, for CONNECT. It always has a port (RFC 9110 §9.3.6).
    Authority { authority: &'a str, default_port: u16 },
}

/// Appends a request line.
#[inline]
pub fn request_line(out: &mut Vec<u8>, method: &Method, target: Target<'_>, version: Version) {
    let end = match version {
        Version::HTTP_10 => b" HTTP/1.0\r\n",
        _ => b" HTTP/1.1\r\n",
    };
    match target {
        Target::Origin(target) if *method == Method::GET => append(out, [b"GET ", target, end]),
        _ => any_request_line(out, method, target, end),
    }
}

fn any_request_line(out: &mut Vec<u8>, method: &Method, target: Target<'_>, end: &[u8; 11]) {
    append(out, [method.as_str().as_bytes(), b" "]);
    match target {
        Target::Origin(target) => out.extend_from_slice(target),
        Target::Absolute { authority, path_and_query } => {
            out.extend_from_slice(b"http://");
            write_authority(out, authority);
            // An empty path stands for `*` here (§3.2.4).
            if path_and_query != b"*" {
                out.extend_from_slice(path_and_query);
            }
        }
        Target::Authority { authority, default_port } => {
            write_authority(out, authority);
            if authority.ends_with(']') || !authority.contains(':') {
                append(out, [b":", itoa::Buffer::new().format(default_port).as_bytes()]);
            }
        }
    }
    out.extend_from_slice(end);
}

/// Appends the `Host` field line.
#[inline]
pub fn host(out: &mut Vec<u8>, authority: &str) {
    out.extend_from_slice(b"Host: ");
    write_authority(out, authority);
    out.extend_from_slice(CRLF);
}

/// The zone of an IPv6 address means something only on this machine, so it is left out
/// (RFC 6874 §4).
#[inline]
fn write_authority(out: &mut Vec<u8>, authority: &str) {
    let bytes = authority.as_bytes();
    match authority.starts_with('[').then(|| authority.find('%').zip(authority.find(']'))) {
        Some(Some((zone, end))) => append(out, [&bytes[..zone], &bytes[end..]]),
        _ => out.extend_from_slice(bytes),
    }
}

/// Frames a request whose body has `len` bytes.
#[inline]
pub fn request_framing(method: &Method, version: Version, len: u64, has_trailers: bool) -> Framing {
    match len {
        _ if has_trailers && version != Version::HTTP_10 => Framing::Chunked,
        0 if !expects_body(method) => Framing::None,
        _ => Framing::Length(len),
    }
}

/// Frames a request whose body has no length but the one that its fields may have `declared`.
pub fn stream_framing(
    version: Version,
    declared: Option<u64>,
    has_trailers: bool,
) -> Result<Framing, FramingError> {
    let can_chunk = version != Version::HTTP_10;
    match declared {
        Some(len) if !(has_trailers && can_chunk) => Ok(Framing::Length(len)),
        _ if can_chunk => Ok(Framing::Chunked),
        _ => Err(FramingError::LengthRequired),
    }
}

/// The framing that a request's own fields announce, for a caller who wrote them itself.
pub fn announced_framing(
    declared: Option<u64>,
    has_transfer_encoding: bool,
    names_chunked: bool,
) -> Result<Framing, FramingError> {
    match declared {
        None if names_chunked => Ok(Framing::Chunked),
        _ if has_transfer_encoding => Err(FramingError::TransferEncoding),
        _ => Ok(declared.map_or(Framing::None, Framing::Length)),
    }
}

/// Whether `method` gives a body a meaning, so that even an empty one is announced
/// (RFC 9110 §8.6).
#[inline]
pub fn expects_body(method: &Method) -> bool {
    !matches!(
        *method,
        Method::GET
            | Method::HEAD
            | Method::DELETE
            | Method::OPTIONS
            | Method::TRACE
            | Method::CONNECT
    )
}

/// Why a request's body cannot be framed.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum FramingError {
    LengthRequired,
    TransferEncoding,
}

impl fmt::Display for FramingError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::LengthRequired => {
                "an HTTP/1.0 request cannot be chunked; declare the length of its body"
            }
            Self::TransferEncoding => {
                "Transfer-Encoding must name `chunked`, and excludes Content-Length"
            }
        })
    }
}

impl std::error::Error for FramingError {}

#[cfg(test)]
mod tests {
    use super::super::tests::encoded;
    use super::*;

    #[test]
    fn targets_have_their_forms_and_no_zone() {
        let absolute = |authority, path_and_query| Target::Absolute { authority, path_and_query };
        let tunnel = |authority| Target::Authority { authority, default_port: 443 };
        let cases = [
            (Method::GET, Target::Origin(b"/a?b"), "GET /a?b"),
            (Method::OPTIONS, Target::Origin(b"*"), "OPTIONS *"),
            (Method::GET, absolute("a.test:81", b"/a?b"), "GET http://a.test:81/a?b"),
            (Method::GET, absolute("[fe80::1%25lo]", b"/"), "GET http://[fe80::1]/"),
            (Method::OPTIONS, absolute("a.test", b"*"), "OPTIONS http://a.test"),
            (Method::CONNECT, tunnel("a.test"), "CONNECT a.test:443"),
            (Method::CONNECT, tunnel("a.test:81"), "CONNECT a.test:81"),
            (Method::CONNECT, tunnel("[::1]"), "CONNECT [::1]:443"),
            (Method::CONNECT, tunnel("[fe80::1%25lo]:81"), "CONNECT [fe80::1]:81"),
        ];
        for (method, target, start) in cases {
            let line = encoded(|out| request_line(out, &method, target, Version::HTTP_11));
            assert_eq!(line, format!("{start} HTTP/1.1\r\n"));
        }
    }

    #[test]
    fn framing_follows_the_method_the_version_and_the_body() {
        use Framing::{Chunked, Length};
        let (old, new) = (Version::HTTP_10, Version::HTTP_11);
        assert_eq!(request_framing(&Method::GET, new, 0, false), Framing::None);
        assert_eq!(request_framing(&Method::GET, new, 3, false), Length(3));
        assert_eq!(request_framing(&Method::POST, new, 0, false), Length(0));
        assert_eq!(request_framing(&Method::POST, new, 3, true), Chunked);
        assert_eq!(request_framing(&Method::POST, old, 3, true), Length(3));

        assert_eq!(stream_framing(new, None, false), Ok(Chunked));
        assert_eq!(stream_framing(new, Some(3), false), Ok(Length(3)));
        assert_eq!(stream_framing(new, Some(3), true), Ok(Chunked));
        assert_eq!(stream_framing(old, Some(3), true), Ok(Length(3)));
        assert_eq!(stream_framing(old, None, false), Err(FramingError::LengthRequired));

        assert_eq!(announced_framing(None, false, false), Ok(Framing::None));
        assert_eq!(announced_framing(Some(3), false, false), Ok(Length(3)));
        assert_eq!(announced_framing(None, true, true), Ok(Chunked));
        assert_eq!(announced_framing(None, true, false), Err(FramingError::TransferEncoding));
        assert_eq!(announced_framing(Some(3), true, true), Err(FramingError::TransferEncoding));
    }
}
