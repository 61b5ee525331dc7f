//! System calls that differ between platforms, or that no dependency offers safely.
//!
//! rustix offers some of these under its features `fs`, `process` and `thread`. Those would add a tenth to
//! a clean build of the server, for five calls.

#![allow(unsafe_code)]

#[cfg(unix)]
mod descriptors;
mod io;
mod process;

#[cfg(unix)]
pub(crate) use self::descriptors::*;
pub(crate) use self::io::*;
pub(crate) use self::process::*;
