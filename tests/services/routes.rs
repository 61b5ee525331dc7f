use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use zerohttp::handlers::Router;
use zerohttp::{Error, Handler, Method, Next, RequestCtx, Result, Server, State, StatusCode};

use crate::support::*;

async fn nothing(_: &mut RequestCtx) {}

#[test]
fn the_route_is_the_pattern_with_its_prefixes() {
    in_each_setup(async |setup| {
        let items = Router::new().get("/", nothing).get("/{id}", nothing).nest("/files", nothing);
        let second = State::new(Router::new().get("/late/{x}", nothing));
        let first = Router::new().get("/late/{x}/y", nothing).around(async move |ctx, next| {
            let result = next.run(ctx).await;
            if result.is_ok() { result } else { second.handle(ctx).await }
        });
        let site = Router::new()
            .get("/", nothing)
            .nest("/shops/{shop}", Router::new().nest("/items/", items))
            .nest("/old", Router::new().fallback(nothing))
            .nest("/two", first)
            .around(async |ctx, next| {
                let result = next.respond(ctx).await;
                ctx.response.set_body(ctx.request.route().unwrap_or("none"));
                result
            });
        let server = setup.serve(Server::new(site));
        let cases = [
            ("GET /", "/"),
            ("GET /shops/a/items/7", "/shops/{shop}/items/{id}"),
            ("GET /shops/a/items", "/shops/{shop}/items"),
            ("GET /shops/a/items/files/a/b", "/shops/{shop}/items/files"),
            ("GET /old/anything", "/old"),
            ("GET /two/late/1", "/two/late/{x}"),
            ("GET /shops/a/other", "none"),
            ("GET /other", "none"),
            ("POST /", "none"),
        ];
        for (line, route) in cases {
            assert_eq!(brief(&server.call(line, &[]).await).1, route, "{line}");
        }
    });
}

#[test]
fn a_group_guards_its_own_routes_alone_and_handlers_share_a_state() {
    async fn guard(ctx: &mut RequestCtx, next: Next<'_>) -> Result {
        ctx.request.header("x-token").ok_or(Error::from_status(StatusCode::FORBIDDEN))?;
        next.run(ctx).await
    }
    async fn count(counter: &AtomicU32, ctx: &mut RequestCtx) {
        let is_unread = ctx.has_unread_body();
        write!(ctx.response, "{} {is_unread}", counter.fetch_add(1, Relaxed));
    }
    in_each_setup(async |setup| {
        let counter = State::new(AtomicU32::new(0));
        let guarded =
            Router::new().post("/a", counter.handler(count)).nest("/b", counter.handler(count));
        let router = Router::new().group(guard, guarded).put("/a", counter.streaming(count));
        let server = setup.serve(Server::new(router));
        for (line, status) in
            [("POST /a", 403), ("GET /b/c", 403), ("GET /a", 405), ("GET /c", 404)]
        {
            assert_eq!(server.call(line, &[]).await.status(), status, "{line}");
        }
        for (method, text) in [(Method::POST, "0 false"), (Method::PUT, "1 true")] {
            let response = server
                .request(request(method, "/a").set_header("X-Token", "1").set_body("x"))
                .await;
            assert_eq!(brief(&response), (200, text));
        }
    });
}
