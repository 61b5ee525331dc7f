//! Every coding of this build, put through the same trials.

#[allow(dead_code)]
#[path = "../../../tests/support/dice.rs"]
mod dice;
#[path = "../../../tests/support/memory.rs"]
mod gauge;
mod memory;
mod reuse;

use self::dice::Dice;
use super::*;

/// Every coding with every level on its scale.
fn every_level() -> impl Iterator<Item = (Coding, Level)> {
    Coding::ALL.iter().flat_map(|&coding| {
        let scale = match coding.as_str() {
            "br" => 0..=11,
            "zstd" => 1..=19,
            _ => 0..=9,
        };
        scale.map(Level::Exact).chain([Level::Default]).map(move |level| (coding, level))
    })
}

/// Whether the level is too slow for long inputs in a build that is not optimised.
fn is_slow(level: Level) -> bool {
    matches!(level, Level::Exact(7..))
}

/// Runs `work` on a thread that has no spare state.
fn on_a_new_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join().unwrap())
}

/// Bytes that cannot be compressed.
fn noise(len: usize) -> Vec<u8> {
    let mut dice = Dice(1);
    std::iter::repeat_with(|| dice.roll().to_le_bytes()).flatten().take(len).collect()
}

/// Compressible, but not trivially.
fn sample(len: usize) -> Vec<u8> {
    let words =
        (0u32..).flat_map(|n| format!("{} ", n.wrapping_mul(2_654_435_761) >> 22).into_bytes());
    words.take(len).collect()
}

fn packed(coding: Coding, input: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    encode(coding, Level::Default, input, &mut out);
    out
}

fn unpacked(coding: Coding, limit: u64, input: &[u8]) -> Result<Vec<u8>, DecodeError> {
    let mut out = Vec::new();
    decode(coding, limit, input, &mut out).map(|()| out)
}

/// Feeds `piece` bytes at a time into `room` bytes at a time.
fn stepped(coding: Coding, input: &[u8], piece: usize, room: usize) -> Vec<u8> {
    let mut decoder = Decoder::new(coding, u64::MAX);
    let (mut room, mut out) = (vec![0; room], Vec::new());
    for mut piece in input.chunks(piece) {
        loop {
            let progress = decoder.step(piece, &mut room).unwrap();
            out.extend_from_slice(&room[..progress.written]);
            piece = &piece[progress.read..];
            if progress.is_stalled() {
                break;
            }
        }
        for _ in 0..20 {
            assert!(decoder.step(piece, &mut room).unwrap().is_stalled());
        }
    }
    decoder.finish().unwrap();
    out
}

#[test]
fn round_trips_at_every_level_and_appends() {
    for &coding in Coding::ALL {
        let levels = [Level::Fastest, Level::Default, Level::Exact(0), Level::Exact(200)];
        for (level, len) in levels.into_iter().zip([150_000, 150_000, 150_000, 2000]) {
            for input in [sample(len), sample(1), Vec::new()] {
                let mut out = b"kept".to_vec();
                encode(coding, level, &input, &mut out);
                assert_eq!(&out[..4], b"kept");
                let result = unpacked(coding, input.len() as u64, &out[4..]);
                assert!(result == Ok(input), "{coding} at {level:?}");
            }
        }
    }
}

#[test]
fn decodes_alike_however_input_and_output_are_cut() {
    let input = sample(3000);
    for &coding in Coding::ALL {
        let packed = packed(coding, &input);
        for (piece, room) in [(1, 1), (1, 4096), (7, 13), (4096, 1), (4096, 3000)] {
            assert!(stepped(coding, &packed, piece, room) == input, "{coding}, {piece}, {room}");
        }
    }
}

#[test]
fn a_flush_makes_everything_so_far_readable() {
    for &coding in Coding::ALL {
        for level in [Level::Fastest, Level::Default] {
            let mut encoder = Encoder::new(coding, level);
            encoder.write(b"abandoned", &mut Vec::new());
            encoder.reset();
            let mut decoder = Decoder::new(coding, u64::MAX);
            for event in [sample(0), sample(10), sample(0), sample(100_000), sample(10)] {
                let (mut wire, mut out) = (Vec::new(), Vec::new());
                encoder.write(&event, &mut wire);
                encoder.flush(&mut wire);
                decoder.write(&wire, &mut out).unwrap();
                assert!(out == event, "{coding} at {level:?}");
            }
            assert_eq!(decoder.finish(), Err(DecodeError::Truncated(coding)));
            let mut wire = Vec::new();
            encoder.finish(&mut wire);
            decoder.write(&wire, &mut Vec::new()).unwrap();
            assert_eq!(decoder.finish(), Ok(()));
        }
    }
}

#[test]
fn refuses_what_is_cut_padded_or_too_large() {
    for &coding in Coding::ALL {
        let whole = packed(coding, &sample(300));
        for cut in 1..whole.len() {
            assert_eq!(unpacked(coding, 300, &whole[..cut]), Err(DecodeError::Truncated(coding)));
        }
        let padded = [&whole[..], b"trailing bytes"].concat();
        assert_eq!(unpacked(coding, 300, &padded), Err(DecodeError::Corrupt(coding)));
        assert_eq!(unpacked(coding, 299, &whole), Err(DecodeError::TooLarge { limit: 299 }));
        assert_eq!(unpacked(coding, 0, b""), Ok(Vec::new()));
        assert_eq!(unpacked(coding, 300, &whole), Ok(sample(300)), "reused after errors");
    }
}

#[test]
fn no_damaged_byte_panics_or_passes_the_limit() {
    for &coding in Coding::ALL {
        let whole = packed(coding, &sample(200));
        for at in 0..whole.len() {
            let mut damaged = whole.clone();
            damaged[at] ^= 0x55;
            assert!(unpacked(coding, 200, &damaged).map_or(0, |out| out.len()) <= 200);
        }
    }
}

/// RFC 7932 §9.3. Brotli has no checksum, so nothing else would notice.
#[cfg(feature = "brotli")]
#[test]
fn a_brotli_block_that_outgrows_its_declared_length_is_refused() {
    let (mut encoder, mut coded) = (Encoder::new(Coding::Brotli, Level::Default), Vec::new());
    encoder.write(&b"ab".repeat(50), &mut coded);
    encoder.flush(&mut coded);
    encoder.finish(&mut coded);
    // The block's length less one starts at the eleventh bit.
    assert_eq!(u16::from_le_bytes([coded[1], coded[2]]) >> 2, 99);
    coded[1] ^= 1 << 2;
    assert_eq!(unpacked(Coding::Brotli, 200, &coded), Err(DecodeError::Corrupt(Coding::Brotli)));
}

#[test]
fn names_one_coding_or_none() {
    let named = |value: &str| Coding::from_fields([value.as_bytes()]);
    assert_eq!(named(""), Ok(Coding::Identity));
    assert_eq!(named("compress"), Err(DecodeError::Unsupported));
    for &coding in Coding::ALL {
        assert_eq!(named(&format!("identity, {coding}").to_uppercase()), Ok(coding));
        assert_eq!(named(&format!("{coding}, {coding}")), Err(DecodeError::Unsupported));
    }
}

#[cfg(feature = "gzip")]
#[test]
fn reads_gzip_members_with_every_optional_part() {
    use std::io::Write;

    let builder = flate2::GzBuilder::new().filename("a").comment("b").extra([0, 1, 2]);
    let mut first = builder.write(Vec::new(), flate2::Compression::fast());
    first.write_all(b"zero").unwrap();
    let mut wire = [first.finish().unwrap(), packed(Coding::Gzip, b"http")].concat();
    for (piece, room) in [(1, 1), (100, 4), (100, 100)] {
        assert_eq!(stepped(Coding::Gzip, &wire, piece, room), b"zerohttp");
    }
    let checksum = wire.len() - 8;
    wire[checksum] ^= 1;
    assert_eq!(unpacked(Coding::Gzip, 8, &wire), Err(DecodeError::Corrupt(Coding::Gzip)));
}

#[cfg(feature = "gzip")]
#[test]
fn reads_deflate_without_its_wrapper() {
    let wrapped = packed(Coding::Deflate, &sample(500));
    assert_eq!(stepped(Coding::Deflate, &wrapped[2..wrapped.len() - 4], 1, 9), sample(500));
}

#[cfg(feature = "zstd")]
#[test]
fn refuses_a_zstd_window_over_8_mib() {
    // A frame header with this window, then one last block that holds the byte `x`.
    let frame = |window_log: u8| [0x28, 0xB5, 0x2F, 0xFD, 0, (window_log - 10) << 3, 9, 0, 0, b'x'];
    assert_eq!(unpacked(Coding::Zstd, 1, &frame(23)), Ok(b"x".to_vec()));
    assert_eq!(unpacked(Coding::Zstd, 1, &frame(24)), Err(DecodeError::Corrupt(Coding::Zstd)));

    // The library overlooks the window of a frame that states its size and comes in one piece.
    let sized = [0x28, 0xB5, 0x2F, 0xFD, 0x80, 14 << 3, 1, 0, 0, 0, 9, 0, 0, b'x'];
    assert_eq!(unpacked(Coding::Zstd, 1, &sized), Err(DecodeError::Corrupt(Coding::Zstd)));
}

#[cfg(feature = "brotli")]
#[test]
fn refuses_a_large_brotli_window() {
    let params = ::brotli::enc::BrotliEncoderParams {
        large_window: true,
        lgwin: 26,
        quality: 3,
        ..<_>::default()
    };
    let mut wire = Vec::new();
    ::brotli::BrotliCompress(&mut &b"text"[..], &mut wire, &params).unwrap();
    assert_eq!(unpacked(Coding::Brotli, 4, &wire), Err(DecodeError::Corrupt(Coding::Brotli)));
}

#[test]
fn a_whole_body_of_any_size_decodes_to_itself() {
    for &coding in Coding::ALL {
        for kib in [0, 5, 12, 104, 1024, 2112] {
            for input in [sample(kib << 10), noise((kib << 10) + 1)] {
                let output = unpacked(coding, u64::MAX, &packed(coding, &input)).unwrap();
                assert!(output == input, "{coding}, {} bytes", input.len());
            }
        }
    }
}

/// gzip gathers 128 KiB before it streams, and brotli renews its state within each 256 KiB.
#[test]
fn a_stream_can_be_flushed_or_ended_where_its_engine_changes() {
    let input = sample(257 << 10);
    for &coding in Coding::ALL {
        for edge in [128 << 10, 256 << 10] {
            for (beyond, flushes) in [(0, 0), (1, 0), (0, 1), (0, 2), (0, 5), (700, 2)] {
                let mut encoder = Encoder::new(coding, Level::Default);
                let mut out = Vec::new();
                let mut len = edge + beyond;
                encoder.write(&input[..len], &mut out);
                for flushed in 0..flushes {
                    let more = usize::from(flushed > 0);
                    encoder.write(&input[len..len + more], &mut out);
                    len += more;
                    encoder.flush(&mut out);
                }
                let case = format!("{coding}, {len} bytes, {flushes} flushes");
                if flushes > 0 {
                    let mut so_far = Vec::new();
                    Decoder::new(coding, u64::MAX).write(&out, &mut so_far).unwrap();
                    assert!(so_far == input[..len], "{case}");
                }
                encoder.finish(&mut out);
                assert!(unpacked(coding, u64::MAX, &out).unwrap() == input[..len], "{case}");
            }
        }
    }
}

#[cfg(feature = "brotli")]
#[test]
fn a_long_brotli_stream_is_compressed_as_well_as_its_start() {
    let mut dice = Dice(4);
    let mut input = Vec::new();
    while input.len() < 1 << 20 {
        let user = dice.below(1 << 20);
        input.extend(format!(r#"{{"user":{user},"state":"waiting for an answer"}},"#).bytes());
    }
    let coding = Coding::Brotli;
    for level in [Level::Fastest, Level::Default] {
        let [start, whole] = [input.len() / 8, input.len()].map(|len| {
            let mut encoder = Encoder::new(coding, level);
            let mut out = Vec::new();
            encoder.write(&input[..len], &mut out);
            encoder.finish(&mut out);
            assert!(unpacked(coding, u64::MAX, &out).unwrap() == input[..len], "{level:?}");
            out.len()
        });
        assert!(whole < 8 * start * 21 / 20, "{level:?}: {whole} bytes, {start} for an eighth");
    }
}

#[test]
fn a_long_stream_decodes_at_each_flush_however_it_is_cut() {
    let parts = [sample(200 << 10), noise(90 << 10), sample(300 << 10), vec![7; 250 << 10]];
    let input = parts.concat();
    let mut dice = Dice(9);
    for &coding in Coding::ALL {
        for level in [Level::Fastest, Level::Default] {
            let mut encoder = Encoder::new(coding, level);
            let mut decoder = Decoder::new(coding, u64::MAX);
            let (mut wire, mut output) = (Vec::new(), Vec::new());
            let (mut written, mut decoded) = (0, 0);
            while written < input.len() {
                let longest = [3, 3, 500, 40_000][dice.below(4)];
                let end = input.len().min(written + dice.below(longest));
                encoder.write(&input[written..end], &mut wire);
                written = end;
                if dice.below(2) == 0 {
                    encoder.flush(&mut wire);
                    decoder.write(&wire[decoded..], &mut output).unwrap();
                    decoded = wire.len();
                    assert_eq!(output.len(), written, "{coding} at {level:?}");
                }
            }
            encoder.finish(&mut wire);
            assert!(unpacked(coding, u64::MAX, &wire).unwrap() == input, "{coding} at {level:?}");
        }
    }
}
