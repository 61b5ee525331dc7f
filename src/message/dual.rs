//! Bytes from a peer, stored so that they can be lent both exactly and as text.
//!
//! A *dual string* is a run of bytes in some buffer. If the original is UTF-8, it is just that.
//! Otherwise it is the original read as Latin-1, then [`DIVIDER`], then the original.

/// No UTF-8 text holds this byte.
pub(super) const DIVIDER: u8 = 0xFF;

/// Turns `buffer[start..]` into a dual string.
#[inline]
pub(super) fn convert(buffer: &mut Vec<u8>, start: usize) {
    if str::from_utf8(&buffer[start..]).is_err() {
        prepend_latin1(buffer, start);
    }
}

#[cold]
fn prepend_latin1(buffer: &mut Vec<u8>, start: usize) {
    let end = buffer.len();
    for at in start..end {
        let letter = char::from(buffer[at]);
        buffer.extend_from_slice(letter.encode_utf8(&mut [0; 2]).as_bytes());
    }
    buffer.push(DIVIDER);
    buffer[start..].rotate_left(end - start);
}

/// The text of a dual string.
#[inline]
pub(super) fn text(dual: &[u8]) -> &str {
    crate::wire::short::ascii(dual).unwrap_or_else(|| text_beyond_ascii(dual))
}

#[cold]
fn text_beyond_ascii(dual: &[u8]) -> &str {
    str::from_utf8(dual).unwrap_or_else(|_| dual.utf8_chunks().next().map_or("", |c| c.valid()))
}

/// The original bytes of a dual string.
#[inline]
pub(super) fn bytes(dual: &[u8]) -> &[u8] {
    memchr::memchr(DIVIDER, dual).map_or(dual, |at| &dual[at + 1..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dual_string_gives_both_readings() {
        let cases: [(&[u8], &str); 4] =
            [(b"", ""), ("café".as_bytes(), "café"), (b"caf\xe9", "café"), (b"\xff\xff", "ÿÿ")];
        for (original, expected) in cases {
            let mut buffer = [b"before", original].concat();
            convert(&mut buffer, 6);
            assert_eq!((text(&buffer[6..]), bytes(&buffer[6..])), (expected, original));
        }
    }
}
