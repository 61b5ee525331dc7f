//! How far a request has been read, and how far its response has been written. Every transition is
//! in this file, for all protocols.
//!
//! ```text
//! Reading   AwaitingContinue ──> Body ──> Done        any ──> Failed
//!
//! Writing   Head ──> Body, Bodiless ──> Done          Head, Body ──> Aborted
//! ```

use std::error::Error;
use std::fs::File;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use http::{StatusCode, Version};
use tokio::time::Instant;

use super::waiters::Waiters;
use crate::server::core::config::RequestLimits;
use crate::server::core::connection_info::ConnectionInfo;
use crate::server::core::worker::Worker;
use crate::server::protocol::any::AnyProtocol;
use crate::server::protocol::http1::connection::Http1Connection;
use crate::server::protocol::interface::{
    Abort, Delivery, Flush, Head, Piece, Protocol, ReadTimeout,
};
use crate::transport::{BufferedIo, Pipe};
use crate::wire::encode::MethodKind;
use crate::wire::{BodyEncoder, ProtocolError, misuse, protocol_error};
use crate::{Headers, Response};

pub(crate) struct Exchange {
    protocol: AnyProtocol,
    limits: RequestLimits,
    /// As the request's head had them, where editing the request cannot change them.
    method: MethodKind,
    version: Version,
    reading: Reading,
    /// The bytes of the request's body that have been read.
    received: u64,
    writing: Writing,
    waiters: Waiters,
}

#[derive(Clone, Copy)]
pub(crate) enum Reading {
    /// The client waits for `100 Continue` before it sends the body.
    AwaitingContinue,
    Body,
    Done,
    Failed(ProtocolError),
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Writing {
    /// The head is still to be sent.
    Head,
    Body(BodyEncoder),
    /// The head has been sent and is all of it, as in an answer to HEAD.
    Bodiless,
    Done,
    Aborted,
}

/// How a client has left. See [`RequestCtx::poll_client_left`](crate::RequestCtx::poll_client_left).
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum ClientLeft {
    /// It has closed its side. It may have gone, or may only have finished sending and still be listening.
    HalfClosed,
    /// It has reset the connection or its stream, so no response can reach it.
    Gone,
}

impl Reading {
    #[inline]
    pub(crate) fn new(has_body: bool, expects_continue: bool) -> Self {
        match (has_body, expects_continue) {
            (false, _) => Self::Done,
            (true, false) => Self::Body,
            (true, true) => Self::AwaitingContinue,
        }
    }
}

/// The exchange as a whole.
impl Exchange {
    pub(super) fn vacant(worker: &Rc<Worker>) -> Self {
        Self {
            protocol: AnyProtocol::vacant(worker),
            limits: worker.config().request_limits,
            method: MethodKind::Other,
            version: Version::HTTP_11,
            reading: Reading::Done,
            received: 0,
            writing: Writing::Done,
            waiters: Waiters::default(),
        }
    }

    #[inline(always)]
    pub(crate) fn begin(&mut self, method: MethodKind, version: Version, reading: Reading) {
        self.method = method;
        self.version = version;
        self.reading = reading;
        self.received = 0;
        self.writing = Writing::Head;
    }

    /// Moves the exchange to a value of its own, which holds no buffers.
    pub(super) fn split_off(&mut self) -> Self {
        self.wake_handles();
        Self { protocol: self.protocol.split_off(), waiters: Waiters::default(), ..*self }
    }

    /// For the driver, which brings the protocol and takes it back.
    pub(crate) fn protocol(&mut self) -> &mut AnyProtocol {
        &mut self.protocol
    }

    #[inline]
    pub(super) fn connection(&self) -> &ConnectionInfo {
        self.protocol.info()
    }

    pub(crate) fn limits(&self) -> &RequestLimits {
        &self.limits
    }

    pub(super) fn limits_mut(&mut self) -> &mut RequestLimits {
        &mut self.limits
    }

    /// Fails if the client can no longer be reached.
    pub(super) fn check_connection(&self) -> io::Result<()> {
        self.protocol.check()
    }

    /// Ready when the client has gone, or has shut its side.
    pub(super) fn poll_client_left(&mut self, cx: &mut Context<'_>) -> Poll<ClientLeft> {
        let is_reset = ready!(self.waiters.poll_input(cx, |cx| self.protocol.poll_closed(cx)));
        let is_gone = is_reset || self.protocol.check().is_err();
        Poll::Ready(if is_gone { ClientLeft::Gone } else { ClientLeft::HalfClosed })
    }

    /// Tells the request's handles that it is over.
    #[inline(always)]
    pub(super) fn wake_handles(&mut self) {
        self.waiters.wake_handles();
    }

    /// Notes that the driver is running, so that nobody has to wake it.
    #[inline]
    pub(super) fn resume(&mut self) {
        self.waiters.resume_driver();
    }

    /// Flushes for a driver that is about to sleep, so that finished responses never sit behind a
    /// handler that waits.
    pub(super) fn suspend(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        self.waiters.suspend_driver(cx.waker());
        match self.protocol.poll_flush(cx, Flush::Background, self.limits.write_timeout) {
            Poll::Pending => {}
            // The protocol has been waking the driver in the writer's place.
            Poll::Ready(Ok(())) => self.waiters.wake_writer(),
            Poll::Ready(Err(error)) => return Err(self.fail_write(error)),
        }
        Ok(())
    }
}

/// Reading.
impl Exchange {
    /// Whether the client waits for `100 Continue`, and has sent nothing of its body.
    pub(super) fn awaits_continue(&self) -> bool {
        matches!(self.reading, Reading::AwaitingContinue) && !self.protocol.unread().has_begun
    }

    /// Queues `100 Continue` if the client waits for it, unless the body is going to be refused.
    pub(super) fn queue_continue(&mut self) -> io::Result<()> {
        if let (Reading::AwaitingContinue, Writing::Head) = (self.reading, self.writing) {
            self.check_size(self.protocol.unread().len.unwrap_or(0))?;
            self.reading = Reading::Body;
            self.protocol.send_interim(StatusCode::CONTINUE, std::iter::empty());
            self.waiters.wake_driver();
        }
        Ok(())
    }

    /// Appends the next bytes of the body, and returns their number. Zero means that it is whole, and
    /// that `trailers` has been filled in. It waits until the `deadline` if there is one, and otherwise
    /// until nothing has arrived for the read timeout.
    #[inline]
    pub(super) fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        body: &mut Vec<u8>,
        trailers: &mut Headers,
        deadline: Option<Instant>,
    ) -> Poll<io::Result<usize>> {
        match self.reading {
            Reading::AwaitingContinue => self.queue_continue()?,
            Reading::Body => {}
            Reading::Done => return Poll::Ready(Ok(0)),
            Reading::Failed(error) => return Poll::Ready(Err(error.into())),
        }
        self.check_size(self.protocol.unread().len.unwrap_or(0))?;
        let timeout =
            deadline.map_or(ReadTimeout::Stall(self.limits.read_timeout), ReadTimeout::At);
        let read = |cx: &mut Context<'_>| self.protocol.poll_read(cx, body, trailers, timeout);
        let piece = ready!(self.waiters.poll_input(cx, read)).inspect_err(|error| {
            if let Some(fault) = protocol_error(error) {
                self.reading = Reading::Failed(fault);
            }
        })?;
        // A body of no declared length shows its size only as it comes.
        self.check_size(piece.len as u64).inspect_err(|_| body.truncate(body.len() - piece.len))?;
        self.count_piece(&piece);
        // The client may be owed credit, which only the driver sends.
        self.waiters.wake_driver();
        Poll::Ready(Ok(piece.len))
    }

    /// How much is left of a body that is within its limit, if its next bytes can go into a pipe.
    pub(super) fn left_for_pipes(&mut self) -> Option<u64> {
        let left = self.protocol.unread().len?;
        let is_possible = matches!(self.reading, Reading::Body)
            && self.received.saturating_add(left) <= self.limits.max_body_size
            && self.protocol.own_connection()?.can_fill_pipe();
        is_possible.then_some(left)
    }

    /// Moves up to `max` bytes that have arrived into `pipe`, if [they can be](Self::left_for_pipes). If
    /// none come of it, the next read has the waiting to do, or the failure to report.
    pub(super) fn fill_pipe(&mut self, cx: &mut Context<'_>, pipe: &mut Pipe, max: u64) {
        let Some(connection) = self.protocol.own_connection() else { return };
        let filled = self.waiters.poll_input(cx, |cx| connection.poll_fill_pipe(cx, pipe, max));
        if let Poll::Ready(Ok(piece)) = filled {
            self.count_piece(&piece);
        }
    }

    #[inline]
    fn count_piece(&mut self, piece: &Piece) {
        self.received += piece.len as u64;
        if piece.is_last {
            self.reading = Reading::Done;
        }
    }

    /// Fails the body if `more` bytes would take it over its limit.
    #[inline]
    fn check_size(&mut self, more: u64) -> io::Result<()> {
        let limit = self.limits.max_body_size;
        if self.received.saturating_add(more) <= limit {
            return Ok(());
        }
        let error = ProtocolError::BodyTooLarge { limit };
        self.reading = Reading::Failed(error);
        self.close_after_response();
        Err(error.into())
    }

    pub(super) fn bytes_received(&self) -> u64 {
        self.received
    }

    /// How many more bytes of the body can be read, if that is known.
    #[inline]
    pub(super) fn body_left(&self) -> Option<u64> {
        match self.reading {
            Reading::AwaitingContinue | Reading::Body => self.protocol.unread().len,
            Reading::Done => Some(0),
            Reading::Failed(_) => None,
        }
    }

    /// Why the rest of the body cannot be read, if it cannot.
    pub(crate) fn body_failure(&self) -> Option<ProtocolError> {
        if let Reading::Failed(error) = self.reading { Some(error) } else { None }
    }
}

/// The response's head.
impl Exchange {
    pub(super) fn writing(&self) -> Writing {
        self.writing
    }

    pub(super) fn response_has_begun(&self) -> bool {
        self.writing != Writing::Head
    }

    /// Whether the head has been sent, and a body is due.
    pub(super) fn is_in_body(&self) -> bool {
        matches!(self.writing, Writing::Body(_))
    }

    /// Whether what is left of the response can still reach the client.
    pub(super) fn can_send(&self) -> bool {
        self.writing != Writing::Aborted && self.protocol.check().is_ok()
    }

    pub(super) fn answers_head(&self) -> bool {
        self.method == MethodKind::Head
    }

    pub(super) fn check_unsent(&self) -> io::Result<()> {
        self.protocol.check()?;
        if self.response_has_begun() {
            return Err(misuse("the response has already begun"));
        }
        Ok(())
    }

    /// Queues a 1xx response with those `headers` whose name `is_sent`.
    pub(super) fn queue_interim(
        &mut self,
        status: StatusCode,
        headers: &Headers,
        is_sent: fn(&[u8]) -> bool,
    ) -> io::Result<()> {
        self.check_unsent()?;
        // HTTP/1.0 has no interim responses (RFC 9110 §15.2).
        if self.version != Version::HTTP_10 {
            let fields = headers.iter_bytes().filter(|(name, _)| is_sent(name));
            self.protocol.send_interim(status, fields);
        }
        Ok(())
    }

    /// Queues all of `response`, if `body` is small enough to need no waiting and nothing is amiss. It
    /// returns the bytes of `body` that were queued.
    #[inline(always)]
    pub(super) fn try_queue_whole(&mut self, response: &Response, body: &[u8]) -> Option<u64> {
        if !matches!(self.writing, Writing::Head) || !BufferedIo::is_small(body) {
            return None;
        }
        if self.method == MethodKind::Other
            && self.version == Version::HTTP_11
            && self.protocol.own_connection().is_some_and(|it| it.try_send_usual(response, body))
        {
            self.writing = Writing::Done;
            return Some(body.len() as u64);
        }
        self.try_queue_any_whole(response, body)
    }

    #[inline(never)]
    fn try_queue_any_whole(&mut self, response: &Response, body: &[u8]) -> Option<u64> {
        if response.status().is_informational()
            || !response.trailers().is_empty()
            || self.protocol.check().is_err()
        {
            return None;
        }
        let len = Some(body.len() as u64);
        let encoder = response.encoder(self.method, self.version, len).ok()?;
        let body = if encoder.body().has_content() { body } else { &[] };
        self.protocol.send_head(Head {
            encoder,
            response,
            delivery: Delivery::Whole,
            whole_body: Some(body),
            incoming_limit: self.incoming_limit(),
        });
        self.writing = Writing::Done;
        Some(body.len() as u64)
    }

    /// Queues the head of a response whose body has `len` bytes, if that is known.
    pub(super) fn queue_head(
        &mut self,
        response: &Response,
        len: Option<u64>,
        delivery: Delivery,
    ) -> io::Result<()> {
        let encoder = response.encoder(self.method, self.version, len).map_err(misuse)?;
        let incoming_limit = self.incoming_limit();
        self.protocol.send_head(Head {
            encoder,
            response,
            delivery,
            whole_body: None,
            incoming_limit,
        });
        self.writing = match BodyEncoder::new(encoder.body()) {
            BodyEncoder::Discard => Writing::Bodiless,
            body => Writing::Body(body),
        };
        Ok(())
    }

    /// A client that was never sent `100 Continue` may send its body or not, so that is not on its way.
    fn incoming_limit(&self) -> Option<u64> {
        matches!(self.reading, Reading::Body).then_some(self.limits.max_body_size)
    }

    /// Takes no further request on this connection, if it is not too late to say so. A stream that
    /// fails leaves its connection usable.
    pub(super) fn close_after_response(&mut self) {
        if let (Writing::Head, Some(connection)) = (self.writing, self.protocol.own_connection()) {
            connection.close_after_response();
        }
    }

    /// The connection, for an upgrade.
    pub(super) fn own_connection(&mut self) -> io::Result<&mut Http1Connection> {
        self.protocol.own_connection().ok_or_else(|| {
            let cause =
                "an HTTP/2 stream shares its connection, which cannot be hijacked; use HTTP/1.1";
            io::Error::new(io::ErrorKind::Unsupported, cause)
        })
    }

    /// Ends the exchange, and has `take` hand the connection over. The output has been flushed.
    pub(super) fn upgrade<T>(
        &mut self,
        take: impl FnOnce(&mut Http1Connection) -> io::Result<T>,
    ) -> io::Result<T> {
        let taken = take(self.own_connection()?).map_err(|error| self.fail_write(error))?;
        self.writing = Writing::Done;
        Ok(taken)
    }
}

/// The response's body.
impl Exchange {
    #[inline]
    pub(super) fn check_in_body(&self) -> io::Result<()> {
        self.protocol.check()?;
        match self.writing {
            Writing::Body(_) => Ok(()),
            // This ends the handler's work, which for an endless stream nothing else would.
            Writing::Bodiless => Err(Declined::error()),
            _ => Err(body_has_ended()),
        }
    }

    /// Takes the front of `bytes`, and says how much.
    pub(super) fn write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> io::Result<usize> {
        let Writing::Body(body) = &mut self.writing else { return Err(body_has_ended()) };
        let written =
            body.admit(bytes.len() as u64).and_then(|()| self.protocol.write(cx, body, bytes));
        written.map_err(|error| self.fail_write(error))
    }

    /// Takes all of `bytes`, however much output is waiting.
    pub(super) fn write_all(&mut self, cx: &mut Context<'_>, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes[self.write(cx, bytes)?..];
        }
        Ok(())
    }

    /// Sends some of a file, from an offset and up to a length. It may be `Unsupported`.
    pub(super) fn poll_send_file(
        &mut self,
        cx: &mut Context<'_>,
        part: (&File, u64, u64),
    ) -> Poll<io::Result<usize>> {
        let (Writing::Body(body), Some(connection)) =
            (&mut self.writing, self.protocol.own_connection())
        else {
            return Poll::Ready(Err(io::ErrorKind::Unsupported.into()));
        };
        let sent = connection.poll_send_file(cx, body, part, self.limits.write_timeout);
        self.waiters.note_writer(cx, sent.is_pending());
        sent.map_err(|error| match error.kind() {
            io::ErrorKind::Unsupported => error,
            _ => self.fail_write(error),
        })
    }

    /// Whether the body is under way, and can be taken from pipes.
    pub(super) fn can_write_pipes(&mut self) -> bool {
        matches!(self.writing, Writing::Body(BodyEncoder::Sized { .. }))
            && self.protocol.own_connection().is_some_and(|it| it.buffered().can_push_pipes())
    }

    /// See [`BufferedIo::has_room_for_pipe`].
    pub(super) fn poll_room_for_pipe(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let connection = self.protocol.own_connection();
        if connection.is_some_and(|it| it.buffered().has_room_for_pipe()) {
            return Poll::Ready(Ok(()));
        }
        self.poll_flush(cx)
    }

    /// Takes all that is in `pipe`.
    pub(super) fn write_pipe(&mut self, cx: &mut Context<'_>, pipe: &mut Pipe) -> io::Result<()> {
        let (Writing::Body(body), Some(connection)) =
            (&mut self.writing, self.protocol.own_connection())
        else {
            return Err(body_has_ended());
        };
        crate::transport::body::write_pipe(cx, connection.buffered(), body, pipe)
            .map_err(|error| self.fail_write(error))
    }

    /// Queues the end of the body.
    pub(super) fn finish(&mut self, trailers: &Headers) -> io::Result<()> {
        self.waiters.wake_driver();
        match self.writing {
            Writing::Bodiless => {}
            Writing::Body(body) => {
                let finished = body.check_end().and_then(|()| self.protocol.finish(body, trailers));
                finished.inspect_err(|_| self.abort())?;
            }
            _ => return Err(body_has_ended()),
        }
        self.writing = Writing::Done;
        Ok(())
    }

    /// Ready when there is room for a write.
    #[inline]
    pub(super) fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // The write that follows may be on another task than the driver, which has to flush it.
        self.waiters.wake_driver();
        self.poll_output(cx, Flush::Room)
    }

    /// Hands all output to the operating system, under the write timeout.
    pub(crate) fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_output(cx, Flush::All)
    }

    #[inline]
    fn poll_output(&mut self, cx: &mut Context<'_>, flush: Flush) -> Poll<io::Result<()>> {
        let flushed = self.protocol.poll_flush(cx, flush, self.limits.write_timeout);
        self.waiters.note_writer(cx, flushed.is_pending());
        flushed.map_err(|error| self.fail_write(error))
    }

    /// After a failed write the body has a hole, so nothing may follow.
    #[cold]
    fn fail_write(&mut self, error: io::Error) -> io::Error {
        match error.kind() {
            // The handler's own mistake, so what was written before it still leaves.
            io::ErrorKind::InvalidInput => self.abort(),
            cause => self.disconnect_for(cause),
        }
        error
    }

    /// Gives up on the rest of the response. What has been queued still leaves.
    #[cold]
    pub(super) fn abort(&mut self) {
        match self.writing {
            Writing::Bodiless => self.writing = Writing::Done,
            Writing::Head | Writing::Body(_) => {
                self.writing = Writing::Aborted;
                self.protocol.abort(Abort::Rest);
                self.waiters.wake_driver();
            }
            Writing::Done | Writing::Aborted => {}
        }
    }

    /// Drops the connection or the stream now, in a way that cannot pass for the end of a body.
    pub(crate) fn disconnect(&mut self) {
        self.disconnect_for(io::ErrorKind::ConnectionAborted);
    }

    #[cold]
    fn disconnect_for(&mut self, cause: io::ErrorKind) {
        self.protocol.abort(Abort::All(cause));
        // Without a head, an error still gets its status for the log and the hook.
        if self.response_has_begun() {
            self.abort();
        }
        self.waiters.wake_handles();
        self.waiters.wake_driver();
    }
}

/// Why a write fails if the response can have no body. A handler that passes it on has succeeded.
#[derive(Debug)]
pub(super) struct Declined {
    is_root: bool,
}

impl Declined {
    fn error() -> io::Error {
        io::Error::new(io::ErrorKind::BrokenPipe, Self { is_root: false })
    }
}

impl fmt::Display for Declined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the response is complete: it answers HEAD, or its status allows no body")
    }
}

impl Error for Declined {
    /// Wrappers such as `io::Error` and `anyhow` hide the type of what they wrap, but not of its source.
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        (!self.is_root).then_some(&Self { is_root: true })
    }
}

/// The error for a write that comes too late.
fn body_has_ended() -> io::Error {
    misuse("the response's body has ended or failed")
}
