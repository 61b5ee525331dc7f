//! HTTP/2 on one connection (RFC 9113).
//!
//! A busy [`connection`] reads frames and writes them. It gives each request a context, which one of
//! its [`runners`] polls. The request sees a [`stream`], and both reach the bytes through [`shared`].
//! What they hold is counted in [`memory`].

mod abandoned;
pub(super) mod connection;
mod memory;
mod runners;
pub(super) mod serve;
mod shared;
mod spares;
pub(super) mod stream;
