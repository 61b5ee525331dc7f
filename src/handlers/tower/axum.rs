//! An axum app as the whole of a server.

use std::net::SocketAddr;

use axum::extract::ConnectInfo;
use http::Version;

use super::handler::ServiceHandler;
use super::upgrade::PendingUpgrade;
use super::uri::push_escaped;
use crate::{Handler, RequestCtx, Result, Server, StatusCode};

/// axum. Needs the feature `axum`.
impl Server {
    /// A server for `app`, which behaves as it does under `axum::serve`.
    ///
    /// ```no_run
    /// let app = axum::Router::new().route("/", axum::routing::get(async || "Hello from axum!"));
    /// zerohttp::Server::axum(app).stop_on_signals().serve("127.0.0.1:8080")?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// The app gets the path as it was sent, `ConnectInfo<SocketAddr>`, and upgrades such as
    /// `WebSocketUpgrade`. Its future is dropped when the client closes its side. The server's limits,
    /// timeouts, TLS and hooks apply, so raise [`max_body_size`](Self::max_body_size) for large uploads.
    ///
    /// To run an app beside this crate's routers and middleware, use [`ServiceHandler`].
    pub fn axum(app: axum::Router) -> Self {
        // This builds the routes now, and not for each request.
        Self::new(App(ServiceHandler::new(app.with_state::<()>(())))).default_content_type(None)
    }
}

struct App(ServiceHandler<axum::Router>);

impl Handler for App {
    async fn handle(&self, ctx: &mut RequestCtx) -> Result {
        let (request, mut uri) = (&ctx.request, String::new());
        if let Some(host) = request.host().filter(|_| request.version() == Version::HTTP_2) {
            uri.extend([ctx.scheme(), "://", host]);
        }
        push_escaped(&mut uri, request.target());
        let mut head = self.0.head(ctx, &uri)?;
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
