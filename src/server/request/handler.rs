//! [`Handler`], and [`Layer`], which is middleware around one.

use std::fmt;
use std::sync::Arc;

use super::ctx::RequestCtx;
use super::erased_future::{ErasedFuture, FutureStorage};
use crate::server::core::error::{Outcome, Result};
use crate::wire::misuse;

/// Something that answers requests.
///
/// Any `async fn(&mut RequestCtx)` or async closure that returns `()` or a `Result` is a handler,
/// and is called with the request's whole body in memory. Its future need not be `Send`. A closure
/// that uses `?` states both types: `async |ctx: &mut RequestCtx| -> Result { .. }`.
///
/// A type that implements this trait is called as soon as the head has arrived. It passes the
/// request on to an inner handler, or [reads the body](RequestCtx::read_body) itself.
///
/// ```
/// use zerohttp::{Handler, RequestCtx, Result};
///
/// struct Greeter(String);
///
/// impl Handler for Greeter {
///     async fn handle(&self, ctx: &mut RequestCtx) -> Result {
///         ctx.response.set_body(&self.0);
///         Ok(())
///     }
/// }
/// ```
///
/// An `Arc` of a handler is one too, so that several routes or servers can share it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a zerohttp handler",
    label = "expected `async fn(ctx: &mut RequestCtx)` that returns `()` or `Result<(), E>`",
    note = "`E` has to convert to `Box<dyn Error + Send + Sync>`, which `Box<dyn Error>` does not",
    note = "write a closure as `async |ctx: &mut RequestCtx| {{ .. }}`, with the argument's type",
    note = "a function that makes a handler returns `impl Handler`, not `impl AsyncFn`",
    note = "a handler answers by writing to `ctx.response`, not by returning a value; end a setter's call with `;`"
)]
pub trait Handler: 'static {
    /// Answers the request in `ctx`.
    fn handle(&self, ctx: &mut RequestCtx) -> impl Future<Output = Result>;

    /// Wraps this handler in `middleware`, which runs on the head alone, before any of the body
    /// is read. The last one added is the outermost. This is [`Layer::wrap`] for a closure, whose
    /// arguments then need no types.
    ///
    /// ```
    /// use zerohttp::{Error, Handler, RequestCtx, Result, StatusCode, streaming};
    ///
    /// async fn upload(ctx: &mut RequestCtx) -> Result {
    ///     let len = tokio::io::copy_buf(&mut ctx.body_reader(), &mut tokio::io::sink()).await?;
    ///     write!(ctx.response, "{len} bytes");
    ///     Ok(())
    /// }
    ///
    /// let guarded = streaming(upload).around(async |ctx, next| {
    ///     if ctx.request.header("x-token") != Some("open sesame") {
    ///         return Err(Error::from_status(StatusCode::FORBIDDEN)); // The upload stays unread.
    ///     }
    ///     ctx.set_max_body_size(1 << 30);
    ///     next.run(ctx).await
    /// });
    /// ```
    fn around<M>(self, middleware: M) -> Around<M, Self>
    where
        Self: Sized,
        M: AsyncFn(&mut RequestCtx, Next<'_>) -> Result + 'static,
    {
        middleware.wrap(self)
    }
}

#[diagnostic::do_not_recommend]
impl<F, R> Handler for F
where
    F: AsyncFn(&mut RequestCtx) -> R + for<'a> Function<'a> + 'static,
    R: Outcome,
{
    #[inline]
    async fn handle(&self, ctx: &mut RequestCtx) -> Result {
        if ctx.has_coded_input() {
            ctx.decode_input().await?;
        } else if ctx.has_unread_body() {
            ctx.read_body().await?;
        }
        self(ctx).await.into_result()
    }
}

/// Holds for every function and closure. The compiler allows that `Arc` may one day be an `AsyncFn`, but
/// knows that it is no `FnOnce`. Only this bound tells it that the two handlers here cannot overlap.
pub trait Function<'a> {}

impl<'a, F: FnOnce(&'a mut RequestCtx) -> T, T> Function<'a> for F {}

impl<H: Handler> Handler for Arc<H> {
    fn handle(&self, ctx: &mut RequestCtx) -> impl Future<Output = Result> {
        H::handle(self, ctx)
    }
}

/// Middleware: code that runs around a handler, on the head alone, before any of the body is read.
///
/// Any `async fn(&mut RequestCtx, Next<'_>) -> Result` is a layer, and so is an async closure that states those
/// types. [`State::layer`](crate::State::layer) makes one that shares a value. Add a layer to a router with
/// [`Router::layer`](crate::handlers::Router::layer), and to any other handler with [`wrap`](Self::wrap).
///
/// ```
/// use zerohttp::{Layer, Next, RequestCtx, Result, handlers::Router};
///
/// struct ServedBy(String);
///
/// impl Layer for ServedBy {
///     async fn handle(&self, ctx: &mut RequestCtx, next: Next<'_>) -> Result {
///         ctx.response.set_header("X-Served-By", &self.0);
///         next.run(ctx).await
///     }
/// }
///
/// let router = Router::new().layer(ServedBy("web-1".into()));
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a zerohttp layer",
    label = "expected `async fn(ctx: &mut RequestCtx, next: Next<'_>) -> Result`",
    note = "write a closure as `async |ctx: &mut RequestCtx, next: Next<'_>| {{ .. }}`, with both types",
    note = "make a ready-made one with its `layer` function, as in `Timeout::layer(limit)`"
)]
pub trait Layer: 'static {
    /// Answers the request in `ctx`, or has `next` answer it.
    fn handle(&self, ctx: &mut RequestCtx, next: Next<'_>) -> impl Future<Output = Result>;

    /// A handler that runs `handler` inside this layer.
    fn wrap<H: Handler>(self, handler: H) -> Around<Self, H>
    where
        Self: Sized,
    {
        Around { layer: self, inner: handler }
    }
}

#[diagnostic::do_not_recommend]
impl<F> Layer for F
where
    F: AsyncFn(&mut RequestCtx, Next<'_>) -> Result + 'static,
{
    async fn handle(&self, ctx: &mut RequestCtx, next: Next<'_>) -> Result {
        self(ctx, next).await
    }
}

/// Runs the layers in order, so that the first is the outermost.
impl<L: Layer> Layer for [L] {
    async fn handle(&self, ctx: &mut RequestCtx, next: Next<'_>) -> Result {
        match self {
            [] => next.run(ctx).await,
            [last] => last.handle(ctx, next).await,
            [first, layers @ ..] => first.handle(ctx, Next(&Inner { layers, last: next.0 })).await,
        }
    }
}

/// What lies inside one layer of a list.
struct Inner<'a, L> {
    layers: &'a [L],
    last: &'a dyn Erased,
}

impl<L: Layer> Erased for Inner<'_, L> {
    fn start<'a>(&'a self, ctx: &'a mut RequestCtx, storage: FutureStorage) -> ErasedFuture<'a> {
        ErasedFuture::new(storage, || self.layers.handle(ctx, Next(self.last)))
    }
}

/// A handler inside a layer. See [`Layer::wrap`] and [`Handler::around`].
#[derive(Clone)]
#[must_use = "this is a new handler, and the old one is unchanged"]
pub struct Around<L, H> {
    layer: L,
    inner: H,
}

impl<L: Layer, H: Handler> Handler for Around<L, H> {
    fn handle(&self, ctx: &mut RequestCtx) -> impl Future<Output = Result> {
        self.layer.handle(ctx, Next::new(&self.inner))
    }
}

/// What lies inside a [`Layer`]: further layers, and then the handler.
// The type is erased, at one indirect call. With it as a parameter, nine layers overflow the
// compiler's depth limit, and one fails to compile around a closure that holds a reference.
pub struct Next<'a>(&'a dyn Erased);

impl<'a> Next<'a> {
    /// Stands for `handler`, so that a router of your own can call [`Layer::handle`].
    pub fn new(handler: &'a impl Handler) -> Self {
        Self(handler)
    }

    /// Runs the inner handler. An error that it returns has not become a response yet.
    ///
    /// Nothing of the response has been sent when this returns, unless the handler has called
    /// [`ctx.stream`](RequestCtx::stream) or `ctx.hijack`. No ready-made handler does. Its body may still
    /// be on its way: see [`read_response_body`](RequestCtx::read_response_body).
    #[inline]
    pub async fn run(self, ctx: &mut RequestCtx) -> Result {
        // The middleware may have let the request pass only because it saw an empty body.
        ctx.request.body_state().check_not_misread().map_err(misuse)?;
        run_erased(self.0, ctx).await
    }

    /// Like [`run`](Self::run), and an error has become the response that will be sent for it, whose status
    /// can be read and whose fields can be edited. Pass the error on, so that it is logged.
    ///
    /// ```
    /// # use zerohttp::{Next, RequestCtx, Result};
    /// async fn audit(ctx: &mut RequestCtx, next: Next<'_>) -> Result {
    ///     let result = next.respond(ctx).await;
    ///     println!("{} got {}", ctx.remote_addr(), ctx.response.status());
    ///     result
    /// }
    /// ```
    ///
    /// A panic passes through middleware. A [completion hook](crate::Server::on_complete) sees those too.
    pub async fn respond(self, ctx: &mut RequestCtx) -> Result {
        let result = self.run(ctx).await;
        ctx.answer_failure(result)
    }
}

/// Makes a handler of `function` that is called before the body has been read, and pulls it from
/// [`RequestCtx::body_reader`]. The limit on the body's size still applies.
///
/// ```
/// use zerohttp::{RequestCtx, Result, streaming};
///
/// async fn echo(ctx: &mut RequestCtx) -> Result {
///     let mut body = ctx.body_reader();
///     let mut out = ctx.stream().await?;
///     while let Some(chunk) = body.chunk().await? {
///         out.write_all(chunk).await?;
///     }
///     Ok(())
/// }
///
/// let server = zerohttp::Server::new(streaming(echo));
/// ```
pub fn streaming<F, R>(function: F) -> Streaming<F>
where
    F: AsyncFn(&mut RequestCtx) -> R + 'static,
    R: Outcome,
{
    Streaming(function)
}

/// A handler that pulls the request's body itself. See [`streaming`].
#[derive(Clone)]
pub struct Streaming<F>(F);

impl<F, R> Handler for Streaming<F>
where
    F: AsyncFn(&mut RequestCtx) -> R + 'static,
    R: Outcome,
{
    #[inline]
    async fn handle(&self, ctx: &mut RequestCtx) -> Result {
        (self.0)(ctx).await.into_result()
    }
}

/// [`Handler`] in a form that can be a trait object, at no allocation per request.
pub trait Erased {
    fn start<'a>(&'a self, ctx: &'a mut RequestCtx, storage: FutureStorage) -> ErasedFuture<'a>;
}

impl<H: Handler> Erased for H {
    fn start<'a>(&'a self, ctx: &'a mut RequestCtx, storage: FutureStorage) -> ErasedFuture<'a> {
        ErasedFuture::new(storage, || self.handle(ctx))
    }
}

/// Runs `handler`, with its future in storage that the context keeps.
#[inline]
pub(crate) async fn run_erased(handler: &(impl Erased + ?Sized), ctx: &mut RequestCtx) -> Result {
    let storage = ctx.storage().pop().unwrap_or_default();
    let mut future = handler.start(ctx, storage);
    let result = (&mut future).await;
    let storage = future.into_storage();
    ctx.storage().push(storage);
    result
}

impl<L, H> fmt::Debug for Around<L, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Around").finish_non_exhaustive()
    }
}

impl fmt::Debug for Next<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next").finish_non_exhaustive()
    }
}

impl<F> fmt::Debug for Streaming<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Streaming").finish_non_exhaustive()
    }
}
