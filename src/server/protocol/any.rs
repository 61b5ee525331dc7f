//! [`AnyProtocol`]: whichever protocol carries the request under way.

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::StatusCode;

use super::http1::connection::Http1Connection;
#[cfg(feature = "http2")]
use super::http2::stream::Http2Stream;
use super::interface::{Abort, Flush, Head, Piece, Protocol, ReadTimeout, Unread};
use crate::Headers;
use crate::server::core::connection_info::ConnectionInfo;
use crate::server::core::worker::Worker;
use crate::wire::BodyEncoder;

/// It is no type parameter, so that `RequestCtx` has none. Nor is it an enum: a context serves
/// either protocol in turn, and would then lose its HTTP/1 buffers and timers to each stream.
pub(crate) struct AnyProtocol {
    /// Vacant while there is a stream.
    http1: Http1Connection,
    #[cfg(feature = "http2")]
    stream: Option<Http2Stream>,
}

/// Makes a call on the protocol that is in use.
macro_rules! dispatch {
    ($any:ident.$($call:tt)*) => {{
        #[cfg(feature = "http2")]
        if let AnyProtocol { stream: Some(stream), .. } = $any {
            return stream.$($call)*;
        }
        $any.http1.$($call)*
    }};
}

impl AnyProtocol {
    pub(crate) fn vacant(worker: &Rc<Worker>) -> Self {
        Self {
            http1: Http1Connection::vacant(worker),
            #[cfg(feature = "http2")]
            stream: None,
        }
    }

    /// Moves the request to a value of its own, which holds no buffers.
    pub(crate) fn split_off(&mut self) -> Self {
        Self {
            http1: self.http1.split_off(),
            #[cfg(feature = "http2")]
            stream: self.stream.take(),
        }
    }

    #[inline]
    pub(crate) fn info(&self) -> &ConnectionInfo {
        dispatch!(self.info())
    }

    /// The socket's own address, which this asks the kernel for.
    pub(crate) fn socket_addr(&self) -> Option<SocketAddr> {
        dispatch!(self.socket_addr())
    }

    /// The connection, if the request has one to itself. Only then can it be upgraded, or be
    /// written to by `sendfile` and `splice`.
    #[inline]
    pub(crate) fn own_connection(&mut self) -> Option<&mut Http1Connection> {
        #[cfg(feature = "http2")]
        if self.stream.is_some() {
            return None;
        }
        Some(&mut self.http1)
    }

    /// For the driver of HTTP/1, which puts a connection here and takes it out again.
    pub(crate) fn http1(&mut self) -> &mut Http1Connection {
        &mut self.http1
    }

    /// For the driver of HTTP/2, which does so with a stream.
    #[cfg(feature = "http2")]
    pub(crate) fn http2(&mut self) -> &mut Option<Http2Stream> {
        &mut self.stream
    }
}

impl Protocol for AnyProtocol {
    #[inline]
    fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        body: &mut Vec<u8>,
        trailers: &mut Headers,
        timeout: ReadTimeout,
    ) -> Poll<io::Result<Piece>> {
        dispatch!(self.poll_read(cx, body, trailers, timeout))
    }

    #[inline]
    fn unread(&self) -> Unread {
        dispatch!(self.unread())
    }

    fn send_interim<'a>(
        &mut self,
        status: StatusCode,
        fields: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    ) {
        dispatch!(self.send_interim(status, fields))
    }

    #[inline(always)] // As a call it copies the head, which costs 2% over HTTP/2.
    fn send_head(&mut self, head: Head<'_>) {
        dispatch!(self.send_head(head))
    }

    #[inline]
    fn write(
        &mut self,
        cx: &mut Context<'_>,
        body: &mut BodyEncoder,
        bytes: &[u8],
    ) -> io::Result<usize> {
        dispatch!(self.write(cx, body, bytes))
    }

    fn finish(&mut self, body: BodyEncoder, trailers: &Headers) -> io::Result<()> {
        dispatch!(self.finish(body, trailers))
    }

    #[inline]
    fn poll_flush(
        &mut self,
        cx: &mut Context<'_>,
        flush: Flush,
        timeout: Duration,
    ) -> Poll<io::Result<()>> {
        dispatch!(self.poll_flush(cx, flush, timeout))
    }

    fn abort(&mut self, abort: Abort) {
        dispatch!(self.abort(abort))
    }

    #[inline]
    fn check(&self) -> io::Result<()> {
        dispatch!(self.check())
    }

    fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        dispatch!(self.poll_closed(cx))
    }
}
