//! A context's large buffers: what they draw on the budget during a request, and which of them are
//! kept for the next.

use std::future::poll_fn;
use std::io;
use std::rc::Rc;

use super::state::SharedState;
use crate::budget::{Reservation, SMALL};
use crate::large_buffers::KeptBuffers;
use crate::server::core::worker::Worker;
use crate::{Args, Request, Response};

/// The most that the fields of a small form take, unless there are thousands of them.
const MAX_SMALL_FORM: u64 = 4 * SMALL as u64;
/// A body of up to this many bytes cannot take more than that.
const MAX_UNEXAMINED: usize = 8 * 1024;

pub(super) struct ContextMemory {
    worker: Rc<Worker>,
    /// Covers the request's body from its first byte until the response has been sent.
    body: Option<Reservation>,
    /// This context's part of what its worker keeps in large buffers.
    kept: KeptBuffers,
}

/// During a request.
impl ContextMemory {
    pub(super) fn new(worker: &Rc<Worker>) -> Self {
        Self { worker: Rc::clone(worker), body: None, kept: worker.kept_buffers() }
    }

    /// Appends to the request's buffer until that has `enough` bytes. True if the body is whole.
    #[inline]
    pub(super) async fn read_body(
        &mut self,
        state: &SharedState,
        request: &mut Request,
        enough: usize,
    ) -> io::Result<bool> {
        let mut covered = 0;
        loop {
            let len = request.body_state().buffered().len();
            let left = state.borrow().exchange.body_left();
            if len >= enough && left != Some(0) {
                return Ok(false);
            }
            // Whoever wants only the start needs no room for the rest.
            let left = left.filter(|_| enough == usize::MAX);
            let is_large = left.unwrap_or(0).saturating_add(len as u64) > SMALL as u64;
            if is_large && len + next_read(left) > covered {
                self.make_room(state, request, left).await?;
                covered = request.body_state().buffered().capacity();
            }
            let (body, trailers) = request.content_mut();
            let read = poll_fn(|cx| state.borrow_mut().poll_body(cx, body, trailers));
            if read.await? == 0 {
                break;
            }
        }
        match request.body_state().buffered().len() {
            ..=MAX_UNEXAMINED => Ok(true),
            _ => self.cover_form(state, request).await.map(|()| true),
        }
    }

    /// If the body is a urlencoded form, waits for room for its fields too. [`Request::form`] cannot
    /// wait, and a field of two bytes takes a dozen times that.
    pub(super) async fn cover_form(
        &mut self,
        state: &SharedState,
        request: &Request,
    ) -> io::Result<()> {
        if !request.is_urlencoded() {
            return Ok(());
        }
        let body = request.body_state().buffered();
        let fields = Args::memory_for(body);
        if body.len() <= SMALL && fields <= MAX_SMALL_FORM {
            return Ok(());
        }
        let bytes = body.len() as u64 + fields;
        self.reservation(state).cover(bytes, bytes).await
    }

    /// Waits for room for the next read, of a body that has `left` bytes to come if that is known.
    async fn make_room(
        &mut self,
        state: &SharedState,
        request: &mut Request,
        left: Option<u64>,
    ) -> io::Result<()> {
        let limit = state.borrow().exchange.limits().max_body_size;
        let len = request.body_state().buffered().len() as u64;
        let total = left.map(|left| left.saturating_add(len));
        if total.is_some_and(|total| total > limit)
            || state.borrow().exchange.body_failure().is_some()
        {
            // The read is going to fail, and that must not wait.
            return Ok(());
        }
        let max = total.unwrap_or(limit.saturating_add(SMALL as u64));
        let buffer = request.body_state_mut().buffered_mut();
        self.reservation(state).grow(buffer, next_read(left), total, max).await
    }

    /// Takes over `memory`, which covers the body that the request has now.
    pub(super) fn replace(&mut self, memory: Reservation) {
        self.body = Some(memory);
    }

    /// Takes over `memory` beside what it holds.
    pub(super) fn add(&mut self, memory: Reservation) {
        match &mut self.body {
            Some(held) => held.merge(memory),
            None => self.body = Some(memory),
        }
    }

    fn reservation(&mut self, state: &SharedState) -> &mut Reservation {
        self.body.get_or_insert_with(|| Reservation::new(Some(state.borrow_mut().account())))
    }

    /// The handler is done, and the client may take its time to read the response. That may be a
    /// copy of a large body, so it is counted in the body's place.
    #[inline]
    pub(super) fn before_response(&mut self, request: &mut Request, response: &Response) {
        let Some(reservation) = &mut self.body else { return };
        let config = self.worker.config();
        if !config.hooks_need_request() {
            // This also lets go of a body that a reader has shared.
            request.release_over(config.max_pooled_buffer_size);
        }
        let shared = request.try_body().filter(|_| !request.body_state().is_buffer());
        let bytes = shared.map_or(0, <[u8]>::len) + request.large_capacity();
        reservation.set((bytes + response.body_state().large_capacity()) as u64);
    }

    /// What covers `response`, for a detached function that takes that along without the request.
    pub(super) fn detach(&mut self, response: &Response) -> Option<Box<Reservation>> {
        let len = response.try_body().map(<[u8]>::len).filter(|&len| len > SMALL)?;
        let mut reservation = self.body.take()?;
        reservation.set(len as u64);
        Some(Box::new(reservation))
    }
}

/// The room that one read needs, of a body that has `left` bytes to come if that is known.
fn next_read(left: Option<u64>) -> usize {
    left.map_or(SMALL, |left| left.min(SMALL as u64) as usize)
}

/// Between requests.
impl ContextMemory {
    /// Whether [`Self::release`] has nothing to do after a response that took no filter.
    #[inline(always)]
    pub(super) fn is_small(&self, request: &Request, response: &Response) -> bool {
        self.body.is_none() && request.is_small() && response.body_state().is_small()
    }

    /// Gives back what the request held. Its large buffers are kept only while the worker has room
    /// for them, since the next to borrow the context may be a small request that stalls for ever.
    pub(super) fn release(
        &mut self,
        state: &SharedState,
        request: &mut Request,
        response: &mut Response,
    ) {
        let state = &mut *state.borrow_mut();
        for max in [self.worker.config().max_pooled_buffer_size, SMALL] {
            request.release_over(max);
            response.release_over(max);
            state.release_over(max);
            let large = request.large_capacity()
                + response.body_state().large_capacity()
                + state.large_capacity();
            if self.kept.keep(large) {
                break;
            }
        }
        self.body = None;
    }
}
