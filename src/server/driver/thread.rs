//! A worker thread from start to end.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use socket2::Socket;
use tokio::runtime::{Builder, LocalOptions};
use tokio::task::spawn_local;

use super::context::WorkerHandler;
use super::handshake::Handshake;
use super::pools::Pools;
#[cfg(unix)]
use super::remote::Remotes;
use crate::select::{Either, select};
use crate::server::core::shared::ServerShared;
use crate::server::core::worker::Worker;
use crate::transport::sys;

/// How often a worker lets go of what it has not needed since the time before.
pub(crate) const TRIM_PERIOD: Duration = Duration::from_secs(1);
/// A ring costs a system call of its own, and a little more for each entry, so fewer calls have little to gain.
#[cfg(unix)]
const MIN_RING_CALLS: usize = 8;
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
    /// All of the server's workers.
    #[cfg(unix)]
    pub(crate) remotes: Arc<Remotes>,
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
        let index = self.index;
        let server = Arc::clone(&self.server);
        let set_awake = move |is_awake| server.set_awake(index, is_awake);
        let on_park = set_awake.clone();
        let on_unpark = set_awake.clone();
        builder.on_thread_park(move || on_park(false)).on_thread_unpark(move || on_unpark(true));
        let runtime = builder.enable_all().build_local(LocalOptions::default())?;
        let budget = Arc::clone(self.server.budget());
        set_awake(true);
        let served = budget.scope(|| runtime.block_on(self.serve(ready)));
        set_awake(false);
        // Dropping the runtime would wait for blocking work without any deadline.
        runtime.shutdown_timeout(BLOCKING_TASKS_TIMEOUT);
        served
    }

    async fn serve(self, ready: impl FnOnce()) -> io::Result<()> {
        let pools = Pools::new(Worker::new(Arc::clone(&self.server), self.index), (self.handler)());
        let driver = spawn_local(self.drive(&pools)?);
        ready();

        // A task on this runtime may serve requests on another, as a shared pool's connection does.
        // So the runtime lives until every worker has drained.
        match select(driver, pools.worker().server().drained()).await {
            Either::First(stopped) => stopped?,
            Either::Second(()) => Ok(()),
        }
    }

    /// Accepts and serves connections until the deadline of a shutdown.
    #[cfg(unix)]
    fn drive(self, pools: &Rc<Pools>) -> io::Result<impl Future<Output = io::Result<()>> + use<>> {
        let Self { sockets, remotes, index, .. } = self;
        let poller = super::poller::Poller::new(pools, sockets, remotes, index, Some(TRIM_PERIOD))?;
        Ok(poller.with_ring(pools.worker().config().io_uring.then_some(MIN_RING_CALLS)).run())
    }

    /// Accepts and serves connections until the deadline of a shutdown, each on a task of its own.
    #[cfg(not(unix))]
    fn drive(self, pools: &Rc<Pools>) -> io::Result<impl Future<Output = io::Result<()>> + use<>> {
        for (socket, handshake) in self.sockets {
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
}
