//! Reading a field block (RFC 7541 §3, §6).

use super::huffman;
use super::table::{DEFAULT_SIZE, DynamicTable};
use crate::wire::http2::error::{ErrorCode, Fault};

const CUT: Fault = broken("a field block ends inside a field");
const BAD_INDEX: Fault = broken("a field's index is in neither table");

const fn broken(cause: &'static str) -> Fault {
    ErrorCode::COMPRESSION_ERROR.because(cause)
}

pub struct Decoder(DynamicTable);

impl Default for Decoder {
    fn default() -> Self {
        Self(DynamicTable::new(DEFAULT_SIZE))
    }
}

impl Decoder {
    /// One whose table has all its room from the start, and so never allocates.
    pub fn preallocated() -> Self {
        let mut decoder = Self::default();
        decoder.0.reserve();
        decoder
    }

    /// Gives `field` each name and value in `block`, which may be any bytes. Apart from `field`, the
    /// work is linear in the block's size.
    #[inline]
    pub fn decode(
        &mut self,
        mut block: &[u8],
        scratch: &mut Vec<u8>,
        mut field: impl FnMut(&[u8], &[u8]),
    ) -> Result<(), Fault> {
        while let [0x20..0x40, ..] = block {
            match integer(&mut block, 5)? {
                size @ ..=DEFAULT_SIZE => self.0.resize(size),
                _ => return Err(broken("the field table was made larger than allowed")),
            }
        }
        while let Some(&first) = block.first() {
            let (name, value) = match first {
                0x80.. => self.0.get(integer(&mut block, 7)?).ok_or(BAD_INDEX)?,
                0x40.. => self.literal_with_indexing(&mut block, scratch)?,
                0x20.. => return Err(broken("the field table was resized inside a block")),
                _ => self.literal(&mut block, scratch)?,
            };
            field(name, value);
        }
        Ok(())
    }

    fn literal<'a>(
        &'a self,
        block: &mut &[u8],
        scratch: &'a mut Vec<u8>,
    ) -> Result<(&'a [u8], &'a [u8]), Fault> {
        scratch.clear();
        let index = integer(block, 4)?;
        if index == 0 {
            string(block, scratch)?;
        }
        let name_len = scratch.len();
        string(block, scratch)?;
        let (name, value) = scratch.split_at(name_len);
        Ok((if index == 0 { name } else { self.0.get(index).ok_or(BAD_INDEX)?.0 }, value))
    }

    fn literal_with_indexing<'a>(
        &mut self,
        block: &mut &[u8],
        scratch: &'a mut Vec<u8>,
    ) -> Result<(&'a [u8], &'a [u8]), Fault> {
        scratch.clear();
        match integer(block, 6)? {
            0 => string(block, scratch)?,
            // Copied, since the new entry may evict the one that it takes its name from.
            index => scratch.extend_from_slice(self.0.get(index).ok_or(BAD_INDEX)?.0),
        }
        let name_len = scratch.len();
        string(block, scratch)?;
        let (name, value) = scratch.split_at(name_len);
        self.0.insert(name, value);
        Ok((name, value))
    }
}

/// Takes an integer that starts in the low `bits` of the first byte (§5.1).
#[inline(always)]
fn integer(block: &mut &[u8], bits: u32) -> Result<usize, Fault> {
    let mask = (1 << bits) - 1;
    let mut value = usize::from(*block.split_off_first().ok_or(CUT)?) & mask;
    if value < mask {
        return Ok(value);
    }
    for shift in [0, 7, 14, 21] {
        let byte = *block.split_off_first().ok_or(CUT)?;
        value += usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(broken("a number in a field block is too large"))
}

/// Takes a string, and appends it to `out` (§5.2).
fn string(block: &mut &[u8], out: &mut Vec<u8>) -> Result<(), Fault> {
    let is_coded = block.first().is_some_and(|first| first & 0x80 != 0);
    let len = integer(block, 7)?;
    let bytes = block.split_off(..len).ok_or(CUT)?;
    match is_coded {
        true if huffman::decode(bytes, out) => {}
        true => return Err(broken("a field's Huffman code is malformed")),
        false => out.extend_from_slice(bytes),
    }
    Ok(())
}
