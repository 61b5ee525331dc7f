//! System calls that differ between platforms, or that no dependency offers safely.

#![allow(unsafe_code)]

#[cfg(unix)]
mod descriptors;
mod io;
mod process;

#[cfg(unix)]
pub(crate) use self::descriptors::*;
pub(crate) use self::io::*;
pub(crate) use self::process::*;
