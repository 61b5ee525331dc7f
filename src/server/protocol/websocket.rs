//! A connection that has become a WebSocket. It stays with its worker's driver, and has no task.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};

use crate::server::core::error::{Error, Result};
use crate::server::core::panics;
use crate::server::core::worker::Worker;
use crate::sync::lock;
use crate::trace::Trace;
use crate::transport::BufferedIo;
use crate::websocket::{self, Agreed, CloseCode, Endpoint, WebSocket};
use crate::wire::websocket::Role;

pub(crate) struct WebSocketConnection {
    endpoint: Arc<Mutex<Endpoint>>,
    /// Runs the socket's function. `None` once that has returned.
    function: Option<Pin<Box<dyn Future<Output = Result>>>>,
    trace: Option<Box<Trace>>,
    /// Ready once a shutdown has begun. `None` from then on.
    stopping: Option<Pin<Box<dyn Future<Output = ()>>>>,
    /// The bytes read and written that the counters have been told about.
    counted: Cell<(u64, u64)>,
    worker: Rc<Worker>,
}

impl WebSocketConnection {
    pub(crate) fn new(
        io: BufferedIo,
        worker: &Rc<Worker>,
        agreed: Agreed,
        trace: Option<Trace>,
        function: impl AsyncFnOnce(WebSocket) -> Result + 'static,
    ) -> Box<Self> {
        let socket =
            WebSocket::new(io, Role::Server, agreed, Some(Arc::clone(worker.server().budget())));
        Box::new(Self {
            endpoint: Arc::clone(socket.endpoint()),
            function: Some(Box::pin(function(socket))),
            trace: trace.map(Box::new),
            stopping: Some(Box::pin(worker.stopping())),
            counted: Cell::new((0, 0)),
            worker: Rc::clone(worker),
        })
    }

    /// Ready once the stream has been closed. If it `may_postpone` its write, the caller has to
    /// [make that](Self::write_postponed).
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>, may_postpone: bool) -> Poll<()> {
        // Polling the shutdown's signal takes a lock that a message should not pay for.
        let is_new_waker = self.endpoint().resume(cx);
        if (is_new_waker || self.worker.shutdown().has_begun())
            && self.stopping.take_if(|it| it.as_mut().poll(cx).is_ready()).is_some()
        {
            self.endpoint().go_away();
        }
        // Taken out for the poll, which borrows all of `self`.
        if let Some(trace) = self.trace.take() {
            trace.enter(|| self.poll_function(cx));
            self.trace = Some(trace);
        } else {
            self.poll_function(cx);
        }
        let has_returned = self.function.is_none();
        self.with_endpoint(|endpoint| endpoint.poll_suspend(cx, has_returned, may_postpone))
    }

    /// See [`Endpoint::write_postponed`].
    #[cfg(unix)]
    #[inline]
    pub(crate) fn write_postponed(&self) -> bool {
        self.with_endpoint(Endpoint::write_postponed)
    }

    /// Lends the endpoint to `act`, and then counts the bytes that have moved.
    #[inline]
    fn with_endpoint<T>(&self, act: impl FnOnce(&mut Endpoint) -> T) -> T {
        let mut endpoint = lock(&self.endpoint);
        let counters = self.worker.counters();
        let output = act(&mut endpoint);
        let mut counted = self.counted.get();
        endpoint.io().count_traffic(&mut counted, |read, sent| counters.count_traffic(read, sent));
        self.counted.set(counted);
        output
    }

    #[inline]
    fn poll_function(&mut self, cx: &mut Context<'_>) {
        let Some(function) = &mut self.function else { return };
        let result = match panics::catch(|| function.as_mut().poll(cx)) {
            Ok(Poll::Pending) => return,
            Ok(Poll::Ready(result)) => result,
            Err(panic) => {
                self.worker.counters().count_panic();
                Err(panic)
            }
        };
        self.function = None;
        let code = result.map_or_else(|error| report(&error), |()| CloseCode::NORMAL);
        self.endpoint().close(code, "");
    }

    #[inline]
    pub(crate) fn endpoint(&self) -> MutexGuard<'_, Endpoint> {
        lock(&self.endpoint)
    }
}

impl Drop for WebSocketConnection {
    fn drop(&mut self) {
        if self.function.is_none() {
            return;
        }
        let _entered = self.trace.as_ref().map(|trace| trace.span().enter());
        let has_received = !self.endpoint().is_send_only();
        if has_received {
            tracing::warn!(
                "a WebSocket's function was cut short by `function_timeout` or a shutdown"
            );
        } else {
            tracing::debug!(
                "a WebSocket has ended, so its function, which only sends, was dropped"
            );
        }
    }
}

/// Logs the error of a socket's function, and returns the code to close with.
#[cold]
fn report(error: &Error) -> CloseCode {
    let cause = error.with_sources();
    if error.downcast_ref::<websocket::Error>().is_some() || error.status().is_client_error() {
        tracing::debug!(?cause, "a WebSocket ended");
    } else {
        tracing::error!(?cause, "a WebSocket's function failed");
    }
    if error.status().is_client_error() {
        CloseCode::POLICY_VIOLATION
    } else {
        CloseCode::INTERNAL_ERROR
    }
}
