//! Shedding load: the cap on requests under way.

use std::sync::Arc;

use http::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::ctx::RequestCtx;
use crate::server::core::error::Error;
use crate::transport::{deadline_after, timeout_at};

/// Waits for one of `places`, in order of arrival. Nothing of the body is read meanwhile.
pub(super) async fn admit(
    ctx: &mut RequestCtx,
    places: Arc<Semaphore>,
) -> Result<OwnedSemaphorePermit, Error> {
    let timeout = ctx.worker().config().queue_timeout;
    let place = match Arc::clone(&places).try_acquire_owned() {
        Ok(place) => Some(place),
        Err(_) if timeout.is_zero() => None,
        Err(_) => {
            let deadline = deadline_after(Instant::now(), timeout);
            timeout_at(deadline, places.acquire_owned()).await.and_then(Result::ok)
        }
    };
    place.ok_or_else(|| {
        let (state, _, response) = ctx.split();
        let state = state.borrow();
        state.worker().counters().shed.add(1);
        state.worker().config().set_retry_after(response);
        Error::refusal(StatusCode::SERVICE_UNAVAILABLE, "the server is busy; try again later")
    })
}
