//! Learning that a client has read its responses, which TCP does not say.
//!
//! A client gives credit for as long as it reads, and that fails once the server has closed, though
//! all of the response has reached its kernel. So a ping goes ahead of the last frame of a long
//! response, and a close waits for the answer. Behind that frame, a client that stops reading with
//! the end of its response would never see it.

use super::frame;

/// A client reads this much at once, or needs only one window update for it.
const MAX_UNASKED: usize = 64 * 1024;

#[derive(Default)]
pub(super) struct Receipts {
    /// The bytes of bodies that have been sent since the last ping.
    unasked: usize,
    /// The number of the last ping.
    number: u32,
    is_awaited: bool,
}

impl Receipts {
    #[inline]
    pub(super) fn count_sent(&mut self, len: usize) {
        self.unasked = self.unasked.saturating_add(len);
    }

    /// Queues a ping if one is due. Call it ahead of a frame that ends a response.
    #[inline]
    pub(super) fn ask(&mut self, out: &mut Vec<u8>) {
        if self.unasked > MAX_UNASKED {
            *self = Self { unasked: 0, number: self.number.wrapping_add(1), is_awaited: true };
            frame::write(out, frame::PING, 0, 0, &self.payload());
        }
    }

    pub(super) fn ping_answered(&mut self, payload: &[u8; 8]) {
        self.is_awaited &= *payload != self.payload();
    }

    /// The answer to the last ping, as it will be on the wire, unless it has come.
    pub(super) fn awaited(&self) -> Option<[u8; 17]> {
        let mut answer = [0; 17];
        answer[..9].copy_from_slice(&frame::header(8, frame::PING, frame::ACK, 0));
        answer[9..].copy_from_slice(&self.payload());
        self.is_awaited.then_some(answer)
    }

    fn payload(&self) -> [u8; 8] {
        let [a, b, c, d] = self.number.to_be_bytes();
        [b'r', b'e', b'a', b'd', a, b, c, d]
    }
}
