//! Sharing data between threads: locking that ignores poison, and a value for each core.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

/// Locks `mutex`, even if it is poisoned. For data that is never half changed while code that may
/// panic runs.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A `T` for each core, so that workers seldom touch the same one.
pub(crate) struct Sharded<T>(Box<[Padded<T>]>);

/// Has its cache lines to itself.
#[repr(align(64))]
struct Padded<T>(T);

impl<T> Sharded<T> {
    pub(crate) fn new(make: impl Fn() -> T) -> Self {
        static CORES: LazyLock<usize> =
            LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
        Self((0..*CORES).map(|_| Padded(make())).collect())
    }

    /// The index of this thread's shard. Threads are given the shards in turn, so several may share one.
    #[inline]
    pub(crate) fn own_index(&self) -> usize {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static NUMBER: usize = THREADS.fetch_add(1, Ordering::Relaxed));
        NUMBER.with(|number| number % self.0.len())
    }

    #[inline]
    pub(crate) fn get(&self, index: usize) -> &T {
        &self.0[index].0
    }

    #[inline]
    pub(crate) fn own(&self) -> &T {
        self.get(self.own_index())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|padded| &padded.0)
    }
}

impl<T: Default> Default for Sharded<T> {
    fn default() -> Self {
        Self::new(T::default)
    }
}
