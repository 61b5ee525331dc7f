//! Bytes on a connection, for the server and the client: one stream type, TLS, buffers and timeouts.
//!
//! Reads and writes are polled rather than awaited, so that a caller can hold its state behind a
//! borrow that lasts one poll, and so that dropping a future never loses bytes.

pub(crate) mod body;
mod buffered_io;
mod grace;
mod linger;
mod message_reader;
#[cfg(any(feature = "client", feature = "deployment", feature = "handlers"))]
mod network;
mod pipe;
mod poll;
#[cfg(unix)]
mod polled;
#[cfg(feature = "client")]
mod response_reader;
mod stall;
mod stream;
pub(crate) mod sys;
mod timer;
#[cfg(feature = "tls")]
pub(crate) mod tls;
mod tunnel;
mod upgraded;

pub(crate) use self::buffered_io::{BufferedIo, READ_SLICE};
pub(crate) use self::grace::{Grace, timeout_with_grace};
pub(crate) use self::linger::{LONG_OUTPUT, Linger, LingerLimits, Receipt};
pub use self::message_reader::MessageReader;
#[cfg(feature = "client")]
pub(crate) use self::network::Network;
#[cfg(any(feature = "deployment", feature = "handlers"))]
pub use self::network::Networks;
pub(crate) use self::pipe::Pipe;
pub(crate) use self::poll::{now_or_never, poll_later, poll_read_buffered};
#[cfg(unix)]
pub(crate) use self::polled::{PolledSocket, Readiness, Registration, SocketKind};
#[cfg(feature = "client")]
pub(crate) use self::response_reader::{AfterResponse, ResponseReader};
pub(crate) use self::stall::{Activity, MinRate, Progress, StallTimer};
pub(crate) use self::stream::Stream;
pub(crate) use self::timer::{Timer, deadline_after, timeout_at};
pub use self::upgraded::Upgraded;
