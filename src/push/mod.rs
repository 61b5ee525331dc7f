//! What a server pushes to many clients: [`Broadcast`] channels, and server-sent [`Event`]s.

mod broadcast;
mod event;
mod followed;
mod message;
mod payload;
mod unsent;

pub use self::broadcast::Broadcast;
pub(crate) use self::broadcast::Lagged;
#[cfg(feature = "websocket")]
pub(crate) use self::broadcast::Subscription;
pub use self::event::Event;
pub(crate) use self::followed::Followed;
pub(crate) use self::message::SharedMessage;
pub use self::payload::{AsPayload, Payload};
pub(crate) use self::unsent::Unsent;
