//! One stream, as its request sees it: how far the request has been read, and how far the response
//! has been written.
//!
//! ```text
//! Reading   AwaitingContinue ──> Body ──> Done       any ──> Failed
//!                                 └─────> Discarding
//!
//! Writing   Head ──> Body, Bodiless ──> Done         Head, Body ──> Aborted
//! ```

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::{StatusCode, Version};
use tokio::time::Instant;

use super::shared::Shared;
use crate::budget::SMALL;
use crate::message::{ResponseEncoder, check_trailers};
use crate::server::core::config::RequestLimits;
use crate::server::core::hooks::ConnectionInfo;
use crate::server::core::worker::Worker;
use crate::server::protocol::progress::{
    Delivery, ResponseProgress, body_has_ended, write_timed_out,
};
use crate::spare_buffers;
use crate::transport::{BufferedIo, Outgoing, deadline_after, misuse};
use crate::wire::encode::MethodKind;
use crate::wire::http2::{ErrorCode, Reset, StreamKey};
use crate::wire::{Framing, ProtocolError};
use crate::{Headers, InvalidField, Request, Response, Upgraded};

/// The longest that a client which has its answer may go on with its request.
const MAX_LINGER: Duration = Duration::from_secs(1);

pub(crate) struct Http2Stream {
    shared: Rc<RefCell<Shared>>,
    key: StreamKey,
    worker: Rc<Worker>,
    info: ConnectionInfo,
    /// As the request's head had it, where editing the request cannot change it.
    method: MethodKind,
    reading: Reading,
    writing: Writing,
    writer: Writer,
    /// Whether the response is a 2xx.
    is_success: bool,
}

#[derive(Clone, Copy)]
enum Reading {
    /// The client waits for `100 Continue` before it sends the body.
    AwaitingContinue,
    Body,
    /// The request is over. The body is thrown away up to this length and time.
    Discarding {
        max_len: u64,
        until: Instant,
    },
    Done,
    Failed(ProtocolError),
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Writing {
    Head,
    Body(Outgoing, Delivery),
    /// The head has ended the stream.
    Bodiless,
    Done,
    Aborted,
}

/// What the response's writer waits for.
#[derive(Clone, Copy, Eq, PartialEq)]
enum Writer {
    Nothing,
    Room,
    /// The connection's output, up to this mark.
    Flush(u64),
}

/// The start and the end of a request.
impl Http2Stream {
    #[inline]
    pub(crate) fn new(
        shared: &Rc<RefCell<Shared>>,
        key: StreamKey,
        worker: &Rc<Worker>,
        info: ConnectionInfo,
    ) -> Self {
        Self {
            shared: Rc::clone(shared),
            key,
            worker: Rc::clone(worker),
            info,
            method: MethodKind::Other,
            reading: Reading::Done,
            writing: Writing::Head,
            writer: Writer::Nothing,
            is_success: false,
        }
    }

    /// Fills `request` from the head that has just been decoded, or says why that is refused.
    #[inline]
    pub(crate) fn receive(&mut self, request: &mut Request) -> Result<(), ProtocolError> {
        let shared = self.shared.borrow();
        let (head, has_body) =
            (shared.endpoint.section(), !shared.endpoint[self.key].inbox.has_ended());
        self.method = MethodKind::of(head.method());
        head.refusal().map_or(Ok(()), Err)?;
        if has_body {
            self.reading =
                if head.expects_continue() { Reading::AwaitingContinue } else { Reading::Body };
        }
        request.receive_http2(head, has_body)
    }

    /// For a request that is over: ready once its response is all in the output, and the rest of its
    /// own body has been dealt with.
    #[inline]
    pub(crate) fn poll_end(&mut self, cx: &mut Context<'_>, write_timeout: Duration) -> Poll<()> {
        self.resume();
        // After an error the stream has been reset, which is all that there is to do.
        let is_sent = ready!(self.poll_ready(cx, write_timeout)).is_ok();
        match is_sent && !self.shared.borrow().endpoint[self.key].inbox.has_ended() {
            true => self.poll_discard(cx),
            false => Poll::Ready(()),
        }
    }

    /// Throws away a short body, so that its sender can finish. A reset stops a long one (RFC 9113
    /// §8.1). After an error that waits for the client to stop by itself, since older versions of
    /// curl would lose the response.
    #[cold]
    fn poll_discard(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let (mut shared, config) = (self.shared.borrow_mut(), self.worker.config());
        let (inbox, timeout) =
            (&shared.endpoint[self.key].inbox, config.linger_timeout.min(MAX_LINGER));
        if !matches!(self.reading, Reading::Discarding { .. }) {
            let max_len =
                (inbox.received() - inbox.unread() as u64).saturating_add(config.max_drain_size);
            self.reading =
                Reading::Discarding { max_len, until: deadline_after(Instant::now(), timeout) };
        }
        let Reading::Discarding { max_len, until } = self.reading else { return Poll::Ready(()) };
        if inbox.least_len() <= max_len {
            let mut unwanted = spare_buffers::take();
            shared.endpoint.read(self.key, &mut unwanted, usize::MAX, |_| false);
            spare_buffers::offer(&mut unwanted);
        } else if self.is_success {
            return Poll::Ready(());
        }
        _ = shared.endpoint[self.key].user.wait::<()>(cx);
        shared.poll_read_stalled(cx, self.key, (Some(until), timeout))
    }

    #[inline]
    pub(crate) fn release(self) {
        self.shared.borrow_mut().release(self.key);
    }

    #[inline]
    pub(crate) fn info(&self) -> &ConnectionInfo {
        &self.info
    }

    pub(crate) fn socket_addr(&self) -> Option<SocketAddr> {
        self.shared.borrow().io.stream.local_addr()
    }

    /// Fails if the stream has been reset, or has ended with its connection.
    #[inline]
    pub(crate) fn check(&self) -> io::Result<()> {
        let reset = self.shared.borrow().endpoint[self.key].reset();
        reset.map_or(Ok(()), |cause| Err(io::Error::new(io::ErrorKind::ConnectionReset, cause)))
    }

    pub(crate) fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        let mut shared = self.shared.borrow_mut();
        let is_reset = shared.endpoint[self.key].reset().is_some();
        match is_reset || shared.has_input_ended() {
            true => Poll::Ready(is_reset),
            false => shared.endpoint[self.key].user.wait(cx),
        }
    }

    /// Does nothing, since a stream that fails leaves its connection usable.
    pub(crate) fn close_after_response(&mut self) {}

    pub(crate) fn check_upgrade(&self) -> io::Result<()> {
        Err(cannot_upgrade())
    }

    pub(crate) fn upgrade(&mut self) -> io::Result<Upgraded> {
        Err(cannot_upgrade())
    }
}

/// Reading.
impl Http2Stream {
    pub(crate) fn awaits_continue(&self) -> bool {
        matches!(self.reading, Reading::AwaitingContinue)
            && self.shared.borrow().endpoint[self.key].inbox.unread() == 0
    }

    pub(crate) fn queue_continue(&mut self, max_body_size: u64) -> io::Result<()> {
        if let (Reading::AwaitingContinue, Writing::Head) = (self.reading, self.writing) {
            self.check_size(max_body_size)?;
            self.reading = Reading::Body;
            self.shared
                .borrow_mut()
                .endpoint
                .sender()
                .send_head(self.key, false, |it| it.status(StatusCode::CONTINUE));
            self.wake_driver();
        }
        Ok(())
    }

    fn check_size(&mut self, limit: u64) -> io::Result<()> {
        let len = self.shared.borrow().endpoint[self.key].inbox.least_len();
        if len > limit {
            Err(self.fail_read(ProtocolError::BodyTooLarge { limit }))
        } else {
            Ok(())
        }
    }

    #[cold]
    fn fail_read(&mut self, error: ProtocolError) -> io::Error {
        self.reading = Reading::Failed(error);
        error.into()
    }

    pub(crate) fn poll_body(
        &mut self,
        cx: &mut Context<'_>,
        (body, trailers): (&mut Vec<u8>, &mut Headers),
        limits: &RequestLimits,
        deadline: Option<Instant>,
    ) -> Poll<io::Result<usize>> {
        match self.reading {
            Reading::AwaitingContinue => self.queue_continue(limits.max_body_size)?,
            Reading::Body => {}
            Reading::Discarding { .. } => return Poll::Ready(Err(misuse("the request is over"))),
            Reading::Done => return Poll::Ready(Ok(0)),
            Reading::Failed(error) => return Poll::Ready(Err(error.into())),
        }
        self.check_size(limits.max_body_size)?;
        let (mut shared, key) = (self.shared.borrow_mut(), self.key);
        let error = if shared.endpoint[key].reset().is_some() {
            ProtocolError::IncompleteBody
        } else {
            let len = shared.read(key, body, SMALL);
            let stream = &mut shared.endpoint[key];
            if stream.inbox.is_done() {
                self.reading = Reading::Done;
                trailers.clone_from(stream.user.trailers());
            }
            if len > 0 || stream.inbox.is_done() {
                // The client is owed credit, and this may be another task than the connection's.
                stream.user.wake_runner();
                return Poll::Ready(Ok(len));
            }
            _ = stream.user.wait::<()>(cx);
            ready!(shared.poll_read_stalled(cx, key, (deadline, limits.read_timeout)));
            ProtocolError::BodyTimeout
        };
        drop(shared);
        Poll::Ready(Err(self.fail_read(error)))
    }

    #[inline]
    pub(crate) fn body_left(&self) -> Option<u64> {
        match self.reading {
            Reading::AwaitingContinue | Reading::Body => {
                let inbox = &self.shared.borrow().endpoint[self.key].inbox;
                if inbox.has_ended() { Some(inbox.unread() as u64) } else { inbox.left() }
            }
            Reading::Done => Some(0),
            Reading::Discarding { .. } | Reading::Failed(_) => None,
        }
    }

    pub(crate) fn body_failure(&self) -> Option<ProtocolError> {
        if let Reading::Failed(error) = self.reading { Some(error) } else { None }
    }
}

/// Writing.
impl Http2Stream {
    #[inline]
    pub(crate) fn progress(&self) -> ResponseProgress {
        match self.writing {
            Writing::Head => ResponseProgress::Unsent,
            Writing::Body(..) => ResponseProgress::InBody,
            Writing::Bodiless => ResponseProgress::Bodiless,
            Writing::Done => ResponseProgress::Whole,
            Writing::Aborted => ResponseProgress::Aborted,
        }
    }

    pub(crate) fn answers_head(&self) -> bool {
        self.method == MethodKind::Head
    }

    pub(crate) fn queue_interim(
        &mut self,
        status: StatusCode,
        headers: &Headers,
        is_sent: fn(&[u8]) -> bool,
    ) {
        self.shared.borrow_mut().endpoint.sender().send_head(self.key, false, |block| {
            block.status(status);
            let fields = headers.iter_bytes().filter(|(name, _)| is_sent(name));
            fields.for_each(|(name, value)| block.field(name, value.trim_ascii()));
        });
    }

    #[inline]
    pub(crate) fn try_queue_whole(
        &mut self,
        response: &Response,
        body: &[u8],
        _: &RequestLimits,
    ) -> Option<u64> {
        if self.writing != Writing::Head
            || !BufferedIo::is_small(body)
            || response.status().is_informational()
            || !response.trailers().is_empty()
            || self.shared.borrow().endpoint[self.key].reset().is_some()
        {
            return None;
        }
        let head =
            ResponseEncoder::new(response, self.method, Version::HTTP_2, Some(body.len() as u64))
                .ok()?;
        self.writing = Writing::Done;
        self.write_head(head, !head.body().has_content());
        match head.body().has_content() {
            true => Some(self.shared.borrow_mut().write(self.key, body, true) as u64),
            false => Some(0),
        }
    }

    pub(crate) fn queue_head(
        &mut self,
        response: &Response,
        len: Option<u64>,
        delivery: Delivery,
        _: &RequestLimits,
    ) -> Result<(), InvalidField> {
        let head = ResponseEncoder::new(response, self.method, Version::HTTP_2, len)?;
        self.write_head(head, !head.body().has_content());
        self.writing = match head.body() {
            Framing::None => Writing::Bodiless,
            framing => Writing::Body(Outgoing::new(framing), delivery),
        };
        Ok(())
    }

    #[inline]
    fn write_head(&mut self, head: ResponseEncoder<'_>, ends: bool) {
        let date = self.worker.clock().date_line();
        let defaults = self.worker.config().default_fields(&date);
        self.is_success = head.status().is_success();
        let endpoint = &mut self.shared.borrow_mut().endpoint;
        endpoint.sender().send_head(self.key, ends, |block| head.write_http2(block, defaults));
        if head.must_close() {
            endpoint.announce_close();
        }
    }

    /// Ready when all that has been written is in the connection's output.
    #[inline]
    pub(crate) fn poll_ready(
        &mut self,
        cx: &mut Context<'_>,
        timeout: Duration,
    ) -> Poll<io::Result<()>> {
        self.check()?;
        let is_ready = self.shared.borrow().endpoint[self.key].outbox.is_empty();
        self.poll_writer(cx, (!is_ready).then_some(Writer::Room), timeout)
    }

    pub(crate) fn poll_flush(
        &mut self,
        cx: &mut Context<'_>,
        timeout: Duration,
    ) -> Poll<io::Result<()>> {
        let mark = match self.writer {
            Writer::Flush(mark) => self.check().map(|()| mark)?,
            _ => {
                ready!(self.poll_ready(cx, timeout)).map(|()| self.shared.borrow().output_mark())?
            }
        };
        let has_flushed = self.shared.borrow_mut().has_flushed(self.key, mark);
        self.poll_writer(cx, (!has_flushed).then_some(Writer::Flush(mark)), timeout)
    }

    /// Has the writer wait, if there is something to wait for.
    #[inline]
    fn poll_writer(
        &mut self,
        cx: &mut Context<'_>,
        wait: Option<Writer>,
        timeout: Duration,
    ) -> Poll<io::Result<()>> {
        let mut shared = self.shared.borrow_mut();
        let was_waiting = std::mem::replace(&mut self.writer, wait.unwrap_or(Writer::Nothing));
        if wait.is_none() {
            if was_waiting != Writer::Nothing {
                shared.end_write_wait(self.key);
            }
            return Poll::Ready(Ok(()));
        }
        let slot = &mut shared.endpoint[self.key].user;
        _ = slot.wait::<()>(cx);
        slot.wake_runner();
        ready!(shared.poll_write_stalled(cx, self.key, timeout, &self.worker));
        drop(shared);
        Poll::Ready(Err(self.time_out()))
    }

    #[cold]
    fn time_out(&mut self) -> io::Error {
        self.reset(ErrorCode::CANCEL);
        // The wait for credit ends at once if the client has closed, since none can come.
        match self.shared.borrow().has_input_ended() {
            true => io::Error::new(io::ErrorKind::ConnectionReset, Reset::Disconnected(None)),
            false => write_timed_out(),
        }
    }

    pub(crate) fn write(&mut self, _: &mut Context<'_>, bytes: &[u8]) -> io::Result<usize> {
        let Writing::Body(outgoing, delivery) = &mut self.writing else {
            return Err(body_has_ended());
        };
        if let Err(error) = outgoing.admit(bytes.len() as u64) {
            self.abort();
            return Err(error);
        }
        self.writer = Writer::Nothing;
        // A handler that streams may yet set trailers.
        let is_last = *delivery == Delivery::Whole
            && *outgoing == Outgoing::Sized { left: bytes.len() as u64 };
        Ok(outgoing.count(self.shared.borrow_mut().write(self.key, bytes, is_last)))
    }

    /// A file has to be framed, so it is read and written.
    pub(crate) fn poll_send_file(
        &mut self,
        _: &mut Context<'_>,
        _: (&File, u64, u64),
        _: Duration,
    ) -> Poll<io::Result<usize>> {
        Poll::Ready(Err(io::ErrorKind::Unsupported.into()))
    }

    pub(crate) fn finish(&mut self, trailers: &Headers) -> io::Result<()> {
        match self.writing {
            Writing::Bodiless => {}
            Writing::Body(outgoing, _) => {
                let checked = outgoing.check_end().and(check_trailers(trailers).map_err(misuse));
                checked.inspect_err(|_| self.abort())?;
                self.shared.borrow_mut().endpoint.sender().finish(self.key, trailers.iter());
            }
            _ => return Err(body_has_ended()),
        }
        (self.writing, self.writer) = (Writing::Done, Writer::Nothing);
        Ok(())
    }

    #[cold]
    pub(crate) fn abort(&mut self) {
        match self.writing {
            Writing::Bodiless => self.writing = Writing::Done,
            Writing::Head | Writing::Body(..) => {
                // A client that has left is the cause, and nothing has gone wrong here.
                let has_left = self.shared.borrow().has_input_ended();
                self.reset(if has_left { ErrorCode::CANCEL } else { ErrorCode::INTERNAL_ERROR });
            }
            Writing::Done | Writing::Aborted => {}
        }
    }

    #[cold]
    pub(crate) fn disconnect(&mut self, _: io::ErrorKind) {
        self.reset(ErrorCode::CANCEL);
    }

    fn reset(&mut self, code: ErrorCode) {
        if self.writing != Writing::Done {
            self.writing = Writing::Aborted;
        }
        self.shared.borrow_mut().endpoint.cancel(self.key, code);
        self.wake_driver();
    }
}

/// Waking. The stream's driver is its runner, and the connection writes after each poll of that.
impl Http2Stream {
    #[inline]
    pub(crate) fn resume(&mut self) {
        self.shared.borrow_mut().endpoint[self.key].user.set_runner(None);
    }

    /// A writer may have left bytes behind a shut window and gone on, so the runner keeps their time.
    pub(crate) fn suspend(&mut self, cx: &mut Context<'_>, timeout: Duration) -> io::Result<()> {
        let mut shared = self.shared.borrow_mut();
        let stream = &mut shared.endpoint[self.key];
        stream.user.set_runner(Some(cx.waker()));
        if stream.outbox.is_empty()
            || shared.poll_write_stalled(cx, self.key, timeout, &self.worker).is_pending()
        {
            return Ok(());
        }
        drop(shared);
        Err(self.time_out())
    }

    pub(crate) fn wake_driver(&mut self) {
        self.shared.borrow_mut().endpoint[self.key].user.wake_runner();
    }

    /// The connection counts it.
    #[inline]
    pub(crate) fn count_traffic(&mut self) {}

    pub(crate) fn has_waiting_writer(&mut self) -> bool {
        self.writer == Writer::Room
    }

    #[inline]
    pub(crate) fn wake_handles(&mut self) {
        self.shared.borrow_mut().endpoint[self.key].user.wake_waiters();
    }
}

fn cannot_upgrade() -> io::Error {
    let cause = "an HTTP/2 stream shares its connection, which cannot be hijacked; use HTTP/1.1";
    io::Error::new(io::ErrorKind::Unsupported, cause)
}
