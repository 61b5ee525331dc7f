//! Why a form, urlencoded or multipart, cannot be read.

use std::{fmt, io};

use http::StatusCode;

use crate::coding::{DecodeError, UndecodableRequest};
use crate::wire::ProtocolError;

pub(super) const URLENCODED: &str = "application/x-www-form-urlencoded";

/// Why a form could not be read. It quotes nothing from the form.
#[non_exhaustive]
#[derive(Debug)]
pub enum FormError {
    /// `Content-Type` is missing, or is not the kind of form that was asked for.
    NotAForm,
    /// The boundary is missing, longer than 256 bytes, or has a control byte in it.
    InvalidBoundary,
    /// Something other than a line break or `--` follows a boundary.
    InvalidDelimiter,
    /// A line in the head of a part is not a field.
    InvalidPartHead,
    /// A part has no `Content-Disposition: form-data` with a name, or an ambiguous one.
    InvalidDisposition,
    /// The body ends before its closing boundary.
    Truncated,
    /// There are more parts than [`max_parts`](crate::multipart::Limits::max_parts).
    TooManyParts {
        /// The limit.
        limit: usize,
    },
    /// The head of a part outgrew [`max_head_size`](crate::multipart::Limits::max_head_size).
    HeadTooLarge {
        /// The limit, in bytes.
        limit: usize,
    },
    /// The text fields outgrew [`max_fields_size`](crate::multipart::Limits::max_fields_size).
    FieldsTooLarge {
        /// The limit, in bytes.
        limit: u64,
    },
    /// A file outgrew [`max_file_size`](crate::multipart::Limits::max_file_size), or the limit given to
    /// [`Part::bytes`](crate::multipart::Part::bytes).
    PartTooLarge {
        /// The limit, in bytes.
        limit: u64,
    },
    /// The body's `Content-Encoding` could not be undone.
    Decode(DecodeError),
    /// The body could not be read: it was cut off, too slow, or over the limit for bodies.
    Body(io::Error),
    /// A file could not be written. This is no fault of the sender's.
    Storage(io::Error),
    /// The body has text, but the line that should open its first part is missing or misplaced.
    MissingBoundary,
    /// A part is not the base64 or quoted-printable that it claims to be, or claims two encodings.
    InvalidTransferEncoding,
    /// The body is not urlencoded, which is all that [`Request::form`](crate::Request::form) reads.
    NotUrlencoded,
    /// The body has a `Content-Encoding`, which
    /// [`read_decoded_body`](crate::RequestCtx::read_decoded_body) must undo first.
    StillEncoded,
}

impl FormError {
    /// The status with which a server refuses such a request: 400, 408, 413, 415 or 503, and 500 for
    /// [`Storage`](Self::Storage) or for a body that the program has consumed already, or has yet to read.
    pub fn status(&self) -> StatusCode {
        match self {
            Self::NotAForm | Self::NotUrlencoded | Self::StillEncoded => {
                StatusCode::UNSUPPORTED_MEDIA_TYPE
            }
            Self::InvalidBoundary
            | Self::InvalidDelimiter
            | Self::InvalidPartHead
            | Self::InvalidDisposition
            | Self::InvalidTransferEncoding
            | Self::MissingBoundary
            | Self::Truncated => StatusCode::BAD_REQUEST,
            Self::TooManyParts { .. }
            | Self::HeadTooLarge { .. }
            | Self::FieldsTooLarge { .. }
            | Self::PartTooLarge { .. } => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Decode(error) => error.status(),
            Self::Body(error) => match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(error) => ProtocolError::status(error),
                None if error.kind() == io::ErrorKind::OutOfMemory => {
                    StatusCode::SERVICE_UNAVAILABLE
                }
                None if error.kind() == io::ErrorKind::TimedOut => StatusCode::REQUEST_TIMEOUT,
                None if error.kind() == io::ErrorKind::InvalidInput => {
                    StatusCode::INTERNAL_SERVER_ERROR
                }
                None => StatusCode::BAD_REQUEST,
            },
            Self::Storage(_) => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }

    /// Wraps the error of a body's reader, which may have been decoding it.
    pub(super) fn from_body(error: io::Error) -> Self {
        error.downcast().map_or_else(Self::Body, |UndecodableRequest(error)| Self::Decode(error))
    }
}

impl fmt::Display for FormError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotAForm => f.write_str("Content-Type is not that of the expected form"),
            Self::NotUrlencoded => write!(f, "Content-Type must be {URLENCODED}"),
            Self::StillEncoded => f.write_str("form has a Content-Encoding that was not undone"),
            Self::InvalidBoundary => f.write_str("Content-Type has no valid multipart boundary"),
            Self::InvalidDelimiter => {
                f.write_str("a multipart boundary is followed by neither CRLF nor `--`")
            }
            Self::InvalidPartHead => f.write_str("a form part has a malformed header line"),
            Self::InvalidDisposition => {
                f.write_str("a form part needs one `Content-Disposition: form-data` with one name")
            }
            Self::InvalidTransferEncoding => {
                f.write_str("a form part does not match its Content-Transfer-Encoding")
            }
            Self::MissingBoundary => {
                f.write_str("form does not open with a line of `--` and Content-Type's boundary")
            }
            Self::Truncated => f.write_str("form ends before its closing boundary"),
            Self::TooManyParts { limit } => write!(f, "form has more than {limit} parts"),
            Self::HeadTooLarge { limit } => write!(f, "head of a form part exceeds {limit} bytes"),
            Self::FieldsTooLarge { limit } => write!(f, "form's text fields exceed {limit} bytes"),
            Self::PartTooLarge { limit } => write!(f, "a form part exceeds {limit} bytes"),
            Self::Decode(error) => error.fmt(f),
            Self::Body(error) => {
                f.write_str("form could not be read: ")?;
                error.fmt(f)
            }
            Self::Storage(error) => write!(f, "uploaded file could not be stored: {error}"),
        }
    }
}

impl std::error::Error for FormError {}

impl From<DecodeError> for FormError {
    fn from(error: DecodeError) -> Self {
        Self::Decode(error)
    }
}

impl From<FormError> for io::Error {
    fn from(error: FormError) -> Self {
        let kind = match &error {
            FormError::Body(inner) | FormError::Storage(inner) => inner.kind(),
            _ => io::ErrorKind::InvalidData,
        };
        Self::new(kind, error)
    }
}
