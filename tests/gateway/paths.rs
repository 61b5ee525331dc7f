//! The upstream gets the path and the host that the guards saw.

use zerohttp::handlers::{Files, ReverseProxy, Router};
use zerohttp::{RequestCtx, Server};

use crate::support::*;
use crate::{deny, proxy_to, proxy_to_mirror};

async fn check(server: &ServerUnderTest, cases: &[(&str, &str)]) {
    for (target, expected) in cases {
        let answer = server.ask(format!("GET {target} HTTP/1.1\r\nHost: a\r\n\r\n")).await;
        let outcome = if answer.status == 200 { answer.body } else { answer.status.to_string() };
        assert_eq!(outcome, *expected, "{target}");
    }
}

fn guarded(proxy: ReverseProxy) -> Server {
    Server::new(Router::new().nest("/admin", deny).fallback(proxy))
}

#[test]
fn nothing_reaches_a_guarded_path_under_another_name() {
    let always = [
        ("/admin/../x", "/x"),
        ("/admin/%2e%2e/x?a=/../", "/x?a=/../"),
        ("/admin//../x%3By", "/x%3By"),
        ("//a//b%20/?%2F", "//a//b%20/?%2F"),
        ("/x/../admin", "403"),
        ("//%61dmin/x", "403"),
        ("/x/..;/admin", "400"),
        ("/x/..%2fadmin", "400"),
        ("/x/..\\admin", "400"),
        ("/admin%2Fx", "400"),
        ("/admin\\x", "400"),
        ("/admin%5cx", "400"),
        ("/admin;x/users", "400"),
        ("/;/admin/users", "400"),
        ("/admin%00/x", "400"),
        ("/shop/cart;jsessionid=1", "/shop/cart;jsessionid=1"),
        ("/;jsessionid=1", "/;jsessionid=1"),
    ];
    in_each_setup(async |setup| {
        let server = setup.serve(guarded(proxy_to_mirror().0));
        check(&server, &always).await;
        check(&server, &[("/a%2Fx", "400"), ("/a\\x", "400"), ("/a%5cx", "400")]).await;

        let server = setup.serve(guarded(proxy_to_mirror().0.pass_encoded_slashes(true)));
        check(&server, &always).await;
        check(&server, &[("/a/../b%2Fc", "/b%2Fc")]).await;
    });
    over_http1(async |setup| {
        check(&setup.serve(guarded(proxy_to_mirror().0)), &[("/admin#x", "400")]).await;
    });
}

#[test]
fn a_guard_holds_wherever_it_stands_among_the_routes() {
    in_each_setup(async |setup| {
        let proxy = proxy_to_mirror().0.pass_encoded_slashes(true);
        let tenant = |proxy| Router::new().nest("/admin", deny).fallback(proxy);
        let router = Router::new()
            .nest("/whole/{tenant}", tenant(proxy.clone()))
            .nest("/stripped/{tenant}", tenant(proxy.clone().strip_prefix(true)))
            .nest("/listed", Router::new().get("/{name}.css", proxy.clone()).fallback(deny))
            .nest("/shapes", Router::new().get("/{a}/{b}", deny).get("/{*rest}", proxy.clone()))
            .get("/report", deny)
            .post("/form", deny)
            .fallback(proxy);
        let cases = [
            ("/whole/t%2Fadmin/x", "400"),
            ("/whole/;/t/admin", "400"),
            ("/whole/t%2Fu/x", "/whole/t%2Fu/x"),
            ("/stripped/t%2Fu/admin%2Fx", "400"),
            ("/stripped/t%2Fu/x%2Fadmin", "/x%2Fadmin"),
            ("/listed/secret;.css", "400"),
            ("/listed/site.css", "/listed/site.css"),
            ("/shapes/a%2Fb", "400"),
            ("/report;x", "400"),
            ("/form", "405"),
            ("/form;x", "400"),
        ];
        check(&setup.serve(Server::new(router)), &cases).await;
    });
}

#[test]
fn a_guard_holds_before_an_upstream_that_ignores_case() {
    in_each_setup(async |setup| {
        let proxy = proxy_to_mirror().0;
        let router = Router::new()
            .nest("/admin", deny)
            .nest("/Ops", deny)
            .get("/users/{id}/keys", deny)
            .get("/scripts/{name}.aspx", deny)
            .get("/draft-{id}/text", deny)
            .get("/img/{name}.png", deny)
            .get("/img/{name}.PNG", proxy.clone())
            .nest("/api", deny)
            .nest("/API", proxy.clone())
            .nest("/own", Router::new().get("/new", deny).get("/{*name}", echo))
            .fallback(proxy);
        let cases = [
            ("/ADMIN/users", "400"),
            ("/aDmin;x/users", "400"),
            ("/ops", "400"),
            ("/Users/7/Keys", "400"),
            ("/scripts/a.ASPX", "400"),
            ("/Scripts/a.Aspx", "400"),
            ("/Draft-7/text", "400"),
            ("/Draft-7/title", "/Draft-7/title"),
            ("/scripts/.ASPX", "/scripts/.ASPX"),
            ("/img/a.PNG", "/img/a.PNG"),
            ("/Users/7/Name", "/Users/7/Name"),
            ("/Adman/Admin", "/Adman/Admin"),
            ("/API/page", "/API/page"),
            ("/own/New", "/own/New"),
        ];
        check(&setup.serve(Server::new(router)), &cases).await;
    });
}

#[test]
fn a_parameter_may_hold_a_slash_where_no_guard_is_in_question() {
    in_each_setup(async |setup| {
        let files = Files::embedded([("@scope/name", "package"), ("admin/a;b.txt", "text")]);
        let send = async move |ctx: &mut RequestCtx| {
            let name = ctx.request.param("name").unwrap().to_owned();
            let path = if name.starts_with('@') { name } else { format!("admin/{name}.txt") };
            files.send(ctx, &path).await
        };
        let id = async |ctx: &mut RequestCtx| {
            ctx.response.set_body(ctx.request.param("id").unwrap());
        };
        let proxy = proxy_to_mirror().0.pass_encoded_slashes(true);
        let router = Router::new()
            .nest("/admin", deny)
            .get("/projects/{id}", id)
            .get("/projects/{id}/issues", deny)
            .get("/projects/{id}/files/{*path}", id)
            .get("/npm/{name}", proxy.clone())
            .get("/npm/{name}/{version}", deny)
            .get("/npm/{name}/-/{file}", proxy.clone())
            .get("/npm/{scope}/{name}/-/{file}", proxy)
            .nest("/store", Router::new().get("/{name}", send.clone()))
            .nest("/top", Router::new().get("/{name}", send.clone()).fallback(deny))
            .get("/texts/{name}.txt", send)
            .get("/{*page}", deny);
        let cases = [
            ("/projects/group%2Fproject", "group/project"),
            ("/projects/group%2Fissues", "group/issues"),
            ("/projects/group%2Fproject/files/src%2Fa.rs", "group/project"),
            ("/npm/@scope%2fname", "/npm/@scope%2fname"),
            ("/store/@scope%2fname", "package"),
            // The fallback has all that is in a directory.
            ("/top/@scope%2fname", "400"),
            ("/npm/@scope%2fname/-/a.tgz", "/npm/@scope%2fname/-/a.tgz"),
            ("/texts/a;b.txt", "text"),
        ];
        check(&setup.serve(Server::new(router)), &cases).await;
    });
}

#[test]
fn a_prefix_is_stripped_or_added_only_if_asked() {
    in_each_setup(async |setup| {
        let (proxy, log) = proxy_to_mirror();
        let router = Router::new()
            .nest("/kept", proxy.clone())
            .nest("/{tenant}/api", proxy.clone().strip_prefix(true).pass_encoded_slashes(true))
            .nest("/moved", proxy.strip_prefix(true).add_prefix("/v2/"));
        let server = setup.serve(Server::new(router));
        let cases = [
            ("/kept/a", "/kept/a"),
            ("/moved?q", "/v2/?q"),
            ("/moved/../moved//a", "/v2/a"),
            ("/t/api", "/"),
            ("//a%20b//%61pi/a%2Fb//c%3B", "/a%2Fb//c%3B"),
        ];
        check(&server, &cases).await;
        assert_eq!(log.last().field("x-forwarded-prefix"), Some("/a%20b/%61pi"));
        assert_eq!(log.requests()[0].field("x-forwarded-prefix"), None);
    });
}

#[test]
fn the_host_is_replaced_kept_or_set() {
    in_each_setup(async |setup| {
        let proxy = proxy_to(answering(|seen| ok(seen.field("host").unwrap())).0);
        let router = Router::new()
            .get("/replaced", proxy.clone())
            .get("/kept", proxy.clone().keep_host(true))
            .get("/set", proxy.host("b:1"));
        let cases = [("/replaced", "up.test"), ("/kept", "a"), ("/set", "b:1")];
        check(&setup.serve(Server::new(router)), &cases).await;
    });
}

#[test]
fn connect_is_refused_and_options_for_the_server_passes() {
    over_http1(async |setup| {
        let server = setup.serve(Server::new(proxy_to_mirror().0.add_prefix("/base")));
        assert_eq!(server.ask("CONNECT a:1 HTTP/1.1\r\nHost: a:1\r\n\r\n").await.status, 501);
        assert_eq!(server.ask("OPTIONS * HTTP/1.0\r\n\r\n").await.body, "*");
    });
}

#[test]
fn a_head_that_an_upstream_would_read_otherwise_is_refused() {
    over_http1(async |setup| {
        let server = setup.serve(Server::new(proxy_to_mirror().0));
        for (fields, status) in [
            ("Host: a_b.test.:80", 200),
            ("Host: [::1]:80", 200),
            ("Host: a,for=192.0.2.6;x=", 400),
            ("Host: a;proto=https", 400),
            ("Host: %61dmin.test", 400),
            ("Host: a\r\nConnection: keep-alive, Content-Encoding", 400),
            ("Host: a\r\nConnection: content-type", 400),
        ] {
            let answer = server.ask(format!("GET / HTTP/1.1\r\n{fields}\r\n\r\n")).await;
            assert_eq!(answer.status, status, "{fields}");
        }
    });
}

#[test]
fn offers_to_upgrade_stay_one_field() {
    over_http1(async |setup| {
        let (proxy, log) = proxy_to_mirror();
        let fields = "Host: a\r\nConnection: upgrade, te\r\nTE: trailers\r\nUpgrade: a, h2c,b/1";
        setup.serve(Server::new(proxy)).ask(format!("GET / HTTP/1.1\r\n{fields}\r\n\r\n")).await;
        assert_eq!(log.last().field("upgrade"), Some("a, b/1"));
        assert_eq!(log.last().field("connection"), Some("upgrade, TE"));
    });
}

#[test]
fn middleware_that_clears_the_values_leaves_the_guard_on() {
    in_each_setup(async |setup| {
        let (proxy, log) = proxy_to_mirror();
        let proxy = zerohttp::Handler::around(proxy, async |ctx, next| {
            ctx.values.clear();
            next.run(ctx).await
        });
        let gateway = setup.serve_handler(Router::new().nest("/admin", deny).fallback(proxy));
        for target in ["/ADMIN/users", "/admin;x/users"] {
            assert_eq!(gateway.status(target).await, 400, "{target}");
        }
        assert_eq!(log.connections(), 0);
        assert_eq!(gateway.status("/SHOP;x/users").await, 200);
    });
}
