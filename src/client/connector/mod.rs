//! Getting a connection or a stream for an exchange, from the pool or by dialling, and taking it back.

mod connections;
mod leased;
#[cfg(feature = "http2")]
mod multiplex;
mod route;

pub(super) use self::connections::{Connector, check_time};
pub(super) use self::leased::Leased;
