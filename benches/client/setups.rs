//! What the client is timed against. The race uses these too.

#[path = "pipe.rs"]
mod pipe;

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use zerohttp::client::ClientBuilder;
use zerohttp::server::LocalServer;
use zerohttp::{Client, RequestCtx};

const TARGET: &str = "/foo/bar?baz=123";

/// A client, the URL that it is to ask for, and the body that must come back.
pub struct Setup {
    pub client: ClientBuilder,
    pub url: String,
    pub body: &'static str,
}

/// No server at all.
pub async fn canned() -> Setup {
    let client = Client::builder().dialer(|_| async { Ok(Canned(b"")) });
    Setup { client, url: "http://foobar1.com/aaa/bbb".into(), body: "012345678912" }
}

async fn echo_target(ctx: &mut RequestCtx) {
    ctx.response.set_content_type("text/plain").set_body(ctx.request.target());
}

/// Starts a server on the current `LocalSet`.
pub async fn in_memory() -> Setup {
    let ((dialled, mut accepted), server) =
        (mpsc::unbounded_channel(), LocalServer::new(echo_target));
    spawn_local(async move {
        while let Some(stream) = accepted.recv().await {
            spawn_local(server.serve_connection(stream));
        }
    });
    let dial = move |_| {
        let (ours, theirs) = pipe::pair();
        let sent = dialled.send(theirs).map_err(|_| io::ErrorKind::ConnectionRefused.into());
        std::future::ready(sent.map(|()| ours))
    };
    Setup {
        client: Client::builder().dialer(dial),
        url: format!("http://unused.host{TARGET}"),
        body: TARGET,
    }
}

/// Like [`in_memory`], over loopback.
pub async fn over_tcp() -> Setup {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (host, server) = (listener.local_addr().unwrap(), LocalServer::new(echo_target));
    spawn_local(async move {
        loop {
            let (stream, _) = listener.accept().await.unwrap();
            stream.set_nodelay(true).unwrap();
            spawn_local(server.serve_connection(stream));
        }
    });
    Setup { client: Client::builder(), url: format!("http://{host}{TARGET}"), body: TARGET }
}

/// A connection that answers each write with the same reply. It holds what is unread of that.
struct Canned(&'static [u8]);

impl AsyncRead for Canned {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.0.is_empty() { Poll::Pending } else { Pin::new(&mut self.0).poll_read(cx, buf) }
    }
}

impl AsyncWrite for Canned {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.0 =
            b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 12\r\n\r\n012345678912";
        Poll::Ready(Ok(buf.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
