//! What the server and the client share: messages and the values in them.

mod args;
mod body;
#[cfg(feature = "tower")]
mod convert;
mod cookie;
mod disposition;
mod form;
mod head;
mod headers;
mod lazy;
mod lossy;
mod methods;
#[cfg(feature = "multipart")]
pub mod multipart;
mod params;
mod parts;
mod percent;
mod provenance;
mod range;
mod request;
mod response;
mod route;
mod send;
pub mod text;
#[cfg(feature = "serde")]
mod typed;
mod uri;

#[cfg(feature = "tower")]
pub use self::convert::ConvertError;
#[cfg(feature = "secure-cookies")]
pub use self::cookie::CookieKey;
#[cfg(feature = "http2")]
pub(crate) use self::provenance::InterimList;
#[cfg(feature = "serde")]
pub use self::typed::ArgsError;
#[cfg(feature = "json")]
pub use self::typed::JsonError;
pub use self::{
    args::Args,
    cookie::{Cookie, SameSite},
    form::FormError,
    headers::{Headers, InvalidField},
    provenance::{Interims, Timings},
    range::ByteRange,
    request::Request,
    response::{BadResponse, Response},
    route::{PathParams, PathRival},
    uri::{Uri, UriError},
};
pub(crate) use self::{
    body::Body,
    head::{DefaultFields, ResponseEncoder, end_body},
    headers::Known,
    parts::{check_trailers, sent_trailers},
    send::{BodySink, send_body, send_reader, write_all},
    uri::lenient::is_whole_url,
};
use self::{body::Source, form::URLENCODED, lazy::Lazy, parts::Parts};

/// Settings that make a property test repeat exactly.
#[cfg(test)]
pub(crate) fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
