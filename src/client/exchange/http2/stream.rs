//! The state of an exchange on an HTTP/2 stream. Dropping it resets the stream, and no other.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::Method;
use tokio::runtime;
use tokio::time::Instant;

use super::connection::{Connection, Permit, State};
use super::fields::{Head, Unfit, check_trailers_size};
use super::responses::{StreamData, Waiter};
use super::trial::is_rejecting_code;
use crate::budget::SMALL;
use crate::client::exchange::head::{self, HeadContext};
use crate::client::exchange::step::{BodyMode, Step, Timeout, Written};
use crate::client::settings::Settings;
use crate::client::{Error, ErrorKind, Phase};
use crate::message::{Headers, Request, Response, Timings, check_trailers};
use crate::transport::{Activity, Stream};
use crate::wire::http2::{ErrorCode, Holdup, Reset, StreamKey};
use crate::wire::{BodyEncoder, Framing, ProtocolError, misuse};
use crate::{large_buffers, spare_buffers};

/// The least and the most that one read of a streamed body is limited to.
const MIN_SLICE: usize = 16 * 1024;
const MAX_SLICE: usize = 64 * 1024;

pub(in crate::client) struct Http2Stream {
    connection: Arc<Connection>,
    exchange: StreamState,
}

/// Kept apart from the connection, so that its methods can run while that is locked.
struct StreamState {
    key: StreamKey,
    reading: Reading,
    writing: Writing,
    /// The connection's count of reads when the request was queued.
    reads: Option<u64>,
    stopwatch: Option<Box<Stopwatch>>,
}

struct Stopwatch {
    /// Those of the dial, if this is the connection's first stream.
    timings: Timings,
    began: Instant,
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Reading {
    Head,
    Body,
    Done,
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Writing {
    /// Not all of the request has been queued.
    Body,
    Queued,
    /// It will never be whole.
    Stopped,
}

/// Writing the request.
impl Http2Stream {
    /// Takes a place on `connection` for a call on `runtime`, if there is room.
    #[inline]
    pub(in crate::client) fn open(
        connection: &Arc<Connection>,
        runtime: runtime::Id,
        now: Instant,
    ) -> Option<Self> {
        let (key, timings) = connection.open(runtime, now)?;
        let stopwatch =
            connection.settings.record_timings.then(|| Box::new(Stopwatch { timings, began: now }));
        let exchange = StreamState {
            key,
            reading: Reading::Head,
            writing: Writing::Body,
            reads: None,
            stopwatch,
        };
        Some(Self { connection: Arc::clone(connection), exchange })
    }

    pub(in crate::client) fn address(&self) -> usize {
        self.connection.address
    }

    /// Queues the head of `request`, unless this is no place for it. It is written as for HTTP/1
    /// first, so that both protocols send the same fields.
    pub(in crate::client) fn begin(
        &mut self,
        request: &Request,
        framing: Framing,
        is_cross_origin: bool,
        settings: &Settings,
    ) -> Result<(), Unfit> {
        let Self { connection, exchange } = self;
        if connection.learned.requires_http1() && !request.is_grpc() {
            return Err(Unfit::NeedsHttp1);
        }
        let mut text = spare_buffers::take();
        let context = HeadContext { address: connection.address, forwarded: None, is_cross_origin };
        head::write(&mut text, request, request.headers().known(), framing, context, settings);
        let head = Head { request, scheme: connection.destination.scheme(), text: &text };
        let begun = connection.with(|state| {
            let untried = head.check_size(state, &connection.learned, settings)?;
            let is_head = *request.method() == Method::HEAD;
            state.endpoint.sender().send_request(
                exchange.key,
                is_head,
                !framing.has_content(),
                |block| head.for_each_field(|name, value| block.field(name, value)),
            );
            if let Some(size) = untried {
                state.begin_trial(exchange.key, size);
            }
            state.endpoint[exchange.key].user.is_relayed = request.is_relayed();
            state.memory.widen(&mut state.endpoint, exchange.key);
            exchange.reads = Some(state.liveness.reads());
            Ok(())
        });
        spare_buffers::offer(&mut text);
        if let Some(stopwatch) = &mut exchange.stopwatch {
            stopwatch.began = Instant::now();
        }
        begun
    }

    /// Keeps `turn` for as long as its head is on trial.
    pub(in crate::client) fn keep_during_trial(&self, turn: Permit) {
        let unneeded = self
            .connection
            .with(|state| if state.has_trial() { state.turn.replace(turn) } else { Some(turn) });
        drop(unneeded);
    }

    /// How much of the body is worth keeping, in case the server refuses the stream.
    pub(in crate::client) fn replay_limit(&self) -> usize {
        let key = self.exchange.key;
        let max = self.connection.max_replay_size;
        self.connection.with(|state| match state.endpoint[key].user.status {
            Some(_) => 0,
            // A server gives no credit to a stream that its GOAWAY leaves out.
            None if state.endpoint.is_credited(key) => max.min(SMALL),
            None => max,
        })
    }

    /// Queues all of `bytes`, however much is waiting.
    pub(in crate::client) fn queue(
        &mut self,
        outgoing: &mut BodyEncoder,
        mut bytes: &[u8],
    ) -> io::Result<()> {
        self.connection.with(|state| {
            while !bytes.is_empty() {
                bytes = &bytes[self.exchange.write(state, outgoing, bytes)?..];
            }
            Ok(())
        })
    }

    /// Notes that the whole request has been queued.
    #[inline]
    pub(in crate::client) fn end_request(&mut self) {
        if self.exchange.writing == Writing::Body {
            self.exchange.writing = Writing::Queued;
        }
    }

    /// Does one step of writing the body. After an error a response may still be read.
    pub(in crate::client) fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        outgoing: &mut BodyEncoder,
        step: Step<'_>,
        timeout: impl Timeout,
    ) -> Poll<Written> {
        let exchange = &mut self.exchange;
        let written = self.connection.with(|state| {
            let stream = &state.endpoint[exchange.key];
            if stream.user.status.is_none()
                && stream.reset().is_some_and(|it| it != Reset::Cancelled)
            {
                return exchange.poll_failure(state, Phase::Send).map(Err);
            } else if exchange.writing == Writing::Stopped || stream.reset().is_some() {
                return Poll::Ready(Err(Error::upload_ended()));
            }
            Poll::Ready(Ok(match (step, stream.outbox.is_empty()) {
                (Step::File(..), _) => Err(io::ErrorKind::Unsupported.into()),
                (Step::End(trailers), _) => exchange.finish(state, *outgoing, trailers),
                (Step::Bytes(bytes), true) => exchange.write(state, outgoing, bytes),
                (Step::Flush, true) => Ok(0),
                _ => {
                    let waited = exchange.poll_wait(cx, state, |data| &mut data.writer, timeout);
                    return waited.map(|()| Err(Error::timeout(Phase::Send)));
                }
            }))
        });
        written.map_err(|error| {
            self.abandon_request();
            self.label(error)
        })
    }

    /// Does nothing, since the driver does all the writing.
    pub(in crate::client) fn leave_writing(&mut self) {}

    /// Ends a request that is not whole. Only a reset can tell the server that, so it ends the
    /// response too, unless that has all arrived.
    #[cold]
    pub(in crate::client) fn abandon_request(&mut self) {
        if std::mem::replace(&mut self.exchange.writing, Writing::Stopped) != Writing::Stopped {
            self.connection
                .with(|state| state.endpoint.cancel(self.exchange.key, ErrorCode::CANCEL));
        }
    }
}

/// Reading the response.
impl Http2Stream {
    /// Reads as much into `response` as `body_mode` says.
    #[inline]
    pub(in crate::client) fn poll_response(
        &mut self,
        cx: &mut Context<'_>,
        response: &mut Response,
        body_mode: BodyMode,
        timeout: impl Timeout,
    ) -> Poll<Result<(), Error>> {
        self.poll_read(cx, timeout, |exchange, state, connection| {
            exchange.read_response(state, connection, response, body_mode)
        })
    }

    /// Appends the next bytes of a streamed body, and at its end the trailers. Zero means that it
    /// is whole.
    pub(in crate::client) fn poll_body(
        &mut self,
        cx: &mut Context<'_>,
        content: (&mut Vec<u8>, &mut Headers),
        timeout: impl Timeout,
    ) -> Poll<Result<usize, Error>> {
        self.poll_read(cx, timeout, |exchange, state, _| {
            // What the reader holds is on no budget, so one that has never kept up gets little.
            let slice = state.endpoint[exchange.key].inbox.window() / 4;
            exchange.read_body(state, content, slice.clamp(MIN_SLICE, MAX_SLICE))
        })
    }

    /// Reads what has come of the response while the request is still being written, so that a
    /// refusal is noticed and a server that answers as it reads is never blocked.
    pub(in crate::client) fn read_early_response(
        &mut self,
        cx: &mut Context<'_>,
        response: &mut Response,
        body_mode: BodyMode,
    ) -> Result<(), Error> {
        let Self { connection, exchange } = self;
        let read = connection.with(|state| {
            state.endpoint[exchange.key].user.writer.register(cx);
            match exchange.read_response(state, connection, response, BodyMode::Streamed) {
                // The body of a refusal can wait, since nothing more is going to be written.
                Poll::Ready(Ok(())) if exchange.writing != Writing::Stopped => {
                    exchange.read_response(state, connection, response, body_mode)
                }
                read => read,
            }
        });
        if let Poll::Ready(Err(error)) = read { Err(self.label(error)) } else { Ok(()) }
    }

    #[inline]
    fn poll_read<T>(
        &mut self,
        cx: &mut Context<'_>,
        timeout: impl Timeout,
        read: impl FnOnce(&mut StreamState, &mut State, &Connection) -> Poll<Result<T, Error>>,
    ) -> Poll<Result<T, Error>> {
        let Self { connection, exchange } = self;
        let polled = connection.with(|state| match read(exchange, state, connection) {
            Poll::Pending => {
                exchange.poll_wait(cx, state, |data| &mut data.reader, timeout).map(|()| None)
            }
            read => read.map(Some),
        });
        polled.map(|read| read.ok_or_else(|| self.timed_out())?.map_err(|error| self.label(error)))
    }
}

/// How the exchange stands.
impl Http2Stream {
    pub(in crate::client) fn is_request_stopped(&self) -> bool {
        self.exchange.writing == Writing::Stopped
    }

    /// Whether all of the request has been handed to the connection.
    pub(in crate::client) fn is_request_sent(&self) -> bool {
        self.exchange.writing == Writing::Queued
            && self.connection.with(|state| state.endpoint[self.exchange.key].outbox.has_ended())
    }

    pub(in crate::client) fn has_head(&self) -> bool {
        self.exchange.reading != Reading::Head
    }

    pub(in crate::client) fn is_response_done(&self) -> bool {
        self.exchange.reading == Reading::Done
    }

    /// The bytes of the body still to come, if the head declared a length. Zero means that trailers
    /// cannot follow either.
    pub(in crate::client) fn remaining(&self) -> Option<u64> {
        match self.exchange.reading {
            Reading::Done => Some(0),
            _ => self
                .connection
                .with(|state| state.endpoint[self.exchange.key].inbox.left())
                .filter(|&left| left > 0),
        }
    }

    /// Whether reading the rest of the body will not wait, and will take little off the budget.
    pub(in crate::client) fn has_arrived(&self) -> bool {
        self.connection.with(|state| {
            let inbox = &state.endpoint[self.exchange.key].inbox;
            inbox.has_ended() && inbox.unread() <= MAX_SLICE
        })
    }

    /// Whether the server has begun to answer.
    pub(in crate::client) fn has_received(&self) -> bool {
        self.connection.with(|state| state.endpoint[self.exchange.key].user.status.is_some())
    }

    /// Whether the server may have acted on the request.
    pub(in crate::client) fn has_sent(&self) -> bool {
        self.exchange.reads.is_some() && !self.was_refused()
    }

    /// Whether the server has said that it will not act on the request (RFC 9113 §8.7).
    pub(in crate::client) fn was_refused(&self) -> bool {
        self.connection.with(|state| {
            matches!(state.endpoint[self.exchange.key].reset(), Some(Reset::Unprocessed(_)))
                && self.exchange.failed_trial(state).is_none()
        })
    }

    pub(in crate::client) fn traffic(&self) -> u64 {
        self.connection.with(|state| self.exchange.activity(state, &Stream::Closed).traffic())
    }

    #[cold]
    pub(in crate::client) fn timed_out(&self) -> Error {
        self.label(Error::timeout(match self.exchange.reading {
            Reading::Body => Phase::Body,
            Reading::Head if self.is_request_sent() => Phase::Head,
            _ => Phase::Send,
        }))
    }

    /// Adds the host to `error`, and whether the server may have acted on the request.
    #[cold]
    pub(in crate::client) fn label(&self, error: Error) -> Error {
        error.at(&self.connection.destination).sent(self.has_sent())
    }
}

impl Drop for Http2Stream {
    #[inline]
    fn drop(&mut self) {
        self.connection.release(self.exchange.key, self.exchange.reads);
    }
}

impl StreamState {
    /// Takes the front of `bytes`. A body of a declared length ends with its last byte.
    fn write(
        &mut self,
        state: &mut State,
        outgoing: &mut BodyEncoder,
        bytes: &[u8],
    ) -> io::Result<usize> {
        outgoing.admit(bytes.len() as u64)?;
        if bytes.is_empty() {
            return Ok(0);
        }
        let is_last = *outgoing == BodyEncoder::Sized { left: bytes.len() as u64 };
        Ok(outgoing.count(state.endpoint.sender().write(self.key, bytes, is_last)))
    }

    fn finish(
        &mut self,
        state: &mut State,
        outgoing: BodyEncoder,
        trailers: &Headers,
    ) -> io::Result<usize> {
        outgoing.check_end()?;
        check_trailers(trailers).map_err(misuse)?;
        if state.endpoint.session().peer_takes_trailers() {
            check_trailers_size(trailers, state)?;
            state.endpoint.sender().finish(self.key, trailers.iter());
        } else {
            state.endpoint.sender().finish(self.key, std::iter::empty());
        }
        Ok(0)
    }

    #[inline]
    fn read_response(
        &mut self,
        state: &mut State,
        connection: &Connection,
        response: &mut Response,
        body_mode: BodyMode,
    ) -> Poll<Result<(), Error>> {
        if self.reading == Reading::Head {
            std::task::ready!(self.read_head(state, connection, response))?;
        }
        let inbox = &state.endpoint[self.key].inbox;
        let limit = connection.settings.max_body_size;
        if body_mode == BodyMode::Buffered && inbox.least_len() > limit {
            return Poll::Ready(Err(Error::from_io(
                Phase::Body,
                ProtocolError::BodyTooLarge { limit }.into(),
            )));
        }
        while self.reading == Reading::Body
            && (body_mode == BodyMode::Buffered || state.endpoint[self.key].inbox.is_done())
        {
            let (body, trailers) = response.content_mut();
            let inbox = &state.endpoint[self.key].inbox;
            let total = inbox.left().map(|left| left + body.len() as u64);
            large_buffers::reserve_for_download(body, inbox.unread(), total);
            std::task::ready!(self.read_body(state, (body, trailers), usize::MAX))?;
        }
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn read_head(
        &mut self,
        state: &mut State,
        connection: &Connection,
        response: &mut Response,
    ) -> Poll<Result<(), Error>> {
        for (status, headers) in state.endpoint[self.key].user.interims.take() {
            response.interims().into_iter().for_each(|it| it.push(status, headers.clone()));
        }
        let stream = &state.endpoint[self.key];
        let Some(status) = stream.user.status else {
            return self.poll_failure(state, Phase::Head).map(Err);
        };
        let status =
            status.map_err(|refusal| Error::new(ErrorKind::Protocol, Phase::Head, refusal))?;
        response.receive_http2(status, &stream.user.headers);
        let timings = self.stopwatch.as_deref().map(|&Stopwatch { timings, began }| Timings {
            first_byte: began.elapsed(),
            ..timings
        });
        response.set_provenance(connection.ends, timings.as_ref());
        self.reading = Reading::Body;
        // A server that refuses has no use for the rest of an upload.
        if !status.is_success() && !stream.outbox.has_ended() {
            self.writing = Writing::Stopped;
        }
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn read_body(
        &mut self,
        state: &mut State,
        (body, trailers): (&mut Vec<u8>, &mut Headers),
        max: usize,
    ) -> Poll<Result<usize, Error>> {
        let len = state.memory.read(&mut state.endpoint, self.key, body, max);
        let stream = &state.endpoint[self.key];
        if stream.inbox.is_done() {
            if std::mem::replace(&mut self.reading, Reading::Done) != Reading::Done
                && !stream.user.trailers.is_empty()
            {
                trailers.clone_from(&stream.user.trailers);
            }
        } else if len == 0 {
            return self.poll_failure(state, Phase::Body).map(Err);
        }
        Poll::Ready(Ok(len))
    }

    /// Ready if nothing more is going to come.
    #[inline]
    fn poll_failure(&self, state: &State, phase: Phase) -> Poll<Error> {
        let Some(reset) = state.endpoint[self.key].reset() else { return Poll::Pending };
        if let Some(code) = self.failed_trial(state) {
            let cause =
                format!("the server turned away a head that is unusually large (HTTP/2 {code})");
            return Poll::Ready(Error::new(ErrorKind::HeadTooLarge, phase, cause));
        }
        Poll::Ready(match (reset, &state.failure) {
            (Reset::Disconnected(None), Some(failure)) => failure.clone().in_phase(phase),
            (Reset::Fault(fault), _) => Error::new(ErrorKind::Protocol, phase, fault),
            _ => Error::new(ErrorKind::Closed, phase, reset),
        })
    }

    /// The code with which the server has turned away a head that was on trial.
    fn failed_trial(&self, state: &State) -> Option<ErrorCode> {
        let stream = &state.endpoint[self.key];
        let is_unanswered = stream.user.is_on_trial && stream.user.status.is_none();
        stream.reset()?.code().filter(|&code| is_unanswered && is_rejecting_code(code))
    }

    /// Has one direction wait for news. Ready at its `timeout`.
    #[inline]
    fn poll_wait(
        &self,
        cx: &mut Context<'_>,
        state: &mut State,
        direction: fn(&mut StreamData) -> &mut Waiter,
        timeout: impl Timeout,
    ) -> Poll<()> {
        // The socket is the driver's, so there is none to ask.
        let none = Stream::Closed;
        let activity = self.activity(state, &none);
        let waiter = direction(&mut state.endpoint[self.key].user);
        waiter.register(cx);
        std::task::ready!(timeout(cx, activity, &mut waiter.timer));
        // That counts as progress, which starts a timeout anew and does not move a deadline.
        if self.reading != Reading::Done && state.endpoint.excuse_wait(self.key) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    #[inline]
    fn activity<'a>(&self, state: &State, socket: &'a Stream) -> Activity<'a> {
        let stream = &state.endpoint[self.key];
        let read = stream.inbox.received() + u64::from(stream.user.status.is_some());
        let written = match state.endpoint.holdup(self.key) {
            Some(Holdup::Credit(progress)) => progress,
            Some(Holdup::Output) => state.endpoint.totals().taken,
            None => stream.outbox.progress(),
        };
        Activity { stream: socket, read, written, has_output: !stream.outbox.is_empty() }
    }
}
