//! WebSockets (RFC 6455), for the server and the client. Needs the feature `websocket`.
//!
//! ```
//! use zerohttp::{Client, RequestCtx, Result, Server};
//!
//! async fn echo(ctx: &mut RequestCtx) -> Result {
//!     ctx.websocket(async |mut socket| {
//!         while let Some(message) = socket.recv().await? {
//!             socket.send(message).await?;
//!         }
//!         Ok(())
//!     })
//! }
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result {
//! let server = Server::new(echo).workers(1).start("127.0.0.1:0")?;
//! let mut socket = Client::new().websocket(format!("ws://{}/", server.local_addr())).await?;
//! socket.send("hello").await?;
//! assert_eq!(socket.recv().await?.unwrap().text(), Some("hello"));
//! # Ok(()) }
//! ```

mod buffer;
mod deflate;
mod endpoint;
mod error;
mod inbox;
mod liveness;
mod memory;
mod message;
mod outbox;
mod scheduling;
mod settings;
mod socket;
mod subscriptions;

pub(crate) use self::endpoint::Endpoint;
pub use self::error::{CloseCode, Error};
pub use self::message::Message;
pub(crate) use self::settings::Agreed;
pub use self::settings::Settings;
pub use self::socket::{Receiver, Sender, WebSocket};
