//! Sending a long body while listening for the response, which may come early (RFC 9112 §9.5).

use std::fs::File;
use std::future::poll_fn;
use std::io::{self, Cursor};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt as _};

use super::replay::Replay;
use crate::client::connector::Leased;
use crate::client::exchange::{BodyMode, Step};
use crate::client::settings::Settings;
use crate::client::time::{Deadline, Stall, TimeLimit};
use crate::client::{Error, ErrorKind, Phase};
use crate::message::{Body, BodySink, Request, Response, send_body, send_reader, write_all};
use crate::transport::LONG_OUTPUT;
use crate::wire::{BodyEncoder, Framing};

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
    let limit = if is_stream {
        deadline.limit().at_most(settings.stall_timeout)
    } else {
        TimeLimit { timeout: Duration::MAX, cutoff: Some(deadline.at()) }
    };
    let outgoing = BodyEncoder::new(framing);
    let stall = Stall::new(settings.read.linger.rate);
    let mut sink = Sink { exchange, response, outgoing, limit, stall, failure: None };
    let body = request.body_state_mut();
    let may_be_refused = is_stream && sink.exchange.replay_limit() > 0;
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
        reader.put_back(request.body_state_mut());
    }

    if is_stream {
        deadline.restart()
    } else {
        deadline.waited()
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
    exchange: &'a mut Leased,
    response: &'a mut Response,
    outgoing: BodyEncoder,
    /// The time for each step.
    limit: TimeLimit,
    stall: Stall,
    /// Why the call has failed, if it is not the body's own fault.
    failure: Option<Error>,
}

impl Sink<'_> {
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
            self.exchange.poll_response(cx, self.response, BodyMode::Streamed, |cx, io, timer| {
                self.stall.poll(cx, io, timer, limit)
            })
        })
        .await
    }

    /// Does one step of writing. An error ends the upload, and not necessarily the call.
    fn drive(&mut self, cx: &mut Context<'_>, step: Step<'_>) -> Poll<io::Result<usize>> {
        use io::ErrorKind::ConnectionAborted;
        if let Err(failure) =
            self.exchange.read_early_response(cx, self.response, BodyMode::Buffered)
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

/// A body that is a reader, sent in such a way that it can be put back if the server refuses it.
struct Rewindable {
    /// `None` once it has ended, after which it must not be read.
    reader: Option<Pin<Box<dyn AsyncRead + Send>>>,
    len: Option<u64>,
    replay: Replay,
}

impl Rewindable {
    /// Takes the reader out of `body`, if it has one.
    fn take(body: &mut Body, settings: &Settings) -> Option<Box<Self>> {
        let (reader, len) = body.take_reader()?;
        Some(Box::new(Self { reader: Some(reader), len, replay: Replay::new(settings.budget()) }))
    }

    /// Like [`send_body`], for the `body` that it was taken from.
    async fn send(&mut self, body: &mut Body, sink: &mut Sink<'_>) -> io::Result<()> {
        if let Some(reader) = &mut self.reader {
            let mut recorder = Recorder { sink, replay: &mut self.replay };
            send_reader(reader, self.len, body.buffered_mut(), &mut recorder).await?;
        }
        self.reader = None;
        write_all(sink, body.tail()).await
    }

    /// Leaves `body` as good as unread, unless its start is lost.
    fn put_back(self, body: &mut Body) {
        if self.replay.is_whole() {
            let rest = self.reader.unwrap_or_else(|| Box::pin(tokio::io::empty()));
            let reader = Box::pin(Cursor::new(self.replay).chain(rest));
            body.put_reader(reader, self.len);
        }
    }
}

struct Recorder<'a, 'b> {
    sink: &'a mut Sink<'b>,
    replay: &'a mut Replay,
}

impl BodySink for Recorder<'_, '_> {
    fn poll_write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = ready!(self.sink.poll_write(cx, bytes));
        // After a failure these are all that has been read and not written.
        let len = *written.as_ref().unwrap_or(&bytes.len());
        self.replay.record(&bytes[..len], |len| len <= self.sink.exchange.replay_limit());
        Poll::Ready(written)
    }

    fn idle(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        self.sink.idle(cx)
    }
}
