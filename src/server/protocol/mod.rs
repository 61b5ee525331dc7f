//! All that a request asks of the protocol that carries it.
//!
//! It is no trait, so that `RequestCtx` has no type parameter.

pub(super) mod http1;
#[cfg(feature = "http2")]
pub(super) mod http2;
pub(super) mod progress;
#[cfg(feature = "websocket")]
pub(super) mod websocket;

use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::task::{Context, Poll};
use std::time::Duration;

use http::StatusCode;
use tokio::time::Instant;

use super::core::config::RequestLimits;
use super::core::hooks::ConnectionInfo;
use super::protocol::http1::connection::Http1Connection;
#[cfg(feature = "http2")]
use super::protocol::http2::stream::Http2Stream;
use super::protocol::progress::{Delivery, ResponseProgress};
use crate::wire::ProtocolError;
use crate::{Headers, InvalidField, Response, Upgraded};

/// One context serves either protocol in turn, so it keeps the HTTP/1 buffers throughout.
pub(crate) struct Protocol {
    /// Vacant while there is a stream.
    pub(crate) http1: Http1Connection,
    #[cfg(feature = "http2")]
    pub(crate) http2: Option<Http2Stream>,
}

/// Declares methods that each protocol has under the same name.
macro_rules! forward {
    ($($(#[$doc:meta])* fn $name:ident(self: $self:ty $(, $arg:ident: $type:ty)*) $(-> $output:ty)?;)*) => {
        $($(#[$doc])*
        #[inline(always)]
        pub(crate) fn $name(self: $self $(, $arg: $type)*) $(-> $output)? {
            #[cfg(feature = "http2")]
            if let Self { http2: Some(stream), .. } = self {
                return stream.$name($($arg),*);
            }
            self.http1.$name($($arg),*)
        })*
    };
}

impl Protocol {
    forward! {
        fn info(self: &Self) -> &ConnectionInfo;
        /// The socket's own address, which this asks the kernel for.
        fn socket_addr(self: &Self) -> Option<SocketAddr>;
        /// Fails if the client can no longer be reached.
        fn check(self: &Self) -> io::Result<()>;
        /// Ready when the client has gone, or has closed its side. True after a reset.
        fn poll_closed(self: &mut Self, cx: &mut Context<'_>) -> Poll<bool>;

        /// Whether the client waits for `100 Continue`, and has sent nothing of its body.
        fn awaits_continue(self: &Self) -> bool;
        /// Queues `100 Continue` if the client waits for it, unless the body is over the limit.
        fn queue_continue(self: &mut Self, max_body_size: u64) -> io::Result<()>;
        /// Appends the next bytes of the request's body, and returns their number. Zero means that
        /// it is whole, and that the trailers have been filled in. It waits until the `deadline`
        /// if there is one, and otherwise until nothing has arrived for the read timeout.
        fn poll_body(
            self: &mut Self,
            cx: &mut Context<'_>,
            into: (&mut Vec<u8>, &mut Headers),
            limits: &RequestLimits,
            deadline: Option<Instant>
        ) -> Poll<io::Result<usize>>;
        /// How many more bytes of the body can be read, if that is known.
        fn body_left(self: &Self) -> Option<u64>;
        /// Why the rest of the request's body cannot be read, if it cannot.
        fn body_failure(self: &Self) -> Option<ProtocolError>;

        fn progress(self: &Self) -> ResponseProgress;
        fn answers_head(self: &Self) -> bool;
        /// Queues a 1xx response with those `headers` whose name `is_sent`.
        fn queue_interim(self: &mut Self, status: StatusCode, headers: &Headers, is_sent: fn(&[u8]) -> bool);
        /// Queues all of `response` if that takes no waiting and leaves nothing more to do. It
        /// returns the bytes of `body` that were queued.
        fn try_queue_whole(
            self: &mut Self,
            response: &Response,
            body: &[u8],
            limits: &RequestLimits
        ) -> Option<u64>;
        /// Queues the head of a response whose body has `len` bytes, if that is known.
        fn queue_head(
            self: &mut Self,
            response: &Response,
            len: Option<u64>,
            delivery: Delivery,
            limits: &RequestLimits
        ) -> Result<(), InvalidField>;
        /// Ready when there is room for a `write`.
        fn poll_ready(self: &mut Self, cx: &mut Context<'_>, timeout: Duration) -> Poll<io::Result<()>>;
        /// Takes the front of `bytes` for the response's body, and says how much.
        fn write(self: &mut Self, cx: &mut Context<'_>, bytes: &[u8]) -> io::Result<usize>;
        /// Sends some of a file, from an offset and up to a length. It may be `Unsupported`.
        fn poll_send_file(
            self: &mut Self,
            cx: &mut Context<'_>,
            part: (&File, u64, u64),
            timeout: Duration
        ) -> Poll<io::Result<usize>>;
        fn finish(self: &mut Self, trailers: &Headers) -> io::Result<()>;
        fn poll_flush(self: &mut Self, cx: &mut Context<'_>, timeout: Duration) -> Poll<io::Result<()>>;
        /// Gives up on the rest of the response, so that it cannot pass for a whole one.
        fn abort(self: &mut Self);
        /// Like `abort`, and what has not left yet is lost too.
        fn disconnect(self: &mut Self, cause: io::ErrorKind);
        /// Takes no further request from this client, if it is not too late to say so.
        fn close_after_response(self: &mut Self);
        /// Fails if the protocol has no `upgrade`.
        fn check_upgrade(self: &Self) -> io::Result<()>;
        fn upgrade(self: &mut Self) -> io::Result<Upgraded>;

        /// The request's driver is about to poll it.
        fn resume(self: &mut Self);
        /// The request's driver is about to sleep, so what has been written must leave.
        fn suspend(self: &mut Self, cx: &mut Context<'_>, timeout: Duration) -> io::Result<()>;
        fn count_traffic(self: &mut Self);
        fn wake_driver(self: &mut Self);
        /// Whether a writer waits for room, and so is going to write more.
        fn has_waiting_writer(self: &mut Self) -> bool;
        /// Tells the request's handles that it is over.
        fn wake_handles(self: &mut Self);
    }

    /// Takes all of `bytes` for the response's body, however much output is waiting.
    pub(crate) fn write_all(&mut self, cx: &mut Context<'_>, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes[self.write(cx, bytes)?..];
        }
        Ok(())
    }

    /// Moves the request to a value of its own, which holds no buffers.
    pub(crate) fn split_off(&mut self) -> Self {
        Self {
            http1: self.http1.split_off(),
            #[cfg(feature = "http2")]
            http2: self.http2.take(),
        }
    }

    pub(crate) fn new(http1: Http1Connection) -> Self {
        Self {
            http1,
            #[cfg(feature = "http2")]
            http2: None,
        }
    }
}
