//! Decoding the bodies that peers send: a response's stack of codings, and a request's small body.

use super::decoder::Decoder;
use super::kind::{Coding, DecodeError};
use crate::large_buffers;
use crate::wire::ByteQueue;

/// The most codings that are undone. More than two come only from a mistake or an attack.
const MAX_CODINGS: usize = 3;
/// The most that is passed from one coding to the next at a time.
const SLICE: usize = 32 * 1024;
/// How far an outer coding's output may be ahead of twice the final one. Compressed data is never
/// much longer than what it stands for, but nested padding could keep us busy for hours.
const MAX_LEAD: u64 = 1024 * 1024;
/// The largest limit of a small body. A window of 256 KiB holds it with room to spare.
const MAX_SMALL: u64 = 128 << 10;

/// Undoes all the codings of a response, and skips the padding that some servers leave behind them.
pub(crate) struct DecoderChain {
    /// For the coding that was applied first, which gives the content.
    last: Decoder,
    /// For those on top of it, the outermost at the end, each with the output that waits to go on.
    outer: Vec<(Decoder, ByteQueue)>,
}

impl DecoderChain {
    /// For the `Content-Encoding` fields in `values`, with a `limit` on what each coding decodes to.
    /// `None` if they name no coding, too many, or one that this build lacks.
    pub(crate) fn new<'a>(values: impl IntoIterator<Item = &'a [u8]>, limit: u64) -> Option<Self> {
        let mut decoders =
            Coding::list(values).map(|coding| Some(Decoder::new(coding?, limit).with_padding()));
        let mut chain = Self { last: decoders.next()??, outer: Vec::new() };
        for decoder in decoders {
            if chain.outer.len() + 1 == MAX_CODINGS {
                return None;
            }
            chain.outer.push((decoder?, ByteQueue::default()));
        }
        Some(chain)
    }

    /// Does a bounded amount of work, which may append up to `room` bytes to `out`, and says how much of
    /// `input` that took. `None` if it needs more input.
    pub(crate) fn step(
        &mut self,
        input: &[u8],
        out: &mut Vec<u8>,
        mut room: usize,
    ) -> Result<Option<usize>, DecodeError> {
        let max_written = self.last.written().saturating_mul(2).saturating_add(MAX_LEAD);
        let mut decoder = &mut self.last;
        let mut out = &mut *out;
        // An outer decoder runs only once those behind it have stalled, and so have no input left.
        for (outer, queue) in &mut self.outer {
            let progress = decoder.append(queue.unread(), out, room)?;
            queue.consume(progress.read);
            if !progress.is_stalled() {
                return Ok(Some(0));
            }
            if outer.written() > max_written {
                return Err(DecodeError::Corrupt(outer.coding()));
            }
            decoder = outer;
            out = queue.back();
            room = SLICE;
        }
        let progress = decoder.append(input, out, room)?;
        Ok((!progress.is_stalled()).then_some(progress.read))
    }

    /// Says that the input has ended.
    pub(crate) fn finish(&self) -> Result<(), DecodeError> {
        for (outer, _) in self.outer.iter().rev() {
            outer.finish()?;
        }
        self.last.finish()
    }

    /// Decodes the whole body `input`, and appends the result to `out`.
    pub(crate) fn decode(mut self, mut input: &[u8], out: &mut Vec<u8>) -> Result<(), DecodeError> {
        loop {
            // The room must be zeroed first, so it starts small and grows with the output. It stays within
            // what `out` has, since a buffer that is grown for nothing may become too large to keep.
            let mut room = out.len().clamp(1024, 2 * SLICE);
            if out.capacity() == out.len() {
                large_buffers::reserve_for_download(out, room, None);
            }
            room = room.min(out.capacity() - out.len());
            let Some(read) = self.step(input, out, room)? else { break };
            input = &input[read..];
        }
        self.finish()
    }
}

/// Decodes a body that is expected to be small, at a cost that is small even if it is not.
///
/// Appends what all of `input` decodes to. False if that is over `limit`, or for any other fault,
/// and `out` may then have a part of it.
pub(crate) fn decode_small(coding: Coding, limit: u64, input: &[u8], out: &mut Vec<u8>) -> bool {
    let Some((&first, rest)) = input.split_first() else { return true };
    let mut decoder = Decoder::new(coding, limit.min(MAX_SMALL));
    let pieces = [&[narrow_window(coding, first)], rest];
    pieces.into_iter().all(|piece| decoder.write(piece, out).is_ok()) && decoder.finish().is_ok()
}

/// brotli fills its whole window before it yields a byte, so the limit would come up to 16 MiB too
/// late. This makes the first byte name a window of at most 256 KiB (RFC 7932 §9.1), which changes
/// nothing for a stream that is shorter than that.
fn narrow_window(coding: Coding, first: u8) -> u8 {
    let is_large_brotli = coding.as_str() == "br" && first & 1 == 1 && first & 0b1110 != 0;
    if is_large_brotli { first & !0b1110 | 0b0010 } else { first }
}

#[cfg(all(test, feature = "brotli"))]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn every_window_gives_the_same_bytes_up_to_the_limit() {
        // Words of the built-in dictionary, whose distances depend on the window.
        let text: String =
            (0..3000).map(|it| format!("{it} information about the world, ")).collect();
        for window_log in 10..=24 {
            let mut writer = brotli::CompressorWriter::new(Vec::new(), 4096, 5, window_log);
            writer.write_all(text.as_bytes()).and_then(|()| writer.flush()).unwrap();
            let packed = writer.into_inner();
            let len = text.len() as u64;

            let mut out = Vec::new();
            assert!(decode_small(Coding::Brotli, len, &packed, &mut out), "{window_log}");
            assert!(out == text.as_bytes(), "{window_log}");
            assert!(!decode_small(Coding::Brotli, len - 1, &packed, &mut out));
            assert!(!decode_small(Coding::Brotli, len, &packed[..packed.len() - 1], &mut out));

            let first = narrow_window(Coding::Brotli, packed[0]);
            assert!(
                Decoder::new(Coding::Brotli, len).memory_for(&[first]) < 5400 << 10,
                "{window_log}"
            );
        }
    }
}
