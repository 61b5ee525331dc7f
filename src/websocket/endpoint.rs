//! One end of a WebSocket, which its halves share. Every transition is in this file.
//!
//! ```text
//! Open ──> Closing ──> Ending ──> Closed        any ──> Closed
//!   └───────────────────^
//! ```
//!
//! Pings, timeouts, broadcasts and the close are seen to by [`Endpoint::drive`]. On a server the
//! connection calls that after each poll of the socket's function. On a client, receiving does.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::AsyncWrite;

use super::assembler::Assembler;
use super::liveness::{Due, Liveness};
use super::outbox::Outbox;
use super::subscriptions::Subscriptions;
use super::turn::Turn;
use super::waiting::Waiting;
use super::{CloseCode, Error, Message, Settings};
use crate::budget::{Budget, SMALL};
use crate::push::{Broadcast, Payload};
use crate::transport::{BufferedIo, Stream, poll_later};
use crate::wire::websocket::handshake::Deflate;
use crate::wire::websocket::{Decoder, Fault, MAX_CONTROL_LEN, Role, Step};

/// What a handshake has settled.
pub(crate) struct Agreed {
    pub(crate) settings: Settings,
    /// The subprotocol, as an index into those of the settings.
    pub(crate) protocol: Option<usize>,
    pub(crate) deflate: Option<Deflate>,
}

/// How far a sender has come with its message.
#[derive(Clone, Copy)]
pub(super) enum Sending<'a> {
    Whole(Payload<'a>),
    /// What the outbox has not taken of it.
    Rest(&'a [u8]),
}

pub(crate) struct Endpoint {
    io: BufferedIo,
    role: Role,
    state: State,
    settings: Settings,
    decoder: Decoder,
    assembler: Assembler,
    /// Nothing more is read until this has been received.
    next: Option<Message>,
    /// Whether a server's function has asked for a message, or has learnt of the end in another way.
    /// Until then it is taken to only send: no message is read for it, and it has nothing to finish.
    is_attended: bool,
    /// Whether the next message has been asked for.
    is_asked: bool,
    /// Whether a close that the function did not ask for waits while that works through the input.
    drains_input: bool,
    peer_close: Option<Box<(CloseCode, String)>>,
    outbox: Outbox,
    /// Why output has been thrown away, if any has.
    send_failure: Option<Box<Error>>,
    subscriptions: Subscriptions,
    liveness: Liveness,
    turn: Turn,
    waiting: Waiting,
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum State {
    Open,
    /// This side has queued its close, and reads on until the peer's.
    Closing,
    /// No frame is read or queued any more. The output still leaves, and then the stream is shut.
    Ending {
        outcome: Result<(), Error>,
        is_shut: bool,
    },
    Closed(Result<(), Error>),
}

/// What its halves ask of it.
impl Endpoint {
    pub(crate) fn new(
        io: BufferedIo,
        role: Role,
        agreed: Agreed,
        budget: Option<Arc<Budget>>,
    ) -> Self {
        Self {
            io,
            role,
            state: State::Open,
            decoder: Decoder::new(role, agreed.deflate.is_some()),
            assembler: Assembler::new(budget.clone()),
            next: None,
            is_attended: role == Role::Client,
            is_asked: false,
            drains_input: false,
            peer_close: None,
            outbox: Outbox::new(role, agreed.deflate, budget),
            send_failure: None,
            subscriptions: Subscriptions::default(),
            liveness: Liveness::new(agreed.settings.values()),
            settings: agreed.settings,
            turn: Turn::default(),
            waiting: Waiting::default(),
        }
    }

    #[inline]
    pub(super) fn poll_recv(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Message>, Error>> {
        self.attend();
        self.waiting.set_receiver(None);
        let was_asked = std::mem::replace(&mut self.is_asked, true);
        match self.role {
            Role::Client => self.drive(cx, false),
            // A half on another task leaves the stream to the connection.
            Role::Server if self.waiting.is_driver_running() => self.read(cx),
            Role::Server if self.next.is_some() => self.waiting.wake_driver(),
            Role::Server if !was_asked && self.assembler.memory().is_waiting() => {
                self.waiting.wake_driver();
            }
            Role::Server => {}
        }
        match self.state {
            _ if self.next.is_some() => Poll::Ready(Ok(self.take_next())),
            State::Closed(outcome) => Poll::Ready(outcome.map(|()| None)),
            State::Ending { outcome, .. } if self.role == Role::Server => {
                Poll::Ready(outcome.map(|()| None))
            }
            _ => {
                self.waiting.set_receiver(Some(cx.waker()));
                Poll::Pending
            }
        }
    }

    /// Queues a message once there is room. Ready when no more need be done for it.
    #[inline]
    pub(super) fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        sending: &mut Sending<'_>,
    ) -> Poll<Result<(), Error>> {
        if let Sending::Whole(message) = *sending {
            if self.outbox.is_full(&self.io) {
                if self.outbox.needs_sender() {
                    // The last sender's future was leaked, and the end of its message with it.
                    self.begin_closing(CloseCode::INTERNAL_ERROR, "");
                }
                ready!(self.poll_sent(cx))?;
            }
            if self.state != State::Open {
                return Poll::Ready(Err(self.refuse_send()));
            }
            self.turn.count_frame(message.bytes().len());
            let queued = self.outbox.message(cx, &mut self.io, message);
            *sending = Sending::Rest(queued.map_err(|error| self.fail_send(error))?);
        }
        if let Sending::Rest(rest @ [_, ..]) = sending {
            ready!(self.poll_send_rest(cx, rest))?;
        }
        // Only now, so that a close which is read meanwhile comes behind the message.
        ready!(self.turn.poll_proceed(cx));
        // What a server's function sends in one go leaves in one write.
        if self.waiting.is_driver_running() { Poll::Ready(Ok(())) } else { self.poll_sent(cx) }
    }

    /// Sends a large message from where its sender has it.
    #[cold]
    fn poll_send_rest(
        &mut self,
        cx: &mut Context<'_>,
        rest: &mut &[u8],
    ) -> Poll<Result<(), Error>> {
        while !rest.is_empty() {
            ready!(self.poll_sent(cx))?;
            if !self.outbox.needs_sender() {
                return Poll::Ready(Err(self.refuse_send()));
            }
            self.outbox.go_on(cx, &mut self.io, rest).map_err(|error| self.fail_send(error))?;
        }
        // Broadcasts may have waited behind it.
        self.waiting.wake_all();
        Poll::Ready(Ok(()))
    }

    #[cold]
    fn refuse_send(&mut self) -> Error {
        self.attend();
        self.failure().or(self.send_failure.as_deref().copied()).unwrap_or(Error::Closed)
    }

    #[cold]
    fn fail_send(&mut self, error: Error) -> Error {
        self.attend();
        self.fail(error);
        error
    }

    /// Ready when all output has left.
    pub(super) fn poll_sent(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.waiting.replace_sender(None);
        if self.flush(cx).is_pending() {
            self.waiting.replace_sender(Some(cx.waker().clone()));
            // The driver takes the wait over, and wakes the sender in the end.
            self.waiting.wake_driver();
            // A server may ping during a long upload. The stream wakes only one reader.
            if self.role == Role::Client && !self.waiting.has_receiver_besides(cx.waker()) {
                self.read(cx);
            }
            return Poll::Pending;
        }
        self.io.shed_buffers();
        let Some(&error) = self.send_failure.as_deref() else { return Poll::Ready(Ok(())) };
        self.attend();
        Poll::Ready(Err(error))
    }

    /// Drops messages from now on, since the receiver has been dropped.
    pub(super) fn forget_receiver(&mut self) {
        self.waiting.drop_receiver();
        self.take_next();
        self.waiting.wake_driver();
    }

    /// Leaves what is queued to the receiver, since the sender's future has been dropped.
    pub(super) fn forget_sender(&mut self, sending: Sending<'_>) {
        if let Sending::Rest(rest @ [_, ..]) = sending
            && self.outbox.needs_sender()
        {
            self.outbox.take_over(rest).unwrap_or_else(|error| self.fail(error));
            self.waiting.wake_all();
        }
        if self.waiting.replace_sender(None).is_some() {
            self.waiting.wake_receiver();
        }
    }

    /// Closes the socket for its function, which wants no more of it.
    pub(crate) fn close(&mut self, code: CloseCode, reason: &str) {
        self.attend();
        self.drains_input = false;
        self.begin_closing(code, reason);
    }

    /// Begins the closing handshake, unless that has begun. What has been broadcast goes first.
    fn begin_closing(&mut self, mut code: CloseCode, reason: &str) {
        if self.state == State::Open {
            if !self.subscriptions.queue_last(&mut self.outbox, &mut self.io, &mut self.turn)
                && code == CloseCode::NORMAL
            {
                code = CloseCode::TRY_AGAIN_LATER;
            }
            match self.outbox.close(&mut self.io, code, reason) {
                Ok(()) => self.enter(State::Closing),
                Err(error) => self.fail(error),
            }
        }
    }

    pub(super) fn subscribe(&mut self, broadcast: &Broadcast) {
        if self.state == State::Open && self.subscriptions.add(broadcast) {
            self.waiting.wake_driver();
            self.waiting.wake_receiver();
        }
    }

    pub(super) fn unsubscribe(&mut self, broadcast: &Broadcast) {
        self.subscriptions.remove(broadcast);
    }

    pub(super) fn peer_close(&self) -> Option<(CloseCode, String)> {
        self.peer_close.as_deref().cloned()
    }

    #[inline]
    fn attend(&mut self) {
        if !self.is_attended {
            self.is_attended = true;
            self.waiting.wake_driver();
        }
    }

    /// Whether the input starts with a message that nobody may ever ask for. It is left there, where it
    /// takes nothing from the memory budget.
    #[inline]
    fn holds_back(&self) -> bool {
        // Control frames have this bit of the opcode set (RFC 6455 §5.5).
        !self.is_attended
            && self.waiting.has_receiver()
            && self.io.input().first().is_some_and(|first| first & 0x08 == 0)
    }

    #[inline]
    fn take_next(&mut self) -> Option<Message> {
        let message = self.next.take()?;
        self.assembler.release();
        self.is_asked = false;
        Some(message)
    }

    fn failure(&self) -> Option<Error> {
        match self.state {
            State::Ending { outcome, .. } | State::Closed(outcome) => outcome.err(),
            State::Open | State::Closing => None,
        }
    }
}

/// What a server's connection asks of it.
impl Endpoint {
    /// Notes that the socket's function is about to be polled. True if `cx` has another waker than last time.
    #[inline]
    pub(crate) fn resume(&mut self, cx: &Context<'_>) -> bool {
        self.turn.restart();
        self.waiting.resume_driver(cx.waker())
    }

    /// Whether it has use for more input, which the driver may then read and [pass on](Self::preload).
    #[cfg(unix)]
    #[inline]
    pub(crate) fn wants_input(&self) -> bool {
        self.state == State::Open && self.next.is_none() && !self.io.has_input()
    }

    #[cfg(unix)]
    #[inline]
    pub(crate) fn preload(&mut self, input: &[u8]) {
        self.io.borrow_input();
        self.io.preload(input);
        self.note_life();
    }

    /// Makes one try at the write that was left to the driver. False if it has to be polled for the rest.
    #[cfg(unix)]
    #[inline]
    pub(crate) fn write_postponed(&mut self) -> bool {
        if !self.outbox.is_stalled() {
            let mut cx = Context::from_waker(std::task::Waker::noop());
            _ = self.io.poll_flush(&mut cx);
            self.io.shed_buffers();
        }
        !self.io.has_output() || self.outbox.is_stalled()
    }

    /// Does what is left after a poll of the function, but for a write that it `may_postpone`. Ready once
    /// the connection has been closed, and the function `has_returned` or has had its time.
    #[inline]
    pub(crate) fn poll_suspend(
        &mut self,
        cx: &mut Context<'_>,
        has_returned: bool,
        may_postpone: bool,
    ) -> Poll<()> {
        self.drive(cx, may_postpone);
        // A receiver that was moved to another task may outlive the function without being polled. Its
        // messages must not stand in the way of the peer's close.
        if has_returned && self.take_next().is_some() {
            cx.waker().wake_by_ref();
        }
        self.waiting.suspend_driver();
        match self.state {
            State::Closed(_) if has_returned => Poll::Ready(()),
            State::Closed(_) => {
                self.liveness.poll_closing(cx, &self.io, self.settings.values(), self.is_attended)
            }
            _ => Poll::Pending,
        }
    }

    #[inline]
    pub(crate) fn io(&mut self) -> &mut BufferedIo {
        &mut self.io
    }

    /// Closes the socket for a shutdown.
    pub(crate) fn go_away(&mut self) {
        self.drains_input |= self.state == State::Open;
        self.begin_closing(CloseCode::GOING_AWAY, "");
    }

    /// Whether the function may have work to finish when the socket ends.
    pub(crate) fn is_attended(&self) -> bool {
        self.is_attended
    }

    /// Closes the stream now.
    #[cold]
    pub(crate) fn disconnect(&mut self) {
        self.fail(Error::Disconnected(io::ErrorKind::ConnectionAborted));
    }
}

/// Moving bytes.
impl Endpoint {
    /// Does all that can be done without waiting, and has `cx` woken when there is more.
    #[inline]
    fn drive(&mut self, cx: &mut Context<'_>, may_postpone: bool) {
        self.read(cx);
        if self.state == State::Open {
            self.check_liveness(cx);
        }
        if !self.subscriptions.is_empty() {
            let queued =
                self.subscriptions.queue(cx, &mut self.outbox, &mut self.io, &mut self.turn);
            queued.unwrap_or_else(|error| self.fail(error));
        }
        // A client's sender that waits is left to it, since this future may be dropped.
        let may_flush = self.role == Role::Server || !self.waiting.has_sender();
        let is_postponed = may_postpone && self.state == State::Open && !self.is_held_up();
        if may_flush && !is_postponed && self.flush(cx).is_ready() && self.state != State::Open {
            self.finish(cx);
        }
        self.io.shed_buffers();
    }

    /// Reads until a message is whole, or there is no more.
    #[inline]
    fn read(&mut self, cx: &mut Context<'_>) {
        while self.next.is_none() && matches!(self.state, State::Open | State::Closing) {
            match self.poll_step(cx) {
                Poll::Ready(Ok(())) => {}
                Poll::Ready(Err(error)) => self.fail(error),
                Poll::Pending => return,
            }
        }
    }

    #[inline]
    fn poll_step(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let is_asked = self.is_asked || !self.waiting.has_receiver();
        if self.assembler.is_inflating() {
            let message =
                ready!(self.assembler.poll_inflate(cx, is_asked, self.settings.values()))?;
            self.note_part(message);
            return Poll::Ready(Ok(()));
        }
        if self.io.has_input() {
            if self.holds_back() {
                return Poll::Pending;
            }
            ready!(self.turn.poll_proceed(cx));
            let (input, settings) = (self.io.input(), self.settings.values());
            let front = &input[..input.len().min(SMALL)];
            if let Some(next) = self.decoder.forecast(front, settings.max_message_size) {
                ready!(self.assembler.poll_room(cx, next, is_asked, settings))?;
            }
            if self.take_frame(cx)? {
                return Poll::Ready(Ok(()));
            }
        }
        if ready!(self.io.poll_fill_borrowing(cx)).map_err(Error::from_io)? == 0 {
            // The peer may still be reading, so what is queued leaves.
            let outcome = Err(Error::Disconnected(io::ErrorKind::UnexpectedEof));
            self.enter(State::Ending { outcome, is_shut: false });
        }
        self.note_life();
        Poll::Ready(Ok(()))
    }

    /// Acts on the front of the input. False if that is too short.
    #[inline]
    fn take_frame(&mut self, cx: &mut Context<'_>) -> Result<bool, Error> {
        let limit = self.settings.values().max_message_size;
        // So little at a time that the first part of a message needs no room on the budget.
        let front = self.io.input().len().min(SMALL);
        let (step, len) = self.decoder.step(&mut self.io.input_mut()[..front], limit).map_err(
            |fault| match fault {
                Fault::Protocol(cause) => Error::Protocol(cause),
                Fault::InvalidUtf8 => Error::InvalidData,
                Fault::TooLarge => Error::TooLarge { limit },
            },
        )?;
        match step {
            Step::NeedMore => return Ok(false),
            Step::Data(part) => {
                let message = self.assembler.push(&part, self.settings.values())?;
                self.note_part(message);
            }
            // A close that waits behind fragments has not been sent yet.
            Step::Ping(payload) if self.state == State::Open || self.outbox.has_fragments() => {
                let copy = &mut [0; MAX_CONTROL_LEN][..payload.len()];
                copy.copy_from_slice(payload);
                if self.io.is_congested() && !self.waiting.has_sender() {
                    _ = self.outbox.poll_flush(
                        cx,
                        &mut self.io,
                        self.settings.values().write_timeout,
                    )?;
                }
                self.outbox.pong(&mut self.io, copy)?;
            }
            Step::Ping(_) => {}
            Step::Pong => self.liveness.note_pong(),
            Step::Close(code, reason) => {
                self.peer_close = Some(Box::new((CloseCode(code), reason.into())));
                if self.state == State::Open {
                    self.outbox.close(&mut self.io, CloseCode(code), "")?;
                }
                self.enter(State::Ending { outcome: Ok(()), is_shut: false });
            }
        }
        self.io.consume(len);
        self.turn.count_frame(len);
        Ok(true)
    }

    /// Notes that a message has come further, and keeps it for the receiver if it is `whole`.
    #[inline]
    fn note_part(&mut self, whole: Option<Message>) {
        if self.assembler.has_advanced() {
            self.liveness.note_life();
        }
        let Some(message) = whole else { return };
        // What it has inflated to counts too.
        self.turn.count_bytes(message.bytes().len());
        self.next = Some(message);
        self.waiting.wake_receiver();
        if !self.waiting.has_receiver() {
            self.take_next();
        }
    }

    /// Counts traffic as a sign of life. While a message holds part of the memory budget, only its growth
    /// counts.
    #[inline]
    fn note_life(&mut self) {
        if !self.assembler.memory().is_held() {
            self.liveness.note_life();
        }
    }

    #[inline]
    fn check_liveness(&mut self, cx: &mut Context<'_>) {
        loop {
            // A pong may be waiting behind a message, or a ping behind output, which has its own timeout.
            let is_listening =
                !self.has_unreceived() && !self.holds_back() && !self.outbox.is_stalled();
            let done =
                match self.liveness.poll_open(cx, &self.io, is_listening, self.settings.values()) {
                    Poll::Pending => return,
                    Poll::Ready(Due::Ping) if self.is_next_overdue() => {
                        self.take_next();
                        Err(Error::Unreceived)
                    }
                    Poll::Ready(Due::Ping) => self.outbox.ping(&mut self.io),
                    Poll::Ready(Due::Timeout) => Err(Error::Timeout),
                };
            if let Err(error) = done {
                return self.fail(error);
            }
        }
    }

    /// Whether reading has stopped at a message, which is whole or waits for memory.
    #[inline]
    fn has_unreceived(&self) -> bool {
        self.next.is_some() || self.assembler.memory().is_waiting()
    }

    /// Whether a message that a server's function does not ask for has been on the budget for too long.
    fn is_next_overdue(&self) -> bool {
        self.role == Role::Server
            && (self.next.is_some() || (self.has_unreceived() && !self.is_asked))
            && self.assembler.memory().has_rested_for(self.settings.values().function_timeout)
    }

    #[inline]
    fn is_held_up(&self) -> bool {
        self.outbox.is_stalled() || self.outbox.has_fragments() || self.io.is_congested()
    }

    #[inline]
    fn flush(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let was_held_up = self.is_held_up();
        if self.io.has_output() || was_held_up {
            let timeout = self.settings.values().write_timeout;
            match ready!(self.outbox.poll_flush(cx, &mut self.io, timeout)) {
                Ok(()) => {}
                Err(Error::Lagged) => return self.flush_lagged(cx),
                Err(error) => self.fail_write(error),
            }
            if was_held_up {
                self.note_life();
                self.waiting.wake_all();
                _ = poll_later::<()>(cx);
            }
        }
        Poll::Ready(())
    }
}

/// Closing.
impl Endpoint {
    /// Ends the connection after `error`, and tells the peer why if that makes sense.
    #[cold]
    fn fail(&mut self, error: Error) {
        let outcome = Err(error);
        match (self.state, error.close_code()) {
            (State::Closed(_), _) => {}
            (State::Ending { outcome, .. }, _) => self.enter(State::Closed(outcome)),
            (State::Open, Some(code)) if self.outbox.close(&mut self.io, code, "").is_ok() => {
                self.enter(State::Ending { outcome, is_shut: false });
            }
            (State::Closing, Some(_)) => self.enter(State::Ending { outcome, is_shut: false }),
            _ => self.enter(State::Closed(outcome)),
        }
    }

    /// Tells a peer that the broadcast which it was being sent has left the backlog.
    #[cold]
    fn flush_lagged(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.fail(Error::Lagged);
        self.flush(cx)
    }

    /// A peer that has gone may have sent messages and a close first, so those are still read.
    #[cold]
    fn fail_write(&mut self, error: Error) {
        self.discard_output(error);
        match self.state {
            _ if error == Error::Timeout => self.fail(error),
            State::Open => {
                self.drains_input = true;
                self.enter(State::Closing);
            }
            _ => {}
        }
    }

    fn discard_output(&mut self, cause: Error) {
        if self.outbox.discard() || self.io.has_output() {
            self.io.discard_output();
            self.send_failure.get_or_insert_with(|| Box::new(cause));
        }
    }

    /// Takes a close further, once all output has left.
    #[cold]
    fn finish(&mut self, cx: &mut Context<'_>) {
        let is_busy = self.drains_input && self.has_unreceived();
        if let State::Ending { outcome, .. } = self.state
            && self.poll_end_of_stream(cx).is_ready()
        {
            self.enter(State::Closed(outcome));
        } else if !matches!(self.state, State::Closed(_))
            && self.liveness.poll_closing(cx, &self.io, self.settings.values(), is_busy).is_ready()
        {
            self.fail(Error::Timeout);
        }
    }

    /// The server closes first (RFC 6455 §7.1.1). Unless the peer has said all, its bytes are thrown
    /// away until it closes too, or a reset could take the close frame with it.
    fn poll_end_of_stream(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let (Role::Server, State::Ending { outcome, is_shut }) = (self.role, &mut self.state)
            && !*is_shut
        {
            *is_shut = ready!(Pin::new(&mut self.io.stream).poll_shutdown(cx)).is_ok();
            if outcome.is_ok() || !*is_shut {
                return Poll::Ready(());
            }
        }
        loop {
            self.io.consume(self.io.input().len());
            ready!(self.turn.poll_proceed(cx));
            match ready!(self.io.poll_fill_borrowing(cx)) {
                Ok(len @ 1..) => self.turn.count_frame(len),
                _ => return Poll::Ready(()),
            }
        }
    }

    fn enter(&mut self, state: State) {
        self.state = state;
        self.subscriptions = Subscriptions::default();
        if state != State::Closing {
            self.assembler.release();
            self.outbox.forget_sender();
        }
        if let State::Closed(outcome) = state {
            self.discard_output(outcome.err().unwrap_or(Error::Closed));
            self.io.stream = Stream::Closed;
            self.io.clear();
            self.liveness.restart_closing();
        }
        self.waiting.wake_all();
    }
}
