//! What a connection's streams draw on the budget, and which of them go when it has no room.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::budget::{Budget, ConnectionMemory, SMALL};
use crate::wire::http2::frame::MAX_PAYLOAD;
use crate::wire::http2::{Endpoint, ErrorCode, StreamKey};

/// About what a request takes while it waits: its context, its future and its buffers.
const STREAM_SIZE: u64 = 16 * 1024;
/// The connection's window is kept this far ahead of what is unread, so that a stream which nobody
/// reads does not hold up the others.
const HEADROOM: u64 = 128 * 1024;
/// With less than this, the streams that are being read would only trickle.
const MIN_HEADROOM: u64 = 32 * 1024;

pub(crate) struct Memory {
    reservation: ConnectionMemory,
    /// The sums of each stream's [`Holding::base`], and of each [`Stall::bytes`].
    streams: u64,
    stalled: u64,
}

/// What one stream holds, other than its unread body.
#[derive(Default)]
pub(crate) struct Holding {
    /// Itself and its decoded head, which can be far more than the client has sent.
    base: u64,
    /// The largest piece that its writer has offered. A larger one is not the budget's to count, or
    /// is counted with its request.
    piece: u64,
    /// How far it had got at the last review, if it had something to send then.
    progress: Option<u64>,
    stall: Option<Stall>,
    write_timeout: Duration,
    /// Whether its reader has found nothing to read, and has not read since.
    awaits_body: bool,
}

/// A response that has not moved between two reviews.
struct Stall {
    since: Instant,
    bytes: u64,
}

impl Holding {
    #[inline]
    pub(crate) fn note_write(&mut self, len: usize) {
        self.piece = self.piece.max(len.min(SMALL) as u64);
    }

    pub(crate) fn note_write_wait(&mut self, timeout: Duration) {
        self.write_timeout = timeout;
    }
}

impl Memory {
    pub(crate) fn new(budget: &Arc<Budget>) -> Self {
        Self { reservation: ConnectionMemory::new(Arc::clone(budget)), streams: 0, stalled: 0 }
    }

    /// Counts a new stream until it is [released](Self::release). False if there is no room for it.
    #[inline]
    pub(crate) fn admit(&mut self, holding: &mut Holding, head_size: usize) -> bool {
        let is_first = self.streams == 0;
        holding.base = STREAM_SIZE + head_size as u64;
        self.streams += holding.base;
        self.reservation.cover_streams(self.streams) || is_first
    }

    #[inline]
    pub(crate) fn release(&mut self, holding: &mut Holding) {
        let Holding { base, stall, .. } = std::mem::take(holding);
        self.streams -= base;
        self.stalled -= stall.map_or(0, |stall| stall.bytes);
    }

    /// Moves up to `max` bytes of a body to the end of `into`. Its window grows if the budget allows.
    pub(crate) fn read<T: Default + AsMut<Holding>>(
        &mut self,
        endpoint: &mut Endpoint<T>,
        key: StreamKey,
        into: &mut Vec<u8>,
        max: usize,
    ) -> usize {
        let growth = endpoint.totals().growth;
        let len = endpoint.read(key, into, max, |more| self.reservation.grow_window(growth, more));
        let stream = &mut endpoint[key];
        stream.user.as_mut().awaits_body = len == 0 && !stream.inbox.has_ended();
        len
    }

    /// Draws on the budget for what is held, and lets the client send as much as that covers.
    #[inline]
    pub(crate) fn balance<T: Default + AsRef<Holding>>(&mut self, endpoint: &mut Endpoint<T>) {
        let totals = endpoint.totals();
        self.reservation.cover_windows(totals.unread + HEADROOM, totals.growth);
        self.reservation.cover_streams(self.streams);
        self.reservation.cover_stalls(self.streams, self.stalled);
        let capacity = self.reservation.window_capacity();
        while is_overfull(endpoint, capacity)
            && endpoint.shed(|it| it.inbox.unread() > 0 && !it.user.as_ref().awaits_body)
        {}
        endpoint.grant(capacity);
    }

    /// Counts what stalled responses hold, oldest first, and resets those for which there is no room.
    /// While memory is short, each has to move within its own timeout, whatever its excuse.
    pub(crate) fn review<T: Default + AsMut<Holding>>(
        &mut self,
        endpoint: &mut Endpoint<T>,
        now: Instant,
    ) {
        let mut index = 0;
        while let Some(key) = endpoint.nth(index) {
            index += 1;
            let outbox = &endpoint[key].outbox;
            let progress = (!outbox.is_empty()).then(|| outbox.progress());
            let holding = endpoint[key].user.as_mut();
            let is_stalled = progress.is_some() && holding.progress == progress;
            holding.progress = progress;
            let mut must_go = false;
            if let Some(stall) = holding.stall.as_ref().filter(|_| is_stalled) {
                must_go = now - stall.since >= holding.write_timeout && self.reservation.is_short();
            } else if let Some(stall) = holding.stall.take() {
                self.stalled -= stall.bytes;
            } else if is_stalled {
                let bytes = holding.piece + MAX_PAYLOAD as u64;
                must_go = !self.reservation.cover_stalls(self.streams, self.stalled + bytes);
                if !must_go {
                    holding.stall = Some(Stall { since: now, bytes });
                    self.stalled += bytes;
                }
            }
            if must_go {
                endpoint.cancel(key, ErrorCode::ENHANCE_YOUR_CALM);
            } else if progress.is_some() {
                endpoint.reviews().request();
            }
        }
    }
}

/// Whether unread bodies have to go. They can pass `capacity` on credit that was given when the
/// budget had more room. Below it, a deadlock is to be avoided: they may be waiting for memory that
/// is held by a reader, which in turn waits for the window that they fill.
#[inline]
fn is_overfull<T: Default + AsRef<Holding>>(endpoint: &Endpoint<T>, capacity: u64) -> bool {
    let unread = endpoint.totals().unread;
    unread + MIN_HEADROOM > capacity
        && (unread > capacity || endpoint.is_any_starved(|user| user.as_ref().awaits_body))
}
