//! The sending half of a stream: the peer's window, and what waits for that or for its turn.

use std::collections::VecDeque;

use super::frame::{self, MAX_PAYLOAD};
use super::hpack::Encoder;
use super::windows::SendWindow;

#[derive(Default)]
pub struct Outbox {
    state: Sending,
    bytes: VecDeque<u8>,
    /// An encoded block that follows the bytes.
    trailers: Vec<u8>,
    window: SendWindow,
    /// The progress at which its wait was last excused, and how often it has been there.
    excused: (u64, u64),
}

#[derive(Clone, Copy, Default, Eq, PartialEq)]
enum Sending {
    #[default]
    Head,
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
    pub fn is_open(&self) -> bool {
        matches!(self.state, Sending::Head | Sending::Open)
    }

    /// Whether the end of the message is in the connection's output.
    #[inline]
    pub fn has_ended(&self) -> bool {
        self.state == Sending::Ended
    }

    /// A count that grows whenever its body makes progress.
    #[inline]
    pub fn progress(&self) -> u64 {
        self.window.progress()
    }
}

/// For the endpoint.
impl Outbox {
    #[inline]
    pub(super) fn open(&mut self, window: u32) {
        self.state = Sending::Head;
        self.window = SendWindow::new(window);
        self.excused = (0, 0);
    }

    pub(super) fn has_begun(&self) -> bool {
        self.state != Sending::Head
    }

    pub(super) fn window(&self) -> &SendWindow {
        &self.window
    }

    pub(super) fn window_mut(&mut self) -> &mut SendWindow {
        &mut self.window
    }

    /// How many timeouts have been excused since the count of progress became `progress`.
    #[inline]
    pub(super) fn excuses(&self, progress: u64) -> u64 {
        if self.excused.0 == progress { self.excused.1 } else { 0 }
    }

    pub(super) fn excuse(&mut self, progress: u64) {
        self.excused = (progress, self.excuses(progress) + 1);
    }

    /// Whether it has a frame to send when its turn comes.
    pub(super) fn wants_turn(&self) -> bool {
        !self.bytes.is_empty() && self.window.room() > 0
    }

    /// How many bytes one frame may have, if the connection's window has `room`.
    #[inline]
    pub(super) fn frame_limit(&self, room: i64) -> usize {
        self.window.room().min(room).clamp(0, MAX_PAYLOAD as i64) as usize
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

    /// Notes a head, which `ends` the message or not.
    #[inline]
    pub(super) fn note_head(&mut self, ends: bool) {
        self.state = if ends { Sending::Ended } else { Sending::Open };
    }

    pub(super) fn hold(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
    }

    /// Has the message end behind what is held. Lends the buffer for its trailers.
    pub(super) fn hold_end(&mut self) -> &mut Vec<u8> {
        self.state = Sending::Ending;
        &mut self.trailers
    }

    /// Whether a frame of up to `limit` bytes would end the message.
    pub(super) fn ends_within(&self, limit: usize) -> bool {
        self.state == Sending::Ending && self.bytes.len() <= limit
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
        let ends = self.ends_within(limit);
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
        self.window.count_sent(len, self.bytes.is_empty());
    }

    #[inline]
    pub(super) fn discard(&mut self) {
        self.bytes.clear();
        self.trailers.clear();
    }

    pub(super) fn buffer(&mut self) -> &mut VecDeque<u8> {
        &mut self.bytes
    }
}
