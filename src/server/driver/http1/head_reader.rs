//! Getting from one request to the head of the next.

use std::ops::ControlFlow::{self, Break, Continue};
use std::task::{Context, Poll, ready};

use http::Version;
use tokio::time::Instant;

use crate::Request;
use crate::server::protocol::interface::{AfterRequest, ReadTimeout};
use crate::server::request::exchange::Reading;
use crate::server::request::state::RequestState;
use crate::transport::deadline_after;
use crate::wire::encode::MethodKind;
use crate::wire::{Field, ProtocolError, RequestParser};

/// `Continue` if a request has begun. It is in the context, unless its head is
/// [refused](HeadReader::take_refusal).
///
/// `KeepAlive` says that everything is answered, and there is no more input for now. The output has
/// then been flushed, unless the driver has offered to do that.
pub(super) type NextHead = ControlFlow<AfterRequest>;

#[derive(Default)]
pub(crate) struct HeadReader {
    parser: RequestParser,
    fields: Vec<Field>,
    /// Set when a head first has to wait for more of itself.
    deadline: Option<Instant>,
    /// Whether the input may hold whole requests, which wait for the output to drain.
    awaits_room: bool,
    /// Kept here, so that a [`NextHead`] fits a register.
    refusal: Option<ProtocolError>,
}

impl HeadReader {
    /// Why the head of the request that has just begun is refused, if it is.
    #[inline]
    pub(super) fn take_refusal(&mut self) -> Option<ProtocolError> {
        self.refusal.take()
    }

    /// Begins a request if the input starts with a whole head, and the output has room to answer.
    /// So every whole request in the buffer is answered before there is a write or a read.
    #[inline(always)]
    pub(super) fn next_buffered(
        &mut self,
        state: &mut RequestState,
        request: &mut Request,
    ) -> Option<NextHead> {
        let io = state.http1().io();
        // The requests of a client that has gone are not worth running.
        if !io.buffered().has_input() || io.buffered().is_congested() || io.is_broken() {
            return None;
        }
        self.parse(state, request)
    }

    /// Flushes and reads until [`Self::next_buffered`] has something, or nothing more comes.
    #[inline]
    pub(super) fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
        state: &mut RequestState,
        request: &mut Request,
    ) -> Poll<NextHead> {
        let next = loop {
            match ready!(self.poll_more(cx, state)) {
                Ok(None) => {}
                Ok(Some(next)) => {
                    self.parser.reset();
                    break next;
                }
                Err(error) => break self.refuse(state, request, error),
            }
            if let Some(next) = self.next_buffered(state, request) {
                break next;
            }
        };
        self.deadline = None;
        Poll::Ready(next)
    }

    /// Kept out of the loop, whose hoisted addresses would cost each request 25 instructions.
    #[inline(never)]
    fn parse(&mut self, state: &mut RequestState, request: &mut Request) -> Option<NextHead> {
        let limits = state.worker().config().head_limits;
        if let [b'\r' | b'\n', ..] = state.http1().buffered().input() {
            if let Err(error) = state.http1().skip_blank_lines() {
                return Some(self.refuse(state, request, error));
            }
            if let [] | [b'\r'] = state.http1().buffered().input() {
                return None;
            }
        }
        let input = state.http1().buffered().input();
        // Matched by reference: moving the head out would stall on the stores that have just made it.
        let error = match &self.parser.parse(input, &mut self.fields, limits) {
            Ok(Some(head)) => match request.receive(head, input, &mut self.fields) {
                Ok(()) => {
                    let number = state.http1().begin(head);
                    let reading = Reading::new(head.framing.has_content(), head.expects_continue);
                    state.exchange.begin(MethodKind::of(&head.method), head.version, reading);
                    state.begin(number);
                    return Some(Continue(()));
                }
                Err(error) => error,
            },
            Ok(None) => return None,
            Err(error) => *error,
        };
        Some(self.refuse(state, request, error))
    }

    /// Flushes and reads. `None` says that there is more to parse.
    #[inline]
    fn poll_more(
        &mut self,
        cx: &mut Context<'_>,
        state: &mut RequestState,
    ) -> Poll<Result<Option<NextHead>, ProtocolError>> {
        let end = |after| Poll::Ready(Ok(Some(Break(after))));
        if state.http1().io().is_broken() {
            return end(AfterRequest::Close);
        }
        // The driver knows of no timeout but the server's own.
        if state.http1().io().can_leave_output_to_driver() && state.has_default_write_timeout() {
            return end(AfterRequest::KeepAlive);
        }
        // Remembered, since the driver may do the rest of this flush before the next poll.
        self.awaits_room |= state.http1().buffered().is_congested();
        if state.http1().buffered().has_output() && ready!(state.exchange.poll_flush(cx)).is_err() {
            return end(AfterRequest::Close);
        }
        if std::mem::take(&mut self.awaits_room) {
            return Poll::Ready(Ok(None));
        }
        let io = state.http1().buffered();
        if !io.has_input() && io.stream.awaits_event() {
            return end(AfterRequest::KeepAlive);
        }
        match io.poll_fill(cx) {
            Poll::Ready(Ok(1..)) => Poll::Ready(Ok(None)),
            Poll::Ready(Ok(0)) if io.has_input() => Poll::Ready(Err(ProtocolError::IncompleteHead)),
            Poll::Ready(_) => {
                io.stream.announce_close(cx);
                end(AfterRequest::Close)
            }
            Poll::Pending if io.has_input() => {
                self.poll_timeout(cx, state).map(|()| Err(ProtocolError::HeadTimeout))
            }
            Poll::Pending => end(AfterRequest::KeepAlive),
        }
    }

    #[cold]
    fn poll_timeout(&mut self, cx: &mut Context<'_>, state: &mut RequestState) -> Poll<()> {
        let timeout = state.worker().config().head_timeout;
        let deadline = self.deadline.get_or_insert_with(|| deadline_after(Instant::now(), timeout));
        state.http1().io().poll_read_timeout(cx, ReadTimeout::At(*deadline))
    }

    #[cold]
    fn refuse(
        &mut self,
        state: &mut RequestState,
        request: &mut Request,
        error: ProtocolError,
    ) -> NextHead {
        self.parser.reset();
        #[cfg(feature = "http2")]
        if state.http1().has_http2_preface() {
            return Break(AfterRequest::Http2);
        }
        request.reset();
        // The head is still at the front of the input.
        let is_head = state.http1().buffered().input().starts_with(b"HEAD ");
        let method = if is_head { MethodKind::Head } else { MethodKind::Other };
        let number = state.http1().begin_refused();
        state.exchange.begin(method, Version::HTTP_11, Reading::Done);
        state.begin(number);
        self.refusal = Some(error);
        Continue(())
    }
}
