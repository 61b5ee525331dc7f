//! Routing and the ready-made middleware add no allocation to a warm request.

use std::sync::Arc;
use std::time::Duration;

use zerohttp::handlers::{
    AccessLog, BodyLimit, Cors, LogFormat, MapErrors, Router, Timeout, Traced,
};
use zerohttp::testing::TestServer;
use zerohttp::{Handler, RequestCtx, Result, Server, State};

use crate::counting::Allocations;
use crate::server::allocations;

const COMMENT: &str =
    "GET /api/r9/42/comments/a%20b HTTP/1.1\r\nHost: a\r\nOrigin: https://app.example\r\n\r\n";

async fn comment(ctx: &mut RequestCtx) -> Result {
    let id: u64 = ctx.parse_param("id")?;
    write!(ctx.response, "{id} has {}", ctx.request.param("comment").unwrap());
    Ok(())
}

/// Sixty routes, and one that makes the search backtrack.
fn api(prefix: &str) -> Router {
    let tails = ["", "/{id}", "/{id}/comments/{comment}"];
    let patterns = (0..20).flat_map(|n| tails.map(|tail| format!("{prefix}/r{n}{tail}")));
    let router = Router::new().get(&format!("{prefix}/r9/42/comments"), comment);
    patterns.fold(router, |router, pattern| router.get(&pattern, comment))
}

#[test]
fn a_route_with_two_parameters() {
    assert_eq!(allocations(|| api("/api"), COMMENT, 16, "42 has a b"), 0);
}

#[test]
fn a_parameter_that_other_servers_would_split() {
    let request = COMMENT.replace("a%20b", "a%2Fb;c");
    let handler = || Router::new().nest("/api", api(""));
    assert_eq!(allocations(handler, &request, 16, "42 has a/b;c"), 0);
}

#[test]
fn a_field_that_middleware_sets() {
    let handler = || {
        api("/api").around(async |ctx, next| {
            ctx.request.set_header("X-User", "ann").headers_mut().remove("x-role");
            next.run(ctx).await
        })
    };
    assert_eq!(allocations(handler, COMMENT, 16, "42 has a b"), 0);
}

#[test]
fn a_nested_route_inside_middleware() {
    let handler = || {
        let inner = Timeout::new(BodyLimit::new(api(""), 1024), Duration::from_secs(600));
        Cors::new(Router::new().nest("/api", inner)).allow_origin("https://app.example")
    };
    assert_eq!(allocations(handler, COMMENT, 16, "42 has a b"), 0);
}

#[test]
fn a_traced_route_with_a_state_in_a_group() {
    let handler = || {
        let routes = Router::new()
            .nest("/api", State::new(api("")).streaming(async |api, ctx| api.handle(ctx).await));
        Traced::new(Router::new().group(async |ctx, next| next.respond(ctx).await, routes))
    };
    assert_eq!(allocations(handler, COMMENT, 16, "42 has a b"), 0);
}

#[test]
fn the_layers_of_a_router_and_of_a_shared_one_in_it() {
    let handler = || {
        let state = State::new(());
        let merged = api("").layer(state.layer(async |(), ctx, next| next.run(ctx).await));
        Router::new()
            .layer(MapErrors::layer(|_, _, _| {}))
            .layer(Cors::layer().allow_origin("https://app.example"))
            .layer(Timeout::layer(Duration::from_secs(600)))
            .nest("/api", Arc::new(Router::new().merge(merged).layer(BodyLimit::layer(1024))))
    };
    assert_eq!(allocations(handler, COMMENT, 16, "42 has a b"), 0);
}

#[tokio::test]
async fn a_line_of_the_access_log() {
    for format in [LogFormat::Combined, LogFormat::Json] {
        let log = AccessLog::new(std::io::sink(), format).unwrap();
        let (allocations, (counts, counted)) = (Allocations::new(), std::sync::mpsc::channel());
        allocations.watch_this_thread();
        let server = Server::new(api("/api")).on_complete(move |done| {
            let before = allocations.count();
            log.record(done);
            counts.send(allocations.count() - before).unwrap();
        });
        TestServer::from(server).exchange(COMMENT.repeat(110)).await;
        assert_eq!(Vec::from_iter(counted.try_iter().skip(10)), [0; 100]);
    }
}
