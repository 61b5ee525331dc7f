//! [`PooledContext`]: all that a request needs while it runs, lent to one connection or stream after
//! another.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::http1;
use super::http1::head_reader::HeadReader;
use crate::prefetch::prefetch;
use crate::server::core::heartbeat::Label;
use crate::server::core::worker::Worker;
use crate::server::protocol::interface::AfterRequest;
use crate::server::request::ctx::RequestCtx;
use crate::server::request::detached::DetachedRequest;
use crate::server::request::handler::Handler;
use crate::server::request::state::{RequestState, SharedState};
use crate::spares::Spares;

/// A worker's handler with its type erased: it builds the future of a pooled context.
pub(crate) struct WorkerHandler(Box<dyn Fn(RequestCtx, Rc<Outcome>) -> ContextFuture>);

type ContextFuture = Pin<Box<dyn Future<Output = ()>>>;

impl WorkerHandler {
    pub(crate) fn new<H: Handler>(handler: Arc<H>) -> Self {
        Self(Box::new(move |ctx, outcome| Box::pin(serve_all(Arc::clone(&handler), ctx, outcome))))
    }
}

pub(super) struct PooledContext {
    state: SharedState,
    /// Runs [`serve_all`], and owns the `RequestCtx`.
    future: ContextFuture,
    outcome: Rc<Outcome>,
    worker: Rc<Worker>,
    /// The worker's label, while the request waits.
    label: Label,
}

/// What the future leaves for the driver when a connection or a stream no longer needs the context.
#[derive(Default)]
struct Outcome {
    after: Cell<Option<AfterRequest>>,
    detached: Cell<Option<DetachedRequest>>,
}

impl PooledContext {
    #[cold]
    pub(super) fn new(worker: &Rc<Worker>, handler: &WorkerHandler) -> Box<Self> {
        let state = Rc::new(RefCell::new(RequestState::new(worker)));
        let ctx = RequestCtx::new(Rc::clone(&state), Rc::clone(worker));
        let outcome = Rc::default();
        let future = (handler.0)(ctx, Rc::clone(&outcome));
        Box::new(Self {
            state,
            future,
            outcome,
            worker: Rc::clone(worker),
            label: Label::default(),
        })
    }

    pub(super) fn state(&self) -> &SharedState {
        &self.state
    }

    /// Serves the connection or the stream in the state, until that no longer needs a context.
    #[inline]
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<AfterRequest> {
        if self.worker.is_crowded() {
            self.prefetch();
        }
        let label = self.worker.label();
        label.copy_from(&self.label);
        let polled = RequestState::drive(&self.state, cx, |cx| {
            // The future is always pending, since it goes on to serve the next connection.
            _ = self.future.as_mut().poll(cx);
            self.outcome.after.take().map_or(Poll::Pending, Poll::Ready)
        });
        if polled.is_pending() {
            self.label.copy_from(label)
        } else {
            self.label.clear()
        }
        label.clear();
        polled
    }

    /// [Prefetches](crate::prefetch) its state and its future.
    #[inline(never)]
    fn prefetch(&self) {
        prefetch(&*self.state);
        prefetch(&*self.outcome);
        prefetch(&*self.future);
    }

    /// The request that has left, after [`AfterRequest::Detached`].
    pub(super) fn take_detached(&self) -> DetachedRequest {
        self.outcome.detached.take().expect("the poll has ended with a detached request")
    }
}

/// A worker's contexts.
pub(super) struct ContextPool {
    worker: Rc<Worker>,
    handler: WorkerHandler,
    spare: Spares<Box<PooledContext>>,
}

impl ContextPool {
    pub(super) fn new(worker: Worker, handler: WorkerHandler) -> Self {
        let spare = Spares::preallocated(worker.config().max_pooled_contexts);
        Self { worker: Rc::new(worker), handler, spare }
    }

    pub(super) fn worker(&self) -> &Rc<Worker> {
        &self.worker
    }

    #[inline]
    pub(super) fn take(&self) -> Box<PooledContext> {
        let spare = self.spare.take();
        if self.worker.is_crowded() {
            self.prefetch_spares();
        }
        self.worker.counters().busy.add(1);
        self.count_spare();
        spare.unwrap_or_else(|| PooledContext::new(&self.worker, &self.handler))
    }

    /// Starts on the next two spares, since requests come in bursts. What a context points to can be
    /// asked for only once the context itself has arrived.
    #[inline(never)]
    fn prefetch_spares(&self) {
        self.spare.peek(|spares| {
            if let [.., second, first] = spares {
                first.prefetch();
                prefetch::<PooledContext>(second);
            }
        });
    }

    /// Takes back a context that has been released, and keeps it if there is room.
    #[inline]
    pub(super) fn give_back(&self, context: Box<PooledContext>) {
        let config = self.worker.config();
        {
            let mut state = context.state().borrow_mut();
            state.http1().reset(config.max_pooled_buffer_size);
            state.release_over(config.max_pooled_buffer_size);
        }
        self.worker.counters().busy.decrement();
        self.spare.keep(context);
        self.count_spare();
    }

    /// Ends a context in the middle of its work, which cancels the handler.
    #[cold]
    pub(super) fn discard(&self, context: Box<PooledContext>) {
        self.worker.contain("the destructor of a cancelled handler", || drop(context));
        self.worker.counters().busy.decrement();
    }

    /// Frees the contexts that have not been needed since the last call.
    pub(super) fn trim(&self) {
        self.spare.trim();
        self.count_spare();
    }

    #[inline]
    fn count_spare(&self) {
        self.worker.counters().pooled.set(self.spare.len() as u64);
    }
}

/// The future of a pooled context. It never ends: each time that it is done with a connection or a
/// stream it says so in `outcome`, and its next poll is for whichever has borrowed it by then.
/// The handler's future is part of it, so a request builds that in place.
#[expect(clippy::manual_async_fn, reason = "an `async fn` has room for its arguments twice")]
fn serve_all<H: Handler>(
    handler: Arc<H>,
    mut ctx: RequestCtx,
    outcome: Rc<Outcome>,
) -> impl Future<Output = ()> {
    async move {
        let mut heads = HeadReader::default();
        loop {
            if ctx.worker().is_crowded() {
                ctx.prefetch_reusable();
            }
            ctx.adopt_connection();
            #[cfg(feature = "http2")]
            let is_stream = ctx.state().borrow_mut().http2().is_some();
            let after = match () {
                #[cfg(feature = "http2")]
                () if is_stream => serve_stream(&*handler, &mut ctx).await,
                () => http1::serve::serve(&*handler, &mut ctx, &mut heads).await,
            };
            if after == AfterRequest::Detached {
                outcome.detached.set(Some(ctx.start_detached()));
            }
            ctx.shrink();
            outcome.after.set(Some(after));
            // The driver polls again when it has lent the context to another.
            next_poll(|_| {}).await;
        }
    }
}

/// Answers the HTTP/2 request whose head has just been decoded, so the first poll has to come at once.
#[cfg(feature = "http2")]
#[inline]
async fn serve_stream(handler: &impl Handler, ctx: &mut RequestCtx) -> AfterRequest {
    use crate::server::request::run;

    let (state, request, _) = ctx.split();
    let received = state.borrow_mut().receive_stream(request);
    if let Err(error) = received {
        request.reset();
        run::refuse(ctx, error).await;
        return AfterRequest::KeepAlive;
    }
    if ctx.has_unread_body() {
        // Lets the connection go on through its input. A small body is usually there, and is then
        // read without a wait or a timer.
        next_poll(Waker::wake_by_ref).await;
    }
    run::handle(handler, ctx).await;
    if ctx.is_detached() { AfterRequest::Detached } else { AfterRequest::KeepAlive }
}

/// Pending once, and shows `pause` the waker then.
fn next_poll(pause: impl Fn(&Waker)) -> impl Future<Output = ()> {
    let mut has_waited = false;
    poll_fn(move |cx| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        pause(cx.waker());
        Poll::Pending
    })
}
