//! The loop of an HTTP/1 connection: a head, the handler, the response, and again.

use std::future::poll_fn;
use std::io;
use std::ops::ControlFlow;
use std::task::{Poll, ready};

use super::head_reader::HeadReader;
use crate::server::protocol::interface::{AfterRequest, Protocol};
use crate::server::request::ctx::RequestCtx;
use crate::server::request::handler::Handler;
use crate::server::request::run;
use crate::server::request::state::SharedState;
use crate::transport::poll_later;

/// How many requests a connection answers in a row, however quick they are, before it yields.
const MAX_REQUESTS_IN_A_ROW: u32 = 128;

/// Answers requests until the connection has no more for now, and says what follows the last.
///
/// Responses are only queued here. They leave together when the input has run out: `poll_next`
/// flushes before it reads, unless the driver has offered to write them with its batch.
#[inline]
pub(crate) async fn serve(
    handler: &impl Handler,
    ctx: &mut RequestCtx,
    heads: &mut HeadReader,
) -> AfterRequest {
    let mut in_a_row = 0;
    loop {
        let (state, request, _) = ctx.split();
        let buffered = heads.next_buffered(&mut state.borrow_mut(), request);
        let next = match buffered {
            Some(next) => next,
            None => poll_fn(|cx| heads.poll_next(cx, &mut state.borrow_mut(), request)).await,
        };
        if let ControlFlow::Break(after) = next {
            return after;
        }
        match heads.take_refusal() {
            None => run::handle(handler, ctx).await,
            Some(error) => run::refuse(ctx, error).await,
        }
        if ctx.is_detached() {
            return AfterRequest::Detached;
        }
        if !ctx.state().borrow_mut().http1().is_ready_for_next() {
            match close_or_keep(ctx.state()).await {
                AfterRequest::KeepAlive => {}
                after => return after,
            }
        }

        in_a_row += 1;
        if may_have_input(ctx)
            && (in_a_row >= MAX_REQUESTS_IN_A_ROW || ctx.worker().clock().should_yield())
        {
            in_a_row = 0;
            tokio::task::yield_now().await;
        }
    }
}

#[inline]
fn may_have_input(ctx: &RequestCtx) -> bool {
    let mut state = ctx.state().borrow_mut();
    let io = state.http1().buffered();
    io.has_input() || !io.stream.awaits_event()
}

/// Reaches the end of the request's body if the connection is to go on. Otherwise it sends the last
/// output and shuts the write side. It returns what is then left for the driver to do.
pub(super) async fn close_or_keep(state: &SharedState) -> AfterRequest {
    if state.borrow_mut().http1().check().is_err() {
        return AfterRequest::Close;
    }
    let after = state.borrow_mut().http1().after_request();
    match after {
        AfterRequest::KeepAlive if discard_body(state).await.is_ok() => return after,
        AfterRequest::Upgraded => return after,
        AfterRequest::Reset => {
            _ = poll_fn(|cx| state.borrow_mut().exchange.poll_flush(cx)).await;
            state.borrow_mut().exchange.disconnect();
            return AfterRequest::Close;
        }
        _ => {}
    }
    let timeout = state.borrow().exchange.limits().write_timeout;
    if poll_fn(|cx| state.borrow_mut().http1().poll_shutdown(cx, timeout)).await.is_err() {
        state.borrow_mut().exchange.disconnect();
        return AfterRequest::Close;
    }
    // Input shows that the client has not said all that it will, and a close would cause a reset.
    let has_input = state.borrow_mut().http1().buffered().has_input();
    if after == AfterRequest::Close && !has_input { after } else { AfterRequest::Linger }
}

/// Discards what the handler left of the request's body (RFC 9112 §9.3).
async fn discard_body(state: &SharedState) -> io::Result<()> {
    if let Some(error) = state.borrow().exchange.body_failure() {
        return Err(error.into());
    }
    let limits = *state.borrow().exchange.limits();
    let limit = state.borrow_mut().http1().max_drained_size().max(limits.max_body_size);
    poll_fn(|cx| {
        let state = &mut *state.borrow_mut();
        while !state.http1().is_ready_for_next() {
            ready!(state.http1().poll_discard(cx, limit, limits.read_timeout))?;
            // No further request is going to be read.
            if state.worker().shutdown().has_begun() || state.http1().check().is_err() {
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
