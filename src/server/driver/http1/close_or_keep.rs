//! What becomes of a connection when a request is over.

use std::future::poll_fn;
use std::io;
use std::task::{Poll, ready};

use crate::server::protocol::http1::connection::Remaining;
use crate::server::request::state::SharedState;
use crate::transport::poll_later;

#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum Fate {
    /// It waits for another request.
    Keep,
    Close,
    /// The write side has been shut, and the client may still be sending.
    Linger,
}

/// Reaches the end of the request's body if the connection is to go on, and closes it otherwise.
pub(super) async fn close_or_keep(state: &SharedState) -> Fate {
    let (remaining, timeout) = {
        let mut state = state.borrow_mut();
        (state.http1().remaining(), state.limits().write_timeout)
    };
    match remaining {
        Remaining::Nothing => return Fate::Close,
        Remaining::Keep if discard_body(state).await.is_ok() => return Fate::Keep,
        Remaining::Keep | Remaining::HalfClose => {}
        Remaining::Reset => {
            // Only a reset tells this client that its body is not whole.
            _ = poll_fn(|cx| state.borrow_mut().poll_flush(cx)).await;
            state.borrow_mut().disconnect();
            return Fate::Close;
        }
    }
    let shut = poll_fn(|cx| state.borrow_mut().http1().poll_shutdown(cx, timeout)).await;
    if shut.is_err() || state.borrow_mut().http1().client_is_done() {
        Fate::Close
    } else {
        Fate::Linger
    }
}

/// Discards what the handler left of the request's body (RFC 9112 §9.3).
async fn discard_body(state: &SharedState) -> io::Result<()> {
    let limits = *state.borrow().limits();
    let limits = state.borrow_mut().http1().limits_for_discarding(&limits);
    poll_fn(|cx| {
        let state = &mut *state.borrow_mut();
        while ready!(state.http1().poll_discard(cx, &limits))? > 0 {
            // No further request is going to be read.
            if state.worker().shutdown().has_begun() {
                return Poll::Ready(Err(io::ErrorKind::Interrupted.into()));
            }
            if state.worker().clock().should_yield() {
                return poll_later(cx);
            }
        }
        Poll::Ready(Ok(()))
    })
    .await
}
