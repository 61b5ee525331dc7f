//! Asking the processor for memory that is about to be used.
//!
//! With a hundred requests under way, what each has left behind is out of the nearer caches when its
//! turn comes. Its code would then wait for one line after another, while lines that are asked for
//! together arrive together. That takes up to a tenth off a request in the `proxy-small` race while other
//! programs compete for the last cache, and next to nothing on an idle machine.

#![allow(unsafe_code)]

const LINE: usize = 64;
/// The most that is fetched of one value. The rest of a larger one is likely to be a buffer.
const MAX_LEN: usize = 4096;

/// Fetches `value` itself, and nothing that it points to.
#[inline]
pub(crate) fn prefetch<T: ?Sized>(value: &T) {
    let start = std::ptr::from_ref(value).addr();
    let end = start + size_of_val(value).min(MAX_LEN);
    let mut address = start & !(LINE - 1);
    while address < end {
        line(address);
        address += LINE;
    }
}

#[cfg(all(target_arch = "x86_64", not(miri)))]
#[inline]
fn line(address: usize) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 has SSE, and a prefetch neither reads nor faults, whatever the address.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(std::ptr::without_provenance(address)) }
}

/// Other processors have not been measured.
#[cfg(not(all(target_arch = "x86_64", not(miri))))]
#[inline]
fn line(_: usize) {}
