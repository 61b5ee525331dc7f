//! [`Buffer`]: the bytes of a message that is arriving, of which each is checked for UTF-8 once.

#![allow(unsafe_code)]

use std::io;
use std::task::{Context, Poll, ready};

use crate::spare_buffers::sized;
use crate::transport::BufferedIo;

/// Bytes are only ever added to it, so what has been checked stays as it was.
#[derive(Default)]
pub(super) struct Buffer {
    bytes: Vec<u8>,
    /// So many at the front are whole characters of UTF-8.
    checked: usize,
}

impl Buffer {
    pub(super) fn new(bytes: Vec<u8>) -> Self {
        Self { bytes, checked: 0 }
    }

    pub(super) fn bytes(&self) -> &Vec<u8> {
        &self.bytes
    }

    /// Gives it room for `size` bytes in all.
    pub(super) fn grow(&mut self, size: usize) {
        sized::grow(&mut self.bytes, size);
    }

    /// Goes on in `larger`.
    pub(super) fn move_into(&mut self, larger: Vec<u8>) {
        sized::move_into(&mut self.bytes, larger);
    }

    pub(super) fn append(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// Appends up to `max` bytes from the stream, and lends them for unmasking. None is its end.
    pub(super) fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        io: &mut BufferedIo,
        max: usize,
    ) -> Poll<io::Result<&mut [u8]>> {
        let start = self.bytes.len();
        ready!(io.poll_read_at_most(cx, &mut self.bytes, max))?;
        Poll::Ready(Ok(&mut self.bytes[start..]))
    }

    /// Whether the bytes so far can be the start of a text.
    pub(super) fn check_text(&mut self) -> bool {
        self.checked += match simdutf8::compat::from_utf8(&self.bytes[self.checked..]) {
            Ok(text) => text.len(),
            // A character may span two parts.
            Err(cut) if cut.error_len().is_none() => cut.valid_up_to(),
            Err(_) => return false,
        };
        true
    }

    /// `None` if it is not UTF-8.
    pub(super) fn into_text(self) -> Option<String> {
        simdutf8::basic::from_utf8(&self.bytes[self.checked..]).ok()?;
        // SAFETY: the bytes before `checked` are whole characters, which no method changes, and the
        // rest has just been checked. Two texts in a row are a text.
        Some(unsafe { String::from_utf8_unchecked(self.into_bytes()) })
    }

    pub(super) fn into_bytes(mut self) -> Vec<u8> {
        sized::trim(&mut self.bytes);
        self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_judged_as_the_standard_library_does_wherever_it_is_cut() {
        let middles: [&[u8]; 7] = [
            b"",
            "é日🦀".as_bytes(),
            b"\xff",
            b"\xc0\x80",
            b"\xed\xa0\x80",
            b"\xf4\x90\x80\x80",
            b"\xf0\x9f\xa6",
        ];
        // Long enough for the vector code, and with the middle at each place in its blocks.
        for (middle, lead) in middles.iter().flat_map(|it| (58..70).map(move |lead| (it, lead))) {
            for tail in ["", &"я".repeat(40)] {
                let whole = [&vec![b'a'; lead], *middle, tail.as_bytes()].concat();
                for cut in 0..=whole.len() {
                    let mut buffer = Buffer::new(whole[..cut].to_vec());
                    let is_bad =
                        str::from_utf8(&whole[..cut]).is_err_and(|it| it.error_len().is_some());
                    assert_eq!(buffer.check_text(), !is_bad, "{whole:?} cut at {cut}");
                    buffer.append(&whole[cut..]);
                    assert_eq!(buffer.into_text(), String::from_utf8(whole.clone()).ok());
                }
            }
        }
    }
}
