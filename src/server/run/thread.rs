//! A worker thread from start to end.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use socket2::Socket;
use tokio::runtime::LocalOptions;
use tokio::task::spawn_local;

use super::accept::Acceptor;
use super::ebb::Ebb;
use super::worker::Shared;
use super::{Entrance, Worker};
use crate::server::conn::{EngineMaker, Pool};
use crate::transport::sys;

/// How often a worker lets go of what it has not needed since the time before.
const TRIM_PERIOD: Duration = Duration::from_secs(1);

/// The settings that concern threads.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Threads {
    pub(crate) workers: Option<usize>,
    pub(crate) pin: bool,
    pub(crate) stop_on_signals: bool,
}

/// Everything that one worker's thread is given.
pub(super) struct Assignment {
    pub(super) index: usize,
    pub(super) shared: Arc<Shared>,
    pub(super) handler: Arc<dyn Fn() -> EngineMaker + Send + Sync>,
    pub(super) sockets: Vec<(Socket, Entrance)>,
    pub(super) core: Option<usize>,
    pub(super) stop_on_signals: bool,
}

impl Assignment {
    /// Calls `ready` once the worker is accepting, and returns when it has stopped.
    pub(super) fn run(self, ready: impl FnOnce()) -> io::Result<()> {
        if let Some(core) = self.core {
            sys::pin_to(core)?;
        }
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().build_local(LocalOptions::default())?;
        let served = runtime.block_on(self.serve(ready));
        // Dropping the runtime would wait for blocking work without any deadline.
        runtime.shutdown_timeout(Duration::from_secs(1));
        served
    }

    async fn serve(self, ready: impl FnOnce()) -> io::Result<()> {
        let Self { index, shared, handler, sockets, stop_on_signals, .. } = self;
        let pool = Pool::new(Worker::new(Arc::clone(&shared), index), handler());
        let roster = &pool.worker.roster;
        let mut acceptors = Vec::new();
        for (socket, entrance) in sockets {
            acceptors.push(spawn_local(Acceptor::new(socket, entrance)?.run(Rc::clone(&pool))));
        }
        if stop_on_signals {
            spawn_local(stop_on(Signals::new()?, Arc::clone(&shared)));
        }
        // The allocator is the whole process's, so one worker looks after it.
        spawn_local(trim(
            Rc::clone(&pool),
            (index == 0 && shared.config.trim_heap).then(Ebb::default),
        ));
        ready();

        let drained = async {
            for acceptor in acceptors {
                acceptor.await?;
            }
            roster.emptied().await;
            Ok(())
        };
        tokio::select! {
            drained = drained => drained,
            () = roster.keep_time(&shared) => Ok(()),
        }
    }
}

async fn trim(pool: Rc<Pool>, mut ebb: Option<Ebb>) {
    loop {
        tokio::time::sleep(TRIM_PERIOD).await;
        pool.trim();
        pool.worker.roster.trim();
        if ebb.as_mut().is_some_and(|ebb| ebb.has_come(&pool.worker.shared.stats())) {
            sys::trim_heap();
        }
    }
}

async fn stop_on(mut signals: Signals, shared: Arc<Shared>) {
    for timeout in [shared.config.shutdown_timeout, Duration::ZERO] {
        signals.next().await;
        tracing::info!(?timeout, "shutting down on a signal");
        shared.shut_down_within(timeout);
    }
}

#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    fn new() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn new() -> io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn next(&mut self) {
        self.0.recv().await;
    }
}
