//! Queries and forms as structs.

use std::fmt;

use http::StatusCode;
use serde::Deserialize;

use super::serde_errors::{field_name, quotable};
use super::{Request, URLENCODED};
use crate::coding::Coding;

/// Why a query or a form does not fit its type. `?` answers with 400 or 415, and the cause.
///
/// It names the field and what was expected, and quotes no value.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct ArgsError {
    status: StatusCode,
    message: String,
}

impl ArgsError {
    /// The status with which a server answers.
    pub fn status(&self) -> StatusCode {
        self.status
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
    /// Parses the query as a `T`. A repeated name fills a `Vec`, and an empty number is a `None`.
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
    pub fn query_as<'a, T: Deserialize<'a>>(&'a self) -> Result<T, ArgsError> {
        parse("query", self.uri().raw_query().unwrap_or_default())
    }

    /// Parses an urlencoded body as a `T`, as [`query_as`](Self::query_as) does a query. A body of another
    /// type, or one that still needs [`decode_body`](Self::decode_body), gives 415.
    ///
    /// # Panics
    ///
    /// If the body is not in memory, as [`body`](Self::body) does.
    #[track_caller]
    pub fn form_as<'a, T: Deserialize<'a>>(&'a self) -> Result<T, ArgsError> {
        let is_form = self.media_type().is_some_and(|it| it.is(URLENCODED));
        if !is_form || self.content_coding() != Ok(Coding::Identity) {
            let message = format!("the body must be {URLENCODED}, without a Content-Encoding");
            return Err(ArgsError { status: StatusCode::UNSUPPORTED_MEDIA_TYPE, message });
        }
        parse("form", self.body())
    }
}

fn parse<'a, T: Deserialize<'a>>(what: &str, encoded: &'a [u8]) -> Result<T, ArgsError> {
    serde_path_to_error::deserialize(serde_html_form::Deserializer::from_bytes(encoded)).map_err(
        |error| {
            let (field, cause) = (field_name(error.path()), error.inner().to_string());
            let place = if field.is_empty() { String::new() } else { format!(" in `{field}`") };
            let cause = quotable(&cause).map(|cause| format!(": {cause}")).unwrap_or_default();
            ArgsError {
                status: StatusCode::BAD_REQUEST,
                message: format!("the {what} is invalid{place}{cause}"),
            }
        },
    )
}
