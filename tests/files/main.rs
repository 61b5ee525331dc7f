//! Static files and compression.

mod allocations;
mod cache;
mod changes;
#[cfg(all(feature = "gzip", feature = "brotli"))]
mod codings;
#[cfg(all(feature = "gzip", feature = "brotli"))]
mod compress;
mod conditions;
mod confinement;
#[path = "../support/counting.rs"]
mod counting;
mod limits;
mod serving;
#[path = "../support/mod.rs"]
mod support;
#[cfg(target_os = "linux")]
mod warm;
