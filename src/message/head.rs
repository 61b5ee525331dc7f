//! Applies the rules of [`encode`] to a [`Request`] or a [`Response`].

use std::io;

use http::{StatusCode, Version};

use super::{Headers, InvalidField, Known, Parts, Request, Response, Source};
use crate::wire::encode::{self, DateLine, MethodKind, Persistence, ResponseFraming};
#[cfg(feature = "http2")]
use crate::wire::http2::{hpack::Block, is_connection_specific};
use crate::wire::{Framing, Outgoing, misuse};

/// A response whose framing is decided. The sender reads from it what becomes of the connection,
/// and then writes the head.
#[derive(Clone, Copy)]
pub(crate) struct ResponseEncoder<'a> {
    response: &'a Response,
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
    /// Checks and frames the response to a request with `method` and `version`. Its body has `len`
    /// bytes, if that is known.
    #[inline(always)]
    pub(crate) fn new(
        response: &'a Response,
        method: MethodKind,
        version: Version,
        len: Option<u64>,
    ) -> Result<Self, InvalidField> {
        response.parts.check()?;
        let Parts { headers, trailers, .. } = &response.parts;
        let (status, has_trailers) = (response.status(), !trailers.is_empty());
        let declared = || headers.declared_length();
        let framing = ResponseFraming::new(status, method, version, len, has_trailers, declared)?;
        let known = headers.known();
        let says_close = known.has(Known::CONNECTION) && response.connection_close();
        Ok(Self { response, version, known, framing, says_close })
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
        let Self { response, known, .. } = self;
        let (status, announced) = (response.status(), self.framing.announced);
        let date = defaults.date.filter(|_| !known.has(Known::DATE));
        encode::start_response(out, status, &response.reason, date);
        if let Some(name) = defaults.server.filter(|_| !known.has(Known::SERVER)) {
            encode::field(out, b"Server", name.as_bytes());
        }
        if let Some(media_type) = defaults.content_type.filter(|_| self.lacks_type()) {
            encode::field(out, b"Content-Type", media_type.as_bytes());
        }
        let connection = encode::connection_line(persistence, self.version, self.says_close);
        match (response.headers().as_lines(Known::FRAMING), connection, announced) {
            (Some(lines), None, Framing::Length(_)) => encode::end_head(out, lines, announced),
            _ => end_any_response(out, &response.parts, connection, announced),
        }
    }

    #[inline(always)]
    pub(crate) fn status(&self) -> StatusCode {
        self.response.status()
    }

    #[inline(always)]
    fn lacks_type(&self) -> bool {
        !self.known.has(Known::CONTENT_TYPE)
            && !self.response.parts.is_relayed
            && self.framing.announced.has_content()
            && self.status() != StatusCode::NOT_MODIFIED
    }

    /// Writes the head as a server sends it over HTTP/2, where frames mark the end of the body.
    #[cfg(feature = "http2")]
    #[inline]
    pub(crate) fn write_http2(self, block: &mut Block<'_>, defaults: DefaultFields<'_>) {
        let Self { response, known, .. } = self;
        block.status(response.status());
        if let Some(line) = defaults.date.filter(|_| !known.has(Known::DATE)) {
            block.field(b"date", line["Date:".len()..].trim_ascii());
        }
        if let Some(name) = defaults.server.filter(|_| !known.has(Known::SERVER)) {
            block.field(b"server", name.as_bytes().trim_ascii());
        }
        if let Some(media_type) = defaults.content_type.filter(|_| self.lacks_type()) {
            block.field(b"content-type", media_type.as_bytes().trim_ascii());
        }
        for (name, value) in response.headers().iter_bytes() {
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
        encode::start_response(out, self.response.status(), &self.response.reason, None);
        self.response.headers().encode(out, Known::FRAMING);
        encode::end_head(out, b"", self.framing.announced);
    }
}

impl Response {
    /// The field lines, if they are all that [`ResponseEncoder`] would write between `Date` and
    /// `Content-Length` for a kept HTTP/1.1 connection, given no default `Server`. That is the usual
    /// `200 OK`, and [`encode::whole_ok`] then writes it in 100 fewer instructions.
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
}

#[inline(never)]
fn end_any_response(out: &mut Vec<u8>, parts: &Parts, connection: Option<&[u8]>, framing: Framing) {
    let replaced = if connection.is_some() { Known::CONNECTION } else { Known::NONE };
    parts.headers.encode(out, Known::FRAMING | replaced);
    out.extend_from_slice(connection.unwrap_or_default());
    parts.announce_trailers(out, framing);
    encode::end_head(out, b"", framing);
}

impl Parts {
    /// Appends a `Trailer` field for each trailer, unless the message has its own.
    #[inline]
    pub(crate) fn announce_trailers(&self, out: &mut Vec<u8>, framing: Framing) {
        if !self.trailers.is_empty() && !self.headers.contains("trailer") {
            encode::announce_trailers(
                out,
                framing,
                super::sent_trailers(&self.trailers).map(|(name, _)| name),
            );
        }
    }
}

impl Request {
    /// Decides how the body that is set is sent, or says why the request cannot be.
    #[inline]
    pub(crate) fn framing(&self) -> io::Result<Framing> {
        let Parts { version, body, trailers, .. } = &self.parts;
        self.parts.check().map_err(misuse)?;
        body.check_not_misread().map_err(misuse)?;
        match body.len() {
            Some(len) => {
                Ok(encode::request_framing(self.method(), *version, len, !trailers.is_empty()))
            }
            None if matches!(body.source, Source::Reader { .. }) => self.stream_framing(),
            None => Err(misuse(body.absence())),
        }
    }

    /// Decides how a body is sent whose length only the fields can tell.
    pub(crate) fn stream_framing(&self) -> io::Result<Framing> {
        let declared = self.headers().declared_length().map_err(misuse)?;
        encode::stream_framing(self.version(), declared, !self.trailers().is_empty())
            .map_err(misuse)
    }

    /// The framing that the fields announce, for a caller who wrote them itself.
    pub(crate) fn announced_framing(&self) -> io::Result<Framing> {
        let headers = self.headers();
        encode::announced_framing(
            headers.declared_length().map_err(misuse)?,
            headers.known().has(Known::TRANSFER_ENCODING),
            headers.has_token("transfer-encoding", "chunked"),
        )
        .map_err(misuse)
    }
}

/// Appends the end of a body. Fails if that is shorter than was declared, or if `trailers` cannot be sent.
pub(crate) fn end_body(out: &mut Vec<u8>, encoder: Outgoing, trailers: &Headers) -> io::Result<()> {
    encoder.check_end()?;
    if encoder == Outgoing::Chunked {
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

    /// The field lines that a server writes for `response`, joined by `|`.
    fn fields(response: &Response, version: Version, persistence: Persistence) -> String {
        let defaults = DefaultFields { date: None, server: Some("s"), content_type: Some("t") };
        let head = ResponseEncoder::new(response, MethodKind::Other, version, response.body_len());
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
                let head =
                    ResponseEncoder::new(&response, MethodKind::Other, Version::HTTP_11, Some(len));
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
