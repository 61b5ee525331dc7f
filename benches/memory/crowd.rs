//! More connections than there are descriptors, held in memory.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::runtime::{Builder, LocalOptions};
use tokio::task::{spawn_local, yield_now};
use zerohttp::RequestCtx;
use zerohttp::server::LocalServer;

use crate::resident;

pub fn hold(connections: u64) -> io::Result<()> {
    let runtime = Builder::new_current_thread().enable_time().build_local(LocalOptions::default());
    let server = LocalServer::new(async |ctx: &mut RequestCtx| write!(ctx.response, "hello"));
    runtime?.block_on(async {
        let before = resident(std::process::id(), "VmRSS")?;
        for _ in 0..connections {
            let request = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";
            spawn_local(server.serve_connection(Visitor { unread: request, reader: None }));
            yield_now().await;
        }
        let grown = resident(std::process::id(), "VmRSS")? - before;
        let stats = server.stats();
        assert_eq!((stats.connections_open, stats.responses[1]), (connections, connections));
        let (mib, each) = (grown >> 20, grown / connections);
        println!("{connections} idle connections in memory: {mib} MiB, {each} bytes each");
        Ok(())
    })
}

/// Makes one request, discards the answer and stays.
struct Visitor {
    unread: &'static [u8],
    /// Kept as a socket would keep it.
    reader: Option<Waker>,
}

impl AsyncRead for Visitor {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            self.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Pin::new(&mut self.unread).poll_read(cx, buf)
    }
}

impl AsyncWrite for Visitor {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut tokio::io::sink()).poll_write(cx, buf)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}
