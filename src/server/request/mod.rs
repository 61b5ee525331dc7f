//! One request, whatever protocol carries it.
//!
//! [`run`] calls the handler with a [`ctx`], and [`finish`] sends what that has left in the
//! response, or in a [`source`]. The context and the handles that it gives out share a [`state`], which
//! applies the request's filters. The [`exchange`] in it knows how far reading and writing have come, and
//! has the protocol move the bytes. The [`record`] is what the completion hook is told.

pub(super) mod app_state;
mod blocking;
pub(super) mod boxed;
pub(super) mod ctx;
mod decoded;
pub(super) mod detached;
mod erased_future;
#[cfg(feature = "push")]
mod event_writer;
#[cfg(feature = "push")]
mod events;
pub(super) mod exchange;
mod failure;
mod filter;
mod filter_stack;
mod finish;
#[cfg(feature = "multipart")]
mod forms;
pub(super) mod handler;
mod late_edits;
mod memory;
mod metering;
mod params;
mod reader;
mod record;
mod relay;
mod reserve;
pub(super) mod run;
mod send;
mod sink;
mod source;
mod spawn;
pub(super) mod state;
mod waiters;
#[cfg(feature = "websocket")]
mod websocket;
mod writer;

pub use self::ctx::RequestCtx;
pub use self::detached::Detached;
#[cfg(feature = "push")]
pub use self::events::EventStream;
pub use self::exchange::ClientLeft;
pub use self::filter::{MAX_FILTERED_AT_ONCE, ResponseFilter};
pub use self::reader::BodyReader;
pub use self::reserve::MemoryBudget;
pub use self::sink::Sink;
pub use self::source::BodySource;
pub use self::writer::BodyWriter;
