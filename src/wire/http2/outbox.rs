//! The sending half of a stream: the peer's window, and what waits for that or for its turn.

use std::collections::VecDeque;

use super::error::Fault;
use super::frame::{self, MAX_PAYLOAD};
use super::hpack::Encoder;
use super::windows::check_window;

#[derive(Default)]
pub struct Outbox {
    state: Sending,
    bytes: VecDeque<u8>,
    /// An encoded block that follows the bytes.
    trailers: Vec<u8>,
    /// A new setting can make it negative (RFC 9113 §6.9.2).
    window: i64,
    sent: u64,
}

#[derive(Clone, Copy, Default, Eq, PartialEq)]
enum Sending {
    #[default]
    Open,
    /// The end follows what waits here.
    Ending,
    Ended,
}

/// For its writer.
impl Outbox {
    /// Whether all that has been written is in the connection's output.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Whether more may be written.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.state == Sending::Open
    }

    /// Whether the end of the message is in the connection's output.
    #[inline]
    pub fn has_ended(&self) -> bool {
        self.state == Sending::Ended
    }

    pub fn is_window_shut(&self) -> bool {
        self.window <= 0
    }

    /// The bytes of the body that have gone to the connection's output.
    pub fn sent(&self) -> u64 {
        self.sent
    }
}

/// For the endpoint.
impl Outbox {
    #[inline]
    pub(super) fn open(&mut self, window: u32) {
        (self.state, self.window, self.sent) = (Sending::Open, window.into(), 0);
    }

    pub(super) fn adjust_window(&mut self, by: i64) -> Result<(), Fault> {
        self.window += by;
        check_window(self.window)
    }

    /// Whether it has a frame to send when its turn comes.
    pub(super) fn wants_turn(&self) -> bool {
        !self.bytes.is_empty() && self.window > 0
    }

    /// How many bytes one frame may have, if the connection's window has `room`.
    #[inline]
    pub(super) fn frame_limit(&self, room: i64) -> usize {
        self.window.min(room).clamp(0, MAX_PAYLOAD as i64) as usize
    }

    /// Frames `bytes`, which are within the limit and have nothing ahead of them.
    #[inline]
    pub(super) fn send_now(&mut self, out: &mut Vec<u8>, id: u32, bytes: &[u8], ends: bool) {
        frame::write(out, frame::DATA, if ends { frame::END_STREAM } else { 0 }, id, bytes);
        self.count(bytes.len());
        if ends {
            self.state = Sending::Ended;
        }
    }

    /// Notes that the head was all of the message.
    #[inline]
    pub(super) fn end_with_head(&mut self) {
        self.state = Sending::Ended;
    }

    pub(super) fn hold(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
    }

    /// Has the message end behind what is held. Lends the buffer for its trailers.
    pub(super) fn hold_end(&mut self) -> &mut Vec<u8> {
        self.state = Sending::Ending;
        &mut self.trailers
    }

    /// Frames up to `limit` of the bytes that are held, and the end if it comes next. Returns how
    /// many bytes that was.
    pub(super) fn send_held(
        &mut self,
        out: &mut Vec<u8>,
        id: u32,
        limit: usize,
        encoder: &mut Encoder,
    ) -> usize {
        let len = self.bytes.len().min(limit);
        let ends = self.state == Sending::Ending && len == self.bytes.len();
        if len > 0 || (ends && self.trailers.is_empty()) {
            let flags = if ends && self.trailers.is_empty() { frame::END_STREAM } else { 0 };
            out.extend_from_slice(&frame::header(len, frame::DATA, flags, id));
            out.extend_from_slice(&self.bytes.make_contiguous()[..len]);
            self.bytes.drain(..len);
            self.count(len);
        }
        if ends && !self.trailers.is_empty() {
            frame::write_block(out, id, true, |out| {
                encoder.block(out);
                out.append(&mut self.trailers);
            });
        }
        if ends {
            self.state = Sending::Ended;
        }
        len
    }

    #[inline]
    fn count(&mut self, len: usize) {
        (self.window, self.sent) = (self.window - len as i64, self.sent + len as u64);
    }

    #[inline]
    pub(super) fn discard(&mut self) {
        self.bytes.clear();
        self.trailers.clear();
    }

    #[inline]
    pub(super) fn buffer(&mut self) -> &mut VecDeque<u8> {
        &mut self.bytes
    }
}
