//! The state of an exchange on an HTTP/1 connection.
//!
//! A connection borrows its buffers from the thread while bytes move. One that is idle or waits
//! for a response holds none, so however many there are, they all work in the same warm pair. With
//! 10,000 calls under way, that halves the resident memory of `benches/client`.

use std::io;
use std::net::SocketAddr;
use std::task::{Context, Poll, ready};

use http::{Method, StatusCode};
use tokio::io::AsyncWriteExt as _;
use tokio::time::Instant;

use super::step::{BodyMode, Step, Timeout, Written};
use crate::client::settings::ReadSettings;
use crate::client::{Destination, Error, ErrorKind, Phase, auth};
use crate::large_buffers;
use crate::message::{Headers, Response, Timings, end_body};
use crate::transport::{
    AfterResponse, BufferedIo, LONG_OUTPUT, Linger, Pipe, READ_SLICE, ResponseReader, Stream,
    Timer, Upgraded, body, now_or_never,
};
use crate::wire::BodyEncoder;

pub(in crate::client) struct Http1 {
    io: BufferedIo,
    reader: ResponseReader,
    writing: Writing,
    settings: ReadSettings,
    /// A timer wakes one task, and the two directions may be driven by two.
    read_timer: Timer,
    write_timer: Timer,
    /// A stream wakes one task per direction too, so a read leaves a waiting write's output alone.
    is_write_pending: bool,
    /// Whether a read has failed, other than by timing out.
    has_failed: bool,
    /// Whether the last response was one leg of a [login](auth)'s handshake.
    is_challenged: bool,
    /// The connection's count of bytes read when the exchange began.
    read_before: u64,
    /// The same for bytes written.
    written_before: u64,
    destination: Destination,
    /// The remote and the local address of a TCP socket.
    ends: Option<(SocketAddr, SocketAddr)>,
    stopwatch: Option<Box<Stopwatch>>,
}

/// How far the request has come. `is_last` says that it asks for a close.
enum Writing {
    /// Not all of it has been queued.
    Body { is_last: bool },
    /// It is in the output, or has left.
    Queued { is_last: bool },
    /// Whole requests are queued as they come, and no response refuses those behind its own.
    Pipelined,
    /// It will never be whole. If the connection broke, this is how.
    Stopped(Option<Error>),
}

#[derive(Default)]
struct Stopwatch {
    timings: Timings,
    /// When the exchange began, until a byte of the answer has arrived.
    began: Option<Instant>,
}

impl Stopwatch {
    fn stop(&mut self) {
        if let Some(began) = self.began.take() {
            self.timings.first_byte = began.elapsed();
        }
    }
}

/// The connection.
impl Http1 {
    /// One that is closed.
    pub(in crate::client) fn new(destination: Destination) -> Self {
        Self {
            io: BufferedIo::default(),
            reader: ResponseReader::default(),
            writing: Writing::Stopped(None),
            settings: ReadSettings::default(),
            read_timer: Timer::default(),
            write_timer: Timer::default(),
            is_write_pending: false,
            has_failed: false,
            is_challenged: false,
            read_before: 0,
            written_before: 0,
            destination,
            ends: None,
            stopwatch: None,
        }
    }

    /// Takes a stream that has just been dialled, which took as long as `timings` say.
    pub(in crate::client) fn open(
        &mut self,
        stream: Stream,
        timings: Timings,
        settings: ReadSettings,
    ) {
        self.ends = stream.ends();
        self.stopwatch =
            settings.record_timings.then(|| Box::new(Stopwatch { timings, began: None }));
        self.io.stream = stream;
        self.settings = settings;
        self.has_failed = false;
        self.is_write_pending = false;
    }

    pub(in crate::client) fn close(&mut self) {
        #[cfg(feature = "tls")]
        if let Stream::Tls(_) = self.io.stream {
            // Sends `close_notify` if that needs no waiting. Nothing depends on its arrival.
            _ = now_or_never(self.io.stream.shutdown());
        }
        // A server that has answered a long upload early may still be reading it.
        if self.is_request_sent() && self.reader.is_done() && self.bytes_sent() > LONG_OUTPUT {
            Linger::in_background(&mut self.io.stream, self.settings.linger, ());
        }
        self.io.stream = Stream::Closed;
        self.io.clear();
        self.io.return_buffers();
    }

    /// Lets go of what belonged to the last exchange.
    #[inline]
    pub(in crate::client) fn idle(&mut self) {
        self.io.return_buffers();
        if let Some(stopwatch) = &mut self.stopwatch {
            **stopwatch = Stopwatch::default();
        }
    }

    /// Drops the timers, which belong to the runtime on which they first waited.
    pub(in crate::client) fn drop_timers(&mut self) {
        self.read_timer = Timer::default();
        self.write_timer = Timer::default();
    }

    pub(in crate::client) fn io(&self) -> &BufferedIo {
        &self.io
    }

    #[inline]
    pub(in crate::client) fn stream_mut(&mut self) -> &mut Stream {
        &mut self.io.stream
    }

    /// The stream, if the response has switched it to another protocol.
    pub(in crate::client) fn upgrade(&mut self) -> Option<Upgraded> {
        (self.after() == Some(AfterResponse::Upgrade))
            .then(|| Upgraded::new(&mut self.io, None, self.settings.linger))
    }
}

/// Writing the request.
impl Http1 {
    /// Starts an exchange. `is_last` says that the request asks for a close.
    #[inline]
    pub(in crate::client) fn begin(&mut self, method: &Method, is_last: bool) {
        self.reader.expect(method);
        self.read_before = self.io.bytes_read();
        self.written_before = self.io.bytes_written();
        self.writing = Writing::Body { is_last };
        if let Some(stopwatch) = &mut self.stopwatch {
            stopwatch.began = Some(Instant::now());
        }
    }

    /// Starts a run of pipelined exchanges, each of which needs [`Self::expect`].
    pub(in crate::client) fn begin_pipeline(&mut self) {
        self.begin(&Method::GET, false);
        self.writing = Writing::Pipelined;
    }

    /// Turns to the next response of a pipeline.
    pub(in crate::client) fn expect(&mut self, method: &Method) {
        self.reader.expect(method);
        self.read_before = self.io.bytes_read() - self.io.input().len() as u64;
    }

    /// Where to queue bytes that need not wait for room.
    #[inline]
    pub(in crate::client) fn output(&mut self) -> &mut Vec<u8> {
        self.io.borrow_buffers();
        &mut self.io.output
    }

    /// Queues all of `bytes`, however much is waiting.
    #[inline]
    pub(in crate::client) fn queue(
        &mut self,
        outgoing: &mut BodyEncoder,
        bytes: &[u8],
    ) -> io::Result<()> {
        self.io.borrow_buffers();
        outgoing.encode(&mut self.io.output, bytes)
    }

    /// Notes that the whole request has been queued.
    #[inline]
    pub(in crate::client) fn end_request(&mut self) {
        if let Writing::Body { is_last } = self.writing {
            self.writing = Writing::Queued { is_last };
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
        use io::ErrorKind::{InvalidInput, Unsupported};
        self.is_write_pending = false;
        if self.is_request_stopped() {
            return Poll::Ready(Err(self.label(Error::upload_ended())));
        }
        let io = &mut self.io;
        io.borrow_buffers();
        let written = match step {
            Step::Bytes(bytes) => body::poll_write(cx, io, outgoing, bytes),
            Step::File(file, offset, len) => {
                body::poll_send_file(cx, io, outgoing, file, offset, len)
            }
            Step::End(trailers) => {
                Poll::Ready(end_body(&mut io.output, *outgoing, trailers).map(|()| 0))
            }
            Step::Flush | Step::Idle => match io.poll_flush(cx) {
                Poll::Ready(Ok(())) if matches!(step, Step::Idle) => Poll::Pending,
                flushed => flushed.map_ok(|()| 0),
            },
        };
        let error = match written {
            Poll::Ready(Err(error)) if !matches!(error.kind(), InvalidInput | Unsupported) => {
                Error::from_io(Phase::Send, error)
            }
            Poll::Ready(written) => return Poll::Ready(Ok(written)),
            Poll::Pending
                if timeout(cx, self.io.activity(), &mut self.write_timer).is_pending() =>
            {
                self.is_write_pending = true;
                return Poll::Pending;
            }
            Poll::Pending => Error::timeout(Phase::Send),
        };
        self.abandon_request();
        if error.kind() == ErrorKind::Closed {
            self.writing = Writing::Stopped(Some(error.clone()));
        }
        Poll::Ready(Err(self.label(error)))
    }

    /// Whether [`Self::send_pipe`] is worth trying.
    pub(in crate::client) fn can_send_pipes(&self) -> bool {
        self.io.has_room_for_pipe() && self.io.can_push_pipes()
    }

    /// Sends as much of what is in `pipe` as the socket takes now, and says how much.
    pub(in crate::client) fn send_pipe(&mut self, cx: &mut Context<'_>, pipe: &mut Pipe) -> usize {
        let len = pipe.len();
        if !self.is_request_stopped() {
            // A connection that has broken fails the write of the rest too.
            _ = self.io.send_pipe(cx, pipe);
        }
        len - pipe.len()
    }

    /// Leaves what is queued to the reading side, since nobody will write again.
    pub(in crate::client) fn leave_writing(&mut self) {
        self.is_write_pending = false;
    }

    /// Ends a request that is not whole by shutting the writing side, so that the server does not
    /// wait for the rest and can still be heard.
    #[cold]
    pub(in crate::client) fn abandon_request(&mut self) {
        if !self.is_request_stopped() {
            self.writing = Writing::Stopped(None);
            _ = now_or_never(self.io.stream.shutdown());
        }
    }

    /// Writes what the stream takes of the output. A failure waits until reading has failed too,
    /// because a server that refuses an upload may close behind its response (RFC 9112 §9.5).
    #[inline]
    pub(in crate::client) fn try_flush(&mut self, cx: &mut Context<'_>) {
        if self.io.has_output()
            && !self.is_write_pending
            && !self.is_request_stopped()
            && let Poll::Ready(Err(error)) = self.io.poll_flush(cx)
        {
            self.writing = Writing::Stopped(Some(Error::from_io(Phase::Send, error)));
        }
    }
}

/// Reading the response.
impl Http1 {
    /// Finishes sending what is queued, and reads as much into `response` as `body_mode` says.
    #[inline]
    pub(in crate::client) fn poll_response(
        &mut self,
        cx: &mut Context<'_>,
        response: &mut Response,
        body_mode: BodyMode,
        timeout: impl Timeout,
    ) -> Poll<Result<(), Error>> {
        self.poll_read(cx, timeout, |this, cx| this.read_response(cx, response, body_mode))
    }

    /// Appends the next bytes of a streamed body, and at its end the trailers. Zero means that it
    /// is whole.
    pub(in crate::client) fn poll_body(
        &mut self,
        cx: &mut Context<'_>,
        content: (&mut Vec<u8>, &mut Headers),
        timeout: impl Timeout,
    ) -> Poll<Result<usize, Error>> {
        self.poll_read(cx, timeout, |this, cx| this.read_body(cx, content, u64::MAX))
    }

    /// Like [`Self::poll_body`], into a pipe.
    pub(in crate::client) fn poll_fill_pipe(
        &mut self,
        cx: &mut Context<'_>,
        pipe: &mut Pipe,
        timeout: impl Timeout,
    ) -> Poll<Result<usize, Error>> {
        self.poll_read(cx, timeout, |this, cx| {
            let read = ready!(this.reader.poll_fill_pipe(cx, &mut this.io, pipe));
            Poll::Ready(read.or_else(|error| this.body_failed(error).map(|()| 0)))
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
        self.io.borrow_buffers();
        // The body of a refusal can wait, since nothing more is going to be written.
        if self.read_response(cx, response, BodyMode::Streamed)?.is_ready()
            && !self.is_request_stopped()
        {
            _ = self.read_response(cx, response, body_mode)?;
        }
        Ok(())
    }

    #[inline]
    fn poll_read<T>(
        &mut self,
        cx: &mut Context<'_>,
        timeout: impl Timeout,
        read: impl FnOnce(&mut Self, &mut Context<'_>) -> Poll<Result<T, Error>>,
    ) -> Poll<Result<T, Error>> {
        self.io.borrow_buffers();
        self.try_flush(cx);
        let polled = read(self, cx);
        if polled.is_ready() {
            return polled;
        }
        self.io.return_buffers();
        ready!(timeout(cx, self.io.activity(), &mut self.read_timer));
        Poll::Ready(Err(self.timed_out()))
    }

    #[inline]
    fn read_response(
        &mut self,
        cx: &mut Context<'_>,
        response: &mut Response,
        body_mode: BodyMode,
    ) -> Poll<Result<(), Error>> {
        if self.after().is_none() {
            ready!(self.read_head(cx, response))?;
        }
        let limit = self.settings.max_body_size;
        let mut polled = Poll::Ready(());
        while body_mode == BodyMode::Buffered && !self.reader.is_done() && polled.is_ready() {
            let (body, trailers) = response.content_mut();
            self.make_room(body);
            polled = self.read_body(cx, (body, trailers), limit)?.map(drop);
        }
        if !self.is_request_sent() {
            self.stop_if_refused(response.status());
        }
        polled.map(Ok)
    }

    /// Makes room in `body`, which is to have the whole, for what the next read may bring.
    #[inline]
    fn make_room(&self, body: &mut Vec<u8>) {
        let in_hand = self.io.input().len();
        match self.remaining() {
            Some(left) => {
                let total = left.saturating_add(body.len() as u64);
                // One that is too long is about to be refused.
                if total <= self.settings.max_body_size {
                    let more = left.min(READ_SLICE.max(in_hand as u64)) as usize;
                    large_buffers::reserve_for_download(body, more, Some(total));
                }
            }
            None if body.len() < READ_SLICE as usize => {}
            None => large_buffers::reserve_for_download(body, READ_SLICE as usize, None),
        }
    }

    /// A server has no use for the rest of an upload once it has answered with anything but a
    /// success, or has said all it had to say and is going to close (RFC 9112 §9.5). A login's
    /// challenge is the exception: it is worth nothing without its connection.
    #[cold]
    fn stop_if_refused(&mut self, status: StatusCode) {
        let is_closing = self.after() != Some(AfterResponse::Another) && self.reader.is_done();
        if (!(status.is_success() || self.is_challenged) || is_closing)
            && matches!(self.writing, Writing::Body { .. } | Writing::Queued { .. })
        {
            self.writing = Writing::Stopped(None);
        }
    }

    #[inline]
    fn read_head(
        &mut self,
        cx: &mut Context<'_>,
        response: &mut Response,
    ) -> Poll<Result<(), Error>> {
        let polled = self.reader.poll_head(cx, &mut self.io, response, self.settings.head_limits);
        if let Some(stopwatch) = &mut self.stopwatch
            && self.io.bytes_read() > self.read_before
        {
            stopwatch.stop();
        }
        ready!(polled).map_err(|error| self.head_failed(error))?;
        self.is_challenged = auth::is_challenge(response);
        let stopwatch =
            self.stopwatch.as_ref().filter(|_| !matches!(self.writing, Writing::Pipelined));
        response.set_provenance(self.ends, stopwatch.map(|it| &it.timings));
        Poll::Ready(Ok(()))
    }

    #[cold]
    fn head_failed(&mut self, error: io::Error) -> Error {
        self.has_failed = true;
        let error = match std::mem::replace(&mut self.writing, Writing::Stopped(None)) {
            _ if self.has_received() => Error::from_io(Phase::Head, error),
            Writing::Stopped(Some(cause)) => cause,
            _ if error.kind() == io::ErrorKind::UnexpectedEof => {
                let cause = "the server closed the connection without answering";
                Error::new(ErrorKind::Closed, Phase::Head, cause)
            }
            _ => Error::from_io(Phase::Head, error),
        };
        self.label(error)
    }

    #[inline]
    fn read_body(
        &mut self,
        cx: &mut Context<'_>,
        (body, trailers): (&mut Vec<u8>, &mut Headers),
        limit: u64,
    ) -> Poll<Result<usize, Error>> {
        let read = ready!(self.reader.poll_body(cx, &mut self.io, body, trailers, limit));
        Poll::Ready(read.or_else(|error| self.body_failed(error).map(|()| 0)))
    }

    /// Without the alert, a body that ends with its connection may have been cut by anybody on
    /// the path (RFC 9112 §9.8).
    #[cold]
    fn body_failed(&mut self, error: io::Error) -> Result<(), Error> {
        self.has_failed = true;
        if self.after() != Some(AfterResponse::CloseEndsBody)
            || error.kind() != io::ErrorKind::UnexpectedEof
        {
            return Err(self.label(Error::from_io(Phase::Body, error)));
        }
        if !self.settings.accept_missing_close_notify {
            let cause = "the server closed without TLS close_notify, so the body may be cut \
                         short; set `accept_missing_close_notify` to take it as it is";
            return Err(self.label(Error::new(ErrorKind::MissingCloseNotify, Phase::Body, cause)));
        }
        self.reader.end_body();
        Ok(())
    }
}

/// How the exchange stands.
impl Http1 {
    #[inline]
    pub(in crate::client) fn is_request_stopped(&self) -> bool {
        matches!(self.writing, Writing::Stopped(_))
    }

    /// Whether all of the request has been handed to the stream.
    #[inline]
    pub(in crate::client) fn is_request_sent(&self) -> bool {
        matches!(self.writing, Writing::Queued { .. } | Writing::Pipelined) && !self.io.has_output()
    }

    /// What will follow the response, once its head has been read.
    #[inline]
    pub(in crate::client) fn after(&self) -> Option<AfterResponse> {
        self.reader.after()
    }

    pub(in crate::client) fn has_head(&self) -> bool {
        self.after().is_some()
    }

    pub(in crate::client) fn is_challenged(&self) -> bool {
        self.is_challenged
    }

    /// Whether reading the rest of the body will not wait.
    pub(in crate::client) fn has_arrived(&self) -> bool {
        self.remaining().is_some_and(|remaining| remaining <= self.io.input().len() as u64)
    }

    /// HTTP/1 has no way to say that a request was not acted on.
    pub(in crate::client) fn was_refused(&self) -> bool {
        false
    }

    pub(in crate::client) fn traffic(&self) -> u64 {
        self.io.activity().traffic()
    }

    pub(in crate::client) fn is_response_done(&self) -> bool {
        self.reader.is_done()
    }

    /// The bytes of the body still to come, if the head declared a length.
    pub(in crate::client) fn remaining(&self) -> Option<u64> {
        self.reader.remaining()
    }

    /// Whether another exchange could follow once the response has been read.
    #[inline]
    pub(in crate::client) fn may_become_reusable(&self) -> bool {
        matches!(self.writing, Writing::Queued { is_last: false } | Writing::Pipelined)
            && !self.io.has_output()
            && !self.has_failed
            && self.after().is_none_or(|after| after == AfterResponse::Another)
    }

    /// Whether the exchange has ended in such a way that another can follow (RFC 9112 §9.3).
    #[inline]
    pub(in crate::client) fn is_reusable(&self) -> bool {
        self.may_become_reusable() && self.reader.is_done() && self.io.input().is_empty()
    }

    /// Whether any byte has arrived in this exchange.
    pub(in crate::client) fn has_received(&self) -> bool {
        self.io.bytes_read() > self.read_before
    }

    /// Whether any byte has left in this exchange.
    pub(in crate::client) fn has_sent(&self) -> bool {
        self.bytes_sent() > 0
    }

    fn bytes_sent(&self) -> u64 {
        self.io.bytes_written() - self.written_before
    }

    /// The length of the request, if it has all left and the head of its response has yet to come.
    pub(in crate::client) fn unanswered_len(&self) -> u64 {
        if self.is_request_sent() && !self.has_head() { self.bytes_sent() } else { 0 }
    }

    #[cold]
    pub(in crate::client) fn timed_out(&self) -> Error {
        self.label(Error::timeout(match self.after() {
            Some(_) if !self.reader.is_done() => Phase::Body,
            None if self.is_request_sent() => Phase::Head,
            _ => Phase::Send,
        }))
    }

    /// Adds the host to `error`, and whether any of the request has left.
    #[cold]
    pub(in crate::client) fn label(&self, error: Error) -> Error {
        error.at(&self.destination).sent(self.has_sent())
    }
}

impl Drop for Http1 {
    fn drop(&mut self) {
        self.close();
    }
}
