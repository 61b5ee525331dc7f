//! Turning messages into frames, as far as the windows allow and with a fair turn for each stream.

use super::error::Reset;
use super::frame::{self, MAX_PAYLOAD};
use super::hpack::{self, Block};
use super::session::{Closing, Session};
use super::streams::{StreamKey, Streams};
use super::windows::Reviews;
use crate::wire::is_forbidden_trailer;

/// Bodies are framed until this much output waits, which is seven full frames. With four, the further
/// writes made a long body cost 5 to 30% more.
const HIGH_WATER: usize = 100 * 1024;

/// The sending side of an [`Endpoint`](super::Endpoint). Whatever is written to a stream that has
/// been reset is dropped.
pub struct Sender<'a, T> {
    pub(super) session: &'a mut Session,
    pub(super) streams: &'a mut Streams<T>,
    pub(super) output: &'a mut Vec<u8>,
    pub(super) reviews: &'a mut Reviews,
}

impl<T: Default> Sender<'_, T> {
    /// Begins a client's stream with the head that `fields` writes.
    #[inline]
    pub fn send_request(
        &mut self,
        key: StreamKey,
        is_head: bool,
        ends: bool,
        fields: impl FnOnce(&mut Block<'_>),
    ) {
        if self.session.closing() != Closing::No {
            return self.streams.reset(key, Reset::Unprocessed(None));
        }
        let id = self.session.ids.next();
        self.session.ids.open(id);
        self.streams.set_id(key, id);
        // A setting may have come since the place was made.
        self.streams[key].outbox.open(self.session.peer_window());
        if is_head {
            self.streams[key].inbox.expect_no_body();
        }
        self.send_head(key, ends, fields);
    }

    /// Queues the head that `fields` writes, which may be an interim one.
    #[inline]
    pub fn send_head(&mut self, key: StreamKey, ends: bool, fields: impl FnOnce(&mut Block<'_>)) {
        let stream = &mut self.streams[key];
        let encoder = &mut self.session.encoder;
        if stream.reset().is_none() {
            frame::write_block(self.output, stream.id(), ends, |out| {
                fields(&mut encoder.block(out))
            });
            self.session.allowance.count_message_frame();
            stream.outbox.note_head(ends);
        }
    }

    /// Takes the front of `bytes`, and says how much. If that is all of them and they are `last`,
    /// the message ends.
    ///
    /// They are framed at once as far as the windows, the output and the other streams allow. If that
    /// is not at all, one frame's worth is held. Wait for the outbox to empty before writing more.
    #[inline]
    pub fn write(&mut self, key: StreamKey, bytes: &[u8], last: bool) -> usize {
        // While long bodies compete, the first to be polled must not fill the output each time.
        let is_alone = !self.streams.any_awaits_turn()
            && (bytes.len() < MAX_PAYLOAD || !self.streams.is_contended());
        let stream = &mut self.streams[key];
        let mut rest = bytes;
        let id = stream.id();
        if stream.reset().is_some() {
            return bytes.len();
        }
        while is_alone && stream.outbox.is_empty() && self.output.len() < HIGH_WATER {
            let len = stream.outbox.frame_limit(self.session.windows.send.room()).min(rest.len());
            let Some(front) = rest.split_off(..len).filter(|_| len > 0) else { break };
            let ends = last && rest.is_empty();
            if ends {
                self.session.ask_for_receipt(self.output);
            }
            stream.outbox.send_now(self.output, id, front, ends);
            self.session.count_data_sent(len);
        }
        if rest.len() < bytes.len() && (rest.is_empty() || bytes.len() > MAX_PAYLOAD) {
            return bytes.len() - rest.len();
        }
        let held = rest.len().min(MAX_PAYLOAD);
        stream.outbox.hold(&rest[..held]);
        self.streams.await_turn(key);
        self.reviews.request();
        if last && held == rest.len() {
            self.finish(key, std::iter::empty());
        }
        bytes.len() - rest.len() + held
    }

    /// Ends a message behind what has been written, unless that has been done.
    pub fn finish<'a>(
        &mut self,
        key: StreamKey,
        trailers: impl Iterator<Item = (&'a str, &'a [u8])>,
    ) {
        let stream = &mut self.streams[key];
        if stream.reset().is_some() || !stream.outbox.is_open() {
            return;
        }
        let block = stream.outbox.hold_end();
        for (name, value) in trailers.filter(|(name, _)| !is_forbidden_trailer(name.as_bytes())) {
            hpack::write_literal(block, name.as_bytes(), value.trim_ascii());
        }
        if stream.outbox.is_empty() {
            self.send_held(key);
        }
    }

    /// Has the streams that hold bytes take turns, a frame each, while there is room.
    #[inline]
    pub fn take_turns(&mut self) {
        while self.session.windows.send.room() > 0
            && self.output.len() < HIGH_WATER
            && let Some(key) = self.streams.next_turn()
        {
            self.send_held(key);
            self.streams.await_turn(key);
            self.streams.add_news(key);
        }
    }

    fn send_held(&mut self, key: StreamKey) {
        let stream = &mut self.streams[key];
        let id = stream.id();
        let limit = stream.outbox.frame_limit(self.session.windows.send.room());
        if stream.outbox.ends_within(limit) {
            self.session.ask_for_receipt(self.output);
        }
        let len = stream.outbox.send_held(self.output, id, limit, &mut self.session.encoder);
        self.session.count_data_sent(len);
    }
}
