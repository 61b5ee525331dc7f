//! [`Protocol`]: all that a request asks of whatever carries it.

use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use http::StatusCode;
use tokio::time::Instant;

use crate::message::ResponseEncoder;
use crate::transport::{StallTimer, Stream};
use crate::wire::BodyEncoder;
use crate::{Headers, Response};

/// Moves one request's body in, and its response out.
///
/// The request keeps track of how far each has come, checks their lengths, and makes these calls only
/// in a valid order. Like a socket, a protocol need wake only the last task that polled it for input,
/// and the last that polled it for output.
pub(crate) trait Protocol {
    /// Appends the next bytes of the body to `body`. With the last of them it fills in `trailers`.
    /// A failure that is the client's doing has a `ProtocolError` inside.
    fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        body: &mut Vec<u8>,
        trailers: &mut Headers,
        timeout: ReadTimeout,
    ) -> Poll<io::Result<Piece>>;

    fn unread(&self) -> Unread;

    /// Queues a 1xx response.
    fn send_interim<'a>(
        &mut self,
        status: StatusCode,
        fields: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    );

    /// Queues the head of the final response.
    fn send_head(&mut self, head: Head<'_>);

    /// Queues the front of `bytes` as part of `body`, and says how much.
    fn write(
        &mut self,
        cx: &mut Context<'_>,
        body: &mut BodyEncoder,
        bytes: &[u8],
    ) -> io::Result<usize>;

    /// Queues the end of `body`.
    fn finish(&mut self, body: BodyEncoder, trailers: &Headers) -> io::Result<()>;

    /// Sends what is queued. It fails once the client has taken too little for `timeout`.
    fn poll_flush(
        &mut self,
        cx: &mut Context<'_>,
        flush: Flush,
        timeout: Duration,
    ) -> Poll<io::Result<()>>;

    /// Gives up on the response, in a way that cannot pass for its end.
    fn abort(&mut self, abort: Abort);

    /// Fails if the client can no longer be reached.
    fn check(&self) -> io::Result<()>;

    /// Ready when the client has gone, or has closed its side. True after a reset.
    fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<bool>;
}

/// When a read that finds nothing fails.
#[derive(Clone, Copy)]
pub(crate) enum ReadTimeout {
    /// Once nothing has arrived for this long.
    Stall(Duration),
    At(Instant),
}

impl ReadTimeout {
    /// Ready when the time is up for a read on `stream`, given the count of bytes that have `arrived`.
    pub(super) fn poll(
        self,
        cx: &mut Context<'_>,
        timer: &mut StallTimer,
        stream: &Stream,
        arrived: u64,
    ) -> Poll<()> {
        match self {
            Self::Stall(timeout) => timer.poll_read(cx, stream, arrived, timeout),
            Self::At(deadline) => timer.poll_read_deadline(cx, stream, deadline),
        }
    }
}

/// What one read has appended. It is empty only if it is the last.
pub(crate) struct Piece {
    pub(crate) len: usize,
    pub(crate) is_last: bool,
}

/// What is left of a request's body.
pub(crate) struct Unread {
    /// Its length, if that is known.
    pub(crate) len: Option<u64>,
    /// Whether any of it is in memory.
    pub(crate) has_begun: bool,
}

/// The head of a response, checked and framed.
pub(crate) struct Head<'a> {
    pub(crate) encoder: ResponseEncoder<'a>,
    pub(crate) response: &'a Response,
    pub(crate) delivery: Delivery,
    /// A small body that ends the response, so that no `write` or `finish` follows.
    pub(crate) whole_body: Option<&'a [u8]>,
    /// The limit on the request's body, if that is on its way and has not failed.
    pub(crate) incoming_limit: Option<u64>,
}

/// What goes on after a head is sent.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Delivery {
    /// The handler has returned, and the response holds its body.
    Whole,
    /// The handler goes on, and may yet read the request's body.
    Streamed,
    /// The handler takes the connection over.
    BeforeUpgrade,
}

/// What a flush waits for.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum Flush {
    /// Room for another write.
    Room,
    /// The operating system has all of the output.
    All,
    /// The driver is about to sleep, and sees to the output and its timeout meanwhile. This is ready
    /// only if it has taken over a writer's wait and ended it, or has failed.
    Background,
}

#[derive(Clone, Copy)]
pub(crate) enum Abort {
    /// What has been queued may still leave.
    Rest,
    /// What has been queued is lost too, for this cause.
    All(io::ErrorKind),
}

/// What follows a request on its connection.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum AfterRequest {
    /// Another request may.
    KeepAlive,
    /// A close, which the client expects, so it will send no more.
    Close,
    /// A close that is news to the client, which may still be sending (RFC 9112 §9.6).
    Linger,
    /// A reset, since a close would pass for the end of a body that was cut.
    Reset,
    /// A detached function goes on with the response, without the context.
    Detached,
    /// The stream has a new owner.
    Upgraded,
    /// What came was no request, but the preface of HTTP/2.
    #[cfg(feature = "http2")]
    Http2,
}

pub(super) fn write_timed_out() -> io::Error {
    let cause = "the client stopped reading for longer than `write_timeout`";
    io::Error::new(io::ErrorKind::TimedOut, cause)
}
