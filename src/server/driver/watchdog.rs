//! Noticing that a worker has stalled. It runs on the supervisor's thread, and only while a worker is awake.

use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::remote::{Remote, Remotes};
use super::takeover;
use crate::server::core::heartbeat::Beat;
use crate::server::core::shared::{ServerShared, WorkerShared};

/// How often it looks while a worker is stalled, since that one's new clients wait for each look.
const SHORTEST_PERIOD: Duration = Duration::from_millis(1);
/// How often it looks at least, if the settings ask for less.
const LONGEST_PERIOD: Duration = Duration::from_secs(60);

/// What is known of one worker.
#[derive(Default)]
struct Watch {
    beat: Beat,
    /// How many looks in a row have found it awake at that beat, and how long they took.
    silent_looks: u32,
    silence: Duration,
    is_reported: bool,
    /// The writing of the last report.
    logging: Option<JoinHandle<()>>,
}

/// Never returns.
pub(super) async fn watch(server: &ServerShared, remotes: &Remotes) {
    let config = server.config();
    let workers = server.workers();
    // One worker has nobody to stand in for it, and so is spared the frequent looks.
    let takeover_after = if workers.len() > 1 { config.takeover_after } else { Duration::MAX };
    let usual_period = (takeover_after / 2).min(config.stall_warning / 4);
    let usual_period = usual_period.clamp(SHORTEST_PERIOD, LONGEST_PERIOD);
    // A look that comes later than this says that the whole process has stood still.
    let longest_step =
        (config.stall_warning / 4).min(Duration::from_millis(250)).max(usual_period * 2);
    let mut watches: Vec<_> = workers.iter().map(|_| Watch::default()).collect();
    let mut wakeable = remotes.workers.iter().cycle();
    let mut looked_at = Instant::now();
    loop {
        let now = Instant::now();
        let step = (now - std::mem::replace(&mut looked_at, now)).min(longest_step);
        let mut is_active = false;
        let mut period = usual_period;
        for (index, watch) in watches.iter_mut().enumerate() {
            let remote = &remotes.workers[index];
            is_active |= watch.look(&workers[index], remote, step);
            let is_stalled = watch.is_silent_for(takeover_after.min(config.stall_warning));
            if let Some(thread) = remote.thread().filter(|_| is_stalled && !remote.is_stalled()) {
                server.budget().pass_over(thread);
            }
            remote.set_stalled(is_stalled);
            if watch.is_silent_for(takeover_after) {
                takeover::relieve(server, remotes, index);
                // One that is stuck for good is not worth so many looks.
                period = if watch.is_reported { period } else { SHORTEST_PERIOD };
            }
            if watch.is_silent_for(config.stall_warning) {
                watch.report(index, &workers[index]);
            }
        }
        // At each look, since one that was woken at the last may have blocked since.
        let free = wakeable.by_ref().take(workers.len()).filter(|remote| !remote.is_stalled());
        free.take(remotes.backlog.len()).for_each(|remote| _ = remote.wake());

        if is_active {
            sleep(period).await;
        } else {
            server.alarm().until_awake(workers.iter().map(|worker| worker.heartbeat())).await;
        }
    }
}

impl Watch {
    /// Reads the heartbeat, a `step` after the last time. True if the worker has been awake since.
    fn look(&mut self, worker: &WorkerShared, remote: &Remote, step: Duration) -> bool {
        let beat = worker.heartbeat().read();
        let has_changed = beat != self.beat;
        if !has_changed && beat.is_awake() && remote.wake() {
            self.silent_looks = self.silent_looks.saturating_add(1);
            self.silence += step;
        } else {
            *self = Self { beat, logging: self.logging.take(), ..Self::default() };
        }
        has_changed || beat.is_awake()
    }

    fn is_silent_for(&self, limit: Duration) -> bool {
        // At the first silent look it was asked to take a turn, and may only have had none to take.
        self.silent_looks >= 2 && self.silence >= limit
    }

    /// Counts and logs the stall, once.
    fn report(&mut self, index: usize, worker: &WorkerShared) {
        if std::mem::replace(&mut self.is_reported, true) {
            return;
        }
        worker.counters().stalls.add(1);
        // The log may be the very thing that blocks the worker, and must not block this thread too.
        if self.logging.as_ref().is_none_or(JoinHandle::is_finished) {
            let route = worker.heartbeat().label().text();
            let millis = self.silence.as_millis() as u64;
            let thread = thread::Builder::new().name("zerohttp-watch".into());
            self.logging = thread.spawn(move || log_stall(index, route, millis)).ok();
        }
    }
}

fn log_stall(worker: usize, route: Option<String>, millis: u64) {
    match route {
        // `?` escapes the control characters that a target may hold.
        Some(route) => tracing::warn!(
            worker,
            ?route,
            millis,
            "a handler is blocking its worker; move long work to `ctx.blocking`, and hold no `std` \
             mutex across an `await`"
        ),
        None => tracing::warn!(
            worker,
            millis,
            "a worker is blocked outside any handler: by a task, a hook, a WebSocket's function or a \
             detached response"
        ),
    }
}
