//! How much a WebSocket does in one poll, before it yields to its neighbours.

use std::task::{Context, Poll};

use crate::transport::poll_later;

/// A socket that never has to wait yields after this many bytes.
const MAX_BYTES: usize = 128 * 1024;
/// What a frame counts for besides its length, so that many small ones end a turn too.
const FRAME_COST: usize = 1024;

#[derive(Default)]
pub(super) struct Turn {
    bytes: usize,
}

impl Turn {
    #[inline]
    pub(super) fn restart(&mut self) {
        self.bytes = 0;
    }

    #[inline]
    pub(super) fn count_bytes(&mut self, len: usize) {
        self.bytes += len;
    }

    #[inline]
    pub(super) fn count_frame(&mut self, len: usize) {
        self.count_bytes(FRAME_COST + len);
    }

    /// Ready while the turn lasts. At its end the caller is polled again later, in a new one.
    #[inline]
    pub(super) fn poll_proceed(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.bytes < MAX_BYTES {
            return Poll::Ready(());
        }
        self.restart();
        poll_later(cx)
    }
}
