//! What a server pushes to many clients: [`Broadcast`] channels, and server-sent [`Event`]s.

mod broadcast;
mod event;
mod payload;

pub use self::broadcast::Broadcast;
#[cfg(feature = "websocket")]
pub(crate) use self::broadcast::SharedMessage;
pub(crate) use self::broadcast::{Lagged, Subscription};
pub use self::event::Event;
pub use self::payload::{AsPayload, Payload};
