//! Ready-made handlers and middleware. They use nothing but this crate's public API.

mod access_log;
mod compress;
mod cors;
mod escape;
pub(crate) mod files;
mod limits;
mod metrics;
mod router;
#[cfg(feature = "tower")]
pub mod tower;

pub use self::access_log::{AccessLog, LogFormat};
pub use self::compress::Compress;
pub use self::cors::Cors;
pub use self::files::{Files, NotFound, send_file};
pub use self::limits::{BodyLimit, Timeout};
pub use self::metrics::{Metrics, Report};
pub use self::router::Router;
