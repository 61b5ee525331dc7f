//! Conversions between this crate's messages and the `http` crate's.

use std::fmt;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::wire::is_forbidden_trailer;
use crate::{Headers, Request, Response};

/// Why a message could not be converted to or from the `http` crate's.
///
/// ```
/// use zerohttp::Request;
///
/// let theirs = http::Request::post("http://example.com/a?b").body("hello")?;
/// let ours = Request::try_from(theirs)?;
/// assert_eq!((ours.path(), ours.body()), ("/a", &b"hello"[..]));
///
/// let again = http::Request::<bytes::Bytes>::try_from(&ours)?;
/// assert_eq!(again.uri(), "http://example.com/a?b");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Trailers, extensions and a custom reason phrase have no place on the other side, and are left
/// behind.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum ConvertError {
    /// The body is a stream or a file, or has not been read.
    BodyNotInMemory,
    /// The other side's URI type refuses the URI.
    InvalidUri,
    /// The other side refuses a field, or there are too many.
    InvalidField,
}

impl fmt::Display for ConvertError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::BodyNotInMemory => "cannot convert a message whose body is not in memory",
            Self::InvalidUri => "the URI is too long or malformed for the `http` crate or this one",
            Self::InvalidField => "a field is malformed, or there are too many to convert",
        })
    }
}

impl std::error::Error for ConvertError {}

/// Copies the body. A user name and password in the URI are left out.
impl TryFrom<&Request> for http::Request<Bytes> {
    type Error = ConvertError;

    fn try_from(request: &Request) -> Result<Self, ConvertError> {
        let body = request.try_body().ok_or(ConvertError::BodyNotInMemory)?;
        let head = request_head(request, &request.uri().to_request_target())?;
        Ok(head.map(|()| Bytes::copy_from_slice(body)))
    }
}

/// Copies the body.
impl TryFrom<&Response> for http::Response<Bytes> {
    type Error = ConvertError;

    fn try_from(response: &Response) -> Result<Self, ConvertError> {
        let body = response.try_body().ok_or(ConvertError::BodyNotInMemory)?;
        Ok(response_head(response)?.map(|()| Bytes::copy_from_slice(body)))
    }
}

/// Shares the body.
impl<B: Into<Bytes>> TryFrom<http::Request<B>> for Request {
    type Error = ConvertError;

    fn try_from(theirs: http::Request<B>) -> Result<Self, ConvertError> {
        let ((head, body), mut request) = (theirs.into_parts(), Self::new());
        request.set_uri(head.uri.to_string()).map_err(|_| ConvertError::InvalidUri)?;
        request.set_method(head.method).set_version(head.version).set_body_shared(body);
        append_fields(&head.headers, request.headers_mut())?;
        Ok(request)
    }
}

/// Shares the body.
impl<B: Into<Bytes>> TryFrom<http::Response<B>> for Response {
    type Error = ConvertError;

    fn try_from(theirs: http::Response<B>) -> Result<Self, ConvertError> {
        let ((head, body), mut response) = (theirs.into_parts(), Self::new());
        response.set_status(head.status).set_body_shared(body);
        append_fields(&head.headers, response.headers_mut())?;
        Ok(response)
    }
}

pub(super) fn request_head(
    request: &Request,
    uri: &str,
) -> Result<http::Request<()>, ConvertError> {
    let mut head = http::Request::new(());
    *head.method_mut() = request.method().clone();
    *head.uri_mut() = uri.parse().map_err(|_| ConvertError::InvalidUri)?;
    *head.version_mut() = request.version();
    *head.headers_mut() = header_map(request.headers())?;
    Ok(head)
}

pub(super) fn response_head(response: &Response) -> Result<http::Response<()>, ConvertError> {
    let mut head = http::Response::new(());
    *head.status_mut() = response.status();
    *head.version_mut() = response.version();
    *head.headers_mut() = header_map(response.headers())?;
    Ok(head)
}

pub(super) fn header_map(fields: &Headers) -> Result<HeaderMap, ConvertError> {
    let convert = || {
        fields.check().ok()?;
        let mut map = HeaderMap::try_with_capacity(fields.len()).ok()?;
        for (name, value) in fields.iter() {
            let name = HeaderName::from_bytes(name.as_bytes()).ok()?;
            map.try_append(name, HeaderValue::from_bytes(value).ok()?).ok()?;
        }
        Some(map)
    };
    convert().ok_or(ConvertError::InvalidField)
}

pub(super) fn append_fields(map: &HeaderMap, fields: &mut Headers) -> Result<(), ConvertError> {
    let appended = map.iter().try_for_each(|(name, value)| fields.try_append(name, value));
    appended.map_err(|_| ConvertError::InvalidField)
}

/// A service cannot know which trailers this crate refuses, so those are left out and the rest arrive.
pub(super) fn append_trailers(map: &HeaderMap, trailers: &mut Headers) -> Result<(), ConvertError> {
    let mut sent = map.iter().filter(|(name, _)| !is_forbidden_trailer(name.as_ref()));
    let appended = sent.try_for_each(|(name, value)| trailers.try_append(name, value));
    appended.map_err(|_| ConvertError::InvalidField)
}
