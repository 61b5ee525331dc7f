//! One side of a connection: what each frame does to it, and how its streams begin and end.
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

use http::StatusCode;

use super::error::{ErrorCode, Fault, Reset, violation};
use super::fragments::Fragments;
use super::frame::{self, Frame, MAX_31_BITS};
use super::inbox::{AFTER_END, Receiving};
use super::section::{Kind, Section};
use super::sender::Sender;
use super::session::{Closing, Role, Session};
use super::streams::{Stream, StreamKey, Streams};

/// Enough for a head whose fields are not in the table yet, as when the date has changed.
const MIN_OUTPUT_ROOM: usize = 1024;

/// What the owner has to act on before the next frame. All else is [news](Endpoint::take_news).
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Event {
    /// A request has opened this stream, or its final response has begun. The fields are in the
    /// [section](Endpoint::section).
    Head(StreamKey),
    /// The section holds an interim response.
    Interim(StreamKey),
    /// The section holds the stream's trailers.
    Trailers(StreamKey),
    /// The stream has been reset.
    Reset(StreamKey),
    /// A request was malformed, and has been turned away without a place.
    Malformed(Fault),
    PingAnswered,
}

type Step = Result<Option<Event>, Fault>;

pub struct Endpoint<T> {
    session: Session,
    streams: Streams<T>,
    fragments: Fragments,
    /// For the field that is being decoded.
    scratch: Vec<u8>,
    section: Section,
    output: Vec<u8>,
    totals: Totals,
    /// The code of the peer's GOAWAY.
    go_away_code: Option<ErrorCode>,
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
        let (streams, fragments, scratch, section, output, totals, go_away_code) =
            Default::default();
        Self { session, streams, fragments, scratch, section, output, totals, go_away_code }
    }

    /// Trades the connection that this serves for another. It has no streams.
    #[inline]
    pub fn swap_session(&mut self, session: &mut Session) {
        debug_assert_eq!(self.streams.len(), 0);
        std::mem::swap(&mut self.session, session);
        self.go_away_code = None;
        self.fragments.abandon();
        self.output.clear();
    }

    /// Call this first, and whenever time has passed.
    #[inline]
    pub fn resume(&mut self, now: Instant) {
        self.session.greet(&mut self.output);
        self.session.tick(now);
    }

    #[inline]
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// The fields of the last [`Event`].
    #[inline]
    pub fn section(&self) -> &Section {
        &self.section
    }

    /// The same, and what the owner keeps with a stream.
    #[inline]
    pub fn section_for(&mut self, key: StreamKey) -> (&Section, &mut T) {
        (&self.section, &mut self.streams[key].user)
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
        self.fragments.awaited().is_some()
    }

    pub fn is_window_shut(&self) -> bool {
        self.session.windows.room() <= 0
    }

    /// Shows `tell` each stream that something has happened to.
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
        self.reset_where(|_| Some(Reset::Fault(fault)));
    }

    /// Notes that the connection is gone. Requests that never left it can be sent elsewhere.
    #[cold]
    pub fn disconnect(&mut self) {
        self.session.close(&mut self.output, None);
        self.output.clear();
        let (is_client, go_away_code) = (self.session.role() == Role::Client, self.go_away_code);
        let mut index = 0;
        while let Some(key) = self.streams.nth(index) {
            let is_unsent = is_client && self.session.ids.is_unflushed(self.streams[key].id());
            self.streams.reset(
                key,
                if is_unsent { Reset::Unprocessed } else { Reset::Disconnected(go_away_code) },
            );
            index += 1;
        }
    }

    /// Notes that a client has shut its side. The requests that are whole can still be answered.
    #[cold]
    pub fn end_input(&mut self) {
        self.drain();
        self.reset_where(|it| (!it.inbox.has_ended()).then_some(Reset::Disconnected(None)));
    }

    /// Resets the streams that `reason` has one for. The others get news.
    fn reset_where(&mut self, reason: impl Fn(&Stream<T>) -> Option<Reset>) {
        let mut index = 0;
        while let Some(key) = self.streams.nth(index) {
            match reason(&self.streams[key]) {
                Some(reason) => self.streams.reset(key, reason),
                None => self.streams.add_news(key),
            }
            index += 1;
        }
    }
}

/// Receiving.
impl<T: Default> Endpoint<T> {
    /// Takes whole frames from the front of `input`, up to the first that has an event. After a
    /// fault the connection has [failed](Self::fail).
    #[inline]
    pub fn receive(&mut self, input: &mut &[u8]) -> Step {
        self.receive_frames(input).inspect_err(|&fault| self.fail(fault))
    }

    #[inline]
    fn receive_frames(&mut self, input: &mut &[u8]) -> Step {
        while self.session.closing() != Closing::Closed {
            while !self.session.is_established() {
                match self.session.check_opening(input)? {
                    None => return Ok(None),
                    Some(0) => break,
                    Some(len) => *input = &input[len..],
                }
            }
            let Some((frame, len)) = frame::parse(input)? else { break };
            *input = &input[len..];
            if let Some(event) = self.on_frame(frame)? {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    #[inline(always)]
    fn on_frame(&mut self, frame: Frame<'_>) -> Step {
        match (self.fragments.awaited(), frame) {
            (None, Frame::Headers { id, fragment, ends_stream, ends_block: true }) => {
                self.on_block(id, fragment, ends_stream)
            }
            (None, Frame::Headers { id, fragment, ends_stream, ends_block: false }) => {
                self.fragments.begin(id, ends_stream, fragment);
                Ok(None)
            }
            (Some(awaited), Frame::Continuation { id, fragment, ends_block }) if id == awaited => {
                self.on_continuation(id, fragment, ends_block)
            }
            (Some(_), _) => Err(violation("a frame interrupts a field block")),
            (None, Frame::Data { id, data, size, ends_stream }) => {
                self.on_data(id, data, size, ends_stream)
            }
            (None, Frame::Reset { id, code }) => self.on_reset(id, code),
            (None, control) => self.on_control(control),
        }
    }

    #[cold]
    fn on_continuation(&mut self, id: u32, fragment: &[u8], ends_block: bool) -> Step {
        self.fragments.push(fragment, &self.session)?;
        if !ends_block {
            return Ok(None);
        }
        let mut fragments = std::mem::take(&mut self.fragments);
        let (block, ends_stream) = fragments.end();
        let step = self.on_block(id, block, ends_stream);
        self.fragments = fragments;
        step
    }

    #[inline]
    fn on_block(&mut self, id: u32, block: &[u8], ends: bool) -> Step {
        let is_server = self.session.role() == Role::Server;
        if is_server && self.session.ids.is_idle(id) && !id.is_multiple_of(2) {
            return self.on_request(id, block, ends);
        }
        let Some(key) = self.receiver(id)? else {
            self.session.allowance.count_control_frame()?;
            return self.decode(Kind::Unwanted, block).map(|_| None);
        };
        let taken = match self.streams[key].inbox.state() {
            Receiving::Head | Receiving::BodilessHead => {
                match self.decode(Kind::Response, block)? {
                    Ok(()) if self.section.status().is_informational() => {
                        self.session.allowance.count_control_frame()?;
                        self.on_interim(key, ends)
                    }
                    decoded => decoded.and_then(|()| self.on_response(key, ends)),
                }
            }
            Receiving::Body => {
                let kind = if is_server { Kind::RequestTrailers } else { Kind::ResponseTrailers };
                self.decode(kind, block)?.and_then(|()| self.on_trailers(key, ends))
            }
            Receiving::Ended => self.decode(Kind::Unwanted, block)?.and(Err(AFTER_END)),
        };
        self.streams.add_news(key);
        taken.or_else(|fault| self.reset_for_fault(key, fault))
    }

    /// Fills the section. The outer fault is the connection's, and the inner one the stream's.
    #[inline]
    fn decode(&mut self, kind: Kind, block: &[u8]) -> Result<Result<(), Fault>, Fault> {
        let (section, limits) = (&mut self.section, self.session.head_limits());
        section.begin(kind, limits);
        self.session
            .decoder
            .decode(block, &mut self.scratch, |name, value| section.push(name, value, limits))?;
        Ok(section.end())
    }

    #[inline]
    fn on_request(&mut self, id: u32, block: &[u8], ends: bool) -> Step {
        self.session.ids.open(id);
        let is_draining = self.session.closing() == Closing::Draining;
        if is_draining || self.streams.len() >= self.session.max_streams() {
            _ = self.decode(Kind::Unwanted, block)?;
            return self.refuse(id, ErrorCode::REFUSED_STREAM).map(|()| None);
        }
        let verdict = self.decode(Kind::Request, block)?;
        let (key, length) = (self.open(), self.section.length());
        if let Err(fault) = verdict.and_then(|()| self.streams[key].inbox.accept_head(length, ends))
        {
            self.streams.remove(key);
            return self.refuse(id, fault.code).map(|()| Some(Event::Malformed(fault)));
        }
        self.streams.set_id(key, id);
        self.session.allowance.count_message_frame();
        Ok(Some(Event::Head(key)))
    }

    /// HTTP/2 has no 101 (RFC 9113 §8.6).
    fn on_interim(&mut self, key: StreamKey, ends: bool) -> Step {
        match ends || self.section.status() == StatusCode::SWITCHING_PROTOCOLS {
            true => Err(violation("an interim response is 101, or ends its stream")),
            false => Ok(Some(Event::Interim(key))),
        }
    }

    #[inline]
    fn on_response(&mut self, key: StreamKey, ends: bool) -> Step {
        let is_bodiless = matches!(self.section.status().as_u16(), 204 | 304);
        let length = if is_bodiless { Some(0) } else { self.section.length() };
        self.streams[key].inbox.accept_head(length, ends)?;
        self.session.allowance.count_message_frame();
        Ok(Some(Event::Head(key)))
    }

    fn on_trailers(&mut self, key: StreamKey, ends: bool) -> Step {
        if !ends {
            return Err(violation("trailers do not end their stream"));
        }
        self.streams[key].inbox.end().map(|()| Some(Event::Trailers(key)))
    }

    #[inline]
    fn on_data(&mut self, id: u32, data: &[u8], size: u32, ends: bool) -> Step {
        self.session.windows.count_received(size)?;
        let key = self.receiver(id)?;
        match data.is_empty() && !(ends && key.is_some()) {
            true => self.session.allowance.count_control_frame()?,
            false => self.session.allowance.count_message_frame(),
        }
        let Some(key) = key else { return Ok(None) };
        let Stream { inbox, outbox, .. } = &mut self.streams[key];
        if ends && outbox.has_ended() && self.session.role() == Role::Server {
            // A client that has its answer may end its body wherever it has got to.
            if inbox.left().is_some_and(|left| left > (inbox.unread() + data.len()) as u64) {
                self.streams.reset(key, Reset::Cancelled);
                self.session.ids.note_reset(id);
                return Ok(Some(Event::Reset(key)));
            }
        }
        let taken = inbox.accept_data(data, size).and_then(|()| {
            self.totals.unread += data.len() as u64;
            if ends { inbox.end() } else { Ok(()) }
        });
        if let Err(fault) = taken {
            return self.reset_for_fault(key, fault);
        }
        if data.len() < size as usize {
            // No reader will ever give back the credit for padding.
            self.renew_credit(key, |_| false);
        }
        self.streams.add_news(key);
        Ok(None)
    }

    /// The stream that takes a frame of a message, or `None` if that has crossed a reset (§5.1).
    #[inline]
    fn receiver(&self, id: u32) -> Result<Option<StreamKey>, Fault> {
        match self.lookup(id)? {
            None if !self.session.ids.may_have_been_reset(id) => Err(AFTER_END),
            key => Ok(key),
        }
    }

    /// The stream with `id`, unless it has been reset or released.
    #[inline]
    fn lookup(&self, id: u32) -> Result<Option<StreamKey>, Fault> {
        match self.session.ids.is_idle(id) {
            true => Err(violation("a frame is for a stream that was never opened")),
            false => Ok(self.streams.find(id).filter(|&key| self.streams[key].reset().is_none())),
        }
    }

    fn on_reset(&mut self, id: u32, code: ErrorCode) -> Step {
        let key = self.lookup(id)?;
        let Session { allowance, ids, .. } = &mut self.session;
        match key {
            Some(_) => {}
            // It was answered before the reset behind it was read, which makes it no less cancelled.
            None if ids.is_unflushed(id) => {
                allowance.discount_answer();
                return allowance.count_reset().map(|()| None);
            }
            None => allowance.count_control_frame()?,
        }
        let Some(key) = key else { return Ok(None) };
        let reason = match (self.session.role(), self.streams[key].inbox.state()) {
            (Role::Server, _) => {
                self.session.allowance.count_reset().map(|()| Reset::ByPeer(code))?
            }
            (_, Receiving::Head | Receiving::BodilessHead) if code == ErrorCode::REFUSED_STREAM => {
                // Whatever made the server refuse it would likely meet the next one too.
                self.drain();
                Reset::Unprocessed
            }
            _ => Reset::ByPeer(code),
        };
        self.streams.reset(key, reason);
        Ok(Some(Event::Reset(key)))
    }

    fn on_control(&mut self, frame: Frame<'_>) -> Step {
        self.session.allowance.count_control_frame()?;
        match frame {
            Frame::WindowUpdate { id, increment } => return self.on_window_update(id, increment),
            Frame::Settings(settings) => self.on_settings(settings)?,
            Frame::Ping(payload) => {
                self.session.count_reply()?;
                frame::write(&mut self.output, frame::PING, frame::ACK, 0, payload);
            }
            Frame::PingAck(payload) => {
                self.session.ping_answered(payload, &mut self.output);
                return Ok(Some(Event::PingAnswered));
            }
            Frame::GoAway { last_id, code } => {
                self.go_away_code = Some(code);
                self.drain();
                if self.session.role() == Role::Client {
                    self.on_go_away(last_id);
                }
            }
            Frame::Continuation { .. } => {
                return Err(violation("a CONTINUATION continues nothing"));
            }
            _ => {}
        }
        Ok(None)
    }

    fn on_go_away(&mut self, last_id: u32) {
        self.reset_where(|it| {
            let has_no_head = matches!(it.inbox.state(), Receiving::Head | Receiving::BodilessHead);
            (it.id() > last_id && has_no_head).then_some(Reset::Unprocessed)
        });
    }

    fn on_window_update(&mut self, id: u32, increment: u32) -> Step {
        let is_positive =
            if increment > 0 { Ok(()) } else { Err(violation("a window update is zero")) };
        if id == 0 {
            return is_positive.and_then(|()| self.session.windows.widen(increment)).map(|()| None);
        }
        let Some(key) = self.lookup(id)? else { return Ok(None) };
        if let Err(fault) =
            is_positive.and_then(|()| self.streams[key].outbox.adjust_window(increment.into()))
        {
            return self.reset_for_fault(key, fault);
        }
        self.streams.await_turn(key);
        Ok(None)
    }

    fn on_settings(&mut self, settings: &[[u8; 6]]) -> Result<(), Fault> {
        let (change, mut index) = (self.session.apply(settings)?, 0);
        while let Some(key) = self.streams.nth(index).filter(|_| change != 0) {
            self.streams[key].outbox.adjust_window(change)?;
            self.streams.await_turn(key);
            index += 1;
        }
        self.session.count_reply()?;
        frame::write(&mut self.output, frame::SETTINGS, frame::ACK, 0, &[]);
        Ok(())
    }

    #[cold]
    fn reset_for_fault(&mut self, key: StreamKey, fault: Fault) -> Step {
        self.streams.reset(key, Reset::Fault(fault));
        self.refuse(self.streams[key].id(), fault.code).map(|()| Some(Event::Reset(key)))
    }

    /// Sends a reset that the peer has brought about.
    #[cold]
    fn refuse(&mut self, id: u32, code: ErrorCode) -> Result<(), Fault> {
        if self.session.role() == Role::Server {
            self.session.allowance.count_reset()?;
        }
        self.session.count_reply().map(|()| self.send_reset(id, code))
    }

    fn send_reset(&mut self, id: u32, code: ErrorCode) {
        self.session.ids.note_reset(id);
        frame::write_reset(&mut self.output, id, code);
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

    /// Makes a place for a stream. A client's begins on the wire with [`Self::send_request`].
    #[inline]
    pub fn open(&mut self) -> StreamKey {
        let (key, (receive, send)) = (self.streams.insert(), self.session.initial_windows());
        self.streams[key].inbox.open(receive);
        self.streams[key].outbox.open(send);
        key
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
        self.renew_credit(key, may_grow);
        len
    }

    #[inline]
    fn renew_credit(&mut self, key: StreamKey, may_grow: impl FnOnce(u32) -> bool) {
        let (stream, max) = (&mut self.streams[key], self.session.settings().max_window_size);
        let before = stream.inbox.growth();
        if stream.reset().is_none()
            && let Some(increment) = stream.inbox.renew_credit(max, may_grow)
        {
            self.totals.growth += u64::from(stream.inbox.growth() - before);
            frame::write_window_update(&mut self.output, stream.id(), increment);
        }
    }

    /// Gives a stream up, and tells the peer so with `code` unless it has closed.
    pub fn cancel(&mut self, key: StreamKey, code: ErrorCode) {
        if self.streams[key].is_open() {
            self.send_reset(self.streams[key].id(), code);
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
            self.send_reset(stream.id(), code);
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

    /// Trades the output for `empty`. Call it once what was taken before has left.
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
