//! One HTTP/1 connection while it is busy: how far the request has been read, how far the response
//! has been written, and whether another request may follow. Every transition is in this file.
//!
//! ```text
//! Reading   AwaitingContinue ──> Body ──> Done       any ──> Failed
//!                                 └─────> Discarding
//!
//! Writing   Head ──> Body ──> Done                   Head, Body ──> Aborted
//!            └────────────────^                      Head, Done ──> Upgraded
//! ```
//!
//! [`Http1Connection::keeps_alive`] decides, just before the head is written, whether the
//! connection is kept. After that only a failure or a shutdown closes it.

use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use http::{StatusCode, Version};
use tokio::io::AsyncWrite;
use tokio::time::Instant;

use super::timed_io::TimedIo;
use crate::message::{ResponseEncoder, Source};
use crate::server::core::config::RequestLimits;
use crate::server::core::hooks::ConnectionInfo;
use crate::server::core::peer::Peer;
use crate::server::core::worker::Worker;
use crate::server::protocol::progress::{Delivery, ResponseProgress, body_has_ended};
#[cfg(feature = "websocket")]
use crate::server::protocol::websocket::WebSocketConnection;
use crate::spare_buffers;
use crate::transport::{BufferedIo, Incoming, Outgoing, Pipe, Stream, misuse};
use crate::wire::encode::{self, MethodKind, Persistence};
use crate::wire::{Framing, ProtocolError, RequestHead, Strictness};
use crate::{Headers, InvalidField, Response, Upgraded};

/// The most bytes of empty lines between two requests.
const MAX_BLANK_BYTES: u8 = 64;

pub(crate) struct Http1Connection {
    io: TimedIo,
    peer: Peer,
    worker: Rc<Worker>,
    /// As the request's head had them, where editing the request cannot change them.
    method: MethodKind,
    version: Version,
    reading: Reading,
    writing: Writing,
    keep_alive: KeepAlive,
    /// What the connection goes on as, after an upgrade.
    #[cfg(feature = "websocket")]
    successor: Option<Box<WebSocketConnection>>,
}

enum Reading {
    /// The client waits for `100 Continue` before it sends the body.
    AwaitingContinue(Incoming),
    Body(Incoming),
    /// The rest of the body is thrown away to reach the next request, so no handle may read it.
    Discarding(Incoming),
    Done,
    Failed(ProtocolError),
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Writing {
    /// The head is still to be written.
    Head,
    Body(Outgoing),
    Done,
    /// The response cannot be completed.
    Aborted {
        /// Whether an ordinary close would pass for the end of the body.
        reset: bool,
    },
    Upgraded,
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum KeepAlive {
    Yes,
    /// The client asked for the close, so it will send no more.
    ClientCloses,
    /// The close is news to the client, which may still be sending.
    ServerCloses,
}

/// What is left to do once a request is over.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum Remaining {
    /// Another request may follow, behind what is left of this one's body.
    Keep,
    /// The output is flushed, and the write side shut.
    HalfClose,
    /// The output is flushed, and the connection reset.
    Reset,
    /// The stream has been closed or handed over.
    Nothing,
}

/// Taking a connection in and out.
impl Http1Connection {
    pub(crate) fn vacant(worker: &Rc<Worker>) -> Self {
        Self {
            io: TimedIo::default(),
            peer: Peer::vacant(worker),
            worker: Rc::clone(worker),
            method: MethodKind::Other,
            version: Version::HTTP_11,
            reading: Reading::Done,
            writing: Writing::Done,
            keep_alive: KeepAlive::Yes,
            #[cfg(feature = "websocket")]
            successor: None,
        }
    }

    /// Trades the connection that this holds for another. Either may be vacant.
    #[inline]
    pub(crate) fn swap(&mut self, stream: &mut Stream, peer: &mut Peer) {
        std::mem::swap(&mut self.io.buffered_mut().stream, stream);
        std::mem::swap(&mut self.peer, peer);
    }

    /// Forgets what is left of a connection, and frees buffers of over `max` bytes.
    #[inline]
    pub(crate) fn reset(&mut self, max: usize) {
        self.io.reset(max);
    }

    /// Moves the connection and its request to a new value, which has no buffers.
    pub(crate) fn split_off(&mut self) -> Self {
        self.count_traffic();
        Self {
            io: self.io.take_compact(),
            peer: std::mem::replace(&mut self.peer, Peer::vacant(&self.worker)),
            worker: Rc::clone(&self.worker),
            reading: std::mem::replace(&mut self.reading, Reading::Done),
            writing: std::mem::replace(&mut self.writing, Writing::Done),
            #[cfg(feature = "websocket")]
            successor: None,
            ..*self
        }
    }

    #[inline]
    pub(crate) fn info(&self) -> &ConnectionInfo {
        self.peer.info()
    }

    #[inline]
    pub(crate) fn buffered(&mut self) -> &mut BufferedIo {
        self.io.buffered_mut()
    }

    pub(crate) fn socket_addr(&self) -> Option<SocketAddr> {
        self.io.buffered().stream.local_addr()
    }

    #[inline]
    pub(crate) fn io(&mut self) -> &mut TimedIo {
        &mut self.io
    }

    #[inline]
    pub(crate) fn count_traffic(&mut self) {
        let written = self.io.count_traffic(self.worker.counters());
        self.peer.count_written(written);
    }
}

/// The start and the end of a request.
impl Http1Connection {
    /// Takes `head` from the input and starts on its request. Returns that one's number.
    #[inline(always)]
    pub(crate) fn begin(&mut self, head: &RequestHead) -> u64 {
        self.io.buffered_mut().consume(head.len);
        let (number, config) = (self.peer.begin_request(&self.worker), self.worker.config());
        let has_body = !matches!(head.framing, Framing::None | Framing::Length(0));
        if has_body {
            let body = Incoming::new(head.framing, Strictness::Strict, config.head_limits);
            self.reading = match head.expects_continue {
                true => Reading::AwaitingContinue(body),
                false => Reading::Body(body),
            };
        } else if !matches!(self.reading, Reading::Done) {
            self.reading = Reading::Done;
        }
        self.writing = Writing::Head;
        self.version = head.version;
        self.method = MethodKind::of(&head.method);
        self.keep_alive = match head.persistent {
            true if number < config.max_requests_per_connection => KeepAlive::Yes,
            // After a body, old clients send a stray CRLF.
            false if !has_body => KeepAlive::ClientCloses,
            _ => KeepAlive::ServerCloses,
        };
        number
    }

    /// Like [`Self::begin`], for a head that is refused. It is still at the front of the input.
    #[cold]
    pub(crate) fn begin_refused(&mut self) -> u64 {
        let is_head = self.io.buffered().input().starts_with(b"HEAD ");
        self.method = if is_head { MethodKind::Head } else { MethodKind::Other };
        (self.version, self.keep_alive) = (Version::HTTP_11, KeepAlive::ServerCloses);
        (self.reading, self.writing) = (Reading::Done, Writing::Head);
        self.peer.begin_request(&self.worker)
    }

    /// Whether the client speaks HTTP/2 by prior knowledge, and may (RFC 9113 §3.3).
    #[cfg(feature = "http2")]
    #[cold]
    pub(crate) fn has_http2_preface(&self) -> bool {
        self.worker.config().http2.is_some()
            && self.peer.is_new()
            && !self.info().is_tls()
            && self.io.buffered().input().starts_with(b"PRI * HTTP/2.0\r\n")
    }

    /// Skips the empty lines at the front of the input, as RFC 9112 §2.2 asks before a request.
    #[cold]
    pub(crate) fn skip_blank_lines(&mut self) -> Result<(), ProtocolError> {
        loop {
            let len = match self.io.buffered().input() {
                [b'\r', b'\n', ..] => 2,
                [b'\n', ..] => 1,
                _ => return Ok(()),
            };
            if self.peer.count_blank_bytes(len) > MAX_BLANK_BYTES {
                return Err(ProtocolError::TooManyBlankLines);
            }
            self.io.buffered_mut().consume(len.into());
        }
    }

    /// Tells the request's handles that it is over.
    #[inline]
    pub(crate) fn wake_handles(&mut self) {
        self.io.wakers().wake_handles();
    }

    /// What is left to do, now that the request is over.
    pub(crate) fn remaining(&self) -> Remaining {
        match (self.writing, self.keep_alive) {
            _ if self.io.is_broken() => Remaining::Nothing,
            (Writing::Upgraded, _) => Remaining::Nothing,
            (Writing::Aborted { reset: true }, _) => Remaining::Reset,
            (Writing::Done, KeepAlive::Yes) => Remaining::Keep,
            _ => Remaining::HalfClose,
        }
    }

    /// Whether the client has said all that it will, so that a close cannot cause a reset.
    pub(crate) fn client_is_done(&self) -> bool {
        self.keep_alive == KeepAlive::ClientCloses && self.io.buffered().input().is_empty()
    }
}

/// Reading.
impl Http1Connection {
    pub(crate) fn awaits_continue(&self) -> bool {
        matches!(self.reading, Reading::AwaitingContinue(_))
            && self.io.buffered().input().is_empty()
    }

    /// Queues `100 Continue` if the client waits for it, unless the body is going to be refused.
    pub(crate) fn queue_continue(&mut self, max_body_size: u64) -> io::Result<()> {
        let (Reading::AwaitingContinue(body), Writing::Head) = (&mut self.reading, self.writing)
        else {
            return Ok(());
        };
        let checked = body.check(max_body_size);
        if checked.is_ok() {
            self.reading = Reading::Body(std::mem::take(body));
            self.io.buffered_mut().output.extend_from_slice(encode::CONTINUE);
            self.io.wakers().wake_driver();
        }
        self.update_reading();
        checked
    }

    /// See [`Incoming::poll_append`].
    #[inline]
    pub(crate) fn poll_body(
        &mut self,
        cx: &mut Context<'_>,
        (body, trailers): (&mut Vec<u8>, &mut Headers),
        limits: &RequestLimits,
        deadline: Option<Instant>,
    ) -> Poll<io::Result<usize>> {
        match self.reading {
            Reading::AwaitingContinue(_) => self.queue_continue(limits.max_body_size)?,
            Reading::Discarding(_) => return Poll::Ready(Err(misuse("the request is over"))),
            Reading::Body(_) | Reading::Done | Reading::Failed(_) => {}
        }
        self.poll_incoming(cx, (body, trailers), limits, deadline)
    }

    /// Throws away the next piece of the body, and returns its length. Zero is the end.
    pub(crate) fn poll_discard(
        &mut self,
        cx: &mut Context<'_>,
        limits: &RequestLimits,
    ) -> Poll<io::Result<usize>> {
        if let Reading::Body(body) = &mut self.reading {
            self.reading = Reading::Discarding(std::mem::take(body));
        }
        let mut piece = spare_buffers::take();
        let read = self.poll_incoming(cx, (&mut piece, &mut Headers::new()), limits, None);
        spare_buffers::offer(&mut piece);
        read
    }

    #[inline]
    fn poll_incoming(
        &mut self,
        cx: &mut Context<'_>,
        (body, trailers): (&mut Vec<u8>, &mut Headers),
        limits: &RequestLimits,
        deadline: Option<Instant>,
    ) -> Poll<io::Result<usize>> {
        let incoming = match &mut self.reading {
            Reading::AwaitingContinue(it) | Reading::Body(it) | Reading::Discarding(it) => it,
            Reading::Done => return Poll::Ready(Ok(0)),
            Reading::Failed(error) => return Poll::Ready(Err((*error).into())),
        };
        let read = self.io.poll_shared_input(cx, |io, cx| {
            incoming.poll_append(cx, io, body, trailers, limits.max_body_size)
        });
        let read = match read {
            Poll::Pending => {
                ready!(match deadline {
                    Some(deadline) => self.io.poll_read_deadline(cx, deadline),
                    None => self.io.poll_read_stalled(cx, limits.read_timeout),
                });
                Err(incoming.fail(ProtocolError::BodyTimeout))
            }
            // A reset is the client's doing as much as a close is, and no error of the handler's.
            Poll::Ready(Err(_)) if incoming.failure().is_none() => {
                Err(incoming.fail(ProtocolError::IncompleteBody))
            }
            Poll::Ready(read) => read,
        };
        self.update_reading();
        Poll::Ready(read)
    }

    /// Moves on to `Done` or `Failed` if the body has got there.
    #[inline]
    fn update_reading(&mut self) {
        self.reading = match &self.reading {
            Reading::AwaitingContinue(it) | Reading::Body(it) if it.is_done() => Reading::Done,
            Reading::AwaitingContinue(it) | Reading::Body(it) | Reading::Discarding(it) => {
                let Some(error) = it.failure() else { return };
                Reading::Failed(error)
            }
            Reading::Done | Reading::Failed(_) => return,
        };
    }

    #[inline]
    pub(crate) fn body_left(&self) -> Option<u64> {
        match &self.reading {
            Reading::AwaitingContinue(body) | Reading::Body(body) => body.remaining(),
            Reading::Done => Some(0),
            Reading::Discarding(_) | Reading::Failed(_) => None,
        }
    }

    /// Why the rest of the body cannot be read, if it cannot.
    pub(crate) fn body_failure(&self) -> Option<ProtocolError> {
        if let Reading::Failed(error) = self.reading { Some(error) } else { None }
    }

    /// `limits`, with room for as much of the body as may be discarded.
    pub(crate) fn limits_for_discarding(&self, limits: &RequestLimits) -> RequestLimits {
        let max_body_size = self.max_drained_size().max(limits.max_body_size);
        RequestLimits { max_body_size, ..*limits }
    }

    /// The size at which a body that nobody reads any further is given up.
    fn max_drained_size(&self) -> u64 {
        let received = match &self.reading {
            Reading::Body(body) | Reading::Discarding(body) => body.received(),
            _ => 0,
        };
        received.saturating_add(self.worker.config().max_drain_size)
    }

    /// Ready when the client has closed its side, or the connection has failed. True after a reset.
    pub(crate) fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        let closed = ready!(self.io.poll_closed(cx, self.worker.config().head_limits.max_size));
        Poll::Ready(closed.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionReset))
    }
}

/// Whether the connection is kept.
impl Http1Connection {
    /// The last word, which the head then announces. `must_close` says that the response itself
    /// demands a close, and `keep_alive` holds what the request and its handler have ruled out.
    #[inline(always)]
    fn keeps_alive(
        &mut self,
        must_close: bool,
        response: &Response,
        delivery: Delivery,
        limits: &RequestLimits,
    ) -> bool {
        self.keep_alive == KeepAlive::Yes
            && delivery != Delivery::BeforeUpgrade
            // What follows a CONNECT is meant for the tunnel, even if that is refused: a client
            // may send it without waiting for the answer.
            && self.method != MethodKind::Connect
            && !must_close
            && !self.worker.shutdown().has_begun()
            && (matches!(self.reading, Reading::Done) || self.can_pass_body(response, delivery, limits))
    }

    /// Whether the end of the request's body will be reached, and so the start of the next request
    /// (RFC 9112 §9.3).
    fn can_pass_body(
        &mut self,
        response: &Response,
        delivery: Delivery,
        limits: &RequestLimits,
    ) -> bool {
        // A client that was never sent `100 Continue` may send its body or not.
        let Reading::Body(body) = &self.reading else { return false };
        // A handler that streams a success is likely to read on, and is given the benefit of the
        // doubt. If it does not, the body is discarded up to the request's own limit.
        let reads_on = delivery == Delivery::Streamed && response.status().is_success();
        match body.remaining() {
            Some(left) if left <= self.worker.config().max_drain_size => true,
            Some(left) => reads_on && body.received().saturating_add(left) <= limits.max_body_size,
            None if delivery == Delivery::Streamed => reads_on,
            // The response's reader may be fed from the request's body.
            None if matches!(response.parts.body.source, Source::Reader { .. }) => false,
            None => self.discard_what_has_arrived(limits),
        }
    }

    /// Chunks do not say how many will follow, and the response must not wait for them. True if
    /// the last one is here already.
    fn discard_what_has_arrived(&mut self, limits: &RequestLimits) -> bool {
        let limits = RequestLimits { max_body_size: self.max_drained_size(), ..*limits };
        loop {
            match self.poll_discard(&mut Context::from_waker(Waker::noop()), &limits) {
                Poll::Ready(Ok(1..)) => {}
                end => return matches!(end, Poll::Ready(Ok(0))),
            }
        }
    }

    /// Makes this response the last, unless its head has promised otherwise.
    pub(crate) fn close_after_response(&mut self) {
        if self.writing == Writing::Head {
            self.keep_alive = KeepAlive::ServerCloses;
        }
    }
}

/// Writing.
impl Http1Connection {
    #[inline]
    pub(crate) fn progress(&self) -> ResponseProgress {
        match self.writing {
            Writing::Head => ResponseProgress::Unsent,
            Writing::Body(Outgoing::Discard) => ResponseProgress::Bodiless,
            Writing::Body(_) => ResponseProgress::InBody,
            Writing::Done | Writing::Upgraded => ResponseProgress::Whole,
            Writing::Aborted { .. } => ResponseProgress::Aborted,
        }
    }

    pub(crate) fn answers_head(&self) -> bool {
        self.method == MethodKind::Head
    }

    /// Fails if the stream has been closed under the request.
    #[inline]
    pub(crate) fn check(&self) -> io::Result<()> {
        self.io.check()
    }

    /// HTTP/1.0 has no interim responses (RFC 9110 §15.2).
    pub(crate) fn queue_interim(
        &mut self,
        status: StatusCode,
        headers: &Headers,
        is_sent: fn(&[u8]) -> bool,
    ) {
        if self.version != Version::HTTP_10 {
            let out = &mut self.io.buffered_mut().output;
            encode::start_response(out, status, b"", None);
            let fields = headers.iter_bytes().filter(|(name, _)| is_sent(name));
            fields.for_each(|(name, value)| encode::field(out, name, value));
            out.extend_from_slice(encode::CRLF);
        }
    }

    /// Queues the whole of `response` if that is all that is left of the request: `body` is small,
    /// and the connection goes on. It returns the bytes of the body that were queued.
    #[inline(always)]
    pub(crate) fn try_queue_whole(
        &mut self,
        response: &Response,
        body: &[u8],
        limits: &RequestLimits,
    ) -> Option<u64> {
        if self.writing != Writing::Head
            || !matches!(self.reading, Reading::Done)
            || !BufferedIo::is_small(body)
            || self.io.is_broken()
        {
            return None;
        }
        let config = self.worker.config();
        let is_usual = (self.method, self.version) == (MethodKind::Other, Version::HTTP_11)
            && config.send_date
            && config.name.is_none();
        match response.usual_lines() {
            Some(lines)
                if is_usual && self.keeps_alive(false, response, Delivery::Whole, limits) =>
            {
                let date = self.worker.clock().date_line();
                encode::whole_ok(&mut self.io.buffered_mut().output, &date, lines, body);
                self.writing = Writing::Done;
                Some(body.len() as u64)
            }
            _ => self.try_queue_any_whole(response, body, limits),
        }
    }

    #[inline(never)]
    fn try_queue_any_whole(
        &mut self,
        response: &Response,
        body: &[u8],
        limits: &RequestLimits,
    ) -> Option<u64> {
        if response.status().is_informational() || !response.trailers().is_empty() {
            return None;
        }
        let len = Some(body.len() as u64);
        let head = ResponseEncoder::new(response, self.method, self.version, len).ok()?;
        if !self.keeps_alive(head.must_close(), response, Delivery::Whole, limits) {
            return None;
        }
        let body = if head.body() == Framing::None { &[] } else { body };
        self.write_head(head, Persistence::KeepAlive);
        self.io.buffered_mut().output.extend_from_slice(body);
        self.writing = Writing::Done;
        Some(body.len() as u64)
    }

    /// Queues the head of a response whose body has `len` bytes, if that is known.
    pub(crate) fn queue_head(
        &mut self,
        response: &Response,
        len: Option<u64>,
        delivery: Delivery,
        limits: &RequestLimits,
    ) -> Result<(), InvalidField> {
        let head = ResponseEncoder::new(response, self.method, self.version, len)?;
        let persistence = match self.keeps_alive(head.must_close(), response, delivery, limits) {
            true => Persistence::KeepAlive,
            false if delivery == Delivery::BeforeUpgrade => Persistence::Upgrade,
            false => Persistence::Close,
        };
        if persistence != Persistence::KeepAlive && self.keep_alive == KeepAlive::Yes {
            self.keep_alive = KeepAlive::ServerCloses;
        }
        self.write_head(head, persistence);
        self.writing = Writing::Body(Outgoing::new(head.body()));
        Ok(())
    }

    #[inline(always)]
    fn write_head(&mut self, head: ResponseEncoder<'_>, persistence: Persistence) {
        let date = self.worker.clock().date_line();
        let defaults = self.worker.config().default_fields(&date);
        head.write(&mut self.io.buffered_mut().output, persistence, defaults);
    }

    /// Ready when the output has room for more of the body.
    pub(crate) fn poll_ready(
        &mut self,
        cx: &mut Context<'_>,
        timeout: Duration,
    ) -> Poll<io::Result<()>> {
        if self.io.buffered().is_congested() {
            ready!(self.poll_flush(cx, timeout))?;
        }
        self.io.wakers().replace_writer(None);
        Poll::Ready(Ok(()))
    }

    /// Takes the front of `bytes` for the body, and says how much.
    pub(crate) fn write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> io::Result<usize> {
        let Writing::Body(outgoing) = &mut self.writing else { return Err(body_has_ended()) };
        let written = outgoing.write(cx, self.io.buffered_mut(), bytes);
        written.inspect_err(|error| self.fail_write(error))
    }

    /// See [`Outgoing::poll_send_file`].
    pub(crate) fn poll_send_file(
        &mut self,
        cx: &mut Context<'_>,
        (file, offset, len): (&File, u64, u64),
        timeout: Duration,
    ) -> Poll<io::Result<usize>> {
        let Writing::Body(outgoing) = &mut self.writing else {
            return Poll::Ready(Err(body_has_ended()));
        };
        let send =
            |io: &mut _, cx: &mut Context<'_>| outgoing.poll_send_file(cx, io, file, offset, len);
        Poll::Ready(ready!(self.io.poll_write(cx, &self.worker, timeout, send)).inspect_err(
            |error| {
                if error.kind() != io::ErrorKind::Unsupported {
                    self.fail_write(error);
                }
            },
        ))
    }

    /// Whether the body is under way, and can be taken from pipes.
    pub(crate) fn can_write_pipes(&self) -> bool {
        matches!(self.writing, Writing::Body(Outgoing::Sized { .. }))
            && self.io.buffered().can_push_pipes()
    }

    /// See [`Outgoing::write_pipe`].
    pub(crate) fn write_pipe(&mut self, cx: &mut Context<'_>, pipe: &mut Pipe) -> io::Result<()> {
        let Writing::Body(outgoing) = &mut self.writing else { return Err(body_has_ended()) };
        let written = outgoing.write_pipe(cx, self.io.buffered_mut(), pipe);
        written.inspect_err(|error| self.fail_write(error))
    }

    /// Queues the end of the body.
    pub(crate) fn finish(&mut self, trailers: &Headers) -> io::Result<()> {
        let Writing::Body(outgoing) = self.writing else { return Err(body_has_ended()) };
        outgoing.finish(self.io.buffered_mut(), trailers).inspect_err(|_| self.abort())?;
        self.writing = Writing::Done;
        Ok(())
    }

    pub(crate) fn check_upgrade(&self) -> io::Result<()> {
        Ok(())
    }

    /// Hands over the stream and its unread bytes. The output has been flushed.
    pub(crate) fn upgrade(&mut self) -> io::Result<Upgraded> {
        let moved = self.io.buffered_mut().stream.move_to_runtime();
        moved.inspect_err(|error| self.disconnect(error.kind()))?;
        self.writing = Writing::Upgraded;
        Ok(self.peer.hijack(self.io.buffered_mut(), &self.worker))
    }

    /// After a failed write the body has a hole, so nothing may follow.
    #[cold]
    fn fail_write(&mut self, error: &io::Error) {
        match error.kind() {
            // The handler's own mistake, so what was written before it still leaves.
            io::ErrorKind::InvalidInput => self.abort(),
            kind => self.disconnect(kind),
        }
    }

    /// Gives up on the rest of the response. What has been queued still leaves.
    #[cold]
    pub(crate) fn abort(&mut self) {
        self.writing = match self.writing {
            Writing::Body(Outgoing::Discard) => Writing::Done,
            Writing::Body(outgoing) => Writing::Aborted { reset: outgoing == Outgoing::UntilClose },
            Writing::Head => Writing::Aborted { reset: false },
            ended => ended,
        };
    }

    /// Closes the stream now, in a way that cannot pass for the end of a body.
    #[cold]
    pub(crate) fn disconnect(&mut self, cause: io::ErrorKind) {
        if self.writing != Writing::Head {
            self.abort();
        }
        self.io.close(cause, self.writing == Writing::Aborted { reset: true });
    }
}

/// Flushing.
impl Http1Connection {
    /// Writes out all output.
    #[inline]
    pub(crate) fn poll_flush(
        &mut self,
        cx: &mut Context<'_>,
        timeout: Duration,
    ) -> Poll<io::Result<()>> {
        let flushed = ready!(self.io.poll_write(cx, &self.worker, timeout, BufferedIo::poll_flush));
        Poll::Ready(flushed.inspect_err(|error| self.disconnect(error.kind())))
    }

    /// Writes out all output, and shuts the write side.
    pub(crate) fn poll_shutdown(
        &mut self,
        cx: &mut Context<'_>,
        timeout: Duration,
    ) -> Poll<io::Result<()>> {
        let shut = ready!(self.io.poll_write(cx, &self.worker, timeout, |io, cx| {
            ready!(io.poll_flush_more(cx))?;
            Pin::new(&mut io.stream).poll_shutdown(cx)
        }));
        Poll::Ready(shut.inspect_err(|error| self.disconnect(error.kind())))
    }

    /// Whether a writer waits for room, and so is going to write more.
    pub(crate) fn has_waiting_writer(&mut self) -> bool {
        self.io.wakers().has_writer()
    }

    /// Has the driver flush what a handle on another task has queued.
    pub(crate) fn wake_driver(&mut self) {
        self.io.wakers().wake_driver();
    }

    /// See [`TimedIo::can_leave_output_to_driver`].
    #[inline]
    pub(crate) fn set_output_room(&mut self, bytes: usize) {
        self.io.set_output_room(bytes);
    }

    /// Notes that the driver is running, so that nobody has to wake it.
    #[inline]
    pub(crate) fn resume(&mut self) {
        self.io.wakers().resume_driver();
    }

    /// Flushes while the handler waits, so that finished responses never sit behind a slow one.
    pub(crate) fn suspend(&mut self, cx: &mut Context<'_>, timeout: Duration) -> io::Result<()> {
        self.io.flush_before_sleep(cx, &self.worker, timeout).inspect_err(|error| {
            self.disconnect(error.kind());
            cx.waker().wake_by_ref();
        })
    }
}

/// Going on as a WebSocket, under the same driver.
#[cfg(feature = "websocket")]
impl Http1Connection {
    /// Hands over the stream and its unread bytes. The output has been flushed.
    pub(crate) fn take_io(&mut self) -> BufferedIo {
        self.writing = Writing::Upgraded;
        self.io.buffered_mut().take_compact()
    }

    pub(crate) fn set_successor(&mut self, successor: Box<WebSocketConnection>) {
        self.successor = Some(successor);
    }

    pub(crate) fn take_successor(&mut self) -> Option<Box<WebSocketConnection>> {
        self.successor.take()
    }
}
