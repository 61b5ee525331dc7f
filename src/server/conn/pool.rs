//! A worker's engines, lent last-in-first-out so that the warmest is used next.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::connection::Step;
use super::{Exchange, Link, serve};
use crate::server::run::{Timekeeper, Worker};
use crate::server::{Handler, RequestCtx};

/// Builds an engine's future around a context. This is where the handler's type is erased.
pub(crate) type EngineMaker = Box<dyn Fn(RequestCtx) -> Pin<Box<dyn Future<Output = ()>>>>;

pub(crate) fn engine_maker<H: Handler>(handler: Arc<H>) -> EngineMaker {
    Box::new(move |ctx| Box::pin(serve::run(Arc::clone(&handler), ctx)))
}

/// All that a connection needs while it is busy, and only then.
pub(super) struct Engine {
    pub(super) exchange: Rc<RefCell<Exchange>>,
    /// Never ends: it serves one connection after another. It owns the context, and has the
    /// handler's future inside it, so a request builds that in place.
    future: Pin<Box<dyn Future<Output = ()>>>,
}

impl Engine {
    #[inline]
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Step> {
        _ = Exchange::drive(&self.exchange, cx, self.future.as_mut());
        self.exchange.borrow_mut().step.take().map_or(Poll::Pending, Poll::Ready)
    }
}

pub(crate) struct Pool {
    pub(crate) worker: Rc<Worker>,
    pub(crate) timekeeper: Timekeeper,
    make: EngineMaker,
    #[expect(clippy::vec_box, reason = "a connection holds its engine in one word")]
    spare: RefCell<Vec<Box<Engine>>>,
    /// How many engines have lain unused at the bottom since the last trim.
    unused: Cell<usize>,
}

impl Pool {
    pub(crate) fn new(worker: Worker, make: EngineMaker) -> Rc<Self> {
        let (timekeeper, spare, unused) = Default::default();
        Rc::new(Self { worker: Rc::new(worker), timekeeper, make, spare, unused })
    }

    /// An engine with the link's stream in it.
    #[inline]
    pub(super) fn lend(&self, link: &Rc<Link>) -> Box<Engine> {
        let spare = self.spare.borrow_mut().pop();
        let engine = spare.unwrap_or_else(|| self.build(link));
        engine.exchange.borrow_mut().attach(link);
        self.worker.roster.counters.busy.add(1);
        self.count_spare();
        engine
    }

    #[cold]
    fn build(&self, link: &Rc<Link>) -> Box<Engine> {
        let exchange = Rc::new(RefCell::new(Exchange::new(Rc::clone(link))));
        let future = (self.make)(RequestCtx::new(Rc::clone(&exchange), Rc::clone(link)));
        Box::new(Engine { exchange, future })
    }

    /// Moves the stream back to its link, and keeps the engine if there is room.
    #[inline]
    pub(super) fn take_back(&self, engine: Box<Engine>) {
        engine.exchange.borrow_mut().detach();
        self.worker.roster.counters.busy.decrement();
        if self.spare.borrow().len() < self.worker.config().max_pooled_contexts {
            self.spare.borrow_mut().push(engine);
            self.count_spare();
        }
    }

    /// Ends an engine in the middle of its work, which cancels the handler.
    #[cold]
    pub(super) fn discard(&self, engine: Engine) {
        engine.exchange.borrow_mut().abandon();
        self.worker.roster.counters.busy.decrement();
    }

    /// Frees the engines that have not been needed since the last call.
    pub(crate) fn trim(&self) {
        let mut spare = self.spare.borrow_mut();
        spare.drain(..self.unused.get());
        self.unused.set(spare.len());
        self.worker.roster.counters.pooled.set(spare.len() as u64);
    }

    #[inline]
    fn count_spare(&self) {
        let spare = self.spare.borrow().len();
        self.unused.set(self.unused.get().min(spare));
        self.worker.roster.counters.pooled.set(spare as u64);
    }
}
