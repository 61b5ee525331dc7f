//! An HTTP/1.1 server and client that allocate nothing per request.

pub mod coding;
#[doc(hidden)]
pub mod internals;
mod message;

#[cfg(feature = "json")]
pub use message::JsonError;
pub use message::multipart::{self, FormError};
pub use message::{Args, Cookie, SameSite, Uri, UriError, text};

mod wire;

pub use wire::ProtocolError;

mod transport;

pub use http::{Method, StatusCode, Version, header};
pub use message::{Headers, InvalidField, PathParams, Request, Response};
pub use transport::Upgraded;

pub mod client;

pub use client::Client;

pub mod handlers;
pub mod server;
pub mod testing;

pub use server::{Error, Handler, Next, RequestCtx, Result, Server, streaming};
