//! One side of a connection: how it and its streams begin and end. Frames come in through a
//! [`Receiver`], and messages go out through a [`Sender`].
//!
//! ```text
//! Inbox    Head ──> Body ──> Ended         Outbox   Open ──> Ending ──> Ended
//!
//! any ──> reset, by either side or with the connection
//! ```
//!
//! A stream keeps its place, and counts as open, until its owner releases it.

use std::ops::{Index, IndexMut};
use std::time::Instant;

use super::error::{ErrorCode, Fault, Reset};
use super::frame::{self, MAX_31_BITS};
use super::receiver::{Event, ReceiveState, Receiver};
use super::section::Section;
use super::sender::Sender;
use super::session::{Closing, Role, Session};
use super::streams::{Stream, StreamKey, Streams};

/// Enough for a head whose fields are not in the table yet, as when the date has changed.
const MIN_OUTPUT_ROOM: usize = 1024;

pub struct Endpoint<T> {
    session: Session,
    streams: Streams<T>,
    receive_state: ReceiveState,
    output: Vec<u8>,
    totals: Totals,
}

/// Sums over the streams, in bytes.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    /// What waits in inboxes.
    pub unread: u64,
    /// What the windows have grown by.
    pub growth: u64,
    /// All the bodies that have been framed.
    pub sent: u64,
    /// All the output that has been taken.
    pub taken: u64,
}

/// The connection.
impl<T: Default> Endpoint<T> {
    pub fn new(session: Session) -> Self {
        let (streams, receive_state, output, totals) = Default::default();
        Self { session, streams, receive_state, output, totals }
    }

    /// Swaps the connection that this serves for another. Call it only when there are no streams.
    #[inline]
    pub fn swap_session(&mut self, session: &mut Session) {
        debug_assert_eq!(self.streams.len(), 0);
        std::mem::swap(&mut self.session, session);
        self.receive_state.reset();
        self.output.clear();
    }

    /// Queues the preface if that is still to be sent, and renews the flood limits. Call this first,
    /// and whenever time has passed.
    #[inline]
    pub fn resume(&mut self, now: Instant) {
        self.session.send_preface(&mut self.output);
        self.session.tick(now);
    }

    #[inline]
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// Takes whole frames from the front of `input`, up to the first that has an event. After a
    /// fault the connection has [failed](Self::fail).
    #[inline]
    pub fn receive(&mut self, input: &mut &[u8]) -> Result<Option<Event>, Fault> {
        let Self { session, streams, receive_state: state, output, totals } = self;
        let mut receiver = Receiver { session, streams, state, output, unread: &mut totals.unread };
        receiver.receive(input).inspect_err(|&fault| self.fail(fault))
    }

    /// The fields of the last [`Event`].
    #[inline]
    pub fn section(&self) -> &Section {
        self.receive_state.section()
    }

    /// The same, and what the owner keeps with a stream.
    #[inline]
    pub fn section_for(&mut self, key: StreamKey) -> (&Section, &mut T) {
        (self.receive_state.section(), &mut self.streams[key].user)
    }

    #[inline]
    pub fn totals(&self) -> Totals {
        self.totals
    }

    #[inline]
    pub fn stream_count(&self) -> usize {
        self.streams.len()
    }

    /// Whether the peer has begun a field block and not ended it.
    #[inline]
    pub fn is_in_block(&self) -> bool {
        self.receive_state.is_in_block()
    }

    pub fn is_window_shut(&self) -> bool {
        self.session.windows.room() <= 0
    }

    /// Calls `tell` with each stream that something has happened to.
    #[inline]
    pub fn take_news(&mut self, tell: impl FnMut(&mut Stream<T>)) {
        self.streams.take_news(tell);
    }

    /// Lets the peer have up to `capacity` bytes unread or on their way, over all streams.
    #[inline]
    pub fn grant(&mut self, capacity: u64) {
        if self.session.closing() != Closing::Closed {
            let target = capacity.saturating_sub(self.totals.unread).min(MAX_31_BITS.into());
            self.session.windows.renew_credit(target as u32, &mut self.output);
        }
    }

    pub fn ping(&mut self) {
        frame::write(&mut self.output, frame::PING, 0, 0, &[0; 8]);
    }

    /// The first step of a server's graceful close.
    pub fn announce_close(&mut self) {
        self.session.announce_close(&mut self.output);
    }

    /// Takes no more streams.
    pub fn drain(&mut self) {
        self.session.drain(&mut self.output);
    }

    /// Ends the connection with a GOAWAY, and every stream with it.
    #[cold]
    pub fn fail(&mut self, fault: Fault) {
        self.session.close(&mut self.output, Some(fault));
        self.streams.reset_where(|_| Some(Reset::Fault(fault)));
    }

    /// Notes that the connection is gone. Requests that never left it can be sent elsewhere.
    #[cold]
    pub fn disconnect(&mut self) {
        self.session.close(&mut self.output, None);
        self.output.clear();
        let (is_client, go_away_code) =
            (self.session.role() == Role::Client, self.receive_state.go_away_code());
        self.streams.reset_where(|stream| {
            let is_unsent = is_client && self.session.ids.is_unflushed(stream.id());
            Some(if is_unsent { Reset::Unprocessed } else { Reset::Disconnected(go_away_code) })
        });
    }

    /// Notes that a client has shut its side. The requests that are whole can still be answered.
    #[cold]
    pub fn end_input(&mut self) {
        self.drain();
        self.streams.reset_where(|it| (!it.inbox.has_ended()).then_some(Reset::Disconnected(None)));
    }
}

/// A stream's life, and its reader.
impl<T: Default> Endpoint<T> {
    /// Whether a client may open another stream, now or when one has ended.
    #[inline]
    pub fn takes_streams(&self) -> bool {
        // Each of those that are open may have yet to be given its id.
        let last = u64::from(self.session.ids.next()) + 2 * self.streams.len() as u64;
        self.session.closing() == Closing::No && last <= MAX_31_BITS.into()
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.streams.len() < self.session.max_streams() && self.takes_streams()
    }

    /// Makes a place for a stream. A client's begins on the wire with [`Sender::send_request`].
    #[inline]
    pub fn open(&mut self) -> StreamKey {
        self.streams.open(self.session.initial_windows())
    }

    /// Moves up to `max` bytes of a body to the end of `into`, and says how many. `may_grow` is asked
    /// before the stream's window grows by so many bytes.
    #[inline]
    pub fn read(
        &mut self,
        key: StreamKey,
        into: &mut Vec<u8>,
        max: usize,
        may_grow: impl FnOnce(u32) -> bool,
    ) -> usize {
        let len = self.streams[key].inbox.read(into, max);
        self.totals.unread -= len as u64;
        let max_window = self.session.settings().max_window_size;
        let growth = self.streams[key].renew_credit(&mut self.output, max_window, may_grow);
        self.totals.growth += u64::from(growth);
        len
    }

    /// Gives a stream up, and tells the peer so with `code` unless it has closed.
    pub fn cancel(&mut self, key: StreamKey, code: ErrorCode) {
        if self.streams[key].is_open() {
            self.session.send_reset(&mut self.output, self.streams[key].id(), code);
        }
        self.streams.reset(key, Reset::Cancelled);
    }

    /// Whether a stream `is_waiting` for its body, and has nothing of it.
    pub fn is_any_starved(&self, is_waiting: impl Fn(&T) -> bool) -> bool {
        let mut streams = self.streams.keys().map(|key| &self.streams[key]);
        streams.any(|it| it.is_open() && it.inbox.unread() == 0 && is_waiting(&it.user))
    }

    /// Resets the newest stream that has bytes which nobody `is_waiting` for. False if there is none.
    #[cold]
    pub fn shed_unread(&mut self, is_waiting: impl Fn(&T) -> bool) -> bool {
        let is_unread = |it: &Stream<T>| it.inbox.unread() > 0 && !is_waiting(&it.user);
        let Some(key) = self.streams.keys().rfind(|&key| is_unread(&self.streams[key])) else {
            return false;
        };
        self.totals.unread -= self.streams[key].inbox.unread() as u64;
        *self.streams[key].inbox.buffer() = Default::default();
        self.cancel(key, ErrorCode::ENHANCE_YOUR_CALM);
        true
    }

    /// Frees a stream's place, and resets it if it is still open.
    #[inline]
    pub fn release(&mut self, key: StreamKey) {
        let stream = &self.streams[key];
        let is_answered = self.session.role() == Role::Server && stream.outbox.has_ended();
        self.totals.unread -= stream.inbox.unread() as u64;
        self.totals.growth -= u64::from(stream.inbox.growth());
        if is_answered {
            self.session.allowance.count_answer();
        }
        if stream.is_open() {
            // A whole response stands, and only the rest of its request is unwanted (§8.1).
            let code = if is_answered { ErrorCode::NO_ERROR } else { ErrorCode::CANCEL };
            self.session.send_reset(&mut self.output, stream.id(), code);
        }
        self.streams.remove(key);
    }
}

/// Its output.
impl<T: Default> Endpoint<T> {
    #[inline]
    pub fn sender(&mut self) -> Sender<'_, T> {
        let Self { session, streams, output, totals, .. } = self;
        Sender { session, streams, output, sent: &mut totals.sent }
    }

    /// Whether there is output to take, or [turns](Sender::take_turns) that would make some.
    #[inline]
    pub fn wants_to_send(&self) -> bool {
        !self.output.is_empty() || (self.streams.any_awaits_turn() && !self.is_window_shut())
    }

    /// The bytes that wait to be taken.
    #[inline]
    pub fn output_len(&self) -> usize {
        self.output.len()
    }

    /// Swaps the output for `empty`. Call it once what was taken before has left.
    #[inline]
    pub fn take_output(&mut self, empty: &mut Vec<u8>) {
        debug_assert!(empty.is_empty());
        self.totals.taken += self.output.len() as u64;
        std::mem::swap(&mut self.output, empty);
        // Buffers take turns, so each has to be ready for what another has needed.
        self.output.reserve(empty.len().max(MIN_OUTPUT_ROOM));
        self.session.ids.note_flush();
        self.session.allowance.replies_have_left();
    }
}

impl<T> Index<StreamKey> for Endpoint<T> {
    type Output = Stream<T>;

    #[inline]
    fn index(&self, key: StreamKey) -> &Stream<T> {
        &self.streams[key]
    }
}

impl<T> IndexMut<StreamKey> for Endpoint<T> {
    #[inline]
    fn index_mut(&mut self, key: StreamKey) -> &mut Stream<T> {
        &mut self.streams[key]
    }
}
