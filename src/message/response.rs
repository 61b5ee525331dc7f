//! The response, on the server and in the client alike.

use std::borrow::Borrow;
use std::net::SocketAddr;
use std::ops::Range;
use std::time::SystemTime;
use std::{fmt, io};

use http::{StatusCode, Version};

use super::cookie::{Cookie, fields as cookie};
use super::methods::message_methods;
use super::provenance::{Interims, Provenance, Timings};
#[cfg(feature = "json")]
use super::typed::json::{self, JsonError};
use super::{InvalidField, Known, Parts, ResponseEncoder, Source, Uri, disposition};
use crate::coding::{self, Coding, DecodeError, DecoderChain};
use crate::spare_buffers::with_scratch;
use crate::wire::encode::MethodKind;
use crate::wire::{self, BodyEncoder, Field, ResponseHead, misuse};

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
    reason: Vec<u8>,
    parts: Parts,
    /// Boxed, so that a response which no client has filled pays one word for it.
    provenance: Option<Box<Provenance>>,
    interims: Option<Interims>,
}

impl Response {
    /// `200 OK` with no fields and no body. Allocates nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// The status code.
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
        self.headers_mut().set_out_of_line("X-Content-Type-Options", b"nosniff");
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
            provenance.addrs = addrs;
            provenance.timings = timings.copied();
            if provenance.uri.authority().is_some() {
                provenance.uri.reset();
            }
        }
    }

    /// Returns a queue, in which a client will put the interim responses, such as `103 Early Hints`, that come
    /// before this one. It serves every later call that fills this response. To see them as they come, look after
    /// each poll of the call.
    pub fn collect_interims(&mut self) -> Interims {
        self.interims.get_or_insert_default().clone()
    }

    /// Where interim responses go, if anybody wants them.
    pub(crate) fn interims(&self) -> Option<&Interims> {
        self.interims.as_ref()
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
                kept => headers.set_out_of_line(name, kept.as_bytes()),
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

    /// Like [`receive`](Self::receive), for a head that has come over HTTP/2.
    #[cfg(feature = "http2")]
    pub(crate) fn receive_http2(&mut self, status: StatusCode, headers: &super::Headers) {
        self.set_status(status);
        self.parts.version = Version::HTTP_2;
        self.parts.headers.clone_from(headers);
        self.parts.clear_content();
    }

    /// Frees each buffer that has grown past `max` bytes, with its contents.
    #[inline]
    pub(crate) fn release_over(&mut self, max: usize) {
        self.parts.release_over(max);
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

    fn parts_mut(&mut self) -> &mut Parts {
        &mut self.parts
    }
}

message_methods!(Response);

/// Cookies.
impl Response {
    /// The cookie called `name` that this response sets; the last, if there are several.
    pub fn cookie(&self, name: &str) -> Option<Cookie<'_>> {
        self.cookies().filter(|cookie| cookie.name() == name).last()
    }

    /// Every cookie that this response sets, in order. A field that names none is skipped.
    pub fn cookies(&self) -> impl Iterator<Item = Cookie<'_>> {
        cookie::parse_all(self.headers())
    }

    /// Sets a cookie, in place of an earlier one with the same name, domain and path.
    ///
    /// A `;` or a control byte anywhere in it, or a `=` in its name, is
    /// [refused](crate::Headers#refused-fields). So is a cookie that browsers would drop: one with over
    /// 4096 bytes of name and value, over 1024 of path or domain, or a scope that its
    /// [prefix](Cookie#prefixes) forbids.
    pub fn set_cookie<'a>(&mut self, cookie: impl Borrow<Cookie<'a>>) -> &mut Self {
        cookie::set(self.headers_mut(), cookie.borrow());
        self
    }

    /// Tells the client to delete the cookie of this name, domain and path. Its value and lifetime do
    /// not matter.
    ///
    /// Without a path, it is deleted both in the request's directory and at `/`, where signed and
    /// encrypted ones are, unless this response sets it there.
    pub fn expire_cookie<'a>(&mut self, cookie: impl Borrow<Cookie<'a>>) -> &mut Self {
        cookie::expire(self.headers_mut(), cookie.borrow());
        self
    }

    /// Takes every cookie called `name` out of this response, and says whether there was one. The
    /// client keeps what it has; see [`expire_cookie`](Self::expire_cookie).
    pub fn remove_cookie(&mut self, name: &str) -> bool {
        cookie::remove(self.headers_mut(), |cookie| cookie.name() == name)
    }
}

/// Ranges.
impl Response {
    /// Says in `Content-Range` that the body is `part` of a representation of `len` bytes. With an
    /// empty `part` it states only the length, as a 416 does. The status stays as it is.
    pub fn set_content_range(&mut self, part: Range<u64>, len: u64) -> &mut Self {
        let headers = self.headers_mut();
        if part.is_empty() {
            headers.set_display("Content-Range", format_args!("bytes */{len}"));
        } else {
            let first = part.start;
            let last = part.end - 1;
            headers.set_display("Content-Range", format_args!("bytes {first}-{last}/{len}"));
        }
        self
    }
}

/// Content codings. A server's request is decoded by [`read_decoded_body`](crate::RequestCtx::read_decoded_body).
impl Response {
    /// The coding that `Content-Encoding` names.
    ///
    /// # Errors
    ///
    /// Fails if this build lacks it, or if there are several.
    pub fn content_coding(&self) -> Result<Coding, BadResponse<DecodeError>> {
        self.parts.content_coding().map_err(BadResponse)
    }

    /// Undoes the body's `Content-Encoding` and removes that field. The result may have at most `limit`
    /// bytes. Up to 1 MiB it allocates nothing once warm.
    ///
    /// # Errors
    ///
    /// Fails, changing nothing, on an unsupported coding, on a body that is corrupt, cut or not in
    /// memory, and at the limit.
    pub fn decode_body(&mut self, limit: u64) -> Result<(), BadResponse<DecodeError>> {
        let coding = self.content_coding()?;
        with_scratch(|decoded| {
            let absent = || DecodeError::NotInMemory(self.parts.body.absence());
            let body = self.try_body().ok_or_else(absent)?;
            if coding != Coding::Identity || body.len() as u64 > limit {
                coding::decode(coding, limit, body, decoded)?;
                self.parts.set_coded(Coding::Identity, decoded);
            }
            Ok(())
        })
        .map_err(BadResponse)
    }

    /// What undoes its codings for a client, or `None` if the body stays as it is. A part of a coded body
    /// cannot be decoded, and a coding that this build lacks is left in place.
    pub(crate) fn decoders(&self, limit: u64) -> Option<DecoderChain> {
        if self.status() == StatusCode::PARTIAL_CONTENT {
            return None;
        }
        DecoderChain::new(self.headers().get_all_bytes("content-encoding"), limit)
    }

    /// Runs the body through its [`decoders`](Self::decoders).
    pub(crate) fn decompress(&mut self, limit: u64) -> Result<(), DecodeError> {
        let decoders = self.decoders(limit).filter(|_| !self.body().is_empty());
        let Some(decoders) = decoders else { return Ok(()) };
        with_scratch(|decoded| {
            decoders.decode(self.body(), decoded)?;
            self.set_body(decoded).mark_decoded();
            Ok(())
        })
    }

    /// Whether `Content-Encoding` names a compression.
    #[cfg(feature = "charset")]
    pub(crate) fn is_compressed(&self) -> bool {
        self.parts.is_compressed()
    }

    /// Removes the fields that describe the coded bytes.
    pub(crate) fn mark_decoded(&mut self) {
        self.headers_mut().remove("content-encoding");
        self.headers_mut().remove("content-length");
    }
}

/// JSON. Needs the feature `json`.
#[cfg(feature = "json")]
impl Response {
    /// Parses the body as JSON, whatever `Content-Type` says. The value may borrow from it.
    ///
    /// # Errors
    ///
    /// Fails if the body does not parse as a `T`, is not in memory, or is still encoded.
    pub fn json<'a, T: serde::Deserialize<'a>>(&'a self) -> Result<T, JsonError> {
        json::parse_response(&self.parts)
    }

    /// Replaces the body with `value` as JSON, and sets `Content-Type`.
    ///
    /// # Errors
    ///
    /// Fails, changing nothing, if the value cannot be written as JSON.
    pub fn set_json(&mut self, value: &(impl serde::Serialize + ?Sized)) -> Result<(), JsonError> {
        json::write(value, self.parts_mut())
    }
}

/// Downloads.
impl Response {
    /// The name that `Content-Disposition` suggests for the body (RFC 6266), decoded and made safe
    /// to join to a directory as [that of a part](crate::multipart::PartHead::file_name) is. `None`
    /// if there is none, or if nothing is left of it. It allocates.
    ///
    /// ```
    /// let mut response = zerohttp::Response::new();
    /// response.set_header("Content-Disposition", "attachment; filename*=UTF-8''caf%C3%A9.pdf");
    /// assert_eq!(response.file_name().as_deref(), Some("café.pdf"));
    /// ```
    ///
    /// It is still the server's choice: it may be `.profile`, or the name of a file that exists.
    /// [`File::create_new`](std::fs::File::create_new) replaces nothing.
    pub fn file_name(&self) -> Option<String> {
        disposition::file_name(self.headers().get_bytes("content-disposition")?)
    }
}

/// Relaying.
impl Response {
    /// Takes the status and the fields of `upstream`, and its body and trailers unless those are still on their
    /// way. Its own fields [that stay](crate::Headers::extend_relayed) follow. A server adds no `Content-Type` to it.
    ///
    /// [Strip the hop-by-hop fields](crate::Headers::strip_hop_by_hop) first. Buffers are swapped and not copied, so
    /// `upstream` is left fit only for reuse.
    ///
    /// ```
    /// use zerohttp::{Response, StatusCode};
    ///
    /// let mut upstream = Response::new();
    /// upstream.set_status(StatusCode::CREATED).set_header("Server", "theirs").set_body("made");
    ///
    /// let mut response = Response::new();
    /// response.set_header("Server", "ours").set_header("X-Request-Id", "7");
    /// response.relay_from(&mut upstream);
    /// assert_eq!((response.header("server"), response.header("x-request-id")), (Some("theirs"), Some("7")));
    /// assert_eq!((response.status(), response.body()), (StatusCode::CREATED, &b"made"[..]));
    /// ```
    pub fn relay_from(&mut self, upstream: &mut Self) -> &mut Self {
        self.set_status(upstream.status());
        std::mem::swap(&mut self.reason, &mut upstream.reason);
        self.parts.is_relayed = true;
        std::mem::swap(&mut self.parts.headers, &mut upstream.parts.headers);
        self.parts.headers.mark_as_peers();
        let earlier = &mut upstream.parts.headers;
        if !earlier.is_empty() {
            earlier.yield_to(&self.parts.headers);
            self.parts.headers.extend(earlier.iter());
        }
        if !matches!(upstream.parts.body.source, Source::Unread) {
            std::mem::swap(&mut self.parts.body, &mut upstream.parts.body);
            // A misreading of the old body still has to fail the request.
            self.parts.body.keep_misreading_of(&upstream.parts.body);
            self.parts.trailers.extend(upstream.trailers().iter());
        }
        self
    }
}

/// Sending.
impl Response {
    /// Checks and frames it, as the response to a request with `method` and `version`. Its body has `len`
    /// bytes, if that is known.
    #[inline(always)]
    pub(crate) fn encoder(
        &self,
        method: MethodKind,
        version: Version,
        len: Option<u64>,
    ) -> Result<ResponseEncoder<'_>, InvalidField> {
        ResponseEncoder::new(self.status, &self.reason, &self.parts, method, version, len)
    }

    /// The field lines, if they are all that [`ResponseEncoder`] would write between `Date` and
    /// `Content-Length` for a kept HTTP/1.1 connection, given no default `Server`. That is the usual
    /// `200 OK`, and [`whole_ok`](wire::encode::whole_ok) then writes it in 100 fewer instructions.
    #[inline(always)]
    pub(crate) fn usual_lines(&self) -> Option<&[u8]> {
        let Parts { headers, trailers, .. } = &self.parts;
        let is_usual = self.status() == StatusCode::OK
            && self.reason.is_empty()
            && trailers.is_empty()
            && self.parts.check().is_ok();
        let lines = headers.as_lines(Known::FRAMING | Known::CONNECTION | Known::DATE);
        lines.filter(|_| is_usual && headers.known().has(Known::CONTENT_TYPE))
    }

    /// Appends the head, and says how the body follows it.
    fn encode_head(&self, out: &mut Vec<u8>) -> io::Result<BodyEncoder> {
        let len = self.body_len();
        // There is no request to go by. A response that declares a length for a body that it
        // leaves out is taken to answer HEAD.
        let omits_body = len == Some(0)
            && self.trailers().is_empty()
            && self.headers().known().has(Known::CONTENT_LENGTH);
        let method = if omits_body { MethodKind::Head } else { MethodKind::Other };
        let head = self.encoder(method, Version::HTTP_11, len).map_err(misuse)?;
        head.write_bare(out);
        Ok(BodyEncoder::new(head.body()))
    }
}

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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::coding::Level;

    fn too_large<T>(limit: u64) -> Result<T, BadResponse<DecodeError>> {
        Err(BadResponse(DecodeError::TooLarge { limit }))
    }

    #[test]
    fn a_body_is_decoded_under_its_limit() {
        for &coding in Coding::ALL {
            let mut response = Response::new();
            response.set_body([b'x'; 500]).set_content_length(500);
            response.encode_body(coding, Level::Default).encode_body(coding, Level::Default);
            assert_eq!(response.content_coding(), Ok(coding));
            assert_eq!(response.content_length(), response.body_len());

            assert_eq!(response.decode_body(499), too_large(499));
            response.decode_body(500).unwrap();
            assert_eq!((response.body(), response.content_length()), (&[b'x'; 500][..], Some(500)));
            assert!(!response.headers().contains("content-encoding"));
            assert_eq!(response.decode_body(9), too_large(9));
        }
    }
}
