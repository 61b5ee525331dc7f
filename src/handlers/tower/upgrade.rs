//! Upgrades in the form that axum expects, which only hyper can make.
//!
//! hyper serves a made-up request for an upgrade. The stream under it holds its 101 back until the real
//! one has been sent, drops it, and is the client's connection from then on. So the real request and
//! response never leave this server, and a refusal is an ordinary response.

use std::convert::Infallible;
use std::io;
use std::pin::Pin;
use std::sync::mpsc;
use std::task::{Context, Poll, Waker, ready};

use http::{Extensions, StatusCode};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::oneshot;

use crate::Upgraded;

const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: any\r\n\r\n";

/// Dropping it fails the upgrade that it has offered.
pub(super) struct PendingUpgrade {
    hyper: Pin<Box<dyn Future<Output = hyper::Result<()>>>>,
    connection: oneshot::Sender<Upgraded>,
}

impl PendingUpgrade {
    /// Puts an [`OnUpgrade`] in `extensions`.
    pub(super) fn offer(extensions: &mut Extensions) -> Option<Self> {
        let (connection, coming) = oneshot::channel();
        let (offer, offered) = mpsc::channel::<OnUpgrade>();
        let accept = hyper::service::service_fn(move |request| {
            _ = offer.send(hyper::upgrade::on(request));
            let mut response = http::Response::new(String::new());
            *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
            std::future::ready(Ok::<_, Infallible>(response))
        });
        let stream = TokioIo::new(Prelude { request: REQUEST, coming, connection: None });
        let serving = hyper::server::conn::http1::Builder::new().serve_connection(stream, accept);
        let mut hyper = Box::pin(serving.with_upgrades());
        _ = hyper.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        extensions.insert(offered.try_recv().ok()?);
        Some(Self { hyper, connection })
    }

    /// Gives `connection` to whoever waits for the upgrade.
    pub(super) async fn complete(self, connection: Upgraded) -> hyper::Result<()> {
        _ = self.connection.send(connection);
        self.hyper.await
    }
}

struct Prelude {
    request: &'static [u8],
    coming: oneshot::Receiver<Upgraded>,
    /// From when hyper flushes its 101.
    connection: Option<Upgraded>,
}

impl AsyncRead for Prelude {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { request, connection, .. } = &mut *self;
        match connection {
            Some(connection) => Pin::new(connection).poll_read(cx, buf),
            // The flush wakes it.
            None if request.is_empty() => Poll::Pending,
            None => Pin::new(request).poll_read(cx, buf),
        }
    }
}

impl AsyncWrite for Prelude {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        match &mut self.connection {
            Some(connection) => Pin::new(connection).poll_write(cx, bytes),
            None => Poll::Ready(Ok(bytes.len())),
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &mut self.connection {
            Some(connection) => Pin::new(connection).poll_flush(cx),
            None => {
                let connection = ready!(Pin::new(&mut self.coming).poll(cx));
                self.connection = Some(connection.map_err(io::Error::other)?);
                Poll::Ready(Ok(()))
            }
        }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.connection.as_mut().map_or(Poll::Ready(Ok(())), |it| Pin::new(it).poll_shutdown(cx))
    }
}
