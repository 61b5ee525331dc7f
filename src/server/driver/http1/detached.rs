//! A connection whose handler has returned and left the response to a detached function.

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use super::close_or_keep::{Fate, close_or_keep};
use crate::server::request::detached::DetachedFuture;
use crate::server::request::state::{RequestState, SharedState};

/// It holds no context, and no buffer while it waits.
pub(crate) struct DetachedResponse {
    state: SharedState,
    step: Step,
}

enum Step {
    Responding(DetachedFuture),
    Ending(Pin<Box<dyn Future<Output = Fate>>>),
}

impl DetachedResponse {
    pub(super) fn new(state: SharedState, future: DetachedFuture) -> Box<Self> {
        Box::new(Self { state, step: Step::Responding(future) })
    }

    pub(crate) fn state(&self) -> &SharedState {
        &self.state
    }

    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Fate> {
        self.state.borrow_mut().http1().buffered().borrow_buffers();
        let fate = RequestState::drive(&self.state, cx, |cx| self.step.poll(cx, &self.state));
        let mut state = self.state.borrow_mut();
        state.http1().buffered().shed_buffers();
        state.release_over(0);
        fate
    }
}

impl Step {
    fn poll(&mut self, cx: &mut Context<'_>, state: &SharedState) -> Poll<Fate> {
        loop {
            match self {
                Self::Responding(future) => {
                    std::task::ready!(future.as_mut().poll(cx));
                    *self = Self::Ending(Box::pin(end(Rc::clone(state))));
                }
                Self::Ending(future) => return future.as_mut().poll(cx),
            }
        }
    }
}

async fn end(state: SharedState) -> Fate {
    let fate = close_or_keep(&state).await;
    // A context takes over the stream and the input, so the output has to be gone.
    match poll_fn(|cx| state.borrow_mut().poll_flush(cx)).await {
        Ok(()) => fate,
        Err(_) => Fate::Close,
    }
}
