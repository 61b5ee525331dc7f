//! Sending a long body while listening for the response, which may come early (RFC 9112 §9.5).

use std::fs::File;
use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::rewind::Rewindable;
use crate::client::exchange::{Delivery, Step};
use crate::client::leased::Leased;
use crate::client::settings::Settings;
use crate::client::time::{Deadline, Stall, TimeLimit};
use crate::client::{Error, ErrorKind, Phase};
use crate::message::{Request, Response};
use crate::transport::{BodySink, LONG_OUTPUT, Outgoing, send_body};
use crate::wire::Framing;

/// How long a server that has sent its whole response may leave the upload unread.
const AFTER_RESPONSE: Duration = Duration::from_secs(1);

/// Sends the body of `request`, or as much of it as the server wants. What arrives meanwhile goes
/// into `response`.
pub(super) async fn send(
    exchange: &mut Leased,
    request: &mut Request,
    framing: Framing,
    response: &mut Response,
    deadline: &mut Deadline<'_>,
    settings: &Settings,
) -> Result<(), Error> {
    // A stream is held to making progress, and a body in memory to the call's deadline.
    let is_stream = request.try_body().is_none();
    let limit = match is_stream {
        true => deadline.limit().at_most(settings.stall_timeout),
        false => TimeLimit { timeout: Duration::MAX, cutoff: Some(deadline.at()) },
    };
    let (outgoing, stall) = (Outgoing::new(framing), Stall::new(settings.read.linger.rate));
    let mut sink = Sink { exchange, response, outgoing, limit, stall, failure: None };
    let body = &mut request.parts.body;
    let may_be_refused = is_stream && sink.replay_limit() > 0;
    let mut reader = may_be_refused.then(|| Rewindable::take(body, settings)).flatten();
    let mut sent = match &mut reader {
        Some(reader) => reader.send(body, &mut sink).await,
        None => send_body(body, &mut sink).await,
    };
    if sent.is_ok() {
        sent = poll_fn(|cx| sink.drive(cx, Step::End(request.trailers()))).await.map(drop);
    }
    if sent.is_ok() {
        sink.exchange.end_request();
        sent = poll_fn(|cx| sink.drive(cx, Step::Flush)).await.map(drop);
    }
    if sent.is_ok() && is_stream {
        sink.failure = sink.wait_until_read(*deadline.limit()).await.err();
    }
    if let Some(reader) = reader.filter(|_| sink.exchange.was_refused()) {
        reader.put_back(&mut request.parts.body);
    }

    match is_stream {
        true => deadline.restart(),
        false => deadline.waited(),
    }
    match (sink.failure, sent) {
        (Some(failure), _) => Err(failure),
        (None, Err(cause)) if !exchange.is_request_stopped() => {
            Err(exchange.label(Error::new(ErrorKind::RequestBody, Phase::Send, cause)))
        }
        (None, _) => Ok(()),
    }
}

pub(super) struct Sink<'a> {
    exchange: &'a mut Leased,
    response: &'a mut Response,
    outgoing: Outgoing,
    /// The time for each step.
    limit: TimeLimit,
    stall: Stall,
    /// Why the call has failed, if it is not the body's own fault.
    failure: Option<Error>,
}

impl Sink<'_> {
    pub(super) fn replay_limit(&self) -> usize {
        self.exchange.replay_limit()
    }

    /// A long upload is not over when it has left, since the kernels hold megabytes of it. Only the
    /// head of the response shows its end, so this waits for that while the server goes on reading.
    async fn wait_until_read(&mut self, limit: TimeLimit) -> Result<(), Error> {
        match self.exchange.http1().map(|exchange| exchange.unanswered_len()) {
            Some(..=LONG_OUTPUT) => return Ok(()),
            Some(len) => self.stall.await_answer_to(len),
            // An HTTP/2 server's credit tells how much it has yet to read.
            None => {}
        }
        poll_fn(|cx| {
            self.exchange.poll_response(cx, self.response, Delivery::Streamed, |cx, io, timer| {
                self.stall.poll(cx, io, timer, limit)
            })
        })
        .await
    }

    /// Does one step of writing. An error ends the upload, and not necessarily the call.
    fn drive(&mut self, cx: &mut Context<'_>, step: Step<'_>) -> Poll<io::Result<usize>> {
        use io::ErrorKind::ConnectionAborted;
        if let Err(failure) =
            self.exchange.read_early_response(cx, self.response, Delivery::Buffered)
        {
            self.failure = Some(failure);
            return Poll::Ready(Err(ConnectionAborted.into()));
        }
        let is_answered = self.exchange.is_response_done();
        let written =
            ready!(self.exchange.poll_write(cx, &mut self.outgoing, step, |cx, io, timer| {
                let is_unwanted = is_answered && io.has_output;
                let limit =
                    if is_unwanted { self.limit.at_most(AFTER_RESPONSE) } else { self.limit };
                self.stall.poll(cx, io, timer, limit)
            }));
        Poll::Ready(written.unwrap_or_else(|error| {
            if error.is_timeout() && !is_answered {
                self.failure = Some(self.exchange.timed_out());
            }
            Err(ConnectionAborted.into())
        }))
    }
}

impl BodySink for Sink<'_> {
    fn poll_write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.drive(cx, Step::Bytes(bytes))
    }

    fn poll_send_file(
        &mut self,
        cx: &mut Context<'_>,
        file: &File,
        offset: u64,
        len: u64,
    ) -> Poll<io::Result<usize>> {
        self.drive(cx, Step::File(file, offset, len))
    }

    fn idle(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        match self.drive(cx, Step::Idle) {
            Poll::Ready(result) => result.map(drop),
            Poll::Pending => Ok(()),
        }
    }
}
