//! What a gateway needs of a context, beyond what any handler can do.

use std::io;
use std::task::{Context, Poll, ready};

use http::StatusCode;

use super::ctx::RequestCtx;
use crate::message::Known;
use crate::server::core::error::Result;
use crate::server::core::upstream::UpstreamInfo;
use crate::transport::Pipe;
use crate::wire::is_token;
use crate::{Headers, Upgraded};

impl RequestCtx {
    /// The length of a body that is still unread, if that is known.
    pub(crate) fn unread_len(&self) -> Option<u64> {
        let left = self.state().borrow().exchange.body_left()?;
        Some(left.saturating_add(self.request.parts.body.buffer.len() as u64))
    }

    #[cfg(feature = "tower")]
    pub(crate) fn read_timeout(&self) -> std::time::Duration {
        self.state().borrow().exchange.limits().read_timeout
    }

    /// Whether the client holds its body back until it gets `100 Continue`.
    pub(crate) fn awaits_continue(&self) -> bool {
        self.state().borrow().exchange.awaits_continue()
    }

    /// Queues a 1xx response, which leaves when the handler waits.
    pub(crate) fn queue_interim(&self, status: StatusCode, headers: &Headers) -> io::Result<()> {
        let is_sent = |name: &[u8]| is_token(name) && !Known::of(name).has(Known::FRAMING);
        self.state().borrow_mut().exchange.queue_interim(status, headers, is_sent)
    }

    /// Gives `function` the connection once the middleware has returned, if the response is still a 101.
    pub(crate) fn upgrade_later(
        &mut self,
        function: impl AsyncFnOnce(Upgraded) -> Result + 'static,
    ) {
        self.detach_with_values(async move |reply| {
            if reply.response().status() != StatusCode::SWITCHING_PROTOCOLS {
                return Ok(());
            }
            function(reply.hijack().await?).await
        });
    }

    /// Whether the streamed response's body can be taken from pipes.
    pub(crate) fn can_write_pipes(&self) -> bool {
        self.state().borrow_mut().can_write_pipes()
    }

    /// Ready when a pipe may be written, and need not queue behind other output.
    pub(crate) fn poll_room(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut state = self.state().borrow_mut();
        ready!(state.poll_room(cx))?;
        state.exchange.poll_flush(cx)
    }

    /// Takes all that is in `pipe` for the response's body.
    pub(crate) fn write_pipe(&self, cx: &mut Context<'_>, pipe: &mut Pipe) -> io::Result<()> {
        self.state().borrow_mut().write_pipe(cx, pipe)
    }

    /// Like [`client_left`](Self::client_left). The result says whether the client may have only
    /// shut its side, and still be listening.
    #[inline]
    pub(crate) fn poll_client_left(&self, cx: &mut Context<'_>) -> Poll<bool> {
        self.state().borrow_mut().exchange.poll_client_left(cx)
    }

    /// Ends the request without a response, or without the rest of it.
    pub(crate) fn disconnect(&self) {
        self.state().borrow_mut().exchange.disconnect();
    }

    /// The value that a request on this connection has [set](Self::set_connection_value).
    #[inline]
    pub(crate) fn connection_value<T: Clone + 'static>(&self) -> Option<T> {
        self.worker().connection_values().get(self.connection().id())
    }

    /// Keeps `value` until the connection closes.
    pub(crate) fn set_connection_value(&self, value: impl std::any::Any) {
        // An HTTP/2 handler can outlive its connection, and nothing would remove the value then.
        if self.state().borrow().exchange.check_connection().is_ok() {
            self.worker().connection_values().insert(self.connection().id(), value);
        }
    }

    /// Lets `note` tell the completion hook of the upstream, if there is a hook.
    #[inline]
    pub(crate) fn note_upstream(&self, note: impl FnOnce(&mut UpstreamInfo)) {
        if let Some(info) = self.state().borrow_mut().record_mut().upstream_mut() {
            note(info);
        }
    }
}
