//! What only HTTP/2 has. The tests of behaviour that both protocols share run on it too.

mod client;
mod dials;
mod fields;
mod flow;
mod grpc;
mod limits;
#[path = "../support/memory.rs"]
mod memory;
mod neighbours;
mod peers;
mod quiet_streams;
mod resends;
mod server;
mod slow_uploads;
#[path = "../support/mod.rs"]
mod support;
