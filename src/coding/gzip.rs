//! gzip (RFC 1952) and deflate (RFC 1950), over `flate2`.

use flate2::{Compress, Compression, Crc, Decompress, FlushCompress, FlushDecompress, Status};

use super::engine::{DecodeEngine, EncodeEngine, Flush, Progress};
use super::kind::Level;

/// At level 3, JSON comes out up to 15% larger than at zlib's usual 6. At 4 it is 7%.
const DEFAULT_LEVEL: u8 = 4;

/// Each takes one block when it is made, of the same size at every level.
pub(super) const DEFLATER_MEMORY: u64 = 384 << 10;
pub(super) const INFLATER_MEMORY: u64 = 56 << 10;

pub(super) struct Deflater {
    deflate: Compress,
    /// Whether it has begun a stream and not finished it.
    is_open: bool,
}

/// What stands around the compressed bytes.
#[derive(Clone, Copy)]
pub(super) enum Wrapper {
    Gzip,
    Zlib,
}

impl Deflater {
    pub(super) fn new(wrapper: Wrapper, level: Level) -> Self {
        let level = Compression::new(level.on_scale(0..=9, DEFAULT_LEVEL).into());
        let deflate = match wrapper {
            Wrapper::Gzip => Compress::new_gzip(level, 15),
            Wrapper::Zlib => Compress::new(level, true),
        };
        Self { deflate, is_open: false }
    }
}

impl EncodeEngine for Deflater {
    fn run(&mut self, mut input: &[u8], flush: Flush, out: &mut Vec<u8>) {
        let mode = match flush {
            Flush::None => FlushCompress::None,
            Flush::Sync => FlushCompress::Sync,
            Flush::Finish => FlushCompress::Finish,
        };
        self.is_open = true;
        loop {
            out.reserve(256 + input.len() / 4);
            let before = self.deflate.total_in();
            let status =
                self.deflate.compress_vec(input, out, mode).expect("any bytes can be deflated");
            input = &input[(self.deflate.total_in() - before) as usize..];
            self.is_open = status != Status::StreamEnd;
            let is_drained = input.is_empty() && out.len() < out.capacity();
            if !self.is_open || (is_drained && flush != Flush::Finish) {
                return;
            }
        }
    }

    fn reset(&mut self) {
        // At level 1, zlib-rs's reset leaves a block open, and the next stream then lacks the
        // header of its first. So an abandoned stream is finished, and the output thrown away.
        while self.is_open {
            let status = self.deflate.compress(&[], &mut [0; 4096], FlushCompress::Finish);
            self.is_open = matches!(status, Ok(Status::Ok));
        }
        self.deflate.reset();
    }

    fn memory(&self) -> u64 {
        DEFLATER_MEMORY
    }
}

/// Inflates one stream, with or without zlib's wrapper.
pub(super) struct Inflater {
    inflate: Decompress,
    stream: Stream,
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Stream {
    Unknown,
    Open,
    Ended,
}

impl Inflater {
    pub(super) fn new() -> Self {
        Self { inflate: Decompress::new(true), stream: Stream::Unknown }
    }

    fn open(&mut self, wrapped: bool) {
        self.inflate.reset(wrapped);
        self.stream = Stream::Open;
    }
}

impl DecodeEngine for Inflater {
    fn step(&mut self, input: &[u8], out: &mut [u8]) -> Option<Progress> {
        match (self.stream, input) {
            (Stream::Ended, _) | (Stream::Unknown, []) => return Some(Progress::default()),
            // The wrapper starts with method 8. In a bare stream the same bits would be a stored
            // block with padding that is not zero, which no compressor writes.
            (Stream::Unknown, [first, ..]) => self.open(first & 0x8F == 0x08),
            (Stream::Open, _) => {}
        }
        let read = self.inflate.total_in();
        let written = self.inflate.total_out();
        if self.inflate.decompress(input, out, FlushDecompress::None).ok()? == Status::StreamEnd {
            self.stream = Stream::Ended;
        }
        Some(Progress {
            read: (self.inflate.total_in() - read) as usize,
            written: (self.inflate.total_out() - written) as usize,
        })
    }

    fn is_complete(&self) -> bool {
        self.stream == Stream::Ended
    }

    fn reset(&mut self) {
        self.stream = Stream::Unknown;
    }

    fn memory(&self) -> u64 {
        INFLATER_MEMORY
    }
}

/// Inflates a series of gzip members.
///
/// The header and trailer are read here because `flate2`'s gzip mode allocates on every reset.
pub(super) struct GzipInflater {
    body: Inflater,
    crc: Crc,
    part: Part,
    /// The optional parts of the header that are yet to come.
    flags: u8,
    /// The bytes so far of a part that has a fixed size.
    held: Vec<u8>,
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Part {
    Header,
    ExtraLength,
    Skipped { left: u16 },
    Text,
    Body,
    Trailer,
}

/// The flags of a header, with the parts that they announce, in order.
const OPTIONAL_PARTS: [(u8, Part); 4] = [
    (0x04, Part::ExtraLength),
    (0x08, Part::Text),
    (0x10, Part::Text),
    (0x02, Part::Skipped { left: 2 }),
];

impl GzipInflater {
    pub(super) fn new() -> Self {
        let held = Vec::with_capacity(10);
        Self { body: Inflater::new(), crc: Crc::new(), part: Part::Header, flags: 0, held }
    }

    /// Takes one byte from outside the compressed body.
    fn take(&mut self, byte: u8) -> Option<()> {
        self.held.push(byte);
        self.part = match (self.part, &self.held[..]) {
            (Part::Header, &[0x1F, 0x8B, 8, flags @ ..0x20, _, _, _, _, _, _]) => {
                self.flags = flags;
                self.next_part()
            }
            (Part::Header, [0x1F] | [0x1F, 0x8B] | [0x1F, 0x8B, 8]) => return Some(()),
            (Part::Header, [0x1F, 0x8B, 8, ..0x20, ..]) => return Some(()),
            (Part::Header | Part::Body, _) => return None,
            (Part::ExtraLength, [0, 0]) | (Part::Skipped { left: 1 }, _) | (Part::Text, [0]) => {
                self.next_part()
            }
            (Part::ExtraLength, &[low, high]) => {
                Part::Skipped { left: u16::from_le_bytes([low, high]) }
            }
            (Part::Skipped { left }, _) => Part::Skipped { left: left - 1 },
            (Part::Text, _) => Part::Text,
            (Part::Trailer, trailer @ [_, _, _, _, _, _, _, _]) => {
                let expected = [self.crc.sum(), self.crc.amount()].map(u32::to_le_bytes);
                (trailer == expected.as_flattened()).then_some(Part::Header)?
            }
            (Part::ExtraLength | Part::Trailer, _) => return Some(()),
        };
        self.held.clear();
        Some(())
    }

    fn next_part(&mut self) -> Part {
        if let Some((flag, part)) = OPTIONAL_PARTS.iter().find(|(flag, _)| self.flags & flag != 0) {
            self.flags &= !flag;
            return *part;
        }
        self.body.open(false);
        self.crc.reset();
        Part::Body
    }
}

impl DecodeEngine for GzipInflater {
    fn step(&mut self, input: &[u8], out: &mut [u8]) -> Option<Progress> {
        let mut progress = Progress::default();
        loop {
            let input = &input[progress.read..];
            let out = &mut out[progress.written..];
            if self.part == Part::Body {
                let body = self.body.step(input, out)?;
                self.crc.update(&out[..body.written]);
                progress.read += body.read;
                progress.written += body.written;
                if !self.body.is_complete() {
                    return Some(progress);
                }
                self.part = Part::Trailer;
            } else if let Some(&byte) = input.first() {
                self.take(byte)?;
                progress.read += 1;
                // What follows a member is the caller's to judge first, since it may be padding.
                if self.is_complete() {
                    return Some(progress);
                }
            } else {
                return Some(progress);
            }
        }
    }

    fn is_complete(&self) -> bool {
        self.part == Part::Header && self.held.is_empty()
    }

    fn reset(&mut self) {
        self.part = Part::Header;
        self.held.clear();
    }

    fn memory(&self) -> u64 {
        INFLATER_MEMORY
    }
}
