//! Testing handlers without a socket.
//!
//! A [`TestServer`] runs the real connection loop in memory, under a plain `#[tokio::test]`. With
//! `start_paused = true`, timeouts pass in no time:
//!
//! ```
//! use tokio::io::{AsyncReadExt, AsyncWriteExt};
//! use zerohttp::{RequestCtx, testing::TestServer};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> std::io::Result<()> {
//! let server = TestServer::new(async |_: &mut RequestCtx| {});
//!
//! let (mut stream, mut answer) = (server.connect(), String::new());
//! stream.write_all(b"GET / HTTP/1.1\r\nHo").await?;
//! server.run(stream.read_to_string(&mut answer)).await?;
//!
//! assert!(answer.starts_with("HTTP/1.1 408 "));
//! # Ok(())
//! # }
//! ```

#[cfg(feature = "self-signed")]
mod certificate;
mod memory;
#[cfg(feature = "server")]
mod server;

#[cfg(feature = "self-signed")]
pub use self::certificate::TestCertificate;
pub use self::memory::{MemoryDialer, MemoryListener};
#[cfg(feature = "server")]
pub use self::server::TestServer;
