//! The client of the in-memory server workloads, which the race in `benches/peers` also uses.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use zerohttp::{Method, RequestCtx};

const REQUEST: &str = "GET /foobar?baz HTTP/1.1\r\n\
    Host: google.com\r\n\
    User-Agent: aaa/bbb/ccc/ddd/eee Firefox Chrome MSIE Opera\r\n\
    Referer: http://example.com/aaa?bbb=ccc\r\n\
    Cookie: foo=bar; baz=baraz; aa=aakslsdweriwereowriewroire\r\n\r\n";

/// What the handler does for a client that makes `requests_each` requests.
#[inline]
pub fn answer(ctx: &mut RequestCtx, requests_each: usize) {
    assert_eq!(ctx.request.method(), Method::GET);
    ctx.response.set_content_type("text/plain").set_body("Hello, world!");
    if requests_each == 1 {
        ctx.response.set_connection_close();
    }
}

/// A client that fills every read from its script, then ends. It discards what it is sent.
#[derive(Clone, Copy)]
pub struct Scripted(&'static [u8]);

impl Scripted {
    /// Pipelines so many requests. The script is leaked, and shared by all copies.
    pub fn new(requests: usize) -> Self {
        Self(REQUEST.repeat(requests).into_bytes().leak())
    }
}

impl AsyncRead for Scripted {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buf)
    }
}

impl AsyncWrite for Scripted {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Poll::Ready(Ok(buf.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
