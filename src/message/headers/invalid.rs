//! The error for bytes that must not reach the wire.

use std::fmt;

/// A name or value was refused because it would break the message's framing, or be lost on the way.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum InvalidField {
    /// A field name was empty or not a token (RFC 9110 §5.1).
    Name,
    /// A field value or reason phrase held CR, LF, NUL or another control byte (RFC 9110 §5.5).
    Value,
    /// `Content-Length` or `Transfer-Encoding` was among the trailers (RFC 9110 §6.5.1).
    Trailer,
    /// `Content-Length` was not one decimal number.
    ContentLength,
    /// A cookie held a `;` or a control byte, or its name was empty or held a `=`.
    Cookie,
    /// A cookie was larger than browsers keep (RFC 6265bis §5.6).
    CookieTooLarge,
    /// A `__Host-` cookie had a domain, or a path other than `/`, for which browsers drop it.
    CookieScope,
    /// A byte range had no bytes in it.
    EmptyRange,
    /// The fields of one message outgrew 4 GiB.
    TooLarge,
}

impl fmt::Display for InvalidField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Name => "a field name is empty or has a space, colon or other separator in it",
            Self::Value => "a field value has a line break or another control byte in it",
            Self::Trailer => "Content-Length and Transfer-Encoding cannot be sent as trailers",
            Self::ContentLength => "Content-Length is not one decimal number",
            Self::Cookie => "a cookie has a bad name, a `;` or a control byte; percent-encode it",
            Self::CookieTooLarge => {
                "a cookie has over 4096 bytes of name and value, or over 1024 of path or domain, \
                 which browsers drop; keep the data on the server"
            }
            Self::CookieScope => "a `__Host-` cookie can have no domain, and no path but `/`",
            Self::EmptyRange => "a byte range is empty, which `Range` cannot express",
            Self::TooLarge => "the fields of one message exceed 4 GiB",
        })
    }
}

impl std::error::Error for InvalidField {}
