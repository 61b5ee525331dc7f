//! The response, on the server and in the client alike.

use std::fmt;
use std::net::SocketAddr;
use std::time::SystemTime;

use http::StatusCode;

use super::parts::message_methods;
use super::{Interims, InvalidField, Parts, Source, Timings, Uri};
use crate::wire::{self, Field, ResponseHead};

/// An HTTP response. It owns its bytes, and keeps their capacity when it is reused.
///
/// ```
/// use zerohttp::{Response, StatusCode};
///
/// let mut response = Response::new();
/// response.set_status(StatusCode::CREATED).set_header("Location", "/orders/7");
/// write!(response, "order {}", 7);
///
/// assert_eq!(response.body(), b"order 7");
/// ```
#[derive(Default)]
pub struct Response {
    status: StatusCode,
    /// Empty for the status's usual phrase.
    pub(crate) reason: Vec<u8>,
    pub(crate) parts: Parts,
    /// Boxed, so that a response which no client has filled pays one word for it.
    provenance: Option<Box<Provenance>>,
}

/// Where a client got a response.
#[derive(Default)]
struct Provenance {
    /// The remote and the local address.
    addrs: Option<(SocketAddr, SocketAddr)>,
    /// Has no host while it is unknown.
    uri: Uri,
    timings: Option<Timings>,
    interims: Option<Interims>,
}

impl Response {
    /// `200 OK` with no fields and no body. Allocates nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// The status code.
    #[inline]
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// Sets the status code, with its usual reason phrase.
    #[inline]
    pub fn set_status(&mut self, status: StatusCode) -> &mut Self {
        self.status = status;
        self.reason.clear();
        self
    }

    /// The reason phrase: the one received or set if it is text, or else the status's usual one.
    pub fn reason(&self) -> &str {
        let own = str::from_utf8(&self.reason).ok().filter(|reason| !reason.is_empty());
        own.or(self.status.canonical_reason()).unwrap_or_default()
    }

    /// Sets the reason phrase. One with a control byte in it is
    /// [refused](crate::Headers#refused-fields).
    pub fn set_reason(&mut self, reason: &str) -> &mut Self {
        self.reason.clear();
        if wire::is_field_value(reason.as_bytes()) {
            self.reason.extend_from_slice(reason.as_bytes());
        } else {
            self.parts.headers.remember(Err(InvalidField::Value));
        }
        self
    }

    /// The address that a client got this response from over TCP: the server's, or a proxy's.
    pub fn remote_addr(&self) -> Option<SocketAddr> {
        Some(self.provenance.as_ref()?.addrs?.0)
    }

    /// The client's own end of the TCP connection that this response came on.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        Some(self.provenance.as_ref()?.addrs?.1)
    }

    /// The URL that this response came from, after `get`, `post` or a redirect that was followed.
    /// Otherwise it is `None`, and the request has the URL.
    pub fn uri(&self) -> Option<&Uri> {
        Some(&self.provenance.as_ref()?.uri).filter(|uri| uri.authority().is_some())
    }

    /// How long a client took to get this response, if it
    /// [records that](crate::client::ClientBuilder::record_timings).
    pub fn timings(&self) -> Option<&Timings> {
        self.provenance.as_ref()?.timings.as_ref()
    }

    /// Sets `Last-Modified`. A time that an HTTP date cannot express removes the field.
    pub fn set_last_modified(&mut self, time: SystemTime) -> &mut Self {
        const YEAR_10000: u64 = 253_402_300_800;
        let since_1970 = time.duration_since(SystemTime::UNIX_EPOCH);
        if since_1970.is_ok_and(|since| since.as_secs() < YEAR_10000) {
            self.headers_mut().set_display("Last-Modified", httpdate::HttpDate::from(time));
        } else {
            self.headers_mut().remove("last-modified");
        }
        self
    }

    /// Sends the client to `location`, which stays relative if it is. A `status` that is not
    /// 301, 302, 303, 307 or 308 becomes 302.
    pub fn redirect(&mut self, status: StatusCode, location: impl AsRef<[u8]>) -> &mut Self {
        let redirects = matches!(status.as_u16(), 301..=303 | 307 | 308);
        self.set_status(if redirects { status } else { StatusCode::FOUND });
        self.set_header("Location", location)
    }

    /// Answers with `status` and the plain text `message`.
    ///
    /// The body that was set goes, with the fields that describe it or let it be cached. Other
    /// fields stay, such as those for CORS, and so does what forbids caching, such as `no-store`.
    pub fn error(&mut self, status: StatusCode, message: impl fmt::Display) -> &mut Self {
        self.discard_representation();
        self.set_status(status).set_content_type("text/plain; charset=utf-8");
        self.set_header("X-Content-Type-Options", "nosniff");
        writeln!(self, "{message}");
        self
    }

    /// Answers `404 Not Found`, as [`error`](Self::error) does.
    pub fn not_found(&mut self) -> &mut Self {
        self.error(StatusCode::NOT_FOUND, "Not Found")
    }

    /// Answers `304 Not Modified`. The body goes; validators, `Vary` and the caching fields stay
    /// (RFC 9110 §15.4.5).
    pub fn not_modified(&mut self) -> &mut Self {
        self.discard_content(&[]);
        self.set_status(StatusCode::NOT_MODIFIED)
    }

    /// Makes this an empty `200 OK` again, keeping capacity.
    #[inline]
    pub fn reset(&mut self) {
        self.set_status(StatusCode::OK);
        self.parts.reset();
        if self.provenance.is_some() {
            self.set_provenance(None, None);
        }
    }

    /// Notes the remote and the local address that a new response came by, and how long it took.
    #[inline]
    pub(crate) fn set_provenance(
        &mut self,
        addrs: Option<(SocketAddr, SocketAddr)>,
        timings: Option<&Timings>,
    ) {
        if self.provenance.is_some() || addrs.is_some() || timings.is_some() {
            let provenance = self.provenance.get_or_insert_default();
            (provenance.addrs, provenance.timings) = (addrs, timings.copied());
            if provenance.uri.authority().is_some() {
                provenance.uri.reset();
            }
        }
    }

    /// Returns a queue, in which a client will put the interim responses, such as `103 Early Hints`, that come
    /// before this one. It serves every later call that fills this response. To see them as they come, look after
    /// each poll of the call.
    pub fn collect_interims(&mut self) -> Interims {
        self.provenance.get_or_insert_default().interims.get_or_insert_default().clone()
    }

    /// Where interim responses go, if anybody wants them.
    pub(crate) fn interims(&self) -> Option<&Interims> {
        self.provenance.as_ref()?.interims.as_ref()
    }

    /// Where [`Self::uri`] is kept.
    pub(crate) fn uri_slot(&mut self) -> &mut Uri {
        &mut self.provenance.get_or_insert_default().uri
    }

    /// Drops the body and every field that would misdescribe an error page in its place.
    pub(crate) fn discard_representation(&mut self) {
        self.discard_content(&["content-location", "etag", "expires", "last-modified"]);
        let headers = &mut self.parts.headers;
        for name in ["Cache-Control", "CDN-Cache-Control", "Surrogate-Control"] {
            if !headers.contains(name) {
                continue;
            }
            // The fields that stay may be what these directives are there for, as a cookie is.
            let kept = ["no-store", "no-cache", "private"].map(|directive| {
                let mut items = headers.get_all_bytes(name).flat_map(wire::list_items);
                let is_it = |item: &[u8]| {
                    let name = item.split(|&byte| byte == b'=').next().unwrap_or_default();
                    name.eq_ignore_ascii_case(directive.as_bytes())
                };
                items.any(is_it).then_some(directive)
            });
            match Vec::from_iter(kept.into_iter().flatten()).join(", ") {
                kept if kept.is_empty() => _ = headers.remove(name),
                kept => _ = headers.set(name, kept),
            }
        }
    }

    fn discard_content(&mut self, also: &[&str]) {
        const CONTENT: [&str; 7] = [
            "content-disposition",
            "content-encoding",
            "content-language",
            "content-length",
            "content-range",
            "content-type",
            "trailer",
        ];
        self.parts.clear_content();
        let unwanted = || CONTENT.iter().chain(also);
        self.parts.headers.retain(|name, _| !unwanted().any(|it| it.eq_ignore_ascii_case(name)));
    }

    /// Becomes the response whose head a parser found at the front of `input`, with no body yet.
    #[inline]
    pub(crate) fn receive(&mut self, head: &ResponseHead, input: &[u8], fields: &mut Vec<Field>) {
        self.set_status(head.status);
        let reason = head.reason.of(input);
        if head.status != StatusCode::OK || reason != b"OK" {
            self.reason.extend_from_slice(reason);
        }
        self.parts.version = head.version;
        self.parts.headers.adopt(&input[..head.len], fields);
        self.parts.body.forget_misreading();
        self.parts.clear_content();
    }

    /// Unlike a request's, an unread body is replaced, since a client may collect its download here.
    #[inline]
    #[track_caller]
    fn buffer_mut(&mut self) -> &mut Vec<u8> {
        if !self.parts.body.is_buffer() && matches!(self.parts.body.source, Source::Unread) {
            self.parts.body.clear();
        }
        self.parts.body.buffer_mut()
    }

    #[inline]
    pub(crate) fn parts_mut(&mut self) -> &mut Parts {
        &mut self.parts
    }
}

message_methods!(Response);

/// A body that is a stream cannot be copied: the copy has none, and refuses to be sent.
impl Clone for Response {
    fn clone(&self) -> Self {
        let mut copy = Self::new();
        copy.clone_from(self);
        copy
    }

    fn clone_from(&mut self, source: &Self) {
        self.status = source.status;
        self.reason.clone_from(&source.reason);
        self.parts.copy_from(&source.parts);
        let addrs = source.provenance.as_ref().and_then(|provenance| provenance.addrs);
        self.set_provenance(addrs, source.timings());
        if let Some(uri) = source.uri() {
            self.uri_slot().clone_from(uri);
        }
    }
}

impl fmt::Debug for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Response")
            .field("status", &self.status)
            .field("headers", &self.parts.headers)
            .field("body", &self.parts.body)
            .finish()
    }
}

/// A fault in a response, such as a body that cannot be decoded.
///
/// The bare fault would blame a handler's own client. Passed on with `?`, this one is a 500 whose
/// cause is logged and not sent.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct BadResponse<E>(pub E);

impl<E: fmt::Display> fmt::Display for BadResponse<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "bad response: {}", self.0)
    }
}

impl<E: std::error::Error> std::error::Error for BadResponse<E> {}

impl<E: std::error::Error + Send + Sync + 'static> From<BadResponse<E>> for std::io::Error {
    fn from(error: BadResponse<E>) -> Self {
        Self::new(std::io::ErrorKind::InvalidData, error)
    }
}
