//! From a handler's return to the end of its request: errors become responses, the response is
//! queued, and the log and the completion hook are told. The driver writes what is queued.

use std::pin::pin;
use std::task::{Context, Waker};

use http::StatusCode;

use super::failure;
use super::record::Leftovers;
use super::send;
use super::state::{RequestState, SharedState};
use crate::server::core::error::Error;
use crate::server::core::panics::catch_async;
use crate::server::core::values::Values;
use crate::server::protocol::interface::Delivery;
use crate::{Request, Response};

/// How the handler's part ended.
pub(super) enum Ending {
    Returned,
    Failed(Error),
    Panicked(Error),
    /// There was no handler, because the head was refused.
    Refused(Error),
    /// The client of a detached response went away.
    ClientLeft,
}

/// A handler's result, or its panic.
impl From<Result<Result<(), Error>, Error>> for Ending {
    #[inline]
    fn from(outcome: Result<Result<(), Error>, Error>) -> Self {
        match outcome {
            Ok(Ok(())) => Self::Returned,
            Ok(Err(error)) => Self::Failed(error),
            Err(panic) => Self::Panicked(panic),
        }
    }
}

/// The common case: a small response in memory, on a connection that goes on. It is queued
/// without waiting. If this returns false, nothing has happened.
#[inline(always)]
pub(super) fn fast(
    state: &SharedState,
    (request, values): (&Request, &Values),
    response: &Response,
) -> bool {
    let state = &mut *state.borrow_mut();
    let is_queued = state.try_queue_whole(response);
    if is_queued {
        state
            .complete(Leftovers { request: Some(request), response: Some(response), values }, None);
    }
    is_queued
}

/// Sends whatever of the response is left to send, and ends the request.
pub(super) async fn slow(
    state: &SharedState,
    (request, values): (&Request, &Values),
    response: &mut Response,
    ending: Ending,
) {
    let was_parsed = !matches!(ending, Ending::Refused(_));
    let answered = catch_async(pin!(answer(state, (request, values), response, ending))).await;
    let state = &mut *state.borrow_mut();
    // The error mapper has panicked, or an error's `Display`. Neither is asked again.
    let error = answered.unwrap_or_else(|panic| {
        state.worker().counters().count_panic();
        failure::log(state, &panic, panic.status(), request, values);
        state.exchange.abort();
        Some(panic)
    });
    let left =
        Leftovers { request: was_parsed.then_some(request), response: Some(response), values };
    state.complete(left, error.as_ref());
    state.worker().contain("an error's destructor", || drop(error));
}

/// Sends the response that follows from `ending`, and returns the first error on the way.
async fn answer(
    state: &SharedState,
    (request, values): (&Request, &Values),
    response: &mut Response,
    ending: Ending,
) -> Option<Error> {
    let error = apply_ending(&mut state.borrow_mut(), ending, (request, values), response);
    let log = |state: &RequestState, error: &Error| {
        failure::log(state, error, error.status(), request, values)
    };
    if !state.borrow().exchange.can_send() {
        let state = &mut *state.borrow_mut();
        let unreported =
            state.record_mut().take_failure().map(Error::from).filter(|_| error.is_none());
        return error.or(unreported.inspect(|failure| log(state, failure)));
    }
    let sent = catch_async(pin!(send::rest(state, response, Delivery::Whole))).await;
    let state = &mut *state.borrow_mut();
    let failure = match sent {
        Ok(Ok(())) => return error,
        Ok(Err(failure)) => failure.into(),
        Err(panic) => {
            state.worker().counters().count_panic();
            panic
        }
    };
    state.expire_handles();
    log(state, &failure);
    if !state.exchange.response_has_begun() && state.exchange.can_send() {
        // A filter failed, or left a head that cannot be sent. The last resort is a 500 that
        // nothing of the handler's has touched.
        response.reset();
        response.set_status(StatusCode::INTERNAL_SERVER_ERROR);
        state.exchange.close_after_response();
        if state.queue_head(response, Some(0), Delivery::Whole).is_ok() {
            _ = state.finish(&mut Context::from_waker(Waker::noop()), response.trailers());
        }
    }
    state.exchange.abort();
    error.or(Some(failure))
}

/// Turns `ending` into a response that can be sent, or aborts one that has begun.
fn apply_ending(
    state: &mut RequestState,
    ending: Ending,
    (request, values): (&Request, &Values),
    response: &mut Response,
) -> Option<Error> {
    let mut error = match ending {
        Ending::Returned => failure::of_result(state, Ok(()), response)?,
        Ending::Failed(error) => failure::of_result(state, Err(error), response)?,
        Ending::Refused(error) => error,
        Ending::Panicked(error) => {
            state.worker().counters().count_panic();
            state.expire_handles();
            state.exchange.close_after_response();
            error
        }
        Ending::ClientLeft => {
            state.exchange.disconnect();
            return None;
        }
    };
    let status = if state.exchange.response_has_begun() {
        error.status()
    } else {
        failure::answer(state, &mut error, request, response);
        response.status()
    };
    failure::log(state, &error, status, request, values);
    if state.exchange.response_has_begun() {
        state.exchange.abort();
    }
    Some(error)
}
