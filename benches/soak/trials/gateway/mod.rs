//! The `gateway` and `proxy` examples, between clients and upstreams that are processes.

mod churn;
mod strain;
pub mod upstream;

pub use self::churn::churn;
pub use self::strain::{bodies, full_log};
