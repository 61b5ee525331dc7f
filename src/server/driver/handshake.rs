//! What a connection goes through between being accepted and its first request: the caps, a PROXY
//! header, and a TLS handshake.

use std::io;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::rc::Rc;

use http::StatusCode;
use tokio::time::Instant;

use super::refuse;
use crate::select::{Either, select};
use crate::server::core::connection_info::{HandshakeInfo, canonical};
use crate::server::core::peer::Peer;
use crate::server::core::permit::Permit;
use crate::server::core::worker::Worker;
#[cfg(feature = "tls")]
use crate::server::tls::{
    hand_off::AlpnHandler,
    settings::{Tls, TlsOutcome},
};
use crate::transport::{Stream, deadline_after, timeout_with_grace};

/// What a listener's connections begin with.
#[derive(Clone, Debug, Default)]
pub(crate) struct Handshake {
    #[cfg(feature = "deployment")]
    pub(crate) proxies: Option<crate::transport::Networks>,
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<Tls>,
}

impl Handshake {
    /// These settings, with `fallback`'s for those that are not set.
    pub(crate) fn or(self, fallback: &Self) -> Self {
        Self {
            #[cfg(feature = "deployment")]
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

    fn is_proxy(&self, peer: SocketAddr, is_anonymous: bool) -> bool {
        let is_unix_socket = peer.ip().is_unspecified() && !is_anonymous;
        #[cfg(feature = "deployment")]
        if let Some(proxies) = &self.proxies {
            return proxies.include_peer(peer.ip(), is_unix_socket);
        }
        false
    }
}

/// Lets one listener's connections in on one worker.
pub(crate) struct Admission {
    worker: Rc<Worker>,
    handshake: Handshake,
}

/// What has become of a connection that has just been accepted.
pub(super) enum Admitted {
    Ready(Stream, Peer),
    Pending(HandshakeFuture),
}

/// It yields nothing for a connection that never gets to a request.
pub(super) type HandshakeFuture = Pin<Box<dyn Future<Output = Option<(Stream, Peer)>>>>;

/// A connection part of the way through its handshake.
struct PendingConnection {
    stream: Stream,
    remote_addr: SocketAddr,
    info: HandshakeInfo,
    permit: Permit,
}

/// Where a handshake leads.
enum Verdict {
    Serve,
    #[cfg(all(feature = "tls", feature = "http2"))]
    ServeHttp2,
    OverCap(StatusCode),
    #[cfg(feature = "tls")]
    NotTls,
    #[cfg(feature = "tls")]
    HandOff(AlpnHandler),
}

impl Admission {
    pub(crate) fn new(worker: &Rc<Worker>, handshake: Handshake) -> Rc<Self> {
        Rc::new(Self { worker: Rc::clone(worker), handshake })
    }

    #[cfg(unix)]
    pub(crate) fn handshake(&self) -> &Handshake {
        &self.handshake
    }

    #[inline]
    pub(super) fn admit(self: &Rc<Self>, stream: Stream, remote_addr: SocketAddr) -> Admitted {
        let worker = &*self.worker;
        let is_anonymous = matches!(stream, Stream::Other(_)) && remote_addr.ip().is_unspecified();
        let info = || HandshakeInfo { is_anonymous, ..HandshakeInfo::default() };
        let is_proxy = self.handshake.is_proxy(remote_addr, is_anonymous);
        let mut permit = Permit::new(worker);
        // A proxy's connection counts against the client that it is going to name.
        let admitted = permit.admit(worker).and_then(|()| {
            if is_proxy { Ok(()) } else { permit.admit_from(worker, remote_addr.ip()) }
        });
        if admitted.is_ok() && !is_proxy && !self.handshake.uses_tls() {
            let info = is_anonymous.then(info);
            return Admitted::Ready(stream, Peer::open(worker, remote_addr, info, permit));
        }
        let this = Rc::clone(self);
        Admitted::Pending(match admitted {
            Ok(()) => {
                let info = info();
                Box::pin(this.open(PendingConnection { stream, remote_addr, info, permit }))
            }
            Err(status) => Box::pin(async move {
                this.turn_away(stream, status).await;
                None
            }),
        })
    }

    /// A client that expects TLS is not told why: a handshake is the work that a cap is to spare.
    async fn turn_away(&self, stream: Stream, status: StatusCode) {
        let stream = (!self.handshake.uses_tls()).then_some(stream);
        refuse::over_cap(&self.worker, stream, status).await;
    }

    async fn open(self: Rc<Self>, mut pending: PendingConnection) -> Option<(Stream, Peer)> {
        let verdict = self.shake_hands_in_time(&mut pending).await?;
        let PendingConnection { stream, remote_addr, info, permit } = pending;
        let open = |permit| Peer::open(&self.worker, remote_addr, Some(info), permit);
        match verdict {
            Verdict::Serve => return Some((stream, open(permit))),
            #[cfg(all(feature = "tls", feature = "http2"))]
            Verdict::ServeHttp2 => {
                let mut peer = open(permit);
                peer.switch_to_http2(&self.worker);
                return Some((stream, peer));
            }
            Verdict::OverCap(status) => {
                drop(permit);
                self.turn_away(stream, status).await;
            }
            #[cfg(feature = "tls")]
            Verdict::NotTls => {
                self.note_failure(remote_addr, &io::Error::other("got plain HTTP, not TLS"));
                let cause = "this port speaks HTTPS, and the request was plain HTTP\n";
                refuse::with_cause(&self.worker, stream, StatusCode::BAD_REQUEST, cause).await;
            }
            #[cfg(feature = "tls")]
            Verdict::HandOff(handler) => handler.serve(&self.worker, stream, open(permit)).await,
        }
        None
    }

    async fn shake_hands_in_time(&self, pending: &mut PendingConnection) -> Option<Verdict> {
        let config = self.worker.config();
        let cut_by_shutdown = async {
            self.worker.shutdown().begun().await;
            // A handshake takes a few round trips, where a request takes half of one.
            tokio::time::sleep(config.shutdown_grace.saturating_mul(4)).await;
        };
        let start = Instant::now();
        let deadline = deadline_after(start, config.handshake_timeout);
        let verdict = {
            let handshake = pin!(self.shake_hands(pending));
            match select(timeout_with_grace(start, deadline, handshake), cut_by_shutdown).await {
                Either::First(verdict) => verdict,
                Either::Second(()) => return None,
            }
        };
        let verdict = verdict.unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into()));
        verdict.inspect_err(|error| self.note_failure(pending.remote_addr, error)).ok()
    }

    async fn shake_hands(&self, pending: &mut PendingConnection) -> io::Result<Verdict> {
        // A poller could not reach the socket inside this future.
        pending.stream.move_to_runtime()?;
        #[cfg(feature = "deployment")]
        if self.handshake.is_proxy(pending.remote_addr, pending.info.is_anonymous) {
            if let Some(relayed) = super::proxy_header::read_header(&mut pending.stream).await? {
                pending.info.proxy_addr = Some(pending.remote_addr);
                pending.info.local_addr = Some(relayed.destination);
                pending.remote_addr = canonical(relayed.source);
            }
            if let Err(status) = pending.permit.admit_from(&self.worker, pending.remote_addr.ip()) {
                return Ok(Verdict::OverCap(status));
            }
        }
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.handshake.tls {
            let accepted = tls.accept(&mut pending.stream, self.worker.config().serves_http2());
            let TlsOutcome::Done(info, handler) = accepted.await? else {
                return Ok(Verdict::NotTls);
            };
            let verdict = match handler {
                Some(handler) => Verdict::HandOff(handler),
                #[cfg(feature = "http2")]
                None if info.alpn_protocol() == Some(b"h2") => Verdict::ServeHttp2,
                None => Verdict::Serve,
            };
            pending.info.tls = Some(info);
            return Ok(verdict);
        }
        Ok(Verdict::Serve)
    }

    fn note_failure(&self, remote_addr: SocketAddr, error: &io::Error) {
        self.worker.counters().failed_handshakes.add(1);
        tracing::debug!(%remote_addr, %error, "handshake failed");
    }
}
