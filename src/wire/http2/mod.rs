//! HTTP/2 as bytes (RFC 9113), for both sides.
//!
//! An [`Endpoint`] takes frames and gives events, and queues the frames that its owner asks for. It
//! is a [`Session`], which is all that an idle connection keeps, and a table of streams.

#![allow(missing_docs, missing_debug_implementations, reason = "public only to the fuzzers")]

mod cancels;
mod endpoint;
mod error;
mod flood;
pub mod frame;
pub mod hpack;
mod inbox;
mod outbox;
mod receiver;
mod section;
mod sender;
mod session;
mod settings;
mod streams;
#[cfg(test)]
mod tests;
mod windows;

pub use self::endpoint::{Endpoint, Holdup};
pub use self::error::{ErrorCode, Fault, Reset};
pub use self::receiver::{Event, GoAway};
pub use self::section::{Section, is_connection_specific};
pub use self::session::{Closing, Role, Session};
pub use self::settings::Http2Settings;
pub use self::streams::{Stream, StreamKey};
pub use self::windows::CALM_SIZE;
