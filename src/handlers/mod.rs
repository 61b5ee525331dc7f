//! Ready-made handlers and middleware.

mod access_log;
mod compress;
mod cors;
#[cfg(feature = "files")]
pub(crate) mod files;
mod hosts;
mod limits;
mod metrics;
#[cfg(feature = "proxy")]
pub mod proxy;
mod rate_limit;
mod reloadable;
mod router;
#[cfg(feature = "tower")]
pub mod tower;
mod traced;
mod trusted_proxies;
mod util;

pub use self::access_log::{AccessLog, LogFormat};
pub use self::compress::Compress;
pub use self::cors::Cors;
#[cfg(feature = "files")]
pub use self::files::{Files, NotFound, send_file};
pub use self::hosts::Hosts;
pub use self::limits::{BodyLimit, MapErrors, Timeout};
pub use self::metrics::{Histogram, Metrics, Report, RequestTimes};
#[cfg(feature = "proxy")]
pub use self::proxy::ReverseProxy;
pub use self::rate_limit::RateLimit;
pub use self::reloadable::Reloadable;
pub use self::router::Router;
pub use self::router::rivals::check_forwarded_path;
pub use self::traced::Traced;
pub use self::trusted_proxies::TrustedProxies;
