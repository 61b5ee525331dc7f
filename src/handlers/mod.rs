//! Ready-made handlers and middleware. They use nothing but this crate's public API.

mod access_log;
mod cors;
mod escape;
mod limits;
mod metrics;
mod router;
#[cfg(feature = "tower")]
pub mod tower;

pub use self::access_log::{AccessLog, LogFormat};
pub use self::cors::Cors;
pub use self::limits::{BodyLimit, Timeout};
pub use self::metrics::{Metrics, Report};
pub use self::router::Router;
