//! [`Router`]: choosing a handler by method and path.

mod pattern;
mod readings;
pub(super) mod rivals;
mod tree;

use std::borrow::Cow;
use std::cell::Cell;
use std::{fmt, io};

use self::pattern::{Pattern, Piece, below};
use self::tree::{Node, Route, Scope};
use super::util::invalid;
use crate::server::{AnyThread, BoxHandler, BoxLayer, Holds, OneThread, Threading};
use crate::{Error, Handler, Layer, Method, Next, Request, RequestCtx, Result, StatusCode};

/// Passes each request to the handler for its method and path.
///
/// ```
/// use zerohttp::{RequestCtx, Result, Server, handlers::Router};
///
/// async fn home(ctx: &mut RequestCtx) {
///     ctx.response.set_body("Welcome!");
/// }
///
/// async fn order(ctx: &mut RequestCtx) -> Result {
///     let id: u64 = ctx.parse_param("id")?;
///     write!(ctx.response, "order {id}");
///     Ok(())
/// }
///
/// let server = Server::new(Router::new().get("/", home).get("/orders/{id}", order));
/// ```
///
/// # Patterns
///
/// | Pattern | Matches | Does not match |
/// |---|---|---|
/// | `/orders` | `/orders` | `/orders/` |
/// | `/orders/{id}` | `/orders/7` | `/orders/`, `/orders/7/items` |
/// | `/img/{name}.png` | `/img/cat.png` | `/img/.png` |
/// | `/docs/{*page}` | `/docs/`, `/docs/a/b` | `/docs` |
///
/// Patterns are matched against the [decoded, dot-free path](crate::Uri::path), and values are
/// read with [`Request::param`] or [`RequestCtx::parse_param`]. The order of the routes does not
/// matter: from left to right, plain text beats a parameter with text around it, which beats a
/// bare parameter, which beats `{*name}`.
///
/// If the path has routes but none for the method, the router fails with 405 and sets `Allow`. If
/// it has none, the [fallback](Self::fallback) runs, or the router fails with 404. Both failures
/// reach middleware and [`Server::map_errors`](crate::Server::map_errors) like any other.
///
/// Middleware on a route or a prefix holds for other spellings of its paths too. If `/admin` is nested,
/// then `/admin%2Fusers` and `/admin;x/users` get 400 from a `{*name}`, a proxy or a tower service
/// beside it, any of which might take them for `/admin/users`. So does `/ADMIN/users` from a proxy.
///
/// Routing looks at the head alone, so the body is still unread when a [layer](Self::layer) runs.
///
/// # Panics
///
/// Adding a route panics if its pattern is malformed, or if it conflicts with an earlier one. The
/// message names both. For patterns from a file, [`try_route`](Self::try_route), [`try_any`](Self::try_any),
/// [`try_nest`](Self::try_nest) and [`try_merge`](Self::try_merge) return that message as an error.
#[must_use = "a router does nothing until it is served"]
pub struct Router<T: Threading = AnyThread> {
    root: Node<Endpoint<T>>,
    fallback: Option<Endpoint<T>>,
    /// The outermost first.
    layers: Vec<BoxLayer<T>>,
}

/// A route's handler, with the layers of the routers that it has been merged from.
struct Endpoint<T: Threading> {
    handler: BoxHandler<T>,
    layers: Vec<BoxLayer<T>>,
    /// How many of the outer `layers` also see a 405 for the route's path. Those of a group do not.
    path_layers: usize,
}

/// Stands inside the layers in place of a handler, so that they see a request which has none.
struct Refusal {
    error: Cell<Option<Error>>,
    /// The methods to name in a 405. A guard that stops the request keeps them secret.
    allow: Option<String>,
}

impl Router {
    /// A router without routes, which workers can share.
    pub fn new() -> Self {
        Self::default()
    }
}

impl Router<OneThread> {
    /// A router for [`Server::per_worker`](crate::Server::per_worker), whose handlers need not be
    /// `Send` or `Sync`.
    pub fn local() -> Self {
        Self::default()
    }
}

impl<T: Threading> Router<T> {
    /// Routes `GET`, and `HEAD` too unless that has a route of its own.
    #[track_caller]
    pub fn get<H: Handler>(self, pattern: &str, handler: H) -> Self
    where
        T: Holds<H>,
    {
        self.route(Method::GET, pattern, handler)
    }

    /// Routes `POST`.
    #[track_caller]
    pub fn post<H: Handler>(self, pattern: &str, handler: H) -> Self
    where
        T: Holds<H>,
    {
        self.route(Method::POST, pattern, handler)
    }

    /// Routes `PUT`.
    #[track_caller]
    pub fn put<H: Handler>(self, pattern: &str, handler: H) -> Self
    where
        T: Holds<H>,
    {
        self.route(Method::PUT, pattern, handler)
    }

    /// Routes `PATCH`.
    #[track_caller]
    pub fn patch<H: Handler>(self, pattern: &str, handler: H) -> Self
    where
        T: Holds<H>,
    {
        self.route(Method::PATCH, pattern, handler)
    }

    /// Routes `DELETE`.
    #[track_caller]
    pub fn delete<H: Handler>(self, pattern: &str, handler: H) -> Self
    where
        T: Holds<H>,
    {
        self.route(Method::DELETE, pattern, handler)
    }

    /// Routes `method`.
    #[track_caller]
    pub fn route<H: Handler>(mut self, method: Method, pattern: &str, handler: H) -> Self
    where
        T: Holds<H>,
    {
        or_panic(self.try_route(method, pattern, handler));
        self
    }

    /// Routes every method that has no route of its own for `pattern`.
    #[track_caller]
    pub fn any<H: Handler>(mut self, pattern: &str, handler: H) -> Self
    where
        T: Holds<H>,
    {
        or_panic(self.try_any(pattern, handler));
        self
    }

    /// Gives `handler` every request for `prefix` and the paths below it. It is usually another
    /// router, whose patterns then start where the prefix ends.
    ///
    /// ```
    /// # use zerohttp::{RequestCtx, handlers::Router};
    /// # async fn users(_: &mut RequestCtx) {}
    /// let admin = Router::new().get("/users", users);
    /// let site = Router::new().nest("/admin", admin);
    /// ```
    ///
    /// The prefix may have parameters. The path stays whole, and [`Request::mount_depth`] says
    /// where the prefix ends. The nested handler also answers the paths that it does not know, and
    /// a route of this router under the prefix is a conflict. The prefix `/`, or an empty one, sets the
    /// [fallback](Self::fallback).
    #[track_caller]
    pub fn nest<H: Handler>(mut self, prefix: &str, handler: H) -> Self
    where
        T: Holds<H>,
    {
        or_panic(self.try_nest(prefix, handler));
        self
    }

    /// Gives `handler` the requests whose path has no route. A second fallback is a conflict.
    #[track_caller]
    pub fn fallback<H: Handler>(self, handler: H) -> Self
    where
        T: Holds<H>,
    {
        self.nest("/", handler)
    }

    /// Adds the routes and the fallback of `other`, inside its layers. Those cover none of this router's
    /// other routes. They do see a 405 for a path of theirs, so that `Cors` can answer a preflight.
    #[track_caller]
    pub fn merge(mut self, other: Self) -> Self {
        or_panic(self.try_merge(other));
        self
    }

    /// Passes every request of this router through `layer`. Layers run in the order in which they are
    /// added, so the first is the outermost.
    ///
    /// ```
    /// use std::time::Duration;
    /// use zerohttp::handlers::{Router, Timeout, Traced};
    /// use zerohttp::{Error, Next, RequestCtx, Result, StatusCode};
    ///
    /// async fn signed_in(ctx: &mut RequestCtx, next: Next<'_>) -> Result {
    ///     ctx.request.cookie("session").ok_or(Error::from_status(StatusCode::FORBIDDEN))?;
    ///     next.run(ctx).await
    /// }
    ///
    /// # async fn list(_: &mut RequestCtx) {}
    /// let router = Router::new()
    ///     .get("/notes", list)
    ///     .layer(Traced::layer())
    ///     .layer(signed_in)
    ///     .layer(Timeout::layer(Duration::from_secs(5)));
    /// ```
    ///
    /// It covers the routes that are added before it and after it, what is merged or nested into the router,
    /// and the router's 404 and 405. To cover only some routes, give those a router of their own, and
    /// [merge](Self::merge) or [nest](Self::nest) that.
    ///
    /// The route has been chosen when a layer runs, so it can read the route's parameters. Middleware that
    /// rewrites the path or the method goes [around](Handler::around) the router instead.
    pub fn layer<L: Layer>(mut self, layer: L) -> Self
    where
        T: Holds<L>,
    {
        self.layers.push(BoxLayer::new(layer));
        self
    }

    /// Like [`merge`](Self::merge), with `middleware` as the outermost layer of `routes`. A request that no
    /// route takes never reaches it, not even for a 405.
    ///
    /// ```
    /// # use zerohttp::{Error, RequestCtx, StatusCode, handlers::Router};
    /// # async fn list(_: &mut RequestCtx) {}
    /// # async fn create(_: &mut RequestCtx) {}
    /// let router = Router::new().get("/notes", list).group(
    ///     async |ctx, next| {
    ///         ctx.request.cookie("session").ok_or(Error::from_status(StatusCode::FORBIDDEN))?;
    ///         next.run(ctx).await
    ///     },
    ///     Router::new().post("/notes", create),
    /// );
    /// ```
    #[track_caller]
    pub fn group<M>(mut self, middleware: M, mut routes: Self) -> Self
    where
        M: AsyncFn(&mut RequestCtx, Next<'_>) -> Result + 'static,
        T: Holds<M>,
    {
        routes.layers.insert(0, BoxLayer::new(middleware));
        or_panic(self.absorb(routes, false));
        self
    }
}

/// Routes from a configuration. Each method fails with [`InvalidInput`](io::ErrorKind::InvalidInput) where
/// the one without `try_` panics, and the error names the pattern and the cause. The router is then as it was, so
/// a bad line can be skipped.
impl<T: Threading> Router<T> {
    /// Like [`route`](Self::route), with an error in place of the panic.
    ///
    /// ```
    /// # use zerohttp::{Method, RequestCtx, handlers::Router};
    /// # async fn page(_: &mut RequestCtx) {}
    /// let error = Router::new().try_route(Method::GET, "/pages/{id", page).unwrap_err();
    /// assert_eq!(error.to_string(), "the route `/pages/{id` is malformed: a `{` is not closed");
    /// ```
    pub fn try_route<H: Handler>(
        &mut self,
        method: Method,
        pattern: &str,
        handler: H,
    ) -> io::Result<()>
    where
        T: Holds<H>,
    {
        self.add(Scope::Method(method), pattern, BoxHandler::new(handler))
    }

    /// Like [`any`](Self::any), with an error in place of the panic.
    pub fn try_any<H: Handler>(&mut self, pattern: &str, handler: H) -> io::Result<()>
    where
        T: Holds<H>,
    {
        self.add(Scope::AnyMethod, pattern, BoxHandler::new(handler))
    }

    /// Like [`nest`](Self::nest), with an error in place of the panic. An empty prefix is no error: like `/`, it
    /// sets the fallback.
    pub fn try_nest<H: Handler>(&mut self, prefix: &str, handler: H) -> io::Result<()>
    where
        T: Holds<H>,
    {
        let handler = BoxHandler::new(handler);
        match prefix.trim_end_matches('/') {
            "" => self.set_fallback(Endpoint::new(handler)),
            prefix => self.add(Scope::Subtree, prefix, handler),
        }
    }

    /// Like [`merge`](Self::merge), with an error in place of the panic. It adds all of `other` or none of it.
    pub fn try_merge(&mut self, other: Self) -> io::Result<()> {
        self.absorb(other, true)
    }

    /// Moves the routes of `other` here, each with a share of its layers.
    fn absorb(&mut self, other: Self, layers_see_405: bool) -> io::Result<()> {
        // Nothing is added until all is known to fit.
        for route in other.root.routes() {
            self.root.check(route).map_err(invalid)?;
        }
        let wrap = |mut endpoint: Endpoint<T>| {
            endpoint.layers.splice(..0, other.layers.iter().cloned());
            endpoint.path_layers =
                if layers_see_405 { other.layers.len() + endpoint.path_layers } else { 0 };
            endpoint
        };
        if let Some(fallback) = other.fallback {
            self.set_fallback(wrap(fallback))?;
        }
        for route in other.root.into_routes() {
            self.root.insert(Route { handler: wrap(route.handler), ..route });
        }
        Ok(())
    }

    fn set_fallback(&mut self, fallback: Endpoint<T>) -> io::Result<()> {
        if self.fallback.is_some() {
            return Err(invalid(
                "the router has a fallback already, or a handler nested at `/`".into(),
            ));
        }
        self.fallback = Some(fallback);
        Ok(())
    }

    fn add(&mut self, scope: Scope, text: &str, handler: BoxHandler<T>) -> io::Result<()> {
        let malformed = |fault| invalid(format!("the route `{text}` is malformed: {fault}"));
        let pattern = Pattern::parse(text).map_err(malformed)?;
        if scope == Scope::Subtree && matches!(pattern.pieces.last(), Some(Piece::Rest(_))) {
            return Err(malformed("a prefix needs no `{*name}`"));
        }
        let route = Route { scope, pattern, handler: Endpoint::new(handler) };
        self.root.check(&route).map_err(invalid)?;
        self.root.insert(route);
        Ok(())
    }
}

#[track_caller]
fn or_panic(result: io::Result<()>) {
    if let Err(error) = result {
        panic!("{error}");
    }
}

impl<T: Threading> Router<T> {
    /// Chooses the handler, and gives the request its parameters and its mount depth.
    #[inline]
    fn choose(&self, ctx: &mut RequestCtx) -> Result<&Endpoint<T>> {
        let request = &mut ctx.request;
        let mut params = std::mem::take(request.params_mut());
        let mut had_near_miss = false;
        let path = below(request.path(), request.mount_depth());
        let route = self.root.find(request.method(), path, &mut had_near_miss);
        if let Some(route) = route.filter(|route| route.pattern.has_params()) {
            route.pattern.capture(path, request, &mut params);
        }
        *request.params_mut() = params;
        if had_near_miss {
            rivals::note_other_case(&self.root, ctx);
        }
        if readings::has_other_readings(ctx.request.uri()) {
            self.look_for_rivals(route, ctx)?;
        }

        let request = &mut ctx.request;
        let Some(route) = route else { return self.miss(request) };
        request.set_route(Some(route.pattern.as_str()));
        if let Scope::Subtree = route.scope {
            request.set_mount_depth(request.mount_depth() + route.pattern.pieces.len());
        }
        Ok(&route.handler)
    }

    #[cold]
    fn look_for_rivals(&self, route: Option<&Route<Endpoint<T>>>, ctx: &mut RequestCtx) -> Result {
        let rival = rivals::find(&self.root, self.fallback.is_some(), route, &ctx.request);
        ctx.request.note_path_rival(rival);
        match route.and_then(|route| route.pattern.pieces.last()) {
            // Its value is a path, in which an encoded slash has become a real one.
            Some(Piece::Rest(_)) => rivals::check_path(ctx),
            _ => Ok(()),
        }
    }

    fn miss(&self, request: &mut Request) -> Result<&Endpoint<T>> {
        request.set_route(None);
        if !self.root.allowed(below(request.path(), request.mount_depth())).is_empty() {
            return Err(Error::from_status(StatusCode::METHOD_NOT_ALLOWED));
        }
        let fallback =
            self.fallback.as_ref().ok_or_else(|| Error::from_status(StatusCode::NOT_FOUND))?;
        // A fallback is known by the prefix of its router.
        request.set_route(Some(""));
        Ok(fallback)
    }

    /// Fails with `error`, from inside the layers.
    async fn refuse(&self, ctx: &mut RequestCtx, error: Error) -> Result {
        let mut layers = Cow::from(&self.layers);
        let mut allow = None;
        if error.status() == StatusCode::METHOD_NOT_ALLOWED {
            let path = below(ctx.request.path(), ctx.request.mount_depth());
            allow = Some(self.root.allowed(path).join(", "));
            if let Some(merged) = self.endpoint_for_405(&ctx.request, path) {
                layers.to_mut().extend_from_slice(&merged.layers[..merged.path_layers]);
            }
        }
        let refusal = Refusal { error: Cell::new(Some(error)), allow };
        layers.handle(ctx, Next::new(&refusal)).await
    }

    /// The endpoint whose merged layers see a 405. A CORS preflight is for those of the route that it asks about.
    fn endpoint_for_405(&self, request: &Request, path: &str) -> Option<&Endpoint<T>> {
        if request.method() == Method::OPTIONS
            && let Some(method) = request.header("access-control-request-method")
            && let Ok(method) = method.parse()
            && let Some(route) = self.root.find(&method, path, &mut false)
        {
            return Some(&route.handler);
        }
        self.root.find_any(path, |endpoint| endpoint.path_layers > 0)
    }
}

impl<T: Threading> Endpoint<T> {
    fn new(handler: BoxHandler<T>) -> Self {
        Self { handler, layers: Vec::new(), path_layers: 0 }
    }
}

impl<T: Threading> Handler for Endpoint<T> {
    fn handle(&self, ctx: &mut RequestCtx) -> impl Future<Output = Result> {
        self.layers.handle(ctx, Next::new(&self.handler))
    }
}

impl Handler for Refusal {
    async fn handle(&self, ctx: &mut RequestCtx) -> Result {
        if let Some(allow) = &self.allow {
            ctx.response.set_header("Allow", allow);
        }
        Err(self.error.take().expect("`Next` runs its handler once"))
    }
}

impl<T: Threading> Handler for Router<T> {
    #[inline]
    async fn handle(&self, ctx: &mut RequestCtx) -> Result {
        let depth = ctx.request.mount_depth();
        let result = match self.choose(ctx) {
            Ok(endpoint) if self.layers.is_empty() && endpoint.layers.is_empty() => {
                endpoint.handler.handle(ctx).await
            }
            Ok(endpoint) => self.layers.handle(ctx, Next::new(endpoint)).await,
            Err(error) => self.refuse(ctx, error).await,
        };
        // Middleware may go on to offer the request to another handler.
        ctx.request.set_mount_depth(depth);
        result
    }
}

impl<T: Threading> Default for Router<T> {
    fn default() -> Self {
        Self { root: Node::new(), fallback: None, layers: Vec::new() }
    }
}

/// Lists the routes.
impl<T: Threading> fmt::Debug for Router<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut list = f.debug_list();
        for route in self.root.routes() {
            list.entry(&format_args!("{route}"));
        }
        list.finish()
    }
}
