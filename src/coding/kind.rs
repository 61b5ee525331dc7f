//! The codings, their levels, and why a body is not in the one that it claims.

use std::{fmt, io};

use http::StatusCode;

use super::accept;

/// A content coding that this build supports (RFC 9110 §8.4.1).
#[non_exhaustive]
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Coding {
    /// No coding: the bytes pass through.
    Identity,
    /// `gzip`. Needs the feature `gzip`.
    #[cfg(feature = "gzip")]
    Gzip,
    /// `deflate`, which means the zlib format; the bare stream that some servers send under this
    /// name is decoded too. Needs the feature `gzip`.
    #[cfg(feature = "gzip")]
    Deflate,
    /// `br`. Decoding takes a window of up to 16 MiB. Needs the feature `brotli`.
    #[cfg(feature = "brotli")]
    Brotli,
    /// `zstd`. A window over 8 MiB is refused (RFC 9659). Needs the feature `zstd`.
    #[cfg(feature = "zstd")]
    Zstd,
}

impl Coding {
    /// Every coding that compresses, the one to prefer first.
    pub const ALL: &[Self] = &[
        #[cfg(feature = "zstd")]
        Self::Zstd,
        #[cfg(feature = "brotli")]
        Self::Brotli,
        #[cfg(feature = "gzip")]
        Self::Gzip,
        #[cfg(feature = "gzip")]
        Self::Deflate,
    ];

    /// The coding called `name`, in any case, if this build supports it.
    pub fn from_name(name: impl AsRef<[u8]>) -> Option<Self> {
        let mut known = Self::ALL.iter().chain(&[Self::Identity]);
        known.find(|coding| accept::is_name(name.as_ref(), coding.as_str())).copied()
    }

    /// The coding that the `Content-Encoding` fields of a message name.
    ///
    /// # Errors
    ///
    /// [`DecodeError::Unsupported`] for an unknown coding, or for one on top of another.
    pub fn from_fields<'a>(
        values: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<Self, DecodeError> {
        accept::items(values).try_fold(Self::Identity, |found, name| match Self::from_name(name) {
            Some(coding) if found == Self::Identity => Ok(coding),
            Some(Self::Identity) => Ok(found),
            _ => Err(DecodeError::Unsupported),
        })
    }

    /// The codings that `Content-Encoding` fields list, in the order in which they were applied and
    /// without `identity`. One that this build lacks is `None`.
    pub(super) fn list<'a>(
        values: impl IntoIterator<Item = &'a [u8]>,
    ) -> impl Iterator<Item = Option<Self>> {
        accept::items(values).map(Self::from_name).filter(|&it| it != Some(Self::Identity))
    }

    /// The name in `Content-Encoding` and `Accept-Encoding`.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Identity => "identity",
            #[cfg(feature = "gzip")]
            Self::Gzip => "gzip",
            #[cfg(feature = "gzip")]
            Self::Deflate => "deflate",
            #[cfg(feature = "brotli")]
            Self::Brotli => "br",
            #[cfg(feature = "zstd")]
            Self::Zstd => "zstd",
        }
    }
}

impl fmt::Display for Coding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// How hard to compress.
///
/// | | `Fastest` | `Default` | `Best` | `Exact` |
/// |---|---|---|---|---|
/// | gzip, deflate | 1 | 4 | 9 | 0 to 9 |
/// | brotli | 1 | 3 | 11 | 0 to 11 |
/// | zstd | 1 | 1 | 19 | 1 to 19 |
///
/// An [`Encoder`](super::Encoder) takes brotli's 0 and 1 as 2, the first that remembers what it has written.
/// It gives zstd's `Default` a larger window than `Fastest`. With the feature `libdeflate`, gzip's
/// `Default` for a whole body or a short stream is one of that library's levels 1 to 4, by its length.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub enum Level {
    /// The least time.
    Fastest,
    /// For responses made on the fly: about half the time of the usual levels, which are gzip's 6,
    /// brotli's 4 and zstd's 3, for up to about a tenth more bytes.
    #[default]
    Default,
    /// The least size, for what is compressed once and sent often.
    Best,
    /// A number on the coding's own scale. One outside it counts as the nearest end.
    Exact(u8),
}

#[cfg(any(feature = "gzip", feature = "brotli", feature = "zstd"))]
impl Level {
    pub(super) fn on_scale(self, scale: std::ops::RangeInclusive<u8>, default: u8) -> u8 {
        match self {
            Self::Fastest => 1,
            Self::Default => default,
            Self::Best => *scale.end(),
            Self::Exact(level) => level.clamp(*scale.start(), *scale.end()),
        }
    }
}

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
