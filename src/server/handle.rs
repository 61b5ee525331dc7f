//! [`ServerHandle`]: starting the workers, and the owner's hold on them.

use std::net::SocketAddr;
use std::num::NonZero;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fmt, io, thread};

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::{Notify, watch};

use super::core::config::Config;
use super::core::connection_info::NO_ADDR;
use super::core::panics;
use super::core::shared::ServerShared;
use super::core::stats::Stats;
use super::driver::handshake::Handshake;
use super::driver::listener::{Bound, Listener};
#[cfg(unix)]
use super::driver::remote::Remotes;
use super::driver::supervisor::Supervisor;
use super::driver::thread::{MakeHandler, WorkerThread};
use crate::sync::lock;
use crate::transport::sys;

/// The settings that concern threads.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Threads {
    pub(super) workers: Option<usize>,
    pub(super) pin: bool,
    pub(super) stop_on_signals: bool,
}

/// A running server. Dropping the handle begins a graceful shutdown.
///
/// ```
/// use zerohttp::{RequestCtx, Server};
///
/// #[tokio::main]
/// async fn main() -> std::io::Result<()> {
///     let server = Server::new(async |_: &mut RequestCtx| {}).start("127.0.0.1:0")?;
///     println!("listening on {}", server.local_addr());
///     server.shutdown();
///     server.stopped().await
/// }
/// ```
#[must_use = "dropping the handle shuts the server down"]
pub struct ServerHandle {
    shared: Arc<ServerShared>,
    status: Arc<ThreadStatus>,
    addrs: Vec<SocketAddr>,
}

impl ServerHandle {
    pub(super) fn start(
        handler: MakeHandler,
        config: Config,
        threads: Threads,
        handshake: &Handshake,
        listeners: Vec<Listener>,
    ) -> io::Result<Self> {
        if listeners.is_empty() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "no listener to serve"));
        }
        let available = || thread::available_parallelism().map_or(1, NonZero::get);
        let workers = threads.workers.unwrap_or_else(available);
        #[cfg(unix)]
        let predecessor = listeners.iter().find_map(|listener| listener.predecessor.clone());
        let bind = |listener: Listener| listener.bind(workers);
        let bound: Vec<Bound> = listeners.into_iter().map(bind).collect::<io::Result<_>>()?;
        let cores = if threads.pin { sys::allowed_cores() } else { Vec::new() };
        if config.trim_heap {
            sys::fit_arenas_to_address_space();
        }

        // From here on a failure drops the handle, which stops the threads that have started.
        let handle = Self {
            shared: ServerShared::new(config, workers),
            status: Arc::default(),
            addrs: bound.iter().filter_map(|bound| bound.addr).collect(),
        };
        let (running, is_running) = watch::channel(());
        #[cfg(unix)]
        let remotes = Remotes::new(workers);
        let Threads { stop_on_signals, .. } = threads;
        handle.spawn_supervisor(Supervisor {
            server: Arc::clone(&handle.shared),
            #[cfg(unix)]
            remotes: Arc::clone(&remotes),
            stop_on_signals,
            running,
        })?;
        for index in 0..workers {
            let mut sockets = Vec::new();
            for bound in &bound {
                for socket in bound.share(index, workers) {
                    sockets.push((socket.try_clone()?, bound.handshake.clone().or(handshake)));
                }
            }
            let worker = WorkerThread {
                index,
                server: Arc::clone(&handle.shared),
                handler: Arc::clone(&handler),
                sockets,
                cores: cores.clone(),
                #[cfg(unix)]
                remotes: Arc::clone(&remotes),
            };
            handle.spawn_worker(worker, is_running.clone())?;
        }
        handle.status.wait_until_ready(1 + workers)?;
        handle.shared.keep_listeners(bound.into_iter().flat_map(|bound| bound.sockets));
        #[cfg(unix)]
        predecessor.inspect(super::driver::inherit::Predecessor::relieve);
        tracing::info!(addrs = ?handle.addrs, workers, "listening");
        Ok(handle)
    }

    /// Returns once it catches signals, since no worker should serve before that.
    fn spawn_supervisor(&self, supervisor: Supervisor) -> io::Result<()> {
        let status = Arc::clone(&self.status);
        thread::Builder::new().name("zerohttp-watch".into()).spawn(move || {
            status.run(|ready| supervisor.run(ready));
            status.update(|state| state.has_stopped = true);
        })?;
        self.status.wait_until_ready(1)
    }

    fn spawn_worker(
        &self,
        worker: WorkerThread,
        is_running: watch::Receiver<()>,
    ) -> io::Result<()> {
        let status = Arc::clone(&self.status);
        let shared = Arc::clone(&self.shared);
        thread::Builder::new().name(format!("zerohttp-{}", worker.index)).spawn(move || {
            if !status.run(|ready| worker.run(ready)) {
                // Its share of the connections would otherwise wait for ever.
                shared.shut_down_within(shared.config().shutdown_timeout);
            }
            drop((shared, is_running));
        })?;
        Ok(())
    }

    /// The address of the first TCP listener, with the port that was picked for port 0. It is
    /// `0.0.0.0:0` for a server that has only Unix sockets.
    pub fn local_addr(&self) -> SocketAddr {
        self.addrs.first().copied().unwrap_or(NO_ADDR)
    }

    /// The addresses of all TCP listeners, in the order they were given.
    pub fn local_addrs(&self) -> &[SocketAddr] {
        &self.addrs
    }

    /// The counters, added up over all workers.
    pub fn stats(&self) -> Stats {
        self.shared.stats()
    }

    /// Each worker's own counters. The memory budget and the blocking jobs are the whole server's, so
    /// the `memory_` and `blocking_` fields are zero.
    pub fn worker_stats(&self) -> impl ExactSizeIterator<Item = Stats> {
        self.shared.workers().iter().map(|worker| Stats::sum([worker.counters()]))
    }

    /// Begins a graceful shutdown, and returns at once.
    ///
    /// Listeners and idle connections close. Requests under way are answered with
    /// `Connection: close`, and whatever remains at the
    /// [`shutdown_timeout`](crate::Server::shutdown_timeout) is cut.
    pub fn shutdown(&self) {
        self.shutdown_within(self.shared.config().shutdown_timeout);
    }

    /// Like [`shutdown`](Self::shutdown), with its own deadline. Of several, the earliest holds.
    pub fn shutdown_within(&self, timeout: Duration) {
        self.shared.shut_down_within(timeout);
    }

    /// Restarts without refusing a connection: starts `command` with this server's listeners,
    /// blocks until it serves them, and then begins a graceful [`shutdown`](Self::shutdown).
    ///
    /// The new process takes them with [`Listener::inherited`]. They come in the same order,
    /// without their TLS and PROXY settings.
    ///
    /// ```no_run
    /// # fn restart(server: zerohttp::server::ServerHandle) -> std::io::Result<()> {
    /// use std::{process::Command, time::Duration};
    ///
    /// server.hand_over(Command::new("/usr/local/bin/shop"), Duration::from_secs(10))?;
    /// server.wait()
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// If a shutdown has begun, or the process cannot be started, ends, or has not started a server
    /// on them within `timeout`. It is killed then, and this server carries on.
    #[cfg(all(unix, feature = "deployment"))]
    pub fn hand_over(
        &self,
        command: std::process::Command,
        timeout: Duration,
    ) -> io::Result<std::process::Child> {
        let successor =
            super::driver::inherit::start_successor(command, &self.shared.listeners()?, timeout)?;
        tracing::info!(pid = successor.id(), "handed the listeners over");
        self.shutdown();
        Ok(successor)
    }

    /// Blocks until the server has stopped. It is an error if a worker failed, and one of the kind
    /// [`TimedOut`](io::ErrorKind::TimedOut) if the shutdown cut a connection that had not finished.
    ///
    /// It returns at most a second after the deadline of a shutdown, even if a handler is blocking
    /// its worker then. From async code, use [`stopped`](Self::stopped).
    pub fn wait(&self) -> io::Result<()> {
        let flavor = Handle::try_current().map(|runtime| runtime.runtime_flavor());
        if matches!(flavor, Ok(RuntimeFlavor::CurrentThread)) && !self.status.state().has_stopped {
            tracing::warn!(
                "`serve` or `wait` blocks inside a current-thread runtime, so handlers that need \
                 its tasks or sockets may hang; call `start`, and await `stopped`"
            );
        }
        self.status.wait_until(|state| state.has_stopped)
    }

    /// Like [`wait`](Self::wait), for async code. Cancel-safe.
    pub async fn stopped(&self) -> io::Result<()> {
        loop {
            let changed = self.status.changed_async.notified();
            if self.status.state().has_stopped {
                return self.wait();
            }
            changed.await;
        }
    }
}

impl Drop for ServerHandle {
    fn drop(&mut self) {
        self.shutdown();
    }
}

impl fmt::Debug for ServerHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerHandle").field("addrs", &self.addrs).finish_non_exhaustive()
    }
}

/// How far the server's threads have come, for whoever waits for them.
#[derive(Default)]
struct ThreadStatus {
    state: Mutex<ThreadState>,
    changed: Condvar,
    changed_async: Notify,
}

#[derive(Default)]
struct ThreadState {
    ready: usize,
    has_stopped: bool,
    failure: Option<io::Error>,
}

impl ThreadStatus {
    /// Runs a thread's work, which calls its argument once it is ready. False if it failed.
    fn run(&self, work: impl FnOnce(&dyn Fn()) -> io::Result<()>) -> bool {
        let ready = || self.update(|state| state.ready += 1);
        let outcome = panics::catch(|| work(&ready)).unwrap_or_else(|panic| {
            Err(io::Error::other(format!("a thread of the server {panic}")))
        });
        outcome
            .map_err(|failure| self.update(|state| _ = state.failure.get_or_insert(failure)))
            .is_ok()
    }

    fn state(&self) -> MutexGuard<'_, ThreadState> {
        lock(&self.state)
    }

    fn update(&self, change: impl FnOnce(&mut ThreadState)) {
        change(&mut self.state());
        self.changed.notify_all();
        self.changed_async.notify_waiters();
    }

    fn wait_until_ready(&self, threads: usize) -> io::Result<()> {
        self.wait_until(|state| state.ready == threads || state.failure.is_some())
    }

    fn wait_until(&self, done: impl Fn(&ThreadState) -> bool) -> io::Result<()> {
        let state = self.changed.wait_while(self.state(), |state| !done(state));
        match &state.unwrap_or_else(PoisonError::into_inner).failure {
            Some(failure) => Err(io::Error::new(failure.kind(), failure.to_string())),
            None => Ok(()),
        }
    }
}
