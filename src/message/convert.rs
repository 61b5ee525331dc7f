//! Conversions between this crate's messages and the `http` crate's.

use std::fmt;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::{Headers, Request, Response};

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
        let mut theirs = Self::new(Bytes::copy_from_slice(body));
        let uri = request.uri().to_request_target();
        *theirs.method_mut() = request.method().clone();
        *theirs.uri_mut() = uri.parse().map_err(|_| ConvertError::InvalidUri)?;
        *theirs.version_mut() = request.version();
        *theirs.headers_mut() = request.headers().try_into()?;
        Ok(theirs)
    }
}

/// Copies the body.
impl TryFrom<&Response> for http::Response<Bytes> {
    type Error = ConvertError;

    fn try_from(response: &Response) -> Result<Self, ConvertError> {
        let body = response.try_body().ok_or(ConvertError::BodyNotInMemory)?;
        let mut theirs = Self::new(Bytes::copy_from_slice(body));
        *theirs.status_mut() = response.status();
        *theirs.version_mut() = response.version();
        *theirs.headers_mut() = response.headers().try_into()?;
        Ok(theirs)
    }
}

/// Shares the body.
impl<B: Into<Bytes>> TryFrom<http::Request<B>> for Request {
    type Error = ConvertError;

    fn try_from(theirs: http::Request<B>) -> Result<Self, ConvertError> {
        let (head, body) = theirs.into_parts();
        let mut request = Self::new();
        request.set_uri(head.uri.to_string()).map_err(|_| ConvertError::InvalidUri)?;
        request.set_method(head.method).set_version(head.version).set_body_shared(body);
        *request.headers_mut() = Headers::try_from(&head.headers)?;
        Ok(request)
    }
}

/// Shares the body.
impl<B: Into<Bytes>> TryFrom<http::Response<B>> for Response {
    type Error = ConvertError;

    fn try_from(theirs: http::Response<B>) -> Result<Self, ConvertError> {
        let (head, body) = theirs.into_parts();
        let mut response = Self::new();
        response.set_status(head.status).set_body_shared(body);
        *response.headers_mut() = Headers::try_from(&head.headers)?;
        Ok(response)
    }
}

impl TryFrom<&Headers> for HeaderMap {
    type Error = ConvertError;

    fn try_from(fields: &Headers) -> Result<Self, ConvertError> {
        let convert = || {
            fields.check().ok()?;
            let mut map = Self::try_with_capacity(fields.len()).ok()?;
            // The values share one allocation.
            let mut values = Vec::with_capacity(fields.iter_bytes().map(|(_, it)| it.len()).sum());
            for (_, value) in fields.iter_bytes() {
                values.extend_from_slice(value);
            }
            let mut values = Bytes::from(values);
            for (name, value) in fields.iter_bytes() {
                let value = HeaderValue::from_maybe_shared(values.split_to(value.len())).ok()?;
                map.try_append(HeaderName::from_bytes(name).ok()?, value).ok()?;
            }
            Some(map)
        };
        convert().ok_or(ConvertError::InvalidField)
    }
}

impl TryFrom<&HeaderMap> for Headers {
    type Error = ConvertError;

    fn try_from(map: &HeaderMap) -> Result<Self, ConvertError> {
        let fields = Self::from_iter(map);
        fields.check().map_err(|_| ConvertError::InvalidField)?;
        Ok(fields)
    }
}
