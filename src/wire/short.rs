//! Work on the short slices that heads are made of, where the standard library goes byte by byte.
//!
//! Each function has a plain twin in the tests. Together they take about a tenth off the
//! instructions of a pipelined plaintext request.

#![allow(unsafe_code)]

/// The bit in which a small ASCII letter differs from its capital.
const CASE: u8 = 0x20;

/// A word with `byte` in each of its eight places.
#[inline(always)]
pub const fn splat(byte: u8) -> u64 {
    u64::from_ne_bytes([byte; 8])
}

/// `bytes` as text, if they are all ASCII.
#[inline]
pub fn ascii(bytes: &[u8]) -> Option<&str> {
    let is_ascii = all_words(bytes, bytes, |word, _| word & splat(0x80) == 0);
    // SAFETY: every byte has been seen to be ASCII, and ASCII is UTF-8.
    is_ascii.then(|| unsafe { str::from_utf8_unchecked(bytes) })
}

/// Whether `left` and `right` differ in nothing but the case of ASCII letters.
#[inline]
pub fn eq_ignore_case(left: &[u8], right: &[u8]) -> bool {
    // The lengths decide most comparisons. The rest is much code to compile again for each caller.
    #[inline(never)]
    fn compare(left: &[u8], right: &[u8]) -> bool {
        eq_literal(left, right)
    }
    left.len() == right.len() && compare(left, right)
}

/// [`eq_ignore_case`] for a hot path on which `right` is a literal, whose words become constants.
#[inline(always)]
pub fn eq_literal(left: &[u8], right: &[u8]) -> bool {
    left.len() == right.len()
        && all_words(left, right, |left, right| {
            let differing = left ^ right;
            differing == 0
                || (differing & !splat(CASE) == 0 && differing & !(letters(right) >> 2) == 0)
        })
}

/// A byte that is the same for names which differ only in their case and their signs, and seldom for others.
#[inline]
pub fn tag(name: &[u8]) -> u8 {
    let mut hash = name.len() as u64;
    all_words(name, name, |word, _| {
        let kept = letters(word) | in_range(word, b'0', b'9');
        let folded = (word | splat(CASE)) & (kept - (kept >> 7));
        hash = (hash.rotate_left(23) ^ folded).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        true
    });
    (hash >> 56) as u8
}

/// Whether each byte passes `test`, which should have no branch.
#[inline(always)]
pub fn all_bytes(bytes: &[u8], test: impl Fn(u8) -> bool + Copy) -> bool {
    // Without an early exit the compiler checks a whole vector at a time.
    #[inline(always)]
    fn passes<const N: usize>(block: &[u8; N], test: impl Fn(u8) -> bool) -> bool {
        let mut all = true;
        let mut index = 0;
        // An iterator is not always inlined before the loop could be unrolled.
        while index < N {
            all &= test(block[index]);
            index += 1;
        }
        all
    }
    match (bytes.first_chunk::<8>(), bytes.last_chunk::<8>(), bytes.last_chunk::<16>()) {
        (_, _, Some(last)) => {
            let mut rest = bytes;
            while let Some((block, after @ [_, ..])) = rest.split_first_chunk::<16>() {
                if !passes(block, test) {
                    return false;
                }
                rest = after;
            }
            passes(last, test)
        }
        (Some(first), Some(last), None) => passes(first, test) & passes(last, test),
        _ => bytes.iter().all(|&byte| test(byte)),
    }
}

/// Appends `pieces` to `out`, with one check of its capacity.
#[inline(always)]
pub fn append<const N: usize>(out: &mut Vec<u8>, pieces: [&[u8]; N]) {
    out.reserve(pieces.iter().fold(0, |sum, piece| piece.len().saturating_add(sum)));
    let start = out.as_mut_ptr();
    let mut len = out.len();
    for piece in pieces {
        // SAFETY: `reserve` has made room for all the pieces, or panicked if their sum saturated.
        // None of them lies in `out`, which is borrowed mutably.
        unsafe { start.add(len).copy_from_nonoverlapping(piece.as_ptr(), piece.len()) };
        len += piece.len();
    }
    // SAFETY: the loop has written every byte from the old length up to `len`.
    unsafe { out.set_len(len) };
}

/// Tests words from the same places of two slices of one length. The words cover every byte, may
/// overlap, and are filled up with zeros.
#[inline(always)]
fn all_words(left: &[u8], right: &[u8], mut test: impl FnMut(u64, u64) -> bool) -> bool {
    let word = |bytes: &[u8; 8]| u64::from_ne_bytes(*bytes);
    let ends = |bytes: &[u8]| {
        let first = *bytes.first_chunk()?;
        let last = *bytes.last_chunk()?;
        Some(u64::from(u32::from_ne_bytes(first)) << 32 | u64::from(u32::from_ne_bytes(last)))
    };
    let few = |bytes: &[u8]| match *bytes {
        [first, .., last] => word(&[first, bytes[1], last, 0, 0, 0, 0, 0]),
        [only] => only.into(),
        [] => 0,
    };
    if let (Some(left_last), Some(right_last)) = (left.last_chunk(), right.last_chunk()) {
        // The end comes first, since related names share their start.
        if !test(word(left_last), word(right_last)) {
            return false;
        }
        // A plain loop, since an iterator's is not always inlined, and then literals do not fold.
        let mut left = left;
        let mut right = right;
        while let (Some((one, left_rest @ [_, ..])), Some((other, right_rest))) =
            (left.split_first_chunk(), right.split_first_chunk())
        {
            if !test(word(one), word(other)) {
                return false;
            }
            left = left_rest;
            right = right_rest;
        }
        true
    } else if let (Some(left), Some(right)) = (ends(left), ends(right)) {
        test(left, right)
    } else {
        test(few(left), few(right))
    }
}

/// The top bit in the place of each ASCII letter in `word`.
#[inline(always)]
fn letters(word: u64) -> u64 {
    in_range(word | splat(CASE), b'a', b'z')
}

/// The top bit in the place of each byte from `first` to `last`, which are ASCII.
#[inline(always)]
fn in_range(word: u64, first: u8, last: u8) -> u64 {
    // With the top bits cleared no sum carries, and its top bit says whether a bound is reached.
    let reaches = |bound: u8| (word & splat(0x7f)) + splat(0x80 - bound);
    reaches(first) & !reaches(last + 1) & !word & splat(0x80)
}

/// Tells the optimiser that the branch it stands in is seldom taken.
#[cold]
#[inline]
pub fn rarely() {}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::is_cgi_twin;

    #[test]
    fn every_byte_in_every_place_is_judged_as_the_standard_library_does() {
        for (len, byte) in (1..=25).flat_map(|len| (0..=u8::MAX).map(move |byte| (len, byte))) {
            for at in 0..len {
                let (mut left, mut right) = (vec![b'x'; len], vec![b'X'; len]);
                left[at] = byte;
                assert_eq!(ascii(&left), str::from_utf8(&left).ok());
                for other in [byte, byte ^ 0x20, byte ^ 0x80, byte ^ 1, b'-'] {
                    right[at] = other;
                    assert_eq!(eq_ignore_case(&left, &right), left.eq_ignore_ascii_case(&right));
                    assert!(tag(&left) == tag(&right) || !is_cgi_twin(&left, &right));
                }
            }
        }
        assert!(eq_ignore_case(b"", b"") && !eq_ignore_case(b"a", b"aa") && ascii(b"") == Some(""));
    }

    #[test]
    fn pieces_are_appended_in_order() {
        let mut out = Vec::new();
        append(&mut out, [b"", b""]);
        append(&mut out, [b"a", b"", &[b'b'; 40]]);
        append(&mut out, [b"c"]);
        assert_eq!(out, [&b"a"[..], &[b'b'; 40], b"c"].concat());
    }
}
