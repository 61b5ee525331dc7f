//! Compressing and inflating whole messages (RFC 7692 §7.2), with one encoder and one decoder a thread.

use std::cell::Cell;

use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress, Status};

use super::error::Error;
use crate::budget::SMALL;
use crate::spare_buffers::sized;

/// A shorter message gains too little.
const MIN_LEN: usize = 128;
/// How a flush ends. It is left off on the wire.
const TAIL: [u8; 4] = [0, 0, 0xff, 0xff];

thread_local! {
    static ENCODER: Cell<Option<Compress>> = const { Cell::new(None) };
    static DECODER: Cell<Option<Decompress>> = const { Cell::new(None) };
}

/// `message` compressed, in a lent buffer, if that makes it shorter.
pub(super) fn compress(message: &[u8]) -> Option<Vec<u8>> {
    if message.len() < MIN_LEN {
        return None;
    }
    let mut encoder = ENCODER.take().unwrap_or_else(|| Compress::new(Compression::new(2), false));
    let mut out = sized::take(message.len());
    let status = encoder.compress_vec(message, &mut out, FlushCompress::Sync);
    encoder.reset();
    ENCODER.set(Some(encoder));
    // The encoder stops short only when the room is used up.
    if status.is_ok() && out.len() < message.len() && out.ends_with(&TAIL) {
        out.truncate(out.len() - TAIL.len());
        return Some(out);
    }
    sized::give_back(out);
    None
}

#[derive(Debug, Eq, PartialEq)]
pub(super) enum Inflated {
    /// The message, in a lent buffer.
    Whole(Vec<u8>),
    /// There was no room for it. This is its length.
    Measured(usize),
}

/// What `compressed` inflates to. It starts with room for a `guess`, and takes a buffer only of a size
/// that it `may_take`.
pub(super) fn inflate(
    compressed: &[u8],
    guess: usize,
    limit: usize,
    may_take: impl FnMut(usize) -> bool,
) -> Result<Inflated, Error> {
    let mut decoder = DECODER.take().unwrap_or_else(|| Decompress::new(false));
    let inflated = inflate_with(&mut decoder, compressed, guess, limit, may_take);
    let len = decoder.total_out() as usize;
    decoder.reset(false);
    DECODER.set(Some(decoder));
    let out = inflated?;
    if out.len() == len {
        return Ok(Inflated::Whole(out));
    }
    sized::give_back(out);
    Ok(Inflated::Measured(len))
}

/// Once it may not grow, it writes over its output, so as to learn the length.
fn inflate_with(
    decoder: &mut Decompress,
    compressed: &[u8],
    guess: usize,
    limit: usize,
    mut may_take: impl FnMut(usize) -> bool,
) -> Result<Vec<u8>, Error> {
    let max = limit.saturating_add(1);
    let first = sized::size_for(guess.min(max));
    let mut out = sized::take(if may_take(first) { first } else { SMALL });
    for mut input in [compressed, &TAIL] {
        while !input.is_empty() || out.len() == out.capacity() {
            if let Some(size) = sized::next_size(&out, 1, max) {
                let is_whole = out.len() as u64 == decoder.total_out();
                if is_whole && may_take(size) { sized::grow(&mut out, size) } else { out.clear() }
            }
            let before = (decoder.total_in(), out.len());
            let status = decoder.decompress_vec(input, &mut out, FlushDecompress::Sync);
            input = &input[(decoder.total_in() - before.0) as usize..];
            match status {
                _ if decoder.total_out() > limit as u64 => return Err(Error::TooLarge { limit }),
                // After a final block, only the empty one that the tail ends may follow (§7.2.3.4).
                Ok(Status::StreamEnd) if matches!(input, [] | [0]) => return Ok(out),
                Ok(Status::Ok | Status::BufError)
                    if input.is_empty() || before != (decoder.total_in(), out.len()) => {}
                _ => return Err(Error::InvalidData),
            }
        }
    }
    // A message that ends between blocks can be followed by a final one. Any other has been cut.
    let len = out.len();
    match decoder.decompress_vec(&[1, 0, 0, 0xff, 0xff], &mut out, FlushDecompress::Sync) {
        Ok(Status::StreamEnd) if out.len() == len => Ok(out),
        _ if compressed.is_empty() => Ok(out),
        _ => Err(Error::InvalidData),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inflate(compressed: &[u8], limit: usize) -> Result<Vec<u8>, Error> {
        match super::inflate(compressed, 0, limit, |_| true)? {
            Inflated::Whole(bytes) => Ok(bytes),
            Inflated::Measured(_) => panic!("it had all the room"),
        }
    }

    #[test]
    fn what_has_no_room_is_measured_and_then_fits() {
        for len in [SMALL, SMALL + 1, 4 * SMALL, 999_999] {
            let compressed = compress(&vec![7; len]).unwrap();
            let within =
                |guess, limit, room| super::inflate(&compressed, guess, limit, |size| size <= room);
            assert_eq!(within(0, len, SMALL), Ok(Inflated::Measured(len)));
            assert_eq!(within(0, len - 1, SMALL), Err(Error::TooLarge { limit: len - 1 }));
            let room = sized::size_for(len + 1);
            assert!(within(len + 1, len, room) == Ok(Inflated::Whole(vec![7; len])));
        }
    }

    #[test]
    fn the_forms_in_the_rfc_inflate_and_a_cut_one_does_not() {
        let forms: [&[u8]; 4] = [
            b"\xf2\x48\xcd\xc9\xc9\x07\x00",
            b"\x00\x05\x00\xfa\xffHello\x00",
            b"\xf3\x48\xcd\xc9\xc9\x07\x00\x00",
            b"\xf2\x48\x05\x00\x00\x00\xff\xff\xca\xc9\xc9\x07\x00",
        ];
        for form in forms {
            assert_eq!(inflate(form, 5).unwrap(), b"Hello");
            assert_eq!(inflate(form, 4), Err(Error::TooLarge { limit: 4 }));
            assert_eq!(inflate(&form[..2], 99), Err(Error::InvalidData));
        }
    }

    #[test]
    fn only_what_shrinks_is_compressed_and_it_comes_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for len in [128, 256, 257, 1024, 65_536, 1 << 20] {
            let text = Vec::from_iter((0..len).map(|_| random.u8(b'a'..b'e')));
            assert!(inflate(&compress(&text).unwrap(), len).unwrap() == text);
            assert_eq!(compress(&Vec::from_iter((0..len).map(|_| random.u8(..)))), None);
        }
    }
}
