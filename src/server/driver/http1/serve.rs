//! The loop of an HTTP/1 connection: a head, the handler, the response, and again.

use std::future::poll_fn;

use super::close_or_keep::{Fate, close_or_keep};
use super::detached::DetachedResponse;
use super::head_reader::{HeadReader, NextHead};
use crate::server::driver::released::Released;
use crate::server::request::ctx::RequestCtx;
use crate::server::request::handler::Handler;
use crate::server::request::run::{self, Handled};

/// How many requests a connection answers in a row, however quick they are, before it yields.
const MAX_REQUESTS_IN_A_ROW: u32 = 128;

/// Answers requests until the connection has no more for now.
///
/// Responses are only queued here. They leave together when the input has run out: `poll_next`
/// flushes before it reads, unless the driver has offered to write them with its batch.
#[inline]
pub(crate) async fn serve(
    handler: &impl Handler,
    ctx: &mut RequestCtx,
    heads: &mut HeadReader,
) -> Released {
    let mut in_a_row = 0;
    loop {
        let (state, request, _) = ctx.split();
        let buffered = heads.next_buffered(&mut state.borrow_mut(), request);
        let next = match buffered {
            Some(next) => next,
            None => poll_fn(|cx| heads.poll_next(cx, &mut state.borrow_mut(), request)).await,
        };
        let handled = match next {
            NextHead::Request => run::handle(handler, ctx).await,
            NextHead::Refused => run::refuse(ctx, heads.refusal()).await,
            NextHead::Idle => return Released::Done(Fate::Keep),
            NextHead::Closed => return Released::Done(Fate::Close),
            #[cfg(feature = "http2")]
            NextHead::Http2Preface => return Released::Http2Preface,
        };
        match handled {
            Handled::AtOnce => {}
            Handled::Finished => match close_or_keep(ctx.state()).await {
                Fate::Keep => {}
                fate => return Released::Done(fate),
            },
            Handled::Detached => {
                let (state, future) = ctx.start_detached();
                return Released::Detached(DetachedResponse::new(state, future));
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
