//! Applies the rules of [`encode`] to a response's head, and to the trailers of either message.

use std::io;

use http::{StatusCode, Version};

use super::{Headers, InvalidField, Known, Parts};
use crate::wire::encode::{self, DateLine, MethodKind, Persistence, ResponseFraming};
#[cfg(feature = "http2")]
use crate::wire::http2::{hpack::Block, is_connection_specific};
use crate::wire::{BodyEncoder, Framing, misuse};

/// A response whose framing is decided. The sender reads from it what becomes of the connection,
/// and then writes the head.
#[derive(Clone, Copy)]
pub(crate) struct ResponseEncoder<'a> {
    status: StatusCode,
    reason: &'a [u8],
    parts: &'a Parts,
    /// The request's.
    version: Version,
    known: Known,
    framing: ResponseFraming,
    says_close: bool,
}

/// The fields that a server adds to a response which lacks them.
#[derive(Clone, Copy, Default)]
pub(crate) struct DefaultFields<'a> {
    pub(crate) date: Option<&'a DateLine>,
    pub(crate) server: Option<&'a str>,
    pub(crate) content_type: Option<&'a str>,
}

impl<'a> ResponseEncoder<'a> {
    #[inline(always)]
    pub(super) fn new(
        status: StatusCode,
        reason: &'a [u8],
        parts: &'a Parts,
        method: MethodKind,
        version: Version,
        len: Option<u64>,
    ) -> Result<Self, InvalidField> {
        parts.check()?;
        let Parts { headers, trailers, .. } = parts;
        let has_trailers = !trailers.is_empty();
        let declared = || headers.declared_length();
        let framing = ResponseFraming::new(status, method, version, len, has_trailers, declared)?;
        let known = headers.known();
        let says_close = known.has(Known::CONNECTION) && headers.has_token("connection", "close");
        Ok(Self { status, reason, parts, version, known, framing, says_close })
    }

    /// How the bytes that follow the head are framed. It is [`Framing::None`] if none follow.
    #[inline(always)]
    pub(crate) fn body(&self) -> Framing {
        self.framing.body()
    }

    /// Whether the connection cannot be kept: the response says so, or only a close ends its body.
    #[inline(always)]
    pub(crate) fn must_close(&self) -> bool {
        self.says_close || self.framing.announced == Framing::UntilClose
    }

    /// Appends the head as a server sends it.
    #[inline(always)]
    pub(crate) fn write(
        self,
        out: &mut Vec<u8>,
        persistence: Persistence,
        defaults: DefaultFields<'_>,
    ) {
        debug_assert!(persistence != Persistence::KeepAlive || !self.must_close());
        let Self { status, reason, parts, known, .. } = self;
        let announced = self.framing.announced;
        let date = defaults.date.filter(|_| !known.has(Known::DATE));
        encode::start_response(out, status, reason, date);
        if let Some(name) = defaults.server.filter(|_| !known.has(Known::SERVER)) {
            encode::field(out, b"Server", name.as_bytes());
        }
        if let Some(media_type) = defaults.content_type.filter(|_| self.lacks_type()) {
            encode::field(out, b"Content-Type", media_type.as_bytes());
        }
        let connection = encode::connection_line(persistence, self.version, self.says_close);
        match (parts.headers.as_lines(Known::FRAMING), connection, announced) {
            (Some(lines), None, Framing::Length(_)) => encode::end_head(out, lines, announced),
            _ => end_any_response(out, parts, connection, announced),
        }
    }

    #[cfg(feature = "http2")]
    pub(crate) fn status(&self) -> StatusCode {
        self.status
    }

    #[inline(always)]
    fn lacks_type(&self) -> bool {
        !self.known.has(Known::CONTENT_TYPE)
            && !self.parts.is_relayed
            && self.framing.announced.has_content()
            && self.status != StatusCode::NOT_MODIFIED
    }

    /// Writes the head as a server sends it over HTTP/2, where frames mark the end of the body.
    #[cfg(feature = "http2")]
    #[inline]
    pub(crate) fn write_http2(self, block: &mut Block<'_>, defaults: DefaultFields<'_>) {
        let Self { status, parts, known, .. } = self;
        block.status(status);
        if let Some(line) = defaults.date.filter(|_| !known.has(Known::DATE)) {
            block.field(b"date", line["Date:".len()..].trim_ascii());
        }
        if let Some(name) = defaults.server.filter(|_| !known.has(Known::SERVER)) {
            block.field(b"server", name.as_bytes().trim_ascii());
        }
        if let Some(media_type) = defaults.content_type.filter(|_| self.lacks_type()) {
            block.field(b"content-type", media_type.as_bytes().trim_ascii());
        }
        for (name, value) in parts.headers.iter_bytes() {
            if !Known::of(name).has(Known::FRAMING) && !is_connection_specific(name, value) {
                block.field(name, value.trim_ascii());
            }
        }
        if let Framing::Length(len) = self.framing.announced {
            block.content_length(len);
        }
    }

    /// Appends the head with no field added but the one that frames the body.
    pub(crate) fn write_bare(self, out: &mut Vec<u8>) {
        encode::start_response(out, self.status, self.reason, None);
        self.parts.headers.encode(out, Known::FRAMING);
        encode::end_head(out, b"", self.framing.announced);
    }
}

#[inline(never)]
fn end_any_response(out: &mut Vec<u8>, parts: &Parts, connection: Option<&[u8]>, framing: Framing) {
    let replaced = if connection.is_some() { Known::CONNECTION } else { Known::NONE };
    parts.headers.encode(out, Known::FRAMING | replaced);
    out.extend_from_slice(connection.unwrap_or_default());
    parts.announce_trailers(out, framing);
    encode::end_head(out, b"", framing);
}

/// Appends the end of a body. Fails if that is shorter than was declared, or if `trailers` cannot be sent.
pub(crate) fn end_body(
    out: &mut Vec<u8>,
    encoder: BodyEncoder,
    trailers: &Headers,
) -> io::Result<()> {
    encoder.check_end()?;
    if encoder == BodyEncoder::Chunked {
        super::check_trailers(trailers).map_err(misuse)?;
        out.extend_from_slice(encode::LAST_CHUNK);
        for (name, value) in super::sent_trailers(trailers) {
            encode::field(out, name.as_bytes(), value);
        }
        out.extend_from_slice(encode::CRLF);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Response;

    /// The field lines that a server writes for `response`, joined by `|`.
    fn fields(response: &Response, version: Version, persistence: Persistence) -> String {
        let defaults = DefaultFields { date: None, server: Some("s"), content_type: Some("t") };
        let head = response.encoder(MethodKind::Other, version, response.body_len());
        let mut out = Vec::new();
        head.unwrap().write(&mut out, persistence, defaults);
        let head = str::from_utf8(&out).unwrap().strip_suffix("\r\n\r\n").unwrap();
        head.split_once("\r\n").unwrap().1.replace("\r\n", "|")
    }

    #[test]
    fn the_connection_field_agrees_with_what_the_server_does() {
        use Persistence::{Close, KeepAlive, Upgrade};
        let cases = [
            (Version::HTTP_11, KeepAlive, "x", "x"),
            (Version::HTTP_10, KeepAlive, "x", "keep-alive"),
            (Version::HTTP_11, Close, "keep-alive", "close"),
            (Version::HTTP_11, Close, "x, close", "x, close"),
            (Version::HTTP_10, Upgrade, "upgrade", "upgrade"),
        ];
        for (version, persistence, own, sent) in cases {
            assert_eq!(
                fields(Response::new().set_header("Connection", own), version, persistence),
                format!("Server: s|Connection: {sent}|Content-Length: 0"),
            );
        }
    }

    #[test]
    fn the_usual_response_is_what_the_encoder_would_write() {
        type Edit = fn(&mut Response);
        let edits: [(bool, Edit); 11] = [
            (true, |_| {}),
            (true, |it| _ = it.set_header("Server", "a").set_header("X", "y")),
            (false, |it| _ = it.headers_mut().remove("content-type")),
            (false, |it| _ = it.set_status(StatusCode::NO_CONTENT)),
            (false, |it| _ = it.set_reason("Fine")),
            (false, |it| _ = it.set_header("Date", "today")),
            (false, |it| _ = it.set_connection_close()),
            (false, |it| _ = it.set_content_length(3)),
            (false, |it| _ = it.set_header("X", "\n")),
            (false, |it| _ = it.trailers_mut().set("Sum", "1")),
            (false, |it| _ = it.trailers_mut().set("Sum", "\n")),
        ];
        let date = b"Date: Sun, 06 Nov 1994 08:49:37 GMT\r\n";
        let defaults = DefaultFields { date: Some(date), server: None, content_type: Some("t") };
        for (number, (is_usual, edit)) in edits.into_iter().enumerate() {
            let mut response = Response::new();
            edit(response.set_content_type("text/html"));
            assert_eq!(response.usual_lines().is_some(), is_usual, "edit {number}");
            let Some(lines) = response.usual_lines() else { continue };
            for body in [0, 9, 10, 99, 100].map(|len| vec![b'x'; len]) {
                let (mut usual, mut general, len) = (Vec::new(), Vec::new(), body.len() as u64);
                encode::whole_ok(&mut usual, date, lines, &body);
                let head = response.encoder(MethodKind::Other, Version::HTTP_11, Some(len));
                head.unwrap().write(&mut general, Persistence::KeepAlive, defaults);
                assert_eq!(usual, [general, body].concat());
            }
        }
    }

    #[test]
    fn a_server_adds_only_what_the_response_lacks() {
        let fields =
            |response: &Response| fields(response, Version::HTTP_11, Persistence::KeepAlive);
        let mut response = Response::new();
        response.set_body("hi");
        assert_eq!(fields(&response), "Server: s|Content-Type: t|Content-Length: 2");
        response.set_header("server", "a").set_content_type("b").set_content_length(9);
        assert_eq!(fields(&response), "server: a|Content-Type: b|Content-Length: 2");
        response.trailers_mut().set("Sum", "7");
        assert!(fields(&response).ends_with("b|Trailer: Sum|Transfer-Encoding: chunked"));
        response.set_header("Trailer", "sum");
        assert!(fields(&response).ends_with("b|Trailer: sum|Transfer-Encoding: chunked"));
    }
}
