//! What a server pushes to many clients: [`Broadcast`] channels, and server-sent [`Event`]s.

mod broadcast;
mod event;
mod followed;
mod payload;

pub use self::broadcast::Broadcast;
#[cfg(feature = "websocket")]
pub(crate) use self::broadcast::{Lagged, SharedMessage, Subscription};
pub use self::event::Event;
pub(crate) use self::followed::Followed;
pub use self::payload::{AsPayload, Payload};
