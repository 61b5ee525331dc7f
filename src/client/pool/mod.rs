//! Lending connections, under limits that are counted across runtimes.
//!
//! A warm call touches only its runtime's idle lists. The [`Origin`], which all runtimes share, is
//! locked only to open or close a connection and to queue. Its lock may be taken under another
//! lock, but no lock under it.

mod idle;
mod lease;
#[cfg(feature = "http2")]
mod multiplexed;
mod settings;
mod socket;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use tokio::runtime::{self, Handle};
use tokio::time::Instant;

use self::idle::{Shard, Shards};
pub(super) use self::lease::{Lease, Origin};
#[cfg(feature = "http2")]
pub(super) use self::multiplexed::SharedDial;
pub use self::settings::{PoolSettings, ReuseOrder, Stats};
use super::Destination;
use super::auth::Session;
use super::destination::Key;
#[cfg(feature = "http2")]
use super::exchange::http2::Http2Stream;
use crate::permits::{Permits, Place, Source, Usage};
use crate::sync::lock;

type MakeOrigin = Arc<dyn Fn(Destination) -> Origin + Send + Sync>;

pub(super) struct Pool {
    idle: Arc<Shards>,
    origins: Mutex<HashMap<Destination, Weak<Origin>>>,
    make_origin: MakeOrigin,
}

impl Pool {
    pub(super) fn new(make_origin: MakeOrigin) -> Self {
        Self { idle: Arc::new(Shards::new()), origins: Mutex::default(), make_origin }
    }

    /// A pool with the same settings.
    pub(super) fn empty_copy(&self) -> Self {
        Self::new(Arc::clone(&self.make_origin))
    }

    /// A live idle connection of this runtime, or else the origin to [wait](Self::wait) for.
    #[inline]
    pub(super) fn take(
        &self,
        key: Key<'_>,
        now: Instant,
        is_repeatable: bool,
    ) -> Result<Box<Lease>, Arc<Origin>> {
        let runtime = Handle::current().id();
        let mut shard = self.idle.lock(runtime);
        shard.count_request(now);
        self.take_from(shard, runtime, key, now, is_repeatable)
    }

    #[inline]
    fn take_from<'a>(
        &'a self,
        mut shard: MutexGuard<'a, Shard>,
        runtime: runtime::Id,
        key: Key<'_>,
        now: Instant,
        is_repeatable: bool,
    ) -> Result<Box<Lease>, Arc<Origin>> {
        loop {
            let popped = shard.pop(runtime, key);
            drop(shard);
            let mut lease = popped.unwrap_or_else(|| Err(self.add_list(runtime, key)))?;
            if lease.is_usable(now, is_repeatable) {
                return Ok(lease);
            }
            drop(lease);
            shard = self.idle.lock(runtime);
        }
    }

    /// Waits in line for a lease, whose connection may be closed or stale.
    pub(super) async fn wait(&self, origin: &Arc<Origin>) -> Box<Lease> {
        let granted = Place::new(Lender { pool: self, origin }, 1).wait().await;
        let runtime = Handle::current().id();
        let mut lease = granted.unwrap_or_else(|| Lease::new(Arc::clone(origin), runtime));
        lease.move_to(runtime);
        lease
    }

    /// Takes back a connection that is ready for another request.
    #[inline]
    pub(super) fn park(&self, mut lease: Box<Lease>, now: Instant) {
        lease.start_idling(now);
        if lease.login().is_some() {
            park_login(lease, now);
        } else if !lease.has_expired(now) {
            self.put_back(lease);
        }
    }

    /// A live idle connection that has logged in for `session`.
    pub(super) fn take_login(
        &self,
        key: Key<'_>,
        session: &Session,
        now: Instant,
    ) -> Option<Box<Lease>> {
        let runtime = Handle::current().id();
        let origin = self.add_list(runtime, key);
        loop {
            let mut lease = origin.logins.take(session)?;
            lease.move_to(runtime);
            if may_serve(&lease, session) && lease.is_usable(now, false) {
                self.idle.lock(runtime).count_request(now);
                return Some(lease);
            }
        }
    }

    #[inline]
    fn put_back(&self, mut lease: Box<Lease>) {
        loop {
            let mut shard = self.idle.lock(lease.runtime());
            // A call that queues raises this flag and then searches the shards. So either the flag
            // is seen here, under the shard's lock, or the connection is seen there.
            if !lease.origin().permits.is_contended() {
                let rejected = shard.push(lease);
                drop(shard);
                return drop(rejected);
            }
            drop(shard);
            match Arc::clone(lease.origin()).permits.offer(lease) {
                Some(unwanted) => lease = unwanted,
                None => return,
            }
        }
    }

    pub(super) fn set_max_connections(&self, origin: &Origin, max: usize) {
        origin.permits.set_max(max);
        self.share_idle(origin);
    }

    /// Hands idle connections of any runtime to the calls that queue for `origin`.
    #[cold]
    fn share_idle(&self, origin: &Origin) {
        for shard in self.idle.iter() {
            while origin.permits.is_contended() {
                let Some(lease) = lock(shard).steal(origin.destination.key()) else { break };
                self.put_back(lease);
            }
        }
        origin.logins.make_room(&origin.permits);
    }

    /// The origin for `key`, which lives as long as an idle list, a lease or a call refers to it.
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
    fn add_list(&self, runtime: runtime::Id, key: Key<'_>) -> Arc<Origin> {
        let origin = self.origin(key);
        if self.idle.lock(runtime).add_list(runtime, &origin) {
            idle::spawn_sweeper(&self.idle, runtime);
        }
        origin
    }

    pub(super) fn close_idle(&self) {
        for shard in self.idle.iter() {
            let leases = lock(shard).drain();
            drop(leases);
        }
        for origin in self.live_origins() {
            origin.logins.close_idle();
            #[cfg(feature = "http2")]
            origin.multiplexed.retire(true);
        }
    }

    fn live_origins(&self) -> Vec<Arc<Origin>> {
        lock(&self.origins).values().filter_map(Weak::upgrade).collect()
    }

    /// Adds the gauges, and the count of requests.
    pub(super) fn add_to(&self, stats: &mut Stats) {
        for shard in self.idle.iter() {
            lock(shard).add_to(stats);
        }
        for origin in lock(&self.origins).values().filter_map(Weak::upgrade) {
            let Usage { open, waiting } = origin.permits.usage();
            #[cfg(feature = "http2")]
            let waiting = {
                origin.multiplexed.add_to(stats);
                waiting.max(origin.multiplexed.waiting())
            };
            stats.connections_open += open as u64;
            stats.connections_idle += origin.logins.idle_count() as u64;
            stats.calls_waiting += waiting as u64;
        }
    }
}

/// Streams on HTTP/2 connections.
#[cfg(feature = "http2")]
impl Pool {
    /// A stream on a connection of this runtime that has room, or else the origin to wait for.
    #[inline]
    pub(super) fn take_stream(
        &self,
        key: Key<'_>,
        now: Instant,
    ) -> Result<Http2Stream, Arc<Origin>> {
        let runtime = Handle::current().id();
        let mut shard = self.idle.lock(runtime);
        shard.count_request(now);
        let opened = shard.open_stream(runtime, key, now);
        drop(shard);
        opened.unwrap_or_else(|| Err(self.add_list(runtime, key))).or_else(|origin| {
            let may_open =
                !origin.multiplexed.is_http1() && !origin.multiplexed.waiters.has_queue();
            may_open.then(|| self.open_stream(&origin, now)).flatten().ok_or(origin)
        })
    }

    /// Searches all of this runtime's connections to `origin` for room.
    pub(super) fn open_stream(&self, origin: &Arc<Origin>, now: Instant) -> Option<Http2Stream> {
        let runtime = Handle::current().id();
        let (stream, connection) =
            origin.multiplexed.open(runtime, now, |it| it.runtime() == runtime)?;
        let replaced = self.idle.lock(runtime).remember(origin, connection);
        drop(replaced);
        Some(stream)
    }

    /// Like [`Self::take`], for a request that has asked for a stream and been counted.
    pub(super) fn take_idle(
        &self,
        key: Key<'_>,
        now: Instant,
        is_repeatable: bool,
    ) -> Result<Box<Lease>, Arc<Origin>> {
        let runtime = Handle::current().id();
        self.take_from(self.idle.lock(runtime), runtime, key, now, is_repeatable)
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        for origin in self.live_origins() {
            origin.logins.close_idle();
            #[cfg(feature = "http2")]
            origin.multiplexed.retire(false);
        }
    }
}

/// Keeps a connection that has carried a login for its session, or else closes it.
#[cold]
fn park_login(mut lease: Box<Lease>, now: Instant) {
    let Some(session) = lease.login().and_then(Weak::upgrade) else { return };
    if lease.exchange.is_challenged() {
        // On another connection the next leg would fail, as if the password were wrong.
        lease.put_off_retiring();
    }
    if may_serve(&lease, &session) && !lease.has_expired(now) {
        let origin = Arc::clone(lease.origin());
        origin.logins.keep(&session, lease);
        origin.logins.make_room(&origin.permits);
    }
}

/// A session that several users share may finish a handshake, but not stay logged in.
fn may_serve(lease: &Lease, session: &Session) -> bool {
    !session.is_shared() || lease.exchange.is_challenged()
}

/// Where the calls that queue for an origin get their connections.
struct Lender<'a> {
    pool: &'a Pool,
    origin: &'a Origin,
}

impl Source for Lender<'_> {
    type Connection = Box<Lease>;

    fn permits(&self) -> &Permits<Box<Lease>> {
        &self.origin.permits
    }

    /// Nothing is left idle while a call waits, so those behind the first need not look.
    fn on_shortage(&self) {
        self.pool.share_idle(self.origin);
    }

    fn put_back(&self, lease: Box<Lease>) {
        self.pool.put_back(lease);
    }
}
