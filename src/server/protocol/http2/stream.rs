//! One stream, as its request sees it. The connection writes after each poll of a request.

use std::cell::RefCell;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::StatusCode;
use tokio::time::Instant;

use super::shared::Shared;
use crate::Headers;
use crate::budget::SMALL;
use crate::message::check_trailers;
use crate::server::core::connection_info::ConnectionInfo;
use crate::server::core::worker::Worker;
use crate::server::protocol::interface::{
    Abort, Delivery, Flush, Head, Piece, Protocol, ReadTimeout, Unread, write_timed_out,
};
use crate::spare_buffers;
use crate::transport::deadline_after;
use crate::wire::http2::{ErrorCode, Reset, Section, StreamKey};
use crate::wire::{BodyEncoder, ProtocolError, misuse};

/// The longest that a client which has its answer may go on with its request.
const MAX_LINGER: Duration = Duration::from_secs(1);

pub(crate) struct Http2Stream {
    shared: Rc<RefCell<Shared>>,
    key: StreamKey,
    worker: Rc<Worker>,
    info: ConnectionInfo,
    /// Whether the response is a 2xx.
    is_success: bool,
    /// Whether no trailers can follow the last byte of a declared length, which then ends the stream.
    ends_with_body: bool,
    /// The place in the connection's output that a flush waits for.
    flush_mark: Option<u64>,
    /// Once the request is over, its body is thrown away up to this length and time.
    discarding: Option<(u64, Instant)>,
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
            is_success: false,
            ends_with_body: false,
            flush_mark: None,
            discarding: None,
        }
    }

    /// Shows `read` the head that has just been decoded, and whether a body follows it.
    #[inline]
    pub(crate) fn with_head<T>(&self, read: impl FnOnce(&Section, bool) -> T) -> T {
        let endpoint = &self.shared.borrow().endpoint;
        read(endpoint.section(), !endpoint[self.key].inbox.has_ended())
    }

    pub(crate) fn info(&self) -> &ConnectionInfo {
        &self.info
    }

    pub(crate) fn socket_addr(&self) -> Option<SocketAddr> {
        self.shared.borrow().io.stream.local_addr()
    }

    /// For a request that is over: ready once its response is all in the output, and the rest of its
    /// own body has been dealt with.
    #[inline]
    pub(crate) fn poll_end(&mut self, cx: &mut Context<'_>, write_timeout: Duration) -> Poll<()> {
        if ready!(self.poll_room(cx, write_timeout)).is_err() {
            self.abort(Abort::All(io::ErrorKind::TimedOut));
        } else if !self.shared.borrow().endpoint[self.key].inbox.has_ended() {
            return self.poll_discard(cx);
        }
        Poll::Ready(())
    }

    /// Throws away a short body, so that its sender can finish. A reset stops a long one (RFC 9113
    /// §8.1). After an error that waits for the client to stop by itself, since older versions of
    /// curl would lose the response.
    #[cold]
    fn poll_discard(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut shared = self.shared.borrow_mut();
        let config = self.worker.config();
        let inbox = &shared.endpoint[self.key].inbox;
        let (max_len, until) = *self.discarding.get_or_insert_with(|| {
            let read = inbox.received() - inbox.unread() as u64;
            let until = deadline_after(Instant::now(), config.linger_timeout.min(MAX_LINGER));
            (read.saturating_add(config.max_drain_size), until)
        });
        if inbox.least_len() <= max_len {
            let mut unwanted = spare_buffers::take();
            shared.endpoint.read(self.key, &mut unwanted, usize::MAX, |_| false);
            spare_buffers::offer(&mut unwanted);
        } else if self.is_success {
            return Poll::Ready(());
        }
        shared.poll_read_timeout(cx, self.key, ReadTimeout::At(until))
    }

    #[inline]
    pub(crate) fn release(self) {
        self.shared.borrow_mut().release(self.key);
    }
}

impl Protocol for Http2Stream {
    fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        body: &mut Vec<u8>,
        trailers: &mut Headers,
        timeout: ReadTimeout,
    ) -> Poll<io::Result<Piece>> {
        let mut shared = self.shared.borrow_mut();
        if shared.endpoint[self.key].reset().is_some() {
            return Poll::Ready(Err(ProtocolError::IncompleteBody.into()));
        }
        let len = shared.read(self.key, body, SMALL);
        let stream = &shared.endpoint[self.key];
        let is_last = stream.inbox.is_done();
        if is_last {
            trailers.clone_from(stream.user.trailers());
        } else if len == 0 {
            ready!(shared.poll_read_timeout(cx, self.key, timeout));
            return Poll::Ready(Err(ProtocolError::BodyTimeout.into()));
        }
        Poll::Ready(Ok(Piece { len, is_last }))
    }

    fn unread(&self) -> Unread {
        let inbox = &self.shared.borrow().endpoint[self.key].inbox;
        let len = if inbox.has_ended() { Some(inbox.unread() as u64) } else { inbox.left() };
        Unread { len, has_begun: inbox.unread() > 0 }
    }

    fn send_interim<'a>(
        &mut self,
        status: StatusCode,
        fields: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    ) {
        self.shared.borrow_mut().endpoint.sender().send_head(self.key, false, |block| {
            block.status(status);
            for (name, value) in fields {
                block.field(name, value.trim_ascii());
            }
        });
    }

    #[inline(always)]
    fn send_head(&mut self, Head { encoder, delivery, whole_body, .. }: Head<'_>) {
        self.is_success = encoder.status().is_success();
        // A handler that streams may yet set trailers.
        self.ends_with_body = delivery == Delivery::Whole;
        let date = self.worker.clock().date_line();
        let defaults = self.worker.config().default_fields(&date);
        let has_content = encoder.body().has_content();
        let mut shared = self.shared.borrow_mut();
        let mut sender = shared.endpoint.sender();
        sender.send_head(self.key, !has_content, |block| encoder.write_http2(block, defaults));
        if encoder.must_close() {
            shared.endpoint.announce_close();
        }
        if let Some(body) = whole_body.filter(|_| has_content) {
            shared.write(self.key, body, true);
        }
    }

    fn write(
        &mut self,
        _: &mut Context<'_>,
        body: &mut BodyEncoder,
        bytes: &[u8],
    ) -> io::Result<usize> {
        self.flush_mark = None;
        let is_last =
            self.ends_with_body && *body == BodyEncoder::Sized { left: bytes.len() as u64 };
        Ok(body.count(self.shared.borrow_mut().write(self.key, bytes, is_last)))
    }

    fn finish(&mut self, _: BodyEncoder, trailers: &Headers) -> io::Result<()> {
        check_trailers(trailers).map_err(misuse)?;
        self.flush_mark = None;
        self.shared.borrow_mut().endpoint.sender().finish(self.key, trailers.iter());
        Ok(())
    }

    fn poll_flush(
        &mut self,
        cx: &mut Context<'_>,
        flush: Flush,
        timeout: Duration,
    ) -> Poll<io::Result<()>> {
        match flush {
            Flush::Room => self.poll_room(cx, timeout),
            Flush::All => self.poll_flushed(cx, timeout),
            Flush::Background => {
                let mut shared = self.shared.borrow_mut();
                let stream = &mut shared.endpoint[self.key];
                stream.user.set_runner(cx.waker());
                // A writer may have left bytes behind a shut window, and gone on.
                if stream.outbox.is_empty() {
                    return Poll::Pending;
                }
                ready!(shared.poll_write_stalled(cx, self.key, timeout, &self.worker));
                Poll::Ready(Err(stalled(&shared)))
            }
        }
    }

    #[cold]
    fn abort(&mut self, abort: Abort) {
        let mut shared = self.shared.borrow_mut();
        let code = match abort {
            // Unless the client has left, which is then the cause.
            Abort::Rest if !shared.has_input_ended() => ErrorCode::INTERNAL_ERROR,
            Abort::Rest | Abort::All(_) => ErrorCode::CANCEL,
        };
        if shared.endpoint[self.key].reset().is_none() {
            shared.endpoint.cancel(self.key, code);
        }
    }

    #[inline]
    fn check(&self) -> io::Result<()> {
        match self.shared.borrow().endpoint[self.key].reset() {
            None => Ok(()),
            Some(cause) => Err(io::Error::new(io::ErrorKind::ConnectionReset, cause)),
        }
    }

    fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        let mut shared = self.shared.borrow_mut();
        let is_reset = shared.endpoint[self.key].reset().is_some();
        if is_reset || shared.has_input_ended() {
            return Poll::Ready(is_reset);
        }
        shared.endpoint[self.key].user.wait(cx);
        Poll::Pending
    }
}

/// Waiting for output to leave.
impl Http2Stream {
    /// Ready when all that has been written is in the connection's output.
    #[inline]
    fn poll_room(&mut self, cx: &mut Context<'_>, timeout: Duration) -> Poll<io::Result<()>> {
        self.check()?;
        let is_ready = self.shared.borrow().endpoint[self.key].outbox.is_empty();
        self.poll_writer(cx, is_ready, timeout)
    }

    fn poll_flushed(&mut self, cx: &mut Context<'_>, timeout: Duration) -> Poll<io::Result<()>> {
        self.check()?;
        let mark = match self.flush_mark {
            Some(mark) => mark,
            None => {
                ready!(self.poll_room(cx, timeout))?;
                self.shared.borrow().output_mark()
            }
        };
        let has_flushed = self.shared.borrow_mut().has_flushed(self.key, mark);
        self.flush_mark = (!has_flushed).then_some(mark);
        self.poll_writer(cx, has_flushed, timeout)
    }

    /// Has the writer wait, unless what it wants `is_ready`.
    #[inline]
    fn poll_writer(
        &self,
        cx: &mut Context<'_>,
        is_ready: bool,
        timeout: Duration,
    ) -> Poll<io::Result<()>> {
        let mut shared = self.shared.borrow_mut();
        if is_ready {
            shared.end_write_wait(self.key);
            return Poll::Ready(Ok(()));
        }
        shared.endpoint[self.key].user.wait(cx);
        ready!(shared.poll_write_stalled(cx, self.key, timeout, &self.worker));
        Poll::Ready(Err(stalled(&shared)))
    }
}

/// The error of a write that has waited in vain.
#[cold]
fn stalled(shared: &Shared) -> io::Error {
    // The wait for credit ends at once if the client has closed, since none can come.
    if shared.has_input_ended() {
        return io::Error::new(io::ErrorKind::ConnectionReset, Reset::Disconnected(None));
    }
    write_timed_out()
}
