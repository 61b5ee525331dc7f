//! Compressing a body piece by piece.

use std::{fmt, mem};

use super::{
    Coding, Level,
    spares::{self, Spares},
};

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
/// Making one is cheap once the thread has dropped another of the same coding and level.
pub struct Encoder {
    coding: Coding,
    level: Level,
    engine: Box<dyn Engine>,
    /// Whether the engine holds a stream that is not finished.
    in_stream: bool,
}

/// One coding's compressor.
pub(super) trait Engine: Send + Sync {
    /// Takes all of `input`, then does `flush`.
    fn run(&mut self, input: &[u8], flush: Flush, out: &mut Vec<u8>);

    /// Gets ready for a new stream.
    fn reset(&mut self);

    /// Whether it is small enough to keep for another body.
    fn is_worth_keeping(&self) -> bool {
        true
    }
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Flush {
    None,
    Sync,
    Finish,
}

thread_local! {
    static SPARES: Spares<(Coding, Level), Box<dyn Engine>> = const { Spares::new(Vec::new()) };
}

impl Encoder {
    /// Starts a stream.
    pub fn new(coding: Coding, level: Level) -> Self {
        let engine = spares::take(&SPARES, &(coding, level)).unwrap_or_else(|| match coding {
            Coding::Identity => Box::new(Identity),
            #[cfg(feature = "gzip")]
            Coding::Gzip => Box::new(super::gzip::Deflater::gzip(level)),
            #[cfg(feature = "gzip")]
            Coding::Deflate => Box::new(super::gzip::Deflater::zlib(level)),
            #[cfg(feature = "brotli")]
            Coding::Brotli => Box::new(super::brotli::Compressor::new(level)),
            #[cfg(feature = "zstd")]
            Coding::Zstd => Box::new(super::zstd::Compressor::new(level)),
        });
        Self { coding, level, engine, in_stream: false }
    }

    /// The coding that it writes.
    pub fn coding(&self) -> Coding {
        self.coding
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
        self.finish_with(&[], out);
    }

    /// Abandons the stream. The next write starts a new one.
    pub fn reset(&mut self) {
        if mem::take(&mut self.in_stream) {
            self.engine.reset();
        }
    }

    /// An engine that gets a whole body at once can size its tables to fit.
    pub(super) fn finish_with(&mut self, input: &[u8], out: &mut Vec<u8>) {
        self.run(input, Flush::Finish, out);
        self.reset();
    }

    fn run(&mut self, input: &[u8], flush: Flush, out: &mut Vec<u8>) {
        self.in_stream = true;
        self.engine.run(input, flush, out);
    }
}

impl Drop for Encoder {
    fn drop(&mut self) {
        self.reset();
        if self.engine.is_worth_keeping() {
            let engine = mem::replace(&mut self.engine, Box::new(Identity));
            spares::give(&SPARES, (self.coding, self.level), engine);
        }
    }
}

impl fmt::Debug for Encoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { coding, level, .. } = self;
        f.debug_struct("Encoder").field("coding", coding).field("level", level).finish()
    }
}

/// It has no size, so boxing it allocates nothing.
struct Identity;

impl Engine for Identity {
    fn run(&mut self, input: &[u8], _: Flush, out: &mut Vec<u8>) {
        out.extend_from_slice(input);
    }

    fn reset(&mut self) {}

    fn is_worth_keeping(&self) -> bool {
        false
    }
}
