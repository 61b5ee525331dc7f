//! Sending a long body while listening for the response, which may come early (RFC 9112 §9.5).

use std::fs::File;
use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use crate::client::exchange::{Delivery, Http1};
use crate::client::settings::Settings;
use crate::client::time::{Deadline, Stall, TimeLimit};
use crate::client::{Error, ErrorKind, Phase};
use crate::message::{Request, Response};
use crate::transport::{BodySink, BufferedIo, Outgoing, send_body};
use crate::wire::Framing;

/// How long a server that has sent its whole response may leave the upload unread.
const AFTER_RESPONSE: Duration = Duration::from_secs(1);

/// Sends the body of `request`, or as much of it as the server wants. What arrives meanwhile goes
/// into `response`.
pub(super) async fn send(
    exchange: &mut Http1,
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
    let (outgoing, stall) = (Outgoing::new(framing), Stall::default());
    let mut sink = Sink { exchange, response, outgoing, limit, stall, failure: None };
    let mut sent = send_body(&mut request.parts.body, &mut sink).await;
    sent = sent.and_then(|()| sink.outgoing.finish(sink.exchange.queue(), request.trailers()));
    if sent.is_ok() {
        sink.exchange.end_request();
        sent = poll_fn(|cx| sink.drive(cx, |cx, _, io| io.poll_flush(cx))).await;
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

struct Sink<'a> {
    exchange: &'a mut Http1,
    response: &'a mut Response,
    outgoing: Outgoing,
    /// The time for each step.
    limit: TimeLimit,
    stall: Stall,
    /// Why the call has failed, if it is not the body's own fault.
    failure: Option<Error>,
}

impl Sink<'_> {
    /// Does one step of writing. An error ends the upload, and not necessarily the call.
    fn drive<T>(
        &mut self,
        cx: &mut Context<'_>,
        write: impl FnOnce(&mut Context<'_>, &mut Outgoing, &mut BufferedIo) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        use io::ErrorKind::{ConnectionAborted, InvalidInput, Unsupported};
        if let Err(failure) = self.exchange.listen(cx, self.response, Delivery::Buffered) {
            self.failure = Some(failure);
            return Poll::Ready(Err(ConnectionAborted.into()));
        }
        let is_answered = self.exchange.is_response_done();
        let write = |cx: &mut Context<'_>, io: &mut _| {
            Poll::Ready(match ready!(write(cx, &mut self.outgoing, io)) {
                // These are about the body, and not the connection.
                Err(error) if matches!(error.kind(), InvalidInput | Unsupported) => Ok(Err(error)),
                written => written.map(Ok),
            })
        };
        let written = ready!(self.exchange.poll_write(cx, write, |cx, io, timer| {
            let is_unwanted = is_answered && io.has_output();
            let limit = if is_unwanted { self.limit.at_most(AFTER_RESPONSE) } else { self.limit };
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
        self.drive(cx, |cx, outgoing, io| outgoing.poll_write(cx, io, bytes))
    }

    fn poll_send_file(
        &mut self,
        cx: &mut Context<'_>,
        file: &File,
        offset: u64,
        len: u64,
    ) -> Poll<io::Result<usize>> {
        self.drive(cx, |cx, outgoing, io| outgoing.poll_send_file(cx, io, file, offset, len))
    }

    fn idle(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        // Pending even once the output has left, so that the timeout covers a silent source.
        let flushed = self.drive(cx, |cx, _, io| {
            ready!(io.poll_flush(cx))?;
            Poll::Pending
        });
        match flushed {
            Poll::Ready(result) => result,
            Poll::Pending => Ok(()),
        }
    }
}
