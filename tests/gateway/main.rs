//! The reverse proxy, and the middleware that makes a gateway of it.

mod endings;
mod exchanges;
mod expectations;
mod extending;
mod failover;
mod fields;
mod hooks;
mod hosts;
mod inspection;
mod logins;
mod middleware;
mod pairings;
mod paths;
mod rate_limit;
mod rewriting;
mod spellings;
#[path = "../support/mod.rs"]
mod support;
#[cfg(feature = "http2")]
mod timing;
mod trailers;
mod trust;
mod tunnels;

use zerohttp::client::ClientBuilder;
use zerohttp::handlers::ReverseProxy;
use zerohttp::{Error, RequestCtx, Result, StatusCode};

use self::support::*;

/// A proxy to wherever the connections of `client` lead, under the name `up.test`.
fn proxy_to(client: ClientBuilder) -> ReverseProxy {
    ReverseProxy::over(client.build_host("up.test").unwrap())
}

/// A proxy to an upstream that answers with the target that it got.
fn proxy_to_mirror() -> (ReverseProxy, MockLog) {
    let (client, log) = answering(|seen| ok(seen.target()));
    (proxy_to(client), log)
}

/// A tower service that answers with the path and the fields that it got, written as a head.
#[cfg(feature = "tower")]
fn service_that_mirrors() -> impl zerohttp::Handler + Send + Sync {
    let mirror = async |uri: http::Uri, fields: http::HeaderMap| {
        let lines = fields.iter().map(|(name, it)| format!("{name}: {}\r\n", it.to_str().unwrap()));
        format!("GET {} -\r\n{}", uri.path(), String::from_iter(lines))
    };
    zerohttp::handlers::tower::ServiceHandler::new(axum::Router::<()>::new().fallback(mirror))
}

async fn deny(_: &mut RequestCtx) -> Result {
    Err(Error::from_status(StatusCode::FORBIDDEN))
}

/// Runs `test` with the setups of a gateway and its upstream, for each pair of protocols.
#[track_caller]
fn in_each_pairing(test: impl AsyncFn(Setup, Setup)) {
    in_each_setup(async |front| {
        for is_http2 in [false, cfg!(feature = "http2")] {
            eprintln!("upstream on HTTP/2: {is_http2}");
            test(front, Setup { is_http2, ..front }).await;
        }
    });
}
