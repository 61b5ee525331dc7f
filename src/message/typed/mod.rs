//! Queries, forms and JSON as structs, by serde.

mod fields;
#[cfg(feature = "json")]
mod json;
mod mismatch;
#[cfg(feature = "json")]
mod probe;
mod trial;

use std::fmt;

use http::StatusCode;
use serde::Deserialize;

#[cfg(feature = "json")]
pub use self::json::JsonError;
use super::{Args, Request};

/// Why a query or a form does not fit its type. `?` answers with 400 or 415, and the cause.
///
/// It names the field and what was expected, and quotes no value.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct ArgsError {
    status: StatusCode,
    message: String,
    field: Option<String>,
}

impl ArgsError {
    /// The status with which a server answers. It is 500 if the program has not read the body.
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// The name whose value does not fit, if one is to blame.
    pub fn field(&self) -> Option<&str> {
        self.field.as_deref()
    }
}

impl fmt::Display for ArgsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for ArgsError {}

/// Typed queries and forms. Needs the feature `serde`.
impl Request {
    /// Parses the query as a `T`, which may borrow from it.
    ///
    /// ```
    /// #[derive(serde::Deserialize)]
    /// struct Search {
    ///     limit: Option<u32>,
    ///     #[serde(default)]
    ///     tag: Vec<String>,
    /// }
    ///
    /// async fn search(ctx: &mut zerohttp::RequestCtx) -> zerohttp::Result {
    ///     let Search { limit, tag } = ctx.request.query_as()?;
    ///     write!(ctx.response, "{} results for {tag:?}", limit.unwrap_or(20));
    ///     Ok(())
    /// }
    /// ```
    ///
    /// | Type | Takes |
    /// |---|---|
    /// | `Vec` | Every value of the name. For any other type but `bool`, a repeated name is an error |
    /// | `Option` | A blank value as `None`, except that `Option<String>` keeps it, and `Option<Option<T>>` leaves it to the inner one |
    /// | `bool` | What [`Args::is_true`] does, and `0`, `f`, `false`, `n`, `no` or `off`. A box that is not ticked sends nothing, so give it `#[serde(default)]` |
    ///
    /// serde does not tell the types in a `#[serde(flatten)]` struct, so they are found by trial: the
    /// input is read again for each such field that is not text, up to 64 times in all.
    pub fn query_as<'a, T: Deserialize<'a>>(&'a self) -> Result<T, ArgsError> {
        parse("query", self.uri().args())
    }

    /// Parses the [`form`](Self::form) as a `T`, as [`query_as`](Self::query_as) does a query.
    pub fn form_as<'a, T: Deserialize<'a>>(&'a self) -> Result<T, ArgsError> {
        let form = self.form().map_err(|error| ArgsError {
            status: error.status(),
            message: error.to_string(),
            field: None,
        })?;
        parse("form", form)
    }
}

fn parse<'a, T: Deserialize<'a>>(what: &str, args: &'a Args) -> Result<T, ArgsError> {
    trial::deserialize(args).map_err(|mismatch| {
        let mut message = format!("the {what} is invalid");
        if let Some(field) = &mismatch.field {
            message += &format!(" in `{field}`");
        }
        if let Some(cause) = &mismatch.cause {
            message += &format!(": {cause}");
        }
        ArgsError { status: StatusCode::BAD_REQUEST, message, field: mismatch.field }
    })
}
