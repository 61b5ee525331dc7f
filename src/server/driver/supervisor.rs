//! The thread that watches over a server: for signals, for stalled workers, for the deadline of a shutdown,
//! and for the moment to trim the heap. It runs no handler, so nothing that blocks a worker can delay it.

use std::future::pending;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::heap::HeapTrimmer;
#[cfg(unix)]
use super::remote::Remotes;
#[cfg(feature = "deployment")]
use super::signals::{Signals, stop_on};
use super::thread::TRIM_PERIOD;
use crate::select::{Either, race, select};
use crate::server::core::shared::ServerShared;
use crate::transport::sys;

/// How long after the deadline of a shutdown the workers have to close what is left. One that a
/// handler blocks is left behind then.
const CLOSING_TIME: Duration = Duration::from_secs(1);

pub(crate) struct Supervisor {
    pub(crate) server: Arc<ServerShared>,
    #[cfg(unix)]
    pub(crate) remotes: Arc<Remotes>,
    pub(crate) stop_on_signals: bool,
    /// Each worker's thread holds a receiver until it ends.
    pub(crate) running: watch::Sender<()>,
}

impl Supervisor {
    /// Calls `ready` once signals are caught, and returns when the server has stopped.
    pub(crate) fn run(self, ready: impl FnOnce()) -> io::Result<()> {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        if self.stop_on_signals {
            builder.enable_io();
        }
        builder.enable_time().build()?.block_on(async {
            let chores = trim_heap(&self.server);
            #[cfg(unix)]
            let chores = race(super::watchdog::watch(&self.server, &self.remotes), chores);
            #[cfg(feature = "deployment")]
            let chores = {
                let signals = self.stop_on_signals.then(Signals::new).transpose()?;
                race(stop_on(signals, &self.server), chores)
            };
            ready();
            race(self.until_stopped(), chores).await;
            self.report_cuts()
        })
    }

    fn report_cuts(&self) -> io::Result<()> {
        let stats = self.server.stats();
        // Those that are still open belong to a blocked worker, or were hijacked by another runtime.
        let connections = stats.connections_cut + stats.connections_open;
        if connections == 0 {
            return Ok(());
        }
        tracing::warn!(connections, "the shutdown cut connections that had not finished");
        let cause = format!(
            "the shutdown cut {connections} unfinished connection(s); see `shutdown_timeout`"
        );
        Err(io::Error::new(io::ErrorKind::TimedOut, cause))
    }

    async fn until_stopped(&self) {
        let overdue = async {
            // Every worker has the same deadline.
            self.server.workers()[0].shutdown().deadline_passed().await;
            tokio::time::sleep(CLOSING_TIME).await;
        };
        if let Either::Second(()) = select(self.running.closed(), overdue).await {
            let workers = self.running.receiver_count();
            tracing::warn!(
                workers,
                "stopped without waiting for a blocked handler or blocking task"
            );
        }
    }
}

/// Never returns.
async fn trim_heap(server: &ServerShared) {
    if !server.config().trim_heap {
        return pending().await;
    }
    let mut trimmer = HeapTrimmer::new(server.config().memory_budget);
    loop {
        tokio::time::sleep(TRIM_PERIOD).await;
        if trimmer.should_trim(&server.stats(), server.budget().take_peak()) {
            sys::trim_heap();
        }
    }
}
