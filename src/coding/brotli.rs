//! Brotli (RFC 7932), over the `brotli` crate.
//!
//! That crate cannot reset its state. So each stream gets a new one, and what is reused is the
//! memory under it, through the [`Recycler`].

use brotli::{
    BrotliDecompressStream, BrotliResult, BrotliState,
    enc::encode::{BrotliEncoderDestroyInstance, BrotliEncoderOperation, BrotliEncoderStateStruct},
};

use super::{
    Level, Progress, decoder,
    encoder::{self, Flush},
    recycler::Recycler,
};

/// The compressor holds twice its window for as long as a stream lasts, so 512 KiB, unless only
/// size matters.
const WINDOW_LOG: i32 = 19;
const BEST_WINDOW_LOG: i32 = 22;

pub(super) struct Compressor {
    state: BrotliEncoderStateStruct<Recycler>,
    quality: u8,
}

impl Compressor {
    pub(super) fn new(level: Level) -> Self {
        Self::with_quality(level.on_scale(0..=11, 4))
    }

    fn with_quality(quality: u8) -> Self {
        let mut state = BrotliEncoderStateStruct::new(Recycler);
        state.params.quality = quality.into();
        state.params.lgwin = if quality < 10 { WINDOW_LOG } else { BEST_WINDOW_LOG };
        Self { state, quality }
    }
}

impl encoder::Engine for Compressor {
    fn run(&mut self, input: &[u8], flush: Flush, out: &mut Vec<u8>) {
        let operation = match flush {
            Flush::None => BrotliEncoderOperation::BROTLI_OPERATION_PROCESS,
            Flush::Sync => BrotliEncoderOperation::BROTLI_OPERATION_FLUSH,
            Flush::Finish => BrotliEncoderOperation::BROTLI_OPERATION_FINISH,
        };
        let (mut left, mut read) = (input.len(), 0);
        loop {
            // Given no room, it keeps its output until we take it, and no room needs zeroing.
            let accepted = self.state.compress_stream(
                operation,
                &mut left,
                input,
                &mut read,
                &mut 0,
                &mut [],
                &mut 0,
                &mut None,
                &mut |_, _, _, _| {},
            );
            assert!(accepted, "any bytes can be compressed");
            let mut len = 0;
            let output = self.state.take_output(&mut len);
            out.extend_from_slice(&output[..len]);
            if left == 0 && len == 0 {
                return;
            }
        }
    }

    fn reset(&mut self) {
        BrotliEncoderDestroyInstance(&mut self.state);
        *self = Self::with_quality(self.quality);
    }
}

pub(super) struct Decompressor {
    state: BrotliState<Recycler, Recycler, Recycler>,
    ended: bool,
}

impl Decompressor {
    pub(super) fn new() -> Self {
        // Only the strict state refuses the "large window" extension, which can ask for 1 GiB.
        Self { state: BrotliState::new_strict(Recycler, Recycler, Recycler), ended: false }
    }
}

impl decoder::Engine for Decompressor {
    fn step(&mut self, input: &[u8], out: &mut [u8]) -> Option<Progress> {
        let mut progress = Progress::default();
        if !self.ended {
            self.ended = match BrotliDecompressStream(
                &mut input.len(),
                &mut progress.read,
                input,
                &mut out.len(),
                &mut progress.written,
                out,
                &mut 0,
                &mut self.state,
            ) {
                BrotliResult::ResultSuccess => true,
                BrotliResult::NeedsMoreInput | BrotliResult::NeedsMoreOutput => false,
                BrotliResult::ResultFailure => return None,
            };
        }
        Some(progress)
    }

    fn is_complete(&self) -> bool {
        self.ended
    }

    fn reset(&mut self) {
        *self = Self::new();
    }
}
