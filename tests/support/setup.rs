//! Running one test in each of the ways that a connection can be served.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tokio::task::LocalSet;
use zerohttp::server::LocalServer;
use zerohttp::{Handler, Server};

use super::{ServerUnderTest, secs};

/// What moves a connection's state machine along.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Driver {
    /// A task for each connection, here over pipes in memory.
    Task,
    /// The worker's poller, here over Unix sockets.
    #[cfg(unix)]
    Poller,
    /// The same, with every call through io_uring, however small its batch.
    #[cfg(unix)]
    Ring,
}

/// One way to serve, with a field for each thing that varies.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub driver: Driver,
    pub is_http2: bool,
}

impl Setup {
    const ALL: &[Self] = &[
        Self { driver: Driver::Task, is_http2: false },
        #[cfg(unix)]
        Self { driver: Driver::Poller, is_http2: false },
        #[cfg(feature = "http2")]
        Self { driver: Driver::Task, is_http2: true },
        #[cfg(all(unix, feature = "http2"))]
        Self { driver: Driver::Poller, is_http2: true },
        #[cfg(target_os = "linux")]
        Self { driver: Driver::Ring, is_http2: false },
        #[cfg(all(target_os = "linux", feature = "http2"))]
        Self { driver: Driver::Ring, is_http2: true },
    ];

    /// Serves on the test's thread until the test ends. Peers have the address `0.0.0.0:0`.
    pub fn serve(self, server: Server) -> ServerUnderTest {
        #[cfg(feature = "http2")]
        let server = if self.is_http2 { server.http2(Default::default()) } else { server };
        self.serve_as_is(server)
    }

    /// Like [`serve`](Self::serve), for a server that has its own settings for HTTP/2.
    pub fn serve_as_is(self, server: Server) -> ServerUnderTest {
        ServerUnderTest::start(self, server.into_local())
    }

    /// Like [`serve`](Self::serve), with the default settings. The handler need not be `Send`.
    pub fn serve_handler<H: Handler>(self, handler: H) -> ServerUnderTest {
        thread_local!(static HANDLER: Cell<Option<Box<dyn Any>>> = const { Cell::new(None) });
        if !self.is_http2 {
            return ServerUnderTest::start(self, LocalServer::new(handler));
        }
        HANDLER.set(Some(Box::new(handler)));
        self.serve(Server::per_worker(|| *HANDLER.take().unwrap().downcast::<H>().unwrap()))
    }
}

/// Runs `test` once in each setup, on a paused clock. A failure names the setups that failed, and a
/// test that hangs fails at once.
///
/// The clock moves only when no task can run and no socket is ready. Whatever is done to a Unix
/// socket shows at its other end before the system call returns, and tokio polls for I/O before it
/// advances the clock, and stays put if that wakes a task. `tests/server/clock.rs` holds it to that.
///
/// A program that calls this must start no process. Until its `exec`, a child has a copy of every
/// test's sockets, so a close would reach the other end only after the clock had moved.
#[track_caller]
pub fn in_each_setup(test: impl AsyncFn(Setup)) {
    in_setups(|_| true, test);
}

/// Like [`in_each_setup`], for a test of what only HTTP/1 has: its syntax, its connections, upgrades.
#[track_caller]
pub fn over_http1(test: impl AsyncFn(Setup)) {
    in_setups(|setup| !setup.is_http2, test);
}

#[track_caller]
pub fn over_http2(test: impl AsyncFn(Setup)) {
    in_setups(|setup| setup.is_http2, test);
}

#[track_caller]
fn in_setups(is_wanted: fn(&&Setup) -> bool, test: impl AsyncFn(Setup)) {
    let fails = |&&setup: &&Setup| {
        eprintln!("in {setup:?}:");
        catch_unwind(AssertUnwindSafe(|| run_paused(test(setup)))).is_err()
    };
    let failed: Vec<_> = Setup::ALL.iter().filter(is_wanted).filter(fails).collect();
    assert!(failed.is_empty(), "failed in {failed:?}");
}

fn run_paused(test: impl Future<Output = ()>) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().start_paused(true).build().unwrap();
    LocalSet::new().block_on(&runtime, async {
        tokio::time::timeout(secs(10 * 3600), test).await.expect("the test hangs");
    });
}
