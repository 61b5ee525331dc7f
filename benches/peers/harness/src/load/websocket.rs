//! The load's side of a WebSocket: a handshake, and then one text again and again.

use memchr::memmem;

use crate::Result;

/// The answer to the key that is sent.
const ACCEPT: &str = "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=";
const MASK: [u8; 4] = *b"race";

const FINAL: u8 = 0x80;
const CONTINUATION: u8 = 0;
const TEXT: u8 = 1;

/// `text` in `count` frames as the client sends them.
pub fn frames(text: &[u8], count: usize) -> Vec<u8> {
    let masked = Vec::from_iter(text.iter().zip(MASK.iter().cycle()).map(|(byte, key)| byte ^ key));
    let len = (text.len() as u64).to_be_bytes();
    let (short, long) = match text.len() {
        ..126 => (len[7], &[][..]),
        126..65_536 => (126, &len[6..]),
        _ => (127, &len[..]),
    };
    [&[FINAL | TEXT, 0x80 | short], long, &MASK, &masked].concat().repeat(count)
}

pub enum Session {
    /// With what has come of the 101.
    Opening(Vec<u8>),
    Open(Message),
}

impl Session {
    /// Checks the next bytes, and counts the handshake or the copies of `text` that end in them.
    pub fn check(&mut self, input: &[u8], text: &[u8]) -> Result<usize> {
        match self {
            Self::Opening(head) => {
                head.extend_from_slice(input);
                if !head.ends_with(b"\r\n\r\n") {
                    return Ok(0);
                } else if !head.starts_with(b"HTTP/1.1 101")
                    || memmem::find(head, ACCEPT.as_bytes()).is_none()
                {
                    return Err(format!("wrong handshake: {}", head.escape_ascii()).into());
                }
                *self = Self::Open(Message::default());
                Ok(1)
            }
            Self::Open(message) => message.check(input, text),
        }
    }
}

/// How far the next message has come. A server may cut it into frames as it likes.
#[derive(Default)]
pub struct Message {
    /// What has come of the current frame's header.
    header: Vec<u8>,
    /// Where in the text that frame starts, and how much of the text has come.
    frame_start: usize,
    at: usize,
}

impl Message {
    fn check(&mut self, mut input: &[u8], text: &[u8]) -> Result<usize> {
        let mut messages = 0;
        loop {
            let len = match self.header[..] {
                [_, len @ ..126] => len.into(),
                [_, 126, a, b] => u16::from_be_bytes([a, b]).into(),
                [_, 127, 0, 0, 0, 0, a, b, c, d] => u32::from_be_bytes([a, b, c, d]) as usize,
                _ if self.header.len() == 10 => return Err("wrong frame".into()),
                _ => {
                    let Some(&byte) = input.split_off_first() else { return Ok(messages) };
                    self.header.push(byte);
                    continue;
                }
            };
            let end = self.frame_start + len;
            let opcode = if self.frame_start == 0 { TEXT } else { CONTINUATION };
            let is_final = self.header[0] & FINAL != 0;
            if self.header[0] & !FINAL != opcode || (is_final && end != text.len()) {
                return Err(format!("wrong frame: {:?}", self.header).into());
            }
            let (payload, rest) = input.split_at(input.len().min(end - self.at));
            if !text[self.at..].starts_with(payload) {
                return Err("wrong text".into());
            }
            input = rest;
            self.at += payload.len();
            if self.at < end {
                return Ok(messages);
            }
            if is_final {
                messages += 1;
                self.at = 0;
            }
            self.frame_start = self.at;
            self.header.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(reads: [&[u8]; 2]) -> Result<usize> {
        let mut message = Message::default();
        reads.iter().map(|read| message.check(read, b"zero")).sum()
    }

    #[test]
    fn good_messages_are_counted_however_they_are_cut() {
        let wire = b"\x81\x04zero\x01\x01z\x80\x7e\0\x03ero\x01\x7f\0\0\0\0\0\0\0\x04zero\x80\0";
        for cut in 0..=wire.len() {
            assert_eq!(count(wire.split_at(cut).into()).unwrap(), 3, "cut at {cut}");
        }
    }

    #[test]
    fn a_bad_message_is_caught() {
        for wire in [&b"\x81\x04hero"[..], b"\x81\x03zer", b"\x82\x04zero", b"\x01\x01z\x81\x03ero"]
        {
            assert!(count([wire, b""]).is_err(), "{wire:?}");
        }
    }
}
