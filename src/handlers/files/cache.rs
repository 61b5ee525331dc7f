//! The entries that have been looked up, within a bound on memory and one on open files.
//!
//! One store holds them. Each thread reads through a view of its own, and notes there when it used
//! an entry, so a hit writes to no memory that another core touches. What leaves the store leaves
//! every view. The store's lock is held to deal with a few entries, and never over a system call.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use tokio::time::Instant;

use super::admission::{Claim, History, Need};
use super::disk::Blocking;
use super::entry::Entry;
use super::queue::Queue;
use super::room::{Lease, Room};
use crate::handlers::util::lock;
use crate::server::{Sharded, run_blocking};

/// How many entries are looked at to find one that has not been used lately.
const SEARCH_LEN: usize = 16;

pub(super) type Key = Arc<[u8]>;

pub(super) struct Cache {
    /// Locked before a view, never after.
    store: Mutex<Store>,
    views: Sharded<Mutex<HashMap<Key, ViewEntry>>>,
    room: Arc<Room>,
    max_open_files: usize,
    /// For the files that a worker evicts and may not close.
    closings: Queue,
}

struct ViewEntry {
    entry: Arc<Entry>,
    used: Instant,
}

#[derive(Default)]
struct Store {
    slots: HashMap<Key, Slot>,
    by_use: BTreeMap<Rank, Key>,
    /// Those that hold a file open.
    open_by_use: BTreeMap<Rank, Key>,
    insertions: u64,
    open_files: usize,
    history: History,
}

struct Slot {
    entry: Arc<Entry>,
    rank: Rank,
    /// For the entry's [`overhead`]. Its contents have their own.
    lease: Lease,
}

/// The last use that the store has heard of, and a number that tells equal ones apart.
type Rank = (Instant, u64);

/// About how many bytes an entry takes without its contents, with its place in the cache.
pub(super) fn overhead(path: &[u8]) -> usize {
    1024 + 2 * path.len()
}

impl Cache {
    pub(super) fn new(max_size: usize, max_open_files: usize) -> Self {
        let store = Mutex::default();
        let views = per_thread(Mutex::default);
        Self { store, views, room: Room::new(max_size), max_open_files, closings: Queue::new(1) }
    }

    /// Lends `read` the entry that this thread last got for `path`, if it is still in the store.
    #[inline]
    pub(super) fn peek<T>(
        &self,
        path: &[u8],
        now: Instant,
        read: impl FnOnce(&Entry) -> T,
    ) -> Option<T> {
        lock(self.views.local()).get_mut(path).map(|viewed| {
            viewed.used = now;
            read(&viewed.entry)
        })
    }

    /// The entry for `path`, which this thread can [`peek`](Self::peek) at from now on.
    pub(super) fn get(&self, path: &[u8], now: Instant) -> Option<Arc<Entry>> {
        if let Some(viewed) = lock(self.views.local()).get_mut(path) {
            viewed.used = now;
            return Some(Arc::clone(&viewed.entry));
        }
        let store = lock(&self.store);
        let (key, Slot { entry, .. }) = store.slots.get_key_value(path)?;
        let viewed = ViewEntry { entry: Arc::clone(entry), used: now };
        lock(self.views.local()).insert(Arc::clone(key), viewed);
        Some(Arc::clone(entry))
    }

    pub(super) fn claim(&self, path: &[u8], need: Need, now: Instant) -> Claim {
        lock(&self.store).history.claim(path, need, now)
    }

    /// Whether [`reserve`](Self::reserve) is worth a trip to the blocking pool.
    pub(super) fn may_reserve(&self, claim: &Claim, len: usize) -> bool {
        len <= self.room.free() || self.victim(&mut lock(&self.store), claim, Store::all).is_some()
    }

    pub(super) fn has_open_files(&self) -> bool {
        lock(&self.store).open_files > 0
    }

    /// The entry in `order` that was used longest ago, if it has to make way for `claim`.
    fn victim(
        &self,
        store: &mut Store,
        claim: &Claim,
        order: fn(&Store) -> &BTreeMap<Rank, Key>,
    ) -> Option<(Key, Instant)> {
        let mut oldest = None;
        for _ in 0..SEARCH_LEN {
            let Some((&(ranked, _), key)) = order(store).first_key_value() else { break };
            let key = Arc::clone(key);
            let uses = self.views.iter().filter_map(|view| Some(lock(view).get(&key)?.used));
            let used = uses.fold(ranked, Instant::max);
            oldest = Some((Arc::clone(&key), used));
            if used == ranked {
                break;
            } else if let Some(Slot { entry, lease, .. }) = store.remove(&key) {
                store.insert(key, entry, lease, used);
            }
        }
        let victim = oldest
            .filter(|(key, used)| claim.may_evict(*used, store.slots[key].entry.has_copies()));
        if victim.is_none() {
            store.history.refused(claim);
        }
        victim
    }

    /// The caller drops the slot once it has unlocked the store.
    fn take(&self, store: &mut Store, path: &[u8]) -> Option<Slot> {
        let slot = store.remove(path)?;
        for view in self.views.iter() {
            lock(view).remove(path);
        }
        Some(slot)
    }
}

/// These may close files, which can block. Where that is refused, the caller has to see to the entry
/// that it replaces or removes.
impl Cache {
    /// Leases `len` bytes for `path`, for which it evicts as far as `claim` allows. An entry frees
    /// only what no response is still sending.
    pub(super) fn reserve(
        &self,
        path: &[u8],
        claim: &Claim,
        len: usize,
        blocking: Blocking,
    ) -> Option<Lease> {
        let lacking = len.saturating_sub(self.room.free());
        // What compressions and responses hold cannot be evicted, and the rest should not go in vain.
        if lacking > 0 && !lock(&self.store).others_hold(path, lacking) {
            return None;
        }
        loop {
            if let Some(lease) = self.room.lease(len) {
                if claim.is_repeated() {
                    lock(&self.store).history.admitted(claim);
                }
                return Some(lease);
            }
            let mut store = lock(&self.store);
            let (key, used) = self.victim(&mut store, claim, Store::all)?;
            let slot = self.take(&mut store, &key)?;
            store.history.evicted(&key, Need::Memory, used);
            if slot.entry.has_copies() {
                store.history.evicted(&key, Need::Copy, used);
            }
            drop(store);
            self.discard(slot.entry, blocking);
        }
    }

    /// Makes `entry` the one for `key`, if `claim` gets it room. Without room for its open files it
    /// is kept without them, since its compressed copies need none.
    pub(super) fn set(
        &self,
        key: &Key,
        entry: &Arc<Entry>,
        claim: impl FnOnce() -> Claim,
        blocking: Blocking,
    ) {
        if !entry.is_counted() {
            return self.remove(key);
        }
        let now = entry.checked.get();
        let mut store = lock(&self.store);
        let mut lease = None;
        if !store.slots.contains_key(key) {
            drop(store);
            lease = self.reserve(key, &claim(), overhead(key), blocking);
            store = lock(&self.store);
        }
        // A closed entry that this lookup has renewed stays in place, unless the file can stay open.
        let old = store.slots.get(key).map(|slot| &slot.entry);
        let is_renewed =
            old.is_some_and(|old| old.open_files() == 0 && old.checked.was_renewed_at(now));
        let replaced = if is_renewed { None } else { self.take(&mut store, key) };
        let (replaced, old_lease) = replaced.map(|slot| (slot.entry, slot.lease)).unzip();
        let lease = lease.or(old_lease);
        if lease.is_none() && !is_renewed {
            return;
        }
        let mut evicted = Vec::new();
        let claim = store.history.claim(key, Need::OpenFiles, now);
        let stays_open = self.close_for(&mut store, &claim, entry.open_files(), &mut evicted);
        if (stays_open || !is_renewed)
            && let Some(lease) = self.take(&mut store, key).map(|slot| slot.lease).or(lease)
        {
            let kept = if stays_open { Arc::clone(entry) } else { entry.closed().into() };
            store.insert(Arc::clone(key), kept, lease, now);
        }
        drop(store);
        drop(replaced);
        for entry in evicted {
            self.discard(entry, blocking);
        }
    }

    fn discard(&self, entry: Arc<Entry>, blocking: Blocking) {
        if blocking == Blocking::Refused && entry.is_slow_to_close() {
            let closings = self.closings.clone();
            tokio::spawn(
                async move { run_blocking(closings.permit().await, || drop(entry)).await },
            );
        }
    }

    pub(super) fn remove(&self, path: &[u8]) {
        let slot = self.take(&mut lock(&self.store), path);
        drop(slot);
    }

    /// Lets go of open files that have changed, so that a deleted one gives back its space.
    pub(super) fn sweep(&self) {
        let keys = Vec::from_iter(lock(&self.store).open_by_use.values().cloned());
        for key in keys {
            let entry = lock(&self.store).slots.get(&key).map(|slot| Arc::clone(&slot.entry));
            if entry.is_some_and(|entry| entry.has_changed_file()) {
                self.remove(&key);
            }
        }
    }

    /// Makes room for `files` more open ones, if `claim` allows. Those to close are put in `to_drop`.
    fn close_for(
        &self,
        store: &mut Store,
        claim: &Claim,
        files: usize,
        to_drop: &mut Vec<Arc<Entry>>,
    ) -> bool {
        let Some(max_others) = self.max_open_files.checked_sub(files) else { return false };
        while store.open_files > max_others {
            let Some((key, used)) = self.victim(store, claim, Store::open) else { return false };
            let Some(Slot { entry, lease, .. }) = self.take(store, &key) else { return false };
            store.history.evicted(&key, Need::OpenFiles, used);
            store.insert(key, entry.closed().into(), lease, used);
            to_drop.push(entry);
        }
        true
    }
}

impl Store {
    fn all(&self) -> &BTreeMap<Rank, Key> {
        &self.by_use
    }

    fn open(&self) -> &BTreeMap<Rank, Key> {
        &self.open_by_use
    }

    /// Whether the entries other than that for `path` have `len` bytes between them.
    fn others_hold(&self, path: &[u8], mut len: usize) -> bool {
        self.by_use.values().filter(|key| ***key != *path).any(|key| {
            len = len.saturating_sub(overhead(key) + self.slots[key].entry.leased());
            len == 0
        })
    }

    fn insert(&mut self, key: Key, entry: Arc<Entry>, lease: Lease, used: Instant) {
        self.insertions += 1;
        let rank = (used, self.insertions);
        self.by_use.insert(rank, Arc::clone(&key));
        if entry.open_files() > 0 {
            self.open_by_use.insert(rank, Arc::clone(&key));
        }
        self.open_files += entry.open_files();
        self.slots.insert(key, Slot { entry, rank, lease });
    }

    fn remove(&mut self, path: &[u8]) -> Option<Slot> {
        let slot = self.slots.remove(path)?;
        self.by_use.remove(&slot.rank);
        self.open_by_use.remove(&slot.rank);
        self.open_files -= slot.entry.open_files();
        Some(slot)
    }
}

/// A `T` for each thread. Threads share one only if there are over twice as many as cores.
pub(super) fn per_thread<T>(make: impl FnMut() -> T) -> Sharded<T> {
    Sharded::with_count(2 * cores(), make)
}

pub(super) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
