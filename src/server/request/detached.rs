//! [`Detached`]: a response that has outlived its context.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::Poll;
use std::{fmt, io};

use super::finish::{self, Ending};
use super::record::Leftovers;
use super::send;
use super::state::{RequestState, SharedState};
use super::writer::BodyWriter;
use crate::budget::Reservation;
use crate::server::core::error::Result;
use crate::server::core::panics::catch_async;
use crate::server::core::values::Values;
use crate::{Request, Response, Trace, Upgraded};
#[cfg(feature = "websocket")]
use crate::{
    server::core::worker::Worker, server::protocol::websocket::WebSocketConnection,
    transport::BufferedIo,
};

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
    state: SharedState,
    /// A copy of the head, kept only if a hook or an error mapper will ask for it.
    request: Option<Box<Request>>,
    /// The request's trace, and its other values if they are kept for a hook.
    values: Values,
    /// Dropped once the head is sent, unless it has trailers or there is a hook.
    response: Option<Box<Response>>,
    /// Covers a large body in the response, if it stands for one in the request.
    memory: Option<Box<Reservation>>,
}

impl Detached {
    /// The response as the handler and its middleware left it. After [`stream`](Self::stream),
    /// only its trailers matter.
    pub fn response(&mut self) -> &mut Response {
        self.response.get_or_insert_default()
    }

    /// See [`RequestCtx::stream`](super::RequestCtx::stream).
    pub async fn stream(&mut self) -> io::Result<BodyWriter> {
        let writer = send::open_stream(&self.state, self.response.get_or_insert_default()).await?;
        let has_hook = self.state.borrow().worker().config().on_complete.is_some();
        self.response.take_if(|response| response.trailers().is_empty() && !has_hook);
        if let Some(response) = &mut self.response {
            // The body has been sent, and its capacity must not be held while the stream waits.
            *response.body_state_mut().buffered_mut() = Vec::new();
        }
        self.memory = None;
        Ok(writer)
    }

    /// Ready once the server has begun to shut down.
    pub fn stopping(&self) -> impl Future<Output = ()> + Send + use<> {
        self.state.borrow().worker().stopping()
    }

    /// See [`RequestCtx::hijack`](super::RequestCtx::hijack).
    pub(super) async fn hijack(&mut self) -> io::Result<Upgraded> {
        send::hijack(&self.state, Some(self.response.get_or_insert_default())).await
    }

    /// Sends the response, a 101, and leaves the connection to what `make` makes of it.
    #[cfg(feature = "websocket")]
    pub(super) async fn hand_over(
        &mut self,
        make: impl FnOnce(BufferedIo, &Rc<Worker>) -> Box<WebSocketConnection>,
    ) -> io::Result<()> {
        send::before_upgrade(&self.state, Some(self.response.get_or_insert_default())).await?;
        self.state.borrow_mut().exchange.upgrade(|connection| {
            connection.become_websocket(make);
            Ok(())
        })
    }

    async fn finish(&mut self, ending: Ending) {
        if let Ending::ClientLeft = ending {
            // A client that has only finished sending is still owed the responses ahead of this one.
            _ = poll_fn(|cx| self.state.borrow_mut().exchange.poll_flush(cx)).await;
        }
        let mut response = std::mem::take(self.response());
        let unknown = Request::new();
        let request = self.request.as_deref().unwrap_or(&unknown);
        finish::slow(&self.state, (request, &self.values), &mut response, ending).await;
    }
}

impl Drop for Detached {
    fn drop(&mut self) {
        let request = self.request.as_deref();
        let response = self.response.as_deref();
        RequestState::complete_cancelled(
            &self.state,
            Leftovers { request, response, values: &self.values },
        );
    }
}

impl fmt::Debug for Detached {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Detached").field("response", &self.response).finish_non_exhaustive()
    }
}

/// A request that has left its context.
pub(crate) struct DetachedRequest {
    pub(crate) state: SharedState,
    /// Runs the detached function, and completes the request.
    pub(crate) future: DetachedFuture,
}

type DetachedFuture = Pin<Box<dyn Future<Output = ()>>>;

/// A detached function, while its handler is still running.
pub(super) struct DetachedFn {
    start: Box<dyn FnOnce(Detached) -> DetachedFuture>,
    keeps_values: bool,
}

impl DetachedFn {
    pub(super) fn new(
        function: impl AsyncFnOnce(&mut Detached) -> Result + 'static,
        keeps_values: bool,
    ) -> Self {
        let start = Box::new(move |mut detached: Detached| -> DetachedFuture {
            Box::pin(async move {
                let state = Rc::clone(&detached.state);
                let trace = detached.values.get::<Trace>().cloned().map(Box::new);
                let ending = {
                    let function = pin!(function(&mut detached));
                    until_client_leaves(&state, Trace::within(trace, catch_async(function))).await
                };
                // Boxed, so that the room for this is not held during the wait.
                Box::pin(detached.finish(ending)).await;
            })
        });
        Self { start, keeps_values }
    }

    /// Takes the request out of a context's `state`, with copies of what is needed of its messages.
    pub(super) fn start(
        self,
        state: &SharedState,
        (request, values): (&mut Request, &mut Values),
        response: &mut Response,
        memory: Option<Box<Reservation>>,
    ) -> DetachedRequest {
        let own = state.borrow_mut().split_off();
        let config = own.worker().config();
        let needs_request = config.hooks_need_request() || own.error_mapper().is_some();
        let request = needs_request.then(|| {
            request.clear_content();
            Box::new(request.clone())
        });
        let mut kept = Values::default();
        if self.keeps_values && config.on_complete.is_some() {
            std::mem::swap(&mut kept, values);
        } else if let Some(trace) = values.remove::<Trace>() {
            kept.insert(trace);
        }
        let mut copy = Box::new(response.clone());
        copy.body_state_mut().swap_source(response.body_state_mut());
        response.body_state_mut().clear();
        let state = Rc::new(RefCell::new(own));
        let response = Some(copy);
        let detached =
            Detached { state: Rc::clone(&state), request, values: kept, response, memory };
        DetachedRequest { state, future: (self.start)(detached) }
    }
}

fn until_client_leaves(
    state: &SharedState,
    mut function: impl Future<Output = Result<Result>> + Unpin,
) -> impl Future<Output = Ending> {
    poll_fn(move |cx| match Pin::new(&mut function).poll(cx) {
        Poll::Ready(outcome) => Poll::Ready(outcome.into()),
        Poll::Pending => {
            state.borrow_mut().exchange.poll_client_left(cx).map(|_| Ending::ClientLeft)
        }
    })
}
