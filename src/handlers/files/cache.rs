//! The entries that have been looked up, within a bound on memory and on open files.
//!
//! One store holds them and does the accounts. Each thread reads through a view of its own, so a
//! hit writes to no memory that another core touches. What leaves the store leaves every view.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::entry::Entry;

pub(super) type Key = Arc<[u8]>;

pub(super) struct Cache {
    /// Locked before a view, never after.
    store: Mutex<Store>,
    views: Box<[View]>,
    max_size: usize,
    max_open_files: usize,
}

/// Aligned so that no two share a cache line.
#[derive(Default)]
#[repr(align(128))]
struct View(Mutex<HashMap<Key, Arc<Entry>>>);

/// An entry in use is replaced each time it goes stale. So the order of insertion is near enough
/// the order of use, and a hit has nothing to record.
#[derive(Default)]
struct Store {
    entries: HashMap<Key, (u64, Arc<Entry>)>,
    by_age: BTreeMap<u64, Key>,
    /// Those that hold a file open.
    open_by_age: BTreeMap<u64, Key>,
    insertions: u64,
    size: usize,
    open_files: usize,
}

impl Cache {
    pub(super) fn new(threads: usize, max_size: usize, max_open_files: usize) -> Self {
        let views = (0..threads).map(|_| View::default()).collect();
        Self { store: Mutex::default(), views, max_size, max_open_files }
    }

    /// Lends `read` the entry that this thread last got for `path`, if it is still in the store.
    #[inline]
    pub(super) fn peek<T>(&self, path: &[u8], read: impl FnOnce(&Entry) -> T) -> Option<T> {
        lock(&self.view().0).get(path).map(|entry| read(entry))
    }

    /// The entry for `path`, which this thread can [`peek`](Self::peek) at from now on.
    pub(super) fn get(&self, path: &[u8]) -> Option<Arc<Entry>> {
        let store = lock(&self.store);
        let (key, (_, entry)) = store.entries.get_key_value(path)?;
        lock(&self.view().0).insert(Arc::clone(key), Arc::clone(entry));
        Some(Arc::clone(entry))
    }

    /// Replaces or removes the entry for `key`, and evicts the oldest to make room. This may close
    /// files, which can block.
    pub(super) fn set(&self, key: &Key, entry: Option<&Arc<Entry>>) {
        // Declared first, so that it is dropped after the lock.
        let mut gone = Vec::new();
        let mut store = lock(&self.store);
        gone.extend(self.remove(&mut store, key));
        let fits = |entry: &&Arc<Entry>| {
            entry.heap_size() <= self.max_size && entry.open_files() <= self.max_open_files
        };
        if let Some(entry) = entry.filter(fits) {
            store.insert(key, entry);
        }
        while let Some(oldest) = self.surplus(&store) {
            gone.extend(self.remove(&mut store, &oldest));
        }
    }

    pub(super) fn has_open_files(&self) -> bool {
        lock(&self.store).open_files > 0
    }

    /// Lets go of open files that have changed, so that a deleted one gives back its space. Blocks.
    pub(super) fn sweep(&self) {
        let store = lock(&self.store);
        let with_entry = |key: &Key| (Arc::clone(key), Arc::clone(&store.entries[key].1));
        let open: Vec<_> = store.open_by_age.values().map(with_entry).collect();
        drop(store);
        for (key, _) in open.iter().filter(|(_, entry)| !entry.is_intact()) {
            self.set(key, None);
        }
    }

    fn surplus(&self, store: &Store) -> Option<Key> {
        let open = store.open_by_age.values().next();
        let any = store.by_age.values().next().filter(|_| store.size > self.max_size);
        open.filter(|_| store.open_files > self.max_open_files).or(any).cloned()
    }

    fn remove(&self, store: &mut Store, path: &[u8]) -> Option<Arc<Entry>> {
        let entry = store.remove(path)?;
        for view in &self.views {
            lock(&view.0).remove(path);
        }
        Some(entry)
    }

    #[inline]
    fn view(&self) -> &View {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local! {
            static NUMBER: usize = THREADS.fetch_add(1, Ordering::Relaxed);
        }
        &self.views[NUMBER.with(|number| number % self.views.len())]
    }
}

impl Store {
    fn insert(&mut self, key: &Key, entry: &Arc<Entry>) {
        self.insertions += 1;
        self.entries.insert(Arc::clone(key), (self.insertions, Arc::clone(entry)));
        self.by_age.insert(self.insertions, Arc::clone(key));
        if entry.open_files() > 0 {
            self.open_by_age.insert(self.insertions, Arc::clone(key));
        }
        self.size += entry.heap_size();
        self.open_files += entry.open_files();
    }

    fn remove(&mut self, path: &[u8]) -> Option<Arc<Entry>> {
        let (age, entry) = self.entries.remove(path)?;
        self.by_age.remove(&age);
        self.open_by_age.remove(&age);
        self.size -= entry.heap_size();
        self.open_files -= entry.open_files();
        Some(entry)
    }
}

/// No code of the user's runs under these locks, so a panic cannot leave their data half changed.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
