//! The server: its settings, its listeners, and what a handler works with.
//!
//! ```
//! use zerohttp::{RequestCtx, Server};
//!
//! async fn hello(ctx: &mut RequestCtx) {
//!     ctx.response.set_body("Hello!");
//! }
//!
//! let server = Server::new(hello).workers(2).start("127.0.0.1:0")?;
//! println!("listening on {}", server.local_addr());
//! server.shutdown();
//! server.wait()?;
//! # Ok::<(), std::io::Error>(())
//! ```

mod builder;
#[cfg_attr(not(unix), allow(dead_code, reason = "only a poller moves connections"))]
mod core;
mod driver;
mod handle;
pub(crate) mod local;
mod protocol;
mod request;
mod semaphore;
mod timeout;
#[cfg(feature = "tls")]
mod tls;

pub use self::builder::Server;
pub use self::core::completion::Completion;
pub use self::core::config::ErrorMapper;
pub use self::core::connection_info::{ConnectionInfo, ConnectionState};
pub use self::core::error::{Error, Outcome, Result};
pub use self::core::stats::Stats;
#[cfg(feature = "tls")]
pub use self::core::tls_info::TlsInfo;
pub use self::core::upstream::UpstreamInfo;
pub use self::core::values::Values;
pub use self::driver::listener::Listener;
pub use self::handle::ServerHandle;
pub use self::local::LocalServer;
#[cfg(feature = "push")]
pub use self::request::EventStream;
pub use self::request::app_state::State;
pub use self::request::boxed::{AnyThread, BoxHandler, BoxLayer, Holds, OneThread, Threading};
pub use self::request::handler::{Around, Handler, Layer, Next, Streaming, streaming};
pub use self::request::{
    BodyReader, BodySource, BodyWriter, ClientLeft, Detached, MAX_FILTERED_AT_ONCE, MemoryBudget,
    RequestCtx, ResponseFilter, Sink,
};
pub use self::semaphore::{Semaphore, SemaphorePermit};
pub use self::timeout::timeout;
#[cfg(feature = "tls")]
pub use self::tls::{HandOff, Tls, TlsBuilder};
pub use crate::blocking::run_blocking;
pub use crate::budget::Reservation;
pub use crate::sync::Sharded;
#[cfg(any(feature = "deployment", feature = "handlers"))]
pub use crate::transport::Networks;
