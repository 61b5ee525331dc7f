//! The client, against hyper and against scripted servers.

mod balancing;
mod blocked_threads;
#[cfg(feature = "blocking")]
mod blocking;
mod builder;
mod cancelling;
mod content;
mod deadlines;
mod dialling;
mod exchanges;
mod failures;
mod fetch;
mod filter;
mod interceptors;
mod layers;
mod logins;
mod messages;
mod pool;
mod proxies;
mod redirects;
mod retries;
mod secrets;
mod sloppy;
#[cfg(target_os = "linux")]
mod stopped;
mod streams;
#[path = "../support/mod.rs"]
mod support;
#[cfg(feature = "tls")]
mod tls;
mod with_hyper;
