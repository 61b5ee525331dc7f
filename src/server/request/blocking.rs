//! [`RequestCtx::blocking`]: work that needs a core, on the server's pool.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::Poll;

use tokio::runtime;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tracing::Span;

use super::ctx::RequestCtx;
use super::exchange::ClientLeft;
use crate::Trace;
use crate::blocking::{Pool, Ticket};
use crate::select::{Either, select};
use crate::server::core::error::{JobDropped, Result};
use crate::server::core::panics;
use crate::server::core::shared::WorkGuard;
use crate::transport::{deadline_after, timeout_at};

/// Work on another thread.
impl RequestCtx {
    /// Runs `work`, which needs a core, on another thread. The whole server runs
    /// [`max_blocking_jobs`](crate::Server::max_blocking_jobs) at once, and the others wait in order.
    ///
    /// ```
    /// # use zerohttp::{RequestCtx, Result};
    /// # fn shrink(image: &[u8]) -> Vec<u8> { Vec::new() }
    /// async fn thumbnail(ctx: &mut RequestCtx) -> Result {
    ///     let image = std::mem::take(ctx.request.body_mut());
    ///     let small = ctx.blocking(move || shrink(&image)).await?;
    ///     ctx.response.set_body(small);
    ///     Ok(())
    /// }
    /// ```
    ///
    /// `work` runs in the caller's `tracing` span and [`Trace`]. The call allocates. For work that mostly
    /// sleeps, or that must happen even if the client leaves, use `tokio::task::spawn_blocking`.
    ///
    /// # Errors
    ///
    /// | Cause | Kind | `?` answers with |
    /// |---|---|---|
    /// | The client has left before the job's start | `ConnectionAborted` | Nothing: the request is [disconnected](Self::disconnect) |
    /// | The job has waited for [`blocking_queue_timeout`](crate::Server::blocking_queue_timeout) | `TimedOut` | 503 |
    /// | `work` has panicked, which is counted | `Other` | 500, and the message is logged |
    ///
    /// A client that has [only finished sending](ClientLeft::HalfClosed) cannot be told from one that has
    /// closed. It counts as having left only if the job has to wait.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops a job that has not started. One that has runs to its end and keeps its
    /// place, and a shutdown waits for it up to its deadline.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<T> {
        let left = poll_fn(|cx| Poll::Ready(self.poll_client_left(cx))).await;
        if left == Poll::Ready(ClientLeft::Gone) {
            return Err(self.give_up(JobDropped::ClientLeft));
        }
        let mut job = Job::submit(self, work);
        if job.ticket.has_to_wait {
            match select(&mut job.outcome, self.reason_to_give_up()).await {
                Either::First(outcome) => return job.end(outcome.ok()),
                Either::Second(reason) if job.withdraw() => return Err(self.give_up(reason)),
                // It has started meanwhile.
                Either::Second(_) => {}
            }
        }
        let outcome = (&mut job.outcome).await;
        job.end(outcome.ok())
    }

    async fn reason_to_give_up(&self) -> JobDropped {
        let timeout = self.worker().config().blocking_queue_timeout;
        if timeout.is_zero() {
            // A timer would still give the job until its next tick.
            return JobDropped::QueueTimeout;
        }
        match timeout_at(deadline_after(Instant::now(), timeout), self.client_left()).await {
            Some(()) => JobDropped::ClientLeft,
            None => JobDropped::QueueTimeout,
        }
    }

    #[cold]
    fn give_up(&self, reason: JobDropped) -> io::Error {
        match reason {
            // So that the error is not logged as a failure, however the handler wraps it.
            JobDropped::ClientLeft => self.disconnect(),
            JobDropped::QueueTimeout => self.worker().counters().shed.add(1),
        }
        reason.into()
    }
}

/// The handler's end of a job. Dropping it withdraws one that has not started.
struct Job<'a, T> {
    /// `None` once the job is known to have left the queue.
    pool: Option<&'a Pool>,
    ticket: Ticket,
    outcome: oneshot::Receiver<Result<T>>,
}

impl<'a, T: Send + 'static> Job<'a, T> {
    fn submit(ctx: &'a RequestCtx, work: impl FnOnce() -> T + Send + 'static) -> Self {
        let runtime = runtime::Handle::current();
        let trace = Trace::current();
        let span = Span::current();
        let guard = WorkGuard::new(Arc::clone(ctx.worker().shared()));
        let (sender, outcome) = oneshot::channel();

        let work_span = span.clone();
        let work = move || {
            // The thread may be another worker's. What the work spawns belongs on this one.
            let _entered = runtime.enter();
            match trace {
                Some(trace) => trace.enter(|| work_span.in_scope(work)),
                None => work_span.in_scope(work),
            }
        };
        let pool = ctx.worker().server().blocking_pool();
        let ticket = pool.submit(work, move |result| {
            let result = result.map_err(panics::to_error);
            if result.is_err() {
                guard.worker().counters().count_panic();
            }
            if let Err(Err(panic)) = sender.send(result) {
                let _entered = span.enter();
                tracing::error!(cause = ?panic.to_string(), "a blocking job failed after its request");
            }
            drop(guard);
        });
        Self { pool: Some(pool), ticket, outcome }
    }
}

impl<T> Job<'_, T> {
    /// Drops the job unrun, unless it has started.
    fn withdraw(&mut self) -> bool {
        self.pool.take().is_some_and(|pool| pool.withdraw(self.ticket))
    }

    fn end(mut self, outcome: Option<Result<T>>) -> io::Result<T> {
        self.pool = None;
        let outcome = outcome.ok_or_else(|| io::Error::other("the runtime is shutting down"))?;
        outcome.map_err(|panic| panic.into_io())
    }
}

impl<T> Drop for Job<'_, T> {
    fn drop(&mut self) {
        self.withdraw();
    }
}
