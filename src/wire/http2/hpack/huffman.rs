//! The Huffman code for strings (RFC 7541 §5.2).
//!
//! The code is canonical: codes are dealt out by length, and within a length by symbol. So the
//! lengths define it, and every table here is worked out from them while compiling.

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
    symbols: [u8; 2],
    count: u8,
    bits: u8,
}

static STEPS: [Step; 1 << LOOKAHEAD] = {
    let mut steps = [Step { symbols: [0; 2], count: 0, bits: 0 }; 1 << LOOKAHEAD];
    let mut index = 0;
    while index < steps.len() {
        let step = &mut steps[index];
        let bits = (index as u64) << (64 - LOOKAHEAD);
        while step.count < 2
            && let Some((symbol, len)) =
                first_symbol(bits << step.bits, LOOKAHEAD - step.bits as u32)
        {
            step.symbols[step.count as usize] = symbol as u8;
            step.count += 1;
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
pub(super) fn decode(mut input: &[u8], out: &mut Vec<u8>) -> bool {
    let mut len = out.len();
    // No code has fewer than five bits, and a step always stores two bytes.
    out.resize(len + input.len() * 8 / 5 + 2, 0);
    let mut bits = 0_u64;
    let mut available = 0;
    let is_valid = loop {
        if available <= 32 {
            if let Some((word, rest)) = input.split_first_chunk() {
                bits |= u64::from(u32::from_be_bytes(*word)) << (32 - available);
                available += 32;
                input = rest;
            } else {
                for &byte in std::mem::take(&mut input) {
                    bits |= u64::from(byte) << (56 - available);
                    available += 8;
                }
            }
        }
        let step = STEPS[(bits >> (64 - LOOKAHEAD)) as usize];
        let used = if step.count > 0 && u32::from(step.bits) <= available {
            out[len..len + 2].copy_from_slice(&step.symbols);
            len += usize::from(step.count);
            step.bits.into()
        } else if let Some((symbol, used)) = first_symbol(bits, available) {
            let Ok(byte) = u8::try_from(symbol) else { break false };
            out[len] = byte;
            len += 1;
            used
        } else {
            break available < 8 && bits.leading_ones() == available;
        };
        bits <<= used;
        available -= used;
    };
    out.truncate(len);
    is_valid
}

pub(super) fn encoded_len(bytes: impl Iterator<Item = u8>) -> usize {
    bytes.map(|byte| usize::from(LENGTHS[usize::from(byte)])).sum::<usize>().div_ceil(8)
}

pub(super) fn encode(bytes: impl Iterator<Item = u8>, out: &mut Vec<u8>) {
    let mut bits = 0_u64;
    let mut pending = 0;
    for symbol in bytes.map(usize::from) {
        bits = bits << LENGTHS[symbol] | u64::from(CODE.of_symbol[symbol]);
        pending += u32::from(LENGTHS[symbol]);
        if pending >= 32 {
            pending -= 32;
            out.extend_from_slice(&((bits >> pending) as u32).to_be_bytes());
        }
    }
    let padded = (bits << (32 - pending)) as u32 | u32::MAX >> pending;
    out.extend_from_slice(&padded.to_be_bytes()[..pending.div_ceil(8) as usize]);
}
