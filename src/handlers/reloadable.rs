//! [`Reloadable`]: a handler that can be replaced while the server runs.

use std::fmt;
use std::sync::{Arc, PoisonError, RwLock};

use crate::{Handler, RequestCtx, Result};

/// A handler that can be replaced while the server runs, as when a configuration is read again.
///
/// ```
/// use zerohttp::handlers::{Reloadable, ReverseProxy};
///
/// let handler = Reloadable::new(ReverseProxy::new("http://10.0.0.1")?);
/// let server = zerohttp::Server::new(handler.clone());
/// handler.replace(ReverseProxy::new("http://10.0.0.2")?);
/// # Ok::<(), zerohttp::client::Error>(())
/// ```
///
/// Clones share the handler. To change its type too, use a [`BoxHandler`](crate::server::BoxHandler).
/// What has to outlast a reload, such as a rate limit, goes around it.
pub struct Reloadable<H>(Arc<RwLock<Arc<H>>>);

impl<H: Handler> Reloadable<H> {
    /// Starts with `handler`.
    pub fn new(handler: H) -> Self {
        Self(Arc::new(RwLock::new(Arc::new(handler))))
    }

    /// Gives `handler` every request from now on. Those under way finish on the old one, which is
    /// dropped after the last of them. No connection is closed.
    pub fn replace(&self, handler: H) {
        let mut current = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let old = std::mem::replace(&mut *current, Arc::new(handler));
        // No request waits for its destructor.
        drop((current, old));
    }
}

impl<H: Handler> Handler for Reloadable<H> {
    async fn handle(&self, ctx: &mut RequestCtx) -> Result {
        let current = Arc::clone(&self.0.read().unwrap_or_else(PoisonError::into_inner));
        H::handle(&current, ctx).await
    }
}

impl<H> Clone for Reloadable<H> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<H> fmt::Debug for Reloadable<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reloadable").finish_non_exhaustive()
    }
}
