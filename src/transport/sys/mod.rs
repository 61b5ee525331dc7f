//! System calls that differ between platforms, or that no dependency offers safely.
//!
//! rustix offers some of these under its features `fs`, `process` and `thread`. Those would add a tenth to
//! a clean build of the server, for five calls.

#![allow(unsafe_code)]

#[cfg(all(unix, feature = "server"))]
mod calls;
#[cfg(unix)]
mod descriptors;
mod io;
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
pub(crate) use self::process::*;
#[cfg(all(unix, feature = "server"))]
pub(crate) use self::{calls::*, ring::Ring};
