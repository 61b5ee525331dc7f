//! Ready-made handlers and middleware. They use nothing but this crate's public API.

mod router;

pub use self::router::Router;
