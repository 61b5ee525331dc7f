//! The bridge to tower and the `http` crate. Needs the feature `tower`.
//!
//! | To | Use |
//! |---|---|
//! | run an axum app or another service on this server | [`ServiceHandler`] |
//! | run a handler inside axum, hyper or tower layers | [`HandlerService`] |
//! | convert a message whose body is in memory | `TryFrom`, which fails with [`ConvertError`] |
//!
//! The `http` crate's messages own their parts, so all of these allocate.

mod convert;
mod handler;
mod request_body;
mod service;

pub use self::convert::ConvertError;
pub use self::handler::ServiceHandler;
pub use self::request_body::RequestBody;
pub use self::service::{HandlerService, ResponseBody};

type BoxError = Box<dyn std::error::Error + Send + Sync>;
