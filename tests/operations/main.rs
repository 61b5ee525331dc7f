//! Running a server: TLS, PROXY, listeners, caps and hooks, with clients that others wrote.

mod algorithms;
mod caps;
mod certificates;
mod clients;
mod context;
mod expiry;
mod listeners;
mod observing;
mod pem;
mod providers;
mod proxy;
mod renegotiation;
mod renewal;
#[cfg(target_os = "linux")]
mod ring;
#[cfg(unix)]
mod spreading;
#[cfg(unix)]
mod stalls;
#[path = "../support/mod.rs"]
mod support;
mod testing;
mod tls;
mod tls_records;
mod traits;
mod unlimited;
