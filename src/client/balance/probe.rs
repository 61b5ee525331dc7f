//! Asking each backend at intervals whether it is healthy.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::member::HealthRules;
use super::set::MemberSet;
use crate::message::{Request, Response};
use crate::transport::{deadline_after, timeout_at};

/// The task is started by a call, since a balancer may be made outside any runtime.
pub(super) struct Prober {
    request: Request,
    interval: Duration,
    is_running: AtomicBool,
}

impl Prober {
    pub(super) fn new(request: Request, interval: Duration) -> Arc<Self> {
        let interval = interval.max(Duration::from_millis(1));
        Arc::new(Self { request, interval, is_running: AtomicBool::new(false) })
    }

    pub(super) fn ensure_running(self: &Arc<Self>, set: &Arc<MemberSet>, rules: HealthRules) {
        if !self.is_running.load(Relaxed) && !self.is_running.swap(true, Relaxed) {
            tokio::spawn(run(Running(Arc::downgrade(self)), Arc::downgrade(set), rules));
        }
    }
}

/// Has the next call start another task, if this one's runtime ends.
struct Running(Weak<Prober>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.upgrade().inspect(|prober| prober.is_running.store(false, Relaxed));
    }
}

async fn run(task: Running, set: Weak<MemberSet>, rules: HealthRules) {
    while let Some((prober, set)) = task.0.upgrade().zip(set.upgrade()) {
        let end = deadline_after(Instant::now(), prober.interval);
        let mut probes = JoinSet::new();
        for member in set.read().iter().cloned() {
            let (mut request, mut response) = (prober.request.clone(), Response::new());
            probes.spawn(async move {
                let sent = timeout_at(end, member.backend.send(&mut request, &mut response)).await;
                let is_healthy = matches!(sent, Some(Ok(()))) && response.status().as_u16() < 400;
                member.report_probe(is_healthy, rules);
            });
        }
        drop((prober, set));
        while probes.join_next().await.is_some() {}
        sleep_until(end).await;
    }
    // Clones without probes may live on, and no probe will bring a member back for them.
    set.upgrade().inspect(|set| set.read().iter().for_each(|member| member.forget_probes()));
}
