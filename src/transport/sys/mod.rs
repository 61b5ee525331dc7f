//! System calls that differ between platforms, or that no dependency offers safely.
//!
//! rustix has safe forms of `poll`, `getrlimit` and the calls for affinity. But the features that hold them
//! take a twentieth of the whole build without default features, so these go through libc.

#![allow(unsafe_code)]

#[cfg(unix)]
mod descriptors;
mod io;
mod process;

#[cfg(unix)]
pub(crate) use self::descriptors::*;
pub(crate) use self::io::*;
pub(crate) use self::process::*;
