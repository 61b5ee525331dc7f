//! Classifies 32 bytes at a time into a bit mask, with the best instructions the processor has.
//!
//! An instruction set supplies one operation, [`Scan::classify`]. Everything built on it is safe
//! code, written once and compiled once per instruction set by [`with_best`].

#![allow(unsafe_code)]

#[cfg(all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"))]
mod neon;
mod portable;
#[cfg(test)]
mod tests;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
mod x86;

#[cfg(all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"))]
use neon as native;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
use x86 as native;

#[cfg(not(any(
    all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"),
    all(target_arch = "x86_64", target_feature = "sse2"),
)))]
mod native {
    use super::{Job, Portable};

    /// The scan that needs no detection.
    pub const BASELINE: Portable = Portable;

    /// Runs `job` with the only scan that this processor has.
    pub fn with_best<J: Job>(job: J) -> J::Output {
        job.run(Portable)
    }
}

pub use native::{BASELINE, with_best};
pub use portable::*;
