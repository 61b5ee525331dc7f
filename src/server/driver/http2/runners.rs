//! Polling a connection's requests. Each has a waker of its own, so news for one costs the others
//! nothing. Most finish at their first poll, and are never stored.

use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use crate::server::core::panics;
use crate::server::driver::context::{ContextPool, PooledContext};
use crate::server::driver::wake_queue::{KeyWaker, WakeQueue};
use crate::server::protocol::http2::stream::Http2Stream;
use crate::server::protocol::interface::AfterRequest;
use crate::server::request::detached::DetachedRequest;
use crate::server::request::state::{RequestState, SharedState};
use crate::wire::http2::StreamKey;

pub(super) struct Runners {
    /// By the key of their stream.
    waiting: Vec<Option<(Runner, Box<KeyWaker>)>>,
    len: usize,
    wake_queue: WakeQueue,
    woken: Vec<StreamKey>,
}

enum Runner {
    Handling(Box<PooledContext>),
    Detached(DetachedRequest),
    /// The request is over, and waits for the end of its response to leave, or its own to come.
    Finishing(Http2Stream, Duration),
    Done,
}

impl Runners {
    pub(super) fn new() -> Self {
        Self {
            waiting: Vec::new(),
            len: 0,
            // Its two lists take turns, so either may see its first key long after the other.
            wake_queue: WakeQueue::with_capacity(16),
            woken: Vec::new(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Frees the room that more requests than these have needed.
    pub(super) fn trim(&mut self) {
        let len = self.waiting.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        self.waiting.truncate(len);
        self.waiting.shrink_to(len + 16);
        self.wake_queue.trim(16);
    }

    /// Gives `stream`, whose request has `number` on its connection, a context and its first poll.
    #[inline]
    pub(super) fn start(
        &mut self,
        key: StreamKey,
        stream: Http2Stream,
        number: u64,
        pool: &ContextPool,
    ) {
        let context = pool.take();
        {
            let mut state = context.state().borrow_mut();
            *state.http2() = Some(stream);
            state.begin(number);
        }
        self.run(key, Runner::Handling(context), None, pool);
    }

    pub(super) fn poll(&mut self, key: StreamKey, pool: &ContextPool) {
        if let Some((runner, waker)) = self.waiting.get_mut(key as usize).and_then(Option::take) {
            self.len -= 1;
            self.run(key, runner, Some(waker), pool);
        }
    }

    /// Polls those that have been woken, until the worker's turn is over. False if it is.
    #[inline]
    pub(super) fn poll_woken(&mut self, pool: &ContextPool) -> bool {
        if self.is_empty() {
            return true;
        }
        // Those that are left from the last turn go first.
        let left = self.woken.len();
        self.woken.extend(self.wake_queue.take());
        self.woken[left..].reverse();
        self.woken.rotate_left(left);
        while let Some(key) = self.woken.pop() {
            self.poll(key, pool);
            if pool.worker().clock().should_yield() {
                return false;
            }
        }
        true
    }

    /// Empties the queue of the keys of requests that were woken as they ended.
    #[inline]
    pub(super) fn forget_late_wake_ups(&mut self) {
        if self.is_empty() {
            self.woken.clear();
            drop(self.wake_queue.take());
        }
    }

    /// Has the next wake-up of a runner wake `connection`. False if there has been one already.
    pub(super) fn sleep(&self, connection: &Waker) -> bool {
        self.is_empty() || (self.woken.is_empty() && self.wake_queue.sleep(connection))
    }

    #[inline]
    fn run(
        &mut self,
        key: StreamKey,
        mut runner: Runner,
        mut waker: Option<Box<KeyWaker>>,
        pool: &ContextPool,
    ) {
        _ = self.wake_queue.poll(key, &mut waker, |cx| {
            // Handlers and hooks are contained further in. This is for a filter that is flushed.
            panics::catch(|| runner.poll(cx, pool)).unwrap_or_else(|panic| {
                pool.worker().report_panic("a stream", &panic);
                runner.cancel(pool);
                Poll::Ready(())
            })
        });
        let Some(waker) = waker else { return };
        if self.waiting.len() <= key as usize {
            self.waiting.resize_with(key as usize + 1, || None);
        }
        self.waiting[key as usize] = Some((runner, waker));
        self.len += 1;
    }

    /// Ends every request where it stands.
    pub(super) fn cancel_all(&mut self, pool: &ContextPool) {
        self.waiting.drain(..).flatten().for_each(|(mut runner, _)| runner.cancel(pool));
        self.len = 0;
    }
}

impl Runner {
    #[inline]
    fn poll(&mut self, cx: &mut Context<'_>, pool: &ContextPool) -> Poll<()> {
        loop {
            let next = match self {
                Self::Handling(context) => match ready!(context.poll(cx)) {
                    AfterRequest::Detached => Self::Detached(context.take_detached()),
                    _ => Self::finishing(context.state()),
                },
                Self::Detached(DetachedRequest { state, future }) => {
                    let polled = RequestState::drive(state, cx, |cx| future.as_mut().poll(cx));
                    state.borrow_mut().release_over(0);
                    ready!(polled);
                    Self::finishing(state)
                }
                Self::Finishing(stream, timeout) => {
                    ready!(stream.poll_end(cx, *timeout));
                    Self::Done
                }
                Self::Done => return Poll::Ready(()),
            };
            match std::mem::replace(self, next) {
                Self::Handling(context) => pool.give_back(context),
                Self::Finishing(stream, _) => stream.release(),
                Self::Detached(_) | Self::Done => {}
            }
        }
    }

    #[inline]
    fn finishing(state: &SharedState) -> Self {
        let mut state = state.borrow_mut();
        let timeout = state.exchange.limits().write_timeout;
        state.http2().take().map_or(Self::Done, |stream| Self::Finishing(stream, timeout))
    }

    #[cold]
    fn cancel(&mut self, pool: &ContextPool) {
        // A cancelled request is completed as it is dropped, for which its state needs the stream.
        let state = match std::mem::replace(self, Self::Done) {
            Self::Handling(context) => {
                let state = SharedState::clone(context.state());
                pool.discard(context);
                state
            }
            Self::Detached(DetachedRequest { state, future }) => {
                pool.worker().contain("the destructor of a cancelled future", || drop(future));
                state
            }
            Self::Finishing(stream, _) => return stream.release(),
            Self::Done => return,
        };
        if let Some(stream) = state.borrow_mut().http2().take() {
            stream.release();
        }
    }
}
