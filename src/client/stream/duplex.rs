//! An exchange that outlives its call, and that two halves may drive from two tasks.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use tokio::time::Instant;

use super::opening::{OpenCall, Resending};
use crate::client::call::Call;
use crate::client::connector::{Connector, Leased};
use crate::client::exchange::{BodyMode, Step};
use crate::client::settings::Settings;
use crate::client::time::{Stall, TimeLimit};
use crate::client::{Error, Phase};
use crate::message::{Headers, Response};
use crate::sync::lock;
use crate::transport::{Pipe, Upgraded};
use crate::wire::BodyEncoder;

/// The reading half's hold on the exchange. Dropping it before the response is whole closes the
/// connection.
#[allow(clippy::large_enum_variant, reason = "a box would be an allocation for each download")]
pub(super) enum ReadHalf {
    /// There is no writing half, and so nothing to allocate or lock.
    Sole(Duplex),
    Shared(Arc<Mutex<Duplex>>),
}

impl ReadHalf {
    #[inline]
    pub(super) fn with<T>(&mut self, act: impl FnOnce(&mut Duplex) -> T) -> T {
        match self {
            Self::Sole(duplex) => act(duplex),
            Self::Shared(duplex) => act(&mut lock(duplex)),
        }
    }
}

impl Drop for ReadHalf {
    fn drop(&mut self) {
        let Self::Shared(duplex) = self else { return };
        let mut duplex = lock(duplex);
        duplex.lease.take_if(|lease| !lease.is_response_done());
        duplex.call = None;
        duplex.resending = None;
        let writer = duplex.writer.take();
        drop(duplex);
        if let Some(waker) = writer {
            waker.wake();
        }
    }
}

pub(super) struct Duplex {
    connector: Arc<Connector>,
    limit: TimeLimit,
    /// For the response's body.
    stall_timeout: Duration,
    /// For each write of the request's body. If it is set, the wait for the head has no timeout
    /// until the request has been sent.
    upload_timeout: Option<Duration>,
    /// `None` once the connection has been pooled, closed or upgraded.
    lease: Option<Leased>,
    /// Until the response begins, if the caller writes the body and the call has more to do.
    call: Option<Box<OpenCall>>,
    /// Takes the place of both while the call makes another attempt.
    resending: Option<Box<Resending>>,
    stall: Stall,
    /// Why the exchange is over, which each half reports from then on.
    failure: Option<Error>,
    /// Whether the whole request had left when the connection was let go.
    was_sent: bool,
    has_written: bool,
    /// A head that the writing half came across.
    early: Option<Box<Response>>,
    /// The halves that are waiting.
    reader: Option<Waker>,
    writer: Option<Waker>,
}

impl Duplex {
    pub(super) fn new(call: &Call<'_>, lease: Option<Leased>) -> Self {
        let connector = &call.backend().connector;
        Self {
            connector: Arc::clone(connector),
            limit: call.time_limit(),
            stall_timeout: connector.settings.stall_timeout,
            upload_timeout: None,
            lease,
            call: None,
            resending: None,
            stall: Stall::new(connector.settings.read.linger.rate),
            failure: None,
            was_sent: false,
            has_written: false,
            early: None,
            reader: None,
            writer: None,
        }
    }

    pub(super) fn keep_call(&mut self, make: impl FnOnce(&Leased) -> Option<Box<OpenCall>>) {
        self.call = self.lease.as_ref().and_then(make);
    }

    pub(super) fn take_call(&mut self) -> Option<Box<OpenCall>> {
        self.call.take()
    }

    pub(super) fn settings(&self) -> &Settings {
        &self.connector.settings
    }

    pub(super) fn set_stall_timeout(&mut self, timeout: Duration) {
        self.stall_timeout = timeout;
    }

    pub(super) fn set_upload_timeout(&mut self, timeout: Duration) {
        self.upload_timeout = Some(timeout);
    }

    /// The bytes of the response's body that are still on the connection, if that is known.
    pub(super) fn remaining(&self) -> Option<u64> {
        self.lease.as_ref().map_or(self.failure.is_none().then_some(0), Leased::remaining)
    }

    /// Whether reading the rest of the body will not wait.
    pub(super) fn has_arrived(&self) -> bool {
        self.lease.as_ref().map_or(self.failure.is_none(), Leased::has_arrived)
    }

    pub(super) fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
        response: &mut Response,
    ) -> Poll<Result<(), Error>> {
        if self.resending.is_some() {
            self.reader = Some(cx.waker().clone());
            ready!(self.poll_resending(cx));
        }
        // The box is blank if the writing half looked and found nothing, and is then overwritten.
        if let Some(mut early) = self.early.take() {
            std::mem::swap(response, &mut *early);
        }
        let is_untimed = self.is_head_untimed();
        let limit = if is_untimed { self.limit.with_timeout(Duration::MAX) } else { self.limit };
        let polled = self.poll_reading(cx, |cx, exchange, stall| {
            stall.await_answer_to(exchange.http1().map_or(0, |it| it.unanswered_len()));
            exchange.poll_response(cx, response, BodyMode::Streamed, |cx, io, timer| {
                stall.poll(cx, io, timer, limit)
            })
        });
        // Reading also flushes, and a flush that fails ends the upload.
        self.start_head_timeout(is_untimed);
        ready!(polled)?;
        self.forget_body();
        // A gateway ends an upload that is refused, and with it both connections. The next leg of a
        // login needs them, so its challenge waits for the end of the upload.
        if self.is_head_untimed() && self.lease.as_ref().is_some_and(Leased::is_challenged) {
            Poll::Pending
        } else {
            Poll::Ready(Ok(()))
        }
    }

    /// Whether an upload with a timeout of its own is under way, so that the wait for the head has none.
    fn is_head_untimed(&self) -> bool {
        let is_uploading = |it: &Leased| !it.is_request_sent() && !it.is_request_stopped();
        self.upload_timeout.is_some() && self.lease.as_ref().is_some_and(is_uploading)
    }

    /// Wakes a reader that `was_untimed` if the upload has ended since, so that it sets its timer. A
    /// server that stops reading need not send anything, or close.
    fn start_head_timeout(&self, was_untimed: bool) {
        if was_untimed
            && !self.is_head_untimed()
            && let Some(reader) = &self.reader
        {
            reader.wake_by_ref();
        }
    }

    /// Appends the next bytes of the body. Zero means that it is whole.
    pub(super) fn poll_body(
        &mut self,
        cx: &mut Context<'_>,
        content: (&mut Vec<u8>, &mut Headers),
    ) -> Poll<Result<usize, Error>> {
        let is_cut_off = self.limit.is_cut_off() && !self.has_arrived();
        let limit = self.limit.with_timeout(self.stall_timeout);
        self.poll_reading(cx, |cx, exchange, stall| {
            if is_cut_off {
                Poll::Ready(Err(exchange.timed_out()))
            } else {
                exchange.poll_body(cx, content, |cx, io, timer| stall.poll(cx, io, timer, limit))
            }
        })
    }

    /// Whether the next bytes of the body can go into a pipe.
    pub(super) fn can_fill_pipe(&mut self) -> bool {
        let exchange = self.lease.as_mut().and_then(Leased::http1);
        exchange.is_some_and(|it| it.io().can_fill_pipe()) && !self.limit.is_cut_off()
    }

    /// Like [`Self::poll_body`], if [that is so](Self::can_fill_pipe).
    pub(super) fn poll_fill_pipe(
        &mut self,
        cx: &mut Context<'_>,
        pipe: &mut Pipe,
    ) -> Poll<Result<usize, Error>> {
        let limit = self.limit.with_timeout(self.stall_timeout);
        self.poll_reading(cx, |cx, exchange, stall| {
            exchange.http1().map_or(Poll::Ready(Ok(0)), |exchange| {
                exchange.poll_fill_pipe(cx, pipe, |cx, io, timer| stall.poll(cx, io, timer, limit))
            })
        })
    }

    fn poll_reading<T: Default>(
        &mut self,
        cx: &mut Context<'_>,
        read: impl FnOnce(&mut Context<'_>, &mut Leased, &mut Stall) -> Poll<Result<T, Error>>,
    ) -> Poll<Result<T, Error>> {
        let Some(lease) = &mut self.lease else {
            return Poll::Ready(self.failure.clone().map_or(Ok(T::default()), Err));
        };
        let polled = read(cx, lease, &mut self.stall);
        self.stall.await_answer_to(0);
        self.reader = polled.is_pending().then(|| cx.waker().clone());
        match &polled {
            Poll::Ready(Ok(_)) => self.release_if_done(),
            Poll::Ready(Err(error)) => {
                if self.begin_resending(cx, error) {
                    self.reader = Some(cx.waker().clone());
                    return Poll::Pending;
                }
                self.fail(error.clone());
            }
            Poll::Pending => {}
        }
        polled
    }

    /// Does one step of writing.
    pub(super) fn poll_writing(
        &mut self,
        cx: &mut Context<'_>,
        outgoing: &mut BodyEncoder,
        step: Step<'_>,
    ) -> Poll<Result<usize, Error>> {
        self.writer = None;
        self.read_early_response(cx);
        if self.resending.is_some() {
            self.writer = Some(cx.waker().clone());
            ready!(self.poll_resending(cx));
            self.writer = None;
        }
        let limit = match self.upload_timeout {
            Some(timeout) => self.limit.with_timeout(timeout),
            None => self.limit.at_most(self.settings().stall_timeout),
        };
        let was_untimed = self.is_head_untimed();
        let Some(exchange) = &mut self.lease else {
            return Poll::Ready(Err(self.failure.clone().unwrap_or_else(Error::upload_ended)));
        };
        let polled = if limit.is_cut_off() && !exchange.is_request_stopped() {
            exchange.abandon_request();
            Poll::Ready(Err(exchange.label(Error::timeout(Phase::Send))))
        } else {
            let written = exchange.poll_write(cx, outgoing, step, |cx, io, timer| {
                self.stall.poll(cx, io, timer, limit)
            });
            written.map(|written| {
                written?.map_err(|cause| {
                    exchange.abandon_request();
                    exchange.label(Error::from_io(Phase::Send, cause))
                })
            })
        };
        self.stall.note_traffic(exchange.traffic());
        match &polled {
            Poll::Ready(Ok(len)) => {
                if let Some(call) = &mut self.call {
                    call.record(step, *len, exchange);
                }
            }
            Poll::Ready(Err(error)) => {
                let was_refused = exchange.was_refused();
                self.start_head_timeout(was_untimed);
                if was_refused && self.begin_resending(cx, error) {
                    return Poll::Pending;
                } else if self.may_resend(error) {
                    self.await_reading_side(cx);
                    return Poll::Pending;
                }
                self.forget_body();
                self.connector.count_failure(error);
                self.release_if_done();
            }
            Poll::Pending => self.writer = Some(cx.waker().clone()),
        }
        polled
    }

    /// Whether some of the next `len` bytes of the request's body could be sent from a pipe.
    pub(super) fn can_send_pipes(&mut self, len: u64) -> bool {
        !self.would_keep(len)
            && !self.limit.is_cut_off()
            && self.lease.as_mut().and_then(Leased::http1).is_some_and(|it| it.can_send_pipes())
    }

    /// Sends as much of what is in `pipe` as the socket takes now, and says how much. Bytes that another
    /// attempt may need stay there, and the step that writes the rest meets any failure.
    pub(super) fn send_pipe(&mut self, cx: &mut Context<'_>, pipe: &mut Pipe) -> usize {
        if pipe.len() == 0 || self.would_keep(pipe.len() as u64) {
            return 0;
        }
        let Some(exchange) = self.lease.as_mut().and_then(Leased::http1) else { return 0 };
        let sent = exchange.send_pipe(cx, pipe);
        self.stall.note_traffic(exchange.traffic());
        if sent > 0 {
            self.forget_body();
        }
        sent
    }

    fn would_keep(&self, len: u64) -> bool {
        self.call.as_ref().is_some_and(|call| call.would_keep(len))
    }

    /// Looks for a refusal on behalf of a caller who writes everything before reading anything.
    /// A reading half that waits is left to it, since a stream wakes only one task.
    fn read_early_response(&mut self, cx: &mut Context<'_>) {
        // The first write may come before the reading half's first poll, so as to leave with the head.
        if std::mem::replace(&mut self.has_written, true)
            && let Some(exchange) = &mut self.lease
            && self.reader.is_none()
            && !exchange.has_head()
            && exchange.has_sent()
            && let Err(error) = exchange.read_early_response(
                cx,
                self.early.get_or_insert_default(),
                BodyMode::Streamed,
            )
            && !self.begin_resending(cx, &error)
        {
            self.fail(error);
        }
    }

    /// Has a writer whose connection has broken wait for what comes of reading it, since a server that
    /// turns an upload down may close behind its response (RFC 9112 §9.5).
    #[cold]
    fn await_reading_side(&mut self, cx: &mut Context<'_>) {
        self.writer = Some(cx.waker().clone());
        if self.reader.is_none() {
            let mut early = self.early.take().unwrap_or_default();
            if self.poll_head(cx, &mut early).is_ready() {
                cx.waker().wake_by_ref();
            }
            self.early = Some(early);
            self.reader = None;
        }
    }

    fn may_resend(&self, error: &Error) -> bool {
        match (&self.call, &self.lease) {
            (Some(call), Some(lease)) => call.may_resend(lease, error),
            _ => false,
        }
    }

    fn forget_body(&mut self) {
        if let Some(call) = &mut self.call {
            call.forget_body();
        }
    }

    /// Hands an attempt that has ended with `error` back to the call, if there may be another. The
    /// caller is then woken to go on with that.
    #[cold]
    fn begin_resending(&mut self, cx: &mut Context<'_>, error: &Error) -> bool {
        if self.may_resend(error)
            && let Some(call) = self.call.take()
            && let Some(lease) = self.lease.take()
        {
            self.resending = Some(call.resend(lease, error.clone()));
            cx.waker().wake_by_ref();
            return true;
        }
        false
    }

    #[cold]
    fn poll_resending(&mut self, cx: &Context<'_>) -> Poll<()> {
        let Some(resending) = &mut self.resending else { return Poll::Ready(()) };
        let resent = ready!(resending.poll(cx, [&self.reader, &self.writer]));
        self.resending = None;
        // The other half has yet to wait on the new connection.
        for waker in [&self.reader, &self.writer].into_iter().flatten() {
            waker.wake_by_ref();
        }
        match resent {
            Ok((lease, open)) => {
                // This may be another upstream, with settings of its own.
                self.connector = Arc::clone(&open.call().backend().connector);
                self.limit = open.call().time_limit();
                self.stall_timeout = self.connector.settings.stall_timeout;
                self.stall = Stall::new(self.connector.settings.read.linger.rate);
                self.lease = lease;
                self.call = Some(open);
            }
            Err(error) => self.failure = Some(error),
        }
        Poll::Ready(())
    }

    /// Notes that the whole request has been queued.
    pub(super) fn end_request(&mut self) {
        if let Some(lease) = &mut self.lease {
            lease.end_request();
        }
    }

    pub(super) fn is_request_sent(&self) -> bool {
        self.lease.as_ref().map_or(self.was_sent, Leased::is_request_sent)
    }

    /// The writing half is gone. Returns the reading half's waker if that has to take over.
    pub(super) fn leave_writing(&mut self, is_whole: bool) -> Option<Waker> {
        self.writer = None;
        // No write will time out any more, so the reading half must, even while a resent body leaves.
        self.upload_timeout = None;
        if !is_whole {
            self.forget_body();
            if self.resending.take().is_some() {
                self.fail(Error::upload_ended());
            }
        }
        if let Some(lease) = &mut self.lease {
            lease.leave_writing();
            if !is_whole {
                lease.abandon_request();
            }
        }
        self.release_if_done();
        self.reader.clone().filter(|_| !self.is_request_sent())
    }

    /// Releases the connection if both directions have ended, and wakes a writer that has to stop.
    pub(super) fn release_if_done(&mut self) {
        let has_ended = |exchange: &Leased| {
            exchange.is_response_done()
                && !exchange.has_switched()
                && (exchange.is_request_sent() || exchange.is_request_stopped())
        };
        if let Some(lease) = self.lease.take_if(|lease| has_ended(lease)) {
            self.was_sent = lease.is_request_sent();
            self.connector.release(lease, Instant::now);
        }
        if self.lease.as_ref().is_none_or(Leased::is_request_stopped)
            && let Some(waker) = self.writer.take()
        {
            waker.wake();
        }
    }

    #[cold]
    pub(super) fn fail(&mut self, error: Error) {
        self.connector.count_failure(&error);
        self.was_sent = self.is_request_sent();
        self.lease = None;
        self.failure = Some(error);
        self.forget_body();
        self.release_if_done();
    }

    /// Adds the host to `error`, if the connection is still there to tell it.
    pub(super) fn label(&self, error: Error) -> Error {
        match self.lease.as_ref() {
            Some(exchange) => exchange.label(error),
            None => error,
        }
    }

    /// The connection, if the response has switched it to another protocol.
    pub(super) fn upgrade(&mut self) -> Option<Upgraded> {
        self.was_sent = self.is_request_sent();
        let upgraded = self.lease.as_mut()?.upgrade()?;
        self.lease = None;
        Some(upgraded)
    }
}
