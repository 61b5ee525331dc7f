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

mod addr;
mod boxed;
mod builder;
mod config;
mod erased_future;
mod error;
mod handle;
mod handler;
mod hooks;
mod http1;
#[cfg(feature = "http2")]
mod http2;
#[cfg(unix)]
mod inherit;
mod listener;
pub(crate) mod local;
mod panics;
mod peer;
mod request;
mod state;
mod stats;
mod supervisor;
#[cfg(feature = "tls")]
mod tls;
mod upstream;
#[cfg(feature = "websocket")]
mod websocket;
mod worker;

pub use self::boxed::{AnyThread, BoxHandler, Holds, OneThread, Threading};
pub use self::builder::Server;
pub use self::error::{Error, Outcome, Result};
pub use self::handle::ServerHandle;
pub use self::handler::{Around, Handler, Next, Streaming, streaming};
pub use self::hooks::{Completion, ConnectionInfo, ConnectionState};
pub use self::listener::Listener;
pub use self::local::LocalServer;
pub use self::request::{
    BodyReader, BodyWriter, Detached, EventStream, RequestCtx, ResponseFilter, Values,
};
pub(crate) use self::request::{BodySource, EncoderMemory, MAX_FILTERED_AT_ONCE, Sink};
pub use self::state::State;
pub use self::stats::Stats;
#[cfg(feature = "tls")]
pub use self::tls::{HandOff, Tls, TlsBuilder, TlsInfo};
pub use self::upstream::UpstreamInfo;
