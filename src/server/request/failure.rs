//! What a failed request's client is sent, and what the log is told.

use http::StatusCode;

use super::exchange::{Declined, Writing};
use super::send::check_final;
use super::state::RequestState;
use crate::server::core::error::{Error, JobDropped};
use crate::server::core::values::Values;
use crate::wire::misuse;
use crate::{ProtocolError, Request, Response, Trace};

/// The error that follows from what a handler has returned and left in `response`, if any does.
pub(super) fn of_result(
    state: &RequestState,
    result: Result<(), Error>,
    response: &Response,
) -> Option<Error> {
    match result {
        Ok(()) if state.exchange.response_has_begun() => None,
        Ok(()) => {
            let sendable = response.body_state().check().map_err(misuse);
            Some(check_final(response).and(sendable).err()?.into())
        }
        Err(error) if is_declined_write(state, &error) => None,
        // However the handler wrapped it, a body that could not be read is the client's fault.
        Err(error) => Some(match state.body_failure() {
            Some(fault) if error.status() == StatusCode::INTERNAL_SERVER_ERROR => fault,
            _ => error,
        }),
    }
}

/// Whether `error` only passes on that the response can have no body.
fn is_declined_write(state: &RequestState, error: &Error) -> bool {
    state.exchange.writing() == Writing::Bodiless && error.sources().any(|it| it.is::<Declined>())
}

/// Makes `response` the answer to `error`, unless that has been done.
#[cold]
pub(super) fn answer(
    state: &RequestState,
    error: &mut Error,
    request: &Request,
    response: &mut Response,
) {
    if error.mark_answered() && check_final(response).is_ok() {
        return;
    }
    let status = match error.status() {
        status if status.as_u16() < 300 => StatusCode::INTERNAL_SERVER_ERROR,
        status => status,
    };
    response.headers_mut().forget_refusal();
    response.body_state_mut().reset();
    // Middleware may have failed just short of removing a secret from a relayed response.
    response.headers_mut().keep_only_programs();
    if error.is_public() {
        response.error(status, &error)
    } else {
        response.error(status, phrase(status))
    };
    let config = state.worker().config();
    let found_no_room =
        state.was_refused_memory() || error.downcast_ref() == Some(&JobDropped::QueueTimeout);
    if status == StatusCode::SERVICE_UNAVAILABLE && found_no_room {
        config.set_retry_after(response);
    }
    if error.is_unclassified() && config.error_types.iter().any(|answer| answer(error, response)) {
        error.set_status(response.status());
    } else if let Some(mapper) = state.error_mapper() {
        mapper(error, request, response);
    } else if let Some(mapper) = &config.error_mapper {
        mapper(error, request, response);
    }
    // Whoever has changed only the status has left the text of the old one.
    let text = response.try_body().and_then(|body| body.strip_suffix(b"\n"));
    if response.status() != status && text == Some(phrase(status).as_bytes()) {
        let text = phrase(response.status());
        response.set_body(text).append_body("\n");
    }
    if check_final(response).is_err() {
        response.reset();
        response.set_status(status);
    }
}

fn phrase(status: StatusCode) -> &'static str {
    status.canonical_reason().unwrap_or("Error")
}

/// `status` is what the client is sent for `error`.
#[cold]
pub(super) fn log(
    state: &RequestState,
    error: &Error,
    status: StatusCode,
    request: &Request,
    values: &Values,
) {
    let _entered = values.get::<Trace>().map(|trace| trace.span().enter());
    let connection = state.exchange.connection().id();
    let status = status.as_u16();
    // `?` escapes the control characters that a decoded path or a cause may hold.
    let method = request.method();
    let path = request.path();
    let cause = error.with_sources();
    let fault = state.body_failure();
    let is_too_large = matches!(
        fault.as_ref().and_then(Error::downcast_ref),
        Some(ProtocolError::BodyTooLarge { .. })
    );
    let note = is_too_large.then_some(
        "if middleware has read the body, a route's `BodyLimit` came too late: call \
         `ctx.set_max_body_size` there first",
    );
    // A mapper that answers a panic with 200 has not made it harmless.
    let is_failure = status >= 500 || (status < 300 && error.status().is_server_error());
    if is_failure && !error.is_refusal() && state.exchange.check_connection().is_ok() {
        tracing::error!(connection, %method, ?path, status, ?cause, "request failed");
    } else {
        tracing::debug!(connection, %method, ?path, status, ?cause, note, "request not served");
    }
}
