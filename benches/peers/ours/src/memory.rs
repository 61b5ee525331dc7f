//! The server alone, with no sockets and no client: the twin of `fasthttp/memory.go`.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use common::Error;
use common::timed::{Counter, Stopwatch};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::spawn_local;
use zerohttp::server::LocalServer;
use zerohttp::{Method, RequestCtx};

const REQUEST: &str = "GET /foobar?baz HTTP/1.1\r\n\
    Host: google.com\r\n\
    User-Agent: aaa/bbb/ccc/ddd/eee Firefox Chrome MSIE Opera\r\n\
    Referer: http://example.com/aaa?bbb=ccc\r\n\
    Cookie: foo=bar; baz=baraz; aa=aakslsdweriwereowriewroire\r\n\r\n";

/// Serves `clients` that each pipeline some requests, leave, and come back.
pub fn server(clients: usize, requests_each: usize, stopwatch: Stopwatch) -> Result<(), Error> {
    let script: &[u8] = REQUEST.repeat(requests_each).into_bytes().leak();
    let handled = Counter::default();
    common::block_on(async {
        let counter = handled.clone();
        let server = LocalServer::new(async move |ctx: &mut RequestCtx| {
            assert_eq!(ctx.request.method(), Method::GET);
            ctx.response.set_content_type("text/plain").set_body("Hello, world!");
            if requests_each == 1 {
                ctx.response.set_connection_close();
            }
            counter.add_one();
        });
        let new_client = || {
            let server = server.clone();
            // A task for each connection, as fasthttp hands each to a goroutine.
            async move || Ok(spawn_local(server.serve_connection(Scripted(script))).await?)
        };
        stopwatch.time_counted(&handled, clients, new_client).await
    })
}

/// A client that fills every read from its script, then ends. It discards what it is sent.
struct Scripted(&'static [u8]);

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
