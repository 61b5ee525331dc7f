//! Content codings: gzip, deflate, brotli and zstd, each behind its feature.
//!
//! ```
//! use zerohttp::coding::{self, Coding, Level};
//!
//! let text = "to be or not to be ".repeat(100);
//! for &coding in Coding::ALL {
//!     let (mut packed, mut unpacked) = (Vec::new(), Vec::new());
//!     coding::encode(coding, Level::Default, text.as_bytes(), &mut packed);
//!     coding::decode(coding, 1 << 20, &packed, &mut unpacked)?;
//!     assert_eq!(unpacked, text.as_bytes());
//! }
//! # Ok::<(), coding::DecodeError>(())
//! ```
//!
//! [`Encoder`] and [`Decoder`] do the same piece by piece. The state behind them is large, so a
//! dropped one leaves it with its thread for the next, and nothing allocates once a thread is
//! warm. A thread keeps at most 8 MiB of encoders, 4 MiB of decoders and 16 MiB of brotli's
//! working memory.

mod accept;
#[cfg(feature = "brotli")]
mod brotli;
mod decoder;
mod encoder;
mod error;
#[cfg(feature = "gzip")]
mod gzip;
#[cfg(feature = "brotli")]
mod recycler;
mod small;
#[cfg(test)]
mod tests;
#[cfg(feature = "zstd")]
mod zstd;

use std::fmt;

pub(crate) use self::error::UndecodableRequest;
pub(crate) use self::{accept::weight, small::decode_small};
pub use self::{
    decoder::{Decoder, Progress},
    encoder::Encoder,
    error::DecodeError,
};

/// Whether each engine is checked against its bound on memory after every call.
const CHECKS_MEMORY: bool = cfg!(any(test, fuzzing));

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
    pub(crate) fn list<'a>(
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
/// | gzip, deflate | 1 | 6 | 9 | 0 to 9 |
/// | brotli | 1 | 4 | 11 | 0 to 11 |
/// | zstd | 1 | 3 | 19 | 1 to 19 |
///
/// An [`Encoder`] takes brotli's 0 and 1 as 2, the first that remembers what it has written.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub enum Level {
    /// The least time.
    Fastest,
    /// A balance that suits responses made on the fly.
    #[default]
    Default,
    /// The least size, for what is compressed once and sent often.
    Best,
    /// A number on the coding's own scale. One outside it counts as the nearest end.
    Exact(u8),
}

#[cfg(any(feature = "gzip", feature = "brotli", feature = "zstd"))]
impl Level {
    fn on_scale(self, scale: std::ops::RangeInclusive<u8>, default: u8) -> u8 {
        match self {
            Self::Fastest => 1,
            Self::Default => default,
            Self::Best => *scale.end(),
            Self::Exact(level) => level.clamp(*scale.start(), *scale.end()),
        }
    }
}

/// Compresses all of `input` and appends the result to `out`.
///
/// For a large body the result is smaller than an [`Encoder`]'s, which has to make do with less
/// memory.
pub fn encode(coding: Coding, level: Level, input: &[u8], out: &mut Vec<u8>) {
    Encoder::encode_whole(coding, level, input, out);
}

/// Decodes all of `input` and appends the result, of at most `limit` bytes, to `out`.
///
/// # Errors
///
/// Fails if the input is corrupt or cut short, or decodes to more than `limit` bytes. `out` is then
/// left as it was.
pub fn decode(
    coding: Coding,
    limit: u64,
    input: &[u8],
    out: &mut Vec<u8>,
) -> Result<(), DecodeError> {
    let start = out.len();
    let mut decoder = Decoder::new(coding, limit);
    decoder.write(input, out).and_then(|()| decoder.finish()).inspect_err(|_| out.truncate(start))
}
