//! One HTTP/1 connection while it is busy: the framing of its messages, and whether another request
//! may follow.
//!
//! That is settled just before the head is written. After it, only a failure or a shutdown closes a
//! connection that was to be kept.

use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use http::{Method, StatusCode};

use super::timed_io::TimedIo;
use crate::message::end_body;
use crate::server::core::connection_info::ConnectionInfo;
use crate::server::core::peer::Peer;
use crate::server::core::worker::Worker;
use crate::server::protocol::interface::{
    Abort, AfterRequest, Delivery, Flush, Head, Piece, Protocol, ReadTimeout, Unread,
};
#[cfg(feature = "websocket")]
use crate::server::protocol::websocket::WebSocketConnection;
use crate::spare_buffers;
use crate::transport::{self, BufferedIo, Pipe, READ_SLICE, Stream};
use crate::wire::encode::{self, Persistence};
use crate::wire::{
    BodyDecoder, BodyEncoder, Framing, ProtocolError, RequestHead, Strictness, misuse,
};
use crate::{Headers, Response, Upgraded};

/// The most bytes of empty lines between two requests.
const MAX_BLANK_BYTES: u8 = 64;

pub(crate) struct Http1Connection {
    io: TimedIo,
    peer: Peer,
    worker: Rc<Worker>,
    incoming: BodyDecoder,
    /// Whether the request's body is being thrown away, so that no handle may read it.
    is_discarding: bool,
    after: AfterRequest,
    /// Whether a body is under way that only the close will end.
    is_close_delimited: bool,
    /// What the connection goes on as, after an upgrade.
    #[cfg(feature = "websocket")]
    successor: Option<Box<WebSocketConnection>>,
}

/// Taking a connection in and out.
impl Http1Connection {
    pub(crate) fn vacant(worker: &Rc<Worker>) -> Self {
        Self {
            io: TimedIo::default(),
            peer: Peer::vacant(worker),
            worker: Rc::clone(worker),
            incoming: BodyDecoder::default(),
            is_discarding: false,
            after: AfterRequest::KeepAlive,
            is_close_delimited: false,
            #[cfg(feature = "websocket")]
            successor: None,
        }
    }

    /// Takes a connection, with `input` that has been read from it.
    #[inline]
    pub(crate) fn attach(&mut self, stream: &mut Stream, peer: &mut Peer, input: &[u8]) {
        self.swap(stream, peer);
        self.buffered().preload(input);
    }

    /// Trades its connection for another. One of the two is vacant.
    #[inline]
    pub(crate) fn swap(&mut self, stream: &mut Stream, peer: &mut Peer) {
        std::mem::swap(&mut self.buffered().stream, stream);
        std::mem::swap(&mut self.peer, peer);
    }

    /// Gives the connection back. Its bytes stay here until the [reset](Self::reset).
    #[inline]
    pub(crate) fn detach(&mut self) -> (Stream, Peer) {
        let peer = std::mem::replace(&mut self.peer, Peer::vacant(&self.worker));
        (std::mem::take(&mut self.buffered().stream), peer)
    }

    /// Forgets what is left of a connection, and frees buffers of over `max` bytes.
    #[inline]
    pub(crate) fn reset(&mut self, max: usize) {
        self.io.reset(max);
        self.is_close_delimited = false;
    }

    /// Moves the connection and its request to a new value, which has no buffers.
    pub(crate) fn split_off(&mut self) -> Self {
        self.count_traffic();
        Self {
            io: self.io.take_compact(),
            peer: std::mem::replace(&mut self.peer, Peer::vacant(&self.worker)),
            worker: Rc::clone(&self.worker),
            incoming: std::mem::take(&mut self.incoming),
            #[cfg(feature = "websocket")]
            successor: None,
            ..*self
        }
    }

    #[inline]
    pub(crate) fn info(&self) -> &ConnectionInfo {
        self.peer.info()
    }

    pub(crate) fn socket_addr(&self) -> Option<SocketAddr> {
        self.io.buffered().stream.local_addr()
    }

    pub(crate) fn io(&mut self) -> &mut TimedIo {
        &mut self.io
    }

    #[inline]
    pub(crate) fn buffered(&mut self) -> &mut BufferedIo {
        self.io.buffered_mut()
    }

    #[inline]
    pub(crate) fn count_traffic(&mut self) {
        let written = self.io.count_traffic(self.worker.counters());
        self.peer.count_written(written);
    }
}

/// Before a request.
impl Http1Connection {
    /// Takes `head` from the input and starts on its request. Returns that one's number.
    #[inline(always)]
    pub(crate) fn begin(&mut self, head: &RequestHead) -> u64 {
        self.buffered().consume(head.len);
        let number = self.peer.begin_request(&self.worker);
        let config = self.worker.config();
        let has_body = head.framing.has_content();
        if has_body || !self.incoming.is_done() {
            self.incoming = BodyDecoder::new(head.framing, Strictness::Strict, config.head_limits);
            self.is_discarding = false;
        }
        // What follows a CONNECT is meant for the tunnel, even if that is refused: a client may send
        // it without waiting for the answer.
        let may_go_on =
            number < config.max_requests_per_connection && head.method != Method::CONNECT;
        self.after = match head.persistent {
            true if may_go_on => AfterRequest::KeepAlive,
            // After a body, old clients send a stray CRLF.
            false if !has_body => AfterRequest::Close,
            _ => AfterRequest::Linger,
        };
        number
    }

    /// Like [`Self::begin`], for a head that is refused.
    #[cold]
    pub(crate) fn begin_refused(&mut self) -> u64 {
        self.after = AfterRequest::Linger;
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
            let len = match self.buffered().input() {
                [b'\r', b'\n', ..] => 2,
                [b'\n', ..] => 1,
                _ => return Ok(()),
            };
            if self.peer.count_blank_bytes(len) > MAX_BLANK_BYTES {
                return Err(ProtocolError::TooManyBlankLines);
            }
            self.buffered().consume(len.into());
        }
    }
}

/// Whether the connection is kept.
impl Http1Connection {
    /// Whether the connection is kept, and its input is at the start of the next request.
    #[inline(always)]
    pub(crate) fn is_ready_for_next(&self) -> bool {
        self.after == AfterRequest::KeepAlive && self.incoming.is_done() && !self.io.is_broken()
    }

    pub(crate) fn after_request(&self) -> AfterRequest {
        if self.is_close_delimited { AfterRequest::Reset } else { self.after }
    }

    pub(crate) fn close_after_response(&mut self) {
        self.after = AfterRequest::Linger;
    }

    /// For a close that changes nothing if the client has asked for one.
    fn stop_keeping_alive(&mut self) {
        if self.after == AfterRequest::KeepAlive {
            self.after = AfterRequest::Linger;
        }
    }

    /// The last word, which `head` then announces.
    fn keeps_alive(&mut self, head: &Head<'_>) -> bool {
        self.after == AfterRequest::KeepAlive
            && head.delivery != Delivery::BeforeUpgrade
            && !head.encoder.must_close()
            && !self.worker.shutdown().has_begun()
            && (self.incoming.is_done() || self.can_pass_body(head))
    }

    /// Whether the end of the request's body will be reached, and so the start of the next request
    /// (RFC 9112 §9.3).
    fn can_pass_body(&mut self, head: &Head<'_>) -> bool {
        let Some(limit) = head.incoming_limit else { return false };
        // A handler that streams a success is likely to read on, and is given the benefit of the
        // doubt. If it does not, the body is discarded up to the request's own limit.
        let reads_on = head.delivery == Delivery::Streamed && head.response.status().is_success();
        match self.incoming.remaining() {
            Some(left) if left <= self.worker.config().max_drain_size => true,
            Some(left) => reads_on && self.incoming.received().saturating_add(left) <= limit,
            None if head.delivery == Delivery::Streamed => reads_on,
            // The response's reader may be fed from the request's body.
            None if head.response.body_state().is_reader() => false,
            None => self.discard_what_has_arrived(),
        }
    }

    /// Chunks do not say how many will follow, and the response must not wait for them. True if
    /// the last one is here already.
    fn discard_what_has_arrived(&mut self) -> bool {
        let limit = self.max_drained_size();
        let cx = &mut Context::from_waker(Waker::noop());
        while !self.incoming.is_done() {
            if !matches!(self.poll_discard(cx, limit, Duration::MAX), Poll::Ready(Ok(()))) {
                return false;
            }
        }
        true
    }

    /// The size at which a body that nobody reads any further is given up.
    pub(crate) fn max_drained_size(&self) -> u64 {
        self.incoming.received().saturating_add(self.worker.config().max_drain_size)
    }

    /// Throws away the next piece of a body that may have `limit` bytes.
    pub(crate) fn poll_discard(
        &mut self,
        cx: &mut Context<'_>,
        limit: u64,
        timeout: Duration,
    ) -> Poll<io::Result<()>> {
        self.is_discarding = true;
        let mut piece = spare_buffers::take();
        let timeout = ReadTimeout::Stall(timeout);
        let read = self.poll_incoming(cx, &mut piece, &mut Headers::new(), limit, timeout);
        spare_buffers::offer(&mut piece);
        read.map_ok(drop)
    }

    #[inline]
    fn note_piece(&mut self, len: usize) -> Piece {
        let is_last = self.incoming.is_done();
        self.io.note_piece(!is_last);
        Piece { len, is_last }
    }

    #[inline]
    fn poll_incoming(
        &mut self,
        cx: &mut Context<'_>,
        body: &mut Vec<u8>,
        trailers: &mut Headers,
        limit: u64,
        timeout: ReadTimeout,
    ) -> Poll<io::Result<usize>> {
        let io = self.io.buffered_mut();
        let read = transport::body::poll_read(cx, io, &mut self.incoming, body, trailers, limit);
        Poll::Ready(match read {
            Poll::Pending => {
                ready!(self.io.poll_read_timeout(cx, timeout));
                Err(self.incoming.fail(ProtocolError::BodyTimeout).into())
            }
            // A reset is the client's doing as much as a close is, and no error of the handler's.
            Poll::Ready(Err(_)) if self.incoming.failure().is_none() => {
                Err(self.incoming.fail(ProtocolError::IncompleteBody).into())
            }
            Poll::Ready(read) => read,
        })
    }
}

impl Protocol for Http1Connection {
    #[inline]
    fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        body: &mut Vec<u8>,
        trailers: &mut Headers,
        timeout: ReadTimeout,
    ) -> Poll<io::Result<Piece>> {
        if self.is_discarding {
            return Poll::Ready(Err(misuse("the request is over")));
        }
        let had_input = self.io.buffered().has_input();
        let mut len = ready!(self.poll_incoming(cx, body, trailers, u64::MAX, timeout))?;
        // What came with the head is no piece of its own, if the reader has room for another read.
        if had_input
            && let Some(left @ 1..) = self.incoming.remaining()
            && (body.capacity() - body.len()) as u64 >= left.min(READ_SLICE)
        {
            let io = self.io.buffered_mut();
            // A failure is left for the next read to meet, which has no bytes to lose.
            if let Poll::Ready(Ok(more)) =
                transport::body::poll_read(cx, io, &mut self.incoming, body, trailers, u64::MAX)
            {
                len += more;
            }
        }
        Poll::Ready(Ok(self.note_piece(len)))
    }

    #[inline]
    fn unread(&self) -> Unread {
        let len = self.incoming.remaining().filter(|_| !self.is_discarding);
        Unread { len, has_begun: self.io.buffered().has_input() }
    }

    fn send_interim<'a>(
        &mut self,
        status: StatusCode,
        fields: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    ) {
        let output = &mut self.buffered().output;
        encode::start_response(output, status, b"", None);
        for (name, value) in fields {
            encode::field(output, name, value);
        }
        output.extend_from_slice(encode::CRLF);
    }

    #[inline]
    fn send_head(&mut self, head: Head<'_>) {
        let persistence = if self.keeps_alive(&head) {
            Persistence::KeepAlive
        } else {
            self.stop_keeping_alive();
            self.is_close_delimited = head.encoder.body() == Framing::UntilClose;
            match head.delivery {
                Delivery::BeforeUpgrade => Persistence::Upgrade,
                Delivery::Whole | Delivery::Streamed => Persistence::Close,
            }
        };
        let date = self.worker.clock().date_line();
        let output = &mut self.io.buffered_mut().output;
        head.encoder.write(output, persistence, self.worker.config().default_fields(&date));
        if let Some(body) = head.whole_body {
            output.extend_from_slice(body);
            self.is_close_delimited = false;
        }
    }

    fn write(
        &mut self,
        cx: &mut Context<'_>,
        body: &mut BodyEncoder,
        bytes: &[u8],
    ) -> io::Result<usize> {
        transport::body::write(cx, self.buffered(), body, bytes)
    }

    fn finish(&mut self, body: BodyEncoder, trailers: &Headers) -> io::Result<()> {
        self.is_close_delimited = false;
        end_body(&mut self.buffered().output, body, trailers)
    }

    #[inline]
    fn poll_flush(
        &mut self,
        cx: &mut Context<'_>,
        flush: Flush,
        timeout: Duration,
    ) -> Poll<io::Result<()>> {
        let io = self.io.buffered();
        match flush {
            Flush::Room if !io.is_congested() => Poll::Ready(Ok(())),
            Flush::Background if !io.has_output() || self.io.is_broken() => Poll::Pending,
            _ => self.io.poll_write(cx, &self.worker, timeout, BufferedIo::poll_flush),
        }
    }

    #[cold]
    fn abort(&mut self, abort: Abort) {
        self.stop_keeping_alive();
        if let Abort::All(cause) = abort {
            self.io.close(cause, self.is_close_delimited);
        }
    }

    #[inline]
    fn check(&self) -> io::Result<()> {
        self.io.check()
    }

    fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        let closed = ready!(self.io.poll_closed(cx, self.worker.config().head_limits.max_size));
        Poll::Ready(closed.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionReset))
    }
}

/// What only a request with a connection of its own can do.
impl Http1Connection {
    /// Queues all of `response` if it is the usual `200 OK`, on a connection that goes on.
    #[inline(always)]
    pub(crate) fn try_send_usual(&mut self, response: &Response, body: &[u8]) -> bool {
        let config = self.worker.config();
        if self.is_ready_for_next()
            && config.send_date
            && config.name.is_none()
            && !self.worker.shutdown().has_begun()
            && let Some(lines) = response.usual_lines()
        {
            let date = self.worker.clock().date_line();
            encode::whole_ok(&mut self.io.buffered_mut().output, &date, lines, body);
            return true;
        }
        false
    }

    /// See [`transport::body::poll_send_file`].
    pub(crate) fn poll_send_file(
        &mut self,
        cx: &mut Context<'_>,
        body: &mut BodyEncoder,
        (file, offset, len): (&File, u64, u64),
        timeout: Duration,
    ) -> Poll<io::Result<usize>> {
        self.io.poll_write(cx, &self.worker, timeout, |io, cx| {
            transport::body::poll_send_file(cx, io, body, file, offset, len)
        })
    }

    /// Whether the next bytes of the request's body are in a socket, from which a pipe can take them.
    pub(crate) fn can_fill_pipe(&self) -> bool {
        !self.is_discarding && self.io.buffered().can_fill_pipe()
    }

    /// See [`transport::body::poll_fill_pipe`]. It has no timeout.
    pub(crate) fn poll_fill_pipe(
        &mut self,
        cx: &mut Context<'_>,
        pipe: &mut Pipe,
        max: u64,
    ) -> Poll<io::Result<Piece>> {
        let io = self.io.buffered_mut();
        let len = ready!(transport::body::poll_fill_pipe(cx, io, &mut self.incoming, pipe, max))?;
        Poll::Ready(Ok(self.note_piece(len)))
    }

    /// Writes out all output, and shuts the write side.
    pub(crate) fn poll_shutdown(
        &mut self,
        cx: &mut Context<'_>,
        timeout: Duration,
    ) -> Poll<io::Result<()>> {
        self.io.poll_write(cx, &self.worker, timeout, |io, cx| {
            ready!(io.poll_flush_more(cx))?;
            tokio::io::AsyncWrite::poll_shutdown(std::pin::Pin::new(&mut io.stream), cx)
        })
    }

    /// Hands over the stream and its unread bytes.
    pub(crate) fn hijack(&mut self) -> io::Result<Upgraded> {
        self.buffered().stream.move_to_runtime()?;
        self.after = AfterRequest::Upgraded;
        Ok(self.peer.hijack(self.io.buffered_mut(), &self.worker))
    }

    /// Goes on, under the same driver, as the WebSocket that `make` makes of the stream.
    #[cfg(feature = "websocket")]
    pub(crate) fn become_websocket(
        &mut self,
        make: impl FnOnce(BufferedIo, &Rc<Worker>) -> Box<WebSocketConnection>,
    ) {
        self.after = AfterRequest::Upgraded;
        self.successor = Some(make(self.buffered().take_compact(), &self.worker));
    }

    #[cfg(feature = "websocket")]
    pub(crate) fn take_successor(&mut self) -> Option<Box<WebSocketConnection>> {
        self.successor.take()
    }
}
