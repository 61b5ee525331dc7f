//! What other threads can see of a server, and of each of its workers.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use socket2::Socket;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::config::Config;
use super::heartbeat::{Alarm, Heartbeat};
use super::shutdown::Shutdown;
use super::stats::{Counters, Stats};
use crate::blocking::Pool;
use crate::budget::Budget;
use crate::permits::Permits;
use crate::sync::{cores, lock};
use crate::transport::deadline_after;

/// One server. No small request writes to any of it, unless a cap is set.
pub(crate) struct ServerShared {
    config: Config,
    workers: Box<[Arc<WorkerShared>]>,
    budget: Arc<Budget>,
    /// One permit for each request that may be under way, if there is a cap.
    places: Option<Arc<Permits>>,
    blocking_pool: Arc<Pool>,
    /// The listening sockets, kept for a successor. `None` once a shutdown has begun.
    listeners: Mutex<Option<Vec<Socket>>>,
    alarm: Alarm,
    lacks_ring: AtomicBool,
}

impl ServerShared {
    pub(crate) fn new(config: Config, workers: usize) -> Arc<Self> {
        let caps = Arc::<Caps>::default();
        let worker = |_| Arc::new(WorkerShared { caps: Arc::clone(&caps), ..Default::default() });
        let workers = (0..workers).map(worker).collect();
        let budget = Budget::new(config.memory_budget);
        let places = config.max_concurrent_requests.map(|cap| Arc::new(Permits::new(cap)));
        // The cores are counted here, since a worker that is pinned would find only its own.
        let blocking_pool = Pool::new(config.max_blocking_jobs.unwrap_or_else(cores));
        Arc::new(Self {
            config,
            workers,
            budget,
            places,
            blocking_pool,
            listeners: Mutex::new(Some(Vec::new())),
            alarm: Alarm::default(),
            lacks_ring: AtomicBool::new(false),
        })
    }

    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    pub(crate) fn workers(&self) -> &[Arc<WorkerShared>] {
        &self.workers
    }

    pub(crate) fn budget(&self) -> &Arc<Budget> {
        &self.budget
    }

    #[inline(always)]
    pub(crate) fn places(&self) -> Option<&Arc<Permits>> {
        self.places.as_ref()
    }

    pub(crate) fn blocking_pool(&self) -> &Arc<Pool> {
        &self.blocking_pool
    }

    pub(crate) fn stats(&self) -> Stats {
        let (blocking_jobs_running, blocking_jobs_waiting) = self.blocking_pool.usage();
        let sum = Stats::sum(self.workers.iter().map(|worker| worker.counters()));
        Stats { blocking_jobs_running, blocking_jobs_waiting, ..sum.with_budget(&self.budget) }
    }

    pub(crate) fn alarm(&self) -> &Alarm {
        &self.alarm
    }

    /// Notes that the worker with `index` has woken, or is going to sleep.
    pub(crate) fn set_awake(&self, index: usize, is_awake: bool) {
        self.workers[index].heartbeat.set_awake(is_awake);
        if is_awake {
            self.alarm.ring();
        }
    }

    /// True for only one of the workers that could not make a ring.
    pub(crate) fn is_first_without_ring(&self) -> bool {
        !self.lacks_ring.swap(true, SeqCst)
    }

    /// Ready once a shutdown has begun, and no worker has a connection, listener or job left.
    pub(crate) async fn drained(&self) {
        // A connection could go from a worker that is yet to be asked to one that has been. It is counted as
        // moved after the second has it, and before the first lets go.
        let moves = || self.workers.iter().map(|it| it.counters.moves()).sum::<u64>();
        loop {
            let before = moves();
            for worker in &self.workers {
                worker.drained().await;
            }
            if moves() == before {
                return;
            }
        }
    }

    /// Begins a shutdown, or brings the deadline of one under way forward.
    pub(crate) fn shut_down_within(&self, timeout: Duration) {
        lock(&self.listeners).take();
        let now = Instant::now();
        self.workers.iter().for_each(|it| it.shutdown.begin(now, deadline_after(now, timeout)));
    }

    pub(crate) fn keep_listeners(&self, sockets: impl Iterator<Item = Socket>) {
        if let Some(kept) = &mut *lock(&self.listeners) {
            kept.extend(sockets);
        }
    }

    /// Copies of the listening sockets.
    #[cfg(unix)]
    pub(crate) fn listeners(&self) -> std::io::Result<Vec<Socket>> {
        match &*lock(&self.listeners) {
            Some(kept) => kept.iter().map(Socket::try_clone).collect(),
            None => Err(std::io::Error::other("the server has begun to shut down")),
        }
    }
}

/// One worker. Aligned so that two never write to one cache line.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct WorkerShared {
    counters: Counters,
    heartbeat: Heartbeat,
    shutdown: Shutdown,
    caps: Arc<Caps>,
    /// How many [`WorkGuard`]s there are.
    other_work: AtomicU64,
    work_ended: Notify,
}

impl WorkerShared {
    pub(crate) fn counters(&self) -> &Counters {
        &self.counters
    }

    pub(crate) fn shutdown(&self) -> &Shutdown {
        &self.shutdown
    }

    #[inline]
    pub(crate) fn heartbeat(&self) -> &Heartbeat {
        &self.heartbeat
    }

    /// When a connection that has been quiet `since` then is closed.
    #[inline]
    pub(crate) fn idle_deadline(&self, config: &Config, wait: Wait, since: Instant) -> Instant {
        match (self.shutdown().began_at(), wait) {
            // One that is accepted or ends its handshake during the shutdown gets the whole grace.
            (Some(_), Wait::FirstRequest) => deadline_after(since, config.shutdown_grace),
            (Some(began), Wait::NextRequest) => {
                deadline_after(since.min(began), config.shutdown_grace)
            }
            (None, Wait::FirstRequest) => deadline_after(since, config.head_timeout),
            (None, Wait::NextRequest) => deadline_after(since, config.idle_timeout),
        }
    }

    pub(crate) fn caps(&self) -> &Caps {
        &self.caps
    }

    /// Ready once a shutdown has begun, and no connection, listener or job is left.
    pub(crate) async fn drained(&self) {
        self.shutdown.begun().await;
        loop {
            let ended = self.work_ended.notified();
            // A listener leads to a connection, and that to a job, so they are looked for in that order.
            let counts = [&self.other_work, &self.counters.open, &self.other_work];
            if counts.iter().all(|count| count.load(SeqCst) == 0) {
                return;
            }
            ended.await;
        }
    }

    /// Lowers one of the counts that [`Self::drained`] waits for.
    pub(crate) fn count_down(&self, count: &AtomicU64) {
        if count.fetch_sub(1, SeqCst) == 1 && self.shutdown.has_begun() {
            self.work_ended.notify_waiters();
        }
    }
}

/// What an idle connection waits for, which decides its timeout.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Wait {
    FirstRequest,
    NextRequest,
}

/// Keeps a worker from counting as drained: for a listener that is open, or for a spawned job.
pub(crate) struct WorkGuard(Arc<WorkerShared>);

impl WorkGuard {
    pub(crate) fn new(worker: Arc<WorkerShared>) -> Self {
        worker.other_work.fetch_add(1, SeqCst);
        Self(worker)
    }

    pub(crate) fn worker(&self) -> &WorkerShared {
        &self.0
    }
}

impl Drop for WorkGuard {
    fn drop(&mut self) {
        self.0.count_down(&self.0.other_work);
    }
}

/// The counts that the caps on connections are checked against. Each is kept only if its cap is set.
#[derive(Default)]
pub(crate) struct Caps {
    total: AtomicUsize,
    per_client: Mutex<HashMap<ClientKey, usize>>,
}

impl Caps {
    /// Counts a connection, unless there are `max` already.
    pub(crate) fn try_add(&self, max: usize) -> bool {
        self.total.fetch_update(SeqCst, SeqCst, |open| (open < max).then_some(open + 1)).is_ok()
    }

    pub(crate) fn remove(&self) {
        self.total.fetch_sub(1, SeqCst);
    }

    /// Counts a connection of `client`, unless it has `max` already.
    pub(crate) fn try_add_for(&self, client: ClientKey, max: usize) -> bool {
        let mut counts = lock(&self.per_client);
        let has_room = counts.get(&client).copied().unwrap_or(0) < max;
        if has_room {
            *counts.entry(client).or_default() += 1;
        }
        has_room
    }

    pub(crate) fn remove_for(&self, client: ClientKey) {
        if let Entry::Occupied(mut count) = lock(&self.per_client).entry(client) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}

/// What counts as one client. It is made of bytes to keep an idle connection small.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub(crate) enum ClientKey {
    V4([u8; 4]),
    /// One subscriber has a whole /64 to choose addresses from (RFC 6177).
    V6([u8; 8]),
}

impl From<IpAddr> for ClientKey {
    fn from(ip: IpAddr) -> Self {
        match ip.to_canonical() {
            IpAddr::V4(ip) => Self::V4(ip.octets()),
            IpAddr::V6(ip) => Self::V6(((ip.to_bits() >> 64) as u64).to_be_bytes()),
        }
    }
}
