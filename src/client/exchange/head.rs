//! The head of a request as it is sent: the caller's fields, and those that the client adds.

use http::{Method, Version};

use crate::Trace;
use crate::client::Error;
use crate::client::auth::write_basic_field;
use crate::client::settings::Settings;
use crate::message::{Headers, Known, Request};
use crate::wire::Framing;
use crate::wire::encode::{self, Target};

/// Checks that `request` can be sent with the body that it holds, and says how.
#[inline]
pub(in crate::client) fn framing(request: &Request, settings: &Settings) -> Result<Framing, Error> {
    settings.default_headers.check().map_err(Error::invalid_request)?;
    request.uri().check_dots().map_err(Error::invalid_request)?;
    let framing = request.framing().map_err(Error::invalid_request)?;
    if !settings.verbatim_headers {
        return Ok(framing);
    }
    let announced = request.announced_framing().map_err(Error::invalid_request)?;
    match (announced, request.body_len()) {
        (Framing::Chunked, _) | (Framing::None, Some(0)) | (Framing::Length(_), None) => {
            Ok(announced)
        }
        (Framing::Length(declared), Some(len)) if declared == len => Ok(announced),
        _ => Err(Error::invalid_request("the fields do not announce the body that is set")),
    }
}

/// Like [`framing`], for a request whose body the caller is going to write.
pub(in crate::client) fn open_framing(
    request: &Request,
    settings: &Settings,
) -> Result<Framing, Error> {
    request.check_fields().and(settings.default_headers.check()).map_err(Error::invalid_request)?;
    request.uri().check_dots().map_err(Error::invalid_request)?;
    if request.body_state().is_reader() || request.body_state().is_file() {
        let cause = "`open` does not send a reader or a file; use `send_streaming`";
        return Err(Error::invalid_request(cause));
    }
    let has_body = request.body_len() != Some(0);
    if settings.verbatim_headers {
        request.announced_framing()
    } else if has_body
        || encode::expects_body(request.method())
        || request.headers().known().has(Known::FRAMING)
    {
        request.stream_framing()
    } else {
        Ok(Framing::None)
    }
    .map_err(Error::invalid_request)
}

/// The fields of the head that [`write`] makes.
pub(in crate::client) fn fields(
    request: &Request,
    framing: Framing,
    context: HeadContext<'_>,
    settings: &Settings,
) -> Headers {
    let mut head = Vec::new();
    write(&mut head, request, request.headers().known(), framing, context, settings);
    field_lines(&head).collect()
}

/// The names and values in a `head` that [`write`] has made.
#[inline]
pub(in crate::client) fn field_lines(head: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut ends = memchr::memchr_iter(b'\n', head);
    let mut start = ends.next().unwrap_or_default();
    ends.filter_map(move |end| {
        let line = &head[std::mem::replace(&mut start, end) + 1..end];
        let (name, rest) = line.split_at(line.iter().position(|&byte| byte == b':')?);
        Some((name, rest[1..].trim_ascii()))
    })
}

/// What a head depends on in the connection that carries it.
#[derive(Clone, Copy)]
pub(in crate::client) struct HeadContext<'a> {
    /// Which of a fixed host's addresses it leads to.
    pub(in crate::client) address: usize,
    /// The field lines for the proxy, if the connection leads to one that forwards requests.
    pub(in crate::client) forwarded: Option<&'a [u8]>,
    /// Whether a redirect has led here from another origin.
    pub(in crate::client) is_cross_origin: bool,
}

/// Appends the head of `request`, whose fields have the names in `known`.
#[inline]
pub(in crate::client) fn write(
    out: &mut Vec<u8>,
    request: &Request,
    known: Known,
    framing: Framing,
    context: HeadContext<'_>,
    settings: &Settings,
) {
    let uri = request.uri();
    let target = if context.forwarded.is_some() || *request.method() == Method::CONNECT {
        proxy_target(request, context, settings)
    } else {
        Target::Origin(uri.target())
    };
    encode::request_line(out, request.method(), target, request.version());

    let for_proxy = context.forwarded.unwrap_or_default();
    if settings.verbatim_headers {
        request.headers().encode(out, Known::NONE);
        return encode::end_head(out, for_proxy, Framing::None);
    }
    let mut skip = Known::FRAMING;
    if !known.has(Known::HOST) || (uri.authority().is_some() && !settings.use_host_header) {
        let fixed = || Some(settings.fixed.as_ref()?.host(context.address));
        encode::host(out, uri.authority().or_else(fixed).unwrap_or_default());
        skip = skip | Known::HOST;
    }
    if !known.has(Known::USER_AGENT) && !request.is_relayed() {
        out.extend_from_slice(&settings.user_agent_line);
    }
    let start = out.len();
    if !request.headers().is_empty() {
        request.headers().encode(out, skip);
    }
    if settings.has_extras || uri.credentials().is_some() {
        write_extras(out, start, request, context, settings);
    }
    if framing.has_content() {
        let has_type = (known | settings.default_headers.known()).has(Known::CONTENT_TYPE);
        if !has_type && !request.is_relayed() {
            encode::field(out, b"Content-Type", b"application/octet-stream");
        }
        request.announce_trailers(out, framing);
    }
    encode::end_head(out, for_proxy, framing);
}

/// Whether `request` asks for its connection to be closed (RFC 9112 §9.3).
#[inline]
pub(in crate::client) fn is_last(request: &Request, known: Known) -> bool {
    match request.version() {
        Version::HTTP_10 => !request.headers().has_token("connection", "keep-alive"),
        _ => known.has(Known::CONNECTION) && request.connection_close(),
    }
}

/// The target of a CONNECT, or of a request that a proxy forwards.
#[cold]
fn proxy_target<'a>(
    request: &'a Request,
    context: HeadContext<'_>,
    settings: &'a Settings,
) -> Target<'a> {
    let uri = request.uri();
    let address = context.address;
    let own = uri.authority().map(|authority| (authority, uri.port_or_default()));
    let fixed = settings.fixed.as_ref().map(|it| (it.host(address), it.port(address)));
    if *request.method() == Method::CONNECT {
        let (authority, default_port) = own.or(fixed).unwrap_or_default();
        return Target::Authority { authority, default_port };
    }
    // The proxy connects to whatever this names, so a fixed host goes before the URL's host.
    let (authority, _) = fixed.or(own).unwrap_or_default();
    Target::Absolute { authority, path_and_query: uri.target() }
}

/// Adds what the settings and the URL call for. The request's own lines begin at `start`.
#[inline(never)]
fn write_extras(
    out: &mut Vec<u8>,
    start: usize,
    request: &Request,
    context: HeadContext<'_>,
    settings: &Settings,
) {
    let headers = request.headers();
    let credentials = request.uri().credentials();
    if let Some((user, password)) = credentials.filter(|_| !headers.contains("authorization")) {
        write_basic_field(out, "Authorization", user, password);
    }
    for (name, value) in settings.default_headers.iter() {
        let is_withheld = (context.is_cross_origin && !settings.harmless_fields.include(name))
            || (credentials.is_some() && name.eq_ignore_ascii_case("authorization"));
        if !is_withheld && !headers.contains(name) {
            encode::field(out, name.as_bytes(), value);
        }
    }
    // A range counts coded bytes, and a piece of those cannot be decoded.
    let is_set = |name| headers.contains(name) || settings.default_headers.contains(name);
    if !is_set("accept-encoding") && !is_set("range") {
        out.extend_from_slice(&settings.accept_encoding_line);
    }
    if !context.is_cross_origin && needs_trace(request, settings) {
        Trace::pass_on(|name, value| encode::field(out, name.as_bytes(), value.as_bytes()));
    }
    #[cfg(feature = "cookie-jar")]
    if let Some(jar) = &settings.jar {
        jar.write_field(out, start, &settings.url_of(request));
    }
    _ = start;
}

/// Whether `request` is to get the fields of the current trace.
#[inline]
pub(in crate::client) fn needs_trace(request: &Request, settings: &Settings) -> bool {
    settings.propagates_trace
        && !settings.verbatim_headers
        && !request.headers().contains("traceparent")
        && !settings.default_headers.contains("traceparent")
}
