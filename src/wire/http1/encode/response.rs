//! The rules for a response's head: its status line, its framing and its `Connection` field.

use http::{Method, StatusCode, Version};

use crate::wire::Framing;
use crate::wire::short::append;
use crate::wire::syntax::CRLF;

pub(super) const OK: &[u8] = b"HTTP/1.1 200 OK\r\n";

/// A whole `Date` field line, which always has the same length (RFC 9110 §5.6.7).
pub type DateLine = [u8; "Date: Sun, 06 Nov 1994 08:49:37 GMT\r\n".len()];

/// As much of a request's method as the framing of its response depends on.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum MethodKind {
    Head,
    Connect,
    Other,
}

impl MethodKind {
    #[inline(always)]
    pub fn of(method: &Method) -> Self {
        match *method {
            Method::HEAD => Self::Head,
            Method::CONNECT => Self::Connect,
            _ => Self::Other,
        }
    }
}

/// What the sender does with the connection after a response.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Persistence {
    KeepAlive,
    Close,
    /// It goes on in another protocol, or as a tunnel.
    Upgrade,
}

/// What a response's head says of its body, and whether that body is sent.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct ResponseFraming {
    pub announced: Framing,
    pub has_body: bool,
}

impl ResponseFraming {
    /// Frames the response to a request with `method` and `version` (RFC 9112 §6.3).
    ///
    /// `len` is the length of the body, if it is known. `declared` reads the response's own
    /// `Content-Length`, and is called only where that counts.
    #[inline(always)]
    pub fn new<E>(
        status: StatusCode,
        method: MethodKind,
        version: Version,
        len: Option<u64>,
        has_trailers: bool,
        declared: impl FnOnce() -> Result<Option<u64>, E>,
    ) -> Result<Self, E> {
        let bodiless = |announced| Ok(Self { announced, has_body: false });
        match (status.as_u16(), method, len) {
            (200, MethodKind::Other, _) => {}
            (100..200 | 204, ..) | (200..300, MethodKind::Connect, _) => {
                return bodiless(Framing::None);
            }
            // It may have no content (RFC 9110 §15.3.6), but a recipient still looks for a length.
            (205, ..) => return bodiless(Framing::Length(0)),
            // A handler that leaves out the body for HEAD may still declare its length.
            (304, ..) | (_, MethodKind::Head, None | Some(0)) => {
                return bodiless(declared()?.map_or(Framing::None, Framing::Length));
            }
            (_, MethodKind::Head, Some(len)) => return bodiless(Framing::Length(len)),
            _ => {}
        }
        let can_chunk = version != Version::HTTP_10;
        let announced = match len {
            _ if has_trailers && can_chunk => Framing::Chunked,
            Some(len) => Framing::Length(len),
            None => match declared()? {
                Some(len) => Framing::Length(len),
                None if can_chunk => Framing::Chunked,
                None => Framing::UntilClose,
            },
        };
        Ok(Self { announced, has_body: true })
    }

    /// How the bytes that follow the head are framed.
    #[inline(always)]
    pub fn body(self) -> Framing {
        if self.has_body { self.announced } else { Framing::None }
    }
}

/// The line that takes the place of a response's own `Connection` fields, unless those can stand
/// (RFC 9112 §9.3). `version` is the request's, and `says_close` whether they ask for a close.
#[inline(always)]
pub fn connection_line(
    persistence: Persistence,
    version: Version,
    says_close: bool,
) -> Option<&'static [u8]> {
    match persistence {
        Persistence::KeepAlive if version != Version::HTTP_10 => None,
        Persistence::Upgrade => None,
        _ if says_close => None,
        Persistence::KeepAlive => Some(b"Connection: keep-alive\r\n"),
        Persistence::Close => Some(b"Connection: close\r\n"),
    }
}

/// Appends a status line, and `date` after it. An empty `reason` stands for the usual one.
#[inline(always)]
pub fn start_response(
    out: &mut Vec<u8>,
    status: StatusCode,
    reason: &[u8],
    date: Option<&DateLine>,
) {
    match (status == StatusCode::OK && reason.is_empty(), date) {
        (true, Some(date)) => append(out, [OK, date]),
        (true, None) => append(out, [OK]),
        (false, _) => start_any_response(out, status, reason, date),
    }
}

#[inline(never)]
fn start_any_response(
    out: &mut Vec<u8>,
    status: StatusCode,
    reason: &[u8],
    date: Option<&DateLine>,
) {
    let usual = status.canonical_reason().unwrap_or_default().as_bytes();
    let reason = if reason.is_empty() { usual } else { reason };
    append(out, [b"HTTP/1.1 ", status.as_str().as_bytes(), b" ", reason, CRLF]);
    if let Some(date) = date {
        out.extend_from_slice(date);
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::encoded;
    use super::*;

    #[test]
    fn status_lines_keep_the_space_before_an_empty_reason() {
        let date = "Date: Sun, 06 Nov 1994 08:49:37 GMT\r\n";
        let cases = [
            (200, "", "HTTP/1.1 200 OK\r\n"),
            (200, "Fine", "HTTP/1.1 200 Fine\r\n"),
            (404, "", "HTTP/1.1 404 Not Found\r\n"),
            (799, "", "HTTP/1.1 799 \r\n"),
        ];
        for (code, reason, line) in cases {
            let status = StatusCode::from_u16(code).unwrap();
            let start = |date| encoded(|out| start_response(out, status, reason.as_bytes(), date));
            assert_eq!(start(None), line);
            assert_eq!(start(date.as_bytes().first_chunk()), [line, date].concat());
        }
    }

    #[test]
    fn framing_follows_the_status_the_request_and_the_body() {
        use Framing::{Chunked, Length, UntilClose};
        use MethodKind::{Connect, Head, Other};
        let (old, new) = (Version::HTTP_10, Version::HTTP_11);
        // Status, method, version, length, declared length, trailers; announced, has a body.
        let cases = [
            (200, Other, new, Some(3), Some(9), false, Length(3), true),
            (200, Other, new, Some(0), Some(9), false, Length(0), true),
            (200, Other, new, None, Some(9), false, Length(9), true),
            (200, Other, new, None, None, false, Chunked, true),
            (200, Other, old, None, None, false, UntilClose, true),
            (200, Other, new, Some(3), None, true, Chunked, true),
            (200, Other, old, Some(3), None, true, Length(3), true),
            (200, Head, new, Some(3), Some(9), false, Length(3), false),
            (200, Head, new, Some(0), Some(9), false, Length(9), false),
            (200, Head, new, None, None, false, Framing::None, false),
            (200, Connect, new, Some(3), None, false, Framing::None, false),
            (403, Connect, new, Some(3), None, false, Length(3), true),
            (101, Other, new, Some(3), Some(9), false, Framing::None, false),
            (204, Other, new, Some(3), Some(9), true, Framing::None, false),
            (205, Other, new, Some(3), Some(9), true, Length(0), false),
            (304, Other, new, Some(3), Some(9), false, Length(9), false),
            (304, Head, new, Some(3), None, false, Framing::None, false),
        ];
        for case @ (code, method, version, len, declared, trailers, announced, has_body) in cases {
            let (status, declared) =
                (StatusCode::from_u16(code).unwrap(), || Ok::<_, ()>(declared));
            let framing = ResponseFraming::new(status, method, version, len, trailers, declared);
            assert_eq!(framing, Ok(ResponseFraming { announced, has_body }), "{case:?}");
        }
    }
}
