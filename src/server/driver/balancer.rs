//! Spreading busy connections: a worker that is much busier than another hands it some.
//!
//! ```text
//! Watching ──> Measuring ──> Handing ──> Watching
//!                  └────────────────────────^       if no connection would narrow the gap
//! ```
//!
//! What a connection costs is measured only in between, so an even load pays nothing for it.

use std::sync::Arc;
#[cfg(feature = "http2")]
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::remote::{Remote, Remotes};
#[cfg(feature = "http2")]
use crate::server::core::permit::Permit;
use crate::server::core::shared::ServerShared;

/// How often the loads are compared, and how long each phase takes.
const PERIOD: Duration = Duration::from_millis(100);
/// How long it rests after it has measured in vain, as it does with one busy connection.
const REST: Duration = Duration::from_millis(400);
/// The smallest gap that is worth closing, as a share of the time and of the worker's own load.
const MIN_GAP: f64 = 0.02;
const MIN_RELATIVE_GAP: f64 = 0.25;
/// The size of the table of costs. Of the connections whose keys collide, the first is measured.
const SAMPLES: usize = 1024;
/// What a poll costs beside its own time: its share of the batch's reads and writes.
const POLL_OVERHEAD: Duration = Duration::from_micros(3);

pub(super) struct Balancer {
    index: usize,
    remotes: Arc<Remotes>,
    phase: Phase,
    reviewed_at: Instant,
    due: Instant,
    /// Each worker's busy time at the last review.
    busy_times: Vec<Duration>,
    samples: Vec<Sample>,
    /// The cost of all polls that were measured, those without a sample too.
    total_cost: u64,
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Phase {
    Watching,
    Measuring,
    /// The connections that still have a sample go to the worker with this index.
    Handing(usize),
}

/// What one connection has cost. It is vacant if that is nothing.
#[derive(Clone, Copy, Default)]
struct Sample {
    key: u32,
    nanos: u32,
}

impl Balancer {
    pub(super) fn new(index: usize, remotes: Arc<Remotes>, now: Instant) -> Self {
        Self {
            index,
            phase: Phase::Watching,
            reviewed_at: now,
            due: now + PERIOD,
            busy_times: vec![Duration::ZERO; remotes.workers.len()],
            samples: Vec::with_capacity(SAMPLES),
            total_cost: 0,
            remotes,
        }
    }

    #[inline]
    pub(super) fn is_measuring(&self) -> bool {
        self.phase == Phase::Measuring
    }

    /// Counts a poll of the connection with `key`. One that cannot move only adds to the total.
    #[cold]
    pub(super) fn measure(&mut self, key: usize, time: Duration, can_move: bool) {
        let nanos = u32::try_from((time + POLL_OVERHEAD).as_nanos()).unwrap_or(u32::MAX);
        self.total_cost += u64::from(nanos);
        let sample = &mut self.samples[key % SAMPLES];
        if can_move && (sample.nanos == 0 || sample.key == key as u32) {
            *sample = Sample { key: key as u32, nanos: sample.nanos.saturating_add(nanos) };
        }
    }

    /// Compares the loads if that is due. True if it has [chosen](Self::chosen) connections to hand over.
    #[inline]
    pub(super) fn review(&mut self, server: &ServerShared, now: Instant) -> bool {
        now >= self.due && self.compare(server, now)
    }

    fn compare(&mut self, server: &ServerShared, now: Instant) -> bool {
        let window = now - std::mem::replace(&mut self.reviewed_at, now);
        let mut own = 0.0;
        let mut idlest = None;
        for (index, (worker, last)) in server.workers().iter().zip(&mut self.busy_times).enumerate()
        {
            let busy = worker.heartbeat().busy_time();
            let load = busy.saturating_sub(std::mem::replace(last, busy)).div_duration_f64(window);
            if index == self.index {
                own = load;
            } else if self.remotes.workers[index].is_free(now)
                && idlest.is_none_or(|(_, least)| load < least)
            {
                idlest = Some((index, load));
            }
        }
        let gap = idlest.map(|(index, load)| (index, own - load));
        let gap = gap.filter(|&(_, gap)| gap >= MIN_GAP.max(own * MIN_RELATIVE_GAP));
        self.due = now + PERIOD;
        self.phase = match (self.phase, gap) {
            (Phase::Measuring, Some((target, gap))) => {
                if !choose(&mut self.samples, self.total_cost as f64 * gap / own) {
                    self.due = now + REST;
                    Phase::Watching
                } else if self.remotes.workers[target].claim(now, now + PERIOD * 2) {
                    Phase::Handing(target)
                } else {
                    Phase::Watching
                }
            }
            // After a hand-over, the loads have yet to show it.
            (Phase::Watching, Some(_)) => {
                self.samples.clear();
                self.samples.resize(SAMPLES, Sample::default());
                self.total_cost = 0;
                Phase::Measuring
            }
            _ => Phase::Watching,
        };
        matches!(self.phase, Phase::Handing(_))
    }

    /// Finds a worker for a new HTTP/2 connection, if this one has more than its share of those, and counts
    /// the `permit` as that one's. Such a connection is seldom idle later, and there may be only a few.
    #[cfg(feature = "http2")]
    pub(super) fn place_http2(
        &self,
        server: &ServerShared,
        permit: &mut Permit,
    ) -> Option<&Remote> {
        let count = |index: usize| server.workers()[index].counters().open_http2.load(Relaxed);
        let own = count(self.index);
        if !permit.count_as_http2() {
            return None;
        }
        let others = (0..self.remotes.workers.len())
            .filter(|&index| !self.remotes.workers[index].is_stalled());
        // The kernel's choice is even enough for many, and is free.
        let target =
            others.min_by_key(|&index| count(index)).filter(|&it| own > count(it) * 5 / 4)?;
        // Now, so that the next connection of a burst sees it.
        permit.move_to(&server.workers()[target]);
        Some(&self.remotes.workers[target])
    }

    /// The key of the connection at `index` among those that have just been chosen.
    pub(super) fn chosen(&self, index: usize) -> Option<usize> {
        self.samples.get(index).map(|sample| sample.key as usize)
    }

    /// Where the connection with `key` is to go, if it has been chosen. It is told so only once.
    #[inline]
    pub(super) fn destination(&mut self, key: usize) -> Option<&Remote> {
        let Phase::Handing(target) = self.phase else { return None };
        let index = self.samples.binary_search_by_key(&(key as u32), |sample| sample.key).ok()?;
        (std::mem::take(&mut self.samples[index].nanos) > 0).then(|| &self.remotes.workers[target])
    }
}

/// Keeps the `samples` whose move narrows a `gap` of so many nanoseconds, in the order of their keys.
/// False if there are none.
fn choose(samples: &mut Vec<Sample>, mut gap: f64) -> bool {
    samples.retain(|sample| sample.nanos > 0);
    samples.sort_unstable_by_key(|sample| std::cmp::Reverse(sample.nanos));
    samples.retain(|sample| {
        // One that costs nearly the whole gap would only turn it round, and be sent back.
        let cost = f64::from(sample.nanos);
        let narrows = cost <= 0.75 * gap;
        if narrows {
            gap -= 2.0 * cost;
        }
        narrows
    });
    samples.sort_unstable_by_key(|sample| sample.key);
    !samples.is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_connections_that_narrow_the_gap_are_chosen() {
        let cases: [(&str, &[u32], f64, &[u32]); 7] = [
            ("one stays", &[100], 100.0, &[]),
            ("one of two goes", &[45, 55], 100.0, &[1]),
            ("one of three goes", &[33, 34, 32], 100.0, &[1]),
            ("two against one is even enough", &[50, 50], 50.0, &[]),
            ("light ones leave a heavy one", &[3, 90, 0, 4], 100.0, &[0, 3]),
            ("half of many go", &[10, 11, 12, 13, 14, 15], 75.0, &[2, 4, 5]),
            ("none was polled", &[0, 0], 100.0, &[]),
        ];
        for (name, costs, gap, expected) in cases {
            let mut samples = (0..).zip(costs).map(|(key, &nanos)| Sample { key, nanos }).collect();
            assert_eq!(choose(&mut samples, gap), !expected.is_empty(), "{name}");
            assert_eq!(samples.iter().map(|it| it.key).collect::<Vec<_>>(), expected, "{name}");
        }
    }
}
