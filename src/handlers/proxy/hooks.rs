//! The proxy's hooks, as types, so that calling one allocates nothing.

use crate::{RequestCtx, Result};

/// What a hook of a [`ReverseProxy`](super::ReverseProxy) has decided. An error answers as a
/// handler's does.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Verdict {
    /// The message goes on, as the hook has left it.
    Pass,
    /// The message is dropped, and the visitor gets the response in the context.
    Answered,
}

/// Stands for a hook that has not been set.
#[non_exhaustive]
#[derive(Clone, Copy, Debug)]
pub struct NoHook;

/// Two hooks. The second runs only if the first has let the message pass.
#[derive(Clone, Copy, Debug)]
pub struct Chain<A, B>(pub(super) A, pub(super) B);

/// An `async fn(&mut RequestCtx, &mut M) -> Result<Verdict>`, [`NoHook`] or a [`Chain`] of them. It cannot be
/// implemented outside this crate.
pub trait Hook<M>: Call<M> {}

impl<M, H: Call<M>> Hook<M> for H {}

pub trait Call<M>: 'static {
    fn call(&self, ctx: &mut RequestCtx, message: &mut M) -> impl Future<Output = Result<Verdict>>;
}

impl<M> Call<M> for NoHook {
    #[inline]
    fn call(&self, _: &mut RequestCtx, _: &mut M) -> impl Future<Output = Result<Verdict>> {
        std::future::ready(Ok(Verdict::Pass))
    }
}

impl<M, A: Call<M>, B: Call<M>> Call<M> for Chain<A, B> {
    async fn call(&self, ctx: &mut RequestCtx, message: &mut M) -> Result<Verdict> {
        match self.0.call(ctx, message).await? {
            Verdict::Pass => self.1.call(ctx, message).await,
            Verdict::Answered => Ok(Verdict::Answered),
        }
    }
}

impl<M, F> Call<M> for F
where
    F: AsyncFn(&mut RequestCtx, &mut M) -> Result<Verdict> + 'static,
{
    async fn call(&self, ctx: &mut RequestCtx, message: &mut M) -> Result<Verdict> {
        self(ctx, message).await
    }
}
