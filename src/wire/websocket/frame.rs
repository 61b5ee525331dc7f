//! A frame's header, and masking (RFC 6455 §5.2, §5.3).

/// The longest payload of a ping, a pong or a close.
pub const MAX_CONTROL_LEN: usize = 125;

const FIN: u8 = 0x80;
/// RSV1, as permessage-deflate uses it (RFC 7692 §6).
const COMPRESSED: u8 = 0x40;
const RESERVED: u8 = 0x30;
const MASKED: u8 = 0x80;

/// Which end of a connection this is. Only a client masks its frames.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Role {
    Server,
    Client,
}

/// What a frame is.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Opcode {
    Continuation = 0,
    Text = 1,
    Binary = 2,
    Close = 8,
    Ping = 9,
    Pong = 10,
}

pub(super) struct Header {
    pub(super) opcode: Opcode,
    pub(super) is_final: bool,
    pub(super) is_compressed: bool,
    pub(super) mask: Option<[u8; 4]>,
    pub(super) payload_len: u64,
    /// Its own length.
    pub(super) len: usize,
}

impl Header {
    /// The header at the front of `input`, once that is whole. An error says what is wrong.
    #[inline]
    pub(super) fn parse(input: &[u8]) -> Result<Option<Self>, &'static str> {
        let Some((&[first, second], rest)) = input.split_first_chunk() else { return Ok(None) };
        let opcode = match first & (RESERVED | 0x0f) {
            0 => Opcode::Continuation,
            1 => Opcode::Text,
            2 => Opcode::Binary,
            8 => Opcode::Close,
            9 => Opcode::Ping,
            10 => Opcode::Pong,
            _ => return Err("a frame has a reserved bit or opcode"),
        };
        // A length in more bytes than it needs has only one reading, so it is let through.
        let length = match second & !MASKED {
            126 => {
                rest.split_first_chunk().map(|(it, rest)| (u16::from_be_bytes(*it).into(), rest))
            }
            127 => rest.split_first_chunk().map(|(it, rest)| (u64::from_be_bytes(*it), rest)),
            len => Some((len.into(), rest)),
        };
        let Some((payload_len, rest)) = length else { return Ok(None) };
        let (mask, rest) = match rest.split_first_chunk() {
            _ if second & MASKED == 0 => (None, rest),
            Some((mask, rest)) => (Some(*mask), rest),
            None => return Ok(None),
        };
        let is_final = first & FIN != 0;
        let is_compressed = first & COMPRESSED != 0;
        let len = input.len() - rest.len();
        Ok(Some(Self { opcode, is_final, is_compressed, mask, payload_len, len }))
    }
}

/// Appends the header of a final frame with `len` bytes of payload.
#[inline]
pub fn write_header(
    out: &mut Vec<u8>,
    opcode: Opcode,
    is_compressed: bool,
    len: usize,
    mask: Option<[u8; 4]>,
) {
    let first = FIN | opcode as u8 | if is_compressed { COMPRESSED } else { 0 };
    let masked = if mask.is_some() { MASKED } else { 0 };
    match len {
        ..126 => out.extend_from_slice(&[first, masked | len as u8]),
        126..=0xffff => out.extend_from_slice(&[first, masked | 126, (len >> 8) as u8, len as u8]),
        _ => out.extend([first, masked | 127].into_iter().chain((len as u64).to_be_bytes())),
    }
    out.extend(mask.into_iter().flatten());
}

/// Like [`write_header`], for a frame that another of its message follows.
pub fn write_fragment_header(
    out: &mut Vec<u8>,
    opcode: Opcode,
    is_compressed: bool,
    len: usize,
    mask: Option<[u8; 4]>,
) {
    let start = out.len();
    write_header(out, opcode, is_compressed, len, mask);
    out[start] &= !FIN;
}

/// Masks or unmasks `bytes`, and returns the mask for those that follow. The compiler vectorises it.
#[inline]
pub fn apply_mask(bytes: &mut [u8], mut mask: [u8; 4]) -> [u8; 4] {
    let (words, rest) = bytes.as_chunks_mut();
    for word in words {
        *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(mask)).to_ne_bytes();
    }
    rest.iter_mut().zip(mask).for_each(|(byte, key)| *byte ^= key);
    mask.rotate_left(rest.len());
    mask
}

/// Whether `code` may be sent in a close frame (RFC 6455 §7.4, and IANA's registry).
pub fn is_close_code(code: u16) -> bool {
    matches!(code, 1000..=1003 | 1007..=1014 | 3000..=4999)
}
