//! [`BoxHandler`] and [`BoxLayer`], whose types are erased at no allocation per request.

use std::fmt;
use std::sync::Arc;

use super::ctx::RequestCtx;
use super::erased_future::{ErasedFuture, FutureStorage};
use super::handler::{Erased, Handler, Layer, Next, run_erased};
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
        // A router has just matched, and its pattern says more than the path, and gives less away.
        if let Some(route) = ctx.request.route().filter(|route| !route.is_empty()) {
            ctx.worker().label().set(route.as_bytes());
        }
        run_erased(&*self.0, ctx)
    }
}

impl<T: Threading> fmt::Debug for BoxHandler<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BoxHandler").finish_non_exhaustive()
    }
}

/// Any layer, behind one type. Clones share it. It is what a router keeps, and a slice of them is a layer too.
///
/// ```
/// use zerohttp::handlers::{Compress, Router, Traced};
/// use zerohttp::server::BoxLayer;
///
/// let mut layers: Vec<BoxLayer> = vec![BoxLayer::new(Traced::layer())];
/// if std::env::var_os("COMPRESS").is_some() {
///     layers.push(BoxLayer::new(Compress::layer()));
/// }
/// let router = layers.into_iter().fold(Router::new(), Router::layer);
/// ```
pub struct BoxLayer<T: Threading = AnyThread>(Arc<T::ErasedLayer>);

impl<T: Threading> BoxLayer<T> {
    /// Boxes `layer`.
    pub fn new<L: Layer>(layer: L) -> Self
    where
        T: Holds<L>,
    {
        Self(T::erase_layer(layer))
    }
}

impl<T: Threading> Layer for BoxLayer<T> {
    async fn handle(&self, ctx: &mut RequestCtx, next: Next<'_>) -> Result {
        let storage = ctx.storage().pop().unwrap_or_default();
        let mut future = self.0.start(ctx, next, storage);
        let result = (&mut future).await;
        let storage = future.into_storage();
        ctx.storage().push(storage);
        result
    }
}

impl<T: Threading> Clone for BoxLayer<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T: Threading> fmt::Debug for BoxLayer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BoxLayer").finish_non_exhaustive()
    }
}

/// [`Layer`] in a form that can be a trait object.
pub trait ErasedLayer {
    fn start<'a>(
        &'a self,
        ctx: &'a mut RequestCtx,
        next: Next<'a>,
        storage: FutureStorage,
    ) -> ErasedFuture<'a>;
}

impl<L: Layer> ErasedLayer for L {
    fn start<'a>(
        &'a self,
        ctx: &'a mut RequestCtx,
        next: Next<'a>,
        storage: FutureStorage,
    ) -> ErasedFuture<'a> {
        ErasedFuture::new(storage, || self.handle(ctx, next))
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
    #[doc(hidden)]
    type ErasedLayer: ErasedLayer + ?Sized;
}

impl Threading for AnyThread {
    type Erased = dyn Erased + Send + Sync;
    type ErasedLayer = dyn ErasedLayer + Send + Sync;
}

impl Threading for OneThread {
    type Erased = dyn Erased;
    type ErasedLayer = dyn ErasedLayer;
}

/// Says which handlers and layers a [`Threading`] admits: those that are `Send + Sync` for [`AnyThread`],
/// and all for [`OneThread`].
pub trait Holds<H>: Threading {
    #[doc(hidden)]
    fn erase(handler: H) -> Box<Self::Erased>
    where
        H: Handler;

    #[doc(hidden)]
    fn erase_layer(layer: H) -> Arc<Self::ErasedLayer>
    where
        H: Layer;
}

impl<H: Send + Sync> Holds<H> for AnyThread {
    fn erase(handler: H) -> Box<Self::Erased>
    where
        H: Handler,
    {
        Box::new(handler)
    }

    fn erase_layer(layer: H) -> Arc<Self::ErasedLayer>
    where
        H: Layer,
    {
        Arc::new(layer)
    }
}

impl<H> Holds<H> for OneThread {
    fn erase(handler: H) -> Box<Self::Erased>
    where
        H: Handler,
    {
        Box::new(handler)
    }

    fn erase_layer(layer: H) -> Arc<Self::ErasedLayer>
    where
        H: Layer,
    {
        Arc::new(layer)
    }
}
