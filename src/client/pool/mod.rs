//! Idle connections, kept per runtime, under limits that are counted across runtimes.
//!
//! A tokio socket belongs to the runtime that made it. So each runtime has a *dock*, with a
//! *berth* of idle connections for each origin that it talks to, and a warm call locks only the
//! *lane* that its dock is in. The [`Origin`], which all runtimes share, is locked only to open or
//! close a connection and to queue.
//!
//! An origin's lock may be taken under another lock, but no lock under an origin's.

mod origin;
mod settings;
mod sweeper;

use std::collections::{HashMap, VecDeque};
use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use tokio::runtime;
use tokio::time::Instant;

pub(super) use self::origin::{Origin, Ticket};
pub use self::settings::{PoolSettings, ReuseOrder, Stats};
use super::connection::Connection;
use super::destination::Key;
use super::{Destination, lock};

/// Runtimes are numbered in order, so up to this many that start together get a lane each. A
/// prime, because other things take numbers in between.
const LANES: usize = 67;

type MakeOrigin = Box<dyn Fn(Destination) -> Origin + Send + Sync>;

pub(super) struct Pool {
    lanes: [Padded; LANES],
    origins: Mutex<HashMap<Destination, Weak<Origin>>>,
    make_origin: MakeOrigin,
    pub(super) dials: AtomicU64,
    pub(super) dials_failed: AtomicU64,
    pub(super) retries: AtomicU64,
}

/// Keeps two lanes out of one cache line, and out of the pair that is prefetched together.
#[derive(Default)]
#[repr(align(128))]
struct Padded(Mutex<Lane>);

#[derive(Default)]
struct Lane {
    docks: Vec<Dock>,
    requests: u64,
    last_used: Option<Instant>,
}

struct Dock {
    runtime: runtime::Id,
    /// Sorted by destination, so that no choice of names makes a search slow.
    berths: Vec<Berth>,
    /// Where the last search ended. It is only a guess, since berths come and go, and a right one
    /// saves a call 100 instructions.
    recent: usize,
}

struct Berth {
    origin: Arc<Origin>,
    /// The one used last is at the back.
    idle: VecDeque<Box<Connection>>,
}

impl Pool {
    pub(super) fn new(make_origin: MakeOrigin) -> Arc<Self> {
        Arc::new(Self {
            lanes: std::array::from_fn(|_| Padded::default()),
            origins: Mutex::default(),
            make_origin,
            dials: AtomicU64::new(0),
            dials_failed: AtomicU64::new(0),
            retries: AtomicU64::new(0),
        })
    }

    /// A live idle connection of `runtime`, or else the origin to ask for a place.
    #[inline]
    pub(super) fn take(
        self: &Arc<Self>,
        runtime: runtime::Id,
        key: Key<'_>,
        now: Instant,
        is_repeatable: bool,
    ) -> Result<Box<Connection>, Arc<Origin>> {
        let mut requests = 1;
        loop {
            let mut lane = lock(self.lane(runtime));
            lane.requests += std::mem::take(&mut requests);
            lane.last_used = Some(now);
            let Some(berth) = lane.dock(runtime).and_then(|dock| dock.berth_for(key)) else {
                drop(lane);
                return Err(self.add_berth(runtime, key));
            };
            let idle = match berth.origin.settings.reuse_order {
                ReuseOrder::Newest => berth.idle.pop_back(),
                ReuseOrder::Oldest => berth.idle.pop_front(),
            };
            let mut connection = idle.ok_or_else(|| Arc::clone(&berth.origin))?;
            drop(lane);
            if connection.is_usable(now, is_repeatable) {
                return Ok(connection);
            }
        }
    }

    /// Takes back a connection that is ready for another request.
    #[inline]
    pub(super) fn park(&self, mut connection: Box<Connection>, now: Instant) {
        connection.rest(now);
        if now < connection.expires {
            self.put_back(connection);
        }
    }

    #[inline]
    fn put_back(&self, mut connection: Box<Connection>) {
        loop {
            let mut lane = lock(self.lane(connection.runtime));
            // A call that queues raises this flag and then searches the lanes. So either the flag
            // is seen here, under the lane's lock, or the connection is seen there.
            if !connection.origin.is_contended() {
                match lane
                    .dock(connection.runtime)
                    .and_then(|dock| dock.berth_of(&connection.origin))
                {
                    Some(berth) => berth.idle.push_back(connection),
                    // Its runtime has ended.
                    None => drop(lane),
                }
                return;
            }
            drop(lane);
            match Origin::offer(connection) {
                Some(unwanted) => connection = unwanted,
                None => return,
            }
        }
    }

    /// Hands idle connections of any runtime to the calls that queue for `origin`.
    #[cold]
    pub(super) fn share_idle(&self, origin: &Origin) {
        let key = origin.destination.key();
        for Padded(lane) in &self.lanes {
            while origin.is_contended() {
                let idle = lock(lane).docks.iter_mut().find_map(|dock| {
                    dock.position(key).ok().and_then(|index| dock.berths[index].idle.pop_back())
                });
                let Some(connection) = idle else { break };
                self.put_back(connection);
            }
        }
    }

    /// The origin for `key`, which lives as long as a berth, a connection or a call refers to it.
    pub(super) fn origin(&self, key: Key<'_>) -> Arc<Origin> {
        let destination = key.to_destination();
        if let Some(origin) = lock(&self.origins).get(&destination).and_then(Weak::upgrade) {
            return origin;
        }
        // The program's hook runs in here, so no lock is held.
        let made = Arc::new((self.make_origin)(destination.clone()));
        let mut origins = lock(&self.origins);
        if origins.len() == origins.capacity() {
            origins.retain(|_, origin| origin.strong_count() > 0);
            let live = origins.len();
            origins.reserve(live);
        }
        let entry = origins.entry(destination).or_default();
        entry.upgrade().unwrap_or_else(|| {
            *entry = Arc::downgrade(&made);
            made
        })
    }

    #[cold]
    fn add_berth(self: &Arc<Self>, runtime: runtime::Id, key: Key<'_>) -> Arc<Origin> {
        let origin = self.origin(key);
        let mut lane = lock(self.lane(runtime));
        let is_new = lane.dock(runtime).is_none();
        if is_new {
            lane.docks.push(Dock { runtime, berths: Vec::new(), recent: 0 });
        }
        if let Some(dock) = lane.dock(runtime)
            && let Err(index) = dock.position(key)
        {
            dock.berths.insert(index, Berth { origin: Arc::clone(&origin), idle: VecDeque::new() });
        }
        drop(lane);
        if is_new {
            sweeper::spawn(self, runtime);
        }
        origin
    }

    pub(super) fn close_idle(&self) {
        for Padded(lane) in &self.lanes {
            let mut lane = lock(lane);
            let berths = lane.docks.iter_mut().flat_map(|dock| &mut dock.berths);
            let idle: Vec<_> = berths.flat_map(|berth| berth.idle.drain(..)).collect();
            drop(lane);
            drop(idle);
        }
    }

    pub(super) fn stats(&self) -> Stats {
        let mut stats = Stats {
            dials: self.dials.load(Relaxed),
            dials_failed: self.dials_failed.load(Relaxed),
            retries: self.retries.load(Relaxed),
            ..Stats::default()
        };
        for Padded(lane) in &self.lanes {
            let lane = lock(lane);
            let berths = lane.docks.iter().flat_map(|dock| &dock.berths);
            stats.connections_idle += berths.map(|berth| berth.idle.len() as u64).sum::<u64>();
            stats.requests += lane.requests;
            stats.last_used = stats.last_used.max(lane.last_used.map(Instant::into_std));
        }
        for origin in lock(&self.origins).values().filter_map(Weak::upgrade) {
            let (open, waiting) = origin.load();
            stats.connections_open += open as u64;
            stats.calls_waiting += waiting as u64;
        }
        stats
    }

    #[inline]
    fn lane(&self, runtime: runtime::Id) -> &Mutex<Lane> {
        let mut number = Number(0);
        runtime.hash(&mut number);
        &self.lanes[(number.0 % LANES as u64) as usize].0
    }
}

impl Lane {
    #[inline]
    fn dock(&mut self, runtime: runtime::Id) -> Option<&mut Dock> {
        self.docks.iter_mut().find(|dock| dock.runtime == runtime)
    }
}

impl Dock {
    #[inline]
    fn berth_for(&mut self, key: Key<'_>) -> Option<&mut Berth> {
        match self.berths.get(self.recent) {
            Some(berth) if berth.origin.destination.key() == key => {
                self.berths.get_mut(self.recent)
            }
            _ => self.search(key),
        }
    }

    #[inline]
    fn berth_of(&mut self, origin: &Arc<Origin>) -> Option<&mut Berth> {
        match self.berths.get(self.recent) {
            Some(berth) if Arc::ptr_eq(&berth.origin, origin) => self.berths.get_mut(self.recent),
            _ => self.search(origin.destination.key()),
        }
    }

    fn search(&mut self, key: Key<'_>) -> Option<&mut Berth> {
        self.recent = self.position(key).ok()?;
        self.berths.get_mut(self.recent)
    }

    fn position(&self, key: Key<'_>) -> Result<usize, usize> {
        self.berths.binary_search_by(|berth| berth.origin.destination.key().cmp(&key))
    }
}

/// Gets the number out of a runtime's id, which shows it only to a hasher.
struct Number(u64);

impl Hasher for Number {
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
