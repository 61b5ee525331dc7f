//! [`State`]: what an application's handlers share.

use std::ops::Deref;
use std::sync::Arc;

use super::ctx::RequestCtx;
use super::handler::{Handler, Next, streaming};
use crate::server::core::error::{Outcome, Result};

/// Lends one value, such as a pool of connections, to plain functions.
///
/// ```
/// use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
/// use zerohttp::{RequestCtx, State, handlers::Router};
///
/// async fn count(visits: &AtomicU64, ctx: &mut RequestCtx) {
///     write!(ctx.response, "visit {}", visits.fetch_add(1, Relaxed));
/// }
///
/// let visits = State::new(AtomicU64::new(1));
/// let router = Router::new().get("/", visits.handler(count));
/// ```
///
/// Clones share the value. A request only borrows it, and touches no count of references.
#[derive(Debug, Default)]
pub struct State<T>(Arc<T>);

impl<T: 'static> State<T> {
    /// Shares `value`.
    pub fn new(value: T) -> Self {
        Self(Arc::new(value))
    }

    /// A handler that calls `function` with the value, once the request's body is in memory.
    pub fn handler<F, R>(&self, function: F) -> impl Handler + use<T, F, R>
    where
        F: AsyncFn(&T, &mut RequestCtx) -> R + 'static,
        R: Outcome,
    {
        let state = self.clone();
        async move |ctx: &mut RequestCtx| function(&state, ctx).await
    }

    /// Like [`handler`](Self::handler), for a function that [pulls the body itself](streaming).
    pub fn streaming<F, R>(&self, function: F) -> impl Handler + use<T, F, R>
    where
        F: AsyncFn(&T, &mut RequestCtx) -> R + 'static,
        R: Outcome,
    {
        let state = self.clone();
        streaming(async move |ctx: &mut RequestCtx| function(&state, ctx).await)
    }

    /// A [layer](crate::Layer) that calls `function` with the value. `around` and `group` take it too.
    ///
    /// ```
    /// use std::collections::HashSet;
    /// use zerohttp::{Error, Next, RequestCtx, Result, State, StatusCode, handlers::Router};
    ///
    /// async fn known_user(users: &HashSet<String>, ctx: &mut RequestCtx, next: Next<'_>) -> Result {
    ///     match ctx.request.param("user") {
    ///         Some(user) if users.contains(user) => next.run(ctx).await,
    ///         _ => Err(Error::from_status(StatusCode::NOT_FOUND)),
    ///     }
    /// }
    ///
    /// let users = State::new(HashSet::from(["ann".to_owned()]));
    /// let router = Router::new().layer(users.layer(known_user));
    /// ```
    pub fn layer<F>(
        &self,
        function: F,
    ) -> impl AsyncFn(&mut RequestCtx, Next<'_>) -> Result + use<T, F>
    where
        F: AsyncFn(&T, &mut RequestCtx, Next<'_>) -> Result + 'static,
    {
        let state = self.clone();
        async move |ctx: &mut RequestCtx, next: Next<'_>| function(&state, ctx, next).await
    }
}

impl<T> Clone for State<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Deref for State<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}
