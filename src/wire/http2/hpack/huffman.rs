//! The Huffman code for strings (RFC 7541 §5.2).
//!
//! The code is canonical: codes are dealt out by length, and within a length by symbol. So the
//! lengths define it, and every table here is worked out from them while compiling.

use crate::wire::rarely;

/// The length in bits of each byte's code, and last that of the end mark (Appendix B).
#[rustfmt::skip]
const LENGTHS: [u8; 257] = [
    13, 23, 28, 28, 28, 28, 28, 28, 28, 24, 30, 28, 28, 30, 28, 28, 28, 28, 28, 28, 28, 28, 30, 28,
    28, 28, 28, 28, 28, 28, 28, 28,  6, 10, 10, 12, 13,  6,  8, 11, 10, 10,  8, 11,  8,  6,  6,  6,
     5,  5,  5,  6,  6,  6,  6,  6,  6,  6,  7,  8, 15,  6, 12, 10, 13,  6,  7,  7,  7,  7,  7,  7,
     7,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,  8,  7,  8, 13, 19, 13, 14,  6,
    15,  5,  6,  5,  6,  5,  6,  6,  6,  5,  7,  7,  6,  6,  6,  5,  6,  7,  6,  5,  5,  6,  7,  7,
     7,  7,  7, 15, 11, 14, 13, 28, 20, 22, 20, 20, 22, 22, 22, 23, 22, 23, 23, 23, 23, 23, 24, 23,
    24, 24, 22, 23, 24, 23, 23, 23, 23, 21, 22, 23, 22, 23, 23, 24, 22, 21, 20, 22, 22, 23, 23, 21,
    23, 22, 22, 24, 21, 22, 23, 23, 21, 21, 22, 21, 23, 22, 23, 23, 20, 22, 22, 22, 23, 22, 22, 23,
    26, 26, 20, 19, 22, 23, 22, 25, 26, 26, 26, 27, 27, 26, 24, 25, 19, 21, 26, 27, 27, 26, 27, 24,
    21, 21, 26, 26, 28, 27, 27, 27, 20, 24, 20, 21, 22, 21, 21, 23, 22, 22, 25, 25, 24, 24, 26, 23,
    26, 27, 26, 26, 27, 27, 27, 27, 27, 28, 27, 27, 27, 27, 27, 26, 30,
];
const MAX_LENGTH: usize = 30;
/// How many bits one look-up decodes. Two of the usual characters fit.
const LOOKAHEAD: u32 = 12;

struct Code {
    of_symbol: [u32; 257],
    /// The symbols, in the order of their codes.
    symbols: [u16; 257],
    /// For each length: its first code, where that is in `symbols`, and how many there are.
    runs: [(u32, u16, u16); MAX_LENGTH + 1],
}

static CODE: Code = {
    let mut code =
        Code { of_symbol: [0; 257], symbols: [0; 257], runs: [(0, 0, 0); MAX_LENGTH + 1] };
    let mut next = 0;
    let mut dealt = 0;
    let mut len = 1;
    while len <= MAX_LENGTH {
        next <<= 1;
        code.runs[len] = (next, dealt as u16, 0);
        let mut symbol = 0;
        while symbol < LENGTHS.len() {
            if LENGTHS[symbol] as usize == len {
                code.of_symbol[symbol] = next;
                code.symbols[dealt] = symbol as u16;
                next += 1;
                dealt += 1;
                code.runs[len].2 += 1;
            }
            symbol += 1;
        }
        len += 1;
    }
    code
};

/// The symbols that start a run of [`LOOKAHEAD`] bits. There are none if the first is longer.
#[derive(Clone, Copy)]
struct Step {
    /// The first is in the low byte.
    symbols: u16,
    /// The bits that they take, decoded and coded.
    width: u8,
    bits: u8,
}

static STEPS: [Step; 1 << LOOKAHEAD] = {
    let mut steps = [Step { symbols: 0, width: 0, bits: 0 }; 1 << LOOKAHEAD];
    let mut index = 0;
    while index < steps.len() {
        let step = &mut steps[index];
        let bits = (index as u64) << (64 - LOOKAHEAD);
        while step.width < 16
            && let Some((symbol, len)) =
                first_symbol(bits << step.bits, LOOKAHEAD - step.bits as u32)
        {
            step.symbols |= symbol << step.width;
            step.width += 8;
            step.bits += len as u8;
        }
        index += 1;
    }
    steps
};

/// The symbol whose code starts the top `available` bits, and the length of that.
const fn first_symbol(bits: u64, available: u32) -> Option<(u16, u32)> {
    let mut len = 5;
    while len <= available && len as usize <= MAX_LENGTH {
        let (first, start, count) = CODE.runs[len as usize];
        let offset = ((bits >> (64 - len)) as u32).wrapping_sub(first);
        if offset < count as u32 {
            return Some((CODE.symbols[start as usize + offset as usize], len));
        }
        len += 1;
    }
    None
}

/// Appends the bytes that `input` stands for. False if it holds the end mark, or its padding is
/// anything but up to seven ones.
#[inline]
pub(super) fn decode(input: &[u8], out: &mut Vec<u8>) -> bool {
    let tail = match input.last_chunk() {
        Some(last) => u64::from_be_bytes(*last),
        None => input.iter().fold(0, |tail, &byte| tail << 8 | u64::from(byte)),
    };
    let end = input.len() * 8;
    let mut at = 0;
    while at < end {
        // At least 57 bits. Those past the end are ones, so good padding reads as the end mark, and any
        // other as a symbol that ends too late.
        let mut bits = match input[at / 8..].first_chunk() {
            Some(word) => u64::from_be_bytes(*word) << (at % 8),
            None => !(!tail << (64 - (end - at))),
        };
        if bits == u64::MAX {
            return end - at < 8;
        }
        let mut symbols = 0_u64;
        let mut width = 0;
        // A step that meets a long code does nothing, and so do those after it.
        for _ in 0..4 {
            let step = STEPS[(bits >> (64 - LOOKAHEAD)) as usize];
            symbols |= u64::from(step.symbols) << width;
            width += usize::from(step.width);
            bits <<= step.bits;
            at += usize::from(step.bits);
        }
        if width == 0 {
            rarely();
            let Some((symbol @ ..256, len)) = first_symbol(bits, 57) else { return false };
            symbols = symbol.into();
            width = 8;
            at += len as usize;
        }
        append_part(out, symbols.to_le_bytes(), width / 8);
    }
    at == end
}

/// Appends the first `len` of `bytes`. Copying them all takes one store, and no call.
#[inline(always)]
fn append_part(out: &mut Vec<u8>, bytes: [u8; 8], len: usize) {
    let end = out.len() + len;
    out.extend_from_slice(&bytes);
    out.truncate(end);
}

/// What becomes of the capitals in a string that is encoded.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Case {
    Kept,
    Lower,
}

/// For each [`Case`], each byte's code and the length of that.
static CODES: [[(u32, u32); 256]; 2] = {
    let mut codes = [[(0, 0); 256]; 2];
    let mut byte = 0;
    while byte < 256 {
        let lower = (byte as u8).to_ascii_lowercase() as usize;
        codes[Case::Kept as usize][byte] = (CODE.of_symbol[byte], LENGTHS[byte] as u32);
        codes[Case::Lower as usize][byte] = (CODE.of_symbol[lower], LENGTHS[lower] as u32);
        byte += 1;
    }
    codes
};

#[inline]
pub(super) fn encoded_len(bytes: &[u8], case: Case) -> usize {
    let codes = &CODES[case as usize];
    bytes.iter().map(|&byte| codes[usize::from(byte)].1 as usize).sum::<usize>().div_ceil(8)
}

#[inline]
pub(super) fn encode(bytes: &[u8], case: Case, out: &mut Vec<u8>) {
    let codes = &CODES[case as usize];
    // The low `pending` bits have yet to be written.
    let mut bits = 0_u64;
    let mut pending = 0;
    for &byte in bytes {
        let (code, len) = codes[usize::from(byte)];
        if pending + len > 63 {
            append_part(out, (bits << (64 - pending)).to_be_bytes(), pending as usize / 8);
            pending %= 8;
        }
        bits = bits << len | u64::from(code);
        pending += len;
    }
    let padded = !(!bits).unbounded_shl(64 - pending);
    append_part(out, padded.to_be_bytes(), pending.div_ceil(8) as usize);
}
