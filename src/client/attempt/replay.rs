//! The start of a streamed body, kept so that its request can be sent again.

use std::sync::Arc;

use crate::budget::{Budget, Reservation, SMALL};

/// This much is kept whatever the budget says: what a first HTTP/2 window lets out, and the frame and
/// the slice that wait behind it. So a full budget fails no upload that such a server has refused.
const UNCOUNTED: usize = 2 * SMALL + 16 * 1024;

pub(crate) struct Replay {
    bytes: Vec<u8>,
    /// How many of them the attempt under way has taken.
    sent: usize,
    /// False once any of the body has been taken and not kept.
    is_whole: bool,
    /// Covers the room beyond [`UNCOUNTED`].
    memory: Option<Reservation>,
}

impl Replay {
    /// Without a `budget` it keeps only what is [`UNCOUNTED`].
    pub(crate) fn new(budget: Option<Arc<Budget>>) -> Self {
        let memory = budget.map(Reservation::on_budget);
        Self { bytes: Vec::new(), sent: 0, is_whole: true, memory }
    }

    /// Keeps `piece`, which has just been taken from the body. All is lost unless the new length
    /// `is_wanted`, and the budget has plenty of room.
    pub(crate) fn record(&mut self, piece: &[u8], is_wanted: impl FnOnce(usize) -> bool) {
        let len = self.bytes.len() + piece.len();
        if self.is_whole && is_wanted(len) && self.make_room(len) {
            self.bytes.extend_from_slice(piece);
            self.sent = len;
        } else {
            self.forget();
        }
    }

    fn make_room(&mut self, len: usize) -> bool {
        let capacity = self.bytes.capacity();
        if len <= capacity {
            return true;
        }
        let room = match len {
            ..=SMALL => len.max(2 * capacity).min(SMALL),
            _ if len <= UNCOUNTED => len.max(capacity + capacity / 4).min(UNCOUNTED),
            _ => len.max(capacity + capacity / 4),
        };
        if room > UNCOUNTED {
            let counted = (room - UNCOUNTED) as u64;
            if !self.memory.as_mut().is_some_and(|memory| memory.try_cover(counted)) {
                return false;
            }
        }
        self.bytes.reserve_exact(room - self.bytes.len());
        true
    }

    /// Notes that there will be no other attempt. What this one has yet to take stays until then.
    pub(crate) fn forget(&mut self) {
        self.is_whole = false;
        self.advance(0);
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.is_whole
    }

    /// Starts on another attempt. False if the start of the body is lost.
    pub(crate) fn rewind(&mut self) -> bool {
        if self.is_whole {
            self.sent = 0;
        }
        self.is_whole
    }

    /// What has to be sent before any more of the body.
    pub(crate) fn unsent(&self) -> &[u8] {
        &self.bytes[self.sent..]
    }

    pub(crate) fn advance(&mut self, len: usize) {
        self.sent += len;
        if !self.is_whole && self.unsent().is_empty() {
            self.bytes = Vec::new();
            self.sent = 0;
            self.memory = None;
        }
    }
}

impl AsRef<[u8]> for Replay {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
