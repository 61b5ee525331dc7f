//! The bounds on memory, against the bytes that are really held.

use super::{gauge::Gauge, *};

/// What the thread has allocated and is using. zstd's bytes are not Rust's, so the library's
/// `own_count` stands in for them.
fn weigh(gauge: &Gauge, own_count: u64) -> u64 {
    #[cfg(feature = "brotli")]
    recycler::free_unused();
    let held = u64::try_from(gauge.held()).unwrap();
    assert!(held <= own_count, "{held} bytes are held, and the engine knows of {own_count}");
    own_count
}

/// Four-byte words from a small set, which make for as many matches as there can be.
fn short_matches(len: usize) -> Vec<u8> {
    let (words, mut dice) = (noise(4 * 256), Dice(2));
    std::iter::repeat_with(|| &words[4 * dice.below(256)..][..4])
        .flatten()
        .take(len)
        .copied()
        .collect()
}

#[test]
fn an_encoder_stays_within_its_bound_and_comes_near_it() {
    for (coding, level) in every_level() {
        let len = if is_slow(level) { 1000 } else { 66_000 };
        let input = [sample(len), noise(len), vec![0; 2 * len], short_matches(len)].concat();
        let bound = Encoder::memory_for(coding, level);
        let most = on_a_new_thread(|| {
            let (mut rest, mut out) = (&input[..], Vec::with_capacity(2 * input.len()));
            let (mut dice, mut most) = (Dice(3), 0);
            let gauge = Gauge::new();
            let mut encoder = Encoder::new(coding, level);
            while !rest.is_empty() {
                let piece = dice.pick(&[1, 100, len / 8, len.min(64 << 10)]).min(rest.len());
                encoder.write(rest.split_off(..piece).unwrap(), &mut out);
                most = most.max(weigh(&gauge, encoder.memory()));
                if dice.one_in(4) {
                    encoder.flush(&mut out);
                    most = most.max(weigh(&gauge, encoder.memory()));
                }
            }
            encoder.finish(&mut out);
            assert!(unpacked(coding, u64::MAX, &out).unwrap() == input, "{coding} at {level:?}");
            most
        });
        assert!(
            (bound * 3 / 4..=bound).contains(&most),
            "{coding} at {level:?}: {most} of {bound}"
        );
    }
}

#[test]
fn a_fastest_or_default_stream_stays_small_even_after_a_large_body() {
    let large = vec![0; 1 << 20];
    for &coding in Coding::ALL {
        for level in [Level::Fastest, Level::Default] {
            let is_default_zstd = (coding.as_str(), level) == ("zstd", Level::Default);
            let max = if is_default_zstd { 1280 << 10 } else { 544 << 10 };
            assert!(Encoder::memory_for(coding, level) <= max, "{coding} at {level:?}");
            encode(coding, level, &large, &mut Vec::new());
            let mut encoder = Encoder::new(coding, level);
            encoder.write(&large, &mut Vec::new());
            assert!(encoder.memory() <= max, "{coding} at {level:?}");
        }
    }
}

/// Decodes `wire` in pieces as far as it goes, and checks the bound around every step. Returns the
/// most that was held, and the last bound.
fn weigh_decoding(coding: Coding, wire: &[u8], piece: usize) -> (u64, u64) {
    on_a_new_thread(|| {
        let (mut room, mut rest, mut most, mut last) = ([0; 4096], wire, 0, 0);
        let gauge = Gauge::new();
        let mut decoder = Decoder::new(coding, u64::MAX);
        assert_eq!((decoder.memory_for(&[]), gauge.held()), (0, 0));
        loop {
            let input = &rest[..piece.min(rest.len())];
            let bound = decoder.memory_for(input);
            assert!(bound >= last, "{coding}: the bound fell");
            last = bound;
            let progress = decoder.step(input, &mut room);
            assert_eq!(decoder.memory_for(&[]), bound);
            let Ok(progress) = progress else { return (most, bound) };
            most = most.max(weigh(&gauge, decoder.memory()));
            assert!(most <= bound, "{coding}: {most} of {bound}");
            if progress.is_stalled() {
                return (most, bound);
            }
            rest = &rest[progress.read..];
        }
    })
}

#[test]
fn a_decoder_stays_within_its_bound_for_what_any_level_writes() {
    for (coding, level) in every_level() {
        let input = sample(if is_slow(level) { 1000 } else { 20_000 });
        let (mut whole, mut streamed) = (Vec::new(), Vec::new());
        encode(coding, level, &input, &mut whole);
        let mut encoder = Encoder::new(coding, level);
        encoder.write(&input, &mut streamed);
        encoder.finish(&mut streamed);
        for (wire, piece) in [(&whole, usize::MAX), (&whole, 3), (&streamed, 500)] {
            assert_ne!(weigh_decoding(coding, wire, piece).0, 0);
        }
    }
}

#[test]
fn a_decoder_stays_within_its_bound_whatever_is_damaged() {
    for &coding in Coding::ALL {
        let whole = packed(coding, &sample(300));
        for bit in 0..8 * 16 {
            let mut damaged = whole.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            let (most, bound) = weigh_decoding(coding, &damaged, 20);
            assert!(most <= bound && bound <= 21 << 20);
        }
    }
}

#[cfg(feature = "gzip")]
#[test]
fn the_bound_of_a_gzip_decoder_is_small_and_fixed() {
    for coding in [Coding::Gzip, Coding::Deflate] {
        assert_eq!(weigh_decoding(coding, &packed(coding, &noise(70_000)), 999).1, 56 << 10);
    }
}

/// The start of a stream that declares as long a block, and as many block types and prefix codes,
/// as there can be (RFC 7932 §9.2). A field is a value and its length in bits.
#[cfg(feature = "brotli")]
fn greedy_brotli(window: (u32, u32)) -> Vec<u8> {
    let the_most = (0x7FF, 11);
    let code_of_one_symbol = |symbol_bits: u32| (1, 4 + symbol_bits);
    let mut fields = vec![window, (0b100, 3), (0xFF_FFFF, 24), (0, 1)];
    // The block types of literals, commands and distances.
    fields.extend([the_most, code_of_one_symbol(9), code_of_one_symbol(5), (0, 2)].repeat(3));
    // How distances are written, and the context modes.
    fields.push((0b11_1111, 6));
    fields.extend([(0, 2); 256]);
    // The context maps of literals and distances.
    fields.extend([the_most, (0, 1), code_of_one_symbol(8), (0, 1)].repeat(2));
    // The codes of literals, and those of commands and distances with 512 symbols of nine bits.
    fields.extend([code_of_one_symbol(8); 256]);
    fields.extend([(0, 24), (1, 2), (0, 12)].repeat(2 * 256));

    let bits = fields.iter().flat_map(|&(value, len)| (0..len).map(move |at| value >> at & 1));
    let bits: Vec<u32> = bits.collect();
    bits.chunks(8).map(|bits| bits.iter().rfold(0, |byte, &bit| byte << 1 | bit as u8)).collect()
}

#[cfg(feature = "brotli")]
#[test]
fn a_greedy_brotli_stream_takes_most_of_the_bound_for_each_window() {
    for window_log in 10..=24 {
        let window = match window_log {
            ..16 => ((window_log - 8) << 4 | 1, 7),
            16 => (0, 1),
            17 => (1, 7),
            18.. => ((window_log - 17) << 1 | 1, 4),
        };
        let (most, bound) = weigh_decoding(Coding::Brotli, &greedy_brotli(window), 7);
        assert!(bound - most < 2 << 20, "window 2^{window_log}: {most} of {bound}");
    }
}

/// A frame with these bytes after its magic number, and one block of `len` zeros.
#[cfg(feature = "zstd")]
fn zstd_frame(header: &[u8], len: u32) -> Vec<u8> {
    [b"\x28\xB5\x2F\xFD", header, &(len << 3 | 0b011).to_le_bytes()[..3], &[0]].concat()
}

#[cfg(feature = "zstd")]
#[test]
fn the_bound_of_a_zstd_decoder_follows_each_header() {
    let (small, large) = (zstd_frame(&[0, 0], 9), zstd_frame(&[0, 13 << 3], 9));
    let skippable = b"\x5F\x2A\x4D\x18\x02\0\0\0hi".to_vec();
    let cases = [
        ("window of 1 KiB", small.clone(), 368),
        ("window of 1 MiB", zstd_frame(&[0, 10 << 3], 9), 1520),
        ("window of 1.125 MiB", zstd_frame(&[0, 10 << 3 | 1], 9), 2544),
        ("window of 8 MiB", large.clone(), 8688),
        ("window of 9 MiB", zstd_frame(&[0, 13 << 3 | 1], 9), 368),
        ("widest window", zstd_frame(&[0, 0xFF], 9), 368),
        ("size in one byte", zstd_frame(&[0x20, 9], 9), 368),
        ("size in two bytes", zstd_frame(&[0x60, 0xFF, 0xFF], 65_791), 624),
        ("size in four bytes", zstd_frame(&[0xA0, 0, 0, 0x40, 0], 9000), 4592),
        ("size after an id", zstd_frame(&[0xA3, 0, 0, 0, 0, 0, 0, 0x40, 0], 9000), 4592),
        ("largest size", zstd_frame(&[0xE0, 255, 255, 255, 255, 255, 255, 255, 255], 9), 368),
        ("skippable", skippable.clone(), 368),
        ("larger later", [&small[..], &skippable, &large].concat(), 8688),
        ("smaller later", [&large[..], &small].concat(), 8688),
        ("cut in the magic number", small[..3].to_vec(), 8688),
        ("cut before the window", small[..5].to_vec(), 8688),
        ("cut in the size", b"\x28\xB5\x2F\xFD\xA0\0\0".to_vec(), 8688),
        ("format from before 1.0", b"\x27\xB5\x2F\xFD\0\x88".to_vec(), 368),
    ];
    for (name, wire, kib) in cases {
        assert_eq!(weigh_decoding(Coding::Zstd, &wire, usize::MAX).1, kib << 10, "{name}");
        assert_eq!(weigh_decoding(Coding::Zstd, &wire, 1).1, 8688 << 10, "{name}, bytewise");
    }
}

#[cfg(feature = "zstd")]
#[test]
fn a_spare_zstd_decoder_does_not_bring_a_larger_window_along() {
    for exponent in (0..=13).rev().chain(0..=13) {
        let wire = zstd_frame(&[0, exponent << 3], 9);
        let mut decoder = Decoder::new(Coding::Zstd, 9);
        let bound = decoder.memory_for(&wire);
        decoder.write(&wire, &mut Vec::new()).unwrap();
        assert!((1024 << exponent..=bound).contains(&decoder.memory()));
    }
}

#[cfg(feature = "brotli")]
#[test]
fn a_thread_keeps_16_mib_of_brotli_after_a_crowd_has_left() {
    let wire = greedy_brotli((0b0111, 4));
    let gauge = Gauge::new();
    let crowd = [(); 8].map(|()| {
        let mut decoder = Decoder::new(Coding::Brotli, 0);
        decoder.write(&wire, &mut Vec::new()).unwrap();
        decoder
    });
    assert!(gauge.held() > 32 << 20);
    drop(crowd);
    assert!(gauge.held() <= (16 << 20) + (128 << 10));
}
