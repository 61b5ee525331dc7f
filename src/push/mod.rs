//! What a server pushes to many clients: [`Broadcast`] channels, and server-sent [`Event`]s.

mod broadcast;
mod event;
mod followed;
mod payload;
mod unsent;

pub use self::broadcast::Broadcast;
#[cfg(feature = "websocket")]
pub(crate) use self::broadcast::Subscription;
pub(crate) use self::broadcast::{Lagged, SharedMessage};
pub use self::event::Event;
pub(crate) use self::followed::Followed;
pub use self::payload::{AsPayload, Payload};
pub(crate) use self::unsent::Unsent;
