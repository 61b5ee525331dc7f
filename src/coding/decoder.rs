//! Decoding a body piece by piece, under a limit.

use std::{fmt, mem};

use super::engine::{CHECKS_MEMORY, DecodeEngine, Identity, Progress};
use super::kind::{Coding, DecodeError};
use crate::spares::{Keyed, Spares};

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
/// It holds no memory until its first input, and allocates none then if the thread has dropped
/// another of the same coding. A zstd window of 4 MiB or more is too large to be kept for that.
pub struct Decoder {
    coding: Coding,
    limit: u64,
    written: u64,
    /// The most bytes that the stream so far can make the engine hold.
    memory: u64,
    allows_padding: bool,
    state: State,
}

enum State {
    Unused,
    Running(Box<dyn DecodeEngine>),
    Failed(DecodeError),
}

/// The bytes that the unused engines of a thread may hold together.
const MAX_SPARE_MEMORY: u64 = 4 << 20;

thread_local! {
    static SPARES: Spares<Keyed<Coding, Box<dyn DecodeEngine>>> = const { Spares::new(8) };
}

impl Decoder {
    /// Starts a stream that may decode to at most `limit` bytes.
    pub fn new(coding: Coding, limit: u64) -> Self {
        Self { coding, limit, written: 0, memory: 0, allows_padding: false, state: State::Unused }
    }

    /// Skips white space and NULs behind a whole stream, which some servers leave there.
    pub(super) fn with_padding(mut self) -> Self {
        self.allows_padding = true;
        self
    }

    /// How many bytes at the front of `input` are padding.
    fn padding(&self, input: &[u8]) -> usize {
        match &self.state {
            State::Running(engine) if self.allows_padding && engine.is_complete() => {
                input.iter().take_while(|&&byte| byte == 0 || byte.is_ascii_whitespace()).count()
            }
            _ => 0,
        }
    }

    /// The most heap bytes that it holds after the next [`step`](Self::step), if that is given
    /// `input`. Until a reset, it is never less than it was for an earlier step.
    pub(crate) fn memory_for(&self, input: &[u8]) -> u64 {
        let is_at_header = match &self.state {
            State::Unused => true,
            State::Running(engine) => engine.is_between_frames(),
            State::Failed(_) => false,
        };
        if input.is_empty() || !is_at_header {
            return self.memory;
        }
        self.memory.max(match self.coding {
            Coding::Identity => 0,
            #[cfg(feature = "gzip")]
            Coding::Gzip | Coding::Deflate => super::gzip::INFLATER_MEMORY,
            #[cfg(feature = "brotli")]
            Coding::Brotli => super::brotli::Decompressor::stream_memory(input[0]),
            #[cfg(feature = "zstd")]
            Coding::Zstd => super::zstd::Decompressor::frame_memory(input),
        })
    }

    /// The heap bytes that it holds now, by the engine's own count.
    pub(super) fn memory(&self) -> u64 {
        match &self.state {
            State::Running(engine) => engine.memory(),
            State::Unused | State::Failed(_) => 0,
        }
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
        if let read @ 1.. = self.padding(input) {
            return Ok(Progress { read, written: 0 });
        }
        if !out.is_empty() && !input.is_empty() {
            self.memory = self.memory_for(input);
            if matches!(self.state, State::Unused) {
                self.state = State::Running(self.engine());
            }
        }
        let progress = match &mut self.state {
            State::Failed(error) => return Err(*error),
            State::Running(engine) if !out.is_empty() => engine.step(input, out),
            State::Running(_) | State::Unused => return Ok(Progress::default()),
        };
        if CHECKS_MEMORY {
            let held = self.memory();
            let bound = self.memory;
            assert!(held <= bound, "{self:?} holds {held} bytes, over its bound of {bound}");
        }
        self.count(input, progress).inspect_err(|&error| self.stop(State::Failed(error)))
    }

    /// A spare engine that is within the bound on memory, or else a new one.
    fn engine(&self) -> Box<dyn DecodeEngine> {
        let spare = SPARES.try_with(|spares| spares.take_keyed(&self.coding, self.memory));
        spare.ok().flatten().unwrap_or_else(|| match self.coding {
            Coding::Identity => Box::new(Identity),
            #[cfg(feature = "gzip")]
            Coding::Gzip => Box::new(super::gzip::GzipInflater::new()),
            #[cfg(feature = "gzip")]
            Coding::Deflate => Box::new(super::gzip::Inflater::new()),
            #[cfg(feature = "brotli")]
            Coding::Brotli => Box::new(super::brotli::Decompressor::new()),
            #[cfg(feature = "zstd")]
            Coding::Zstd => Box::new(super::zstd::Decompressor::new()),
        })
    }

    /// Counts what the engine made of `input` against the limit.
    fn count(&mut self, input: &[u8], progress: Option<Progress>) -> Result<Progress, DecodeError> {
        // An engine that has room, and input that it will not take, is past the end of its stream.
        let progress = progress.filter(|progress| input.is_empty() || !progress.is_stalled());
        let progress = progress.ok_or(DecodeError::Corrupt(self.coding))?;
        self.written += progress.written as u64;
        if self.written > self.limit {
            return Err(DecodeError::TooLarge { limit: self.limit });
        }
        Ok(progress)
    }

    /// Like [`Self::step`], and appends what it decodes to `out`, up to `room` bytes.
    pub(crate) fn append(
        &mut self,
        input: &[u8],
        out: &mut Vec<u8>,
        room: usize,
    ) -> Result<Progress, DecodeError> {
        // Nothing can come of this step, so the room is not worth zeroing.
        if input.is_empty() && matches!(self.state, State::Unused) {
            return Ok(Progress::default());
        }
        let start = out.len();
        out.resize(start + room, 0);
        let progress = self.step(input, &mut out[start..]);
        out.truncate(start + progress.map_or(0, |progress| progress.written));
        progress
    }

    /// The bytes that it has decoded so far.
    pub(super) fn written(&self) -> u64 {
        self.written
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
            let progress = self.append(input, out, room)?;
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
        match &self.state {
            State::Failed(error) => Err(*error),
            State::Running(engine) if !engine.is_complete() => {
                Err(DecodeError::Truncated(self.coding))
            }
            State::Unused | State::Running(_) => Ok(()),
        }
    }

    /// Starts a new stream under the same limit.
    pub fn reset(&mut self) {
        self.written = 0;
        self.memory = 0;
        self.stop(State::Unused);
    }

    /// Goes to the state `next`, and leaves the engine with the thread.
    fn stop(&mut self, next: State) {
        if let State::Running(mut engine) = mem::replace(&mut self.state, next)
            && self.coding != Coding::Identity
        {
            engine.reset();
            let spare = Keyed { key: self.coding, memory: engine.memory(), value: engine };
            _ = SPARES.try_with(|spares| spares.keep_keyed(spare, MAX_SPARE_MEMORY));
        }
    }
}

impl Drop for Decoder {
    fn drop(&mut self) {
        self.reset();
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

impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unused => f.write_str("Unused"),
            Self::Running(_) => f.write_str("Running"),
            Self::Failed(error) => f.debug_tuple("Failed").field(error).finish(),
        }
    }
}
