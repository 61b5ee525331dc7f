//! The three ways to send a response: whole, as a stream, and ahead of a hijack.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use super::filter_stack::Stage;
use super::state::{FILTER_SLICE, Handle, SharedState};
use super::writer::BodyWriter;
use crate::message::send_body;
use crate::server::protocol::interface::Delivery;
use crate::wire::misuse;
use crate::{Response, Upgraded, large_buffers};

/// Sends whatever has not been sent of `response`, up to its end.
pub(super) async fn rest(
    state: &SharedState,
    response: &mut Response,
    delivery: Delivery,
) -> io::Result<()> {
    if !state.borrow().exchange.response_has_begun() {
        let len = apply_filters(state, response).await?;
        state.borrow_mut().queue_head(response, len, delivery)?;
        if state.borrow().exchange.is_in_body() {
            send_body(response.body_state_mut(), &mut BodyWriter::new(Handle::new(state))).await?;
        }
    }
    poll_fn(|cx| Poll::Ready(state.borrow_mut().finish(cx, response.trailers()))).await
}

/// Sends the head of `response` and whatever body it has so far, and returns the writer for more.
pub(super) async fn open_stream(
    state: &SharedState,
    response: &mut Response,
) -> io::Result<BodyWriter> {
    queue_stream_head(state, response)?;
    let opening = Opening::new(state);
    let mut writer = BodyWriter::new(Handle::new(state));
    if state.borrow().exchange.is_in_body() {
        match response.try_body() {
            Some(start) => writer.write_all(start).await?,
            // Boxed, since a waiting event stream should not carry room for this.
            None => Box::pin(send_body(response.body_state_mut(), &mut writer)).await?,
        }
    }
    opening.succeed();
    response.body_state_mut().clear();
    Ok(writer)
}

/// Aborts a stream unless it has been opened. A handler may pass over that failure or stop waiting, and the
/// part of the body that was sent must not get a clean end then.
pub(super) struct Opening(Option<SharedState>);

impl Opening {
    pub(super) fn new(state: &SharedState) -> Self {
        Self(Some(state.clone()))
    }

    pub(super) fn succeed(mut self) {
        self.0 = None;
    }
}

impl Drop for Opening {
    fn drop(&mut self) {
        if let Some(Ok(mut state)) = self.0.as_ref().map(|state| state.try_borrow_mut())
            && state.exchange.is_in_body()
        {
            state.exchange.abort();
        }
    }
}

/// Sends `response` if there is one, and takes the connection.
pub(super) async fn hijack(
    state: &SharedState,
    response: Option<&mut Response>,
) -> io::Result<Upgraded> {
    before_upgrade(state, response).await?;
    state.borrow_mut().exchange.upgrade(|connection| connection.hijack())
}

/// Sends `response` if there is one, and all other output, as the last of HTTP on the connection.
pub(super) async fn before_upgrade(
    state: &SharedState,
    response: Option<&mut Response>,
) -> io::Result<()> {
    state.borrow().exchange.check_unsent()?;
    // If this fails, what the client sends next may be meant for the other protocol.
    state.borrow_mut().exchange.own_connection()?.close_after_response();
    if let Some(response) = response {
        Box::pin(rest(state, response, Delivery::BeforeUpgrade)).await?;
    }
    poll_fn(|cx| state.borrow_mut().exchange.poll_flush(cx)).await
}

/// Whether `response` can answer a request without a hijack.
pub(super) fn check_final(response: &Response) -> io::Result<()> {
    response.check_fields().map_err(misuse)?;
    response.body_state().check_not_misread().map_err(misuse)?;
    if response.status().is_informational() {
        return Err(misuse("a 1xx status is no final answer; for 101, call `ctx.hijack()`"));
    }
    Ok(())
}

fn queue_stream_head(state: &SharedState, response: &mut Response) -> io::Result<()> {
    let state = &mut *state.borrow_mut();
    state.exchange.check_unsent()?;
    check_final(response)?;
    if response.status().is_success() {
        // There is no sending this after the head, and the handler may be about to read.
        state.exchange.queue_continue()?;
    }
    let declared = response.headers().declared_length().map_err(misuse)?;
    if let Some(filters) = state.filters() {
        filters.head(response, declared);
    }
    state.queue_head(response, None, Delivery::Streamed)
}

/// Shows the filters the head, and returns the length that the body will have if that is known.
/// A body in memory is filtered here, so that it keeps a `Content-Length`.
async fn apply_filters(state: &SharedState, response: &mut Response) -> io::Result<Option<u64>> {
    let len = response.body_len();
    {
        let state = &mut *state.borrow_mut();
        let is_omitted = state.exchange.answers_head() && len == Some(0);
        let Some(filters) = state.filters() else { return Ok(len) };
        filters.head(response, len.filter(|_| !is_omitted).or(response.content_length()));
        match response.try_body() {
            _ if filters.is_empty() => return Ok(len),
            Some(body) if !filters.takes_at_once(body.len()) => {}
            Some(body) if !is_omitted => {
                let filtered = filters.run(body, Stage::Finish)?;
                *filtered = response.body_state_mut().replace(std::mem::take(filtered));
                filters.clear();
                return Ok(response.body_len());
            }
            _ => return Ok(None),
        }
    }
    let filtered = Box::pin(filter_in_turns(state, response.body())).await?;
    large_buffers::give(response.body_state_mut().replace(filtered));
    Ok(response.body_len())
}

async fn filter_in_turns(state: &SharedState, body: &[u8]) -> io::Result<Vec<u8>> {
    let mut filtered = Vec::new();
    let slices = body.chunks(FILTER_SLICE).map(|slice| (slice, Stage::Chunk));
    for (slice, stage) in slices.chain([(&[][..], Stage::Finish)]) {
        if state.borrow().worker().clock().should_yield() {
            tokio::task::yield_now().await;
        }
        let state = &mut *state.borrow_mut();
        state.exchange.check_connection()?;
        let Some(filters) = state.filters() else { break };
        large_buffers::append(&mut filtered, filters.run(slice, stage)?);
        if stage == Stage::Finish {
            filters.clear();
        }
    }
    Ok(filtered)
}
