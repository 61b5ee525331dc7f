//! `Router::layer`: the order of layers, and which requests they cover.

use std::cell::Cell;
use std::io::ErrorKind;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use zerohttp::handlers::{
    BodyLimit, Compress, Cors, MapErrors, RateLimit, Router, Timeout, Traced, TrustedProxies,
};
use zerohttp::{
    Error, Handler, Layer, Method, Next, RequestCtx, Result, Server, State, StatusCode,
};

use crate::support::*;

/// Adds its name to the response's `X-Layer`, on the way in.
struct Mark(&'static str);

impl Layer for Mark {
    async fn handle(&self, ctx: &mut RequestCtx, next: Next<'_>) -> Result {
        ctx.response.headers_mut().append("X-Layer", self.0);
        next.run(ctx).await
    }
}

async fn ok(_: &mut RequestCtx) {}

async fn forbid(_: &mut RequestCtx, _: Next<'_>) -> Result {
    Err(Error::from_status(StatusCode::FORBIDDEN))
}

/// Each case is a request line, and the status with the marks of the layers that it has passed.
async fn check(setup: Setup, handler: impl Handler, cases: &[(&str, &str)]) {
    let server = setup.serve_handler(handler);
    for (line, expected) in cases {
        let response = server.call(line, &[]).await;
        let marks = String::from_iter(response.headers().get_all("x-layer"));
        assert_eq!(format!("{} {marks}", response.status().as_u16()), *expected, "{line}");
    }
}

#[test]
fn layers_run_in_order_and_cover_the_whole_router() {
    in_each_setup(async |setup| {
        let router = Router::new()
            .get("/before", ok)
            .layer(Mark("a"))
            .get("/between/{*rest}", ok)
            .layer(Mark("b"))
            .layer(Mark("c"))
            .get("/after", Mark("d").wrap(ok))
            .merge(Router::new().get("/merged", ok))
            .nest("/nested", Router::new().get("/", ok).layer(Mark("n")));
        let cases = [
            ("GET /before", "200 abc"),
            ("GET /between/x", "200 abc"),
            ("GET /after", "200 abcd"),
            ("GET /merged", "200 abc"),
            ("GET /nested", "200 abcn"),
            ("GET /nested/none", "404 abcn"),
            ("GET /none", "404 abc"),
            ("PUT /before", "405 abc"),
            ("GET /between/x%2F..%2Fy", "400 abc"),
        ];
        check(setup, router, &cases).await;
    });
}

#[test]
fn a_merged_router_keeps_its_layers_to_its_own_paths() {
    in_each_setup(async |setup| {
        let inner = Router::new().get("/inner", ok).layer(Mark("i"));
        let grouped = Router::new().get("/grouped", ok).layer(Mark("g"));
        let merged = Router::new()
            .post("/notes", ok)
            .merge(inner)
            .group(async |ctx, next| Mark("G").handle(ctx, next).await, grouped)
            .layer(Mark("m"));
        let router = Router::new().get("/notes", ok).merge(merged).get("/own", ok).layer(Mark("a"));
        let cases = [
            ("GET /own", "200 a"),
            ("GET /notes", "200 a"),
            ("POST /notes", "200 am"),
            ("GET /inner", "200 ami"),
            ("GET /grouped", "200 amGg"),
            ("PUT /own", "405 a"),
            ("PUT /notes", "405 am"),
            ("PUT /inner", "405 ami"),
            ("PUT /grouped", "405 am"),
            ("GET /none", "404 a"),
        ];
        check(setup, router, &cases).await;

        let with_fallback = Router::new().fallback(ok).layer(Mark("f"));
        let router = Router::new().get("/own", ok).merge(with_fallback);
        check(setup, router, &[("GET /none", "200 f"), ("GET /own", "200 ")]).await;
    });
}

#[test]
fn a_guard_hides_which_routes_exist_and_reads_no_body() {
    in_each_setup(async |setup| {
        let server = setup.serve_handler(Router::new().layer(forbid).post("/secret", ok));
        for line in ["POST /secret", "GET /secret", "GET /none"] {
            let response = server.call(line, &[]).await;
            assert_eq!((response.status().as_u16(), response.header("allow")), (403, None));
        }
        let answer = server.exchange(expecting("/secret", 10)).await;
        assert!(answer.starts_with("HTTP/1.1 403"), "{answer}");
    });
}

#[test]
fn a_layer_with_a_state_sees_the_route() {
    async fn count(total: &AtomicU32, ctx: &mut RequestCtx, next: Next<'_>) -> Result {
        total.fetch_add(ctx.parse_param("n")?, Relaxed);
        ctx.response.set_header("X-Layer", ctx.request.route().unwrap());
        next.run(ctx).await
    }
    in_each_setup(async |setup| {
        let total = State::new(AtomicU32::new(0));
        let router = Router::new()
            .get("/around/{n}", ok.around(total.layer(count)))
            .group(total.layer(count), Router::new().get("/group/{n}", ok))
            .merge(Router::new().get("/layer/{n}", ok).layer(total.layer(count)));
        let cases = [
            ("GET /around/1", "200 /around/{n}"),
            ("GET /group/20", "200 /group/{n}"),
            ("GET /layer/300", "200 /layer/{n}"),
        ];
        check(setup, router, &cases).await;
        assert_eq!(total.load(Relaxed), 321);
    });
}

#[test]
fn a_local_router_takes_layers_that_are_not_send() {
    in_each_setup(async |setup| {
        let seen = Rc::new(Cell::new(0));
        let counter = Rc::clone(&seen);
        let router = Router::local().get("/", ok).layer(
            async move |ctx: &mut RequestCtx, next: Next<'_>| {
                counter.set(counter.get() + 1);
                next.run(ctx).await
            },
        );
        check(setup, router, &[("GET /", "200 "), ("GET /none", "404 ")]).await;
        assert_eq!(seen.get(), 2);
    });
}

#[test]
fn the_ready_made_wrappers_are_layers() {
    async fn page(ctx: &mut RequestCtx) {
        let scheme = ctx.scheme();
        ctx.response.set_header("X-Scheme", scheme).set_body("text ".repeat(100));
    }
    in_each_setup(async |setup| {
        let api = Router::new()
            .put("/page", page)
            .get("/slow", async |_: &mut RequestCtx| std::future::pending::<()>().await)
            .layer(Cors::layer().allow_any_origin().allow_methods([Method::PUT]))
            .layer(RateLimit::layer(3, secs(3600)))
            .layer(Timeout::layer(secs(0)).status(StatusCode::GATEWAY_TIMEOUT))
            .layer(BodyLimit::layer(4));
        let router = Router::new()
            .layer(TrustedProxies::layer(["0.0.0.0/0", "::/0"]).unwrap())
            .layer(Traced::layer())
            .layer(Compress::layer())
            .merge(api);
        let server = setup.serve_handler(router);

        let preflight = [("Origin", "https://a.test"), ("Access-Control-Request-Method", "PUT")];
        assert_eq!(server.call("OPTIONS /page", &preflight).await.status(), 204);
        let page = server.call("PUT /page", &[("X-Forwarded-Proto", "https")]).await;
        assert_eq!(page.header("x-scheme"), Some("https"));
        assert_eq!(page.header("vary"), Some("Accept-Encoding"));
        assert!(page.header("x-request-id").is_some());
        assert_eq!(server.status("/slow").await, 504);
        let mut large = request(Method::PUT, "/page");
        assert_eq!(server.request(large.set_body("12345")).await.status(), 413);
        let refused = server.call("PUT /page", &[]).await;
        assert_eq!(refused.status(), 429);
        assert_eq!(refused.header("access-control-allow-origin"), Some("*"));
    });
}

#[test]
fn each_router_maps_its_own_errors() {
    let says = |name: &'static str| {
        move |error: &Error, _: &zerohttp::Request, response: &mut zerohttp::Response| {
            response.append_body(format!("{name} {}", error.status().as_u16()));
        }
    };
    in_each_setup(async |setup| {
        let inner = Router::new().layer(MapErrors::layer(says("inner")));
        let api = Router::new()
            .layer(MapErrors::layer(says("api")))
            .layer(async |ctx: &mut RequestCtx, next: Next<'_>| next.respond(ctx).await)
            .get("/guarded", ok.around(forbid))
            .get("/cleared", async |ctx: &mut RequestCtx| -> Result {
                ctx.values.clear();
                Err(Error::from_status(StatusCode::GONE))
            })
            .get("/panic", async |_: &mut RequestCtx| -> Result { panic!("in a route") })
            .get("/detached", async |ctx: &mut RequestCtx| {
                ctx.detach(async |_| Err(Error::from_status(StatusCode::GONE)));
            })
            .nest("/inner", inner);
        let server = Server::new(Router::new().nest("/api", api)).map_errors(says("server"));
        let server = setup.serve(server);
        let cases = [
            ("GET /api/guarded", "403 Forbidden\napi 403"),
            ("PUT /api/guarded", "405 Method Not Allowed\napi 405"),
            ("GET /api/panic", "500 Internal Server Error\napi 500"),
            ("GET /api/cleared", "410 Gone\napi 410"),
            ("GET /api/inner/x", "404 Not Found\ninner 404"),
            ("GET /api/detached", "410 Gone\napi 410"),
            ("GET /none", "404 Not Found\nserver 404"),
        ];
        for (line, expected) in cases {
            assert_eq!(summary(&server.call(line, &[]).await), expected);
        }
    });
}

#[test]
fn routes_share_a_handler_in_an_arc() {
    in_each_setup(async |setup| {
        let shared = Arc::new(RateLimit::new(ok, 1, secs(3600)));
        let router = Router::new().get("/a", Arc::clone(&shared)).get("/b", shared);
        check(setup, router, &[("GET /a", "200 "), ("GET /b", "429 ")]).await;
    });
}

#[test]
fn routes_from_a_file_fail_with_the_cause() {
    in_each_setup(async |setup| {
        let mut router = Router::new();
        router.try_route(Method::GET, "/a/b", ok).unwrap();
        router.try_nest("", Mark("f").wrap(ok)).unwrap();
        let cases = [
            (router.try_any("/{id", ok), "the route `/{id` is malformed: a `{` is not closed"),
            (router.try_route(Method::GET, "/a/b", ok), "they match the same requests"),
            (router.try_nest("/a", ok), "conflicts with the handler nested at `/a`"),
            (router.try_nest("/", ok), "a fallback already"),
            (router.try_merge(Router::new().get("/a", ok).get("/a/b", ok)), "`GET /a/b` conflicts"),
            (router.try_merge(Router::new().get("/c", ok).fallback(ok)), "a fallback already"),
        ];
        for (result, cause) in cases {
            let error = result.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
            assert!(error.to_string().contains(cause), "{error}");
        }
        // None of them has left anything behind, and the router takes more.
        router.try_any("/d", ok).unwrap();
        let cases =
            [("GET /a/b", "200 "), ("GET /a", "200 f"), ("GET /c", "200 f"), ("PUT /d", "200 ")];
        check(setup, router, &cases).await;

        let mut router = Router::new().get("/a", ok);
        assert!(router.try_merge(Router::new().get("/a", ok).fallback(ok)).is_err());
        check(setup, router, &[("GET /none", "404 ")]).await;
    });
}

#[test]
fn a_preflight_goes_to_the_layers_of_the_route_that_it_asks_about() {
    in_each_setup(async |setup| {
        let cors = Cors::layer().allow_any_origin().allow_methods([Method::PUT, Method::DELETE]);
        let router = Router::new()
            .merge(Router::new().get("/c", ok).layer(Mark("g")))
            .merge(Router::new().put("/c", ok).layer(Mark("p")).layer(cors))
            .delete("/c", ok);
        let server = setup.serve_handler(router);
        let cases = [("PUT", "204 p"), ("GET", "405 g"), ("DELETE", "405 "), ("PATCH", "405 g")];
        for (method, expected) in cases {
            let fields = [("Origin", "https://a.test"), ("Access-Control-Request-Method", method)];
            let response = server.call("OPTIONS /c", &fields).await;
            let marks = String::from_iter(response.headers().get_all("x-layer"));
            assert_eq!(format!("{} {marks}", response.status().as_u16()), expected, "{method}");
        }
    });
}
