//! The calls of one pipelined connection, between their callers and its driver.

use std::collections::VecDeque;
use std::mem;
use std::sync::Mutex;
use std::task::{Context, Poll, Waker};

use http::Method;

use crate::Trace;
use crate::client::{Error, Phase};
use crate::message::{Request, Response};
use crate::permits::{Permit, Permits};
use crate::sync::lock;
use crate::wire::Framing;

/// An entry keeps its buffers for the next call, unless they have grown past this.
const KEPT: usize = 64 * 1024;

pub(super) struct Queue {
    /// One for each entry that is free or not yet made.
    permits: Permits,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    entries: Vec<Entry>,
    free: Vec<usize>,
    /// Entries whose request has not been written, in order.
    unsent: VecDeque<usize>,
    /// Entries whose response has not been read, in order.
    sent: VecDeque<usize>,
    has_driver: bool,
    driver: Option<Waker>,
}

/// One call.
struct Entry {
    request: Request,
    framing: Framing,
    response: Response,
    caller: Caller,
}

#[derive(Default)]
enum Caller {
    /// The entry is free, or its caller has gone.
    #[default]
    None,
    Waiting(Option<Waker>),
    Answered(Result<(), Error>),
}

/// Who waits for a driver that cannot go on.
pub(super) struct Waiting {
    pub(super) has_unsent: bool,
    pub(super) for_next_response: bool,
    pub(super) for_any_response: bool,
}

/// The callers' side.
impl Queue {
    pub(super) fn new(max_pending: usize) -> Self {
        Self { permits: Permits::new(max_pending.max(1)), state: Mutex::default() }
    }

    pub(super) fn room(&self) -> usize {
        self.permits.free()
    }

    pub(super) fn pending(&self) -> usize {
        let state = lock(&self.state);
        state.unsent.len() + state.sent.len()
    }

    /// Waits for room, queues a copy of `request`, and wakes the driver or has one spawned.
    ///
    /// `adds_trace` gives the copy the caller's trace, which the driver's task cannot see.
    pub(super) async fn push(
        &self,
        request: &Request,
        framing: Framing,
        adds_trace: bool,
        spawn_driver: impl FnOnce(),
    ) -> QueuedCall<'_> {
        mem::forget(Permit::acquire(&self.permits, 1).await);
        let mut state = lock(&self.state);
        let index = state.free.pop().unwrap_or(state.entries.len());
        if index == state.entries.len() {
            let entry = Entry {
                request: Request::new(),
                framing,
                response: Response::new(),
                caller: Caller::None,
            };
            state.entries.push(entry);
        }
        let entry = &mut state.entries[index];
        entry.request.clone_from(request);
        if adds_trace {
            Trace::pass_on(|name, value| _ = entry.request.headers_mut().append(name, value));
        }
        entry.framing = framing;
        entry.caller = Caller::Waiting(None);
        state.unsent.push_back(index);
        let had_driver = mem::replace(&mut state.has_driver, true);
        let waker = state.driver.take();
        drop(state);
        if !had_driver {
            spawn_driver();
        } else if let Some(waker) = waker {
            waker.wake();
        }
        QueuedCall { queue: self, index }
    }

    fn free(&self, index: usize) {
        let mut state = lock(&self.state);
        let entry = &mut state.entries[index];
        entry.request.reset_and_shrink(KEPT);
        entry.response.release_over(KEPT);
        state.free.push(index);
        drop(state);
        self.permits.release(1);
    }
}

/// The driver's side.
impl Queue {
    /// Whether there is a request to write. If there is none once `is_idle` is ready, the driver
    /// has to end, and the next call starts another.
    pub(super) fn poll_work(
        &self,
        cx: &mut Context<'_>,
        is_idle: impl FnOnce(&mut Context<'_>) -> Poll<()>,
    ) -> Poll<bool> {
        let mut state = lock(&self.state);
        if !state.unsent.is_empty() {
            return Poll::Ready(true);
        }
        let polled = is_idle(cx);
        state.has_driver = polled.is_pending();
        state.driver = state.has_driver.then(|| cx.waker().clone());
        polled.map(|()| false)
    }

    /// Gives `write` the unsent requests whose callers are still there, until it returns false.
    pub(super) fn write_unsent(&self, mut write: impl FnMut(&Request, Framing) -> bool) {
        let mut state = lock(&self.state);
        while let Some(index) = state.unsent.pop_front() {
            if !state.is_awaited(index) {
                drop(state);
                self.free(index);
                state = lock(&self.state);
                continue;
            }
            state.sent.push_back(index);
            if !write(&state.entries[index].request, state.entries[index].framing) {
                break;
            }
        }
    }

    /// The method of the request whose response comes next.
    pub(super) fn next_method(&self) -> Option<Method> {
        let state = lock(&self.state);
        Some(state.entries[*state.sent.front()?].request.method().clone())
    }

    /// Registers the driver for news of callers, and says how they stand.
    pub(super) fn watch(&self, cx: &Context<'_>) -> Waiting {
        let mut state = lock(&self.state);
        state.driver = Some(cx.waker().clone());
        Waiting {
            has_unsent: !state.unsent.is_empty(),
            for_next_response: state.sent.front().is_some_and(|&index| state.is_awaited(index)),
            for_any_response: state.sent.iter().any(|&index| state.is_awaited(index)),
        }
    }

    /// Gives `response` to the first call that was sent, by a swap.
    pub(super) fn answer_next(&self, response: &mut Response) {
        let next = lock(&self.state).sent.pop_front();
        if let Some(index) = next {
            self.answer(index, Ok(response));
        }
    }

    /// Queues the requests that were sent to be written again.
    pub(super) fn resend(&self) {
        let state = &mut *lock(&self.state);
        for index in state.sent.drain(..).rev() {
            state.unsent.push_front(index);
        }
    }

    pub(super) fn fail_sent(&self, error: &Error) {
        let failed = mem::take(&mut lock(&self.state).sent);
        for index in failed {
            self.answer(index, Err(error.clone()));
        }
    }

    pub(super) fn fail_unsent(&self, error: &Error) {
        let failed = mem::take(&mut lock(&self.state).unsent);
        for index in failed {
            self.answer(index, Err(error.clone()));
        }
    }

    /// Fails every call, for a driver that has been dropped.
    pub(super) fn lose_driver(&self, error: &Error) {
        let mut state = lock(&self.state);
        let failed = [mem::take(&mut state.sent), mem::take(&mut state.unsent)];
        state.has_driver = false;
        state.driver = None;
        drop(state);
        for index in failed.into_iter().flatten() {
            self.answer(index, Err(error.clone()));
        }
    }

    /// Ends the call at `index`, which has left the lists.
    fn answer(&self, index: usize, result: Result<&mut Response, Error>) {
        let mut state = lock(&self.state);
        let Entry { caller, response, .. } = &mut state.entries[index];
        let Caller::Waiting(waker) = mem::take(caller) else {
            drop(state);
            return self.free(index);
        };
        *caller = Caller::Answered(result.map(|answer| mem::swap(response, answer)));
        drop(state);
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}

impl State {
    fn is_awaited(&self, index: usize) -> bool {
        matches!(self.entries[index].caller, Caller::Waiting(_))
    }
}

/// A caller's hold on its entry.
pub(super) struct QueuedCall<'a> {
    queue: &'a Queue,
    index: usize,
}

impl QueuedCall<'_> {
    pub(super) fn poll(
        &self,
        cx: &mut Context<'_>,
        response: &mut Response,
    ) -> Poll<Result<(), Error>> {
        let entry = &mut lock(&self.queue.state).entries[self.index];
        let Caller::Answered(result) = &entry.caller else {
            entry.caller = Caller::Waiting(Some(cx.waker().clone()));
            return Poll::Pending;
        };
        mem::swap(response, &mut entry.response);
        Poll::Ready(result.clone())
    }

    #[cold]
    pub(super) fn timed_out(&self) -> Error {
        let is_unsent = lock(&self.queue.state).unsent.contains(&self.index);
        // Even an unsent request may leave before its caller has gone.
        Error::timeout(if is_unsent { Phase::Queue } else { Phase::Head }).sent(true)
    }
}

impl Drop for QueuedCall<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.queue.state);
        let is_answered =
            matches!(mem::take(&mut state.entries[self.index].caller), Caller::Answered(_));
        // Otherwise the driver frees the entry, and may have nobody left to wait for.
        let driver = state.driver.take_if(|_| !is_answered);
        drop(state);
        if is_answered {
            self.queue.free(self.index);
        }
        if let Some(waker) = driver {
            waker.wake();
        }
    }
}
