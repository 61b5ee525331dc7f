//! What a route gives its request: typed parameters, and an error mapper of its own.

use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;

use http::StatusCode;

use super::ctx::RequestCtx;
use crate::server::core::config::ErrorMapper;
use crate::server::core::error::{Error, Result};

/// Routing.
impl RequestCtx {
    /// Parses the route's [parameter](crate::Request::param) `name`.
    ///
    /// ```
    /// async fn order(ctx: &mut zerohttp::RequestCtx) -> zerohttp::Result {
    ///     let id: u64 = ctx.parse_param("id")?;
    ///     write!(ctx.response, "order {id}");
    ///     Ok(())
    /// }
    /// ```
    ///
    /// `?` answers with 400 and the cause if the value does not parse, and with 500 if the route
    /// has no such parameter.
    #[inline]
    pub fn parse_param<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        let value = self.request.param(name).ok_or_else(|| missing(name))?;
        value.parse().map_err(|cause| invalid("path", name, &cause))
    }

    /// Parses the [query's parameter](crate::Request::query) `name`. `None` if it is absent or empty, as a
    /// form's field that was left blank is.
    ///
    /// ```
    /// async fn list(ctx: &mut zerohttp::RequestCtx) -> zerohttp::Result {
    ///     let limit: u32 = ctx.parse_query("limit")?.unwrap_or(20);
    ///     write!(ctx.response, "the first {limit}");
    ///     Ok(())
    /// }
    /// ```
    ///
    /// `?` answers with 400 and the cause if the value does not parse.
    pub fn parse_query<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        let value = self.request.query(name).filter(|value| !value.is_empty());
        value.map(str::parse).transpose().map_err(|cause| invalid("query", name, &cause))
    }

    /// Replaces [`Server::map_errors`](crate::Server::map_errors) for this request, as
    /// [`MapErrors`](crate::handlers::MapErrors) does.
    pub fn set_error_mapper(&mut self, mapper: Arc<ErrorMapper>) {
        self.state().borrow_mut().set_error_mapper(mapper);
    }
}

#[cold]
fn missing(name: &str) -> Error {
    format!("the route has no parameter `{name}`").into()
}

#[cold]
fn invalid(place: &str, name: &str, cause: &dyn Display) -> Error {
    Error::public(
        StatusCode::BAD_REQUEST,
        format!("{place} parameter `{name}` is invalid: {cause}"),
    )
}
