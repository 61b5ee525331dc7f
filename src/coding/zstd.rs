//! Zstandard (RFC 8878), over the reference library.

use zstd::zstd_safe::{
    CCtx, CParameter, DCtx, DParameter, InBuffer, OutBuffer, ResetDirective,
    zstd_sys::ZSTD_EndDirective,
};

use super::{
    Level, Progress, decoder,
    encoder::{self, Flush},
};

/// HTTP allows a window of 8 MiB (RFC 9659). Levels above 19 would use a larger one.
const MAX_WINDOW_LOG: u32 = 23;
const MAX_LEVEL: u8 = 19;

pub(super) struct Compressor(CCtx<'static>);

impl Compressor {
    pub(super) fn new(level: Level) -> Self {
        let mut context = CCtx::create();
        let level = CParameter::CompressionLevel(level.on_scale(1..=MAX_LEVEL, 3).into());
        context.set_parameter(level).expect("the level is on the scale");
        Self(context)
    }
}

impl encoder::Engine for Compressor {
    fn run(&mut self, input: &[u8], flush: Flush, out: &mut Vec<u8>) {
        let directive = match flush {
            Flush::None => ZSTD_EndDirective::ZSTD_e_continue,
            Flush::Sync => ZSTD_EndDirective::ZSTD_e_flush,
            Flush::Finish => ZSTD_EndDirective::ZSTD_e_end,
        };
        let len = input.len();
        let mut input = InBuffer::around(input);
        loop {
            out.reserve(256 + (len - input.pos()) / 4);
            let start = out.len();
            let held_back = self
                .0
                .compress_stream2(&mut OutBuffer::around_pos(out, start), &mut input, directive)
                .expect("any bytes can be compressed");
            if input.pos() == len && (flush == Flush::None || held_back == 0) {
                return;
            }
        }
    }

    fn reset(&mut self) {
        self.0.reset(ResetDirective::SessionOnly).expect("a session can always be reset");
    }

    /// The highest levels take tens of megabytes.
    fn is_worth_keeping(&self) -> bool {
        self.0.sizeof() <= 8 << 20
    }
}

pub(super) struct Decompressor {
    context: DCtx<'static>,
    between_frames: bool,
    may_hold_output: bool,
}

impl Decompressor {
    pub(super) fn new() -> Self {
        let mut context = DCtx::create();
        let window = DParameter::WindowLogMax(MAX_WINDOW_LOG);
        context.set_parameter(window).expect("the window is in range");
        Self { context, between_frames: true, may_hold_output: false }
    }
}

impl decoder::Engine for Decompressor {
    fn step(&mut self, input: &[u8], out: &mut [u8]) -> Option<Progress> {
        // The library counts calls that achieve nothing, and fails after a few in a row.
        if input.is_empty() && !self.may_hold_output {
            return Some(Progress::default());
        }
        let (mut input, mut out) = (InBuffer::around(input), OutBuffer::around(out));
        self.between_frames = self.context.decompress_stream(&mut out, &mut input).ok()? == 0;
        self.may_hold_output = !self.between_frames && out.pos() == out.capacity();
        Some(Progress { read: input.pos(), written: out.pos() })
    }

    fn is_complete(&self) -> bool {
        self.between_frames
    }

    fn reset(&mut self) {
        self.context.reset(ResetDirective::SessionOnly).expect("a session can always be reset");
        (self.between_frames, self.may_hold_output) = (true, false);
    }
}
