//! State that each thread has for itself.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};

/// A `T` for each thread. Threads share them only if there are over twice as many as cores.
pub(super) struct PerThread<T>(Box<[Aligned<T>]>);

/// No two share a cache line.
#[repr(align(128))]
struct Aligned<T>(T);

impl<T> PerThread<T> {
    pub(super) fn new(make: impl Fn() -> T) -> Self {
        Self((0..2 * cores()).map(|_| Aligned(make())).collect())
    }

    #[inline]
    pub(super) fn own(&self) -> &T {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local! {
            static NUMBER: usize = THREADS.fetch_add(1, Ordering::Relaxed);
        }
        &self.0[NUMBER.with(|number| number % self.0.len())].0
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|aligned| &aligned.0)
    }
}

pub(super) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}
