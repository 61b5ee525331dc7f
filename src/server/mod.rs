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

mod boxed;
mod builder;
mod config;
mod conn;
mod ctx;
mod erased;
mod error;
mod handler;
mod hooks;
mod run;
mod slot;
mod stats;
#[cfg(feature = "tls")]
mod tls;

pub use self::boxed::{AnyThread, BoxHandler, Holds, OneThread, Threading};
pub use self::builder::Server;
pub use self::ctx::{
    BodyReader, BodyWriter, DecodedBody, Detached, RequestCtx, ResponseFilter, Values,
};
pub use self::error::{Error, Result};
pub use self::handler::{Around, Handler, Next, Outcome, Streaming, streaming};
pub use self::hooks::{Completion, ConnectionInfo, ConnectionState};
pub use self::run::{Listener, LocalServer, ServerHandle};
pub use self::stats::Stats;
#[cfg(feature = "tls")]
pub use self::tls::{HandOff, Tls, TlsBuilder, TlsInfo};
