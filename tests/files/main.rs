//! Static files and compression.

mod allocations;
mod cache;
#[cfg(all(feature = "gzip", feature = "brotli"))]
mod codings;
#[cfg(all(feature = "gzip", feature = "brotli"))]
mod compress;
mod conditions;
mod confinement;
#[path = "../common/counting.rs"]
mod counting;
mod harness;
mod serving;
