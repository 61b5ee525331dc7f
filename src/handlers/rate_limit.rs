//! [`RateLimit`]: so many requests in so much time, for each key.

use std::fmt;
use std::hash::{BuildHasher, Hash, RandomState};
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::handlers::util::lock;
use crate::{Error, Handler, Layer, Next, RequestCtx, Result, StatusCode};

/// How many keys a set has room for.
const WAYS: usize = 8;

type HashKey = dyn Fn(&RequestCtx, &RandomState) -> u64 + Send + Sync;

/// Fails with 429 and `Retry-After` when a client asks too often.
///
/// ```
/// use std::time::Duration;
/// use zerohttp::{RequestCtx, handlers::RateLimit};
///
/// # async fn api(_: &mut RequestCtx) {}
/// let limited = RateLimit::new(api, 600, Duration::from_secs(60))
///     .burst(20)
///     .by(|ctx| ctx.request.header("x-api-key"));
/// ```
///
/// The allowance refills evenly, and a refused request uses none of it. By default the key is the
/// client's [address](RequestCtx::remote_addr), and for IPv6 its /64 network.
///
/// All workers and all clones count together, in a table of a [fixed size](Self::max_keys).
#[derive(Clone)]
pub struct RateLimit<H = ()> {
    inner: H,
    /// The nanoseconds that one request takes to earn, and how many of those can be saved up.
    interval: u64,
    burst: u64,
    key: Arc<HashKey>,
    table: Arc<Table>,
}

/// The generic cell rate algorithm, which needs one number for each key.
///
/// A key has a set in each half, and joins the emptier one. That spreads keys so evenly that, with room for
/// twice as many as were asked for, both are practically never full. With one set each, some soon are.
struct Table {
    /// Keyed, so that nobody can choose keys that push another out.
    hasher: RandomState,
    epoch: Instant,
    halves: [Box<[Mutex<Set>]>; 2],
}

type Set = [Entry; WAYS];

#[derive(Clone, Copy, Default)]
struct Entry {
    hash: u64,
    /// When its allowance is whole again, in nanoseconds since the epoch.
    full_at: u64,
}

impl RateLimit {
    /// Like [`new`](Self::new), as a [layer](super::Router::layer).
    #[track_caller]
    pub fn layer(requests: u32, period: Duration) -> Self {
        Self::new((), requests, period)
    }
}

impl<H> RateLimit<H> {
    /// Allows each key `requests` in each `period`.
    ///
    /// # Panics
    ///
    /// If `requests` is zero.
    #[track_caller]
    pub fn new(handler: H, requests: u32, period: Duration) -> Self {
        assert!(requests > 0, "a rate limit has to allow at least one request");
        // A century at most, which leaves room for the sums.
        let interval = nanos(period).min(1 << 62) / u64::from(requests);
        let key = Arc::new(|ctx: &RequestCtx, hasher: &RandomState| hasher.hash_one(client(ctx)));
        Self { inner: handler, interval, burst: requests.into(), key, table: Table::new(65_536) }
    }

    /// How many requests may come at once, after a pause. Default: all of one period's. At least 1.
    #[must_use]
    pub fn burst(self, requests: u32) -> Self {
        Self { burst: requests.max(1).into(), ..self }
    }

    /// Counts by a text from the request, such as a field or a route's parameter. One without it is
    /// counted by its address. A client can make up such a key, so check it further out.
    #[must_use]
    pub fn by(self, key: impl Fn(&RequestCtx) -> Option<&str> + Send + Sync + 'static) -> Self {
        let key = move |ctx: &RequestCtx, hasher: &RandomState| {
            hasher.hash_one(key(ctx).ok_or_else(|| client(ctx)))
        };
        Self { key: Arc::new(key), ..self }
    }

    /// Counts by any value, such as a user's id. With `|_| ()` all requests count together.
    #[must_use]
    pub fn by_value<K: Hash>(self, key: impl Fn(&RequestCtx) -> K + Send + Sync + 'static) -> Self {
        let key = move |ctx: &RequestCtx, hasher: &RandomState| hasher.hash_one(key(ctx));
        Self { key: Arc::new(key), ..self }
    }

    /// How many keys it remembers, at 34 bytes each, which are allocated now. Default: 65,536. A key
    /// whose allowance is whole again needs no room.
    ///
    /// Beyond that, a new key may take the place of one that is nearer to having its whole allowance
    /// than its neighbours. So a flood of new keys locks nobody out.
    #[must_use]
    pub fn max_keys(self, keys: usize) -> Self {
        Self { table: Table::new(keys), ..self }
    }

    /// Counts the request, or says for how many nanoseconds it is too early.
    fn admit(&self, ctx: &RequestCtx) -> Result<(), u64> {
        let Table { hasher, epoch, halves: [left, right] } = &*self.table;
        let hash = (self.key)(ctx, hasher);
        let now = nanos(ctx.received_at().saturating_duration_since(*epoch));
        // Always in this order, so that no two threads wait for each other.
        let mut first = lock(&left[hash as u32 as usize % left.len()]);
        let mut second = lock(&right[(hash >> 32) as usize % right.len()]);
        let own = |set: &Set| set.iter().position(|entry| entry.hash == hash);
        let entry = if let Some(way) = own(&first) {
            Some(&mut first[way])
        } else if let Some(way) = own(&second) {
            Some(&mut second[way])
        } else {
            let load = |set: &Set| set.iter().filter(|entry| entry.full_at > now).count();
            if load(&second) < load(&first) {
                std::mem::swap(&mut first, &mut second);
            }
            // The first entry that is free, or else the one that will be soonest.
            first.iter_mut().chain(second.iter_mut()).min_by_key(|entry| entry.full_at.max(now))
        };
        let Some(entry) = entry else { return Ok(()) };
        let debt = if entry.hash == hash { entry.full_at.saturating_sub(now) } else { 0 };
        let wait = debt.saturating_sub(self.interval.saturating_mul(self.burst - 1));
        if wait > 0 {
            return Err(wait);
        }
        *entry = Entry { hash, full_at: now.saturating_add(debt).saturating_add(self.interval) };
        Ok(())
    }

    async fn run(&self, ctx: &mut RequestCtx, next: Next<'_>) -> Result {
        if let Err(wait) = self.admit(ctx) {
            ctx.response.headers_mut().set_display("Retry-After", wait.div_ceil(1_000_000_000));
            return Err(Error::from_status(StatusCode::TOO_MANY_REQUESTS));
        }
        next.run(ctx).await
    }
}

impl Table {
    fn new(keys: usize) -> Arc<Self> {
        let half = || (0..keys.div_ceil(WAYS).max(1)).map(|_| Mutex::default()).collect();
        Arc::new(Self {
            hasher: RandomState::new(),
            epoch: tokio::time::Instant::now().into_std(),
            halves: [half(), half()],
        })
    }
}

/// The client's address as one number, which is hashed in one step.
fn client(ctx: &RequestCtx) -> u128 {
    match ctx.remote_addr().ip().to_canonical() {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().to_bits(),
        // One subscriber has a whole /64 to choose addresses from (RFC 6177).
        IpAddr::V6(ip) => ip.to_bits() >> 64 << 64,
    }
}

fn nanos(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl<H: Handler> Handler for RateLimit<H> {
    fn handle(&self, ctx: &mut RequestCtx) -> impl Future<Output = Result> {
        self.run(ctx, Next::new(&self.inner))
    }
}

impl Layer for RateLimit {
    fn handle(&self, ctx: &mut RequestCtx, next: Next<'_>) -> impl Future<Output = Result> {
        self.run(ctx, next)
    }
}

impl<H> fmt::Debug for RateLimit<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let interval = Duration::from_nanos(self.interval);
        f.debug_struct("RateLimit")
            .field("interval", &interval)
            .field("burst", &self.burst)
            .finish_non_exhaustive()
    }
}
