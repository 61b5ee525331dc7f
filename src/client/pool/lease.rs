//! An origin, and the leases on its connections. Each refers to the other.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::runtime;
use tokio::time::Instant;

#[cfg(feature = "http2")]
use super::multiplexed::Multiplexed;
use super::settings::PoolSettings;
use super::socket;
use crate::client::auth::{KeepsLogins, Session};
use crate::client::dial::{DialShare, Dialled, Hop};
use crate::client::exchange::Http1;
use crate::client::exchange::head::HeadContext;
use crate::client::settings::ReadSettings;
use crate::client::{Destination, Error};
use crate::message::Request;
use crate::permits::Permits;
use crate::sync::lock;
use crate::transport::deadline_after;

/// For this long after a response, a request that can be repeated trusts the reactor that a socket
/// is quiet. A close that the reactor has missed is no different from one that is still on its
/// way, which no check can see and which the retry is there for.
const JUST_USED: Duration = Duration::from_millis(10);

/// What all runtimes share of one destination.
pub(in crate::client) struct Origin {
    pub(in crate::client) destination: Destination,
    pub(in crate::client) settings: PoolSettings,
    pub(in crate::client) proxy: Result<Option<Arc<Hop>>, Error>,
    pub(in crate::client) dial_share: DialShare,
    pub(super) permits: Permits<Box<Lease>>,
    pub(in crate::client) logins: Logins,
    #[cfg(feature = "http2")]
    pub(in crate::client) multiplexed: Multiplexed,
}

impl Origin {
    pub(in crate::client) fn new(
        destination: Destination,
        settings: PoolSettings,
        proxy: Result<Option<Arc<Hop>>, Error>,
    ) -> Self {
        let permits = Permits::new(settings.max_connections.max(1));
        #[cfg(feature = "http2")]
        let multiplexed = Multiplexed::default();
        #[cfg(feature = "http2")]
        if matches!(&proxy, Ok(Some(hop)) if hop.forwards(&destination).is_some()) {
            multiplexed.fall_back();
        }
        Self {
            destination,
            settings,
            proxy,
            dial_share: DialShare::default(),
            permits,
            logins: Logins::default(),
            #[cfg(feature = "http2")]
            multiplexed,
        }
    }
}

impl KeepsLogins for Origin {
    fn close_session(&self, id: u64) {
        self.logins.close_session(id);
    }
}

/// The right to one exchange at a time with an origin. It counts towards the origin's limit until
/// it is dropped, whether or not its connection is open. So a call that is dropped at any point
/// closes what it was using and frees the permit, and only [`Pool::park`](super::Pool::park) keeps
/// it.
///
/// An HTTP/2 connection holds one for its permit alone.
pub(in crate::client) struct Lease {
    pub(in crate::client) exchange: Http1,
    origin: Arc<Origin>,
    /// The runtime that the stream and the timers belong to.
    runtime: runtime::Id,
    /// Which of a fixed host's addresses the stream leads to.
    address: usize,
    /// When it is too old or has been idle for too long.
    expires: Instant,
    /// When it is too old to take another request.
    retires: Instant,
    /// When its last response ended.
    idle_since: Instant,
    /// Whether the stream leads to a proxy that forwards requests.
    is_forwarded: bool,
    /// Set once the connection has carried a login. If no session is behind it, nobody may use it.
    login: Option<Weak<Session>>,
}

impl Lease {
    /// Takes up a permit that `origin` has granted. There is no connection yet.
    pub(super) fn new(origin: Arc<Origin>, runtime: runtime::Id) -> Box<Self> {
        let now = Instant::now();
        let exchange = Http1::new(origin.destination.clone());
        Box::new(Self {
            exchange,
            origin,
            runtime,
            address: 0,
            expires: now,
            retires: now,
            idle_since: now,
            is_forwarded: false,
            login: None,
        })
    }

    /// Takes a connection that has just been dialled.
    pub(in crate::client) fn fill(&mut self, dialled: Dialled, settings: ReadSettings) {
        self.retires = deadline_after(Instant::now(), self.origin.settings.max_connection_age);
        self.address = dialled.address;
        self.is_forwarded = dialled.is_forwarded;
        self.forget_login();
        self.exchange.open(dialled.stream, dialled.timings, settings);
    }

    #[inline]
    pub(in crate::client) fn origin(&self) -> &Arc<Origin> {
        &self.origin
    }

    #[inline]
    pub(in crate::client) fn runtime(&self) -> runtime::Id {
        self.runtime
    }

    /// The exchange, and what a head depends on in this connection.
    #[inline]
    pub(in crate::client) fn for_head(
        &mut self,
        is_cross_origin: bool,
    ) -> (&mut Http1, HeadContext<'_>) {
        let forwarded = match &self.origin.proxy {
            Ok(Some(hop)) if self.is_forwarded => hop.forwards(&self.origin.destination),
            _ => None,
        };
        (&mut self.exchange, HeadContext { address: self.address, forwarded, is_cross_origin })
    }

    pub(in crate::client) fn address(&self) -> usize {
        self.address
    }

    /// Whether the server has neither closed the connection nor said anything on it.
    pub(in crate::client) fn is_quiet(&mut self) -> bool {
        socket::is_quiet(self.exchange.stream_mut(), false)
    }

    pub(in crate::client) fn retires(&self) -> Instant {
        self.retires
    }

    #[inline]
    pub(super) fn has_expired(&self, now: Instant) -> bool {
        now >= self.expires
    }

    pub(super) fn idle_since(&self) -> Instant {
        self.idle_since
    }

    /// Notes that `request` is about to log the connection in.
    pub(in crate::client) fn note_login(&mut self, request: &Request) {
        let session = Session::of(request).as_ref().map_or_else(Weak::new, Arc::downgrade);
        if self.login.replace(session).is_none() {
            self.origin.logins.count_in();
        }
    }

    #[inline]
    pub(super) fn login(&self) -> Option<&Weak<Session>> {
        self.login.as_ref()
    }

    fn forget_login(&mut self) {
        if self.login.take().is_some() {
            self.origin.logins.count_out();
        }
    }

    /// Lets a connection that has grown too old take one more request.
    pub(super) fn put_off_retiring(&mut self) {
        self.expires = deadline_after(self.idle_since, self.origin.settings.idle_timeout);
    }

    /// Moves to `runtime`, or closes a stream that cannot be moved.
    pub(super) fn move_to(&mut self, runtime: runtime::Id) {
        if std::mem::replace(&mut self.runtime, runtime) != runtime {
            self.exchange.drop_timers();
            if !socket::deregister(self.exchange.stream_mut()) {
                self.exchange.close();
            }
        }
    }

    #[inline]
    pub(super) fn start_idling(&mut self, now: Instant) {
        self.exchange.idle();
        self.idle_since = now;
        self.expires = deadline_after(now, self.origin.settings.idle_timeout).min(self.retires);
    }

    /// Whether a request can be sent: the connection has not expired, and the server has neither
    /// closed it nor said anything since the last response (RFC 9112 §9.2).
    #[inline]
    pub(in crate::client) fn is_usable(&mut self, now: Instant, is_repeatable: bool) -> bool {
        let trusts_reactor = is_repeatable && now < self.idle_since + JUST_USED;
        !self.has_expired(now) && socket::is_quiet(self.exchange.stream_mut(), trusts_reactor)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.exchange.close();
        self.forget_login();
        self.origin.permits.release(1);
    }
}

/// How long a handshake may keep its connection idle while other calls wait for one.
const HANDSHAKE_PAUSE: Duration = Duration::from_secs(1);

/// A session's id, and how many connections had been kept before this one.
type Place = (u64, u64);

/// An origin's connections that have [logged in](crate::client::auth). While they are idle, each waits
/// here for its own session.
///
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
    fn count_in(&self) {
        self.count.fetch_add(1, Relaxed);
    }

    fn count_out(&self) {
        self.count.fetch_sub(1, Relaxed);
    }

    pub(super) fn idle_count(&self) -> usize {
        lock(&self.idle).leases.len()
    }

    pub(in crate::client) fn has(&self, session: &Session) -> bool {
        lock(&self.idle).leases.range(places_of(session.id())).next().is_some()
    }

    pub(super) fn keep(&self, session: &Session, lease: Box<Lease>) {
        session.note_origin(Arc::downgrade(lease.origin()) as _);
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

    fn close_session(&self, id: u64) {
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
