//! A worker thread from start to end.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use socket2::Socket;
use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::watch;
use tokio::task::spawn_local;

use super::context::WorkerHandler;
use super::handshake::Handshake;
use super::pools::Pools;
use crate::select::{Either, select};
use crate::server::core::shared::ServerShared;
use crate::server::core::worker::Worker;
use crate::transport::sys;

/// How often a worker lets go of what it has not needed since the time before.
pub(crate) const TRIM_PERIOD: Duration = Duration::from_secs(1);
/// How long a worker that has stopped waits for its blocking tasks.
const BLOCKING_TASKS_TIMEOUT: Duration = Duration::from_secs(1);

/// Makes a worker's handler, on its thread.
pub(crate) type MakeHandler = Arc<dyn Fn() -> WorkerHandler + Send + Sync>;

/// Everything that one worker's thread is given.
pub(crate) struct WorkerThread {
    pub(crate) index: usize,
    pub(crate) server: Arc<ServerShared>,
    pub(crate) handler: MakeHandler,
    pub(crate) sockets: Vec<(Socket, Handshake)>,
    /// The cores of the process, if the worker is to be pinned to one of them.
    pub(crate) cores: Vec<usize>,
    pub(crate) drained: DrainBarrier,
}

/// Each worker has a clone. It opens when all of them have arrived or been dropped.
#[derive(Clone)]
pub(crate) struct DrainBarrier {
    all: watch::Sender<()>,
    own: watch::Receiver<()>,
}

impl DrainBarrier {
    pub(crate) fn new() -> Self {
        let (all, own) = watch::channel(());
        Self { all, own }
    }

    async fn arrive_and_wait(self) {
        drop(self.own);
        self.all.closed().await;
    }
}

impl WorkerThread {
    /// Calls `ready` once the worker is accepting, and returns when it has stopped.
    pub(crate) fn run(mut self, ready: impl FnOnce()) -> io::Result<()> {
        let mut builder = Builder::new_current_thread();
        let cores = std::mem::take(&mut self.cores);
        if !cores.is_empty() {
            sys::set_allowed_cores(&[cores[self.index % cores.len()]])?;
            // The blocking pool's threads would inherit the one core, and compete with the worker.
            builder.on_thread_start(move || _ = sys::set_allowed_cores(&cores));
        }
        let runtime = builder.enable_all().build_local(LocalOptions::default())?;
        let budget = Arc::clone(self.server.budget());
        let served = budget.scope(|| runtime.block_on(self.serve(ready)));
        // Dropping the runtime would wait for blocking work without any deadline.
        runtime.shutdown_timeout(BLOCKING_TASKS_TIMEOUT);
        served
    }

    async fn serve(self, ready: impl FnOnce()) -> io::Result<()> {
        let Self { index, server, handler, sockets, drained, .. } = self;
        let pools = Pools::new(Worker::new(server, index), handler());
        let driver = spawn_local(drive(&pools, sockets)?);
        ready();

        // A task on this runtime may serve requests on another, as a shared pool's connection does.
        // So the runtime lives until every worker has drained.
        let all_drained = async {
            pools.worker().shared().drained().await;
            drained.arrive_and_wait().await;
        };
        match select(driver, all_drained).await {
            Either::First(stopped) => stopped?,
            Either::Second(()) => Ok(()),
        }
    }
}

/// Accepts and serves connections until the deadline of a shutdown.
#[cfg(unix)]
fn drive(
    pools: &Rc<Pools>,
    sockets: Vec<(Socket, Handshake)>,
) -> io::Result<impl Future<Output = io::Result<()>> + use<>> {
    Ok(super::poller::Poller::new(pools, sockets, Some(TRIM_PERIOD))?.run())
}

/// Accepts and serves connections until the deadline of a shutdown, each on a task of its own.
#[cfg(not(unix))]
fn drive(
    pools: &Rc<Pools>,
    sockets: Vec<(Socket, Handshake)>,
) -> io::Result<impl Future<Output = io::Result<()>> + use<>> {
    for (socket, handshake) in sockets {
        spawn_local(super::accept_without_poller::run(Rc::clone(pools), socket, handshake)?);
    }
    let pools = Rc::clone(pools);
    Ok(async move {
        let mut forced = std::pin::pin!(pools.worker().shutdown().deadline_passed());
        while tokio::time::timeout(TRIM_PERIOD, &mut forced).await.is_err() {
            pools.trim();
        }
        Ok(())
    })
}
