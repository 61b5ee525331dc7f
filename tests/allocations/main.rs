//! Exact allocation counts for the server, the client and the values in a message.

mod client;
#[path = "../common/counting.rs"]
mod counting;
mod routing;
mod server;
mod values;
