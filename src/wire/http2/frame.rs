//! Reading and writing single frames (RFC 9113 §4, §6).

use super::error::{ErrorCode, Fault, violation};
use crate::wire::short::append;

/// What a client sends first (§3.4).
pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
pub const HEADER_LEN: usize = 9;
/// The largest payload that every endpoint takes. This one neither asks for nor sends more.
pub const MAX_PAYLOAD: usize = 16 * 1024;
/// The largest stream id, and the largest window.
pub const MAX_31_BITS: u32 = u32::MAX >> 1;
/// Every window, until a setting or an update changes it (§6.9.2).
pub const DEFAULT_WINDOW: u32 = 65_535;

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
const PRIORITY: u8 = 2;
const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
const PUSH_PROMISE: u8 = 5;
pub const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const CONTINUATION: u8 = 9;

pub const END_STREAM: u8 = 0x1;
pub const ACK: u8 = 0x1;
const END_HEADERS: u8 = 0x4;
const PADDED: u8 = 0x8;
const HAS_PRIORITY: u8 = 0x20;

/// A frame that is sound in itself, without its padding.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Frame<'a> {
    /// `size` is what it takes of the windows.
    Data {
        id: u32,
        data: &'a [u8],
        size: u32,
        ends_stream: bool,
    },
    Headers {
        id: u32,
        fragment: &'a [u8],
        ends_stream: bool,
        ends_block: bool,
    },
    Continuation {
        id: u32,
        fragment: &'a [u8],
        ends_block: bool,
    },
    Reset {
        id: u32,
        code: ErrorCode,
    },
    Settings(&'a [[u8; 6]]),
    Ping(&'a [u8; 8]),
    PingAck(&'a [u8; 8]),
    GoAway {
        last_id: u32,
        code: ErrorCode,
    },
    /// For the connection if `id` is zero.
    WindowUpdate {
        id: u32,
        increment: u32,
    },
    /// A priority, an acknowledgement of settings, or a type that this does not know.
    Ignored,
}

const BAD_SIZE: Fault = ErrorCode::FRAME_SIZE_ERROR.because("a frame has the wrong size");

/// The frame at the front of `input` and its length, once all of it is there.
#[inline(always)]
pub fn parse(input: &[u8]) -> Result<Option<(Frame<'_>, usize)>, Fault> {
    let Some((&[l2, l1, l0, kind, flags, id @ ..], rest)) = input.split_first_chunk::<HEADER_LEN>()
    else {
        return Ok(None);
    };
    let size = u32::from_be_bytes([0, l2, l1, l0]);
    let id = without_top_bit(id);
    if size as usize > MAX_PAYLOAD {
        return Err(ErrorCode::FRAME_SIZE_ERROR.because("a frame is larger than 16384 bytes"));
    }
    let Some(payload) = rest.get(..size as usize) else { return Ok(None) };
    let ends_stream = flags & END_STREAM != 0;
    let ends_block = flags & END_HEADERS != 0;
    let frame = match (kind, id) {
        (DATA, 1..) => Frame::Data { id, data: unpadded(payload, flags)?, size, ends_stream },
        (HEADERS, 1..) => {
            let mut fragment = unpadded(payload, flags)?;
            if flags & HAS_PRIORITY != 0 {
                fragment = after_priority(fragment, id)?;
            }
            Frame::Headers { id, fragment, ends_stream, ends_block }
        }
        (CONTINUATION, 1..) => Frame::Continuation { id, fragment: payload, ends_block },
        _ => parse_control(kind, flags, id, payload)?,
    };
    Ok(Some((frame, HEADER_LEN + payload.len())))
}

fn parse_control(kind: u8, flags: u8, id: u32, payload: &[u8]) -> Result<Frame<'_>, Fault> {
    let word = || <[u8; 4]>::try_from(payload).or(Err(BAD_SIZE));
    let is_ack = flags & ACK != 0;
    Ok(match (kind, id) {
        (WINDOW_UPDATE, _) => Frame::WindowUpdate { id, increment: without_top_bit(word()?) },
        (RST_STREAM, 1..) => Frame::Reset { id, code: ErrorCode(u32::from_be_bytes(word()?)) },
        (PRIORITY, 1..) if after_priority(payload, id)?.is_empty() => Frame::Ignored,
        (PRIORITY, 1..) => return Err(BAD_SIZE),
        (SETTINGS, 0) => match payload.as_chunks() {
            ([], []) if is_ack => Frame::Ignored,
            (settings, []) if !is_ack => Frame::Settings(settings),
            _ => return Err(BAD_SIZE),
        },
        (PING, 0) if is_ack => Frame::PingAck(payload.try_into().or(Err(BAD_SIZE))?),
        (PING, 0) => Frame::Ping(payload.try_into().or(Err(BAD_SIZE))?),
        (GOAWAY, 0) => {
            let ([last_id, code, ..], _) = payload.as_chunks() else { return Err(BAD_SIZE) };
            let code = ErrorCode(u32::from_be_bytes(*code));
            Frame::GoAway { last_id: without_top_bit(*last_id), code }
        }
        (PUSH_PROMISE, _) => return Err(violation("got a push, which was never enabled")),
        (..=CONTINUATION, _) => return Err(violation("a frame is on the wrong kind of stream")),
        _ => Frame::Ignored,
    })
}

#[inline(always)]
fn without_top_bit(word: [u8; 4]) -> u32 {
    u32::from_be_bytes(word) & MAX_31_BITS
}

#[inline(always)]
fn unpadded(payload: &[u8], flags: u8) -> Result<&[u8], Fault> {
    if flags & PADDED == 0 {
        return Ok(payload);
    }
    let (&padding, rest) = payload.split_first().ok_or(BAD_SIZE)?;
    let len = rest.len().checked_sub(padding.into());
    Ok(&rest[..len.ok_or(violation("padding is longer than its frame"))?])
}

/// Priorities are not acted on (§5.3.2), but one that is absurd is still refused.
fn after_priority(payload: &[u8], id: u32) -> Result<&[u8], Fault> {
    let (&[parent @ .., _weight], rest) = payload.split_first_chunk::<5>().ok_or(BAD_SIZE)?;
    if without_top_bit(parent) == id {
        Err(violation("a stream depends on itself"))
    } else {
        Ok(rest)
    }
}

#[inline(always)]
pub fn header(len: usize, kind: u8, flags: u8, id: u32) -> [u8; HEADER_LEN] {
    let [_, l2, l1, l0] = (len as u32).to_be_bytes();
    let [i3, i2, i1, i0] = id.to_be_bytes();
    [l2, l1, l0, kind, flags, i3, i2, i1, i0]
}

#[inline(always)]
pub fn write(out: &mut Vec<u8>, kind: u8, flags: u8, id: u32, payload: &[u8]) {
    append(out, [&header(payload.len(), kind, flags, id), payload]);
}

/// Frames the field block that `encode` appends.
#[inline(always)]
pub fn write_block(
    out: &mut Vec<u8>,
    id: u32,
    ends_stream: bool,
    encode: impl FnOnce(&mut Vec<u8>),
) {
    let start = out.len();
    let flags = if ends_stream { END_STREAM } else { 0 };
    out.extend_from_slice(&[0; HEADER_LEN]);
    encode(out);
    match out.len() - start - HEADER_LEN {
        len @ ..=MAX_PAYLOAD => {
            out[start..][..HEADER_LEN].copy_from_slice(&header(
                len,
                HEADERS,
                flags | END_HEADERS,
                id,
            ));
        }
        _ => split_block(out, start, id, flags),
    }
}

#[cold]
fn split_block(out: &mut Vec<u8>, start: usize, id: u32, flags: u8) {
    let block = out.split_off(start + HEADER_LEN);
    out.truncate(start);
    let mut fragments = block.chunks(MAX_PAYLOAD);
    let mut next = (HEADERS, flags);
    while let Some(fragment) = fragments.next() {
        let (kind, flags) = std::mem::replace(&mut next, (CONTINUATION, 0));
        write(
            out,
            kind,
            if fragments.len() == 0 { flags | END_HEADERS } else { flags },
            id,
            fragment,
        );
    }
}

pub fn write_reset(out: &mut Vec<u8>, id: u32, code: ErrorCode) {
    write(out, RST_STREAM, 0, id, &code.0.to_be_bytes());
}

pub fn write_window_update(out: &mut Vec<u8>, id: u32, increment: u32) {
    write(out, WINDOW_UPDATE, 0, id, &increment.to_be_bytes());
}

pub fn write_go_away(out: &mut Vec<u8>, last_id: u32, Fault { code, cause }: Fault) {
    let header = header(8 + cause.len(), GOAWAY, 0, 0);
    append(out, [&header, &last_id.to_be_bytes(), &code.0.to_be_bytes(), cause.as_bytes()]);
}

pub fn write_settings(out: &mut Vec<u8>, settings: &[(u16, u32)]) {
    out.extend_from_slice(&header(6 * settings.len(), SETTINGS, 0, 0));
    for (name, value) in settings {
        append(out, [&name.to_be_bytes(), &value.to_be_bytes()]);
    }
}
