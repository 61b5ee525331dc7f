//! An axum app with tower-http layers, on this server: `axum [ADDR]`.
//!
//! ```sh
//! cargo run --example axum --features axum
//! curl localhost:8080/users/7
//! curl --data-binary @Cargo.toml localhost:8080/echo
//! ```

use std::net::SocketAddr;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{ConnectInfo, Path};
use axum::http::{HeaderValue, StatusCode, header};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::json;
use tower_http::set_header::SetResponseHeaderLayer;
use tower_http::timeout::TimeoutLayer;
use zerohttp::Server;

fn app() -> Router {
    let no_store = HeaderValue::from_static("no-store");
    Router::new()
        .route("/", get(async |peer: ConnectInfo<SocketAddr>| format!("Hello, {}!\n", peer.ip())))
        .route("/users/{id}", get(async |Path(id): Path<u64>| Json(json!({ "id": id }))))
        // Each piece goes back as it arrives.
        .route("/echo", post(async |body: Body| body))
        .layer(SetResponseHeaderLayer::if_not_present(header::CACHE_CONTROL, no_store))
        .layer(TimeoutLayer::with_status_code(StatusCode::GATEWAY_TIMEOUT, Duration::from_secs(10)))
}

fn main() -> std::io::Result<()> {
    let addr = std::env::args_os().nth(1).unwrap_or_else(|| "127.0.0.1:8080".into());
    let server = Server::axum(app()).stop_on_signals();
    let server = server.start(&*addr.to_string_lossy()).unwrap_or_else(|error| {
        eprintln!("axum: {error}");
        std::process::exit(1)
    });
    println!("listening on http://{}", server.local_addr());
    server.wait()
}
