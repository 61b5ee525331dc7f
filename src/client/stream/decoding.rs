//! Decoding a download piece by piece, through each of its codings.

use std::mem;

use crate::coding::{DecodeError, Decoder};

/// The most that is decoded at a time, however well it was compressed.
const SLICE: usize = 32 * 1024;
/// How far an outer coding's output may be ahead of twice the final one. Compressed data is never
/// much longer than what it stands for, but nested padding could keep us busy for hours.
const MAX_LEAD: u64 = 1024 * 1024;

/// Bytes that are handed out from the front.
#[derive(Default)]
pub(super) struct Buffer {
    pub(super) bytes: Vec<u8>,
    used: usize,
}

impl Buffer {
    pub(super) fn rest(&self) -> &[u8] {
        &self.bytes[self.used..]
    }

    pub(super) fn take_rest(&mut self) -> &[u8] {
        &self.bytes[mem::replace(&mut self.used, self.bytes.len())..]
    }

    pub(super) fn consume(&mut self, len: usize) {
        self.used += len.min(self.rest().len());
    }

    pub(super) fn clear(&mut self) {
        self.bytes.clear();
        self.used = 0;
    }
}

/// At least one stage, the outermost first.
pub(super) struct Decoding(Vec<Stage>);

struct Stage {
    decoder: Decoder,
    input: Buffer,
    written: u64,
}

impl Decoding {
    /// `start` is the input that has arrived already.
    pub(super) fn new(decoders: impl Iterator<Item = Decoder>, mut start: Buffer) -> Self {
        let stage = |decoder| Stage { decoder, input: mem::take(&mut start), written: 0 };
        Self(decoders.map(stage).collect())
    }

    /// Where the connection's bytes go.
    pub(super) fn input(&mut self) -> &mut Buffer {
        &mut self.0[0].input
    }

    /// Does one step, which may fill the empty `out`. False if more input is needed.
    pub(super) fn step(&mut self, out: &mut Buffer) -> Result<bool, DecodeError> {
        let limit = self.0.last().map_or(0, |last| last.written).saturating_mul(2) + MAX_LEAD;
        // A stage is reached only once those behind it have stalled, and so have no input left.
        let mut out = out;
        for stage in self.0.iter_mut().rev() {
            if stage.written > limit {
                return Err(DecodeError::Corrupt(stage.decoder.coding()));
            }
            if stage.step(out)? {
                return Ok(true);
            }
            out = &mut stage.input;
        }
        Ok(false)
    }

    /// Says that the input has ended.
    pub(super) fn finish(&self) -> Result<(), DecodeError> {
        self.0.iter().try_for_each(|stage| stage.decoder.finish())
    }
}

impl Stage {
    fn step(&mut self, out: &mut Buffer) -> Result<bool, DecodeError> {
        out.bytes.resize(SLICE, 0);
        let step = self.decoder.step(self.input.rest(), &mut out.bytes);
        out.bytes.truncate(step.map_or(0, |step| step.written));
        self.written += out.bytes.len() as u64;
        self.input.consume(step?.read);
        if self.input.rest().is_empty() {
            self.input.clear();
        }
        Ok(!step?.is_stalled())
    }
}
