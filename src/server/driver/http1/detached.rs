//! A connection whose handler has returned and left the response to a detached function.

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use super::serve::close_or_keep;
use crate::server::protocol::interface::AfterRequest;
use crate::server::request::detached::DetachedRequest;
use crate::server::request::state::{RequestState, SharedState};

/// It holds no context, and no buffer while it waits.
pub(crate) struct DetachedConnection {
    state: SharedState,
    step: Step,
}

enum Step {
    Responding(Pin<Box<dyn Future<Output = ()>>>),
    Ending(Pin<Box<dyn Future<Output = AfterRequest>>>),
}

impl DetachedConnection {
    pub(crate) fn new(DetachedRequest { state, future }: DetachedRequest) -> Box<Self> {
        Box::new(Self { state, step: Step::Responding(future) })
    }

    pub(crate) fn state(&self) -> &SharedState {
        &self.state
    }

    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<AfterRequest> {
        self.state.borrow_mut().http1().buffered().borrow_buffers();
        let after = RequestState::drive(&self.state, cx, |cx| self.step.poll(cx, &self.state));
        let mut state = self.state.borrow_mut();
        state.http1().count_traffic();
        state.http1().buffered().shed_buffers();
        state.release_over(0);
        after
    }
}

impl Step {
    fn poll(&mut self, cx: &mut Context<'_>, state: &SharedState) -> Poll<AfterRequest> {
        loop {
            match self {
                Self::Responding(future) => {
                    ready!(future.as_mut().poll(cx));
                    *self = Self::Ending(Box::pin(end(Rc::clone(state))));
                }
                Self::Ending(future) => return future.as_mut().poll(cx),
            }
        }
    }
}

async fn end(state: SharedState) -> AfterRequest {
    let after = close_or_keep(&state).await;
    // A context takes over the stream and the input, so the output has to be gone.
    match poll_fn(|cx| state.borrow_mut().exchange.poll_flush(cx)).await {
        Ok(()) => after,
        Err(_) => AfterRequest::Close,
    }
}
