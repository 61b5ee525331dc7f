//! One end of a WebSocket, which its halves share. Every transition is in this file.
//!
//! ```text
//! Open ──> Closing ──> Ending ──> Closed        any ──> Closed
//!   └───────────────────^
//! ```
//!
//! Messages are gathered by an [`Inbox`] and sent by an [`Outbox`]. Pings, timeouts,
//! broadcasts and the close are seen to by [`Endpoint::drive`]. On a server the connection calls that
//! after each poll of the socket's function. On a client, receiving does.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::AsyncWrite;

use super::error::{CloseCode, Error};
use super::inbox::Inbox;
use super::liveness::{Due, Liveness};
use super::message::Message;
use super::outbox::Outbox;
use super::scheduling::{Turn, Wakers};
use super::settings::{Agreed, Settings};
use super::subscriptions::Subscriptions;
use crate::budget::{Budget, SMALL};
use crate::push::{Broadcast, Payload};
use crate::transport::{BufferedIo, Stream, poll_later};
use crate::wire::websocket::{Decoder, Fault, MAX_CONTROL_LEN, Role, Step};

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
    inbox: Inbox,
    /// Whether a server's function is taken to only send, so that no message is read for it and it
    /// has nothing to finish. That ends when it asks for a message, or learns of the end otherwise.
    is_send_only: bool,
    /// Whether a close that the function did not ask for waits while that works through the input.
    drains_input: bool,
    peer_close: Option<Box<(CloseCode, String)>>,
    outbox: Outbox,
    subscriptions: Subscriptions,
    liveness: Liveness,
    turn: Turn,
    wakers: Wakers,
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
            inbox: Inbox::new(budget.clone()),
            is_send_only: role == Role::Server,
            drains_input: false,
            peer_close: None,
            outbox: Outbox::new(role, agreed.deflate, budget),
            subscriptions: Subscriptions::default(),
            liveness: Liveness::new(agreed.settings.values()),
            settings: agreed.settings,
            turn: Turn::default(),
            wakers: Wakers::default(),
        }
    }

    pub(super) fn poll_recv(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Message>, Error>> {
        self.leave_send_only();
        self.wakers.set_receiver(None);
        let is_unblocked = self.inbox.ask();
        match self.role {
            Role::Client => self.drive(cx, false),
            // A half on another task leaves the stream to the connection.
            Role::Server if self.wakers.is_driver_running() => self.read(cx),
            Role::Server if is_unblocked || self.inbox.has_message() => self.wakers.wake_driver(),
            Role::Server => {}
        }
        if let Some(message) = self.inbox.take() {
            return Poll::Ready(Ok(Some(message)));
        }
        match self.state {
            State::Closed(outcome) => Poll::Ready(outcome.map(|()| None)),
            // A server's connection finishes the close by itself. On a client this call has to.
            State::Ending { outcome, .. } if self.role == Role::Server => {
                Poll::Ready(outcome.map(|()| None))
            }
            _ => {
                self.wakers.set_receiver(Some(cx.waker()));
                Poll::Pending
            }
        }
    }

    /// Queues a message once there is room. Ready when no more need be done for it.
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
        if self.wakers.is_driver_running() { Poll::Ready(Ok(())) } else { self.poll_sent(cx) }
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
            self.outbox
                .queue_rest(cx, &mut self.io, rest)
                .map_err(|error| self.fail_send(error))?;
        }
        // Broadcasts may have waited behind it.
        self.wakers.wake_all();
        Poll::Ready(Ok(()))
    }

    #[cold]
    fn refuse_send(&mut self) -> Error {
        self.leave_send_only();
        match self.state {
            State::Ending { outcome: Err(error), .. } | State::Closed(Err(error)) => error,
            _ => self.outbox.failure().unwrap_or(Error::Closed),
        }
    }

    #[cold]
    fn fail_send(&mut self, error: Error) -> Error {
        self.leave_send_only();
        self.fail(error);
        error
    }

    /// Ready when all output has left.
    pub(super) fn poll_sent(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.wakers.replace_sender(None);
        if self.flush(cx).is_pending() {
            self.wakers.replace_sender(Some(cx.waker().clone()));
            // The driver takes the wait over, and wakes the sender in the end.
            self.wakers.wake_driver();
            // A server may ping during a long upload. The stream wakes only one reader.
            if self.role == Role::Client && !self.wakers.has_receiver_besides(cx.waker()) {
                self.read(cx);
            }
            return Poll::Pending;
        }
        self.io.shed_buffers();
        let Some(error) = self.outbox.failure() else { return Poll::Ready(Ok(())) };
        self.leave_send_only();
        Poll::Ready(Err(error))
    }

    /// Drops messages from now on, since the receiver has been dropped.
    pub(super) fn forget_receiver(&mut self) {
        self.wakers.set_receiver(None);
        self.inbox.drop_receiver();
        self.wakers.wake_driver();
    }

    /// Leaves what is queued to the receiver, since the sender's future has been dropped.
    pub(super) fn forget_sender(&mut self, sending: Sending<'_>) {
        if let Sending::Rest(rest @ [_, ..]) = sending
            && self.outbox.needs_sender()
        {
            self.outbox.copy_rest(rest).unwrap_or_else(|error| self.fail(error));
            self.wakers.wake_all();
        }
        if self.wakers.replace_sender(None).is_some() {
            self.wakers.wake_receiver();
        }
    }

    /// Closes the socket for its function, which wants no more of it.
    pub(crate) fn close(&mut self, code: CloseCode, reason: &str) {
        self.leave_send_only();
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
            self.wakers.wake_driver();
            self.wakers.wake_receiver();
        }
    }

    pub(super) fn unsubscribe(&mut self, broadcast: &Broadcast) {
        self.subscriptions.remove(broadcast);
    }

    pub(super) fn peer_close(&self) -> Option<(CloseCode, String)> {
        self.peer_close.as_deref().cloned()
    }

    fn leave_send_only(&mut self) {
        if self.is_send_only {
            self.is_send_only = false;
            // It may have left a message in the input.
            self.wakers.wake_driver();
        }
    }

    /// Whether the input starts with a message that nobody may ever ask for. It is left there, where it
    /// takes nothing from the memory budget.
    fn holds_back(&self) -> bool {
        // Control frames have this bit of the opcode set (RFC 6455 §5.5).
        self.is_send_only
            && self.inbox.has_receiver()
            && self.io.input().first().is_some_and(|first| first & 0x08 == 0)
    }
}

/// What a server's connection asks of it.
impl Endpoint {
    /// Notes that the socket's function is about to be polled. True if `cx` has another waker than last time.
    pub(crate) fn resume(&mut self, cx: &Context<'_>) -> bool {
        self.turn.restart();
        self.wakers.resume_driver(cx.waker())
    }

    /// Whether it has use for more input, which the driver may then read and [pass on](Self::preload).
    #[cfg(unix)]
    pub(crate) fn wants_input(&self) -> bool {
        self.state == State::Open
            && !self.inbox.has_message()
            && !self.io.has_input()
            && self.inbox.direct_room(&self.decoder).is_none()
    }

    #[cfg(unix)]
    pub(crate) fn preload(&mut self, input: &[u8]) {
        self.io.borrow_input();
        self.io.preload(input);
        self.note_life();
    }

    /// Whether it has left a write to the driver, and nothing has to leave before that.
    #[cfg(unix)]
    pub(crate) fn has_postponed(&self) -> bool {
        self.state == State::Open && !self.outbox.is_stalled() && !self.io.unwritten().is_empty()
    }

    /// Makes one try at the write that was left to the driver. False if it has to be polled for the rest.
    #[cfg(unix)]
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
    pub(crate) fn poll_suspend(
        &mut self,
        cx: &mut Context<'_>,
        has_returned: bool,
        may_postpone: bool,
    ) -> Poll<()> {
        self.drive(cx, may_postpone);
        // A receiver that was moved to another task may outlive the function without being polled. Its
        // messages must not stand in the way of the peer's close.
        if has_returned && self.inbox.take().is_some() {
            cx.waker().wake_by_ref();
        }
        self.wakers.suspend_driver();
        match self.state {
            State::Closed(_) if has_returned => Poll::Ready(()),
            State::Closed(_) => {
                self.liveness.poll_closing(cx, &self.io, self.settings.values(), !self.is_send_only)
            }
            _ => Poll::Pending,
        }
    }

    pub(crate) fn io(&mut self) -> &mut BufferedIo {
        &mut self.io
    }

    /// Closes the socket for a shutdown.
    pub(crate) fn go_away(&mut self) {
        self.drains_input |= self.state == State::Open;
        self.begin_closing(CloseCode::GOING_AWAY, "");
    }

    /// Whether the function has never received, and so has no work to finish when the socket ends.
    pub(crate) fn is_send_only(&self) -> bool {
        self.is_send_only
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
        let may_flush = self.role == Role::Server || !self.wakers.has_sender();
        let is_postponed =
            may_postpone && self.state == State::Open && !self.outbox.is_backed_up(&self.io);
        if may_flush && !is_postponed && self.flush(cx).is_ready() && self.state != State::Open {
            self.finish(cx);
        }
        self.io.shed_buffers();
    }

    /// Reads until a message is whole, or there is no more.
    fn read(&mut self, cx: &mut Context<'_>) {
        while !self.inbox.has_message() && matches!(self.state, State::Open | State::Closing) {
            match self.poll_step(cx) {
                Poll::Ready(Ok(())) => {}
                Poll::Ready(Err(error)) => self.fail(error),
                Poll::Pending => return,
            }
        }
    }

    fn poll_step(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        if self.inbox.is_inflating() {
            ready!(self.inbox.poll_inflate(cx, self.settings.values()))?;
            self.note_part();
            return Poll::Ready(Ok(()));
        }
        if self.io.has_input() {
            if self.holds_back() {
                return Poll::Pending;
            }
            ready!(self.turn.poll_proceed(cx));
            let input = self.io.input();
            let settings = self.settings.values();
            let front = &input[..input.len().min(SMALL)];
            if let Some(next) = self.decoder.forecast(front, settings.max_message_size) {
                ready!(self.inbox.poll_room(cx, next, settings))?;
            }
            if self.take_frame(cx)? {
                return Poll::Ready(Ok(()));
            }
        }
        let read = match self.inbox.direct_room(&self.decoder) {
            Some(room) => ready!(self.poll_payload(cx, room))?,
            None => ready!(self.io.poll_fill_borrowing(cx)).map_err(Error::from_io)?,
        };
        if read == 0 {
            // The peer may still be reading, so what is queued leaves.
            let outcome = Err(Error::Disconnected(io::ErrorKind::UnexpectedEof));
            self.enter(State::Ending { outcome, is_shut: false });
        }
        self.note_life();
        Poll::Ready(Ok(()))
    }

    /// Reads up to `room` bytes of a long payload straight into its message. The input is empty, since
    /// any byte of a payload makes a step.
    fn poll_payload(&mut self, cx: &mut Context<'_>, room: usize) -> Poll<Result<usize, Error>> {
        ready!(self.turn.poll_proceed(cx));
        let settings = self.settings.values();
        let len =
            ready!(self.inbox.poll_read(cx, &mut self.io, &mut self.decoder, room, settings))?;
        self.note_part();
        self.turn.count_frame(len);
        Poll::Ready(Ok(len))
    }

    /// Acts on the front of the input. False if that is too short.
    fn take_frame(&mut self, cx: &mut Context<'_>) -> Result<bool, Error> {
        let limit = self.settings.values().max_message_size;
        // So little at a time that the first part of a message needs no room on the budget.
        let front = self.io.input().len().min(SMALL);
        let input = &mut self.io.input_mut()[..front];
        let (step, len) = self.decoder.step(input, limit).map_err(|fault| match fault {
            Fault::Protocol(cause) => Error::Protocol(cause),
            Fault::InvalidUtf8 => Error::InvalidData,
            Fault::TooLarge => Error::TooLarge { limit },
        })?;
        match step {
            Step::NeedMore => return Ok(false),
            Step::Data(part) => {
                self.inbox.push(&part, self.settings.values())?;
                self.note_part();
            }
            // A close that waits behind fragments has not been sent yet.
            Step::Ping(payload) if self.state == State::Open || self.outbox.has_fragments() => {
                let copy = &mut [0; MAX_CONTROL_LEN][..payload.len()];
                copy.copy_from_slice(payload);
                if self.io.is_congested() && !self.wakers.has_sender() {
                    let timeout = self.settings.values().write_timeout;
                    _ = self.outbox.poll_flush(cx, &mut self.io, timeout)?;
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

    /// Notes that a message has come further, and tells the receiver if it is whole.
    fn note_part(&mut self) {
        if self.inbox.has_advanced() {
            self.liveness.note_life();
        }
        let Some(len) = self.inbox.message_len() else { return };
        // What it has inflated to counts too.
        self.turn.count_bytes(len);
        self.wakers.wake_receiver();
        if !self.inbox.has_receiver() {
            self.inbox.take();
        }
    }

    /// Counts traffic as a sign of life. While a message holds part of the memory budget, only its growth
    /// counts.
    fn note_life(&mut self) {
        if !self.inbox.is_on_budget() {
            self.liveness.note_life();
        }
    }

    fn check_liveness(&mut self, cx: &mut Context<'_>) {
        loop {
            // A pong may be waiting behind a message, or a ping behind output, which has its own timeout.
            let is_listening =
                !self.inbox.is_blocked() && !self.holds_back() && !self.outbox.is_stalled();
            let settings = self.settings.values();
            let done = match self.liveness.poll_open(cx, &self.io, is_listening, settings) {
                Poll::Pending => return,
                Poll::Ready(Due::Ping)
                    if self.role == Role::Server
                        && self.inbox.is_neglected_for(settings.function_timeout) =>
                {
                    self.inbox.take();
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

    fn flush(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let was_backed_up = self.outbox.is_backed_up(&self.io);
        if self.io.has_output() || was_backed_up {
            let timeout = self.settings.values().write_timeout;
            match ready!(self.outbox.poll_flush(cx, &mut self.io, timeout)) {
                Ok(()) => {}
                Err(Error::Lagged) => return self.flush_lagged(cx),
                Err(error) => self.fail_write(error),
            }
            if was_backed_up {
                self.note_life();
                self.wakers.wake_all();
                // Broadcasts that had no room are queued in the next poll.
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
        self.outbox.discard(&mut self.io, error);
        match self.state {
            _ if error == Error::Timeout => self.fail(error),
            State::Open => {
                self.drains_input = true;
                self.enter(State::Closing);
            }
            _ => {}
        }
    }

    /// Takes a close further, once all output has left.
    #[cold]
    fn finish(&mut self, cx: &mut Context<'_>) {
        let is_busy = self.drains_input && self.inbox.is_blocked();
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
            self.inbox.discard_partial();
            self.outbox.forget_sender();
        }
        if let State::Closed(outcome) = state {
            self.outbox.discard(&mut self.io, outcome.err().unwrap_or(Error::Closed));
            self.io.stream = Stream::Closed;
            self.io.clear();
            self.liveness.restart_closing();
        }
        self.wakers.wake_all();
    }
}
