//! [`Router`]: choosing a handler by method and path.

mod pattern;
pub(super) mod rivals;
mod tree;

use std::fmt;

use self::pattern::{Pattern, Piece, split_segment};
use self::tree::{Node, Route, Scope};
use crate::server::{AnyThread, Around, BoxHandler, Holds, OneThread, Threading};
use crate::{Error, Handler, Method, Next, Request, RequestCtx, Result, StatusCode};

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
/// Routing looks at the head alone, so the body is still unread when a route's middleware runs.
///
/// # Panics
///
/// Adding a route panics if its pattern is malformed, or if it conflicts with an earlier one. The
/// message names both.
#[must_use = "a router does nothing until it is served"]
pub struct Router<T: Threading = AnyThread> {
    root: Node<BoxHandler<T>>,
    fallback: Option<BoxHandler<T>>,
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
    pub fn route<H: Handler>(self, method: Method, pattern: &str, handler: H) -> Self
    where
        T: Holds<H>,
    {
        self.add(Scope::Method(method), pattern, BoxHandler::new(handler))
    }

    /// Routes every method that has no route of its own for `pattern`.
    #[track_caller]
    pub fn any<H: Handler>(self, pattern: &str, handler: H) -> Self
    where
        T: Holds<H>,
    {
        self.add(Scope::AnyMethod, pattern, BoxHandler::new(handler))
    }

    /// Gives `handler` every request for `prefix` and the paths below it. It is usually another
    /// router, perhaps inside middleware, whose patterns then start where the prefix ends.
    ///
    /// ```
    /// # use zerohttp::{Error, Handler, RequestCtx, StatusCode, handlers::Router};
    /// # async fn users(_: &mut RequestCtx) {}
    /// let admin = Router::new().get("/users", users).around(async |ctx, next| {
    ///     match ctx.remote_addr().ip().is_loopback() {
    ///         true => next.run(ctx).await,
    ///         false => Err(Error::from_status(StatusCode::FORBIDDEN)),
    ///     }
    /// });
    /// let site = Router::new().nest("/admin", admin);
    /// ```
    ///
    /// The prefix may have parameters. The path stays whole, and [`Request::mount_depth`] says
    /// where the prefix ends. The nested handler also answers the paths that it does not know, and
    /// a route of this router under the prefix is a conflict. The prefix `/` sets the fallback.
    #[track_caller]
    pub fn nest<H: Handler>(self, prefix: &str, handler: H) -> Self
    where
        T: Holds<H>,
    {
        match prefix.trim_end_matches('/') {
            "" => self.fallback(handler),
            prefix => self.add(Scope::Subtree, prefix, BoxHandler::new(handler)),
        }
    }

    /// Gives `handler` the requests whose path has no route. A second fallback is a conflict.
    #[track_caller]
    pub fn fallback<H: Handler>(self, handler: H) -> Self
    where
        T: Holds<H>,
    {
        self.merge(Self { root: Node::new(), fallback: Some(BoxHandler::new(handler)) })
    }

    /// Like [`merge`](Self::merge), with `middleware` around each handler of `routes`. A path can have some
    /// methods inside a group and others outside, and a request that no route takes never reaches it.
    ///
    /// ```
    /// # use zerohttp::{Error, Next, RequestCtx, Result, StatusCode, handlers::Router};
    /// # async fn list(_: &mut RequestCtx) {}
    /// # async fn create(_: &mut RequestCtx) {}
    /// async fn signed_in(ctx: &mut RequestCtx, next: Next<'_>) -> Result {
    ///     ctx.request.cookie("session").ok_or(Error::from_status(StatusCode::FORBIDDEN))?;
    ///     next.run(ctx).await
    /// }
    ///
    /// let router = Router::new()
    ///     .group(signed_in, Router::new().post("/notes", create))
    ///     .get("/notes", list);
    /// ```
    #[track_caller]
    pub fn group<M>(self, middleware: M, routes: Self) -> Self
    where
        M: AsyncFn(&mut RequestCtx, Next<'_>) -> Result + Clone + 'static,
        T: Holds<Around<M, BoxHandler<T>>>,
    {
        let wrap = |handler: BoxHandler<T>| BoxHandler::new(handler.around(middleware.clone()));
        let mut wrapped = Self { root: Node::new(), fallback: routes.fallback.map(wrap) };
        for route in routes.root.into_routes() {
            wrapped.insert(Route { handler: wrap(route.handler), ..route });
        }
        self.merge(wrapped)
    }

    /// Adds the routes and the fallback of `other`.
    #[track_caller]
    pub fn merge(mut self, other: Self) -> Self {
        let both = self.fallback.is_some() && other.fallback.is_some();
        assert!(!both, "the router has a fallback already, or a handler nested at `/`");
        self.fallback = self.fallback.or(other.fallback);
        for route in other.root.into_routes() {
            self.insert(route);
        }
        self
    }

    #[track_caller]
    fn add(mut self, scope: Scope, pattern: &str, handler: BoxHandler<T>) -> Self {
        let parsed = Pattern::parse(pattern).and_then(|it| match (&scope, it.pieces.last()) {
            (Scope::Subtree, Some(Piece::Rest(_))) => Err("a prefix needs no `{*name}`"),
            _ => Ok(it),
        });
        match parsed {
            Ok(pattern) => self.insert(Route { scope, pattern, handler }),
            Err(fault) => panic!("the route `{pattern}` is malformed: {fault}"),
        }
        self
    }

    #[track_caller]
    fn insert(&mut self, route: Route<BoxHandler<T>>) {
        if let Err(conflict) = self.root.insert(route) {
            panic!("{conflict}");
        }
    }

    /// Chooses the handler, and gives the request its parameters and its mount depth.
    #[inline]
    fn choose(&self, ctx: &mut RequestCtx) -> Result<&BoxHandler<T>> {
        let request = &mut ctx.request;
        let mut params = std::mem::take(request.params_mut());
        let plain = request.uri().plain_path();
        let is_plain = plain.is_some();
        let mut had_near_miss = false;
        let path = below(plain.unwrap_or_else(|| request.path()), request.mount_depth());
        let route = self.root.find(request.method(), path, &mut had_near_miss);
        if let Some(route) = route.filter(|route| route.pattern.has_params()) {
            route.pattern.capture(path, request, &mut params);
        }
        *request.params_mut() = params;
        if had_near_miss {
            rivals::note_other_case(&self.root, request);
        }
        if !is_plain {
            self.look_for_rivals(route, request)?;
        }

        let Some(route) = route else { return self.miss(ctx) };
        request.set_route(Some(route.pattern.as_str()));
        if let Scope::Subtree = route.scope {
            request.set_mount_depth(request.mount_depth() + route.pattern.pieces.len());
        }
        Ok(&route.handler)
    }

    #[inline(never)]
    fn look_for_rivals(
        &self,
        route: Option<&Route<BoxHandler<T>>>,
        request: &mut Request,
    ) -> Result {
        if !request.uri().has_other_readings() {
            return Ok(());
        }
        request.note_rival(rivals::find(&self.root, self.fallback.is_some(), route, request));
        match route.and_then(|route| route.pattern.pieces.last()) {
            // Its value is a path, in which an encoded slash has become a real one.
            Some(Piece::Rest(_)) => rivals::check_path(request),
            _ => Ok(()),
        }
    }

    fn miss(&self, ctx: &mut RequestCtx) -> Result<&BoxHandler<T>> {
        let allowed = self.root.allowed(below(ctx.request.path(), ctx.request.mount_depth()));
        // A fallback is known by the prefix of its router.
        ctx.request.set_route((allowed.is_empty() && self.fallback.is_some()).then_some(""));
        if allowed.is_empty() {
            return self.fallback.as_ref().ok_or_else(|| Error::from_status(StatusCode::NOT_FOUND));
        }
        ctx.response.set_header("Allow", allowed.join(", "));
        Err(Error::from_status(StatusCode::METHOD_NOT_ALLOWED))
    }
}

/// What follows the first `depth` segments of `path`, which are the prefix at which a router is nested.
#[inline]
fn below(mut path: &str, depth: usize) -> &str {
    for _ in 0..depth {
        match split_segment(path.get(1..).unwrap_or_default()) {
            (_, "") => return "/",
            (_, rest) => path = rest,
        }
    }
    path
}

impl<T: Threading> Handler for Router<T> {
    #[inline]
    async fn handle(&self, ctx: &mut RequestCtx) -> Result {
        let depth = ctx.request.mount_depth();
        let result = self.choose(ctx)?.handle(ctx).await;
        // Middleware may go on to offer the request to another handler.
        ctx.request.set_mount_depth(depth);
        result
    }
}

impl<T: Threading> Default for Router<T> {
    fn default() -> Self {
        Self { root: Node::new(), fallback: None }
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
