//! gzip and deflate at the default level, over libdeflate for as long as a body may come whole.
//!
//! For the same size, that library takes about two thirds of zlib-rs's time, but it cannot stream.

use std::cell::Cell;

use libdeflater::{CompressionLvl, Compressor};

use super::engine::{EncodeEngine, Flush};
use super::gzip::{DEFLATER_MEMORY, Deflater, Wrapper};
use super::kind::Level;
use super::room;

/// A stream that ends within this many bytes, and is never flushed, is compressed whole.
const MAX_GATHERED: usize = 128 << 10;
pub(super) const STREAM_MEMORY: u64 = DEFLATER_MEMORY + MAX_GATHERED as u64;

/// The longest input for each of the levels from 1. A longer one has more matches to choose from, so
/// it takes a deeper search to stay within a tenth of the size that zlib's level 6 gives.
const MAX_LENS: [usize; 4] = [5 << 10, 12 << 10, 104 << 10, usize::MAX];

thread_local! {
    /// One for each level. They keep nothing from one call to the next, so all streams share them.
    static COMPRESSORS: Cell<[Option<Compressor>; MAX_LENS.len()]> = Cell::default();
}

/// Gathers the start of a stream, in case that is all of it.
pub(super) struct GatheringDeflater {
    wrapper: Wrapper,
    gathered: Vec<u8>,
    /// Made for the first stream that cannot be compressed whole.
    deflater: Option<Deflater>,
    /// Whether the current stream has gone to the `deflater`.
    is_streaming: bool,
}

impl GatheringDeflater {
    pub(super) fn new(wrapper: Wrapper) -> Self {
        Self { wrapper, gathered: Vec::new(), deflater: None, is_streaming: false }
    }
}

impl EncodeEngine for GatheringDeflater {
    fn run(&mut self, input: &[u8], flush: Flush, out: &mut Vec<u8>) {
        if !self.is_streaming {
            let len = self.gathered.len() + input.len();
            match flush {
                Flush::None if len <= MAX_GATHERED => {
                    self.gathered.reserve_exact(len.next_power_of_two() - self.gathered.len());
                    return self.gathered.extend_from_slice(input);
                }
                Flush::Finish if input.is_empty() => {
                    return compress(self.wrapper, &self.gathered, out);
                }
                Flush::Finish if self.gathered.is_empty() => {
                    return compress(self.wrapper, input, out);
                }
                _ => self.is_streaming = true,
            }
        }
        let deflater =
            self.deflater.get_or_insert_with(|| Deflater::new(self.wrapper, Level::Default));
        if !self.gathered.is_empty() {
            deflater.run(&self.gathered, Flush::None, out);
            self.gathered.clear();
        }
        deflater.run(input, flush, out);
    }

    fn reset(&mut self) {
        self.gathered.clear();
        if let Some(deflater) = &mut self.deflater
            && self.is_streaming
        {
            deflater.reset();
        }
        self.is_streaming = false;
    }

    fn memory(&self) -> u64 {
        // A deflater's count has room for this struct too.
        let deflater = self.deflater.as_ref().map_or(size_of::<Self>() as u64, Deflater::memory);
        deflater + self.gathered.capacity() as u64
    }
}

/// Appends the whole stream for `input` to `out`.
fn compress(wrapper: Wrapper, input: &[u8], out: &mut Vec<u8>) {
    let mut compressors = COMPRESSORS.try_with(Cell::take).unwrap_or_default();
    let index = MAX_LENS.partition_point(|&max| max < input.len());
    let compressor = compressors[index].get_or_insert_with(|| {
        Compressor::new(CompressionLvl::new(index as i32 + 1).expect("it is in range"))
    });
    // gzip's wrapper is the longer one.
    let bound = compressor.gzip_compress_bound(input.len());
    room::append(out, bound, |room| {
        let len = match wrapper {
            Wrapper::Gzip => compressor.gzip_compress(input, room),
            Wrapper::Zlib => compressor.zlib_compress(input, room),
        };
        len.expect("there is room for any bytes")
    });
    _ = COMPRESSORS.try_with(|kept| kept.set(compressors));
}
