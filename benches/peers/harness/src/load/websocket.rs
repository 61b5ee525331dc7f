//! The load's side of a WebSocket: a handshake, and then one text frame again and again.

use memchr::memmem;

use crate::Result;

/// The answer to the key that is sent.
const ACCEPT: &str = "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=";
const MASK: [u8; 4] = *b"race";

/// `text`, of under 126 bytes, in `count` frames as the client sends them, and as each has to come back.
pub fn frames(text: &[u8], count: usize) -> [Vec<u8>; 2] {
    let masked = Vec::from_iter(text.iter().zip(MASK.iter().cycle()).map(|(byte, key)| byte ^ key));
    let len = text.len() as u8;
    [
        [&[0x81, 0x80 | len], &MASK[..], &masked].concat().repeat(count),
        [&[0x81, len], text].concat(),
    ]
}

pub enum Session {
    /// With what has come of the 101.
    Opening(Vec<u8>),
    /// With how much has come of the next frame.
    Open(usize),
}

impl Session {
    /// Checks the next bytes, and counts the handshake or the copies of `frame` that end in them.
    pub fn check(&mut self, input: &[u8], frame: &[u8]) -> Result<usize> {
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
                *self = Self::Open(0);
                Ok(1)
            }
            Self::Open(at) => {
                if !input.iter().eq(frame.iter().cycle().skip(*at).take(input.len())) {
                    return Err(
                        format!("wrong frame: {:.200}", input.escape_ascii().to_string()).into()
                    );
                }
                let end = *at + input.len();
                *at = end % frame.len();
                Ok(end / frame.len())
            }
        }
    }
}
