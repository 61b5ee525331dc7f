//! The bridge to tower and the `http` crate. Needs the feature `tower`.
//!
//! | To | Use |
//! |---|---|
//! | serve an axum app as hyper would | `Server::axum`, with the feature `axum` |
//! | run a service beside this crate's routers and middleware | [`ServiceHandler`] |
//! | run a handler inside axum, hyper or tower layers | [`HandlerService`] |
//! | convert a message whose body is in memory | `TryFrom`, which fails with [`ConvertError`] |
//!
//! The `http` crate's messages own their parts, so all of these allocate.

#[cfg(feature = "axum")]
mod axum;
mod grpc;
mod handler;
mod request_body;
mod service;
mod service_body;
#[cfg(feature = "axum")]
mod upgrade;
mod uri;

#[cfg(feature = "axum")]
pub use self::axum::AxumHandler;
pub use self::handler::ServiceHandler;
pub use self::request_body::RequestBody;
pub use self::service::{HandlerService, ResponseBody};
pub use crate::ConvertError;
