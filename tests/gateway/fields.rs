//! Each handler, and the upstream, reads the fields that the guards read or wrote.

use zerohttp::handlers::TrustedProxies;
use zerohttp::testing::TestServer;
use zerohttp::{Handler, Method, RequestCtx, Server};

use crate::proxy_to_mirror;
use crate::support::*;

#[test]
fn a_whole_url_as_the_target_names_the_host_for_all() {
    async fn hosts(ctx: &mut RequestCtx) {
        let request = &mut ctx.request;
        if request.path() == "/moved" {
            request.set_header("Host", "other.test");
        }
        write!(ctx.response, "{} {}", request.host().unwrap(), request.header("host").unwrap());
    }
    over_http1(async |setup| {
        let server = setup.serve(Server::new(hosts));
        for (head, expected) in [
            ("GET http://Public.test/ HTTP/1.1\r\nHost: admin.test", "public.test public.test"),
            ("GET http://public.test:81 HTTP/1.0", "public.test:81 public.test:81"),
            ("GET http://public.test/moved HTTP/1.1\r\nHost: a", "other.test other.test"),
            ("GET / HTTP/1.1\r\nHost:", " "),
        ] {
            assert_eq!(server.ask(format!("{head}\r\n\r\n")).await.body, expected);
        }
    });
}

#[test]
fn a_field_with_one_value_may_be_repeated_but_not_contradicted() {
    in_each_setup(async |setup| {
        let (proxy, log) = proxy_to_mirror();
        let server = setup.serve(Server::new(proxy));
        let twice = async |name: &str, first: &str, second: &str| {
            let fields = format!("{name}: {first}\r\n{}: {second}", name.to_lowercase());
            server.ask(post("/", &format!("{fields}\r\nContent-Length: 2")) + "{}").await
        };
        for name in ["Content-Type", "Authorization", "Content-Range"] {
            let answer = twice(name, "a/b", "a/c").await;
            assert!(answer.status == 400 && answer.body.contains(name), "{answer:?}");
            assert_eq!(twice(name, "a/b", "a/b").await.status, 200);
            assert_eq!(log.last().field(name), Some("a/b"));
        }
        for name in ["Accept", "Cache-Control", "User-Agent"] {
            assert_eq!(twice(name, "a", "b").await.status, 200);
        }
    });
}

#[test]
fn the_raw_head_keeps_the_lines_that_were_overruled() {
    async fn raw(ctx: &mut RequestCtx) {
        ctx.response.set_body(ctx.request.raw_head().unwrap());
    }
    over_http1(async |setup| {
        let head = post("http://b.test/", "Content-Type:a/b\r\nContent-Type: a/b");
        assert_eq!(setup.serve(Server::new(raw)).ask(&head).await.body, head);

        let (proxy, log) = proxy_to_mirror();
        setup.serve(Server::new(proxy.keep_host(true))).ask(&head).await;
        let seen = log.last();
        assert_eq!([seen.field("host"), seen.field("content-type")], [Some("b.test"), Some("a/b")]);
    });
}

#[test]
fn a_length_may_be_repeated() {
    over_http1(async |setup| {
        let (proxy, log) = proxy_to_mirror();
        let server = setup.serve(Server::new(proxy));
        for (second, status) in [("2", 200), ("1", 400), ("02", 400)] {
            let head = post("/", &format!("Content-Length: 2\r\ncontent-length: {second}"));
            assert_eq!(server.ask(head + "{}").await.status, status);
        }
        assert_eq!((log.last().field("content-length"), &*log.last().body), (Some("2"), "{}"));
    });
}

#[test]
fn connection_drops_only_the_visitors_own_fields() {
    over_http1(async |setup| {
        let (proxy, log) = proxy_to_mirror();
        let server = setup.serve(Server::new(proxy.around(async |ctx, next| {
            ctx.request.set_header("X-Tenant", "north").set_header("Upgrade", "chat");
            ctx.request.headers_mut().append("X-Group", "staff").set_display("X-Level", 1);
            next.run(ctx).await
        })));
        let fields = "Connection: x-tenant, X-Group, upgrade\r\nConnection: X-Own,X-Level\r\n\
            X-Tenant: south\r\nX-Group: admins\r\nX-Own: 1\r\nUpgrade: other";
        server.ask(post("/", fields)).await;
        let seen = log.last();
        assert_eq!(
            ["x-tenant", "x-group", "x-level", "x-own", "upgrade"].map(|name| seen.field(name)),
            [Some("north"), Some("staff"), Some("1"), None, Some("chat")]
        );
    });
}

#[test]
fn what_middleware_says_of_the_client_is_passed_on_under_any_name() {
    in_each_setup(async |setup| {
        let (proxy, log) = proxy_to_mirror();
        let server = setup.serve(Server::new(proxy.around(async |ctx, next| {
            let fields = ctx.request.headers_mut();
            fields.set("X-Real-IP", "own").append("X-Forwarded-User", "own");
            fields.set("X-Key", "own").set("X_Key", "own").remove("x.key");
            next.run(ctx).await
        })));
        let names = ["X-Real-IP", "X-Forwarded-User", "X-Key", "X_Key"];
        server.call("/", &names.map(|name| (name, "forged"))).await;
        let seen = log.last();
        assert_eq!(names.map(|name| seen.field(name)), [Some("own"); 4]);
    });
}

#[tokio::test]
async fn only_a_trusted_proxy_says_who_asked_for_what() {
    let kin =
        ["X-Original-URL", "X-Rewrite-URL", "Client-IP", "True-Client-IP", "CF-Connecting-IP"];
    let never = ["Proxy", "X_Original_URL", "X.Real.IP", "Content_Length", "Transfer_Encoding"];
    let always = ["X-Original-Filename", "Client-Id", "Proxy-Hint", "my_key"];
    for (peer, trusts_all, passes) in
        [("192.0.2.1:9", true, false), ("10.0.0.1:9", false, false), ("10.0.0.1:9", true, true)]
    {
        let (proxy, log) = proxy_to_mirror();
        let handler = TrustedProxies::new(proxy, ["10.0.0.0/8"]).unwrap();
        let server = TestServer::new(handler.trust_all_headers(trusts_all))
            .remote_addr(peer.parse::<std::net::SocketAddr>().unwrap());
        let mut request = request(Method::GET, "http://site.test/");
        request.headers_mut().extend(kin.iter().chain(&never).chain(&always).map(|it| (it, "1")));
        server.send(&mut request).await.unwrap();
        let has = |name| log.last().field(name).is_some();
        assert_eq!((kin.map(has), never.map(has)), ([passes; 5], [false; 5]), "{peer}");
        assert_eq!(always.map(has), [true; 4]);
    }
}

#[cfg(feature = "tower")]
#[tokio::test]
async fn a_handler_inside_tower_believes_no_visitor_and_keeps_what_layers_set() {
    use http_body_util::{BodyExt, Empty};
    use tower_service::Service;
    use zerohttp::handlers::tower::HandlerService;

    async fn who(ctx: &mut RequestCtx) {
        let (addr, scheme) = (ctx.remote_addr(), ctx.scheme());
        write!(ctx.response, "{scheme} {addr} {:?}", ctx.request.header("x-tenant"));
    }
    let handler = TrustedProxies::new(who, ["10.0.0.0/8"]).unwrap();
    let request = http::Request::get("/")
        .header("x-forwarded-for", "127.0.0.1")
        .header("x-forwarded-proto", "https")
        .header("connection", "x-tenant")
        .header("x-tenant", "north")
        .body(Empty::<bytes::Bytes>::new());
    let response = HandlerService::new(Server::new(handler)).unwrap().call(request.unwrap()).await;
    let body = response.unwrap().into_body().collect().await.unwrap().to_bytes();
    assert_eq!(body, "http 0.0.0.0:0 Some(\"north\")");
}
