//! Work that outlives its request, and that a shutdown waits for.

use std::panic::Location;
use std::pin::pin;
use std::sync::Arc;

use super::ctx::RequestCtx;
use crate::Trace;
use crate::select::{Either, select};
use crate::server::core::error::Outcome;
use crate::server::core::panics::catch_async;
use crate::server::core::shared::WorkGuard;

/// Work in the background.
impl RequestCtx {
    /// Runs `job` in the background. Unlike a task from `tokio::spawn`, a shutdown waits for it.
    ///
    /// ```
    /// # use zerohttp::{RequestCtx, StatusCode};
    /// # async fn send_receipt(order: Vec<u8>) -> std::io::Result<()> { Ok(()) }
    /// async fn order(ctx: &mut RequestCtx) {
    ///     ctx.spawn(send_receipt(ctx.request.body().to_vec()));
    ///     ctx.response.set_status(StatusCode::ACCEPTED);
    /// }
    /// ```
    ///
    /// The job returns `()` or a `Result`, as a handler does. Its error or panic is logged, with
    /// the place that spawned it. So is a job that is dropped because it is still running at the
    /// [`shutdown_timeout`](crate::Server::shutdown_timeout). This allocates a task.
    #[track_caller]
    pub fn spawn(&self, job: impl Future<Output: Outcome> + Send + 'static) {
        tokio::spawn(Job::new(self).run(job));
    }

    /// Like [`spawn`](Self::spawn), for a job that is not `Send`.
    ///
    /// # Panics
    ///
    /// On a [`LocalServer`](crate::server::LocalServer) whose connection is driven outside a
    /// `LocalSet` or a `LocalRuntime`, as `tokio::task::spawn_local` does.
    #[track_caller]
    pub fn spawn_local(&self, job: impl Future<Output: Outcome> + 'static) {
        tokio::task::spawn_local(Job::new(self).run(job));
    }
}

/// Counts as work under way, and says so in the log if it is dropped unfinished.
struct Job {
    work: WorkGuard,
    spawned_at: &'static Location<'static>,
    trace: Option<Box<Trace>>,
    has_ended: bool,
}

impl Job {
    #[track_caller]
    fn new(ctx: &RequestCtx) -> Self {
        let work = WorkGuard::new(Arc::clone(ctx.worker().shared()));
        let trace = ctx.values.get::<Trace>().cloned().map(Box::new);
        Self { work, spawned_at: Location::caller(), trace, has_ended: false }
    }

    async fn run(mut self, job: impl Future<Output: Outcome>) {
        let worker = self.work.worker();
        let job = pin!(async { job.await.into_result() });
        let job = Trace::within(self.trace.clone(), catch_async(job));
        let outcome = match select(job, worker.shutdown().deadline_passed()).await {
            Either::First(outcome) => outcome,
            Either::Second(()) => return,
        };
        let outcome = outcome.inspect_err(|_| worker.counters().count_panic());
        if let Ok(Err(error)) | Err(error) = outcome {
            let spawned_at = self.spawned_at;
            let cause = error.with_sources();
            let _entered = self.trace.as_ref().map(|trace| trace.span().enter());
            tracing::error!(%spawned_at, ?cause, "a spawned job failed");
        }
        self.has_ended = true;
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if !self.has_ended {
            let spawned_at = self.spawned_at;
            let _entered = self.trace.as_ref().map(|trace| trace.span().enter());
            tracing::warn!(%spawned_at, "a spawned job was cut short by the shutdown");
        }
    }
}
