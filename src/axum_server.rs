//! [`Server::axum`]. It stands above `handlers`, which as an outside crate could add no method to a server.

use crate::Server;
use crate::handlers::tower::AxumHandler;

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
    /// To run an app beside this crate's routers and middleware, use
    /// [`ServiceHandler`](crate::handlers::tower::ServiceHandler).
    pub fn axum(app: axum::Router) -> Self {
        Self::new(AxumHandler::new(app)).default_content_type(None)
    }
}
