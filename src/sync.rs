//! Sharing between threads and tasks: locking that ignores poison, a value for each core, and a set
//! of wakers.

use std::fmt;
#[cfg(unix)]
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::task::{Wake, Waker};

/// Locks `mutex`, even if it is poisoned. For data that is never half changed while code that may
/// panic runs.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How many cores the first thread to ask could use.
pub(crate) fn cores() -> usize {
    // Finding this out reads several files.
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// A guard that can let go of its lock for a while.
#[cfg(unix)]
pub(crate) struct Unlockable<'a, T> {
    mutex: &'a Mutex<T>,
    guard: Option<MutexGuard<'a, T>>,
}

#[cfg(unix)]
impl<'a, T> Unlockable<'a, T> {
    pub(crate) fn lock(mutex: &'a Mutex<T>) -> Self {
        Self { mutex, guard: Some(lock(mutex)) }
    }

    /// Runs `work` without the lock.
    #[inline(always)]
    pub(crate) fn unlocked<R>(&mut self, work: impl FnOnce() -> R) -> R {
        self.guard = None;
        let result = work();
        self.guard = Some(lock(self.mutex));
        result
    }
}

#[cfg(unix)]
impl<T> Deref for Unlockable<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.guard.as_ref().expect("it is locked outside `unlocked`")
    }
}

#[cfg(unix)]
impl<T> DerefMut for Unlockable<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.guard.as_mut().expect("it is locked outside `unlocked`")
    }
}

/// Several `T`s, of which each thread works on one, so that workers do not contend for a lock or a
/// cache line. It suits what every request writes and few read, such as a counter.
///
/// ```
/// use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
/// use zerohttp::server::Sharded;
///
/// let hits = Sharded::<AtomicU64>::default();
/// std::thread::scope(|scope| {
///     for _ in 0..4 {
///         scope.spawn(|| hits.local().fetch_add(1, Relaxed));
///     }
/// });
/// assert_eq!(hits.iter().map(|shard| shard.load(Relaxed)).sum::<u64>(), 4);
/// ```
pub struct Sharded<T>(Box<[Padded<T>]>);

/// Keeps two shards out of one cache line, and out of the pair that is prefetched together.
#[repr(align(128))]
struct Padded<T>(T);

impl<T> Sharded<T> {
    /// Makes a shard for each core.
    pub fn new(make: impl FnMut() -> T) -> Self {
        Self::with_count(cores(), make)
    }

    /// Makes `count` shards, or one if that is zero.
    pub fn with_count(count: usize, mut make: impl FnMut() -> T) -> Self {
        Self((0..count.max(1)).map(|_| Padded(make())).collect())
    }

    /// This thread's shard, which is always the same. Threads are given the shards in turn, so
    /// several may share one.
    pub fn local(&self) -> &T {
        self.get(self.local_index())
    }

    /// All the shards.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|padded| &padded.0)
    }

    pub(crate) fn local_index(&self) -> usize {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static NUMBER: usize = THREADS.fetch_add(1, Ordering::Relaxed));
        NUMBER.with(|number| number % self.0.len())
    }

    pub(crate) fn get(&self, index: usize) -> &T {
        &self.0[index].0
    }
}

impl<T: Default> Default for Sharded<T> {
    fn default() -> Self {
        Self::new(T::default)
    }
}

impl<T: fmt::Debug> fmt::Debug for Sharded<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// The tasks that wait for one thing. Each is in the set once, until it is woken.
///
/// There is nearly always one at most, and that allocates nothing. The list for more is kept until
/// the set is dropped, so it is allocated once.
#[derive(Default)]
pub(crate) struct WakerSet(Waiters);

#[derive(Default)]
enum Waiters {
    #[default]
    None,
    One(Waker),
    Many(Arc<WakerList>),
}

impl WakerSet {
    /// Adds the task of `waker`, unless it is in the set.
    pub(crate) fn register(&mut self, waker: &Waker) {
        match &self.0 {
            Waiters::None => self.0 = Waiters::One(waker.clone()),
            Waiters::One(only) if only.will_wake(waker) => {}
            Waiters::One(first) => {
                let both = vec![first.clone(), waker.clone()];
                self.0 = Waiters::Many(Arc::new(WakerList(Mutex::new(both))));
            }
            Waiters::Many(list) => {
                let mut wakers = lock(&list.0);
                if !wakers.iter().any(|other| other.will_wake(waker)) {
                    wakers.push(waker.clone());
                }
            }
        }
    }

    /// Takes out a task that is running, and so needs no wake-up.
    pub(crate) fn remove(&mut self, waker: &Waker) {
        match &self.0 {
            Waiters::One(only) if only.will_wake(waker) => self.0 = Waiters::None,
            Waiters::None | Waiters::One(_) => {}
            Waiters::Many(list) => lock(&list.0).retain(|other| !other.will_wake(waker)),
        }
    }

    /// Empties the set without waking anybody.
    #[cfg(feature = "http2")]
    #[inline]
    pub(crate) fn clear(&mut self) {
        match &self.0 {
            Waiters::None => {}
            Waiters::One(_) => self.0 = Waiters::None,
            Waiters::Many(list) => lock(&list.0).clear(),
        }
    }

    /// Wakes all the tasks, which leaves the set empty.
    #[inline] // Each request calls this, and finds nobody.
    pub(crate) fn wake_all(&mut self) {
        if !matches!(self.0, Waiters::None) {
            self.wake_waiters();
        }
    }

    /// Whether it is as new: no task is in it, and it has no list.
    pub(crate) fn is_unused(&self) -> bool {
        matches!(self.0, Waiters::None)
    }

    fn wake_waiters(&mut self) {
        if let Waiters::Many(list) = &self.0 {
            list.wake_by_ref();
        } else if let Waiters::One(only) = std::mem::take(&mut self.0) {
            only.wake();
        }
    }

    /// A waker that wakes the whole set, or `None` if that has never held two tasks.
    ///
    /// A stream or a timer wakes only the task that polled it last. If several wait for it, poll it
    /// with this waker.
    pub(crate) fn combined(&self) -> Option<Waker> {
        match &self.0 {
            Waiters::Many(list) => Some(Arc::clone(list).into()),
            Waiters::None | Waiters::One(_) => None,
        }
    }
}

struct WakerList(Mutex<Vec<Waker>>);

impl Wake for WakerList {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        for waker in lock(&self.0).drain(..) {
            waker.wake();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Task(AtomicUsize);

    impl Wake for Task {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Ordering::Relaxed);
        }
    }

    fn wakes(tasks: &[Arc<Task>; 2]) -> [usize; 2] {
        tasks.each_ref().map(|task| task.0.load(Ordering::Relaxed))
    }

    #[test]
    fn a_thread_keeps_its_shard_and_there_is_always_one() {
        for (count, made) in [(0, 1), (3, 3)] {
            let sharded = Sharded::with_count(count, AtomicUsize::default);
            sharded.local().fetch_add(1, Ordering::Relaxed);
            assert_eq!(sharded.local().load(Ordering::Relaxed), 1);
            assert_eq!(sharded.iter().count(), made);
        }
    }

    #[test]
    fn a_task_is_woken_once_unless_it_was_removed() {
        let tasks: [Arc<Task>; 2] = Default::default();
        let [first, second] = tasks.clone().map(Waker::from);
        let mut set = WakerSet::default();
        set.register(&first);
        set.register(&first);
        set.remove(&second);
        assert!(set.combined().is_none());
        set.wake_all();
        set.wake_all();
        assert_eq!(wakes(&tasks), [1, 0]);

        for waker in [&first, &second, &second] {
            set.register(waker);
        }
        set.remove(&first);
        set.wake_all();
        assert_eq!(wakes(&tasks), [1, 1]);
    }

    #[test]
    fn two_tasks_share_one_list_from_wait_to_wait() {
        let tasks: [Arc<Task>; 2] = Default::default();
        let [first, second] = tasks.clone().map(Waker::from);
        let mut set = WakerSet::default();
        set.register(&first);
        set.register(&second);
        let combined = set.combined().unwrap();
        for wait in 1..=3 {
            set.wake_all();
            assert_eq!(wakes(&tasks), [wait; 2]);
            set.register(&first);
            set.register(&second);
            assert_eq!(set.combined().unwrap().data(), combined.data());
        }
        combined.wake();
        assert_eq!(wakes(&tasks), [4; 2]);
    }
}
