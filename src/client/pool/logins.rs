//! An origin's connections that have [logged in](crate::client::login). While they are idle, each
//! waits here for its own session.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;

use super::Lease;
use super::permits::Permits;
use crate::client::login::Session;
use crate::sync::lock;

/// How long a handshake may keep its connection idle while other calls wait for one.
const HANDSHAKE_PAUSE: Duration = Duration::from_secs(1);

/// A session's id, and how many connections had been kept before this one.
type Place = (u64, u64);

/// Dropping a lease may wake a task, so none is dropped under the lock.
#[derive(Default)]
pub(in crate::client) struct Logins {
    idle: Mutex<Idle>,
    /// How many there are, idle or in use.
    count: AtomicUsize,
}

#[derive(Default)]
struct Idle {
    leases: BTreeMap<Place, Box<Lease>>,
    kept: u64,
}

impl Logins {
    pub(super) fn count_in(&self) {
        self.count.fetch_add(1, Relaxed);
    }

    pub(super) fn count_out(&self) {
        self.count.fetch_sub(1, Relaxed);
    }

    pub(super) fn idle_count(&self) -> usize {
        lock(&self.idle).leases.len()
    }

    pub(in crate::client) fn has(&self, session: &Session) -> bool {
        lock(&self.idle).leases.range(places_of(session.id())).next().is_some()
    }

    pub(super) fn keep(&self, session: &Session, lease: Box<Lease>) {
        session.note_origin(lease.origin());
        let idle = &mut *lock(&self.idle);
        idle.kept += 1;
        idle.leases.insert((session.id(), idle.kept), lease);
    }

    /// The connection that `session` has used last.
    pub(super) fn take(&self, session: &Session) -> Option<Box<Lease>> {
        let mut idle = lock(&self.idle);
        let place = *idle.leases.range(places_of(session.id())).next_back()?.0;
        idle.leases.remove(&place)
    }

    pub(in crate::client) fn close_session(&self, id: u64) {
        let mut idle = lock(&self.idle);
        let places = Vec::from_iter(idle.leases.range(places_of(id)).map(|(place, _)| *place));
        let closed = Vec::from_iter(places.iter().map(|place| idle.leases.remove(place)));
        drop(idle);
        drop(closed);
    }

    pub(super) fn close_idle(&self) {
        let closed = std::mem::take(&mut lock(&self.idle).leases);
        drop(closed);
    }

    /// Takes out those that have expired. While calls wait, that includes stalled handshakes.
    pub(super) fn sweep(&self, now: Instant, is_contended: bool) -> VecDeque<Box<Lease>> {
        let is_over = |lease: &Lease| {
            let is_stalled =
                lease.exchange.is_challenged() && now >= lease.idle_since() + HANDSHAKE_PAUSE;
            lease.has_expired(now) || (is_contended && is_stalled)
        };
        let mut idle = lock(&self.idle);
        let over = idle.leases.iter().filter(|(_, lease)| is_over(lease));
        let places = Vec::from_iter(over.map(|(place, _)| *place));
        places.iter().filter_map(|place| idle.leases.remove(place)).collect()
    }

    /// Closes idle ones, the oldest first, while calls wait and logins have more than half of the
    /// pool. So neither kind of call can shut the other out.
    ///
    /// A handshake is spared, or none would ever finish while the pool is full.
    pub(super) fn make_room(&self, permits: &Permits<Box<Lease>>) {
        while permits.is_contended() && self.count.load(Relaxed) > permits.max() / 2 {
            let mut idle = lock(&self.idle);
            let settled = idle.leases.iter().filter(|(_, lease)| !lease.exchange.is_challenged());
            let Some(oldest) = settled.map(|(place, _)| *place).min_by_key(|place| place.1) else {
                return;
            };
            let closed = idle.leases.remove(&oldest);
            drop(idle);
            drop(closed);
        }
    }
}

fn places_of(session: u64) -> RangeInclusive<Place> {
    (session, 0)..=(session, u64::MAX)
}
