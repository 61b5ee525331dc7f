//! What the test programs share.
//!
//! A test of the server's behaviour goes inside [`in_each_setup`], which runs it on each driver and
//! over each protocol.
//!
//! `counting.rs` and `memory.rs` each replace the global allocator, so they are not part of this
//! module. A program that needs one names it by its path.

#![allow(dead_code, unused_imports, reason = "each program uses a part of it")]

mod bridge;
mod calls;
#[cfg(feature = "self-signed")]
mod certificates;
mod dice;
#[cfg(feature = "http2")]
pub mod frames;
mod handlers;
mod http1;
mod hyper_client;
mod login;
mod logs;
mod mock;
mod panics;
mod raw_client;
mod requests;
mod server;
mod setup;
mod site;
#[cfg(feature = "tls")]
mod tls;
mod transport;
mod waiting;
mod workers;

pub use self::calls::*;
#[cfg(feature = "self-signed")]
pub use self::certificates::*;
pub use self::dice::*;
pub use self::handlers::*;
pub use self::hyper_client::*;
pub use self::login::*;
pub use self::logs::*;
pub use self::mock::*;
pub use self::panics::*;
pub use self::raw_client::*;
pub use self::requests::*;
pub use self::server::*;
pub use self::setup::*;
pub use self::site::*;
#[cfg(feature = "tls")]
pub use self::tls::*;
pub use self::transport::Io;
pub use self::waiting::*;
pub use self::workers::*;
