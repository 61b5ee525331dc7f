//! The start of a streamed body, kept so that its request can be sent again.

use std::sync::Arc;

use crate::budget::{Budget, Reservation, SMALL};

/// This much is kept whatever the budget says: what a first HTTP/2 window lets out, and the frame and
/// the slice that wait behind it. So a full budget fails no upload that such a server has refused.
const UNCOUNTED: usize = 2 * SMALL + 16 * 1024;

pub(in crate::client) struct Replay {
    bytes: Vec<u8>,
    /// False once any of the body has been taken and not kept.
    is_whole: bool,
    /// Covers the room beyond [`UNCOUNTED`].
    memory: Option<Reservation>,
    /// Whether a connection has been given a copy of all the bytes at once, which no other account covers.
    is_copied: bool,
}

impl Replay {
    /// Without a `budget` it keeps only what is [`UNCOUNTED`].
    pub(in crate::client) fn new(budget: Option<Arc<Budget>>) -> Self {
        let memory = budget.map(Reservation::on_budget);
        Self { bytes: Vec::new(), is_whole: true, memory, is_copied: false }
    }

    /// Keeps `piece`, which has just been taken from the body. All is lost unless the new length
    /// `is_wanted`, and the budget has plenty of room.
    pub(in crate::client) fn record(
        &mut self,
        piece: &[u8],
        is_wanted: impl FnOnce(usize) -> bool,
    ) {
        let len = self.bytes.len() + piece.len();
        if self.is_whole && is_wanted(len) && self.make_room(len) {
            self.bytes.extend_from_slice(piece);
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

    /// Notes that there will be no other attempt.
    pub(in crate::client) fn forget(&mut self) {
        self.is_whole = false;
        self.bytes = Vec::new();
        if !self.is_copied {
            self.memory = None;
        }
    }

    /// Notes that the bytes are about to be queued on a connection. They stay on the budget until this is
    /// dropped.
    pub(in crate::client) fn note_copy(&mut self) {
        self.is_copied = true;
    }

    /// Whether it has all that has been taken from the body.
    pub(in crate::client) fn is_whole(&self) -> bool {
        self.is_whole
    }
}

impl AsRef<[u8]> for Replay {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
