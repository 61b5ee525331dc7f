//! Compressing a body piece by piece.

use std::{fmt, mem};

use super::engine::{CHECKS_MEMORY, EncodeEngine, Flush, Identity, Mode};
#[cfg(feature = "gzip")]
use super::gzip::Wrapper;
use super::kind::{Coding, Level};
use crate::spares::{Keyed, Spares};

/// Compresses a body that comes in pieces, appending to the caller's buffer.
///
/// ```
/// use zerohttp::coding::{Coding, Encoder, Level};
///
/// let coding = Coding::from_name("gzip").unwrap_or(Coding::Identity);
/// let mut encoder = Encoder::new(coding, Level::Default);
/// let mut out = Vec::new();
/// encoder.write(b"data: first event\n\n", &mut out);
/// encoder.flush(&mut out); // `out` can now be sent, and decodes to the whole event
/// encoder.write(b"data: last event\n\n", &mut out);
/// encoder.finish(&mut out);
/// ```
///
/// Up to [`Level::Default`] it holds at most 544 KiB whatever is written, or 1.25 MiB for zstd.
/// Above that, gzip and deflate take no more, brotli up to 41 MiB and zstd up to 90 MiB.
///
/// Making one is cheap once the thread has dropped another of the same coding and level.
pub struct Encoder {
    kind: Kind,
    engine: Box<dyn EncodeEngine>,
    /// Whether the engine holds a stream that is not finished.
    in_stream: bool,
}

/// What an engine was made for.
#[derive(Clone, Copy, Eq, PartialEq)]
struct Kind {
    coding: Coding,
    level: Level,
    mode: Mode,
}

/// The bytes that the unused engines of a thread may hold together.
const MAX_SPARE_MEMORY: u64 = 8 << 20;

thread_local! {
    static SPARES: Spares<Keyed<Kind, Box<dyn EncodeEngine>>> = const { Spares::new(8) };
}

impl Encoder {
    /// Starts a stream.
    pub fn new(coding: Coding, level: Level) -> Self {
        Self::of_kind(Kind { coding, level, mode: Mode::Stream })
    }

    /// An engine that gets a whole body at once can size its tables to fit.
    pub(super) fn encode_whole(coding: Coding, level: Level, input: &[u8], out: &mut Vec<u8>) {
        Self::of_kind(Kind { coding, level, mode: Mode::Whole }).run(input, Flush::Finish, out);
    }

    fn of_kind(kind: Kind) -> Self {
        let spare = SPARES.try_with(|spares| spares.take_keyed(&kind, u64::MAX));
        let engine = spare.ok().flatten().unwrap_or_else(|| match kind.coding {
            Coding::Identity => Box::new(Identity),
            #[cfg(feature = "gzip")]
            Coding::Gzip => deflater(Wrapper::Gzip, kind.level),
            #[cfg(feature = "gzip")]
            Coding::Deflate => deflater(Wrapper::Zlib, kind.level),
            #[cfg(feature = "brotli")]
            Coding::Brotli => Box::new(super::brotli::Compressor::new(kind.level, kind.mode)),
            #[cfg(feature = "zstd")]
            Coding::Zstd => Box::new(super::zstd::Compressor::new(kind.level, kind.mode)),
        });
        Self { kind, engine, in_stream: false }
    }

    /// The most heap bytes that an encoder holds between calls, whatever is written to it.
    pub fn memory_for(coding: Coding, level: Level) -> u64 {
        match (coding, level) {
            (Coding::Identity, _) => 0,
            #[cfg(feature = "libdeflate")]
            (Coding::Gzip | Coding::Deflate, Level::Default) => super::libdeflate::STREAM_MEMORY,
            #[cfg(feature = "gzip")]
            (Coding::Gzip | Coding::Deflate, _) => super::gzip::DEFLATER_MEMORY,
            #[cfg(feature = "brotli")]
            (Coding::Brotli, _) => super::brotli::Compressor::stream_memory(level),
            #[cfg(feature = "zstd")]
            (Coding::Zstd, _) => super::zstd::Compressor::stream_memory(level),
        }
    }

    /// The heap bytes that it holds now, by the engine's own count.
    pub(super) fn memory(&self) -> u64 {
        self.engine.memory()
    }

    /// The coding that it writes.
    pub fn coding(&self) -> Coding {
        self.kind.coding
    }

    /// Compresses `input`. The result may be held back until a later call.
    pub fn write(&mut self, input: &[u8], out: &mut Vec<u8>) {
        if !input.is_empty() {
            self.run(input, Flush::None, out);
        }
    }

    /// Appends all that was held back, so that the peer can decode everything written so far.
    pub fn flush(&mut self, out: &mut Vec<u8>) {
        self.run(&[], Flush::Sync, out);
    }

    /// Ends the stream. The next write starts a new one.
    pub fn finish(&mut self, out: &mut Vec<u8>) {
        self.run(&[], Flush::Finish, out);
        self.reset();
    }

    /// Abandons the stream. The next write starts a new one.
    pub fn reset(&mut self) {
        if mem::take(&mut self.in_stream) {
            self.engine.reset();
        }
    }

    fn run(&mut self, input: &[u8], flush: Flush, out: &mut Vec<u8>) {
        self.in_stream = true;
        self.engine.run(input, flush, out);
        if CHECKS_MEMORY && self.kind.mode == Mode::Stream {
            let held = self.memory();
            let bound = Self::memory_for(self.kind.coding, self.kind.level);
            assert!(held <= bound, "{self:?} holds {held} bytes, over its bound of {bound}");
        }
    }
}

#[cfg(feature = "gzip")]
fn deflater(wrapper: Wrapper, level: Level) -> Box<dyn EncodeEngine> {
    match level {
        #[cfg(feature = "libdeflate")]
        Level::Default => Box::new(super::libdeflate::GatheringDeflater::new(wrapper)),
        _ => Box::new(super::gzip::Deflater::new(wrapper, level)),
    }
}

impl Drop for Encoder {
    fn drop(&mut self) {
        if self.kind.coding != Coding::Identity {
            self.reset();
            let memory = self.memory();
            let engine = mem::replace(&mut self.engine, Box::new(Identity));
            let spare = Keyed { key: self.kind, value: engine, memory };
            _ = SPARES.try_with(|spares| spares.keep_keyed(spare, MAX_SPARE_MEMORY));
        }
    }
}

impl fmt::Debug for Encoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Kind { coding, level, .. } = &self.kind;
        f.debug_struct("Encoder").field("coding", coding).field("level", level).finish()
    }
}
