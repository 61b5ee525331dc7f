//! Zstandard (RFC 8878), over the reference library.

use zstd::zstd_safe::{
    CCtx, CParameter, DCtx, DParameter, InBuffer, OutBuffer, ResetDirective, compress_bound,
    zstd_sys::ZSTD_EndDirective,
};

use super::engine::{DecodeEngine, EncodeEngine, Flush, Mode, Progress};
use super::kind::Level;
use super::room;

/// HTTP allows a window of 8 MiB (RFC 9659). Levels above 19 would use a larger one.
const MAX_WINDOW_LOG: u32 = 23;
const MAX_WINDOW: u64 = 1 << MAX_WINDOW_LOG;
const MAX_BLOCK: u64 = 128 << 10;
const MAX_LEVEL: u8 = 19;
const DEFAULT_LEVEL: u8 = 1;
/// The highest level at which a stream gets smaller tables than the library would give it.
const MAX_MEDIUM_LEVEL: u8 = 3;

/// The window and tables of the fastest stream, which keep it within 512 KiB. A block is as long as
/// the window, and the buffers for one are most of what remains.
const SMALL_STREAM: [CParameter; 3] =
    [CParameter::WindowLog(16), CParameter::HashLog(13), CParameter::ChainLog(12)];
/// With that window, a long text comes out a fifth larger than at level 3. With this, a twelfth.
const DEFAULT_STREAM: [CParameter; 3] =
    [CParameter::WindowLog(18), CParameter::HashLog(14), CParameter::ChainLog(13)];
/// Those of levels 2 and 3, which take 1.25 MiB where the library would take 3.5.
const MEDIUM_STREAM: [CParameter; 3] =
    [CParameter::WindowLog(18), CParameter::HashLog(15), CParameter::ChainLog(14)];

/// The mebibytes that the library takes for a stream at each higher level.
const LARGE_STREAM_MIB: [u8; (MAX_LEVEL - MAX_MEDIUM_LEVEL) as usize] =
    [5, 6, 6, 8, 8, 15, 25, 25, 45, 37, 53, 69, 37, 57, 58, 90];

pub(super) struct Compressor {
    context: CCtx<'static>,
    mode: Mode,
}

impl Compressor {
    pub(super) fn new(level: Level, mode: Mode) -> Self {
        let number = level.on_scale(1..=MAX_LEVEL, DEFAULT_LEVEL);
        let sizes: &[CParameter] = match (mode, number) {
            (Mode::Stream, _) if level == Level::Default => &DEFAULT_STREAM,
            (Mode::Stream, 1) => &SMALL_STREAM,
            (Mode::Stream, ..=MAX_MEDIUM_LEVEL) => &MEDIUM_STREAM,
            _ => &[],
        };
        let mut context = CCtx::create();
        for &parameter in [CParameter::CompressionLevel(number.into())].iter().chain(sizes) {
            context.set_parameter(parameter).expect("it is in range");
        }
        Self { context, mode }
    }

    /// The most bytes that one holds for a stream.
    pub(super) fn stream_memory(level: Level) -> u64 {
        match level.on_scale(1..=MAX_LEVEL, DEFAULT_LEVEL) {
            1 if level != Level::Default => 512 << 10,
            ..=MAX_MEDIUM_LEVEL => 1280 << 10,
            level => u64::from(LARGE_STREAM_MIB[usize::from(level - MAX_MEDIUM_LEVEL - 1)]) << 20,
        }
    }
}

impl EncodeEngine for Compressor {
    fn run(&mut self, input: &[u8], flush: Flush, out: &mut Vec<u8>) {
        let bound = compress_bound(input.len());
        if self.mode == Mode::Whole && bound <= room::MAX_KEPT {
            // This way the library copies nothing into a window, and its search never has to wrap.
            return room::append(out, bound, |room| {
                self.context.compress2(room, input).expect("there is room for any bytes")
            });
        }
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
                .context
                .compress_stream2(&mut OutBuffer::around_pos(out, start), &mut input, directive)
                .expect("any bytes can be compressed");
            if input.pos() == len && (flush == Flush::None || held_back == 0) {
                return;
            }
        }
    }

    fn reset(&mut self) {
        self.context.reset(ResetDirective::SessionOnly).expect("a session can always be reset");
    }

    fn memory(&self) -> u64 {
        (size_of::<Self>() + self.context.sizeof()) as u64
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

    /// The most bytes that one holds for the frame that starts `input`.
    pub(super) fn frame_memory(input: &[u8]) -> u64 {
        const CONTEXT: u64 = 112 << 10;
        let window = match Header::parse(input) {
            Header::Window(window) => window,
            Header::Cut => MAX_WINDOW,
            Header::Refused => 0,
        };
        // Rounded, so that a context that has served one frame is often small enough for the next.
        let window = window.next_power_of_two().max(64 << 10);
        // There is a block of input, and two of output beside the window.
        CONTEXT + window + 3 * window.min(MAX_BLOCK)
    }
}

impl DecodeEngine for Decompressor {
    fn step(&mut self, input: &[u8], out: &mut [u8]) -> Option<Progress> {
        // The library counts calls that achieve nothing, and fails after a few in a row.
        if input.is_empty() && !self.may_hold_output {
            return Some(Progress::default());
        }
        if self.between_frames && Header::parse(input) == Header::Refused {
            return None;
        }
        let mut input = InBuffer::around(input);
        let mut out = OutBuffer::around(out);
        self.between_frames = self.context.decompress_stream(&mut out, &mut input).ok()? == 0;
        self.may_hold_output = !self.between_frames && out.pos() == out.capacity();
        Some(Progress { read: input.pos(), written: out.pos() })
    }

    fn is_complete(&self) -> bool {
        self.between_frames
    }

    fn is_between_frames(&self) -> bool {
        self.between_frames
    }

    fn reset(&mut self) {
        self.context.reset(ResetDirective::SessionOnly).expect("a session can always be reset");
        self.between_frames = true;
        self.may_hold_output = false;
    }

    fn memory(&self) -> u64 {
        (size_of::<Self>() + self.context.sizeof()) as u64
    }
}

/// What the front of a frame says about its window (RFC 8878 §3.1.1.1).
#[derive(Clone, Copy, Eq, PartialEq)]
enum Header {
    Window(u64),
    /// It is too short to tell.
    Cut,
    /// The window is too large, or this is no frame. Another crate in the program may have had the
    /// library built with the formats from before 1.0, whose windows it does not limit.
    Refused,
}

impl Header {
    fn parse(input: &[u8]) -> Self {
        const SINGLE_SEGMENT: u8 = 0x20;
        let window = match *input {
            // A skippable frame (§3.1.2).
            [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => 0,
            // The window is the content, whose size follows the dictionary's id.
            [0x28, 0xB5, 0x2F, 0xFD, flags, ref rest @ ..] if flags & SINGLE_SEGMENT != 0 => {
                let start = [0, 1, 2, 4][usize::from(flags & 3)];
                let len = 1 << (flags >> 6);
                let Some(size) = rest.get(start..start + len) else { return Self::Cut };
                let size = size.iter().rfold(0, |size, &byte| size << 8 | u64::from(byte));
                if len == 2 { size + 256 } else { size }
            }
            [0x28, 0xB5, 0x2F, 0xFD, _, window, ..] => {
                (8 + u64::from(window & 7)) << (7 + (window >> 3))
            }
            [0x28, 0xB5, 0x2F, 0xFD, ..] | [] | [_] | [_, _] | [_, _, _] => return Self::Cut,
            _ => return Self::Refused,
        };
        if window <= MAX_WINDOW { Self::Window(window) } else { Self::Refused }
    }
}
