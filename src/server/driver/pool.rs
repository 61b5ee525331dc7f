//! A worker's request contexts, which it lends to busy connections and to streams.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::http1;
use super::http1::head_reader::HeadReader;
use super::released::Released;
#[cfg(feature = "http2")]
use super::{http1::close_or_keep::Fate, http2};
use crate::server::core::worker::Worker;
use crate::server::request::ctx::RequestCtx;
use crate::server::request::handler::Handler;
use crate::server::request::state::{RequestState, SharedState};
use crate::spares::Spares;

/// A worker's handler with its type erased: it builds the future of a pooled context.
pub(crate) struct WorkerHandler(Box<MakeFuture>);

type MakeFuture =
    dyn Fn(RequestCtx, Rc<Cell<Option<Released>>>) -> Pin<Box<dyn Future<Output = ()>>>;

impl WorkerHandler {
    pub(crate) fn new<H: Handler>(handler: Arc<H>) -> Self {
        Self(Box::new(move |ctx, released| {
            Box::pin(serve_connections(Arc::clone(&handler), ctx, released))
        }))
    }
}

/// The future of a pooled context. It never ends: each time that it is done with a connection or a
/// stream it says so in `released`, and its next poll is for whichever has borrowed it by then.
/// The handler's future is part of it, so a request builds that in place.
async fn serve_connections<H: Handler>(
    handler: Arc<H>,
    mut ctx: RequestCtx,
    released: Rc<Cell<Option<Released>>>,
) {
    let mut heads = HeadReader::new();
    loop {
        ctx.adopt_connection();
        #[cfg_attr(not(feature = "http2"), expect(unused_labels))]
        let outcome = 'served: {
            #[cfg(feature = "http2")]
            if ctx.state().borrow_mut().http2().is_some() {
                let detached = http2::serve::serve(&*handler, &mut ctx).await;
                break 'served detached
                    .map_or(Released::Done(Fate::Keep), Released::DetachedStream);
            }
            http1::serve::serve(&*handler, &mut ctx, &mut heads).await
        };
        ctx.shrink();
        let mut outcome = Some(outcome);
        poll_fn(|_| match outcome.take() {
            None => Poll::Ready(()),
            outcome => {
                released.set(outcome);
                Poll::Pending
            }
        })
        .await;
    }
}

/// All that a connection needs while it is busy, and only then.
pub(crate) struct PooledContext {
    state: SharedState,
    /// Runs [`serve_connections`], and owns the `RequestCtx`.
    future: Pin<Box<dyn Future<Output = ()>>>,
    released: Rc<Cell<Option<Released>>>,
}

impl PooledContext {
    #[inline]
    pub(crate) fn state(&self) -> &SharedState {
        &self.state
    }

    #[inline]
    pub(crate) fn has_output(&self) -> bool {
        !self.state.borrow_mut().http1().buffered().unwritten().is_empty()
    }

    /// Serves the connection in the state, until that no longer needs a context. It may leave
    /// up to `output_room` bytes of output for the caller to write.
    #[inline]
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>, output_room: usize) -> Poll<Released> {
        self.state.borrow_mut().http1().set_output_room(output_room);
        RequestState::drive(&self.state, cx, |cx| {
            // The future is always pending, since it goes on to serve the next connection.
            _ = self.future.as_mut().poll(cx);
            self.released.take().map_or(Poll::Pending, Poll::Ready)
        })
    }
}

pub(crate) struct ContextPool {
    worker: Rc<Worker>,
    handler: WorkerHandler,
    spare: Spares<Box<PooledContext>>,
}

impl ContextPool {
    pub(super) fn new(worker: Worker, handler: WorkerHandler) -> Self {
        let spare = Spares::preallocated(worker.config().max_pooled_contexts);
        Self { worker: Rc::new(worker), handler, spare }
    }

    #[inline]
    pub(crate) fn worker(&self) -> &Rc<Worker> {
        &self.worker
    }

    #[inline]
    pub(crate) fn take(&self) -> Box<PooledContext> {
        let spare = self.spare.take();
        self.worker.counters().busy.add(1);
        self.count_spare();
        spare.unwrap_or_else(|| self.build())
    }

    #[cold]
    fn build(&self) -> Box<PooledContext> {
        let (state, released) =
            (Rc::new(RefCell::new(RequestState::new(&self.worker))), Rc::default());
        let ctx = RequestCtx::new(Rc::clone(&state), Rc::clone(&self.worker));
        Box::new(PooledContext {
            state,
            future: (self.handler.0)(ctx, Rc::clone(&released)),
            released,
        })
    }

    /// Takes back a context that has been released, and keeps it if there is room.
    #[inline]
    pub(crate) fn give_back(&self, context: Box<PooledContext>) {
        let config = self.worker.config();
        {
            let mut state = context.state.borrow_mut();
            state.http1().reset(config.max_pooled_buffer_size);
            state.release_over(config.max_pooled_buffer_size);
        }
        self.worker.counters().busy.decrement();
        self.spare.keep(context);
        self.count_spare();
    }

    /// Ends a context in the middle of its work, which cancels the handler.
    #[cold]
    pub(crate) fn discard(&self, context: Box<PooledContext>) {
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
