//! The encoder: heads and chunk frames, appended to the caller's buffer.
//!
//! The server, the client and `to_bytes` all write by these rules. Those for one kind of message
//! are in [`request`] and [`response`]. No bytes are validated here: messages refuse bad ones when
//! they are set.

mod request;
mod response;

pub use self::request::{
    Target, announced_framing, expects_body, host, request_framing, request_line, stream_framing,
};
pub use self::response::{
    DateLine, MethodKind, Persistence, ResponseFraming, connection_line, start_response,
};
use super::Framing;
use crate::wire::short::append;
pub use crate::wire::syntax::CRLF;

/// The chunk that ends a chunked body. Trailers and an empty line follow it.
pub const LAST_CHUNK: &[u8; 3] = b"0\r\n";

/// Appends one field line.
#[inline(always)]
pub fn field(out: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    append(out, [name, b": ", value, CRLF]);
}

/// Announces the trailers called `names`, if `framing` can carry them (RFC 9110 §6.6.2).
pub fn announce_trailers<'a>(
    out: &mut Vec<u8>,
    framing: Framing,
    names: impl Iterator<Item = &'a str>,
) {
    if framing == Framing::Chunked {
        names.for_each(|name| field(out, b"Trailer", name.as_bytes()));
    }
}

/// Appends the field lines in `lines`, the field that announces `framing` if it has one
/// (RFC 9112 §6), and the empty line.
#[inline(always)]
pub fn end_head(out: &mut Vec<u8>, lines: &[u8], framing: Framing) {
    match framing {
        Framing::Length(len) => append_with_length(out, [b"", b"", lines], len, b""),
        Framing::Chunked => append(out, [lines, b"Transfer-Encoding: chunked\r\n\r\n"]),
        Framing::None | Framing::UntilClose => append(out, [lines, CRLF]),
    }
}

/// Appends three pieces, a `Content-Length` of `len`, the empty line and `body`.
///
/// Most lengths have a few digits, and pieces of a fixed size are copied without a call.
#[inline(always)]
fn append_with_length(out: &mut Vec<u8>, [a, b, c]: [&[u8]; 3], len: u64, body: &[u8]) {
    const NAME: &[u8] = b"Content-Length: ";
    const END: &[u8] = b"\r\n\r\n";
    let digit = |place: u64| b'0' + (len / place % 10) as u8;
    match len {
        0..10 => append(out, [a, b, c, NAME, &[digit(1)], END, body]),
        10..100 => append(out, [a, b, c, NAME, &[digit(10), digit(1)], END, body]),
        _ => append(out, [a, b, c, NAME, itoa::Buffer::new().format(len).as_bytes(), END, body]),
    }
}

/// Appends a whole `200 OK` with the field lines in `lines`, at one check of the capacity.
#[inline(always)]
pub fn whole_ok(out: &mut Vec<u8>, date: &DateLine, lines: &[u8], body: &[u8]) {
    append_with_length(out, [response::OK, date, lines], body.len() as u64, body);
}

/// Appends the line that opens a chunk of `len` bytes (RFC 9112 §7.1).
pub fn chunk_size(out: &mut Vec<u8>, len: usize) {
    let digits = len.checked_ilog2().unwrap_or(0) / 4 + 1;
    for digit in (0..digits).rev() {
        out.push(b"0123456789abcdef"[(len >> (digit * 4)) & 0xf]);
    }
    out.extend_from_slice(CRLF);
}

#[cfg(test)]
mod tests {
    use super::*;

    pub(super) fn encoded(write: impl FnOnce(&mut Vec<u8>)) -> String {
        let mut out = Vec::new();
        write(&mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn lengths_are_decimal() {
        for len in (0..1100).chain([u64::MAX]) {
            let line = encoded(|out| end_head(out, b"A: 1\r\n", Framing::Length(len)));
            assert_eq!(line, format!("A: 1\r\nContent-Length: {len}\r\n\r\n"));
        }
    }

    #[test]
    fn chunk_sizes_are_hexadecimal() {
        for len in [0, 1, 15, 16, 255, 256, 0xabcdef, usize::MAX] {
            assert_eq!(encoded(|out| chunk_size(out, len)), format!("{len:x}\r\n"));
        }
    }
}
