//! Decoding a body that is expected to be small, at a cost that is small even if it is not.

use super::{Coding, Decoder};

/// The largest limit. A window of 256 KiB holds it with room to spare.
const MAX_LIMIT: u64 = 128 << 10;

/// Appends what all of `input` decodes to. False if that is over `limit`, or for any other fault,
/// and `out` may then have a part of it.
pub(crate) fn decode_small(coding: Coding, limit: u64, input: &[u8], out: &mut Vec<u8>) -> bool {
    let Some((&first, rest)) = input.split_first() else { return true };
    let mut decoder = Decoder::new(coding, limit.min(MAX_LIMIT));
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
            let (packed, len) = (writer.into_inner(), text.len() as u64);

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
