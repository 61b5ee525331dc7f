//! The reverse proxy, and the middleware that makes a gateway of it.

mod endings;
mod exchanges;
mod failover;
mod hooks;
mod hosts;
mod inspection;
mod pairings;
mod paths;
mod rate_limit;
mod rewriting;
#[path = "../support/mod.rs"]
mod support;
mod trust;

use zerohttp::client::ClientBuilder;
use zerohttp::handlers::ReverseProxy;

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
