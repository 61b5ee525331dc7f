//! Why input does not fit a type, in words that are safe to send back or to log.

use std::fmt;

use serde::de::{self, Expected, Unexpected};

/// An error for serde that keeps the program's own words, and none of a peer's values.
#[derive(Debug, Default)]
pub(super) struct Mismatch {
    /// Such as "expected u8". `None` for a type's own message, which may quote the value.
    pub(super) cause: Option<String>,
    pub(super) field: Option<String>,
    pub(super) found: Found,
}

/// What did not fit. Text is known by its address, which tells equal values apart.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(super) enum Found {
    /// Text, where the type wants none.
    Text(usize),
    /// Text, but not any that the type takes.
    WrongText(usize),
    List,
    /// A number, a boolean or the like.
    Scalar,
    /// A field is missing, or is there twice.
    Fields,
    #[default]
    Unknown,
}

impl Mismatch {
    pub(super) fn new(cause: impl fmt::Display, found: Found) -> Self {
        Self { cause: Some(cause.to_string()), field: None, found }
    }

    pub(super) fn expected(what: impl fmt::Display, found: Found) -> Self {
        Self::new(format_args!("expected {what}"), found)
    }

    /// Blames `field`. A name can be a peer's text, so it is kept plain and short.
    pub(super) fn in_field(self, field: &str) -> Self {
        let plain = |c: char| if c.is_alphanumeric() || "._-[]".contains(c) { c } else { '?' };
        Self { field: Some(field.chars().take(200).map(plain).collect()), ..self }
    }

    fn unknown_name(name: &str, known: &[&str]) -> Self {
        let found = Found::WrongText(name.as_ptr().addr());
        match known {
            [] => Self { found, ..Self::default() },
            [only] => Self::expected(format_args!("`{only}`"), found),
            _ => Self::expected(format_args!("one of `{}`", known.join("`, `")), found),
        }
    }
}

impl de::Error for Mismatch {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self::default()
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let found = match found {
            Unexpected::Str(text) => Found::Text(text.as_ptr().addr()),
            Unexpected::Seq => Found::List,
            _ => Found::Scalar,
        };
        Self::expected(expected, found)
    }

    fn invalid_value(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let found = match found {
            Unexpected::Str(text) => Found::WrongText(text.as_ptr().addr()),
            _ => Found::Scalar,
        };
        Self::expected(expected, found)
    }

    fn invalid_length(_: usize, expected: &dyn Expected) -> Self {
        Self::expected(expected, Found::Unknown)
    }

    fn unknown_variant(name: &str, known: &'static [&'static str]) -> Self {
        Self::unknown_name(name, known)
    }

    fn unknown_field(name: &str, known: &'static [&'static str]) -> Self {
        Self::unknown_name(name, known)
    }

    fn missing_field(name: &'static str) -> Self {
        Self::new(format_args!("missing field `{name}`"), Found::Fields)
    }

    fn duplicate_field(name: &'static str) -> Self {
        Self::new(format_args!("duplicate field `{name}`"), Found::Fields)
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.cause.as_deref().unwrap_or("invalid value"))
    }
}

impl std::error::Error for Mismatch {}
