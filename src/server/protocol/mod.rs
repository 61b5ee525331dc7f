//! What a request needs of the wire, and each protocol's way of giving it.
//!
//! [`interface`] is the contract, which [`http1`] and `http2` fulfil. A request holds [`any`] of them.

pub(super) mod any;
pub(super) mod http1;
#[cfg(feature = "http2")]
pub(super) mod http2;
pub(super) mod interface;
#[cfg(feature = "websocket")]
pub(super) mod websocket;
