//! Exact allocation counts for the server and for the values in a message.

#[path = "../common/counting.rs"]
mod counting;
mod routing;
mod server;
mod values;
