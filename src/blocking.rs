//! Handing work to the blocking pool without starting more threads than it needs.
//!
//! tokio starts a thread for every job that finds none idle, and each has a stack of 2 MiB. So a flood
//! waits for permits. That alone is not enough: a thread that wakes the worker with its result
//! often loses its core before it counts as idle, and the next job then starts another. So
//! a [`Pool`] leaves a job to any thread that has done its work, which looks for more before it
//! goes back.
//!
//! Each thread has a pool without a limit, for [`run_blocking`]. A server has one with a limit, for
//! all its workers.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use tokio::runtime;
use tokio::sync::{Semaphore, oneshot};

use crate::sync::lock;

/// How many reads and writes of files one thread has under way.
const MAX_FILE_IO: usize = 8;

/// How long a runner waits for another job. A runtime that shuts down waits as long for the runner.
const LINGER: Duration = Duration::from_millis(10);

/// Runs `work`, which reads or writes a slice of a file, once it is its turn.
pub(crate) async fn file_io<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    thread_local!(static PERMITS: Arc<Semaphore> = Semaphore::new(MAX_FILE_IO).into());

    run_with_permit(PERMITS.with(Arc::clone), work).await
}

/// Like [`file_io`], in a queue of its own, for work that takes as long as the file is large.
pub(crate) async fn whole_file_io<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    thread_local!(static PERMITS: Arc<Semaphore> = Semaphore::new(MAX_FILE_IO).into());

    run_with_permit(PERMITS.with(Arc::clone), work).await
}

async fn run_with_permit<T: Send + 'static>(
    permits: Arc<Semaphore>,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    if let Ok(permit) = Arc::clone(&permits).try_acquire_owned() {
        return run_blocking(permit, work).await?;
    }
    // On a task, since a waiter that its caller has stopped polling would keep its permit.
    tokio::spawn(async move { run_blocking(permits.acquire_owned().await, work).await? }).await?
}

/// Runs `work` on tokio's blocking pool, and then drops `held`. Once the future has been polled, both
/// happen even if it is dropped.
///
/// Unlike `spawn_blocking`, it gives the job to a thread that is just finishing another. So if `held`
/// is a semaphore's permit, a worker starts no more threads than there are permits.
///
/// ```
/// use std::sync::Arc;
/// use tokio::sync::Semaphore;
/// use zerohttp::{RequestCtx, Result, server::run_blocking};
///
/// async fn size(permits: &Arc<Semaphore>, ctx: &mut RequestCtx) -> Result {
///     let permit = Arc::clone(permits).acquire_owned().await?;
///     let metadata = run_blocking(permit, || std::fs::metadata("report.pdf")).await??;
///     write!(ctx.response, "{} bytes", metadata.len());
///     Ok(())
/// }
/// ```
///
/// It fails if `work` panics, or the runtime is shutting down.
pub async fn run_blocking<T: Send + 'static>(
    held: impl Send + 'static,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let (sender, receiver) = oneshot::channel();
    Pool::of_this_thread().submit(work, move |result| {
        drop(held);
        _ = sender.send(result);
    });
    match receiver.await {
        Ok(Ok(result)) => Ok(result),
        Ok(Err(_)) => Err(io::Error::other("blocking work panicked")),
        Err(_) => Err(io::Error::other("the runtime is shutting down")),
    }
}

/// A queue of jobs, and the runners that take them in order.
///
/// A runner that has finished one job takes the next by itself. A semaphore would hand the place to a
/// task, and lose it for as long as that task's worker is stalled.
pub(crate) struct Pool {
    /// The most runners, and so the most jobs that run at once.
    limit: usize,
    jobs: Mutex<Jobs>,
    arrived: Condvar,
}

/// Up to the limit there is a runner for each job that is unfinished, so none waits for another.
#[derive(Default)]
struct Jobs {
    /// By their numbers, so that one can be withdrawn from the middle.
    queue: BTreeMap<u64, Job>,
    next_number: u64,
    /// The jobs in the queue and those that are running.
    unfinished: usize,
    runners: usize,
}

type Job = Box<dyn FnOnce(&Mutex<Jobs>) + Send>;

/// Names a job to its pool.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    number: u64,
    /// Whether it found the pool at its limit.
    pub(crate) has_to_wait: bool,
}

impl Pool {
    pub(crate) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, jobs: Mutex::default(), arrived: Condvar::new() })
    }

    fn of_this_thread() -> Arc<Self> {
        thread_local!(static POOL: Cell<Option<(runtime::Id, Arc<Pool>)>> = const { Cell::new(None) });

        // A runner belongs to one runtime, whose shutdown and paused clock both wait for it.
        let runtime = runtime::Handle::current().id();
        let known = POOL.take().filter(|(owner, _)| *owner == runtime);
        let pool = known.map_or_else(|| Self::new(usize::MAX), |(_, pool)| pool);
        POOL.set(Some((runtime, Arc::clone(&pool))));
        pool
    }

    /// Queues `work`. Its runner passes the result or the panic to `deliver`.
    pub(crate) fn submit<T>(
        self: &Arc<Self>,
        work: impl FnOnce() -> T + Send + 'static,
        deliver: impl FnOnce(thread::Result<T>) + Send + 'static,
    ) -> Ticket {
        self.push(Box::new(move |jobs| {
            let result = catch_unwind(AssertUnwindSafe(work));
            // Before anything wakes a task, so that its next job is left to this runner.
            lock(jobs).unfinished -= 1;
            deliver(result);
        }))
    }

    fn push(self: &Arc<Self>, job: Job) -> Ticket {
        let mut jobs = lock(&self.jobs);
        let ticket =
            Ticket { number: jobs.next_number, has_to_wait: jobs.unfinished >= self.limit };
        jobs.queue.insert(ticket.number, job);
        jobs.next_number += 1;
        jobs.unfinished += 1;
        if self.lacks_runner(&jobs) {
            jobs.runners += 1;
            drop(jobs);
            let runner = Runner(Some(Arc::clone(self)));
            tokio::task::spawn_blocking(move || runner.run());
        } else if !ticket.has_to_wait {
            drop(jobs);
            self.arrived.notify_one();
        }
        ticket
    }

    fn lacks_runner(&self, jobs: &Jobs) -> bool {
        jobs.runners < jobs.unfinished.min(self.limit)
    }

    /// Drops a job unrun. False if it has started, or is gone.
    pub(crate) fn withdraw(&self, ticket: Ticket) -> bool {
        let mut jobs = lock(&self.jobs);
        let job = jobs.queue.remove(&ticket.number);
        jobs.unfinished -= usize::from(job.is_some());
        // The job's destructor is a user's code.
        drop(jobs);
        job.is_some()
    }

    /// How many jobs have a place under the limit, and how many wait for one.
    pub(crate) fn usage(&self) -> (u64, u64) {
        let unfinished = lock(&self.jobs).unfinished;
        (unfinished.min(self.limit) as u64, unfinished.saturating_sub(self.limit) as u64)
    }
}

/// A task of the blocking pool that runs jobs until none comes for [`LINGER`]. `None` once it has
/// started.
struct Runner(Option<Arc<Pool>>);

impl Runner {
    fn run(mut self) {
        let Some(pool) = self.0.take() else { return };
        loop {
            let is_idle = |jobs: &mut Jobs| jobs.queue.is_empty();
            let waited = pool.arrived.wait_timeout_while(lock(&pool.jobs), LINGER, is_idle);
            let (mut jobs, _) = waited.unwrap_or_else(PoisonError::into_inner);
            let Some((_, job)) = jobs.queue.pop_first() else {
                jobs.runners -= 1;
                return;
            };
            drop(jobs);
            // A result that nobody waits for is dropped here. If that panicked and ended the runner,
            // its place would be lost for good.
            _ = catch_unwind(AssertUnwindSafe(|| job(&pool.jobs)));
        }
    }
}

/// A runtime that shuts down drops what it has not started. The jobs that are left without a runner
/// have to go too, since other runtimes may be waiting for what they hold.
impl Drop for Runner {
    fn drop(&mut self) {
        let Some(pool) = self.0.take() else { return };
        let mut abandoned = Vec::new();
        let mut jobs = lock(&pool.jobs);
        jobs.runners -= 1;
        while pool.lacks_runner(&jobs)
            && let Some((_, job)) = jobs.queue.pop_last()
        {
            jobs.unfinished -= 1;
            abandoned.push(job);
        }
        drop(jobs);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures_util::FutureExt;
    use tokio::runtime::Builder;

    use super::*;

    #[tokio::test]
    async fn a_job_waits_for_no_other_and_survives_its_panic() {
        let (signal, wait) = mpsc::channel();
        let (first, second) = tokio::join!(
            run_blocking((), move || wait.recv()),
            run_blocking((), move || signal.send(7))
        );
        assert_eq!((first.unwrap(), second.unwrap()), (Ok(7), Ok(())));
        assert!(run_blocking((), || panic!("on purpose")).await.is_err());
        assert_eq!(run_blocking((), || 8).await.unwrap(), 8);
    }

    #[tokio::test]
    async fn a_thread_that_is_slow_to_hand_in_its_result_gets_the_next_job() {
        struct Slow(Option<oneshot::Sender<()>>, mpsc::Receiver<()>);
        impl Drop for Slow {
            fn drop(&mut self) {
                self.0.take().unwrap().send(()).unwrap();
                self.1.recv().unwrap();
            }
        }
        let ((worked, has_worked), (resume, resumed)) = (oneshot::channel(), mpsc::channel());
        let first = run_blocking(Slow(Some(worked), resumed), || thread::current().id());
        let second = async {
            has_worked.await.unwrap();
            let resume = async { resume.send(()).unwrap() };
            tokio::join!(biased; run_blocking((), || thread::current().id()), resume).0
        };
        let (first, second) = tokio::join!(first, second);
        assert_eq!(first.unwrap(), second.unwrap());
    }

    #[tokio::test]
    async fn waiters_that_are_no_longer_polled_hold_up_nobody() {
        let (resume, resumed) = mpsc::channel();
        let resumed = Arc::new(Mutex::new(resumed));
        let job = |resumed: Arc<Mutex<mpsc::Receiver<()>>>| {
            Box::pin(file_io(move || Ok(lock(&resumed).recv())))
        };
        let mut parked: Vec<_> = (0..2 * MAX_FILE_IO).map(|_| job(Arc::clone(&resumed))).collect();
        parked.iter_mut().for_each(|job| assert!(job.as_mut().now_or_never().is_none()));
        parked.iter().for_each(|_| resume.send(()).unwrap());
        let next = tokio::time::timeout(Duration::from_secs(60), file_io(|| Ok(7)));
        assert_eq!(next.await.unwrap().unwrap(), 7);
    }

    #[test]
    fn a_job_runs_on_a_thread_of_its_own_runtime() {
        let runtimes = [(); 2].map(|()| Builder::new_current_thread().build().unwrap());
        for runtime in &runtimes {
            let ran_on = runtime.block_on(run_blocking((), || runtime::Handle::current().id()));
            assert_eq!(ran_on.unwrap(), runtime.handle().id());
        }
    }

    #[test]
    fn a_job_that_its_runtime_will_never_run_lets_go_of_its_permit() {
        let permits = Arc::new(Semaphore::new(1));
        let permit = Arc::clone(&permits).try_acquire_owned().unwrap();
        let runtime = Builder::new_current_thread().build().unwrap();
        let handle = runtime.handle().clone();
        drop(runtime);
        let _entered = handle.enter();
        assert!(run_blocking(permit, || ()).now_or_never().unwrap().is_err());
        assert!(permits.try_acquire().is_ok());
    }
}
