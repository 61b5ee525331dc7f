//! An HTTP/1.1 and HTTP/2 server and client that allocate nothing per request.
//!
//! ```no_run
//! use zerohttp::{RequestCtx, Server};
//!
//! async fn hello(ctx: &mut RequestCtx) {
//!     let name = ctx.request.query("name").unwrap_or("world");
//!     write!(ctx.response, "Hello, {name}!");
//! }
//!
//! fn main() -> std::io::Result<()> {
//!     Server::new(hello).serve("127.0.0.1:8080")
//! }
//! ```
//!
//! A [`Server`] runs one worker per core, and lends each handler a reused [`RequestCtx`]. A
//! [`Client`] fills the same [`Request`] and [`Response`] types, which keep their capacity from one
//! use to the next. Getters lend their results, so the compiler rules out a use after reuse.
//!
//! | To | See |
//! |---|---|
//! | write handlers and middleware, stream, upgrade | [`Handler`], [`Layer`], [`RequestCtx`] |
//! | set limits, listeners and TLS | [`Server`], [`server`] |
//! | route, serve files, compress, log and count | [`handlers`] |
//! | push events and messages | [`push`], `websocket` |
//! | call other servers | [`Client`], [`client`] |
//! | read and write forms | [`Args`], [`multipart`] |
//! | test a handler without a socket | [`testing`] |
//!
//! # Features
//!
//! | Feature | Adds | Default |
//! |---|---|---|
//! | `server` | [`Server`] | yes |
//! | `client` | [`Client`] | yes |
//! | `deployment` | Stopping on signals, inherited listeners and restarts, the PROXY protocol, and `server` | yes |
//! | `handlers` | The router and the ready-made middleware in [`handlers`], and `server` | yes |
//! | `files` | Static files, and `handlers` | yes |
//! | `proxy` | The reverse proxy, `handlers` and `client` | yes |
//! | `multipart` | [Forms with files](multipart) on both sides, and `RequestCtx::form` | yes |
//! | `push` | [Broadcasts and server-sent events](push) | yes |
//! | `tls` | HTTPS on both sides, by rustls | yes |
//! | `gzip` | The gzip and deflate codings | yes |
//! | `libdeflate` | Faster gzip and deflate for whole bodies, by a library in C, and `gzip` | yes |
//! | `brotli` | The br coding | yes |
//! | `zstd` | The zstd coding | yes |
//! | `charset` | `Response::text`, by encoding_rs | yes |
//! | `websocket` | WebSockets on both sides, and `push` | yes |
//! | `cookie-jar` | `CookieJar`, with the list of public suffixes, and `client` | yes |
//! | `http2` | HTTP/2 on both sides, for a server or a client that is set to | no |
//! | `json` | JSON bodies, and `serde` | no |
//! | `serde` | Queries and forms as structs | no |
//! | `secure-cookies` | Signed and encrypted cookies | no |
//! | `blocking` | A client for programs without a runtime, and `client` | no |
//! | `idna` | International domain names in URLs | no |
//! | `tower` | Tower services as handlers, conversions to the `http` crate's messages, `handlers` and `client` | no |
//! | `axum` | `Server::axum`, and `tower` | no |
//! | `self-signed` | Certificates for tests and first runs | no |

// The lower layers hold what only one of these parts uses. A build with all of them finds what none does.
#![cfg_attr(
    not(all(
        feature = "deployment",
        feature = "files",
        feature = "proxy",
        feature = "multipart",
        feature = "push"
    )),
    allow(dead_code, unused_imports, unused_variables)
)]

#[cfg(feature = "axum")]
mod axum_server;
mod blocking;
mod budget;
#[cfg(feature = "client")]
pub mod client;
pub mod coding;
mod file_version;
#[cfg(feature = "handlers")]
pub mod handlers;
#[doc(hidden)]
pub mod internals;
mod large_buffers;
mod message;
#[cfg(any(feature = "client", feature = "server"))]
mod permits;
#[cfg(feature = "server")]
mod prefetch;
#[cfg(feature = "push")]
pub mod push;
mod select;
#[cfg(feature = "server")]
pub mod server;
mod spare_buffers;
mod spares;
mod sync;
pub mod testing;
mod trace;
mod transport;
#[cfg(feature = "websocket")]
pub mod websocket;
mod wire;

pub use http::{Method, StatusCode, Version, header};
#[cfg(feature = "tls")]
pub use rustls;

#[cfg(feature = "client")]
pub use self::client::Client;
pub use self::file_version::{FileStamp, FileVersion};
#[cfg(feature = "serde")]
pub use self::message::ArgsError;
#[cfg(feature = "tower")]
pub use self::message::ConvertError;
#[cfg(feature = "secure-cookies")]
pub use self::message::CookieKey;
#[cfg(feature = "json")]
pub use self::message::JsonError;
#[cfg(feature = "multipart")]
pub use self::message::multipart;
pub use self::message::{
    Args, BadResponse, ByteRange, Cookie, FormError, Headers, Interims, InvalidField, PathParams,
    PathRival, Request, Response, SameSite, Uri, UriError, text,
};
#[cfg(feature = "server")]
pub use self::server::{Error, Handler, Layer, Next, RequestCtx, Result, Server, State, streaming};
pub use self::trace::Trace;
pub use self::transport::{MessageReader, Upgraded};
pub use self::wire::ProtocolError;
#[cfg(feature = "http2")]
pub use self::wire::http2::Http2Settings;
