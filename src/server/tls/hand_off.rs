//! Giving a connection to the function that speaks the protocol it chose by ALPN (RFC 7301).

use std::fmt;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;

use crate::Upgraded;
use crate::server::core::connection_info::ConnectionInfo;
use crate::server::core::panics::catch_async;
use crate::server::core::peer::Peer;
use crate::server::core::worker::Worker;
use crate::transport::{BufferedIo, Stream};

/// What comes with a connection that is [handed off](super::TlsBuilder::hand_off).
#[derive(Clone)]
pub struct HandOff {
    connection: Rc<ConnectionInfo>,
    worker: Rc<Worker>,
}

impl HandOff {
    /// The facts of the connection, those of TLS included.
    pub fn connection(&self) -> &ConnectionInfo {
        &self.connection
    }

    /// Ready once the server has begun to shut down.
    pub fn stopping(&self) -> impl Future<Output = ()> + Send + use<> {
        self.worker.stopping()
    }
}

impl fmt::Debug for HandOff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HandOff").field("connection", self.connection()).finish()
    }
}

type Serve = dyn Fn(Upgraded, HandOff) -> Pin<Box<dyn Future<Output = ()>>> + Send + Sync;

/// A protocol, and the function that serves it.
#[derive(Clone)]
pub(crate) struct AlpnHandler {
    protocol: Arc<[u8]>,
    serve: Arc<Serve>,
}

impl AlpnHandler {
    pub(super) fn new(
        protocol: &[u8],
        serve: impl AsyncFn(Upgraded, HandOff) + Send + Sync + 'static,
    ) -> Self {
        let serve = Arc::new(serve);
        Self {
            protocol: protocol.into(),
            serve: Arc::new(move |stream, from| {
                let serve = Arc::clone(&serve);
                Box::pin(async move { serve(stream, from).await })
            }),
        }
    }

    pub(super) fn protocol(&self) -> &[u8] {
        &self.protocol
    }

    pub(crate) async fn serve(self, worker: &Rc<Worker>, stream: Stream, mut peer: Peer) {
        let stream = peer.hijack(&mut BufferedIo::new(stream), worker);
        let from =
            HandOff { connection: Rc::new(peer.info().duplicate()), worker: Rc::clone(worker) };
        if let Err(panic) = catch_async((self.serve)(stream, from).as_mut()).await {
            worker.counters().count_panic();
            let connection = peer.info().id();
            let cause = panic.to_string();
            tracing::error!(connection, ?cause, "a handed-off connection failed");
        }
    }
}
