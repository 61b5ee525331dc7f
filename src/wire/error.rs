//! Why a peer's message was refused, and the status that says so.

use std::fmt;

use http::StatusCode;

/// Why the peer's message was refused.
///
/// The text names the cause and never quotes the message, so it is safe to log. Its alternate form,
/// `{:#}`, leaves out the setting that would accept the message, and is what a client is sent.
///
/// ```
/// use zerohttp::ProtocolError;
///
/// let error = ProtocolError::BodyTooLarge { limit: 1024 };
/// assert_eq!(error.status(), 413);
/// assert!(error.to_string().contains("max_body_size"));
/// assert_eq!(format!("{error:#}"), "body exceeds 1024 bytes");
/// ```
#[non_exhaustive]
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum ProtocolError {
    /// The peer spoke TLS where plain HTTP was expected.
    UnexpectedTls,
    /// Empty lines kept arriving instead of a message.
    TooManyBlankLines,
    /// The first line of a request is not a method, a target and a version.
    InvalidRequestLine,
    /// The first line of a response is not a version and a status code.
    InvalidStatusLine,
    /// The method is not a token.
    InvalidMethod,
    /// The request target is malformed, or of a form that its method does not allow.
    InvalidTarget,
    /// The major version is not 1.
    UnsupportedVersion,
    /// Some lines end in CRLF and others in a bare LF.
    MixedLineEndings,
    /// A field line does not start with a token and a colon.
    InvalidFieldName,
    /// A field line holds a control byte other than a tab.
    InvalidFieldValue,
    /// A field line starts with whitespace.
    FoldedField,
    /// An HTTP/1.1 request has no `Host` field.
    MissingHost,
    /// A request has more than one `Host` field.
    RepeatedHost,
    /// `Host` is not a host with an optional port.
    InvalidHost,
    /// `Content-Length` is not a decimal number that fits 64 bits.
    InvalidContentLength,
    /// A message has `Content-Length` fields that differ.
    RepeatedContentLength,
    /// A request has fields of one name that differ, where only one value can hold.
    ConflictingFields,
    /// `Transfer-Encoding` is empty, repeated, does not end in `chunked`, or came with HTTP/1.0.
    InvalidTransferEncoding,
    /// `Transfer-Encoding` names a coding other than `chunked`.
    UnsupportedTransferCoding,
    /// A request has both `Content-Length` and `Transfer-Encoding`.
    AmbiguousFraming,
    /// `Expect` asks for something other than `100-continue`.
    UnsupportedExpectation,
    /// A chunk does not start with a line of 1 to 16 hexadecimal digits.
    InvalidChunkSize,
    /// A chunk extension is malformed.
    InvalidChunkExtension,
    /// A chunk did not end where its size said.
    UnterminatedChunk,
    /// The request line alone outgrew the limit on a head.
    RequestLineTooLong {
        /// The limit, in bytes.
        limit: usize,
    },
    /// A head or a trailer section outgrew its limit.
    HeadTooLarge {
        /// The limit, in bytes.
        limit: usize,
    },
    /// A head or a trailer section has too many fields.
    TooManyFields {
        /// The limit, in fields.
        limit: usize,
    },
    /// Chunk extensions outgrew their limit, or are out of proportion to the data.
    ChunkExtensionsTooLarge,
    /// The body outgrew its limit.
    BodyTooLarge {
        /// The limit, in bytes.
        limit: u64,
    },
    /// The connection ended inside a head.
    IncompleteHead,
    /// The connection ended inside a body.
    IncompleteBody,
    /// The head did not arrive in time.
    HeadTimeout,
    /// The body stopped arriving, or held part of the memory budget and came too slowly.
    BodyTimeout,
    /// A server answered with a frame of HTTP/2, where HTTP/1 was expected.
    UnexpectedHttp2,
}

impl ProtocolError {
    /// The status with which a server refuses a request that has this fault.
    pub fn status(&self) -> StatusCode {
        match self {
            Self::HeadTimeout | Self::BodyTimeout => StatusCode::REQUEST_TIMEOUT,
            Self::BodyTooLarge { .. } | Self::ChunkExtensionsTooLarge => {
                StatusCode::PAYLOAD_TOO_LARGE
            }
            Self::RequestLineTooLong { .. } => StatusCode::URI_TOO_LONG,
            Self::UnsupportedExpectation => StatusCode::EXPECTATION_FAILED,
            Self::HeadTooLarge { .. } | Self::TooManyFields { .. } => {
                StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE
            }
            Self::UnsupportedTransferCoding => StatusCode::NOT_IMPLEMENTED,
            Self::UnsupportedVersion => StatusCode::HTTP_VERSION_NOT_SUPPORTED,
            _ => StatusCode::BAD_REQUEST,
        }
    }
}

impl fmt::Display for ProtocolError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::UnexpectedTls => "got TLS on a plain HTTP connection; check the scheme and port",
            Self::UnexpectedHttp2 => {
                "the server seems to speak only HTTP/2; set `http2_prior_knowledge`"
            }
            Self::TooManyBlankLines => "got only empty lines where a message should start",
            Self::InvalidRequestLine => {
                "request line is malformed; expected `METHOD target HTTP/1.1` with single spaces"
            }
            Self::InvalidStatusLine => "status line is malformed; expected `HTTP/1.1 code reason`",
            Self::InvalidMethod => "request does not start with a method such as `GET`",
            Self::InvalidTarget => {
                "request target is malformed; send `/path?query` with spaces and controls escaped"
            }
            Self::UnsupportedVersion => "HTTP version is not supported; use HTTP/1.1 or HTTP/1.0",
            Self::MixedLineEndings => "line endings are mixed; end every line with CRLF",
            Self::InvalidFieldName => {
                "field name is malformed; expected a token directly followed by a colon"
            }
            Self::InvalidFieldValue => "field holds a control byte; escape or remove it",
            Self::FoldedField => "field line starts with whitespace; send each field on one line",
            Self::MissingHost => "request has no Host field, which HTTP/1.1 requires",
            Self::RepeatedHost => "request has several Host fields; send one",
            Self::InvalidHost => "Host field is malformed; expected `host` or `host:port`",
            Self::InvalidContentLength => "Content-Length is not a decimal number within 64 bits",
            Self::RepeatedContentLength => "message has several Content-Length fields; send one",
            Self::ConflictingFields => {
                "request has two values for Authorization, Content-Type, Content-Range or Content-Length"
            }
            Self::InvalidTransferEncoding => {
                "Transfer-Encoding must be `chunked`, once, and needs HTTP/1.1"
            }
            Self::UnsupportedTransferCoding => {
                "the only transfer coding supported is `chunked`; compress with Content-Encoding"
            }
            Self::AmbiguousFraming => {
                "request has both Content-Length and Transfer-Encoding; send one of them"
            }
            Self::UnsupportedExpectation => "the only expectation supported is `100-continue`",
            Self::InvalidChunkSize => {
                "chunk size is malformed; expected 1 to 16 hexadecimal digits and CRLF"
            }
            Self::InvalidChunkExtension => {
                "chunk extension is malformed; expected `;name` or `;name=value` and CRLF"
            }
            Self::UnterminatedChunk => "chunk is not followed by CRLF where its size says it ends",
            Self::ChunkExtensionsTooLarge if f.alternate() => {
                "chunk extensions far outweigh the data"
            }
            Self::ChunkExtensionsTooLarge => {
                "chunk extensions far outweigh the data; raise `max_head_size` to accept more"
            }
            Self::IncompleteHead => "connection ended before the head was complete",
            Self::IncompleteBody => "connection ended before the body was complete",
            Self::HeadTimeout => "head did not arrive in time",
            Self::BodyTimeout => "body stopped arriving before it was complete",
            Self::RequestLineTooLong { limit } => {
                return exceeds(f, "request line", limit, "bytes", "max_head_size");
            }
            Self::HeadTooLarge { limit } => {
                return exceeds(f, "head", limit, "bytes", "max_head_size");
            }
            Self::TooManyFields { limit } => {
                return exceeds(f, "head", limit, "fields", "max_header_fields");
            }
            Self::BodyTooLarge { limit } => {
                return exceeds(f, "body", limit, "bytes", "max_body_size");
            }
        })
    }
}

impl std::error::Error for ProtocolError {}

fn exceeds(
    f: &mut fmt::Formatter<'_>,
    part: &str,
    limit: impl fmt::Display,
    unit: &str,
    setting: &str,
) -> fmt::Result {
    write!(f, "{part} exceeds {limit} {unit}")?;
    if f.alternate() { Ok(()) } else { write!(f, "; raise `{setting}` to accept it") }
}

/// Wraps a peer's fault for callers that deal in I/O errors.
impl From<ProtocolError> for std::io::Error {
    #[cold]
    fn from(error: ProtocolError) -> Self {
        use std::io::ErrorKind;
        let kind = match error {
            ProtocolError::HeadTimeout | ProtocolError::BodyTimeout => ErrorKind::TimedOut,
            ProtocolError::IncompleteHead | ProtocolError::IncompleteBody => {
                ErrorKind::UnexpectedEof
            }
            _ => ErrorKind::InvalidData,
        };
        Self::new(kind, error)
    }
}

/// The peer's fault inside `error`, if that is what it is.
pub fn protocol_error(error: &std::io::Error) -> Option<ProtocolError> {
    error.get_ref()?.downcast_ref().copied()
}

/// An error that is the caller's doing, not the peer's or the network's.
#[cold]
pub fn misuse(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> std::io::Error {
    std::io::Error::new(std::io::ErrorKind::InvalidInput, cause)
}

#[cfg(test)]
mod tests {
    use super::ProtocolError::*;

    #[test]
    fn faults_have_the_status_that_the_standard_gives_them() {
        let cases = [
            (AmbiguousFraming, 400),
            (HeadTimeout, 408),
            (BodyTimeout, 408),
            (BodyTooLarge { limit: 1 }, 413),
            (RequestLineTooLong { limit: 1 }, 414),
            (UnsupportedExpectation, 417),
            (HeadTooLarge { limit: 1 }, 431),
            (TooManyFields { limit: 1 }, 431),
            (UnsupportedTransferCoding, 501),
            (UnsupportedVersion, 505),
        ];
        for (error, status) in cases {
            assert_eq!(error.status(), status, "{error:?}");
        }
    }

    #[test]
    fn a_limit_is_named_with_its_setting() {
        let text = TooManyFields { limit: 128 }.to_string();
        assert_eq!(text, "head exceeds 128 fields; raise `max_header_fields` to accept it");
    }
}
