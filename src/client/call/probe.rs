//! Asking each upstream of a set at intervals whether it is healthy.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::run::{Call, Limits};
use super::whole::WholeRequest;
use crate::client::attempt::Backend;
use crate::client::balance::{Balancer, HealthRules, MemberSet, Probe};
use crate::client::exchange::BodyMode;
use crate::message::{Request, Response};
use crate::transport::{deadline_after, timeout_at};

/// Starts the task that probes, unless it runs. Calls do that, since a set may be made outside any
/// runtime.
pub(in crate::client) fn ensure_running(balancer: &Balancer) {
    if let Some(probe) = &balancer.probe
        && !probe.is_running.load(Relaxed)
        && !probe.is_running.swap(true, Relaxed)
    {
        let task = Running(Arc::downgrade(probe));
        tokio::spawn(run(task, Arc::downgrade(&balancer.members), balancer.rules));
    }
}

/// Has the next call start another task, if this one's runtime ends.
struct Running(Weak<Probe>);

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(probe) = self.0.upgrade() {
            probe.is_running.store(false, Relaxed);
        }
    }
}

async fn run(task: Running, members: Weak<MemberSet>, rules: HealthRules) {
    while let Some(probe) = task.0.upgrade()
        && let Some(members) = members.upgrade()
    {
        let end = deadline_after(Instant::now(), probe.interval);
        let mut probes = JoinSet::new();
        for member in members.read().iter().cloned() {
            let request = probe.request.clone();
            probes.spawn(async move {
                let passed = timeout_at(end, passes(&member.upstream.backend, request)).await;
                member.report_probe(passed == Some(true), rules);
            });
        }
        // The task must not keep its client alive while it waits.
        drop(probe);
        drop(members);
        while probes.join_next().await.is_some() {}
        sleep_until(end).await;
    }
    // Clones without probes may live on, and no probe will bring a member back for them.
    if let Some(members) = members.upgrade() {
        for member in members.read().iter() {
            member.forget_probes();
        }
    }
}

async fn passes(backend: &Arc<Backend>, mut request: Request) -> bool {
    let mut response = Response::new();
    let mut transfer = WholeRequest::new(&mut request, &mut response, BodyMode::Buffered);
    let is_answered = Call::direct(backend, Limits::default()).run(&mut transfer).await.is_ok();
    is_answered && response.status().as_u16() < 400
}
