//! The life of one request on a stream, inside the future of its context.

use std::future::poll_fn;
use std::task::Poll;

use crate::server::request::ctx::RequestCtx;
use crate::server::request::detached::DetachedFuture;
use crate::server::request::handler::Handler;
use crate::server::request::run::{self, Handled};
use crate::server::request::state::SharedState;

/// A request that has left its context: its own state, and the future that completes it.
pub(crate) struct DetachedStream(pub(super) SharedState, pub(super) DetachedFuture);

/// Answers the request whose head has just been decoded, so the first poll has to come at once.
#[inline]
pub(crate) async fn serve(
    handler: &impl Handler,
    ctx: &mut RequestCtx,
) -> Option<Box<DetachedStream>> {
    let (state, request, _) = ctx.split();
    let received = state.borrow_mut().http2().map_or(Ok(()), |stream| stream.receive(request));
    let handled = match received {
        Ok(()) => {
            if ctx.has_unread_body() {
                after_frames_in_hand().await;
            }
            run::handle(handler, ctx).await
        }
        Err(error) => {
            request.reset();
            run::refuse(ctx, error).await
        }
    };
    matches!(handled, Handled::Detached).then(|| {
        let (state, future) = ctx.start_detached();
        Box::new(DetachedStream(state, future))
    })
}

/// Lets the connection go on through its input. A small body is usually there, and is then read
/// without a wait or a timer.
fn after_frames_in_hand() -> impl Future<Output = ()> {
    let mut has_waited = false;
    poll_fn(move |cx| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
}
