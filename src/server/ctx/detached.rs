//! [`Detached`]: a response that has outlived its context.

use std::cell::RefCell;
use std::rc::Rc;
use std::{fmt, io};

use super::BodyWriter;
use crate::server::conn::{self, Exchange};
use crate::{Request, Response};

/// What a [detached](super::RequestCtx::detach) function answers through.
///
/// As in a handler, the response is sent when the function returns, unless it asks to stream.
///
/// ```
/// # use zerohttp::{RequestCtx, StatusCode};
/// # async fn next_message() -> String { String::new() }
/// async fn long_poll(ctx: &mut RequestCtx) {
///     ctx.detach(async |reply| {
///         tokio::select! {
///             message = next_message() => reply.response().set_body(message),
///             () = reply.stopping() => reply.response().set_status(StatusCode::NO_CONTENT),
///         };
///         Ok(())
///     });
/// }
/// ```
pub struct Detached {
    pub(in crate::server) exchange: Rc<RefCell<Exchange>>,
    /// A copy of the head, kept only if a hook or an error mapper will ask for it.
    pub(in crate::server) request: Option<Box<Request>>,
    /// Dropped once the head is sent, unless it has trailers.
    response: Option<Box<Response>>,
}

impl Detached {
    pub(in crate::server) fn new(
        exchange: Rc<RefCell<Exchange>>,
        request: Option<Box<Request>>,
        response: Box<Response>,
    ) -> Self {
        Self { exchange, request, response: Some(response) }
    }

    /// The response as the handler and its middleware left it. After [`stream`](Self::stream),
    /// only its trailers matter.
    pub fn response(&mut self) -> &mut Response {
        self.response.get_or_insert_default()
    }

    /// See [`RequestCtx::stream`](super::RequestCtx::stream).
    pub async fn stream(&mut self) -> io::Result<BodyWriter> {
        let writer =
            conn::open_stream(&self.exchange, self.response.get_or_insert_default()).await?;
        self.response.take_if(|response| response.trailers().is_empty());
        Ok(writer)
    }

    /// Ready once the server has begun to shut down.
    pub fn stopping(&self) -> impl Future<Output = ()> + Send + use<> {
        super::stopping(&self.exchange.borrow().link)
    }
}

impl Drop for Detached {
    fn drop(&mut self) {
        Exchange::report_cancelled(&self.exchange, self.request.as_deref());
    }
}

impl fmt::Debug for Detached {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Detached").field("response", &self.response).finish_non_exhaustive()
    }
}
