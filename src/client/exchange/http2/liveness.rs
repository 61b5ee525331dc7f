//! Noticing that a connection has gone silent.

use std::time::Duration;

use tokio::time::Instant;

/// How long a connection takes new calls while those on it give up and none is answered.
const MAX_SUSPICION: Duration = Duration::from_secs(10);

/// A call that gives up resets only its stream, so nothing else would end a connection that has
/// gone silent. If not a byte has come since that call began, the server is pinged.
#[derive(Default)]
pub(super) struct Liveness {
    reads: u64,
    /// When a call first gave up in silence. No other ping follows until a response has come,
    /// since gRPC servers punish that.
    suspected: Option<Instant>,
    wants_ping: bool,
    /// The pings that have been sent for any reason, and those that have been answered.
    pings: u32,
    pongs: u32,
}

impl Liveness {
    /// A count that grows whenever bytes arrive.
    pub(super) fn reads(&self) -> u64 {
        self.reads
    }

    pub(super) fn note_read(&mut self) {
        self.reads += 1;
    }

    pub(super) fn note_response(&mut self) {
        self.suspected = None;
    }

    /// Notes that a call has given up in silence. True if the ping has led to no response for so
    /// long that new calls are better off on another connection.
    #[cold]
    pub(super) fn note_silence(&mut self, now: Instant) -> bool {
        self.wants_ping |= self.suspected.is_none();
        now >= *self.suspected.get_or_insert(now) + MAX_SUSPICION
    }

    pub(super) fn wants_ping(&self) -> bool {
        self.wants_ping
    }

    pub(super) fn pings(&self) -> u32 {
        self.pings
    }

    pub(super) fn note_ping(&mut self) {
        self.pings = self.pings.saturating_add(1);
    }

    /// Notes the answer to a ping. True if it is to the last.
    pub(super) fn note_pong(&mut self) -> bool {
        self.pongs = self.pongs.saturating_add(1).min(self.pings);
        self.pongs == self.pings
    }

    /// Whether a ping is to be sent now.
    pub(super) fn take_ping(&mut self) -> bool {
        std::mem::take(&mut self.wants_ping)
    }
}
