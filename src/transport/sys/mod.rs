//! System calls that differ between platforms, or that no dependency offers safely.
//!
//! rustix offers some of these under its features `fs`, `process` and `thread`. Those would add a tenth to
//! a clean build of the server, for five calls.

#![allow(unsafe_code)]

#[cfg(all(unix, feature = "server"))]
mod calls;
#[cfg(unix)]
mod descriptors;
#[cfg_attr(miri, allow(dead_code))]
mod io;
#[cfg(miri)]
mod miri;
mod process;
#[cfg(all(unix, feature = "server"))]
#[cfg_attr(
    not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))),
    path = "no_ring.rs"
)]
mod ring;

#[cfg(unix)]
pub(crate) use self::descriptors::*;
pub(crate) use self::io::*;
// These hide the real ones.
#[cfg(miri)]
pub(crate) use self::miri::{Watch, announce_events, recv, send, send as send_more, watch};
pub(crate) use self::process::*;
#[cfg(all(unix, feature = "server"))]
pub(crate) use self::{calls::*, ring::Ring};
