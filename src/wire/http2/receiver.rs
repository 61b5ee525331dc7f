//! What each frame from the peer does to the connection and its streams (RFC 9113 §5.1, §6).

use http::StatusCode;

use super::error::{ErrorCode, Fault, Reset, violation};
use super::flood::require;
use super::frame::{self, Frame, MAX_PAYLOAD};
use super::inbox::{AFTER_END, Receiving};
use super::section::{Kind, Section};
use super::session::{Closing, Role, Session};
use super::streams::{Stream, StreamKey, Streams, Totals};
use super::windows::{CALM_SIZE, Reviews};

/// What the owner has to act on before the next frame. All else is
/// [news](super::Endpoint::take_news).
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Event {
    /// A request has opened this stream, or its final response has begun. The fields are in the
    /// [section](super::Endpoint::section).
    Head(StreamKey),
    /// The section holds an interim response.
    Interim(StreamKey),
    /// The section holds the stream's trailers.
    Trailers(StreamKey),
    /// The stream has been reset.
    Reset(StreamKey),
    /// A request was malformed, and has been refused without opening a stream.
    Malformed(Fault),
    PingAnswered,
}

type Step = Result<Option<Event>, Fault>;

/// What a [`Receiver`] keeps between calls.
#[derive(Default)]
pub(super) struct ReceiveState {
    fragments: Fragments,
    /// For the field that is being decoded.
    scratch: Vec<u8>,
    section: Section,
    go_away: Option<GoAway>,
}

/// What the peer's latest GOAWAY has said.
#[derive(Clone, Copy, Eq, PartialEq)]
pub struct GoAway {
    pub code: ErrorCode,
    /// How many of a client's streams the server has taken, if it has left any out.
    pub taken: Option<u32>,
}

impl ReceiveState {
    /// Gets ready for another connection, and keeps the buffers.
    #[inline]
    pub(super) fn reset(&mut self) {
        self.go_away = None;
        self.fragments.abandon();
    }

    /// Frees what a large head has left behind.
    pub(super) fn trim(&mut self) {
        if !self.is_in_block() && self.section.capacity() + self.scratch.capacity() > CALM_SIZE {
            (self.fragments, self.scratch, self.section) = Default::default();
        }
    }

    pub(super) fn section(&self) -> &Section {
        &self.section
    }

    #[inline]
    pub(super) fn is_in_block(&self) -> bool {
        self.fragments.awaited().is_some()
    }

    pub(super) fn go_away(&self) -> Option<GoAway> {
        self.go_away
    }
}

/// The receiving side of an [`Endpoint`](super::Endpoint).
pub(super) struct Receiver<'a, T> {
    pub(super) session: &'a mut Session,
    pub(super) streams: &'a mut Streams<T>,
    pub(super) state: &'a mut ReceiveState,
    /// For acknowledgements, resets and window updates.
    pub(super) output: &'a mut Vec<u8>,
    pub(super) totals: &'a mut Totals,
    pub(super) reviews: &'a mut Reviews,
}

impl<T: Default> Receiver<'_, T> {
    /// Takes whole frames from the front of `input`, up to the first that has an event. A fault is
    /// one of the connection.
    #[inline]
    pub(super) fn receive(&mut self, input: &mut &[u8]) -> Step {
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
        match (self.state.fragments.awaited(), frame) {
            (None, Frame::Headers { id, fragment, ends_stream, ends_block: true }) => {
                self.on_block(id, fragment, ends_stream)
            }
            (None, Frame::Headers { id, fragment, ends_stream, ends_block: false }) => {
                self.state.fragments.begin(id, ends_stream, fragment);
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
            (None, Frame::WindowUpdate { id, increment }) => self.on_window_update(id, increment),
            (None, control) => self.on_control(control),
        }
    }

    #[cold]
    fn on_continuation(&mut self, id: u32, fragment: &[u8], ends_block: bool) -> Step {
        self.state.fragments.push(fragment, self.session)?;
        if !ends_block {
            return Ok(None);
        }
        let mut fragments = std::mem::take(&mut self.state.fragments);
        let (block, ends_stream) = fragments.end();
        let step = self.on_block(id, block, ends_stream);
        self.state.fragments = fragments;
        step
    }

    #[inline]
    fn on_block(&mut self, id: u32, block: &[u8], ends: bool) -> Step {
        let is_server = self.session.role() == Role::Server;
        if is_server && self.session.ids.is_idle(id) && !id.is_multiple_of(2) {
            return self.on_request(id, block, ends);
        }
        let Some(key) = self.lookup_for_message(id)? else {
            self.session.allowance.count_control_frame()?;
            return self.decode(Kind::Unwanted, block).map(|_| None);
        };
        let taken = match self.streams[key].inbox.state() {
            Receiving::Head | Receiving::BodilessHead => {
                match self.decode(Kind::Response, block)? {
                    Ok(()) if self.state.section.status().is_informational() => {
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
        let section = &mut self.state.section;
        let limits = self.session.head_limits();
        section.begin(kind, limits);
        self.session.decoder.decode(block, &mut self.state.scratch, |name, value| {
            section.push(name, value, limits)
        })?;
        Ok(section.end())
    }

    #[inline]
    fn on_request(&mut self, id: u32, block: &[u8], ends: bool) -> Step {
        self.session.ids.open(id);
        let is_draining = self.session.closing() == Closing::Draining;
        // To the client a stream is over at its reset, even if its handler runs on.
        if is_draining || self.streams.len_unreset() >= self.session.max_streams() {
            _ = self.decode(Kind::Unwanted, block)?;
            return self.refuse(id, ErrorCode::REFUSED_STREAM).map(|()| None);
        }
        let verdict = self.decode(Kind::Request, block)?;
        let key = self.streams.open(self.session.peer_window());
        let length = self.state.section.length();
        if let Err(fault) = verdict.and_then(|()| self.streams[key].inbox.accept_head(length, ends))
        {
            self.streams.remove(key);
            return self.refuse(id, fault.code).map(|()| Some(Event::Malformed(fault)));
        }
        self.streams.set_id(key, id);
        self.streams[key].opened = Some(self.session.allowance.now());
        self.reviews.request();
        self.session.allowance.count_message_frame();
        Ok(Some(Event::Head(key)))
    }

    /// HTTP/2 has no 101 (RFC 9113 §8.6).
    fn on_interim(&mut self, key: StreamKey, ends: bool) -> Step {
        if ends || self.state.section.status() == StatusCode::SWITCHING_PROTOCOLS {
            Err(violation("an interim response is 101, or ends its stream"))
        } else {
            Ok(Some(Event::Interim(key)))
        }
    }

    #[inline]
    fn on_response(&mut self, key: StreamKey, ends: bool) -> Step {
        let is_bodiless = matches!(self.state.section.status().as_u16(), 204 | 304);
        let length = if is_bodiless { Some(0) } else { self.state.section.length() };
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
        let key = self.lookup(id)?;
        if data.is_empty() && !(ends && key.is_some()) {
            self.session.allowance.count_control_frame()?
        } else {
            self.session.allowance.count_message_frame()
        }
        let Some(key) = key else { return self.on_late_data(id) };
        let Stream { inbox, outbox, .. } = &mut self.streams[key];
        if ends && outbox.has_ended() && self.session.role() == Role::Server {
            // A client that has its answer may end its body wherever it has got to.
            if inbox.left().is_some_and(|left| left > (inbox.unread() + data.len()) as u64) {
                self.streams.reset(key, Reset::Cancelled);
                self.session.ids.note_reset(id);
                return Ok(Some(Event::Reset(key)));
            }
        }
        let growth = inbox.growth();
        let taken = inbox.accept_data(data, size).and_then(|()| {
            self.totals.unread += data.len() as u64;
            if ends { inbox.end() } else { Ok(()) }
        });
        self.totals.growth += inbox.growth() - growth;
        self.totals.received += u64::from(size);
        self.reviews.request();
        if let Err(fault) = taken {
            return self.reset_for_fault(key, fault);
        }
        if data.len() < size as usize {
            let credit = self.streams[key].inbox.renew_credit(0, |_| false);
            self.streams[key].give_credit(self.output, credit);
        }
        self.streams.add_news(key);
        Ok(None)
    }

    /// DATA for a stream that has closed is an error of that stream alone (§6.1). OkHttp sends some
    /// behind its own reset, when another thread cancels an upload.
    #[cold]
    fn on_late_data(&mut self, id: u32) -> Step {
        if !self.session.ids.may_have_been_reset(id) {
            self.session.count_reply()?;
            self.session.send_reset(self.output, id, AFTER_END.code);
        }
        Ok(None)
    }

    /// The stream for a HEADERS frame, or `None` if the peer may have sent the frame before
    /// it learnt of a reset (§5.1).
    #[inline]
    fn lookup_for_message(&self, id: u32) -> Result<Option<StreamKey>, Fault> {
        match self.lookup(id)? {
            None if !self.session.ids.may_have_been_reset(id) => Err(AFTER_END),
            key => Ok(key),
        }
    }

    /// The stream with `id`, unless it has been reset or released.
    #[inline]
    fn lookup(&self, id: u32) -> Result<Option<StreamKey>, Fault> {
        if self.session.ids.is_idle(id) {
            Err(violation("a frame is for a stream that was never opened"))
        } else {
            Ok(self.streams.find(id).filter(|&key| self.streams[key].reset().is_none()))
        }
    }

    fn on_reset(&mut self, id: u32, code: ErrorCode) -> Step {
        let key = self.lookup(id)?;
        let Session { allowance, ids, .. } = &mut *self.session;
        let Some(key) = key else {
            if !ids.is_unflushed(id) {
                return allowance.count_control_frame().map(|()| None);
            }
            // The stream was answered before its reset was read. That still counts as a reset.
            allowance.discount_answer();
            return self.count_reset().map(|()| None);
        };
        if self.session.role() == Role::Server {
            return self.on_cancel(key, code);
        }
        let awaits_head = self.streams[key].inbox.awaits_head();
        // Whatever made the server turn it away would likely meet the next one too. Node asks each new
        // stream for calm, while 10 MB wait for one slow reader.
        if awaits_head && matches!(code, ErrorCode::REFUSED_STREAM | ErrorCode::ENHANCE_YOUR_CALM) {
            self.session.drain(self.output);
        }
        let reason = match code {
            ErrorCode::REFUSED_STREAM | ErrorCode::HTTP_1_1_REQUIRED if awaits_head => {
                Reset::Unprocessed(Some(code))
            }
            _ => Reset::ByPeer(code),
        };
        self.streams.reset(key, reason);
        Ok(Some(Event::Reset(key)))
    }

    fn on_cancel(&mut self, key: StreamKey, code: ErrorCode) -> Step {
        self.streams.reset(key, Reset::ByPeer(code));
        let stream = &self.streams[key];
        let Session { allowance, ids, .. } = &*self.session;
        let was_awaited = stream.opened.is_some_and(|opened| allowance.has_waited_since(opened))
            || (stream.outbox.has_begun() && !ids.is_unflushed(stream.id()));
        if !was_awaited {
            self.count_reset()?;
        }
        Ok(Some(Event::Reset(key)))
    }

    /// The client may be a gateway that passes on the resets of many. So at the limit its other
    /// streams may finish, unless it goes on.
    fn count_reset(&mut self) -> Result<(), Fault> {
        let Err(fault) = self.session.allowance.count_reset() else { return Ok(()) };
        let has_others = self.streams.keys().any(|key| self.streams[key].is_open());
        if !has_others || self.session.closing() == Closing::Draining {
            return Err(fault);
        }
        let settings = *self.session.settings();
        self.session.allowance.forgive_resets(&settings);
        self.session.drain_for(self.output, fault.cause);
        Ok(())
    }

    fn on_control(&mut self, frame: Frame<'_>) -> Step {
        self.session.allowance.count_control_frame()?;
        match frame {
            Frame::Settings(settings) => self.on_settings(settings)?,
            Frame::Ping(payload) => {
                self.session.count_reply()?;
                frame::write(self.output, frame::PING, frame::ACK, 0, payload);
            }
            Frame::PingAck(payload) => {
                self.session.ping_answered(payload, self.output);
                return Ok(Some(Event::PingAnswered));
            }
            Frame::GoAway { last_id, code } => {
                let taken = (last_id < self.session.ids.last()).then_some(last_id.div_ceil(2));
                self.state.go_away = Some(GoAway { code, taken });
                self.session.drain(self.output);
                if self.session.role() == Role::Client {
                    self.on_go_away(last_id, code);
                }
            }
            Frame::Continuation { .. } => {
                return Err(violation("a CONTINUATION continues nothing"));
            }
            _ => {}
        }
        Ok(None)
    }

    fn on_go_away(&mut self, last_id: u32, code: ErrorCode) {
        self.streams.reset_where(|it| {
            (it.id() > last_id && it.inbox.awaits_head()).then_some(Reset::Unprocessed(Some(code)))
        });
    }

    fn on_window_update(&mut self, id: u32, increment: u32) -> Step {
        self.session.allowance.count_window_update()?;
        let is_positive =
            if increment > 0 { Ok(()) } else { Err(violation("a window update is zero")) };
        if id == 0 {
            is_positive?;
            return self.session.windows.send.add_credit(increment).map(|()| None);
        }
        let Some(key) = self.lookup(id)? else { return Ok(None) };
        if let Err(fault) =
            is_positive.and_then(|()| self.streams[key].outbox.window_mut().add_credit(increment))
        {
            return self.reset_for_fault(key, fault);
        }
        self.streams.await_turn(key);
        if self.session.role() == Role::Client && self.streams[key].outbox.has_ended() {
            // It is progress for a call that waits behind its upload.
            self.streams.add_news(key);
        }
        Ok(None)
    }

    fn on_settings(&mut self, settings: &[[u8; 6]]) -> Result<(), Fault> {
        let change = self.session.apply_settings(settings)?;
        let mut index = 0;
        while let Some(key) = self.streams.nth(index).filter(|_| change != 0) {
            self.streams[key].outbox.window_mut().resize(change)?;
            self.streams.await_turn(key);
            index += 1;
        }
        self.session.count_reply()?;
        frame::write(self.output, frame::SETTINGS, frame::ACK, 0, &[]);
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
            self.count_reset()?;
        }
        self.session.count_reply().map(|()| self.session.send_reset(self.output, id, code))
    }
}

/// Joins a field block that comes in several frames, within its limits (RFC 9113 §4.3, §10.5.1).
#[derive(Default)]
struct Fragments {
    /// The stream whose CONTINUATION has to come next.
    awaited: Option<u32>,
    ends_stream: bool,
    continuations: usize,
    block: Vec<u8>,
}

impl Fragments {
    fn awaited(&self) -> Option<u32> {
        self.awaited
    }

    #[cold]
    fn begin(&mut self, id: u32, ends_stream: bool, fragment: &[u8]) {
        self.awaited = Some(id);
        self.ends_stream = ends_stream;
        self.continuations = 0;
        fragment.clone_into(&mut self.block);
    }

    fn push(&mut self, fragment: &[u8], session: &Session) -> Result<(), Fault> {
        // A head that is somewhat too large is still decoded, so that it can be answered.
        let max_size = session.head_limits().max_size.saturating_mul(2).saturating_add(MAX_PAYLOAD);
        let max_frames =
            max_size / MAX_PAYLOAD + session.settings().max_continuation_frames as usize;
        self.continuations += 1;
        require(
            self.block.len() + fragment.len() <= max_size,
            "a field block is far over `max_head_size`",
        )?;
        require(
            self.continuations <= max_frames,
            "a field block has too many frames; see `max_continuation_frames`",
        )?;
        self.block.extend_from_slice(fragment);
        Ok(())
    }

    /// The whole block, and whether its stream ends with it.
    fn end(&mut self) -> (&[u8], bool) {
        self.awaited = None;
        (&self.block, self.ends_stream)
    }

    #[inline]
    fn abandon(&mut self) {
        self.awaited = None;
    }
}
