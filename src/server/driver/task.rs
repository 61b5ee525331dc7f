//! The driver for a connection that no poller watches: a future that a task polls.
//!
//! It serves a `LocalServer`'s streams, and all connections on Windows.

use std::net::SocketAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::Interest;
use tokio::time::Instant;

use super::connection::{Connection, Status};
use super::handshake::Admission;
use super::pools::Pools;
use crate::server::core::shared::Wait;
use crate::transport::{Stream, Timer};

/// Serves one connection. Dropping it closes that.
pub(crate) struct ConnectionTask {
    pools: Rc<Pools>,
    connection: Connection,
    /// What it waits for while it is idle, and since when.
    idle: (Wait, Instant),
    timer: Timer,
    /// Ready at the deadline of a shutdown. It is made when the connection first has to wait.
    forced: Option<Pin<Box<dyn Future<Output = ()>>>>,
}

impl Future for ConnectionTask {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let task = self.get_mut();
        let budget = Arc::clone(task.pools.worker().server().budget());
        ready!(budget.scope(|| task.poll_until_forced(cx)));
        task.connection.close(&task.pools);
        Poll::Ready(())
    }
}

impl ConnectionTask {
    /// Admits `stream` now.
    pub(crate) fn new(
        pools: &Rc<Pools>,
        admission: &Rc<Admission>,
        stream: Stream,
        remote_addr: SocketAddr,
    ) -> Self {
        Self {
            pools: Rc::clone(pools),
            idle: (Wait::FirstRequest, pools.worker().clock().read()),
            connection: admission.admit(stream, remote_addr).into(),
            timer: Timer::default(),
            forced: None,
        }
    }

    fn poll_until_forced(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.pools.worker().shutdown().has_begun() {
            return if self.poll_forced(cx).is_ready() {
                Poll::Ready(())
            } else {
                self.poll_connection(cx)
            };
        }
        if self.poll_connection(cx).is_ready() || self.poll_forced(cx).is_ready() {
            return Poll::Ready(());
        }
        // It has begun on another thread since the idle deadline was worked out.
        if self.pools.worker().shutdown().has_begun() {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }

    fn poll_forced(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let forced = self.forced.get_or_insert_with(|| {
            let worker = Arc::clone(self.pools.worker().shared());
            Box::pin(async move { worker.shutdown().deadline_passed().await })
        });
        forced.as_mut().poll(cx)
    }

    fn poll_connection(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let worker = self.pools.worker();
        let clock = self.pools.worker().clock();
        clock.start_turn();
        loop {
            match ready!(self.connection.poll(cx, &self.pools, 0)) {
                Status::Opened => self.idle.1 = clock.now(),
                Status::Idle { has_served: true } => {
                    break self.idle = (Wait::NextRequest, clock.refresh());
                }
                Status::Idle { has_served: false } => break,
                Status::Unwritten => unreachable!("it was offered no room for output"),
                Status::Closed => return Poll::Ready(()),
            }
        }
        if let Some(stream) = self.connection.idle_stream() {
            let deadline = worker.idle_deadline(self.idle.0, self.idle.1);
            ready!(self.timer.poll_io(
                cx,
                Some(clock.now()),
                deadline,
                (stream, Interest::READABLE)
            ));
        }
        if self.connection.end_idle(worker) {
            self.connection.poll(cx, &self.pools, 0).map(drop)
        } else {
            Poll::Ready(())
        }
    }
}

impl Drop for ConnectionTask {
    fn drop(&mut self) {
        self.connection.close(&self.pools);
    }
}
