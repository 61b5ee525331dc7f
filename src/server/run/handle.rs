//! [`ServerHandle`]: starting the workers, and the owner's hold on them.

use std::net::SocketAddr;
use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fmt, io, thread};

use tokio::sync::Notify;

use super::listener::Bound;
use super::thread::Assignment;
use super::worker::Shared;
use super::{Listener, NO_ADDR};
use crate::server::{Server, Stats};
use crate::transport::sys;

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
    shared: Arc<Shared>,
    crew: Arc<Crew>,
    addrs: Vec<SocketAddr>,
}

/// The worker threads, as their owner sees them.
#[derive(Default)]
struct Crew {
    state: Mutex<CrewState>,
    changed: Condvar,
    ended: Notify,
}

#[derive(Default)]
struct CrewState {
    running: usize,
    ready: usize,
    failure: Option<io::Error>,
}

impl ServerHandle {
    pub(crate) fn start(server: Server, listeners: Vec<Listener>) -> io::Result<Self> {
        if listeners.is_empty() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "no listener to serve"));
        }
        let Server { handler, config, threads, entrance } = server;
        let available = || thread::available_parallelism().map_or(1, NonZero::get);
        let workers = threads.workers.unwrap_or_else(available);
        #[cfg(unix)]
        let predecessor = listeners.iter().find_map(|listener| listener.predecessor.clone());
        let bind = |listener: Listener| listener.bind(workers);
        let bound: Vec<Bound> = listeners.into_iter().map(bind).collect::<io::Result<_>>()?;
        let cores = if threads.pin { sys::allowed_cores() } else { Vec::new() };

        // From here on a failure drops the handle, which stops the workers that have started.
        let handle = Self {
            shared: Shared::new(config, workers),
            crew: Arc::default(),
            addrs: bound.iter().filter_map(|bound| bound.addr).collect(),
        };
        for index in 0..workers {
            let mut sockets = Vec::new();
            for bound in &bound {
                for socket in bound.share(index, workers) {
                    sockets.push((socket.try_clone()?, bound.entrance.clone().or(&entrance)));
                }
            }
            handle.spawn(Assignment {
                index,
                shared: Arc::clone(&handle.shared),
                handler: Arc::clone(&handler),
                sockets,
                core: cores.iter().copied().cycle().nth(index),
                stop_on_signals: threads.stop_on_signals && index == 0,
            })?;
            if index == 0 {
                // It catches the signals, and no other worker should serve before they are caught.
                handle.crew.wait_until(|crew| crew.ready == 1 || crew.failure.is_some())?;
            }
        }
        handle.crew.wait_until(|crew| crew.ready == workers || crew.failure.is_some())?;
        handle.shared.keep_listeners(bound.into_iter().flat_map(|bound| bound.sockets));
        #[cfg(unix)]
        predecessor.inspect(super::inherit::Predecessor::relieve);
        tracing::info!(addrs = ?handle.addrs, workers, "listening");
        Ok(handle)
    }

    fn spawn(&self, assignment: Assignment) -> io::Result<()> {
        let (crew, shared) = (Arc::clone(&self.crew), Arc::clone(&self.shared));
        let thread = thread::Builder::new().name(format!("zerohttp-{}", assignment.index));
        // Holding the lock keeps the thread from being counted out before it is counted in.
        let mut state = self.crew.state();
        thread.spawn(move || {
            let run = || assignment.run(|| crew.update(|crew| crew.ready += 1));
            let failure = catch_unwind(AssertUnwindSafe(run))
                .unwrap_or_else(|_| Err(io::Error::other("a worker panicked outside any request")))
                .err();
            if failure.is_some() {
                // Its share of the connections would otherwise wait for ever.
                shared.shut_down_within(shared.config.shutdown_timeout);
            }
            crew.update(|crew| {
                crew.running -= 1;
                crew.failure = crew.failure.take().or(failure);
            });
            crew.ended.notify_waiters();
        })?;
        state.running += 1;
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

    /// Each worker's own counters.
    pub fn worker_stats(&self) -> impl ExactSizeIterator<Item = Stats> {
        self.shared.rosters.iter().map(|roster| Stats::sum([&roster.counters]))
    }

    /// Begins a graceful shutdown, and returns at once.
    ///
    /// Listeners and idle connections close. Requests under way are answered with
    /// `Connection: close`, and whatever remains at the
    /// [`shutdown_timeout`](Server::shutdown_timeout) is cut.
    pub fn shutdown(&self) {
        self.shutdown_within(self.shared.config.shutdown_timeout);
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
    #[cfg(unix)]
    pub fn hand_over(
        &self,
        command: std::process::Command,
        timeout: Duration,
    ) -> io::Result<std::process::Child> {
        let successor =
            super::inherit::start_successor(command, &self.shared.listeners()?, timeout)?;
        tracing::info!(pid = successor.id(), "handed the listeners over");
        self.shutdown();
        Ok(successor)
    }

    /// Blocks until the server has stopped. It is an error if a worker failed.
    pub fn wait(&self) -> io::Result<()> {
        self.crew.wait_until(|crew| crew.running == 0)
    }

    /// Like [`wait`](Self::wait), for async code. Cancel-safe.
    pub async fn stopped(&self) -> io::Result<()> {
        loop {
            let ended = self.crew.ended.notified();
            if self.crew.state().running == 0 {
                return self.wait();
            }
            ended.await;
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

impl Crew {
    fn state(&self) -> MutexGuard<'_, CrewState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update(&self, change: impl FnOnce(&mut CrewState)) {
        change(&mut self.state());
        self.changed.notify_all();
    }

    fn wait_until(&self, done: impl Fn(&CrewState) -> bool) -> io::Result<()> {
        let state = self.changed.wait_while(self.state(), |state| !done(state));
        match &state.unwrap_or_else(PoisonError::into_inner).failure {
            Some(failure) => Err(io::Error::new(failure.kind(), failure.to_string())),
            None => Ok(()),
        }
    }
}
