//! One upstream of a set: its load, and whether it is healthy.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use crate::client::Destination;
use crate::client::attempt::Backend;
use crate::client::pool::Origin;
use crate::sync::lock;
use crate::transport::deadline_after;

/// The most failures that count as load at a time.
const MAX_PENALTY: usize = 300;

/// A service at fixed addresses.
#[derive(Clone)]
pub(in crate::client) struct Upstream {
    pub(in crate::client) backend: Arc<Backend>,
    /// Keeps the pool, and so a limit that was changed, while no connection is open.
    pub(in crate::client) origin: Arc<Origin>,
}

/// What failures lead to.
#[derive(Clone, Copy)]
pub(in crate::client) struct HealthRules {
    pub(in crate::client) eject_after: usize,
    pub(in crate::client) penalty_time: Duration,
}

pub(in crate::client) struct Member {
    pub(in crate::client) upstream: Upstream,
    /// What consistent hashing knows it by.
    pub(super) id: u64,
    /// How many [`Choice`]s of it there are.
    calls: AtomicUsize,
    /// The number of the last call that it was chosen for.
    last_turn: AtomicU64,
    /// False while `failures` has nothing in it, which spares a healthy member the lock and the clock.
    has_failures: AtomicBool,
    failures: Mutex<Failures>,
    failed_probes: AtomicUsize,
}

pub(super) struct Status {
    /// Whether it is to get no calls for now.
    pub(super) is_ejected: bool,
    /// Its calls under way, plus its recent failures.
    pub(super) load: usize,
}

#[derive(Default)]
struct Failures {
    /// When each recent one stops counting as load, in order.
    penalties: VecDeque<Instant>,
    in_a_row: usize,
    /// While it is ejected: when one call may try it again.
    next_trial: Option<Instant>,
}

impl Member {
    pub(super) fn new(upstream: Upstream, id: u64) -> Arc<Self> {
        Arc::new(Self {
            upstream,
            id,
            calls: AtomicUsize::new(0),
            last_turn: AtomicU64::new(0),
            has_failures: AtomicBool::new(false),
            failures: Mutex::default(),
            failed_probes: AtomicUsize::new(0),
        })
    }

    pub(super) fn status(&self, rules: HealthRules) -> Status {
        let is_down = self.failed_probes.load(Relaxed) >= rules.eject_after;
        if !self.has_failures.load(Relaxed) {
            return Status { is_ejected: is_down, load: self.calls.load(Relaxed) };
        }
        let mut failures = lock(&self.failures);
        let now = Instant::now();
        let forgiven = failures.penalties.partition_point(|&until| until <= now);
        failures.penalties.drain(..forgiven);
        self.has_failures.store(failures.in_a_row + failures.penalties.len() > 0, Relaxed);
        let is_ejected = is_down || failures.next_trial.is_some_and(|trial| now < trial);
        Status { is_ejected, load: self.calls.load(Relaxed) + failures.penalties.len() }
    }

    pub(super) fn last_turn(&self) -> u64 {
        self.last_turn.load(Relaxed)
    }

    /// Counts a call as under way until the result is dropped. To an ejected member it is the
    /// trial, and the next has to wait.
    pub(super) fn begin_call(self: &Arc<Self>, turn: u64, rules: HealthRules) -> Choice {
        self.last_turn.store(turn, Relaxed);
        if self.has_failures.load(Relaxed)
            && let Some(trial) = &mut lock(&self.failures).next_trial
        {
            *trial = deadline_after(Instant::now(), rules.penalty_time);
        }
        self.calls.fetch_add(1, Relaxed);
        Choice(Arc::clone(self))
    }

    pub(super) fn report_call(&self, is_healthy: bool, rules: HealthRules) {
        if is_healthy {
            return self.restore();
        }
        let mut failures = lock(&self.failures);
        let until = deadline_after(Instant::now(), rules.penalty_time);
        if failures.penalties.len() == MAX_PENALTY {
            failures.penalties.pop_front();
        }
        failures.penalties.push_back(until);
        failures.in_a_row += 1;
        failures.next_trial = (failures.in_a_row >= rules.eject_after).then_some(until);
        self.has_failures.store(true, Relaxed);
    }

    /// Probes have their own count, so that an upstream which still serves can ask to be drained.
    pub(in crate::client) fn report_probe(&self, is_healthy: bool, rules: HealthRules) {
        if !is_healthy {
            self.failed_probes.fetch_add(1, Relaxed);
        } else if self.failed_probes.swap(0, Relaxed) > 0 || self.status(rules).is_ejected {
            self.restore();
        }
    }

    pub(in crate::client) fn forget_probes(&self) {
        self.failed_probes.store(0, Relaxed);
    }

    fn restore(&self) {
        if self.has_failures.load(Relaxed) {
            let mut failures = lock(&self.failures);
            failures.in_a_row = 0;
            if failures.next_trial.take().is_some() {
                failures.penalties.clear();
            }
        }
    }
}

/// The member that a call has gone to. The call counts as its load until this is dropped.
pub(in crate::client) struct Choice(Arc<Member>);

impl Choice {
    pub(super) fn member(&self) -> &Arc<Member> {
        &self.0
    }

    pub(in crate::client) fn destination(&self) -> &Destination {
        &self.0.upstream.origin.destination
    }
}

impl Drop for Choice {
    fn drop(&mut self) {
        self.0.calls.fetch_sub(1, Relaxed);
    }
}
