//! What a gateway needs of a context: the state of both directions, and what to tell the log of an upstream.

use std::io;
use std::task::{Context, Poll};

use http::StatusCode;

use super::ctx::RequestCtx;
use super::exchange::ClientLeft;
use crate::message::Known;
use crate::server::core::error::Result;
use crate::server::core::upstream::UpstreamInfo;
use crate::wire::{is_token, misuse};
use crate::{Headers, Upgraded};

/// Passing a request on.
impl RequestCtx {
    /// The length of a body that is [still unread](Self::has_unread_body), if that is known.
    pub fn unread_len(&self) -> Option<u64> {
        let left = self.state().borrow().exchange.body_left()?;
        Some(left.saturating_add(self.request.body_state().buffered().len() as u64))
    }

    /// Whether the client holds its body back until it gets `100 Continue`. The first read sends that.
    pub fn awaits_continue(&self) -> bool {
        self.state().borrow().exchange.awaits_continue()
    }

    /// Queues an interim response, which leaves when the handler waits. An HTTP/1.0 client does not get it, and
    /// fields that concern the connection or frame a body are left out.
    ///
    /// ```
    /// # use zerohttp::{Headers, RequestCtx, Result, StatusCode};
    /// async fn slow(ctx: &mut RequestCtx) -> Result {
    ///     Ok(ctx.queue_interim(StatusCode::PROCESSING, Headers::new())?)
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// If `status` is 101 or no 1xx, or if the final response has begun.
    pub fn queue_interim(&self, status: StatusCode, mut headers: Headers) -> io::Result<()> {
        if !status.is_informational() || status == StatusCode::SWITCHING_PROTOCOLS {
            return Err(misuse("an interim response has a 1xx status other than 101"));
        }
        headers.strip_hop_by_hop();
        let is_sent = |name: &[u8]| is_token(name) && !Known::look_up(name).has(Known::FRAMING);
        self.state().borrow_mut().exchange.queue_interim(status, &headers, is_sent)
    }

    /// Like [`hijack`](Self::hijack), once the middleware has returned: sends the response and gives `function` the
    /// connection, if the status is still 101. It runs as a [detached](Self::detach) function does.
    ///
    /// ```
    /// # use zerohttp::{RequestCtx, StatusCode};
    /// async fn echo(ctx: &mut RequestCtx) {
    ///     ctx.response.set_status(StatusCode::SWITCHING_PROTOCOLS);
    ///     ctx.response.set_header("Connection", "upgrade").set_header("Upgrade", "echo");
    ///     ctx.upgrade_later(async |connection| {
    ///         let (mut input, mut output) = tokio::io::split(connection);
    ///         tokio::io::copy(&mut input, &mut output).await?;
    ///         Ok(())
    ///     });
    /// }
    /// ```
    pub fn upgrade_later(&mut self, function: impl AsyncFnOnce(Upgraded) -> Result + 'static) {
        self.detach_with_values(async move |reply| {
            if reply.response().status() != StatusCode::SWITCHING_PROTOCOLS {
                return Ok(());
            }
            function(reply.hijack().await?).await
        });
    }

    /// Polls for [`client_left`](Self::client_left), and says how.
    pub fn poll_client_left(&self, cx: &mut Context<'_>) -> Poll<ClientLeft> {
        self.state().borrow_mut().exchange.poll_client_left(cx)
    }

    /// Ends the request without a response, or without the rest of it, as for a client that has left. An error that
    /// the handler returns afterwards is not logged as a failure.
    pub fn disconnect(&self) {
        self.state().borrow_mut().exchange.disconnect();
    }

    /// A clone of the `T` that a request on this connection has [set](Self::set_connection_value).
    pub fn connection_value<T: Clone + 'static>(&self) -> Option<T> {
        self.worker().connection_values().get(self.connection().id())
    }

    /// Keeps `value` until the connection closes, in place of any other of its type. Behind a proxy, one
    /// connection carries the requests of many clients.
    ///
    /// The connection then stays on this worker, even while that is blocked.
    ///
    /// ```
    /// #[derive(Clone)]
    /// struct Greeted;
    ///
    /// async fn greet(ctx: &mut zerohttp::RequestCtx) {
    ///     if ctx.connection_value::<Greeted>().is_none() {
    ///         ctx.set_connection_value(Greeted);
    ///         ctx.response.set_body("Welcome!");
    ///     }
    /// }
    /// ```
    pub fn set_connection_value<T: 'static>(&self, value: T) {
        // An HTTP/2 handler can outlive its connection, and nothing would remove the value then.
        if self.state().borrow().exchange.check_connection().is_ok() {
            self.worker().connection_values().insert(self.connection().id(), value);
        }
    }

    /// Lets `note` add to what the [completion hook](crate::server::Completion::upstream), and so the access log, is
    /// told of the upstream. It is called only if there is a hook, and must not use the context.
    ///
    /// ```
    /// # use zerohttp::{RequestCtx, StatusCode};
    /// # fn example(ctx: &RequestCtx) {
    /// ctx.note_upstream(|upstream| upstream.note_attempt("10.0.0.1:8080"));
    /// // ... the call ...
    /// ctx.note_upstream(|upstream| upstream.note_head(StatusCode::OK));
    /// # }
    /// ```
    pub fn note_upstream(&self, note: impl FnOnce(&mut UpstreamInfo)) {
        if let Some(info) = self.state().borrow_mut().record_mut().upstream_mut() {
            note(info);
        }
    }
}
