//! The request, on the server and in the client alike.

use std::any::Any;
use std::ops::RangeBounds;
use std::sync::{OnceLock, Weak};
use std::time::SystemTime;
use std::{fmt, io};

use http::{Method, Version};

use super::cookie::fields as cookie;
use super::lazy::forget_cached;
use super::lossy::as_utf8;
use super::methods::message_methods;
use super::route::{PathParams, PathRival, Route};
#[cfg(feature = "json")]
use super::typed::json::{self, JsonError};
#[cfg(feature = "serde")]
use super::typed::{self, ArgsError};
use super::{
    Args, ByteRange, FormError, Known, Lazy, Parts, Source, URLENCODED, Uri, UriError, range,
};
use crate::budget::SMALL;
use crate::coding::{self, Coding, DecodeError};
use crate::wire::encode::{self, Target};
use crate::wire::short::all_bytes;
use crate::wire::{BodyEncoder, Field, Framing, ProtocolError, RequestHead, misuse};

/// An HTTP request. It owns its bytes, and keeps their capacity when it is reused.
///
/// ```
/// use zerohttp::{Method, Request};
///
/// let mut request = Request::new();
/// request.set_uri("http://example.com/a/../search?q=zero+copy")?;
/// request.set_method(Method::POST).set_content_type("text/plain").set_body("hello");
///
/// assert_eq!(request.path(), "/search");
/// assert_eq!(request.query("q"), Some("zero copy"));
/// # Ok::<(), zerohttp::UriError>(())
/// ```
#[derive(Default)]
pub struct Request {
    method: Method,
    uri: Uri,
    parts: Parts,
    form: Lazy<Args>,
    route: Route,
    /// Filled only for a `Host` that has capitals in it.
    lower_case_host: OnceLock<Box<str>>,
    /// The client's `LoginSession` that it is part of.
    pub(crate) login_session: Option<Weak<dyn Any + Send + Sync>>,
}

impl Request {
    /// `GET /` with no fields and no body. Allocates nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// The method.
    pub fn method(&self) -> &Method {
        &self.method
    }

    /// Sets the method.
    pub fn set_method(&mut self, method: Method) -> &mut Self {
        self.method = method;
        self
    }

    /// Chooses between HTTP/1.0 and, for any other `version`, HTTP/1.1.
    pub fn set_version(&mut self, version: Version) -> &mut Self {
        self.parts.version = if version == Version::HTTP_10 { version } else { Version::HTTP_11 };
        self
    }

    /// The URI. On the server it has a scheme and a host only if the target had them.
    pub fn uri(&self) -> &Uri {
        &self.uri
    }

    /// The URI, for editing.
    pub fn uri_mut(&mut self) -> &mut Uri {
        &mut self.uri
    }

    /// Replaces the URI with a URL, or with a bare target such as `/path?query`.
    pub fn set_uri(&mut self, uri: impl AsRef<[u8]>) -> Result<(), UriError> {
        self.uri.set(uri)
    }

    /// The path and query exactly as they were received or set.
    #[inline]
    pub fn target(&self) -> &[u8] {
        self.uri.target()
    }

    /// The path, decoded and free of dot segments. See [`Uri::path`].
    #[inline]
    pub fn path(&self) -> &str {
        self.uri.path()
    }

    /// The first value of the query argument `name`, decoded.
    #[inline]
    pub fn query(&self, name: &str) -> Option<&str> {
        self.uri.query(name)
    }

    /// The host and port that the request is for, in lower case: the URI's if the program has set them,
    /// and otherwise the `Host` field's. If a received target is a whole URL, its host has replaced
    /// that field (RFC 9112 §3.2.2).
    pub fn host(&self) -> Option<&str> {
        let field = if self.uri.has_destination() { None } else { self.header("host") };
        let Some(host) = field else { return self.uri.authority() };
        Some(if !all_bytes(host.as_bytes(), |byte| !byte.is_ascii_uppercase()) {
            self.lower_case_host.get_or_init(|| host.to_ascii_lowercase().into())
        } else {
            host
        })
    }

    /// The protocols in `Upgrade`, if `Connection` asks to switch to one (RFC 9110 §7.8).
    pub fn upgrade(&self) -> Option<&str> {
        let asked =
            self.version() == Version::HTTP_11 && self.headers().has_token("connection", "upgrade");
        self.header("upgrade").filter(|_| asked)
    }

    /// Whether its `Content-Type` is that of a gRPC call. gRPC-Web is not meant: it is ordinary HTTP.
    ///
    /// ```
    /// let mut request = zerohttp::Request::new();
    /// assert!(request.set_content_type("application/grpc+proto").is_grpc());
    /// assert!(!request.set_content_type("application/grpc-web").is_grpc());
    /// ```
    pub fn is_grpc(&self) -> bool {
        const GRPC: &[u8] = b"application/grpc";
        let content_type = self.headers().get_bytes("content-type").unwrap_or_default();
        content_type.split_at_checked(GRPC.len()).is_some_and(|(start, rest)| {
            start.eq_ignore_ascii_case(GRPC) && matches!(rest, [] | [b'+' | b';', ..])
        })
    }

    /// Whether `modified` is later than `If-Modified-Since`, in whole seconds. True if that
    /// field is absent or is not a date, or if `If-None-Match` overrides it (RFC 9110 §13.1.3).
    pub fn modified_since(&self, modified: SystemTime) -> bool {
        if self.headers().contains("if-none-match") {
            return true;
        }
        let since = self.header("if-modified-since").map(httpdate::parse_http_date);
        let Some(Ok(since)) = since else { return true };
        modified.duration_since(since).is_ok_and(|later| later.as_secs() > 0)
    }

    /// The head exactly as the server received it, from the request line to the empty line.
    /// `None` once the fields have been edited, and for a request that was not received.
    pub fn raw_head(&self) -> Option<&[u8]> {
        self.parts.headers.as_received()
    }

    /// Makes this `GET /` again, keeping capacity.
    pub fn reset(&mut self) {
        self.method = Method::GET;
        self.uri.reset();
        self.route.clear();
        self.login_session = None;
        self.parts_mut().reset();
    }

    /// Becomes a copy of `source` in all but the body.
    pub(crate) fn copy_head(&mut self, source: &Self) {
        self.method.clone_from(&source.method);
        self.uri.clone_from(&source.uri);
        self.route.copy_from(&source.route);
        self.login_session.clone_from(&source.login_session);
        self.parts_mut().copy_head(&source.parts);
    }

    /// Becomes the request whose head a parser found at the front of `input`.
    #[inline(always)]
    pub(crate) fn receive(
        &mut self,
        head: &RequestHead,
        input: &[u8],
        fields: &mut Vec<Field>,
    ) -> Result<(), ProtocolError> {
        self.parts.version = head.version;
        self.parts.headers.adopt(&input[..head.len], fields);
        self.receive_start(&head.method, head.target.of(input), head.framing.has_content())
    }

    /// Like [`receive`](Self::receive), for a head that has come over HTTP/2.
    #[cfg(feature = "http2")]
    #[inline]
    pub(crate) fn receive_http2(
        &mut self,
        head: &crate::wire::http2::Section,
        has_body: bool,
    ) -> Result<(), ProtocolError> {
        self.parts.version = Version::HTTP_2;
        self.parts.headers.copy_lines(head.fields());
        self.receive_start(head.method(), head.target(), has_body)
    }

    #[inline(always)]
    fn receive_start(
        &mut self,
        method: &Method,
        target: &[u8],
        has_body: bool,
    ) -> Result<(), ProtocolError> {
        let parts = self.parts_mut();
        parts.clear_content();
        if has_body {
            parts.body.source = Source::Unread;
        }
        self.route.clear();
        self.login_session = None;
        if self.method != *method {
            self.method.clone_from(method);
        }
        self.uri
            .set_received(target, *method == Method::CONNECT)
            .map_err(|_| ProtocolError::InvalidTarget)?;
        let headers = &mut self.parts.headers;
        if !target.starts_with(b"/")
            && let Some(authority) = self.uri.authority()
        {
            headers.override_host(authority);
        }
        headers.merge_repeats()?;
        headers.mark_as_peers();
        Ok(())
    }

    /// Drops a stream that was set as the body, and frees what has grown past `max` bytes.
    #[inline]
    pub(crate) fn release_over(&mut self, max: usize) {
        if self.form.peek().is_some_and(|form| form.capacity() > max) {
            self.form = Lazy::default();
        }
        self.parts.body.clear();
        self.parts.release_over(max);
    }

    /// Whether neither its body nor a form that was parsed from it is large.
    #[inline(always)]
    pub(crate) fn is_small(&self) -> bool {
        self.parts.body.is_small() && self.form.get().is_none_or(|form| form.capacity() <= SMALL)
    }

    /// The capacity of its body and of its parsed form. Each counts only if it is large.
    pub(crate) fn large_capacity(&mut self) -> usize {
        let form = self.form.peek().map(Args::capacity).filter(|&bytes| bytes > SMALL);
        self.parts.body.large_capacity() + form.unwrap_or(0)
    }

    #[inline]
    #[track_caller]
    fn buffer_mut(&mut self) -> &mut Vec<u8> {
        self.parts_mut().body.buffer_mut()
    }

    /// The parts for editing, which outdates whatever was derived from them.
    #[inline]
    fn parts_mut(&mut self) -> &mut Parts {
        self.forget_derived();
        &mut self.parts
    }

    #[inline(always)]
    fn forget_derived(&mut self) {
        self.form.reset();
        forget_cached(&mut self.lower_case_host);
    }
}

message_methods!(Request);

/// Routing.
impl Request {
    /// The part of the path that the route calls `{name}` or `{*name}`, decoded once.
    ///
    /// A `{name}` is data, and may hold any character, `/` among them if that was sent as `%2F`. A
    /// `{*name}` has no `.` or `..` segment. To serve a file by either, use
    /// [`Files::send`](crate::handlers::Files::send).
    #[inline]
    pub fn param(&self, name: &str) -> Option<&str> {
        self.route.params.get(name)
    }

    /// The pattern of the route that has matched, such as `/api/orders/{id}`, with the prefixes that it is
    /// nested at. There are only so many, which makes it a label for metrics and logs.
    pub fn route(&self) -> Option<&str> {
        self.route.pattern()
    }

    /// Names the [route](Self::route), for a router of your own: `pattern` has matched below the
    /// [mount](Self::mount_depth), or nothing has. The patterns of the routers further out stay before it.
    ///
    /// ```
    /// let mut request = zerohttp::Request::new();
    /// request.set_route(Some("/api"));
    /// request.set_mount_depth(1).set_route(Some("/orders/{id}"));
    /// assert_eq!(request.route(), Some("/api/orders/{id}"));
    /// ```
    #[inline]
    pub fn set_route(&mut self, pattern: Option<&str>) {
        self.route.set_pattern(pattern);
    }

    /// The strongest rival that any router has [noted](Self::note_path_rival).
    pub fn path_rival(&self) -> PathRival {
        self.route.rival
    }

    /// Notes, for a router of your own, that another reading of the path has another handler. A proxy, a file
    /// server or a tower service then refuses a path that could get round that handler's guard. The mark only
    /// ever rises, so that no later router or middleware can take it back.
    ///
    /// ```
    /// use zerohttp::{PathRival, Request};
    ///
    /// let mut request = Request::new();
    /// request.note_path_rival(PathRival::Strong);
    /// request.note_path_rival(PathRival::None);
    /// assert_eq!(request.path_rival(), PathRival::Strong);
    /// ```
    pub fn note_path_rival(&mut self, rival: PathRival) {
        self.route.rival = self.route.rival.max(rival);
    }

    /// Every parameter of the route.
    pub fn params(&self) -> &PathParams {
        &self.route.params
    }

    /// The parameters, for a router to fill. To copy values from the path, move them out with
    /// [`std::mem::take`] meanwhile.
    pub fn params_mut(&mut self) -> &mut PathParams {
        &mut self.route.params
    }

    /// How many leading [segments](crate::Uri::segments) of the path are the prefix under which
    /// the handler is mounted. It is 0 unless a router has set it.
    ///
    /// Mounting leaves the path whole, so that logs and redirects stay true. A handler that can be
    /// mounted skips the prefix itself:
    ///
    /// ```
    /// let mut request = zerohttp::Request::new();
    /// request.set_uri("/assets/css/site.css")?;
    /// request.set_mount_depth(1);
    ///
    /// let own = request.uri().segments().skip(request.mount_depth());
    /// assert!(own.eq(["css", "site.css"]));
    /// # Ok::<(), zerohttp::UriError>(())
    /// ```
    pub fn mount_depth(&self) -> usize {
        self.route.mount_depth
    }

    /// Sets the [`mount_depth`](Self::mount_depth).
    #[inline]
    pub fn set_mount_depth(&mut self, segments: usize) -> &mut Self {
        self.route.mount_depth = segments;
        self
    }
}

/// Cookies.
impl Request {
    /// The value of the first cookie called `name`.
    ///
    /// ```
    /// let mut request = zerohttp::Request::new();
    /// request.set_cookie("sid", "7").set_cookie("theme", "dark");
    /// assert_eq!(request.header("cookie"), Some("sid=7; theme=dark"));
    /// assert_eq!(request.cookie("theme"), Some("dark"));
    /// ```
    ///
    /// Quotes around it are dropped, and nothing is percent-decoded. What is not UTF-8 reads as
    /// U+FFFD, which allocates.
    pub fn cookie(&self, name: &str) -> Option<&str> {
        let lossy = || self.cookies().find(|(other, _)| *other == name).map(|(_, text)| text);
        as_utf8(self.cookie_bytes(name)?).or_else(lossy)
    }

    /// Like [`cookie`](Self::cookie), as exact bytes.
    pub fn cookie_bytes(&self, name: &str) -> Option<&[u8]> {
        cookie::find(self.headers(), name)
    }

    /// The name and value of every cookie, in order, duplicates included. An item without `=` is
    /// a value with an empty name, as browsers mean it.
    pub fn cookies(&self) -> impl Iterator<Item = (&str, &str)> {
        cookie::pairs(self.headers())
    }

    /// Sends the cookie `name` with this one value.
    ///
    /// A `;` or a control byte in either, or a `=` in the name, is
    /// [refused](crate::Headers#refused-fields).
    pub fn set_cookie(&mut self, name: &str, value: impl AsRef<[u8]>) -> &mut Self {
        cookie::set_pair(self.headers_mut(), name, value.as_ref());
        self
    }

    /// Removes every cookie called `name`, and says whether there was one.
    pub fn remove_cookie(&mut self, name: &str) -> bool {
        let present = self.cookie_bytes(name).is_some();
        if present {
            cookie::rewrite_pairs(self.headers_mut(), name, None);
        }
        present
    }
}

/// Signed and encrypted cookies. Needs the feature `secure-cookies`.
#[cfg(feature = "secure-cookies")]
impl Request {
    /// The value of the cookie `name`, if `key` has [signed](super::CookieKey::sign) it and it has not expired.
    pub fn signed_cookie(&self, name: &str, key: &super::CookieKey) -> Option<String> {
        key.verify(self.headers(), name)
    }

    /// The value of the cookie `name`, if `key` has [encrypted](super::CookieKey::encrypt) it and it has not expired.
    pub fn encrypted_cookie(&self, name: &str, key: &super::CookieKey) -> Option<String> {
        key.decrypt(self.headers(), name)
    }
}

/// Ranges.
impl Request {
    /// What the `Range` field asks of a representation of `len` bytes. Only a GET asks for less than
    /// the whole.
    ///
    /// With an `If-Range` it is the whole, since the client may hold the start of another version. To let
    /// such a download resume, use [`byte_range_if`](Self::byte_range_if).
    pub fn byte_range(&self, len: u64) -> ByteRange {
        self.byte_range_if(len, "")
    }

    /// Like [`byte_range`](Self::byte_range), for the representation that has this `ETag`, quotes included,
    /// or else this `Last-Modified`. A part is given only if `If-Range` is absent or has that `validator`.
    pub fn byte_range_if(&self, len: u64, validator: &str) -> ByteRange {
        if self.method() != Method::GET {
            return ByteRange::Whole;
        }
        range::requested(self.headers(), len, validator)
    }

    /// Asks for only these bytes of the representation, such as `0..1024` or `4096..`
    /// (RFC 9110 §14.1.2). HTTP cannot ask for an empty range, so one is
    /// [refused](crate::Headers#refused-fields).
    pub fn set_byte_range(&mut self, range: impl RangeBounds<u64>) -> &mut Self {
        range::request(self.headers_mut(), range);
        self
    }

    /// Asks for only the last `len` bytes of the representation.
    pub fn set_byte_suffix(&mut self, len: u64) -> &mut Self {
        self.headers_mut().set_display("Range", format_args!("bytes=-{len}"));
        self
    }
}

/// Content codings.
impl Request {
    /// The coding that `Content-Encoding` names.
    ///
    /// # Errors
    ///
    /// Fails if this build lacks it, or if there are several.
    pub fn content_coding(&self) -> Result<Coding, DecodeError> {
        self.parts.content_coding()
    }

    /// Takes `body` for its own with the coding undone, and the `trailers` that came behind that.
    pub(crate) fn set_decoded_body(&mut self, body: Vec<u8>, trailers: &super::Headers) {
        let parts = self.parts_mut();
        parts.body.replace(body);
        parts.trailers.clone_from(trailers);
        parts.describe_coding(Coding::Identity);
    }

    /// Whether `Accept-Encoding` allows the coding `name`, itself or through `*`, with a weight
    /// above zero. Without that field only `identity` is allowed.
    pub fn accepts_encoding(&self, name: &str) -> bool {
        self.encoding_weight(name) > 0
    }

    /// The weight that `Accept-Encoding` gives the coding `name`, from 0 (refused) to 1000.
    pub fn encoding_weight(&self, name: &str) -> u16 {
        coding::weight(self.headers().get_all_bytes("accept-encoding"), name)
    }

    /// The coding that `Accept-Encoding` weighs highest among those `offered`; of equals, the one
    /// offered first. `None` if it allows none of them.
    pub fn preferred_encoding(&self, offered: &[Coding]) -> Option<Coding> {
        let mut best = None;
        let mut best_weight = 0;
        for &coding in offered {
            let weight = self.encoding_weight(coding.as_str());
            if weight == 1000 {
                return Some(coding);
            } else if weight > best_weight {
                best = Some(coding);
                best_weight = weight;
            }
        }
        best
    }
}

/// Forms.
impl Request {
    /// The fields of an `application/x-www-form-urlencoded` body, parsed on first use. It allocates
    /// nothing once warm. A request without a body has no fields.
    ///
    /// ```
    /// let mut request = zerohttp::Request::new();
    /// request.set_form(&[("user", "Ann Lee")].into_iter().collect());
    /// assert_eq!(request.body(), b"user=Ann+Lee");
    /// assert_eq!(request.form()?.get("user"), Some("Ann Lee"));
    /// # Ok::<(), zerohttp::FormError>(())
    /// ```
    ///
    /// A plain handler is given the body read and decoded. Middleware first awaits
    /// [`read_decoded_body`](crate::RequestCtx::read_decoded_body).
    /// [`RequestCtx::form`](crate::RequestCtx::form) also reads multipart forms.
    ///
    /// # Errors
    ///
    /// Fails if the body is of another type, is not in memory, or is still encoded.
    pub fn form(&self) -> Result<&Args, FormError> {
        if self.lacks_form() {
            return Ok(self.form.get_or_fill(Args::clear));
        }
        if !self.is_urlencoded() {
            return Err(FormError::NotUrlencoded);
        }
        let absent = || misuse(self.parts.body.absence());
        let body = self.try_body().ok_or_else(|| FormError::Body(absent()))?;
        if self.content_coding()? != Coding::Identity {
            return Err(FormError::StillEncoded);
        }
        Ok(self.form.get_or_fill(|fields| fields.parse(body)))
    }

    /// Whether `Content-Type` says that the body is a urlencoded form.
    pub(crate) fn is_urlencoded(&self) -> bool {
        self.media_type().is_some_and(|media_type| media_type.is(URLENCODED))
    }

    /// Whether it has no body, so that no field is lost by giving none. A multipart form is never that
    /// short unless it was cut.
    pub(crate) fn lacks_form(&self) -> bool {
        self.body_len() == Some(0)
            && !self.media_type().is_some_and(|media_type| media_type.is("multipart/form-data"))
    }

    /// Replaces the body with `fields`, urlencoded, and sets `Content-Type`. The method stays as
    /// it is.
    pub fn set_form(&mut self, fields: &Args) -> &mut Self {
        fields.encode_into(self.parts_mut().replace_content(URLENCODED));
        self
    }

    /// Replaces the body with `form`, and sets `Content-Type`. The method stays as it is.
    ///
    /// A part's type with a control byte in it is [refused](crate::Headers#refused-fields).
    #[cfg(feature = "multipart")]
    pub fn set_multipart(&mut self, form: super::multipart::Writer) -> &mut Self {
        form.finish(self.parts_mut());
        self
    }
}

/// Typed queries and forms. Needs the feature `serde`.
#[cfg(feature = "serde")]
impl Request {
    /// Parses the query as a `T`, which may borrow from it.
    ///
    /// ```
    /// #[derive(serde::Deserialize)]
    /// struct Search {
    ///     limit: Option<u32>,
    ///     #[serde(default)]
    ///     tag: Vec<String>,
    /// }
    ///
    /// async fn search(ctx: &mut zerohttp::RequestCtx) -> zerohttp::Result {
    ///     let Search { limit, tag } = ctx.request.query_as()?;
    ///     write!(ctx.response, "{} results for {tag:?}", limit.unwrap_or(20));
    ///     Ok(())
    /// }
    /// ```
    ///
    /// | Type | Takes |
    /// |---|---|
    /// | `Vec` | Every value of the name. For any other type but `bool`, a repeated name is an error |
    /// | `Option` | A blank value as `None`, except that `Option<String>` keeps it, and `Option<Option<T>>` leaves it to the inner one |
    /// | `bool` | What [`Args::is_true`] does, and `0`, `f`, `false`, `n`, `no` or `off`. A box that is not ticked sends nothing, so give it `#[serde(default)]` |
    ///
    /// serde does not tell the types in a `#[serde(flatten)]` struct, so they are found by trial: the
    /// input is read again for each such field that is not text, up to 64 times in all.
    ///
    /// Up to 32 arguments with different names are read with no allocation but those of `T`.
    pub fn query_as<'a, T: serde::Deserialize<'a>>(&'a self) -> Result<T, ArgsError> {
        typed::parse("query", self.uri().args())
    }

    /// Parses the [`form`](Self::form) as a `T`, as [`query_as`](Self::query_as) does a query.
    pub fn form_as<'a, T: serde::Deserialize<'a>>(&'a self) -> Result<T, ArgsError> {
        let form = self.form().map_err(|error| ArgsError::unreadable(&error))?;
        typed::parse("form", form)
    }
}

/// JSON. Needs the feature `json`.
#[cfg(feature = "json")]
impl Request {
    /// Parses the body as JSON. The value may borrow from it.
    ///
    /// ```
    /// let mut request = zerohttp::Request::new();
    /// request.set_json(&("answer", 42))?;
    /// assert_eq!(request.json::<(&str, u8)>()?, ("answer", 42));
    /// # Ok::<(), zerohttp::JsonError>(())
    /// ```
    ///
    /// A plain handler is given the body read and decoded. Middleware first awaits
    /// [`read_decoded_body`](crate::RequestCtx::read_decoded_body).
    ///
    /// # Errors
    ///
    /// Fails if the body does not parse as a `T`, is not in memory, or is still encoded. It also fails
    /// unless `Content-Type` says JSON, because any web page can make a browser post other types here.
    pub fn json<'a, T: serde::Deserialize<'a>>(&'a self) -> Result<T, JsonError> {
        json::parse_request(&self.parts)
    }

    /// Replaces the body with `value` as JSON, and sets `Content-Type`. The method stays as it is.
    ///
    /// # Errors
    ///
    /// Fails, changing nothing, if the value cannot be written as JSON.
    pub fn set_json(&mut self, value: &(impl serde::Serialize + ?Sized)) -> Result<(), JsonError> {
        json::write(value, self.parts_mut())
    }
}

/// Relaying.
impl Request {
    /// Becomes the head that a gateway sends on for `received`: its method, its target
    /// [without dot segments](crate::Uri::remove_dot_segments), and its end-to-end fields.
    ///
    /// It has no origin and no `Host`, `Expect` or `HTTP2-Settings`, and no field whose name `is_withheld`. A client
    /// adds no `User-Agent` or `Content-Type` to it. Its body is [deferred](Self::defer_body), so set one.
    ///
    /// ```
    /// use zerohttp::Request;
    ///
    /// let mut received = Request::new();
    /// received.set_uri("/a/../b?c")?;
    /// received.headers_mut().extend([("Host", "a"), ("Keep-Alive", "5"), ("Cookie", "c"), ("Accept", "*/*")]);
    ///
    /// let mut upstream = Request::new();
    /// upstream.relay_from(&received, |name| name.eq_ignore_ascii_case(b"cookie")).set_body("");
    /// assert_eq!(upstream.target(), b"/b?c");
    /// assert!(upstream.headers().iter().eq([("Accept", &b"*/*"[..])]));
    /// # Ok::<(), zerohttp::UriError>(())
    /// ```
    pub fn relay_from(
        &mut self,
        received: &Self,
        is_withheld: impl Fn(&[u8]) -> bool,
    ) -> &mut Self {
        // `HTTP2-Settings` is the other half of `Upgrade: h2c`.
        const OWN: [&[u8]; 3] = [b"host", b"expect", b"http2-settings"];

        self.reset();
        self.set_method(received.method().clone());
        self.parts.is_relayed = true;
        self.parts.body.source = Source::Unread;
        self.uri_mut().copy_target(received.uri());
        self.uri_mut().remove_dot_segments();
        self.parts.headers.clone_from(received.headers());
        self.parts.headers.strip_hop_by_hop_and(|name| {
            OWN.iter().any(|own| own.eq_ignore_ascii_case(name)) || is_withheld(name)
        });
        self
    }
}

/// Sending.
impl Request {
    /// Whether a gateway is passing it on, so that it gains no `Content-Type` or `User-Agent`.
    pub(crate) fn is_relayed(&self) -> bool {
        self.parts.is_relayed
    }

    /// Appends a `Trailer` field for each trailer, unless it has its own.
    pub(crate) fn announce_trailers(&self, out: &mut Vec<u8>, framing: Framing) {
        self.parts.announce_trailers(out, framing);
    }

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
            None if body.is_reader() => self.stream_framing(),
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

    /// Appends the head, and says how the body follows it.
    fn encode_head(&self, out: &mut Vec<u8>) -> io::Result<BodyEncoder> {
        let framing = match self.body_len() {
            Some(_) => self.framing()?,
            None => self.parts.check().map_err(misuse).and_then(|()| self.stream_framing())?,
        };
        let uri = self.uri();
        let authority = uri.authority();
        let target = match authority {
            Some(authority) if self.method() == Method::CONNECT => {
                Target::Authority { authority, default_port: uri.port_or_default() }
            }
            _ => Target::Origin(uri.target()),
        };
        encode::request_line(out, self.method(), target, self.version());
        let mut skip = Known::FRAMING;
        if let Some(authority) = authority {
            encode::host(out, authority);
            skip = skip | Known::HOST;
        } else if self.version() != Version::HTTP_10 && !self.headers().contains("host") {
            return Err(misuse("an HTTP/1.1 request needs a whole URL or a Host field"));
        }
        self.headers().encode(out, skip);
        encode::end_head(out, b"", framing);
        Ok(BodyEncoder::new(framing))
    }
}

/// A body that is a stream cannot be copied: the copy has none, and refuses to be sent.
impl Clone for Request {
    fn clone(&self) -> Self {
        let mut copy = Self::new();
        copy.clone_from(self);
        copy
    }

    fn clone_from(&mut self, source: &Self) {
        self.copy_head(source);
        self.parts.body.copy_from(&source.parts.body);
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("method", &self.method)
            .field("uri", &self.uri)
            .field("headers", &self.parts.headers)
            .field("body", &self.parts.body)
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_content_type_decides_whether_there_is_a_form() {
        let mut request = Request::new();
        assert!(request.form().unwrap().is_empty());
        assert_eq!(request.set_body("a=1").form().unwrap_err().status(), 415);
        request.set_content_type("Application/X-WWW-Form-Urlencoded; charset=UTF-8");
        assert_eq!(request.form().unwrap().get("a"), Some("1"));
        request.set_header("Content-Encoding", "gzip");
        assert_eq!(request.form().unwrap_err().status(), 415);
    }

    #[cfg(feature = "gzip")]
    #[test]
    fn weights_choose_a_coding_and_the_offer_breaks_ties() {
        let cases = [
            ("deflate, gzip", Some(Coding::Gzip)),
            ("gzip;q=0.5, *", Some(Coding::Deflate)),
            ("br, gzip;q=0", None),
        ];
        for (accepted, expected) in cases {
            let mut request = Request::new();
            request.set_header("Accept-Encoding", accepted);
            assert_eq!(request.preferred_encoding(&[Coding::Gzip, Coding::Deflate]), expected);
            assert_eq!(request.accepts_encoding("gzip"), expected.is_some());
        }
    }
}
