//! A request from an HTTP/2 visitor means the same whenever its frames arrive.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf};
use tokio::time::{Instant, sleep};
use zerohttp::{Client, Server};

use crate::support::frames::*;
use crate::support::*;
use crate::{proxy_to, proxy_to_mirror};

fn head(line: &str) -> Vec<u8> {
    headers(1, &request_fields(line), false)
}

/// Counts the writes to a stream.
struct Counted(DuplexStream, Arc<AtomicUsize>);

impl AsyncRead for Counted {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buf)
    }
}

impl AsyncWrite for Counted {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.1.fetch_add(1, Ordering::Relaxed);
        Pin::new(&mut self.0).poll_write_vectored(cx, slices)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

#[test]
fn frames_that_arrive_together_leave_in_one_write_and_wait_for_no_others() {
    over_http2(async |setup| {
        let writes = Arc::new(AtomicUsize::new(0));
        let counted = Arc::clone(&writes);
        let client = Client::builder().dialer(move |_| {
            let (ours, theirs) = tokio::io::duplex(1 << 20);
            tokio::spawn(Peer::new(theirs).serve(|seen| ok(&seen.body.len().to_string())));
            std::future::ready(Ok(Counted(ours, Arc::clone(&counted))))
        });
        let gateway = setup.serve(Server::new(proxy_to(client)));
        let mut visitor = Frames::client(gateway.dial()).await;
        let data = frame(DATA, 0, 1, [b'x'; 100]);
        // The preface is read on its own.
        sleep(Duration::from_millis(1)).await;
        let parts = [
            [head("POST /|content-length=17000"), data.repeat(3)].concat(),
            data.clone(),
            data.repeat(13),
        ];
        for (sent, part) in parts.into_iter().enumerate() {
            visitor.send(part).await;
            sleep(Duration::from_millis(1)).await;
            assert_eq!(writes.load(Ordering::Relaxed), sent + 1);
        }
        visitor.send(data.repeat(170 - 17)).await;
        assert!(visitor.next().await.starts_with("1: 200"));
    });
}

#[test]
fn a_late_end_gives_a_request_no_body() {
    over_http2(async |setup| {
        let cases = [
            ("GET /", 0),
            ("GET /", 5),
            ("GET /", 900),
            ("HEAD /", 5),
            ("DELETE /", 5),
            ("GET /|content-encoding=gzip", 5),
            ("DELETE /|content-encoding=unknown", 5),
        ];
        for (line, delay) in cases {
            let (proxy, log) = proxy_to_mirror();
            let gateway = setup.serve(Server::new(proxy));
            let mut visitor = Frames::client(gateway.dial()).await;
            visitor.send(head(line)).await;
            sleep(Duration::from_millis(delay)).await;
            visitor.send(frame(DATA, END_STREAM, 1, "")).await;
            assert!(visitor.next().await.starts_with("1: 200"));
            let seen = log.last();
            let framing = [seen.field("transfer-encoding"), seen.field("content-length")];
            assert_eq!(framing, [None, None], "{line} after {delay} ms");
        }
    });
}

#[test]
fn a_late_body_still_passes_and_a_post_is_not_held_back() {
    over_http2(async |setup| {
        for (line, wait) in
            [("POST /", 0), ("GET /|content-type=application/grpc", 0), ("GET /", 1)]
        {
            let (client, _) = in_memory(Peer::echo_chunks);
            let gateway = setup.serve(Server::new(proxy_to(client)));
            let (start, mut visitor) = (Instant::now(), Frames::client(gateway.dial()).await);
            visitor.send(head(line)).await;
            visitor.expect(&["1: 200"]).await;
            assert_eq!(start.elapsed(), secs(wait), "{line}");
            visitor.send(frame(DATA, 0, 1, "late")).await;
            visitor.expect(&["1: \"late\""]).await;
        }
    });
}

#[test]
fn trailers_that_are_not_announced_pass_however_much_has_arrived() {
    over_http2(async |setup| {
        for (method, pieces, delay) in [("PUT", 1, 0), ("PUT", 3, 0), ("PUT", 3, 5), ("GET", 3, 5)]
        {
            let (proxy, log) = proxy_to_mirror();
            let gateway = setup.serve(Server::new(proxy));
            let mut visitor = Frames::client(gateway.dial()).await;
            let mut frames = head(&format!("{method} /"));
            if delay > 0 {
                visitor.send(std::mem::take(&mut frames)).await;
                sleep(Duration::from_millis(delay)).await;
            }
            frames.extend(frame(DATA, 0, 1, [b'x'; 6000]).repeat(pieces));
            visitor.send([frames, headers(1, "sum=7", true)].concat()).await;
            assert!(visitor.next().await.starts_with("1: 200"));
            let seen = log.last();
            assert_eq!((seen.body.len(), seen.trailers.trim()), (6000 * pieces, "sum: 7"));
        }
    });
}
