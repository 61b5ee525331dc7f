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
use super::frame::{self, DEFAULT_WINDOW, MAX_31_BITS};
use super::receiver::{Event, GoAway, ReceiveState, Receiver};
use super::section::Section;
use super::sender::Sender;
use super::session::{Closing, Role, Session};
use super::streams::{Stream, StreamKey, Streams, Totals};
use super::windows::{CALM_SIZE, Reviews};

/// Enough for a head whose fields are not in the table yet, as when the date has changed.
const MIN_OUTPUT_ROOM: usize = 1024;

pub struct Endpoint<T> {
    session: Session,
    streams: Streams<T>,
    receive_state: ReceiveState,
    output: Vec<u8>,
    totals: Totals,
    reviews: Reviews,
    /// Whether the last response was larger than a first window, as the next may then be.
    expects_large: bool,
}

/// What a stream waits for, other than its own peer's message.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Holdup {
    /// Credit. The count grows with each progress.
    Credit(u64),
    /// The output, which has to leave first.
    Output,
}

/// The connection.
impl<T: Default> Endpoint<T> {
    pub fn new(session: Session) -> Self {
        let (streams, receive_state, output, totals, reviews) = Default::default();
        Self { session, streams, receive_state, output, totals, reviews, expects_large: false }
    }

    /// Swaps the connection that this serves for another. Call it only when there are no streams.
    #[inline]
    pub fn swap_session(&mut self, session: &mut Session) {
        debug_assert_eq!(self.streams.len(), 0);
        std::mem::swap(&mut self.session, session);
        self.receive_state.reset();
        self.reviews.restart(self.totals.received + self.totals.taken);
        self.output.clear();
    }

    /// Queues the preface if that is still to be sent, and renews the flood limits. Call this first,
    /// and whenever time has passed.
    #[inline]
    pub fn resume(&mut self, now: Instant) {
        self.session.send_preface(&mut self.output);
        self.session.tick(now);
    }

    pub fn session(&self) -> &Session {
        &self.session
    }

    /// Takes whole frames from the front of `input`, up to the first that has an event. After a
    /// fault the connection has [failed](Self::fail).
    #[inline]
    pub fn receive(&mut self, input: &mut &[u8]) -> Result<Option<Event>, Fault> {
        let Self { session, streams, receive_state: state, output, totals, reviews, .. } = self;
        let mut receiver = Receiver { session, streams, state, output, totals, reviews };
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

    pub fn totals(&self) -> Totals {
        self.totals
    }

    #[inline]
    pub fn stream_count(&self) -> usize {
        self.streams.len()
    }

    /// Whether every stream has been reset, if there is any.
    pub fn are_all_reset(&self) -> bool {
        self.streams.len_unreset() == 0
    }

    /// Whether the peer has begun a field block and not ended it.
    #[inline]
    pub fn is_in_block(&self) -> bool {
        self.receive_state.is_in_block()
    }

    /// The key of the stream that is at `index` when they are sorted by id.
    pub fn nth(&self, index: usize) -> Option<StreamKey> {
        self.streams.nth(index)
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

    /// The peer's GOAWAY, if one has come.
    #[inline]
    pub fn go_away(&self) -> Option<GoAway> {
        self.receive_state.go_away()
    }

    pub fn go_away_code(&self) -> Option<ErrorCode> {
        self.go_away().map(|it| it.code)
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
        let is_client = self.session.role() == Role::Client;
        let go_away_code = self.go_away_code();
        self.streams.reset_where(|stream| {
            let is_unsent = is_client && self.session.ids.is_unflushed(stream.id());
            Some(if is_unsent {
                Reset::Unprocessed(go_away_code)
            } else {
                Reset::Disconnected(go_away_code)
            })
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
        let owed = self.session.cancels.as_ref().map_or(0, |cancels| cancels.owed());
        self.streams.len() + owed < self.session.max_streams() && self.takes_streams()
    }

    /// Whether the server has given a stream more credit than its first, and so has taken it.
    pub fn is_credited(&self, key: StreamKey) -> bool {
        self.streams[key].outbox.window().granted() > self.session.peer_window().into()
    }

    /// Queues a client's resets whose turn has come. Returns when the next one's will.
    #[inline]
    pub fn send_due_resets(&mut self, now: Instant) -> Option<Instant> {
        let is_open = self.session.closing() != Closing::Closed;
        self.session.cancels.as_mut().filter(|_| is_open)?.send_due(&mut self.output, now)
    }

    /// Whether any reset waits for its turn.
    #[inline]
    pub fn owes_resets(&self) -> bool {
        self.session.cancels.as_ref().is_some_and(|cancels| cancels.owed() > 0)
    }

    /// Makes a place for a stream. A client's begins on the wire with [`Sender::send_request`].
    #[inline]
    pub fn open(&mut self) -> StreamKey {
        self.streams.open(self.session.peer_window())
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
        let stream = &mut self.streams[key];
        let len = stream.inbox.read(into, max);
        let growth = stream.inbox.growth();
        if len > 0 && stream.reset().is_none() {
            let max_window = self.session.settings().max_window_size;
            let credit = stream.inbox.renew_credit(max_window, may_grow);
            stream.give_credit(&mut self.output, credit);
            self.totals.growth += stream.inbox.growth() - growth;
            self.reviews.request();
        }
        self.totals.unread -= len as u64;
        len
    }

    /// For a request that has just been sent: lets its window grow at once if the last response was
    /// large, which saves a round trip.
    #[inline]
    pub fn widen_if_expected(&mut self, key: StreamKey, may_grow: impl FnOnce(u32) -> bool) {
        if self.expects_large {
            let stream = &mut self.streams[key];
            let credit = stream.inbox.widen(self.session.settings().max_window_size, may_grow);
            stream.give_credit(&mut self.output, credit);
            self.totals.growth += stream.inbox.growth();
            self.reviews.request();
        }
    }

    /// Lets a stream's sender go on a little, though its reader has taken nothing.
    pub fn stretch_window(&mut self, key: StreamKey, may_grow: impl FnOnce(u32) -> bool) {
        let stream = &mut self.streams[key];
        self.totals.growth -= stream.inbox.growth();
        let credit = stream.inbox.stretch(may_grow);
        stream.give_credit(&mut self.output, credit);
        self.totals.growth += stream.inbox.growth();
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

    /// Resets the newest stream that `must_go`, and frees what it has not read. False if there is none.
    #[cold]
    pub fn shed(&mut self, must_go: impl Fn(&Stream<T>) -> bool) -> bool {
        let Some(key) = self.streams.keys().rfind(|&key| must_go(&self.streams[key])) else {
            return false;
        };
        self.totals.unread -= self.streams[key].inbox.unread() as u64;
        self.totals.growth -= self.streams[key].inbox.growth();
        self.cancel(key, ErrorCode::ENHANCE_YOUR_CALM);
        self.streams[key].inbox.discard();
        true
    }

    /// Frees a stream's place, and resets it if it is still open.
    #[inline]
    pub fn release(&mut self, key: StreamKey) {
        let stream = &self.streams[key];
        let is_answered = self.session.role() == Role::Server && stream.outbox.has_ended();
        self.totals.unread -= stream.inbox.unread() as u64;
        self.totals.growth -= stream.inbox.growth();
        self.expects_large = stream.inbox.received() > DEFAULT_WINDOW.into();
        if stream.inbox.unread() > 0 || stream.inbox.growth() > 0 {
            self.reviews.request();
        }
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

/// Time passing.
impl<T: Default> Endpoint<T> {
    pub fn reviews(&mut self) -> &mut Reviews {
        &mut self.reviews
    }

    /// Gives back the credit that is owed, and shrinks windows to what their readers use. If little
    /// has moved it frees buffers too, and returns true so that the owner can do the same.
    pub fn review(&mut self) -> bool {
        let mut has_spare_room = false;
        let mut index = 0;
        while let Some(key) = self.streams.nth(index) {
            let stream = &mut self.streams[key];
            self.totals.growth -= stream.inbox.growth();
            let has_slowed = stream.inbox.shrink();
            self.totals.growth += stream.inbox.growth();
            has_spare_room |= stream.inbox.growth() > stream.inbox.unread() as u64;
            // Even credit that a client has no use for tells it that its request is being read.
            if stream.inbox.needs_credit() || self.session.role() == Role::Server {
                let credit = stream.inbox.take_credit();
                stream.give_credit(&mut self.output, credit);
            }
            if has_slowed {
                self.streams.add_news(key);
            }
            index += 1;
        }
        let is_calm = self.reviews.count(self.totals.received + self.totals.taken);
        if has_spare_room {
            self.reviews.request();
        }
        if is_calm {
            self.streams.trim();
            self.receive_state.trim();
            if self.output.capacity() > CALM_SIZE / 4 {
                self.output.shrink_to(MIN_OUTPUT_ROOM);
            }
        }
        is_calm
    }

    /// The bytes that its empty buffers have room for, other than those of its streams.
    #[inline]
    pub fn spare_room(&self) -> usize {
        self.streams.kept() + if self.output.is_empty() { self.output.capacity() } else { 0 }
    }

    pub fn free_spare_room(&mut self) {
        self.streams.free_kept();
        if self.output.is_empty() {
            self.output.shrink_to(MIN_OUTPUT_ROOM);
        }
    }

    /// What holds up a stream's message, if anything does.
    #[inline]
    pub fn holdup(&self, key: StreamKey) -> Option<Holdup> {
        let outbox = &self.streams[key].outbox;
        match self.awaited_credit(key) {
            Some((progress, _)) => Some(Holdup::Credit(progress + outbox.excuses(progress))),
            None => (!outbox.is_empty()).then_some(Holdup::Output),
        }
    }

    /// For a stream whose timeout has passed: counts that as progress if the peer may still be
    /// reading, and says so. Most peers give credit only for half of a window of megabytes.
    #[cold]
    pub fn excuse_wait(&mut self, key: StreamKey) -> bool {
        let Some((progress, unread)) = self.awaited_credit(key) else { return false };
        let outbox = &mut self.streams[key].outbox;
        let pace = self.session.settings().min_peer_pace;
        let is_excused = unread > pace.saturating_mul(outbox.excuses(progress) + 1);
        if is_excused {
            outbox.excuse(progress);
        }
        is_excused
    }

    /// If a stream waits for its peer to read: a count of progress, and the bytes that may be unread.
    #[inline]
    fn awaited_credit(&self, key: StreamKey) -> Option<(u64, u64)> {
        let Stream { inbox, outbox, .. } = &self.streams[key];
        let own = outbox.window();
        let shared = &self.session.windows.send;
        if outbox.is_empty() {
            let awaits_answer = outbox.has_ended() && !inbox.has_ended();
            awaits_answer.then(|| (own.peer_progress(), own.unread()))
        } else {
            // A client's streams cannot ask the socket, and what fills that has had no credit either.
            let socket = (self.session.role() == Role::Client).then_some(shared);
            let shut = [own, shared].into_iter().find(|window| window.room() <= 0).or(socket)?;
            Some((shut.peer_progress(), shut.unread()))
        }
    }
}

/// Its output.
impl<T: Default> Endpoint<T> {
    #[inline]
    pub fn sender(&mut self) -> Sender<'_, T> {
        let Self { session, streams, output, reviews, .. } = self;
        Sender { session, streams, output, reviews }
    }

    /// Whether there is output to take, or [turns](Sender::take_turns) that would make some.
    #[inline]
    pub fn wants_to_send(&self) -> bool {
        !self.output.is_empty()
            || (self.streams.any_awaits_turn() && self.session.windows.send.room() > 0)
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
        if self.output.len() > CALM_SIZE / 4 {
            self.reviews.request();
        }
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
