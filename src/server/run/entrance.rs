//! What a connection goes through between being accepted and its first request.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::rc::Rc;

use super::{Slot, Worker};
use crate::server::conn::{Connection, Pool};
use crate::server::hooks::Greeting;
use crate::transport::Stream;

/// The preliminaries that a listener's connections begin with.
#[derive(Clone, Debug, Default)]
pub(crate) struct Entrance {}

/// A connection that has just been accepted.
pub(super) enum Arrival {
    Ready(Connection),
    /// Has more to do first, and may never get to a request.
    Pending(Pin<Box<dyn Future<Output = Option<Connection>>>>),
}

/// A connection part of the way through its preliminaries.
struct Visitor {
    stream: Stream,
    remote_addr: SocketAddr,
    greeting: Greeting,
    slot: Slot,
}

impl Entrance {
    /// These settings, with `fallback`'s for those that are not set.
    pub(super) fn or(self, _fallback: &Self) -> Self {
        self
    }

    /// Whether HTTP starts with a connection's first byte.
    fn is_plain(&self) -> bool {
        true
    }

    pub(super) fn receive(
        &self,
        pool: &Rc<Pool>,
        stream: Stream,
        remote_addr: SocketAddr,
    ) -> Arrival {
        let (pool, worker) = (Rc::clone(pool), &pool.worker);
        let mut slot = Slot::new(worker);
        let admitted = slot.admit(worker).and_then(|()| match self.is_plain() {
            true => slot.admit_from(worker, remote_addr.ip()),
            false => Ok(()),
        });
        if let Err(status) = admitted {
            let refusal =
                slot.turn_away(Rc::clone(worker), self.is_plain().then_some(stream), status);
            return Arrival::Pending(Box::pin(async {
                refusal.await;
                None
            }));
        }
        if self.is_plain() {
            return Arrival::Ready(Connection::new(pool, stream, remote_addr, None, slot));
        }
        let visitor = Visitor { stream, remote_addr, greeting: Greeting::default(), slot };
        Arrival::Pending(Box::pin(self.clone().greet_in_time(pool, visitor)))
    }

    async fn greet_in_time(self, pool: Rc<Pool>, visitor: Visitor) -> Option<Connection> {
        let (worker, remote_addr) = (&pool.worker, visitor.remote_addr);
        let cut_by_shutdown = async {
            worker.roster.stopping().await;
            // A handshake takes a few round trips, where a request takes half of one.
            tokio::time::sleep(worker.config().shutdown_grace.saturating_mul(4)).await;
        };
        let greeted = tokio::select! {
            biased;
            greeted = self.greet(worker, visitor) => greeted,
            () = tokio::time::sleep(worker.config().handshake_timeout) => Err(io::ErrorKind::TimedOut.into()),
            () = cut_by_shutdown => return None,
        };
        let Visitor { stream, remote_addr, greeting, slot } = greeted
            .inspect_err(|error| tracing::debug!(%remote_addr, %error, "handshake failed"))
            .ok()??;
        Some(Connection::new(pool, stream, remote_addr, Some(Box::new(greeting)), slot))
    }

    /// `None` means that the connection has been dealt with in another way.
    async fn greet(
        &self,
        worker: &Rc<Worker>,
        mut visitor: Visitor,
    ) -> io::Result<Option<Visitor>> {
        if let Err(status) = visitor.slot.admit_from(worker, visitor.remote_addr.ip()) {
            visitor.slot.turn_away(Rc::clone(worker), Some(visitor.stream), status).await;
            return Ok(None);
        }
        Ok(Some(visitor))
    }
}
