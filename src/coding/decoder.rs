//! Decoding a body piece by piece, under a limit.

use std::{fmt, mem};

use super::{
    Coding, DecodeError,
    spares::{self, Spares},
};

/// Decodes a body that comes in pieces, into as little room as the caller likes.
///
/// ```
/// use zerohttp::coding::{self, Coding, Decoder, Level};
///
/// let coding = Coding::from_name("gzip").unwrap_or(Coding::Identity);
/// let mut packed = Vec::new();
/// coding::encode(coding, Level::Default, &[0; 100_000], &mut packed);
///
/// let mut decoder = Decoder::new(coding, 1 << 20);
/// let (mut room, mut total) = ([0; 4096], 0);
/// for mut piece in packed.chunks(16) {
///     loop {
///         let progress = decoder.step(piece, &mut room)?;
///         if progress.is_stalled() {
///             break;
///         }
///         piece = &piece[progress.read..];
///         total += room[..progress.written].len();
///     }
/// }
/// decoder.finish()?;
/// assert_eq!(total, 100_000);
/// # Ok::<(), coding::DecodeError>(())
/// ```
///
/// Making one is cheap once the thread has dropped another of the same coding.
pub struct Decoder {
    coding: Coding,
    engine: Box<dyn Engine>,
    limit: u64,
    written: u64,
    state: State,
}

#[derive(Clone, Copy, Debug)]
enum State {
    Unused,
    Running,
    Failed(DecodeError),
}

/// What one [`Decoder::step`] did.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[must_use]
pub struct Progress {
    /// How many bytes of the input it took.
    pub read: usize,
    /// How many bytes of the output it filled.
    pub written: usize,
}

impl Progress {
    /// Whether it did nothing, which means that the decoder needs more input.
    pub fn is_stalled(&self) -> bool {
        self.read == 0 && self.written == 0
    }
}

/// One coding's decompressor.
pub(super) trait Engine: Send + Sync {
    /// Does some work, or returns `None` if the input is corrupt. `out` is not empty.
    fn step(&mut self, input: &[u8], out: &mut [u8]) -> Option<Progress>;

    /// Whether the input may end here.
    fn is_complete(&self) -> bool;

    /// Gets ready for a new stream.
    fn reset(&mut self);
}

thread_local! {
    static SPARES: Spares<Coding, Box<dyn Engine>> = const { Spares::new(Vec::new()) };
}

impl Decoder {
    /// Starts a stream that may decode to at most `limit` bytes.
    pub fn new(coding: Coding, limit: u64) -> Self {
        let engine = spares::take(&SPARES, &coding).unwrap_or_else(|| match coding {
            Coding::Identity => Box::new(Identity),
            #[cfg(feature = "gzip")]
            Coding::Gzip => Box::new(super::gzip::GzipInflater::new()),
            #[cfg(feature = "gzip")]
            Coding::Deflate => Box::new(super::gzip::Inflater::new()),
            #[cfg(feature = "brotli")]
            Coding::Brotli => Box::new(super::brotli::Decompressor::new()),
            #[cfg(feature = "zstd")]
            Coding::Zstd => Box::new(super::zstd::Decompressor::new()),
        });
        Self { coding, engine, limit, written: 0, state: State::Unused }
    }

    /// The coding that it reads.
    pub fn coding(&self) -> Coding {
        self.coding
    }

    /// Decodes from the front of `input` to the front of `out`.
    ///
    /// Call it with what is left of the input, even if that is nothing, until it
    /// [stalls](Progress::is_stalled). By then it has taken the whole input, unless `out` is empty.
    ///
    /// # Errors
    ///
    /// Fails on corrupt input, on bytes after the end of the stream, and at the limit. Every later
    /// call fails in the same way.
    pub fn step(&mut self, input: &[u8], out: &mut [u8]) -> Result<Progress, DecodeError> {
        match self.state {
            State::Failed(error) => return Err(error),
            State::Unused if input.is_empty() => return Ok(Progress::default()),
            _ if out.is_empty() => return Ok(Progress::default()),
            _ => self.state = State::Running,
        }
        self.run(input, out).inspect_err(|&error| self.state = State::Failed(error))
    }

    fn run(&mut self, input: &[u8], out: &mut [u8]) -> Result<Progress, DecodeError> {
        let progress = self.engine.step(input, out);
        // An engine that has room, and input that it will not take, is past the end of its stream.
        let progress = progress.filter(|progress| input.is_empty() || !progress.is_stalled());
        let progress = progress.ok_or(DecodeError::Corrupt(self.coding))?;
        self.written += progress.written as u64;
        if self.written > self.limit {
            return Err(DecodeError::TooLarge { limit: self.limit });
        }
        Ok(progress)
    }

    /// Decodes all of `input` and appends the result to `out`, which only the limit bounds.
    ///
    /// # Errors
    ///
    /// As for [`step`](Self::step).
    pub fn write(&mut self, mut input: &[u8], out: &mut Vec<u8>) -> Result<(), DecodeError> {
        // The room must be zeroed first, so it starts small and grows as it is filled.
        let mut room = 1024;
        loop {
            let start = out.len();
            out.resize(start + room, 0);
            let progress = self.step(input, &mut out[start..]);
            out.truncate(start + progress.map_or(0, |progress| progress.written));
            let progress = progress?;
            if progress.is_stalled() {
                return Ok(());
            }
            input = &input[progress.read..];
            room = (2 * progress.written).clamp(1024, 64 * 1024);
        }
    }

    /// Says that the input has ended, after the last step stalled.
    ///
    /// No input at all passes for an empty body, because servers label those with a coding too.
    ///
    /// # Errors
    ///
    /// Fails if the stream is cut short, or if a step failed.
    pub fn finish(&self) -> Result<(), DecodeError> {
        match self.state {
            State::Failed(error) => Err(error),
            State::Running if !self.engine.is_complete() => {
                Err(DecodeError::Truncated(self.coding))
            }
            State::Unused | State::Running => Ok(()),
        }
    }

    /// Starts a new stream under the same limit.
    pub fn reset(&mut self) {
        self.written = 0;
        if !matches!(mem::replace(&mut self.state, State::Unused), State::Unused) {
            self.engine.reset();
        }
    }
}

impl Drop for Decoder {
    fn drop(&mut self) {
        if self.coding != Coding::Identity {
            self.reset();
            spares::give(&SPARES, self.coding, mem::replace(&mut self.engine, Box::new(Identity)));
        }
    }
}

impl fmt::Debug for Decoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decoder")
            .field("coding", &self.coding)
            .field("limit", &self.limit)
            .field("written", &self.written)
            .field("state", &self.state)
            .finish()
    }
}

/// It has no size, so boxing it allocates nothing.
struct Identity;

impl Engine for Identity {
    fn step(&mut self, input: &[u8], out: &mut [u8]) -> Option<Progress> {
        let len = input.len().min(out.len());
        out[..len].copy_from_slice(&input[..len]);
        Some(Progress { read: len, written: len })
    }

    fn is_complete(&self) -> bool {
        true
    }

    fn reset(&mut self) {}
}
