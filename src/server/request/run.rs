//! Running one request, from its head to its completion.

use std::pin::pin;
use std::sync::Arc;

use http::StatusCode;
use tokio::time::Instant;

use super::ctx::RequestCtx;
use super::finish::{self, Ending};
use super::handler::Handler;
use crate::permits::{Permit, Permits};
use crate::server::core::error::Error;
use crate::server::core::panics::catch_async;
use crate::transport::{deadline_after, timeout_at};
use crate::wire::{ProtocolError, misuse};

/// Has `handler` answer the request in `ctx`. Unless that is then [detached](RequestCtx::is_detached), it is
/// complete.
///
/// Each protocol's loop has this inlined. On an `async fn`, the attribute would not reach the body.
#[allow(clippy::manual_async_fn)]
#[inline(always)]
pub(crate) fn handle(handler: &impl Handler, ctx: &mut RequestCtx) -> impl Future<Output = ()> {
    #[inline(always)]
    async move {
        ctx.worker().label().set(ctx.request.target());
        if ctx.worker().config().on_complete.is_some() {
            ctx.state().borrow_mut().record_mut().remember(&ctx.request);
        }
        let mut place = match ctx.worker().server().places().map(Arc::clone) {
            None => None,
            Some(places) => match admit(ctx, places).await {
                Ok(place) => Some(place),
                Err(busy) => return end(ctx, Ending::Failed(busy)).await,
            },
        };
        // In a block, so that a panic is caught even if it comes before the handler has a future.
        let outcome = catch_async(pin!(async { handler.handle(ctx).await })).await;
        if matches!(outcome, Ok(Ok(()))) && ctx.has_only_response() {
            let (state, request, response) = ctx.split_for_finish();
            if finish::fast(state, request, response) {
                return ctx.clear();
            }
        }
        let mut ending = match (outcome, ctx.check_not_misread()) {
            (Ok(Ok(())), Err(cause)) => Ending::Failed(misuse(cause).into()),
            (outcome, _) => outcome.into(),
        };
        if matches!(ending, Ending::Returned) {
            ctx.warn_of_late_edits();
            if ctx.source_slot().is_filled() && !ctx.is_detached() {
                // Like a detached response, a body of no declared length may go on for hours.
                place.take_if(|_| ctx.response.body_len().is_none());
                ending = catch_async(pin!(ctx.send_source())).await.into();
            }
        }
        end(ctx, ending).await
    }
}

/// Answers a request whose head is not acceptable.
pub(crate) async fn refuse(ctx: &mut RequestCtx, error: ProtocolError) {
    end(ctx, Ending::Refused(error.into())).await
}

async fn end(ctx: &mut RequestCtx, ending: Ending) {
    if ctx.is_detached() && matches!(ending, Ending::Returned) {
        return;
    }
    ctx.drop_sequels();
    ctx.before_response();
    let (state, request, response) = ctx.split_for_finish();
    finish::slow(state, request, response, ending).await;
    ctx.clear_fully();
}

/// Waits for one of the `places` under the cap on requests, in order of arrival. Nothing of the body is read meanwhile.
async fn admit(ctx: &mut RequestCtx, places: Arc<Permits>) -> Result<Permit, Error> {
    let timeout = ctx.worker().config().queue_timeout;
    let place = match Permit::try_acquire(&places, 1) {
        None if !timeout.is_zero() => {
            timeout_at(deadline_after(Instant::now(), timeout), Permit::acquire(places, 1)).await
        }
        place => place,
    };
    place.ok_or_else(|| {
        let (state, _, response) = ctx.split();
        let state = state.borrow();
        state.worker().counters().shed.add(1);
        state.worker().config().set_retry_after(response);
        Error::refusal(StatusCode::SERVICE_UNAVAILABLE, "the server is busy; try again later")
    })
}
