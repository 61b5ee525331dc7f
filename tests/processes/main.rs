//! What takes a second process.
//!
//! Each test runs an example, or this program again with itself as the only test. They are a program
//! of their own because a new process briefly holds the sockets of every other test.

#![cfg(target_os = "linux")]

mod child;
mod examples;
mod listeners;
#[cfg(feature = "self-signed")]
mod roots;
mod signals;
#[path = "../support/mod.rs"]
mod support;
