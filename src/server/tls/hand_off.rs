//! Giving a connection to the function that speaks the protocol it chose by ALPN (RFC 7301).

use std::fmt;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;

use crate::Upgraded;
use crate::server::ConnectionInfo;
use crate::server::conn::{Connection, Link, contain};

/// What comes with a connection that is [handed off](super::TlsBuilder::hand_off).
#[derive(Clone)]
pub struct HandOff {
    link: Rc<Link>,
}

impl HandOff {
    /// The facts of the connection, those of TLS included.
    pub fn connection(&self) -> &ConnectionInfo {
        &self.link.info
    }

    /// Ready once the server has begun to shut down.
    pub fn stopping(&self) -> impl Future<Output = ()> + Send + use<> {
        let roster = Arc::clone(&self.link.worker.roster);
        async move { roster.stopping().await }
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
pub(crate) struct Taker {
    protocol: Arc<[u8]>,
    serve: Arc<Serve>,
}

impl Taker {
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

    pub(crate) async fn take(self, connection: Connection) {
        let (stream, link) = connection.give_up();
        let serving = std::pin::pin!((self.serve)(stream, HandOff { link: Rc::clone(&link) }));
        if let Err(panic) = contain(serving).await {
            link.worker.roster.counters.panics.add(1);
            let (connection, cause) = (link.info.id(), panic.to_string());
            tracing::error!(connection, ?cause, "a handed-off connection failed");
        }
    }
}
