//! The stopwatch of contenders that make their own requests: clients and in-memory workloads.
//!
//! Such a program takes `WARM_UP SECONDS` last and prints one line, which the race reads:
//! `81234 requests, 6155.1 ns each, 5012.7 ns of CPU each`.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use crate::Error;

/// How long to run before the clock starts, and how long after.
#[derive(Clone, Copy)]
pub struct Stopwatch {
    warm_up: Duration,
    measured: Duration,
}

/// A count of finished requests, shared by its clones.
#[derive(Clone, Default)]
pub struct Counter(Rc<Cell<u64>>);

impl Counter {
    #[inline]
    pub fn add_one(&self) {
        self.0.set(self.0.get() + 1);
    }
}

impl Stopwatch {
    /// Reads both spans as seconds.
    pub fn parse(warm_up: &str, measured: &str) -> Result<Self, Error> {
        Ok(Self {
            warm_up: Duration::try_from_secs_f64(warm_up.parse()?)?,
            measured: Duration::try_from_secs_f64(measured.parse()?)?,
        })
    }

    /// Repeats `concurrency` calls side by side, each made by `new_call`, and prints the line.
    pub async fn time_calls<Call>(
        self,
        concurrency: usize,
        new_call: impl Fn() -> Call,
    ) -> Result<(), Error>
    where
        Call: AsyncFnMut() -> Result<(), Error> + 'static,
    {
        let finished = Counter::default();
        let new_counted_call = || {
            let (mut call, finished) = (new_call(), finished.clone());
            async move || call().await.map(|()| finished.add_one())
        };
        self.time_counted(&finished, concurrency, new_counted_call).await
    }

    /// Like [`time_calls`](Self::time_calls), for calls that count their own requests.
    pub async fn time_counted<Call>(
        self,
        finished: &Counter,
        concurrency: usize,
        new_call: impl Fn() -> Call,
    ) -> Result<(), Error>
    where
        Call: AsyncFnMut() -> Result<(), Error> + 'static,
    {
        let mut callers = JoinSet::<Result<(), Error>>::new();
        for _ in 0..concurrency {
            let mut call = new_call();
            callers.spawn_local(async move {
                loop {
                    call().await?;
                }
            });
        }
        let line = self.watch(&finished.0).await;
        // A caller only ends by failing.
        if let Some(outcome) = callers.try_join_next() {
            outcome??;
        }
        println!("{line}");
        Ok(())
    }

    async fn watch(self, finished: &Cell<u64>) -> String {
        tokio::time::sleep(self.warm_up).await;
        let (before, start, cpu_before) = (finished.get(), Instant::now(), cpu_time());
        tokio::time::sleep(self.measured).await;
        let requests = finished.get() - before;
        let each = |span: Duration| span.as_nanos() as f64 / requests as f64;
        let (wall, cpu) = (each(start.elapsed()), each(cpu_time() - cpu_before));
        format!("{requests} requests, {wall:.1} ns each, {cpu:.1} ns of CPU each")
    }
}

/// The user and system time of all threads of this process.
fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes one `timespec`, and `time` is one.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
