//! Why a call failed: where, in which phase, and whether the server may have acted on it.

use std::error::Error as StdError;
use std::sync::Arc;
use std::{fmt, io};

use http::StatusCode;

use crate::coding::DecodeError;
use crate::message::{Response, Uri, UriError};
use crate::wire::ProtocolError;
#[cfg(feature = "http2")]
use crate::wire::http2::{ErrorCode, Reset};
use crate::wire::protocol_error;

type Cause = Box<dyn StdError + Send + Sync>;

/// Why a call failed.
///
/// Its text names the host, the phase and the cause, and never a password, a path or a query.
///
/// ```
/// use zerohttp::client::{Client, ErrorKind, Phase};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let error = Client::new().get("ftp://me:secret@example.com/").await.unwrap_err();
/// assert_eq!((error.kind(), error.phase()), (ErrorKind::InvalidUrl, Phase::Prepare));
/// assert_eq!(
///     error.to_string(),
///     "example.com: while preparing the request: the scheme is `ftp`, not `http` or `https`",
/// );
/// # }
/// ```
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    phase: Phase,
    host: Option<Box<str>>,
    sent: bool,
    cause: Arc<dyn StdError + Send + Sync>,
}

/// What went wrong.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum ErrorKind {
    /// The URL is malformed, names no host, or has a scheme that this client does not speak.
    InvalidUrl,
    /// The request cannot be sent as it is: a refused field, a spent stream, a wrong length.
    InvalidRequest,
    /// The deadline passed, or a stream made no progress in time.
    Timeout,
    /// No connection came free within the queue timeout, or there is no upstream to choose.
    Unavailable,
    /// The host's name did not resolve.
    Dns,
    /// No connection could be made.
    Connect,
    /// The proxy refused, or did not speak its protocol.
    Proxy,
    /// TLS failed, as it does on a certificate that is not trusted.
    Tls,
    /// The connection ended or broke before the response was whole.
    Closed,
    /// A body that ends with its connection ended without TLS's `close_notify`, so it may be cut.
    MissingCloseNotify,
    /// The response is not HTTP, or its head is over a limit.
    Protocol,
    /// The response's body is over the limit, before or after decoding.
    BodyTooLarge,
    /// The response's body is not valid in the coding that it names.
    Decode,
    /// The reader or file that supplies the request's body failed.
    RequestBody,
    /// A redirect could not be followed, or there were too many.
    Redirect,
    /// An error made by [`Error::other`].
    Other,
    /// The [address filter](super::ClientBuilder::address_filter) does not allow the host's address.
    AddressForbidden,
    /// The status was 4xx or 5xx, and [`Response::error_for_status`] made an error of it.
    Status,
    /// The request's head is too large for an HTTP/2 server.
    HeadTooLarge,
}

/// How far a call had come.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Phase {
    /// Checking the request.
    Prepare,
    /// Waiting for a connection of a full pool.
    Queue,
    /// Resolving a name.
    Dns,
    /// Connecting.
    Connect,
    /// Asking a proxy for a tunnel.
    Proxy,
    /// In the TLS handshake.
    Tls,
    /// Sending the request.
    Send,
    /// Waiting for the response's head.
    Head,
    /// Reading the response's body.
    Body,
    /// Following a redirect.
    Redirect,
}

impl Phase {
    /// Whether the call was still getting its connection.
    pub(super) fn is_connecting(self) -> bool {
        matches!(self, Self::Queue | Self::Dns | Self::Connect | Self::Proxy | Self::Tls)
    }
}

impl Error {
    /// An error of the program's own, for an [`Interceptor`](super::Interceptor) to return.
    pub fn other(cause: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        Self::new(ErrorKind::Other, Phase::Prepare, cause)
    }

    /// An error of the kind [`ErrorKind::InvalidUrl`], for code that takes URLs on a client's behalf.
    #[cold]
    pub fn invalid_url(cause: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        Self::new(ErrorKind::InvalidUrl, Phase::Prepare, cause)
    }

    /// Like [`invalid_url`](Self::invalid_url), for a `url` that does not parse. It names the host, and none of
    /// the rest, which may hold secrets.
    #[cold]
    pub fn unparsed_url(url: &[u8], cause: UriError) -> Self {
        Self::invalid_url(cause).named(plain_host(&String::from_utf8_lossy(url)))
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// How far the call had come.
    pub fn phase(&self) -> Phase {
        self.0.phase
    }

    /// The host that the call was for, with its port once that is known.
    pub fn host(&self) -> Option<&str> {
        self.0.host.as_deref()
    }

    /// Whether the kind is [`ErrorKind::Timeout`].
    pub fn is_timeout(&self) -> bool {
        self.kind() == ErrorKind::Timeout
    }

    /// Whether a server may have seen the request. If not, sending it again is safe for any
    /// method.
    pub fn may_have_been_received(&self) -> bool {
        self.0.sent
    }

    /// The status of the [response](Self::response), if this error is for that.
    pub fn status(&self) -> Option<StatusCode> {
        self.response().map(Response::status)
    }

    /// The status with which a gateway reports this: 504, 503 or 502, 431 for a head that is too
    /// large, and 500 for its own mistake.
    pub fn gateway_status(&self) -> StatusCode {
        match self.kind() {
            ErrorKind::Timeout => StatusCode::GATEWAY_TIMEOUT,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            ErrorKind::HeadTooLarge => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            _ if self.is_callers_fault() => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::BAD_GATEWAY,
        }
    }

    /// The response, if this error is [for its status](Response::error_for_status).
    pub fn response(&self) -> Option<&Response> {
        self.0.cause.downcast_ref().map(|BadStatus(response)| response)
    }

    /// Whether the request is to blame, and not the server.
    pub(super) fn is_callers_fault(&self) -> bool {
        use ErrorKind::{HeadTooLarge, InvalidRequest, InvalidUrl, RequestBody};
        matches!(self.kind(), InvalidUrl | InvalidRequest | RequestBody | HeadTooLarge)
    }

    /// The code with which an HTTP/2 server has ended the stream or the connection.
    #[cfg(feature = "http2")]
    pub(super) fn http2_code(&self) -> Option<ErrorCode> {
        self.0.cause.downcast_ref::<Reset>()?.code()
    }

    #[cold]
    pub(super) fn for_status(response: Response) -> Self {
        let host = response.uri().and_then(Uri::authority).map(Box::<str>::from);
        Self::new(ErrorKind::Status, Phase::Head, BadStatus(response)).named(host).sent(true)
    }

    #[cold]
    pub(super) fn new(kind: ErrorKind, phase: Phase, cause: impl Into<Cause>) -> Self {
        let cause = cause.into().into();
        Self(Box::new(Details { kind, phase, host: None, sent: false, cause }))
    }

    #[cold]
    pub(super) fn timeout(phase: Phase) -> Self {
        Self::new(ErrorKind::Timeout, phase, "timed out")
    }

    /// The task of a dial has ended without a result.
    #[cold]
    pub(super) fn dial_aborted(phase: Phase) -> Self {
        Self::new(ErrorKind::Connect, phase, "the dial panicked, or its runtime ended")
    }

    #[cold]
    pub(super) fn upload_ended() -> Self {
        let cause = "the upload has ended early; the response, if there is one, may say why";
        Self::new(ErrorKind::Closed, Phase::Send, cause).sent(true)
    }

    #[cold]
    pub(super) fn invalid_request(cause: impl Into<Cause>) -> Self {
        Self::new(ErrorKind::InvalidRequest, Phase::Prepare, cause)
    }

    /// Classifies a failure to read or write.
    #[cold]
    pub(super) fn from_io(phase: Phase, error: io::Error) -> Self {
        let kind = match (protocol_error(&error), error.kind()) {
            (Some(ProtocolError::BodyTooLarge { .. }), _) => ErrorKind::BodyTooLarge,
            #[cfg(feature = "tls")]
            _ if error.get_ref().is_some_and(|cause| cause.is::<rustls::Error>()) => ErrorKind::Tls,
            (_, io::ErrorKind::InvalidData) => ErrorKind::Protocol,
            (_, io::ErrorKind::InvalidInput) => ErrorKind::InvalidRequest,
            (_, io::ErrorKind::TimedOut) => ErrorKind::Timeout,
            _ => ErrorKind::Closed,
        };
        match protocol_error(&error) {
            Some(cause) => Self::new(kind, phase, cause),
            None => Self::new(kind, phase, error),
        }
    }

    #[cold]
    pub(super) fn undecodable(cause: DecodeError) -> Self {
        match cause {
            DecodeError::TooLarge { limit } => {
                let cause = ProtocolError::BodyTooLarge { limit };
                Self::new(ErrorKind::BodyTooLarge, Phase::Body, cause)
            }
            _ => Self::new(ErrorKind::Decode, Phase::Body, cause),
        }
        .sent(true)
    }

    /// Says that the cause lies in the environment variable `name`.
    #[cold]
    pub(super) fn in_variable(self, name: &str) -> Self {
        let cause = format!("the variable `{name}` is not usable: {}", self.0.cause);
        Self::new(ErrorKind::Proxy, Phase::Proxy, cause)
    }

    #[cfg(feature = "http2")]
    #[cold]
    pub(super) fn closed_unused(code: Option<ErrorCode>) -> Self {
        let code = code.map(|code| format!(" ({code})")).unwrap_or_default();
        let cause =
            format!("the server closed the connection before it took an HTTP/2 request{code}");
        Self::new(ErrorKind::Connect, Phase::Connect, cause)
    }

    /// The same failure of a shared connection, as a call in `phase` meets it.
    #[cfg(feature = "http2")]
    pub(super) fn in_phase(mut self, phase: Phase) -> Self {
        self.0.phase = phase;
        self
    }

    /// Names the host and port, unless a host is named already.
    pub(super) fn at(self, destination: impl fmt::Display) -> Self {
        self.named(Some(destination.to_string()))
    }

    /// Names the host, unless one is named already.
    pub(super) fn named(mut self, host: Option<impl Into<Box<str>>>) -> Self {
        self.0.host = self.0.host.take().or(host.map(Into::into));
        self
    }

    /// Notes that the request has left, if it has. Nothing takes that back.
    pub(super) fn sent(mut self, sent: bool) -> Self {
        self.0.sent |= sent;
        self
    }
}

/// A response that the caller takes for a failure. Only its status is shown, since the rest is the
/// server's text.
struct BadStatus(Response);

impl fmt::Display for BadStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the server answered {}", self.0.status().as_u16())?;
        self.0.status().canonical_reason().map_or(Ok(()), |reason| write!(f, " {reason}"))
    }
}

impl fmt::Debug for BadStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl StdError for BadStatus {}

/// The host of a malformed `url`, if it has a scheme and nothing leaves a doubt. An unescaped password
/// may hold any delimiter, so an `@` further on does.
fn plain_host(url: &str) -> Option<String> {
    let (_, rest) = url.split_once("://").filter(|it| !it.0.contains(['/', '?', '#', '@']))?;
    let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let authority = authority.rsplit('@').next().filter(|_| !tail.contains('@'))?;
    let end = authority.find(']').map(|bracket| bracket + 1).or_else(|| authority.find(':'));
    let host = &authority[..end.unwrap_or(authority.len())];
    let is_plain = |it: char| it.is_alphanumeric() || "-._[]:".contains(it);
    ((1..=255).contains(&host.len()) && host.chars().all(is_plain)).then(|| host.into())
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Prepare => "preparing the request",
            Self::Queue => "waiting for a free connection",
            Self::Dns => "resolving the name",
            Self::Connect => "connecting",
            Self::Proxy => "talking to the proxy",
            Self::Tls => "setting up TLS",
            Self::Send => "sending the request",
            Self::Head => "waiting for the response",
            Self::Body => "reading the response body",
            Self::Redirect => "following a redirect",
        })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(host) = self.host() {
            write!(f, "{host}: ")?;
        }
        if self.kind() == ErrorKind::Status {
            return fmt::Display::fmt(&self.0.cause, f);
        }
        write!(f, "while {}: {}", self.phase(), self.0.cause)?;
        #[cfg(feature = "tls")]
        if let Some(advice) = self.0.cause.downcast_ref().and_then(tls_advice) {
            write!(f, ": {advice}")?;
        }
        if self.0.sent && matches!(self.phase(), Phase::Send | Phase::Head) {
            f.write_str(" (the request may have been received)")?;
        }
        Ok(())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}({self})", self.kind())
    }
}

/// The source is the cause, for downcasting: an [`io::Error`], a [`ProtocolError`], a
/// [`UriError`] and so on.
impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&*self.0.cause)
    }
}

impl From<UriError> for Error {
    fn from(cause: UriError) -> Self {
        Self::invalid_url(cause)
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::Timeout => io::ErrorKind::TimedOut,
            ErrorKind::InvalidUrl | ErrorKind::InvalidRequest | ErrorKind::HeadTooLarge => {
                io::ErrorKind::InvalidInput
            }
            ErrorKind::Protocol | ErrorKind::Decode => io::ErrorKind::InvalidData,
            _ => match error.0.cause.downcast_ref::<Self>() {
                Some(cause) => cause.kind(),
                None if error.kind() == ErrorKind::Closed => io::ErrorKind::UnexpectedEof,
                None => io::ErrorKind::Other,
            },
        };
        Self::new(kind, error)
    }
}

/// What to add to a failure that rustls reports by a code. The error itself is left as it is, since
/// programs downcast it.
#[cfg(feature = "tls")]
fn tls_advice(error: &io::Error) -> Option<&'static str> {
    use rustls::AlertDescription::{AccessDenied, HandshakeFailure, NoApplicationProtocol};
    use rustls::CertificateError::*;
    use rustls::Error;

    use crate::transport::tls::x509::webpki_fault;

    let cause: &Error = error.get_ref()?.downcast_ref()?;
    Some(match (cause, webpki_fault(cause)) {
        // What OpenSSL and rustls send when the client can use none of the server's keys.
        (Error::AlertReceived(HandshakeFailure | AccessDenied), _) => {
            "the server refuses this client, or shares no cipher or kind of key with it"
        }
        (Error::InvalidCertificate(UnsupportedSignatureAlgorithmContext { .. }), _) => {
            "the server's certificate is signed by an unsupported algorithm"
        }
        // rustls has several ways to report a certificate that nobody vouches for.
        (
            Error::InvalidCertificate(
                UnknownIssuer
                | BadSignature
                | UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
            ),
            _,
        )
        | (_, Some(webpki::Error::CaUsedAsEndEntity)) => {
            "the server's certificate is not signed by a trusted root"
        }
        (Error::AlertReceived(NoApplicationProtocol), _) => {
            "the server may speak only HTTP/2; set `http2`"
        }
        (Error::InvalidCertificate(InvalidPurpose), _) => {
            "the server's certificate does not allow server authentication"
        }
        (_, Some(webpki::Error::UnsupportedCertVersion)) => {
            "the server's certificate is of version 1 or 2; reissue it with a `subjectAltName`"
        }
        _ => return None,
    })
}
