//! Running a server: TLS, PROXY, listeners, caps and hooks, with clients that others wrote.

mod caps;
mod certificates;
mod clients;
mod context;
mod expiry;
mod listeners;
mod observing;
mod providers;
mod proxy;
#[path = "../support/mod.rs"]
mod support;
mod testing;
mod tls;
mod tls_records;
mod traits;
mod unlimited;
