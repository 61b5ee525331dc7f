//! Exact allocation counts for the server, the client and the values in a message.

mod client;
#[path = "../support/counting.rs"]
mod counting;
#[cfg(feature = "http2")]
mod http2;
#[cfg(feature = "websocket")]
mod push;
mod routing;
mod server;
#[path = "../support/mod.rs"]
mod support;
mod values;
