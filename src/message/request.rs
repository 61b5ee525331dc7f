//! The request, on the server and in the client alike.

use std::any::Any;
use std::fmt;
use std::sync::{OnceLock, Weak};
use std::time::SystemTime;

use http::{Method, Version};

use super::lazy::forget_cached;
use super::parts::message_methods;
use super::route::Route;
use super::{Args, Lazy, Parts, Source, Uri, UriError};
use crate::budget::SMALL;
use crate::wire::{Field, ProtocolError, RequestHead};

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
    pub(crate) parts: Parts,
    pub(super) form: Lazy<Args>,
    pub(super) route: Route,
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
    #[inline]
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
    #[inline]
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
        Some(match host.bytes().any(|byte| byte.is_ascii_uppercase()) {
            true => self.lower_case_host.get_or_init(|| host.to_ascii_lowercase().into()),
            false => host,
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

    /// A copy of all but the body.
    pub(crate) fn clone_head(&self) -> Self {
        let mut copy = Self::new();
        copy.copy_head(self);
        copy
    }

    fn copy_head(&mut self, source: &Self) {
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

    pub(crate) fn head_mut(&mut self) -> (&mut Uri, &mut super::Headers) {
        self.forget_derived();
        (&mut self.uri, &mut self.parts.headers)
    }

    /// The parts for editing, which outdates whatever was derived from them.
    #[inline]
    pub(crate) fn parts_mut(&mut self) -> &mut Parts {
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
