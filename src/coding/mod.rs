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
//! warm. A thread keeps at most 8 MiB of encoders, 4 MiB of decoders, 16 MiB of brotli's
//! working memory, 2.25 MiB of libdeflate's and 2.1 MiB of room for output.

mod accept;
mod body;
#[cfg(feature = "brotli")]
mod brotli;
mod decoder;
mod encoder;
mod engine;
#[cfg(feature = "gzip")]
mod gzip;
mod kind;
#[cfg(feature = "libdeflate")]
mod libdeflate;
#[cfg(feature = "brotli")]
mod recycler;
#[cfg(any(feature = "libdeflate", feature = "zstd"))]
mod room;
#[cfg(test)]
mod tests;
#[cfg(feature = "zstd")]
mod zstd;

pub(crate) use self::accept::weight;
pub(crate) use self::body::{DecoderChain, decode_small};
pub use self::decoder::Decoder;
pub use self::encoder::Encoder;
pub use self::engine::Progress;
pub(crate) use self::kind::UndecodableRequest;
pub use self::kind::{Coding, DecodeError, Level};

/// Compresses all of `input` and appends the result to `out`.
///
/// For a large body the result is smaller than an [`Encoder`]'s, which has to make do with less
/// memory, or is ready sooner.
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
