//! Noticing that a worker has stalled. It runs on the supervisor's thread, and only while a worker is awake.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::remote::Remote;
use super::takeover::Takeover;
use crate::server::core::heartbeat::Beat;
use crate::server::core::shared::{ServerShared, WorkerShared};

/// How often it looks while a worker is stalled, since that one's new clients wait for each look.
const SHORTEST_PERIOD: Duration = Duration::from_millis(1);
/// How often it looks at least, if the settings ask for less.
const LONGEST_PERIOD: Duration = Duration::from_secs(60);

/// What is known of one worker.
#[derive(Clone, Default)]
struct Watch {
    beat: Beat,
    looked_at: Option<Instant>,
    /// How many looks in a row have found it awake at that beat, and how long they took.
    silent_looks: u32,
    silence: Duration,
    is_reported: bool,
}

/// Never returns.
pub(super) async fn watch(server: &ServerShared, remotes: &[Remote]) {
    let config = server.config();
    // One worker has nobody to stand in for it, and so is spared the frequent looks.
    let takeover_after = if remotes.len() > 1 { config.takeover_after } else { Duration::MAX };
    let usual_period = (takeover_after / 2).min(config.stall_warning / 4);
    let usual_period = usual_period.clamp(SHORTEST_PERIOD, LONGEST_PERIOD);
    let mut period = usual_period;
    let mut watches = vec![Watch::default(); remotes.len()];
    let mut takeover = Takeover { server, remotes, next: 0, keys: Vec::new() };
    let mut is_active = true;
    loop {
        if is_active {
            sleep(period).await;
        } else {
            takeover.keys = Vec::new();
            server.alarm().until_awake(server.workers().iter().map(|it| it.heartbeat())).await;
        }
        is_active = false;
        let now = Instant::now();
        for (index, (worker, watch)) in server.workers().iter().zip(&mut watches).enumerate() {
            is_active |= watch.look(worker, &remotes[index], now, period);
            // At the first silent look it was asked to take a turn, and may only have had none to take.
            let is_silent_for = |limit| watch.silent_looks >= 2 && watch.silence >= limit;
            remotes[index].set_stalled(is_silent_for(takeover_after));
            if is_silent_for(config.stall_warning)
                && !std::mem::replace(&mut watch.is_reported, true)
            {
                report(index, worker, watch.silence);
            }
        }
        period = usual_period;
        for index in (0..remotes.len()).filter(|&index| remotes[index].is_stalled()) {
            takeover.relieve(index);
            period = SHORTEST_PERIOD;
        }
    }
}

impl Watch {
    /// Reads the heartbeat, about `period` after the last time. True if the worker has been awake since.
    fn look(
        &mut self,
        worker: &WorkerShared,
        remote: &Remote,
        now: Instant,
        period: Duration,
    ) -> bool {
        let beat = worker.heartbeat().read();
        let has_changed = beat != self.beat;
        let since_last = self.looked_at.map_or(Duration::ZERO, |last| now - last);
        if !has_changed && beat.is_awake() && remote.wake() {
            self.silent_looks = self.silent_looks.saturating_add(1);
            // A look that is very late says that the whole process has stood still.
            self.silence += since_last.min(period * 2 + SHORTEST_PERIOD * 2);
        } else {
            *self = Self { beat, ..Self::default() };
        }
        self.looked_at = Some(now);
        has_changed || beat.is_awake()
    }
}

#[cold]
fn report(index: usize, worker: &WorkerShared, silence: Duration) {
    worker.counters().stalls.add(1);
    let millis = silence.as_millis() as u64;
    match worker.heartbeat().label().text() {
        // `?` escapes the control characters that a target may hold.
        Some(route) => tracing::warn!(
            worker = index,
            ?route,
            millis,
            "a handler is blocking its worker; move long work to `ctx.blocking`, and hold no `std` \
             mutex across an `await`"
        ),
        None => tracing::warn!(
            worker = index,
            millis,
            "a worker is blocked outside any handler: by a task, a hook, a WebSocket's function or a \
             detached response"
        ),
    }
}
