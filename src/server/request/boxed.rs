//! [`BoxHandler`]: a handler whose type is erased, at no allocation per request.

use std::fmt;

use super::ctx::RequestCtx;
use super::handler::{Erased, Handler, run_erased};
use crate::server::core::error::Result;

/// Any handler, behind one type. It is what a router keeps, and lets a program choose between
/// handlers at run time.
///
/// ```
/// use zerohttp::{RequestCtx, Server, server::BoxHandler};
///
/// async fn open(ctx: &mut RequestCtx) {}
/// async fn closed(ctx: &mut RequestCtx) {}
///
/// let in_maintenance = std::env::var_os("MAINTENANCE").is_some();
/// let handler: BoxHandler =
///     if in_maintenance { BoxHandler::new(closed) } else { BoxHandler::new(open) };
/// let server = Server::new(handler);
/// ```
///
/// The handler's future is built in storage that the request's context keeps for reuse.
pub struct BoxHandler<T: Threading = AnyThread>(Box<T::Erased>);

impl<T: Threading> BoxHandler<T> {
    /// Boxes `handler`.
    pub fn new<H: Handler>(handler: H) -> Self
    where
        T: Holds<H>,
    {
        Self(T::erase(handler))
    }
}

impl<T: Threading> Handler for BoxHandler<T> {
    #[inline]
    fn handle(&self, ctx: &mut RequestCtx) -> impl Future<Output = Result> {
        run_erased(&*self.0, ctx)
    }
}

impl<T: Threading> fmt::Debug for BoxHandler<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BoxHandler").finish_non_exhaustive()
    }
}

/// Marks a [`BoxHandler`] or a router that workers can share. Its handlers are `Send + Sync`,
/// though their futures need not be.
#[derive(Debug)]
pub enum AnyThread {}

/// Marks a [`BoxHandler`] or a router that stays on one thread, as with
/// [`Server::per_worker`](crate::server::Server::per_worker). Its handlers may hold `Rc` and `RefCell`.
#[derive(Debug)]
pub enum OneThread {}

/// [`AnyThread`] or [`OneThread`].
pub trait Threading: 'static {
    #[doc(hidden)]
    type Erased: Erased + ?Sized;
}

impl Threading for AnyThread {
    type Erased = dyn Erased + Send + Sync;
}

impl Threading for OneThread {
    type Erased = dyn Erased;
}

/// Says which handlers a [`Threading`] admits: those that are `Send + Sync` for [`AnyThread`],
/// and all for [`OneThread`].
pub trait Holds<H>: Threading {
    #[doc(hidden)]
    fn erase(handler: H) -> Box<Self::Erased>
    where
        H: Handler;
}

impl<H: Send + Sync> Holds<H> for AnyThread {
    fn erase(handler: H) -> Box<Self::Erased>
    where
        H: Handler,
    {
        Box::new(handler)
    }
}

impl<H> Holds<H> for OneThread {
    fn erase(handler: H) -> Box<Self::Erased>
    where
        H: Handler,
    {
        Box::new(handler)
    }
}
