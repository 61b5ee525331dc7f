//! What each coding implements, for the encoder and the decoder to drive.

/// Whether each engine is checked against its bound on memory after every call.
pub(super) const CHECKS_MEMORY: bool = cfg!(any(test, fuzzing));

/// How an engine gets its input.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Mode {
    /// In one call. A thread makes one such call at a time, so it may take what memory it likes.
    Whole,
    /// In pieces. Thousands of streams may wait for their next, so each has to be small.
    Stream,
}

/// One coding's compressor.
pub(super) trait EncodeEngine: Send + Sync {
    /// Takes all of `input`, then does `flush`.
    fn run(&mut self, input: &[u8], flush: Flush, out: &mut Vec<u8>);

    /// Gets ready for a new stream, wherever the last one stopped.
    fn reset(&mut self);

    /// The heap bytes that it holds now.
    fn memory(&self) -> u64;
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Flush {
    None,
    Sync,
    Finish,
}

/// What one [`Decoder::step`](super::Decoder::step) did.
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
pub(super) trait DecodeEngine: Send + Sync {
    /// Does some work, or returns `None` if the input is corrupt. `out` is not empty.
    fn step(&mut self, input: &[u8], out: &mut [u8]) -> Option<Progress>;

    /// Whether the input may end here.
    fn is_complete(&self) -> bool;

    /// Whether the next byte starts a frame, which may ask for more memory than those before it.
    fn is_between_frames(&self) -> bool {
        false
    }

    /// Gets ready for a new stream, wherever the last one stopped.
    fn reset(&mut self);

    /// The heap bytes that it holds now.
    fn memory(&self) -> u64;
}

/// Both engines of the coding that changes nothing. It has no size, so boxing it allocates nothing.
pub(super) struct Identity;

impl EncodeEngine for Identity {
    fn run(&mut self, input: &[u8], _: Flush, out: &mut Vec<u8>) {
        out.extend_from_slice(input);
    }

    fn reset(&mut self) {}

    fn memory(&self) -> u64 {
        0
    }
}

impl DecodeEngine for Identity {
    fn step(&mut self, input: &[u8], out: &mut [u8]) -> Option<Progress> {
        let len = input.len().min(out.len());
        out[..len].copy_from_slice(&input[..len]);
        Some(Progress { read: len, written: len })
    }

    fn is_complete(&self) -> bool {
        true
    }

    fn reset(&mut self) {}

    fn memory(&self) -> u64 {
        0
    }
}
