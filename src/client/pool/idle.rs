//! Idle connections, kept per runtime and origin.
//!
//! A tokio socket belongs to the runtime that made it. So each runtime has its own lists, and a
//! warm call locks only the shard that they are in.

use std::collections::VecDeque;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use tokio::runtime;
use tokio::time::Instant;

use super::lease::{Lease, Origin};
use super::settings::{ReuseOrder, Stats};
use crate::client::destination::Key;
#[cfg(feature = "http2")]
use crate::client::exchange::http2::{Connection, Http2Stream};
use crate::permits::Usage;
use crate::spare_buffers;
use crate::sync::{Sharded, lock};
use crate::transport::Pipe;

/// Runtimes are numbered in order, so up to this many that start together get a shard each. A
/// prime, because other things take numbers in between.
const SHARDS: usize = 67;

pub(super) struct Shards(Sharded<Mutex<Shard>>);

/// Dropping a lease may wake a task, so methods return leases for dropping outside the lock.
#[derive(Default)]
pub(super) struct Shard {
    runtimes: Vec<RuntimePool>,
    requests: u64,
    last_used: Option<Instant>,
}

pub(super) struct RuntimePool {
    runtime: runtime::Id,
    /// Sorted by destination, so that no choice of names makes a search slow.
    lists: Vec<IdleList>,
    /// Where the last search ended. It is only a guess, since lists come and go, and a right one
    /// saves a call 100 instructions.
    recent: usize,
}

struct IdleList {
    origin: Arc<Origin>,
    /// The one used last is at the back.
    leases: VecDeque<Box<Lease>>,
    /// The HTTP/2 connection of this runtime that last had room.
    #[cfg(feature = "http2")]
    multiplexed: Option<Arc<Connection>>,
}

impl Shards {
    pub(super) fn new() -> Self {
        Self(Sharded::with_count(SHARDS, Mutex::default))
    }

    #[inline]
    pub(super) fn lock(&self, runtime: runtime::Id) -> MutexGuard<'_, Shard> {
        let mut number = IdHasher(0);
        runtime.hash(&mut number);
        lock(self.0.get((number.0 % SHARDS as u64) as usize))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Mutex<Shard>> {
        self.0.iter()
    }
}

impl Shard {
    #[inline]
    pub(super) fn count_request(&mut self, now: Instant) {
        self.requests += 1;
        self.last_used = Some(now);
    }

    /// An idle lease, or else the origin to ask for one. `None` if there is no list for `key`.
    #[inline]
    pub(super) fn pop(
        &mut self,
        runtime: runtime::Id,
        key: Key<'_>,
    ) -> Option<Result<Box<Lease>, Arc<Origin>>> {
        let list = self.pool(runtime)?.list_for(key)?;
        let lease = match list.origin.settings.reuse_order {
            ReuseOrder::Newest => list.leases.pop_back(),
            ReuseOrder::Oldest => list.leases.pop_front(),
        };
        Some(lease.ok_or_else(|| Arc::clone(&list.origin)))
    }

    /// Like [`Self::pop`], for a stream on the connection that was [remembered](Self::remember).
    #[cfg(feature = "http2")]
    #[inline]
    pub(super) fn open_stream(
        &mut self,
        runtime: runtime::Id,
        key: Key<'_>,
        now: Instant,
    ) -> Option<Result<Http2Stream, Arc<Origin>>> {
        let list = self.pool(runtime)?.list_for(key)?;
        let has_no_queue = !list.origin.multiplexed.waiters.has_queue();
        let stream = list
            .multiplexed
            .as_ref()
            .filter(|_| has_no_queue)
            .and_then(|it| Http2Stream::open(it, runtime, now));
        Some(stream.ok_or_else(|| Arc::clone(&list.origin)))
    }

    /// Returns the connection that `connection` takes the place of.
    #[cfg(feature = "http2")]
    pub(super) fn remember(
        &mut self,
        origin: &Arc<Origin>,
        connection: Arc<Connection>,
    ) -> Option<Arc<Connection>> {
        self.pool(connection.runtime())?.list_of(origin)?.multiplexed.replace(connection)
    }

    /// An idle lease of any runtime.
    pub(super) fn steal(&mut self, key: Key<'_>) -> Option<Box<Lease>> {
        self.runtimes.iter_mut().find_map(|pool| pool.search(key)?.leases.pop_back())
    }

    /// Keeps `lease`, or returns it if its runtime has ended.
    #[inline]
    pub(super) fn push(&mut self, lease: Box<Lease>) -> Option<Box<Lease>> {
        match self.pool(lease.runtime()).and_then(|pool| pool.list_of(lease.origin())) {
            Some(list) => list.leases.push_back(lease),
            None => return Some(lease),
        }
        None
    }

    /// Makes a list for `origin`. True if it is the first of `runtime`.
    pub(super) fn add_list(&mut self, runtime: runtime::Id, origin: &Arc<Origin>) -> bool {
        let is_first = self.pool(runtime).is_none();
        if is_first {
            self.runtimes.push(RuntimePool { runtime, lists: Vec::new(), recent: 0 });
        }
        if let Some(pool) = self.pool(runtime)
            && let Err(index) = pool.position(origin.destination.key())
        {
            let list = IdleList {
                origin: Arc::clone(origin),
                leases: VecDeque::new(),
                #[cfg(feature = "http2")]
                multiplexed: None,
            };
            pool.lists.insert(index, list);
        }
        is_first
    }

    /// Takes out the expired leases of `runtime`, and forgets origins that nobody uses. False once
    /// the runtime has no list left, and has been forgotten too.
    pub(super) fn sweep(
        &mut self,
        runtime: runtime::Id,
        expired: &mut VecDeque<Box<Lease>>,
    ) -> bool {
        let (Some(pool), now) = (self.pool(runtime), Instant::now()) else { return false };
        pool.lists.retain_mut(|list| {
            for _ in 0..list.leases.len() {
                if list.leases[0].has_expired(now) {
                    expired.extend(list.leases.pop_front())
                } else {
                    list.leases.rotate_left(1)
                }
            }
            expired.extend(list.origin.logins.sweep(now, list.origin.permits.is_contended()));
            list.origin.permits.usage() != Usage::default()
        });
        let has_lists = !pool.lists.is_empty();
        if !has_lists {
            self.remove(runtime);
        }
        has_lists
    }

    pub(super) fn remove(&mut self, runtime: runtime::Id) -> Option<RuntimePool> {
        let index = self.runtimes.iter().position(|pool| pool.runtime == runtime)?;
        Some(self.runtimes.swap_remove(index))
    }

    pub(super) fn drain(&mut self) -> VecDeque<Box<Lease>> {
        let lists = self.runtimes.iter_mut().flat_map(|pool| &mut pool.lists);
        lists.flat_map(|list| list.leases.drain(..)).collect()
    }

    pub(super) fn add_to(&self, stats: &mut Stats) {
        let lists = self.runtimes.iter().flat_map(|pool| &pool.lists);
        stats.connections_idle += lists.map(|list| list.leases.len() as u64).sum::<u64>();
        stats.requests += self.requests;
        stats.last_used = stats.last_used.max(self.last_used.map(Instant::into_std));
    }

    #[inline]
    fn pool(&mut self, runtime: runtime::Id) -> Option<&mut RuntimePool> {
        self.runtimes.iter_mut().find(|pool| pool.runtime == runtime)
    }
}

impl RuntimePool {
    #[inline]
    fn list_for(&mut self, key: Key<'_>) -> Option<&mut IdleList> {
        match self.lists.get(self.recent) {
            Some(list) if list.origin.destination.key() == key => self.lists.get_mut(self.recent),
            _ => self.search(key),
        }
    }

    #[inline]
    fn list_of(&mut self, origin: &Arc<Origin>) -> Option<&mut IdleList> {
        match self.lists.get(self.recent) {
            Some(list) if Arc::ptr_eq(&list.origin, origin) => self.lists.get_mut(self.recent),
            _ => self.search(origin.destination.key()),
        }
    }

    fn search(&mut self, key: Key<'_>) -> Option<&mut IdleList> {
        self.recent = self.position(key).ok()?;
        self.lists.get_mut(self.recent)
    }

    fn position(&self, key: Key<'_>) -> Result<usize, usize> {
        self.lists.binary_search_by(|list| list.origin.destination.key().cmp(&key))
    }
}

/// Gets the number out of a runtime's id, which shows it only to a hasher.
struct IdHasher(u64);

impl Hasher for IdHasher {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |sum, &byte| sum.rotate_left(8) ^ u64::from(byte));
    }

    #[inline]
    fn write_u64(&mut self, number: u64) {
        self.0 ^= number;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

/// A call never takes an expired connection, so this bounds only how long its socket lingers.
const SWEEP_PERIOD: Duration = Duration::from_secs(1);

/// The one task of a runtime that closes expired connections. The runtime drops it when it shuts down,
/// which closes the rest.
struct Sweeper {
    shards: Weak<Shards>,
    runtime: runtime::Id,
}

pub(super) fn spawn_sweeper(shards: &Arc<Shards>, runtime: runtime::Id) {
    let mut sweeper = Sweeper { shards: Arc::downgrade(shards), runtime };
    tokio::spawn(async move {
        while sweeper.shards.strong_count() > 0 {
            tokio::time::sleep(SWEEP_PERIOD).await;
            sweeper.sweep();
        }
        spare_buffers::free_all();
        Pipe::close_spare();
    });
}

impl Sweeper {
    fn sweep(&mut self) {
        let Some(shards) = self.shards.upgrade() else { return };
        let mut expired = VecDeque::new();
        if !shards.lock(self.runtime).sweep(self.runtime, &mut expired) {
            // The next call makes new lists with a new sweeper, which this one must leave alone.
            self.shards = Weak::new();
        }
    }
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        let Some(shards) = self.shards.upgrade() else { return };
        let lists = shards.lock(self.runtime).remove(self.runtime);
        drop(lists);
    }
}
