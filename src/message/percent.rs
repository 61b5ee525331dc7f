//! Percent-encoding (RFC 3986 §2.1), appending to the caller's buffer.

use std::fmt::{self, Write};

/// The bytes that some part of a URI may hold unescaped.
pub(super) struct SafeBytes([bool; 256]);

/// RFC 3986 §2.3.
pub(super) static UNRESERVED: SafeBytes = SafeBytes::alphanumeric_and(b"-._~");
/// A host name: the unreserved bytes and the sub-delimiters (RFC 3986 §3.2.2).
pub(super) static HOST: SafeBytes = SafeBytes::alphanumeric_and(b"-._~!$&'()*+,;=");
/// A path in which every byte stands for itself (RFC 3986 §3.3).
pub(super) static PATH: SafeBytes = SafeBytes::alphanumeric_and(b"-._~!$&'()*+,;=:@/");
/// A path that the caller has already escaped.
pub(super) static RAW_PATH: SafeBytes = SafeBytes::visible_except(b"?#");
/// A query or a whole target that the caller has already escaped.
pub(super) static RAW_TARGET: SafeBytes = SafeBytes::visible_except(b"#");

impl SafeBytes {
    const fn alphanumeric_and(others: &[u8]) -> Self {
        let mut table = [false; 256];
        let mut byte = 0u8;
        while byte.is_ascii() {
            table[byte as usize] = byte.is_ascii_alphanumeric();
            byte += 1;
        }
        Self(table).with(others, true)
    }

    const fn visible_except(others: &[u8]) -> Self {
        let mut table = [false; 256];
        let mut byte = b'!';
        while byte <= b'~' {
            table[byte as usize] = true;
            byte += 1;
        }
        Self(table).with(others, false)
    }

    const fn with(mut self, mut bytes: &[u8], is_safe: bool) -> Self {
        while let [byte, rest @ ..] = bytes {
            self.0[*byte as usize] = is_safe;
            bytes = rest;
        }
        self
    }

    pub(super) fn contains(&self, byte: u8) -> bool {
        self.0[usize::from(byte)]
    }

    /// Yields `input` with every other byte escaped.
    fn escape(&self, input: &[u8]) -> impl Iterator<Item = u8> {
        input.iter().flat_map(|&byte| {
            let (bytes, len) = if self.contains(byte) { ([byte; 3], 1) } else { (escape(byte), 3) };
            bytes.into_iter().take(len)
        })
    }

    /// Appends `input` with every other byte escaped.
    pub(super) fn encode(&self, out: &mut Vec<u8>, input: &[u8]) {
        if input.iter().all(|&byte| self.contains(byte)) {
            out.extend_from_slice(input);
        } else {
            out.extend(self.escape(input));
        }
    }

    /// Writes `input` with every other byte escaped.
    pub(super) fn write(&self, out: &mut impl Write, input: &[u8]) -> fmt::Result {
        self.escape(input).try_for_each(|byte| out.write_char(char::from(byte)))
    }
}

pub(super) fn escape(byte: u8) -> [u8; 3] {
    let digit = |nibble: u8| b"0123456789ABCDEF"[usize::from(nibble)];
    [b'%', digit(byte >> 4), digit(byte & 15)]
}

/// Appends `input` as a form value: a space is `+`, and only unreserved bytes stay.
pub(super) fn encode_form(out: &mut Vec<u8>, input: &[u8]) {
    for &byte in input {
        match byte {
            b' ' => out.push(b'+'),
            _ if UNRESERVED.contains(byte) => out.push(byte),
            _ => out.extend_from_slice(&escape(byte)),
        }
    }
}

/// Writes what [`encode_form`] appends.
pub(super) fn write_form(out: &mut impl Write, input: &[u8]) -> fmt::Result {
    input.iter().try_for_each(|&byte| match byte {
        b' ' => out.write_char('+'),
        _ => UNRESERVED.write(out, &[byte]),
    })
}

/// Appends `input` with its escapes decoded. A `%` that starts no escape stays, as in browsers.
pub(super) fn decode(out: &mut Vec<u8>, input: &[u8]) {
    decode_with(out, input, b'+');
}

/// Like [`decode`], and a `+` is a space.
pub(super) fn decode_form(out: &mut Vec<u8>, input: &[u8]) {
    decode_with(out, input, b' ');
}

fn decode_with(out: &mut Vec<u8>, mut input: &[u8], plus: u8) {
    out.reserve(input.len());
    while let Some(at) = input.iter().position(|&byte| matches!(byte, b'%' | b'+')) {
        out.extend_from_slice(&input[..at]);
        let (byte, len) = match input[at..] {
            [b'+', ..] => (plus, 1),
            [_, high, low, ..] => unhex(high, low).map_or((b'%', 1), |byte| (byte, 3)),
            _ => (b'%', 1),
        };
        out.push(byte);
        input = &input[at + len..];
    }
    out.extend_from_slice(input);
}

/// The byte that two hexadecimal digits spell.
pub(super) fn unhex(high: u8, low: u8) -> Option<u8> {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    u8::try_from(digit(high)? << 4 | digit(low)?).ok()
}
