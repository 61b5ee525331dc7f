//! Making a request in one expression, and sending it by awaiting it.

use std::fmt;
use std::pin::Pin;
use std::time::Duration;

use http::Method;
use tokio::io::AsyncRead;

use super::body::IntoBody;
use super::client::Client;
use crate::client::auth::write_basic_value;
use crate::client::call::Limits;
use crate::client::{Download, Error, LoginSession};
use crate::message::{Args, Request, Response, Uri, UriError, is_whole_url};

/// How many redirects are followed unless the client or the call says otherwise.
const DEFAULT_REDIRECTS: usize = 16;

/// Defines the methods that start a request, on a client that has `request`.
macro_rules! request_methods {
    () => {
        /// Starts a GET.
        pub fn get(&self, url: impl IntoUrl) -> RequestBuilder<'_, Self> {
            self.request(Method::GET, url)
        }

        /// Starts a HEAD.
        pub fn head(&self, url: impl IntoUrl) -> RequestBuilder<'_, Self> {
            self.request(Method::HEAD, url)
        }

        /// Starts a POST.
        pub fn post(&self, url: impl IntoUrl) -> RequestBuilder<'_, Self> {
            self.request(Method::POST, url)
        }

        /// Starts a PUT.
        pub fn put(&self, url: impl IntoUrl) -> RequestBuilder<'_, Self> {
            self.request(Method::PUT, url)
        }

        /// Starts a PATCH.
        pub fn patch(&self, url: impl IntoUrl) -> RequestBuilder<'_, Self> {
            self.request(Method::PATCH, url)
        }

        /// Starts a DELETE.
        pub fn delete(&self, url: impl IntoUrl) -> RequestBuilder<'_, Self> {
            self.request(Method::DELETE, url)
        }
    };
}
#[cfg(feature = "blocking")]
pub(super) use request_methods;

/// Calls in one expression. Each gives a [`RequestBuilder`], which is sent when it is awaited.
impl Client {
    request_methods!();

    /// Starts a request with any method.
    pub fn request(&self, method: Method, url: impl IntoUrl) -> RequestBuilder<'_> {
        RequestBuilder::new(self, self, method, url)
    }
}

/// A request that is being put together. Awaiting it sends it, and gives the whole response.
///
/// ```no_run
/// # async fn example(client: zerohttp::Client, token: &str) -> Result<(), zerohttp::client::Error> {
/// let page = client.get("https://example.com/orders").query("page", 2).bearer_auth(token).await?;
/// # Ok(()) }
/// ```
///
/// It follows up to 16 redirects, unless the client has another limit. A mistake, such as a bad URL
/// or field, is reported when it is sent. Its time starts then too. It allocates the request, the
/// response and its future; [`Client::send`] does not.
///
/// Where a [`Future`] is needed, as by `tokio::spawn` or `join_all`, call
/// [`into_future`](IntoFuture::into_future). That future does not borrow the client.
#[must_use = "nothing is sent until it is awaited"]
pub struct RequestBuilder<'a, C = Client> {
    client: &'a C,
    /// The first mistake takes its place.
    request: Result<Request, Error>,
    limits: Limits,
}

impl<'a, C> RequestBuilder<'a, C> {
    /// Starts a request that `client` will send, with the settings of `settings`.
    pub(super) fn new(client: &'a C, settings: &Client, method: Method, url: impl IntoUrl) -> Self {
        let request = url.complete(settings.base_url().as_deref()).map(|uri| {
            let mut request = Request::new();
            *request.set_method(method).uri_mut() = uri;
            request
        });
        let limits = Limits { default_redirects: DEFAULT_REDIRECTS, ..settings.limits };
        Self { client, request, limits }
    }

    /// Adds one argument to the query. The value may be text, a number or anything that displays.
    pub fn query(self, name: &str, value: impl fmt::Display) -> Self {
        self.edit(|request| request.uri_mut().append_query(name, value.to_string()))
    }

    /// Adds the fields of a struct, or the pairs of a map or a list, to the query. A `None` is left
    /// out, and a `Vec` or a slice repeats its name. Needs the feature `serde`.
    #[cfg(feature = "serde")]
    pub fn query_from(self, value: &(impl serde::Serialize + ?Sized)) -> Self {
        self.try_edit(|request| {
            let added = serde_html_form::to_string(value).map_err(Error::invalid_request)?;
            let parts = [request.uri().raw_query().unwrap_or_default(), added.as_bytes()];
            let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
            let query = parts.join(&b'&');
            request.uri_mut().set_raw_query(query);
            Ok(())
        })
    }

    /// Sets a field, in place of any with that name. A [refused](crate::Headers#refused-fields)
    /// one fails the call.
    pub fn header(self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        self.edit(|request| _ = request.set_header(name, value))
    }

    /// Sets `Authorization: Bearer`. It does not follow a redirect to another origin.
    pub fn bearer_auth(self, token: impl fmt::Display) -> Self {
        // A token that was read from a file often ends in a line break.
        self.header("Authorization", format!("Bearer {}", token.to_string().trim()))
    }

    /// Sets `Authorization: Basic` (RFC 7617). It does not follow a redirect to another origin.
    pub fn basic_auth(self, user: impl fmt::Display, password: impl fmt::Display) -> Self {
        let mut value = Vec::new();
        write_basic_value(&mut value, user.to_string().as_bytes(), password.to_string().as_bytes());
        self.header("Authorization", value)
    }

    /// Makes the call part of `session`, as a login by NTLM or Negotiate needs.
    pub fn login_session(self, session: &LoginSession) -> Self {
        self.edit(|request| session.attach(request))
    }

    /// Sends `body`, which is copied only if it is borrowed. Its type is `application/octet-stream`
    /// unless one is set.
    pub fn body(self, body: impl IntoBody) -> Self {
        self.edit(|request| body.set_on(request))
    }

    /// Sends what `reader` yields, such as a file: `len` bytes, or else in chunks to its end. It
    /// cannot be sent twice, as a retry or a 307 would need.
    pub fn body_reader(self, reader: impl AsyncRead + Send + 'static, len: Option<u64>) -> Self {
        self.edit(|request| _ = request.set_body_reader(reader, len))
    }

    /// Sends `value` as JSON. Needs the feature `json`.
    #[cfg(feature = "json")]
    pub fn json(self, value: &(impl serde::Serialize + ?Sized)) -> Self {
        self.typed(|request| request.set_json(value).map_err(Error::invalid_request))
    }

    /// Sends `pairs` as a URL-encoded form.
    pub fn form(
        self,
        pairs: impl IntoIterator<Item = (impl AsRef<str>, impl fmt::Display)>,
    ) -> Self {
        let fields: Args =
            pairs.into_iter().map(|(name, value)| (name, value.to_string())).collect();
        self.typed(|request| {
            request.set_form(&fields);
            Ok(())
        })
    }

    /// Sends a struct as a URL-encoded form, by the rules of [`query_from`](Self::query_from).
    /// Needs the feature `serde`.
    #[cfg(feature = "serde")]
    pub fn form_from(self, value: &(impl serde::Serialize + ?Sized)) -> Self {
        self.typed(|request| {
            let encoded = serde_html_form::to_string(value).map_err(Error::invalid_request)?;
            request.set_form(&Args::new()).set_body(encoded);
            Ok(())
        })
    }

    /// Sends `form` as `multipart/form-data`.
    #[cfg(feature = "multipart")]
    pub fn multipart(self, form: crate::multipart::Writer) -> Self {
        self.edit(|request| _ = request.set_multipart(form))
    }

    /// The time for this call, in place of the client's [timeout](crate::client::ClientBuilder::timeout).
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.limits.timeout = Some(timeout);
        self
    }

    /// The [limit on redirects](crate::client::ClientBuilder::max_redirects) for this call.
    pub fn max_redirects(mut self, max: usize) -> Self {
        self.limits.max_redirects = Some(max);
        self
    }

    /// Lets `edit` change the request in any other way.
    pub fn edit(self, edit: impl FnOnce(&mut Request)) -> Self {
        self.try_edit(|request| {
            edit(request);
            Ok(())
        })
    }

    /// The request alone, for [`Client::send`]. The timeout and the limit on redirects are not part of it:
    /// those of its sender apply.
    ///
    /// # Errors
    ///
    /// If the URL is malformed, or a value could not be written.
    pub fn build(self) -> Result<Request, Error> {
        self.request
    }

    /// Sets a body that brings a type, and keeps a more exact one that the caller has set.
    fn typed(self, set: impl FnOnce(&mut Request) -> Result<(), Error>) -> Self {
        self.try_edit(|request| {
            let own = request.content_type().filter(|_| request.body_len() == Some(0));
            let own = own.map(str::to_owned);
            set(request)?;
            if let Some(own) = own {
                request.set_content_type(own);
            }
            Ok(())
        })
    }

    fn try_edit(mut self, edit: impl FnOnce(&mut Request) -> Result<(), Error>) -> Self {
        if let Ok(request) = &mut self.request
            && let Err(error) = edit(request)
        {
            self.request = Err(error);
        }
        self
    }

    /// The same request for another client. Also returns the one that it was for.
    #[cfg(feature = "blocking")]
    pub(super) fn through(
        self,
        inner: impl FnOnce(&'a C) -> &'a Client,
    ) -> (&'a C, RequestBuilder<'a>) {
        let Self { client, request, limits } = self;
        (client, RequestBuilder { client: inner(client), request, limits })
    }
}

impl RequestBuilder<'_> {
    /// Sends the request, and gives the response's head and the download of its body. See
    /// [`Client::send_streaming`].
    pub async fn stream(self) -> Result<(Response, Download), Error> {
        let client = self.client.with_limits(self.limits);
        let mut request = self.request?;
        let mut response = Response::new();
        let download = client.send_streaming(&mut request, &mut response).await?;
        note_url(&mut request, &mut response);
        Ok((response, download))
    }
}

impl IntoFuture for RequestBuilder<'_> {
    type Output = Result<Response, Error>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    // So that all of a call is compiled only into the programs that make one.
    #[inline]
    fn into_future(self) -> Self::IntoFuture {
        let client = self.client.with_limits(self.limits);
        let request = self.request;
        Box::pin(async move {
            let mut request = request?;
            let mut response = Response::new();
            client.send(&mut request, &mut response).await?;
            note_url(&mut request, &mut response);
            Ok(response)
        })
    }
}

impl<C> fmt::Debug for RequestBuilder<'_, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestBuilder")
            .field("timeout", &self.limits.timeout)
            .finish_non_exhaustive()
    }
}

/// Gives `response` the URL of `request`, unless a redirect has given it another.
fn note_url(request: &mut Request, response: &mut Response) {
    if response.uri().is_none() {
        std::mem::swap(response.uri_slot(), request.uri_mut());
    }
}

/// A URL as text or bytes, which is [parsed leniently](Uri::parse_lenient), or as a [`Uri`].
pub trait IntoUrl: Sealed {}

impl<T: AsRef<[u8]>> IntoUrl for T {}
impl IntoUrl for Uri {}
impl IntoUrl for &Uri {}

pub trait Sealed {
    /// The URL, under `base` unless it is whole.
    fn complete(self, base: Option<&Uri>) -> Result<Uri, Error>;
}

impl<T: AsRef<[u8]>> Sealed for T {
    fn complete(self, base: Option<&Uri>) -> Result<Uri, Error> {
        let url = self.as_ref();
        let parsed = match base {
            Some(base) if !is_whole_url(url) => join(base, url.trim_ascii()),
            _ => Uri::parse_lenient(url),
        };
        parsed.map_err(|cause| Error::unparsed_url(url, cause))
    }
}

impl Sealed for Uri {
    fn complete(self, base: Option<&Uri>) -> Result<Uri, Error> {
        match base {
            Some(base) if self.host().is_none() => Ok(join(base, self.target())?),
            _ => Ok(self),
        }
    }
}

impl Sealed for &Uri {
    fn complete(self, base: Option<&Uri>) -> Result<Uri, Error> {
        self.clone().complete(base)
    }
}

/// Appends `relative` to the path of `base`, with one slash between them. Nothing in it can change
/// the host.
fn join(base: &Uri, relative: &[u8]) -> Result<Uri, UriError> {
    let path = base.raw_path();
    let target = match relative {
        [] | [b'?' | b'#', ..] => [path, relative].concat(),
        [b'/', rest @ ..] | rest => [path.strip_suffix(b"/").unwrap_or(path), b"/", rest].concat(),
    };
    let mut uri = Uri::parse_lenient(target)?;
    uri.set_origin(base);
    Ok(uri)
}

// These give a client's error, which `message/` cannot name, and callers use them without importing a trait.
/// For callers of a [`Client`](crate::Client).
impl Response {
    /// Turns a 4xx or 5xx into an error, which still [has the response](Error::response).
    ///
    /// ```no_run
    /// # async fn example(client: zerohttp::Client) -> Result<(), zerohttp::client::Error> {
    /// let page = client.get("https://example.com/").await?.error_for_status()?;
    /// # Ok(()) }
    /// ```
    pub fn error_for_status(self) -> Result<Self, Error> {
        match self.status().as_u16() {
            400..600 => Err(Error::for_status(self)),
            _ => Ok(self),
        }
    }

    /// The body as text, by its byte order mark, or else the `charset` of its `Content-Type`, or
    /// else as UTF-8. Bytes that are not valid in it become U+FFFD. Needs the feature `charset`.
    ///
    /// # Errors
    ///
    /// If the body is not in memory, or has a `Content-Encoding` that was not undone.
    #[cfg(feature = "charset")]
    pub fn text(&self) -> Result<String, Error> {
        use crate::client::{ErrorKind, Phase};

        let unreadable = |cause| Error::new(ErrorKind::Decode, Phase::Body, cause).sent(true);
        let body = self.try_body().ok_or_else(|| unreadable(self.body_state().absence()))?;
        if !body.is_empty() && self.is_compressed() {
            return Err(unreadable("the body is still compressed; set `decompress`"));
        }
        let label = self.media_type().and_then(|media_type| media_type.param("charset"));
        let encoding =
            label.and_then(|it| encoding_rs::Encoding::for_label_no_replacement(&it.value_bytes()));
        Ok(encoding.unwrap_or(encoding_rs::UTF_8).decode(body).0.into_owned())
    }
}
