//! Calling a handler whose type is not known, at no allocation per request.

use super::slot::{Running, Slot};
use super::{Handler, RequestCtx, Result};

/// [`Handler`] in a form that can be a trait object.
pub trait Erased: 'static {
    fn start<'a>(&'a self, ctx: &'a mut RequestCtx, slot: &'a mut Slot) -> Running<'a>;
}

impl<H: Handler> Erased for H {
    fn start<'a>(&'a self, ctx: &'a mut RequestCtx, slot: &'a mut Slot) -> Running<'a> {
        slot.fill(|| self.handle(ctx))
    }
}

/// Runs `handler`, with its future in one of the context's slots.
#[inline]
pub(super) async fn run(handler: &(impl Erased + ?Sized), ctx: &mut RequestCtx) -> Result {
    // A stack, so that handlers inside each other get the same slots each time.
    let mut slot = ctx.slots.pop().unwrap_or_default();
    let result = handler.start(ctx, &mut slot).await;
    ctx.slots.push(slot);
    result
}
