//! Brotli (RFC 7932), over the `brotli` crate.
//!
//! That crate cannot reset its state. So each stream gets a new one, and what is reused is the
//! memory under it, through the [`Recycler`].

use std::mem;

use brotli::{
    Allocator, BrotliDecompressStream, BrotliResult, BrotliState, HuffmanCode,
    enc::backward_references::{AdvHasher, H6Sub, H9Opts, Struct1, UnionHasher},
    enc::encode::{BrotliEncoderDestroyInstance, BrotliEncoderOperation, BrotliEncoderStateStruct},
};

use super::engine::{DecodeEngine, EncodeEngine, Flush, Mode, Progress};
use super::kind::Level;
use super::recycler::{Recycler, SLACK};

const DEFAULT_QUALITY: u8 = 3;

/// An empty last meta-block, on a byte's boundary (RFC 7932 §9.2).
const END_OF_STREAM: u8 = 0b11;

/// The hash table of a stream at quality 4 has 2^13 buckets of 2^2 positions.
const SMALL_TABLE_LOGS: (u8, u8) = (13, 2);

/// Compresses a whole body as the crate would, and a stream in as little memory as will do.
///
/// Left alone, the crate gathers the commands for up to two windows of input, and keeps the buffers
/// for them and for their output. So a stream is flushed after every block and gives both back,
/// which leaves it with only its window and its hash table.
pub(super) struct Compressor {
    state: BrotliEncoderStateStruct<Recycler>,
    plan: Plan,
    /// The bytes of a stream that have been written since its last flush.
    unflushed: usize,
}

/// The sizes of a compressor's parts.
#[derive(Clone, Copy)]
struct Plan {
    mode: Mode,
    quality: u8,
    window_log: u8,
    /// Below quality 4 the crate has its own idea of this, which for a stream is the same.
    block_log: u8,
}

impl Plan {
    fn new(level: Level, mode: Mode) -> Self {
        let quality = level.on_scale(0..=11, DEFAULT_QUALITY);
        let (quality, window_log, block_log) = match (mode, quality) {
            // Qualities 0 and 1 compress each write alone, so small writes would only grow.
            (Mode::Stream, ..3) => (2, 16, 14),
            (Mode::Stream, 3) => (quality, 17, 14),
            (Mode::Stream, 4) => (quality, 17, 16),
            (_, ..9) => (quality, 19, 16),
            (_, 9) => (quality, 19, 18),
            (_, 10..) => (quality, 22, 18),
        };
        Self { mode, quality, window_log, block_log }
    }

    /// How much one state can compress well. Below quality 4, the crate's hash table is given wrong
    /// positions once the ring buffer has wrapped, and the output then grows by up to a half.
    fn max_per_state(self) -> Option<u64> {
        (self.quality < 4).then_some(2 << self.window_log)
    }

    /// The bytes of the ring buffer, which has room for two windows and a block.
    fn ring_size(self) -> usize {
        (2 << self.window_log) + (1 << self.block_log) + SLACK
    }

    /// The bytes of a stream's hash table, which is one block or two.
    fn table_size(self) -> usize {
        let buckets = |(count_log, depth_log): (u8, u8)| (2 + (4 << depth_log)) << count_log;
        let size = match self.quality {
            ..4 => 4 << 16,
            4 => buckets(SMALL_TABLE_LOGS),
            5..7 => buckets((14, self.quality - 1)),
            7..10 => buckets((15, self.quality - 1)),
            // The roots of trees, and two children for each position.
            10.. => (4 << 17) + (8 << self.window_log),
        };
        size + 2 * SLACK
    }
}

impl Compressor {
    pub(super) fn new(level: Level, mode: Mode) -> Self {
        Self::with_plan(Plan::new(level, mode))
    }

    fn with_plan(plan: Plan) -> Self {
        let mut state = BrotliEncoderStateStruct::new(Recycler::fitted_to(plan.ring_size()));
        state.params.quality = plan.quality.into();
        state.params.lgwin = plan.window_log.into();
        state.params.lgblock = plan.block_log.into();
        Self { state, plan, unflushed: 0 }
    }

    /// The most bytes that one holds for a stream, between calls.
    pub(super) fn stream_memory(level: Level) -> u64 {
        let plan = Plan::new(level, Mode::Stream);
        (size_of::<Self>() + plan.ring_size() + plan.table_size()) as u64
    }

    fn run_whole(&mut self, input: &[u8], flush: Flush, out: &mut Vec<u8>) {
        if self.plan.quality == DEFAULT_QUALITY {
            // A small ring is zeroed sooner. One of two windows holds the input without wrapping.
            let len_log = input.len().next_power_of_two().ilog2() as u8;
            let window_log = if len_log < 20 { len_log.max(16) } else { (len_log - 1).min(22) };
            *self = Self::with_plan(Plan { window_log, ..self.plan });
        }
        self.compress(input, flush, out);
    }

    fn run_stream(&mut self, mut input: &[u8], flush: Flush, out: &mut Vec<u8>) {
        if self.plan.quality == 4 && matches!(self.state.hasher_, UnionHasher::Uninit) {
            self.use_small_table();
        }
        let block = 1 << self.plan.block_log;
        while let Some(rest_of_block) = input.split_off(..block - self.unflushed) {
            self.compress(rest_of_block, Flush::Sync, out);
            self.unflushed = 0;
            self.renew_if_worn();
        }
        if flush == Flush::Finish && self.state.params.bare_stream {
            self.compress(input, Flush::Sync, out);
            out.push(END_OF_STREAM);
        } else {
            self.compress(input, flush, out);
        }
        self.unflushed = if flush == Flush::None { self.unflushed + input.len() } else { 0 };
        if flush == Flush::Sync {
            self.renew_if_worn();
        }

        // Both are empty, since the crate does no work on a block until it is full or flushed.
        let state = &mut self.state;
        state.m8.free_cell(mem::take(&mut state.commands_));
        state.m8.free_cell(mem::take(&mut state.storage_));
        state.cmd_alloc_size_ = 0;
        state.storage_size_ = 0;
    }

    /// After a flush, goes on with a new state if this one has [no room](Plan::max_per_state) for
    /// another block. The new one writes neither a header nor an end, and refers to nothing before it.
    fn renew_if_worn(&mut self) {
        let block = 1 << self.plan.block_log;
        if self.plan.max_per_state().is_some_and(|max| self.state.input_pos_ + block > max) {
            self.reset();
            self.state.params.catable = true;
            self.state.params.bare_stream = true;
        }
    }

    /// The crate's own table for quality 4 takes 512 KiB, and no parameter changes that. This is
    /// the kind that it uses for large inputs, which hashes five bytes too and can have any size.
    fn use_small_table(&mut self) {
        let (count_log, depth_log) = SMALL_TABLE_LOGS;
        let BrotliEncoderStateStruct { params, m8, hasher_, .. } = &mut self.state;
        params.hasher.bucket_bits = count_log.into();
        params.hasher.block_bits = depth_log.into();
        params.hasher.num_last_distances_to_check = 4;
        *hasher_ = UnionHasher::H6(AdvHasher {
            GetHasherCommon: Struct1 {
                params: params.hasher,
                is_prepared_: 1,
                dict_num_lookups: 0,
                dict_num_matches: 0,
            },
            specialization: H6Sub {
                hash_mask: (1 << 40) - 1,
                hash_shift_: 64 - i32::from(count_log),
                bucket_size_: 1 << count_log,
                block_mask_: (1 << depth_log) - 1,
                block_bits_: depth_log.into(),
            },
            num: m8.alloc_cell(1 << count_log),
            buckets: m8.alloc_cell(1 << (count_log + depth_log)),
            h9_opts: H9Opts::new(&params.hasher),
        });
    }

    fn compress(&mut self, input: &[u8], flush: Flush, out: &mut Vec<u8>) {
        let operation = match flush {
            Flush::None => BrotliEncoderOperation::BROTLI_OPERATION_PROCESS,
            Flush::Sync => BrotliEncoderOperation::BROTLI_OPERATION_FLUSH,
            Flush::Finish => BrotliEncoderOperation::BROTLI_OPERATION_FINISH,
        };
        let mut left = input.len();
        let mut read = 0;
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
}

impl EncodeEngine for Compressor {
    fn run(&mut self, input: &[u8], flush: Flush, out: &mut Vec<u8>) {
        match self.plan.mode {
            Mode::Whole => self.run_whole(input, flush, out),
            Mode::Stream => self.run_stream(input, flush, out),
        }
    }

    fn reset(&mut self) {
        BrotliEncoderDestroyInstance(&mut self.state);
        *self = Self::with_plan(self.plan);
    }

    fn memory(&self) -> u64 {
        (size_of::<Self>() + self.state.m8.lent()) as u64
    }
}

/// The most bytes for a group of prefix codes: 256 of them, each with 1,080 entries, in room that
/// grows by half at a time.
const MAX_CODE_GROUP: usize = 256 * 1080 * size_of::<HuffmanCode>() * 3 / 2;

pub(super) struct Decompressor {
    state: BrotliState<Recycler, Recycler, Recycler>,
    ended: bool,
}

impl Decompressor {
    pub(super) fn new() -> Self {
        let bytes = Recycler::default();
        let offsets = Recycler::default();
        // Only the strict state refuses the "large window" extension, which can ask for 1 GiB.
        let state = BrotliState::new_strict(bytes, offsets, Recycler::fitted_to(MAX_CODE_GROUP));
        Self { state, ended: false }
    }

    /// The most bytes that one holds for a stream that starts with `first` (RFC 7932 §9.1).
    pub(super) fn stream_memory(first: u8) -> u64 {
        /// Context maps, and the codes that switch blocks.
        const SMALL_TABLES: usize = 80 << 10;
        let window_log = match (first & 1, first >> 1 & 7, first >> 4 & 7) {
            (0, _, _) => 16,
            (_, 0, 0) => 17,
            (_, 0, small) => 8 + small,
            (_, large, _) => 17 + large,
        };
        // Literals, commands and distances have a group each.
        (size_of::<Self>() + (1 << window_log) + 3 * MAX_CODE_GROUP + SMALL_TABLES) as u64
    }
}

impl DecodeEngine for Decompressor {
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

    fn memory(&self) -> u64 {
        let BrotliState { alloc_u8, alloc_u32, alloc_hc, .. } = &self.state;
        (size_of::<Self>() + alloc_u8.lent() + alloc_u32.lent() + alloc_hc.lent()) as u64
    }
}
