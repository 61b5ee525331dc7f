use std::cell::Cell;
use std::rc::Rc;

use zerohttp::handlers::Router;
use zerohttp::{Error, Handler, Method, RequestCtx, Result, Server, StatusCode};

use crate::support::*;

/// Answers with `name` and the parameters.
fn says(name: impl ToString) -> impl Handler + Send + Sync {
    let name = name.to_string();
    async move |ctx: &mut RequestCtx| {
        ctx.response.set_header("X-Route", &name).set_body(&name);
        for (name, value) in ctx.request.params().iter() {
            write!(ctx.response, " {name}={value}");
        }
    }
}

fn routes(patterns: &[&str]) -> Router {
    patterns.iter().fold(Router::new(), |router, it| router.get(it, says(it.to_string())))
}

async fn check(setup: Setup, router: impl Handler, cases: &[(&str, &str)]) {
    let server = setup.serve_handler(router);
    for (line, expected) in cases {
        assert_eq!(summary(&server.call(line, &[]).await), *expected, "{line}");
    }
}

#[test]
fn the_most_specific_route_wins_in_any_order() {
    in_each_setup(async |setup| {
        let mut patterns = [
            "/",
            "/a",
            "/a/",
            "/a/new",
            "/a/{id}",
            "/a/{id}.json",
            "/a/v{n}",
            "/a/{key}/b/{c}",
            "/a/new/b",
            "/a/{*rest}",
            "/w/{*rest}",
        ];
        let cases = [
            ("GET /", "200 /"),
            ("GET /a?x=/new", "200 /a"),
            ("GET /a/", "200 /a/"),
            ("GET /a/new", "200 /a/new"),
            ("GET /a/news", "200 /a/{id} id=news"),
            ("GET /a/7.json", "200 /a/{id}.json id=7"),
            ("GET /a/.json", "200 /a/{id} id=.json"),
            ("GET /a/v2", "200 /a/v{n} n=2"),
            ("GET /a/v2.json", "200 /a/{id}.json id=v2"),
            ("GET /a/new/b/9", "200 /a/{key}/b/{c} key=new c=9"),
            ("GET /a/new/b/9/", "200 /a/{*rest} rest=new/b/9/"),
            ("GET /w/", "200 /w/{*rest} rest="),
            ("GET /w", "404 Not Found"),
            ("GET /A", "404 Not Found"),
            ("OPTIONS *", "404 Not Found"),
        ];
        for _ in 0..2 {
            check(setup, routes(&patterns), &cases).await;
            patterns.reverse();
        }
    });
}

#[test]
fn paths_are_cleaned_and_values_are_decoded_once() {
    in_each_setup(async |setup| {
        let cases = [
            ("GET /caf%C3%A9", "200 /café"),
            ("GET /a%20b", "200 /a%20b"),
            ("GET //x/../p/%2e/%37", "200 /p/{v} v=7"),
            ("GET /p/a%2Fb", "200 /p/{v} v=a/b"),
            ("GET /p/a%252Fb", "200 /p/{v} v=a%2Fb"),
            ("GET /p/100%", "200 /p/{v} v=100%"),
            ("GET /p/%E9+", "200 /p/{v} v=\u{fffd}+"),
            ("GET /p/a%2Fb.txt", "200 /p/{v}.txt v=a/b"),
            ("GET /r/a%2525/b%20c/", "200 /r/{*v} v=a%25/b c/"),
            ("GET /p%2F7", "404 Not Found"),
        ];
        check(setup, routes(&["/café", "/a%20b", "/p/{v}", "/p/{v}.txt", "/r/{*v}"]), &cases).await;
    });
}

#[test]
fn methods_head_and_allow() {
    in_each_setup(async |setup| {
        let server = setup.serve_handler(
            routes(&["/u/new", "/own"])
                .delete("/u/{id}", says("delete"))
                .route(Method::from_bytes(b"PURGE").unwrap(), "/u/{id}", says("purge"))
                .route(Method::HEAD, "/own", says("head"))
                .any("/own", says("any"))
                .fallback(says("fallback")),
        );
        let cases = [
            ("HEAD /u/new", 200, Some("/u/new"), None),
            ("HEAD /own", 200, Some("head"), None),
            ("GET /own", 200, Some("/own"), None),
            ("PATCH /own", 200, Some("any"), None),
            ("DELETE /u/new", 200, Some("delete"), None),
            ("PURGE /u/1", 200, Some("purge"), None),
            ("POST /u/new", 405, None, Some("DELETE, GET, HEAD, PURGE")),
            ("HEAD /u/1", 405, None, Some("DELETE, PURGE")),
            ("POST /u", 200, Some("fallback"), None),
        ];
        for (line, status, route, allow) in cases {
            let got = server.call(line, &[]).await;
            let got = (got.status().as_u16(), got.header("x-route"), got.header("allow"));
            assert_eq!(got, (status, route, allow), "{line}");
        }
        let head = server.exchange("HEAD /u/new HTTP/1.1\r\nHost: a\r\n\r\n").await;
        assert!(head.ends_with("Content-Length: 6\r\n\r\n"), "{head}");
    });
}

#[test]
fn nested_handlers_own_their_subtrees() {
    async fn place(ctx: &mut RequestCtx) {
        write!(ctx.response, "{} at {}", ctx.request.path(), ctx.request.mount_depth());
    }
    in_each_setup(async |setup| {
        let repo = routes(&["/", "/issues/{id}"]).nest("/raw/", place);
        let router = routes(&["/about"]).nest("/{owner}/{repo}", repo).nest("/", says("fallback"));
        let cases = [
            ("GET /a/b", "200 / owner=a repo=b"),
            ("GET /a/b/", "200 / owner=a repo=b"),
            ("GET /a%2F/b/issues/x%25", "200 /issues/{id} owner=a/ repo=b id=x%"),
            ("PUT /a/b/raw/c/d", "200 /a/b/raw/c/d at 3"),
            ("GET /a/b/rawer", "404 Not Found"),
            ("PUT /a/b", "405 Method Not Allowed"),
            ("GET /about", "200 /about"),
            ("GET /a", "200 fallback"),
        ];
        check(setup, router, &cases).await;
    });
}

#[test]
fn a_subtrees_middleware_guards_every_spelling_and_reads_no_body() {
    in_each_setup(async |setup| {
        let admin = Router::new().any("/{*rest}", says("secret"));
        let admin = admin.around(async |_, _| Err(Error::from_status(StatusCode::FORBIDDEN)));
        let server = setup.serve_handler(routes(&["/{*any}"]).nest("/admin", admin));
        for target in ["/admin", "/admin/x", "//admin/x", "/%61dmin/", "/x/%2e%2E/admin/x"] {
            assert_eq!(server.get(target).await.status(), 403, "{target}");
        }
        for (target, status) in [("/admin/x", 403), ("/other", 405)] {
            let answer = server.exchange(expecting(target, 10)).await;
            assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{answer}");
        }
    });
}

#[test]
fn middleware_can_try_another_router_after_a_miss() {
    in_each_setup(async |setup| {
        let second = routes(&["/a/b"]);
        let first =
            Router::new().nest("/a", Router::new()).around(async move |ctx, next| {
                match next.run(ctx).await {
                    Err(error) if error.status() == 404 => second.handle(ctx).await,
                    result => result,
                }
            });
        check(setup, first, &[("GET /a/b", "200 /a/b")]).await;
    });
}

#[test]
fn typed_parameters() {
    async fn double(ctx: &mut RequestCtx) -> Result {
        let n: u8 = ctx.parse_param("n")?;
        write!(ctx.response, "{}", u16::from(n) * 2);
        Ok(())
    }
    in_each_setup(async |setup| {
        let cases = [
            ("GET /21", "200 42"),
            ("GET /x", "400 path parameter `n` is invalid: invalid digit found in string"),
            ("GET /", "500 Internal Server Error"),
        ];
        check(
            setup,
            Router::new().get("/{n}", double).merge(Router::new().get("/", double)),
            &cases,
        )
        .await;
    });
}

#[test]
fn malformed_patterns_are_reported() {
    let cases = [
        ("a", "must start with `/`"),
        ("/a/:id", "write a parameter as `{name}`"),
        ("/a/*", "write a parameter as `{name}`"),
        ("/{id", "not closed"),
        ("/{}", "a parameter's name"),
        ("/{id:[0-9]+}", "a parameter's name"),
        ("/{a}-{b}", "one `{name}` at most"),
        ("/{a}/{a}", "the same name"),
        ("/{*a}/b", "must come last"),
        ("/x{*a}", "a whole segment"),
        ("/a//b", "without `//`"),
        ("/a/..", "without `.` and `..`"),
        ("/a?b", "not a query"),
        ("/a%2Fb", "not for `/`"),
    ];
    for (pattern, cause) in cases {
        assert_panics(|| routes(&[pattern]), cause);
        assert_panics(|| routes(&[pattern]), &format!("`{pattern}` is malformed"));
    }
    assert_panics(|| Router::new().nest("/a/{*b}", says("")), "a prefix needs no");
}

#[test]
fn conflicts_are_reported() {
    let nested = |router: Router, prefix| router.nest(prefix, says(""));
    assert_panics(|| routes(&["/{a}", "/{b}"]), "`GET /{b}` conflicts with `GET /{a}`");
    assert_panics(|| routes(&["/{*a}", "/{*b}"]), "`GET /{*b}` conflicts with `GET /{*a}`");
    assert_panics(|| routes(&["/a"]).merge(routes(&["/%61"])), "`GET /%61` conflicts");
    let inside = "`GET /a/b` conflicts with the handler nested at `/a`";
    assert_panics(|| nested(routes(&["/a/b"]), "/a"), inside);
    assert_panics(|| nested(Router::new(), "/a").get("/a/b", says("")), inside);
    assert_panics(|| nested(nested(Router::new(), "/a"), "/a/"), "nested at `/a` conflicts");
    assert_panics(|| nested(Router::new(), "/").fallback(says("")), "a fallback already");
}

#[test]
fn a_panic_in_a_route_drops_its_future_and_spares_the_next_request() {
    in_each_setup(async |setup| {
        let alive = Rc::new(());
        let held = Rc::clone(&alive);
        let router = Router::local().get("/{mood}", async move |ctx: &mut RequestCtx| {
            let _held = Rc::clone(&held);
            tokio::task::yield_now().await;
            assert_eq!(ctx.request.param("mood"), Some("calm"));
        });
        let server = setup.serve_handler(Router::local().nest("/a", router));
        for (target, status) in [("/a/calm", 200), ("/a/wild", 500), ("/a/calm", 200)] {
            assert_eq!(server.get(target).await.status(), status);
            assert_eq!(Rc::strong_count(&alive), 2);
        }
    });
}

#[tokio::test]
async fn routers_serve_across_workers_and_per_worker() {
    let per_worker = Server::per_worker(|| {
        let count = Rc::new(Cell::new(0));
        Router::local().get("/{id}", async move |ctx: &mut RequestCtx| {
            count.set(count.get() + 1);
            write!(ctx.response, "/{{id}} id={}", count.get());
        })
    });
    for server in [Server::new(routes(&["/{id}"])), per_worker] {
        let server = start_workers(2, server);
        let client = zerohttp::Client::new();
        for id in 1..=3 {
            let response = client.get(format!("http://{}/{id}", server.local_addr())).await;
            assert_eq!(summary(&response.unwrap()), format!("200 /{{id}} id={id}"));
        }
    }
}
