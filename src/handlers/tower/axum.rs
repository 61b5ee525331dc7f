//! An axum app as the whole of a server.

use std::net::SocketAddr;

use axum::extract::ConnectInfo;
use http::Version;

use super::handler::ServiceHandler;
use super::upgrade::PendingUpgrade;
use super::uri::push_escaped;
use crate::{Handler, RequestCtx, Result, StatusCode};

/// The handler of [`Server::axum`](crate::Server::axum), for a program that puts layers around it.
///
/// ```
/// use zerohttp::handlers::{Traced, tower::AxumHandler};
///
/// let app = AxumHandler::new(axum::Router::new());
/// let server = zerohttp::Server::new(Traced::new(app)).default_content_type(None);
/// ```
///
/// The app gets the path as it was sent, which may not be the one that a guard here has seen. So behind a
/// `Router`, use [`ServiceHandler`].
#[derive(Debug)]
pub struct AxumHandler(ServiceHandler<axum::Router>);

impl AxumHandler {
    /// Wraps `app`.
    pub fn new(app: axum::Router) -> Self {
        // This builds the routes now, and not for each request.
        Self(ServiceHandler::new(app.with_state::<()>(())))
    }
}

impl Handler for AxumHandler {
    async fn handle(&self, ctx: &mut RequestCtx) -> Result {
        let request = &ctx.request;
        let host = request.host().filter(|_| request.version() == Version::HTTP_2);
        let origin = host.map_or([""; 3], |host| [ctx.scheme(), "://", host]);
        let len = origin.map(str::len).iter().sum::<usize>() + request.target().len();
        let mut uri = String::with_capacity(len);
        uri.extend(origin);
        push_escaped(&mut uri, request.target());
        let mut head = self.0.head(ctx, uri)?;
        head.extensions_mut().insert(ConnectInfo::<SocketAddr>(ctx.remote_addr()));
        let upgrade = request.upgrade().and_then(|_| PendingUpgrade::offer(head.extensions_mut()));

        self.0.call(ctx, head, true).await?;
        if let Some(upgrade) = upgrade
            && ctx.response.status() == StatusCode::SWITCHING_PROTOCOLS
        {
            ctx.upgrade_later(async |connection| Ok(upgrade.complete(connection).await?));
        }
        Ok(())
    }
}
