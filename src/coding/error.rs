//! Why a body could not be decoded.

use std::{fmt, io};

use http::StatusCode;

use super::Coding;

/// Why a body could not be decoded.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum DecodeError {
    /// `Content-Encoding` names a coding that this build lacks, or more than one.
    Unsupported,
    /// The body is not valid in this coding, or needs a larger window than HTTP allows.
    Corrupt(Coding),
    /// The body ends before the stream of this coding does.
    Truncated(Coding),
    /// The decoded body outgrew its limit.
    TooLarge {
        /// The limit, in bytes.
        limit: u64,
    },
    /// The program asked to decode a body that is not in memory. This says why, and what to do.
    NotInMemory(&'static str),
}

impl DecodeError {
    /// The status with which a server refuses such a request: 400, 413 or 415, and 500 for the
    /// program's own fault.
    pub fn status(&self) -> StatusCode {
        match self {
            Self::Unsupported => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Self::Corrupt(_) | Self::Truncated(_) => StatusCode::BAD_REQUEST,
            Self::TooLarge { .. } => StatusCode::PAYLOAD_TOO_LARGE,
            Self::NotInMemory(_) => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unsupported => {
                f.write_str("unsupported Content-Encoding; use one of: identity")?;
                Coding::ALL.iter().try_for_each(|coding| write!(f, ", {coding}"))
            }
            Self::Corrupt(coding) => write!(f, "body is not valid {coding} data"),
            Self::Truncated(coding) => write!(f, "body ends in the middle of its {coding} data"),
            Self::TooLarge { limit } => write!(f, "decoded body exceeds {limit} bytes"),
            Self::NotInMemory(cause) => f.write_str(cause),
        }
    }
}

impl std::error::Error for DecodeError {}

impl From<DecodeError> for io::Error {
    fn from(error: DecodeError) -> Self {
        Self::new(io::ErrorKind::InvalidData, error)
    }
}

/// A [`DecodeError`] in a request's body, which `?` answers with its status. The bare one may be about any
/// bytes, such as an upstream's, and so blames no client.
#[derive(Debug)]
pub(crate) struct UndecodableRequest(pub(crate) DecodeError);

impl fmt::Display for UndecodableRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for UndecodableRequest {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.0)
    }
}

impl From<UndecodableRequest> for io::Error {
    fn from(error: UndecodableRequest) -> Self {
        Self::new(io::ErrorKind::InvalidData, error)
    }
}
