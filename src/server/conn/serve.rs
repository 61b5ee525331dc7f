//! The loop itself: head, handler, response, and again.

use std::any::Any;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;

use http::StatusCode;

use super::conclude::{self, Ending};
use super::connection::Step;
use super::detached;
use super::heads::{Arrival, Heads};
use crate::server::{Error, Handler, RequestCtx};

/// How many requests a connection answers in a row before its neighbours get a turn.
const BATCH: u32 = 128;

/// An engine's future. It reports each connection's next step and then waits for another one.
pub(super) async fn run<H: Handler>(handler: Arc<H>, mut ctx: RequestCtx) {
    let mut heads = Heads::default();
    loop {
        ctx.follow_link();
        let step = serve(&*handler, &mut ctx, &mut heads).await;
        ctx.release();
        ctx.exchange.borrow_mut().step = Some(step);
        // The next poll comes from whichever connection borrows the engine. Nothing has to wake it.
        let mut returned = false;
        poll_fn(|_| {
            if std::mem::replace(&mut returned, true) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}

#[inline]
async fn serve(handler: &impl Handler, ctx: &mut RequestCtx, heads: &mut Heads) -> Step {
    let mut batch = 0;
    loop {
        let next =
            poll_fn(|cx| heads.poll_next(cx, &mut ctx.exchange.borrow_mut(), &mut ctx.request));
        let unfinished = match next.await {
            Arrival::Request => {
                let outcome = {
                    let handling = pin!(handler.handle(ctx));
                    contain(handling).await
                };
                match outcome {
                    Ok(Ok(())) if ctx.job.is_none() && conclude::at_once(ctx) => None,
                    outcome => Some(outcome.into()),
                }
            }
            Arrival::Refused(error) => Some(Ending::Refused(error.into())),
            Arrival::Nothing => return Step::Rest,
            Arrival::Closed => return Step::Close,
        };
        if let Some(ending) = unfinished {
            let step = match ctx.job.take().filter(|_| matches!(ending, Ending::Returned)) {
                Some(job) => Step::Detach(detached::start(ctx, job)),
                None => {
                    conclude::fully(&ctx.exchange, &ctx.request, &mut ctx.response, ending).await
                }
            };
            if !matches!(step, Step::Rest) {
                ctx.clear();
                return step;
            }
        }
        ctx.clear();

        batch += 1;
        if batch == BATCH {
            batch = 0;
            tokio::task::yield_now().await;
        }
    }
}

/// Runs `future`, and turns a panic in it into an error.
#[inline]
pub(crate) fn contain<F: Future>(
    mut future: Pin<&mut F>,
) -> impl Future<Output = Result<F::Output, Error>> + Unpin {
    poll_fn(move |cx| match catch_unwind(AssertUnwindSafe(|| future.as_mut().poll(cx))) {
        Ok(output) => output.map(Ok),
        Err(payload) => Poll::Ready(Err(panic_error(&*payload))),
    })
}

#[cold]
fn panic_error(payload: &(dyn Any + Send)) -> Error {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or(payload.downcast_ref().copied()).unwrap_or("no message");
    Error::new(StatusCode::INTERNAL_SERVER_ERROR, format!("panicked: {text}"))
}
