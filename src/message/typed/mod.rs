//! Queries, forms and JSON as structs, by serde.

mod fields;
#[cfg(feature = "json")]
pub(super) mod json;
mod mismatch;
#[cfg(feature = "json")]
mod probe;
mod trial;

use std::fmt;

use http::StatusCode;
use serde::Deserialize;

#[cfg(feature = "json")]
pub use self::json::JsonError;
use super::{Args, FormError};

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

    pub(super) fn unreadable(error: &FormError) -> Self {
        Self { status: error.status(), message: error.to_string(), field: None }
    }
}

impl fmt::Display for ArgsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for ArgsError {}

pub(super) fn parse<'a, T: Deserialize<'a>>(what: &str, args: &'a Args) -> Result<T, ArgsError> {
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
