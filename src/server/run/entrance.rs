//! What a connection goes through between being accepted and its first request: the caps, a PROXY
//! header, and a TLS handshake.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::rc::Rc;

use http::StatusCode;

use super::proxy::{self, Proxies};
use super::{Slot, Worker, canonical};
use crate::server::conn::{Connection, Pool};
use crate::server::hooks::Greeting;
#[cfg(feature = "tls")]
use crate::server::tls::{Handshake, Taker, Tls};
use crate::transport::Stream;

/// The preliminaries that a listener's connections begin with.
#[derive(Clone, Debug, Default)]
pub(crate) struct Entrance {
    pub(crate) proxies: Option<Proxies>,
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<Tls>,
}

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
    greeting: Box<Greeting>,
    slot: Slot,
}

/// Where the preliminaries lead.
enum Verdict {
    Serve,
    OverCap(StatusCode),
    #[cfg(feature = "tls")]
    NotTls,
    #[cfg(feature = "tls")]
    HandOff(Taker),
}

impl Entrance {
    /// These settings, with `fallback`'s for those that are not set.
    pub(super) fn or(self, fallback: &Self) -> Self {
        Self {
            proxies: self.proxies.or_else(|| fallback.proxies.clone()),
            #[cfg(feature = "tls")]
            tls: self.tls.or_else(|| fallback.tls.clone()),
        }
    }

    fn uses_tls(&self) -> bool {
        #[cfg(feature = "tls")]
        return self.tls.is_some();
        #[cfg(not(feature = "tls"))]
        return false;
    }

    fn is_proxy(&self, peer: SocketAddr) -> bool {
        self.proxies.as_ref().is_some_and(|proxies| proxies.include(peer.ip()))
    }

    pub(super) fn receive(
        &self,
        pool: &Rc<Pool>,
        stream: Stream,
        remote_addr: SocketAddr,
    ) -> Arrival {
        let (pool, worker) = (Rc::clone(pool), &pool.worker);
        let is_proxy = self.is_proxy(remote_addr);
        let mut slot = Slot::new(worker);
        // A proxy's connection counts against the client that it is going to name.
        let admitted = slot.admit(worker).and_then(|()| match is_proxy {
            true => Ok(()),
            false => slot.admit_from(worker, remote_addr.ip()),
        });
        if let Err(status) = admitted {
            let refusal = self.turn_away(worker, slot, stream, status);
            return Arrival::Pending(Box::pin(async {
                refusal.await;
                None
            }));
        }
        if !is_proxy && !self.uses_tls() {
            return Arrival::Ready(Connection::new(pool, stream, remote_addr, None, slot));
        }
        let visitor = Visitor { stream, remote_addr, greeting: Box::default(), slot };
        Arrival::Pending(Box::pin(self.clone().welcome(pool, visitor)))
    }

    /// A client that expects TLS is not told why: a handshake is the work that a cap is to spare.
    fn turn_away(
        &self,
        worker: &Rc<Worker>,
        slot: Slot,
        stream: Stream,
        status: StatusCode,
    ) -> impl Future<Output = ()> + use<> {
        slot.turn_away(Rc::clone(worker), (!self.uses_tls()).then_some(stream), status)
    }

    async fn welcome(self, pool: Rc<Pool>, mut visitor: Visitor) -> Option<Connection> {
        let worker = Rc::clone(&pool.worker);
        let verdict = self.greet_in_time(&worker, &mut visitor).await?;
        let Visitor { stream, remote_addr, greeting, slot } = visitor;
        let open = |stream, slot| Connection::new(pool, stream, remote_addr, Some(greeting), slot);
        match verdict {
            Verdict::Serve => return Some(open(stream, slot)),
            Verdict::OverCap(status) => self.turn_away(&worker, slot, stream, status).await,
            #[cfg(feature = "tls")]
            Verdict::NotTls => {
                note_failure(&worker, remote_addr, &io::Error::other("got plain HTTP, not TLS"));
                let cause = "this port speaks HTTPS, and the request was plain HTTP\n";
                super::admission::refuse(&worker, stream, StatusCode::BAD_REQUEST, cause).await;
            }
            #[cfg(feature = "tls")]
            Verdict::HandOff(taker) => taker.take(open(stream, slot)).await,
        }
        None
    }

    async fn greet_in_time(&self, worker: &Worker, visitor: &mut Visitor) -> Option<Verdict> {
        let cut_by_shutdown = async {
            worker.roster.stopping().await;
            // A handshake takes a few round trips, where a request takes half of one.
            tokio::time::sleep(worker.config().shutdown_grace.saturating_mul(4)).await;
        };
        let too_slow = tokio::time::sleep(worker.config().handshake_timeout);
        let verdict = tokio::select! {
            biased;
            verdict = self.greet(worker, visitor) => verdict,
            () = too_slow => Err(io::ErrorKind::TimedOut.into()),
            () = cut_by_shutdown => return None,
        };
        verdict.inspect_err(|error| note_failure(worker, visitor.remote_addr, error)).ok()
    }

    async fn greet(&self, worker: &Worker, visitor: &mut Visitor) -> io::Result<Verdict> {
        if self.is_proxy(visitor.remote_addr) {
            if let Some(relayed) = proxy::read_header(&mut visitor.stream).await? {
                visitor.greeting.proxy_addr = Some(visitor.remote_addr);
                visitor.greeting.local_addr = Some(relayed.destination);
                visitor.remote_addr = canonical(relayed.source);
            }
            if let Err(status) = visitor.slot.admit_from(worker, visitor.remote_addr.ip()) {
                return Ok(Verdict::OverCap(status));
            }
        }
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            let Handshake::Done(info, taker) = tls.accept(&mut visitor.stream).await? else {
                return Ok(Verdict::NotTls);
            };
            visitor.greeting.tls = Some(info);
            return Ok(taker.map_or(Verdict::Serve, Verdict::HandOff));
        }
        Ok(Verdict::Serve)
    }
}

fn note_failure(worker: &Worker, remote_addr: SocketAddr, error: &io::Error) {
    worker.roster.counters.failed_handshakes.add(1);
    tracing::debug!(%remote_addr, %error, "handshake failed");
}
