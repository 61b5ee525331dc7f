//! Handing work to the blocking pool without starting more threads than it needs.
//!
//! tokio starts a thread for every job that finds none idle, and each has a stack of 2 MiB. So a flood
//! waits for permits. That alone is not enough: a thread that wakes the worker with its result
//! often loses its core before it counts as idle, and the next job then starts another. So
//! [`run_blocking`] leaves a job to any thread that has done its work, which looks for more before it
//! goes back.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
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
    submit(Box::new(move |jobs| {
        let result = catch_unwind(AssertUnwindSafe(work));
        // Before anything wakes a task, so that its next job is left to this runner.
        lock(jobs).unfinished -= 1;
        drop(held);
        _ = sender.send(result);
    }));
    match receiver.await {
        Ok(Ok(result)) => Ok(result),
        Ok(Err(_)) => Err(io::Error::other("blocking work panicked")),
        Err(_) => Err(io::Error::other("the runtime is shutting down")),
    }
}

type Job = Box<dyn FnOnce(&Mutex<Jobs>) + Send>;

/// What one worker shares with its runners.
#[derive(Default)]
struct Shared {
    jobs: Mutex<Jobs>,
    arrived: Condvar,
}

/// There is a runner for each job that is unfinished, so none waits for another.
#[derive(Default)]
struct Jobs {
    waiting: VecDeque<Job>,
    /// The jobs that wait and those that are running.
    unfinished: usize,
    runners: usize,
}

fn submit(job: Job) {
    thread_local!(static SHARED: Cell<Option<(runtime::Id, Arc<Shared>)>> = const { Cell::new(None) });

    // A runner belongs to one runtime, whose shutdown and paused clock both wait for it.
    let runtime = runtime::Handle::current().id();
    let known = SHARED.take().filter(|(owner, _)| *owner == runtime);
    let shared = known.map(|(_, shared)| shared).unwrap_or_default();
    SHARED.set(Some((runtime, Arc::clone(&shared))));
    let mut jobs = lock(&shared.jobs);
    jobs.waiting.push_back(job);
    jobs.unfinished += 1;
    if jobs.runners < jobs.unfinished {
        jobs.runners += 1;
        drop(jobs);
        let runner = Runner(Some(shared));
        tokio::task::spawn_blocking(move || runner.run());
    } else {
        drop(jobs);
        shared.arrived.notify_one();
    }
}

/// A task of the blocking pool that runs jobs until none comes for [`LINGER`]. `None` once it has
/// started.
struct Runner(Option<Arc<Shared>>);

impl Runner {
    fn run(mut self) {
        let Some(shared) = self.0.take() else { return };
        loop {
            let is_idle = |jobs: &mut Jobs| jobs.waiting.is_empty();
            let waited = shared.arrived.wait_timeout_while(lock(&shared.jobs), LINGER, is_idle);
            let (mut jobs, _) = waited.unwrap_or_else(PoisonError::into_inner);
            let Some(job) = jobs.waiting.pop_front() else {
                jobs.runners -= 1;
                return;
            };
            drop(jobs);
            job(&shared.jobs);
        }
    }
}

/// A runtime that shuts down drops what it has not started. The job has to go too, since other
/// runtimes may be waiting for what it holds.
impl Drop for Runner {
    fn drop(&mut self) {
        let Some(shared) = self.0.take() else { return };
        let mut jobs = lock(&shared.jobs);
        jobs.runners -= 1;
        let abandoned = (jobs.runners < jobs.unfinished).then(|| jobs.waiting.pop_back()).flatten();
        jobs.unfinished -= usize::from(abandoned.is_some());
        drop(jobs);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::thread;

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
