//! Upstreams that log a connection in, by NTLM or Negotiate.

use futures_util::future::join_all;
use tokio::time::sleep;
use zerohttp::client::{BalancedClient, ClientBuilder, HostClient};
use zerohttp::handlers::ReverseProxy;
use zerohttp::{Client, RequestCtx, Server};

use crate::support::*;

fn upstream(name: &'static str) -> ClientBuilder {
    in_memory(move |peer| serve_logins(name, peer)).0
}

fn gateway_to(setup: Setup, backend: &HostClient) -> ServerUnderTest {
    setup.serve(Server::new(ReverseProxy::over(backend.clone())))
}

/// One connection to a gateway. Its logins are raw fields, so that it stays on its protocol.
struct Visitor(RawClient, &'static str);

impl Visitor {
    fn of(gateway: &ServerUnderTest) -> Self {
        Self(gateway.connect(), "")
    }

    async fn ask(&mut self, authorization: Option<&str>) -> Answer {
        let field = authorization.map(|it| format!("Authorization: {it}\r\n")).unwrap_or_default();
        self.0.send(format!("GET / HTTP/1.1\r\nHost: a\r\n{}{field}\r\n", self.1)).await;
        self.0.answer().await
    }

    async fn begin_login(&mut self, user: &str) -> String {
        proof(user, self.ask(Some("NTLM hello")).await.field("www-authenticate").unwrap())
    }

    async fn log_in(&mut self, user: &str) {
        let proof = self.begin_login(user).await;
        assert_eq!(self.ask(Some(&proof)).await.body, format!("{user}'s page"));
    }
}

async fn assert_strangers_are_refused(gateway: &ServerUnderTest) {
    let statuses = join_all((0..100).map(|_| gateway.status("/"))).await;
    assert_eq!(statuses, [401; 100]);
}

#[test]
fn a_login_stays_with_its_visitor_while_others_come_between() {
    in_each_setup(async |setup| {
        let backends = ["a", "b", "c"]
            .map(|name| upstream(name).max_connections_per_origin(4).build_host(name).unwrap());
        let proxy = ReverseProxy::over(BalancedClient::new(backends).round_robin());
        let gateway = setup.serve(Server::new(proxy));
        let (mut ann, mut bob) = (Visitor::of(&gateway), Visitor::of(&gateway));

        let proof = ann.begin_login("ann").await;
        assert_strangers_are_refused(&gateway).await;
        bob.log_in("bob").await;
        assert_eq!(ann.ask(Some(&proof)).await.body, "ann's page");
        for _ in 0..3 {
            assert_strangers_are_refused(&gateway).await;
            assert_eq!(ann.ask(None).await.body, "ann's page");
            assert_eq!(bob.ask(None).await.body, "bob's page");
        }
    });
}

#[test]
fn a_streamed_upload_takes_the_logged_in_connection_and_gives_it_back() {
    in_each_setup(async |setup| {
        let gateway = gateway_to(setup, &upstream("a").build_host("a").unwrap());
        let mut ann = Visitor::of(&gateway);
        ann.log_in("ann").await;
        let head = "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 30000\r\n\r\n";
        ann.0.send(head.to_owned() + &"x".repeat(30_000)).await;
        assert_eq!(ann.0.answer().await.body, "ann's page");
        assert_strangers_are_refused(&gateway).await;
        assert_eq!(ann.ask(None).await.body, "ann's page");
    });
}

/// Chrome sends its body with each leg, and IIS answers before it has read that.
#[test]
fn a_challenge_that_comes_during_an_upload_keeps_both_connections() {
    in_each_setup(async |setup| {
        for page in ["", "who are you?"] {
            let (client, log) = piped(1024, move |mut peer| async move {
                peer.head().await?;
                peer.send(reply(401, "WWW-Authenticate: NTLM abc\r\n", page)).await?;
                sleep(secs(1)).await;
                peer.take(400_000).await?;
                peer.serve(|seen| ok(&seen.body.len().to_string())).await
            });
            let gateway = gateway_to(setup, &client.build_host("a").unwrap());
            let mut ann = gateway.connect();
            for (leg, expected) in [("hello", (401, page)), ("proof", (200, "400000"))] {
                let fields = format!("Authorization: NTLM {leg}\r\nContent-Length: 400000");
                ann.send(format!("PUT / HTTP/1.1\r\nHost: a\r\n{fields}\r\n\r\n")).await;
                ann.send("x".repeat(400_000)).await;
                assert_eq!(ann.answer().await.brief(), expected);
            }
            assert_eq!(log.connections(), 1);
        }
    });
}

#[test]
fn two_servers_with_one_proxy_keep_their_visitors_apart() {
    in_each_setup(async |setup| {
        let backend = upstream("a").build_host("a").unwrap();
        let (first, second) = (gateway_to(setup, &backend), gateway_to(setup, &backend));
        let mut ann = Visitor::of(&first);
        ann.log_in("ann").await;
        assert_eq!(second.status("/").await, 401);
    });
}

#[test]
fn the_upstreams_connection_closes_with_the_visitors() {
    in_each_setup(async |setup| {
        let backend = upstream("a").idle_timeout(secs(3600)).build_host("a").unwrap();
        let gateway = gateway_to(setup, &backend);
        let mut ann = Visitor::of(&gateway);
        ann.log_in("ann").await;
        assert_eq!((backend.stats().connections_idle, backend.stats().pending()), (1, 0));
        drop(ann);
        sleep(secs(2)).await;
        assert_eq!(backend.stats().connections_open, 0);
    });
}

#[test]
fn logins_neither_exhaust_a_small_pool_nor_starve_in_it() {
    in_each_setup(async |setup| {
        let backend = upstream("a").max_connections_per_origin(4).build_host("a").unwrap();
        let gateway = gateway_to(setup, &backend);
        let start = tokio::time::Instant::now();
        let _visitors = join_all((0..20).map(async |n| {
            let mut visitor = Visitor::of(&gateway);
            visitor.log_in(&format!("user{n}")).await;
            visitor
        }))
        .await;
        assert_strangers_are_refused(&gateway).await;
        assert!(start.elapsed() < secs(1) && backend.stats().connections_open <= 4);

        // Handshakes that are never finished hold the others up only briefly.
        let mut idlers = Vec::from_iter((0..4).map(|_| Visitor::of(&gateway)));
        join_all(idlers.iter_mut().map(|it| it.begin_login("nobody"))).await;
        assert_strangers_are_refused(&gateway).await;
        assert!(start.elapsed() < secs(5));
    });
}

#[test]
fn on_a_front_proxys_connection_a_login_serves_one_request() {
    in_each_setup(async |setup| {
        for field in ["X-Forwarded-For: 192.0.2.1\r\n", "Forwarded: for=a\r\n", "Via: 1.1 a\r\n"] {
            let gateway = gateway_to(setup, &upstream("a").build_host("a").unwrap());
            let mut front = Visitor(gateway.connect(), field);
            let proof = front.begin_login("ann").await;
            assert_eq!(front.ask(None).await.status, 401);
            assert_eq!(front.ask(Some(&proof)).await.body, "ann's page");
            assert_eq!(front.ask(None).await.status, 401, "{field}");
        }
    });
}

#[test]
fn a_login_that_a_hook_adds_serves_nobody_else() {
    in_each_setup(async |setup| {
        let proxy = crate::proxy_to(upstream("a")).on_request(async |ctx, request| {
            if let Some(user) = ctx.request.query("user") {
                request.set_header("Authorization", format!("Negotiate {user}"));
            }
            Ok(zerohttp::handlers::proxy::Verdict::Pass)
        });
        let gateway = setup.serve(Server::new(proxy));
        assert_eq!(gateway.text("/?user=ann").await, "ann's page");
        assert_strangers_are_refused(&gateway).await;
    });
}

/// The upstream takes a login on either protocol.
#[test]
fn a_login_never_goes_over_a_shared_http2_connection() {
    crate::in_each_pairing(async |front, back| {
        let users = std::cell::RefCell::new(std::collections::HashSet::new());
        let upstream = back.serve_handler(async move |ctx: &mut RequestCtx| {
            if ctx.request.header("authorization").is_some() {
                users.borrow_mut().insert(ctx.connection().id());
            }
            if !users.borrow().contains(&ctx.connection().id()) {
                ctx.response.set_status(zerohttp::StatusCode::UNAUTHORIZED);
            }
            let version = ctx.request.version();
            write!(ctx.response, "{version:?}");
        });
        let gateway = gateway_to(front, &upstream.client().build_host("a").unwrap());
        let mut ann = Visitor::of(&gateway);
        assert_eq!(ann.ask(None).await.status, 401);
        assert_eq!(ann.ask(Some("Negotiate ann")).await.status, 200);
        assert_strangers_are_refused(&gateway).await;
        assert_eq!(ann.ask(None).await.status, 200);

        // gRPC has no other protocol.
        let client: Client = upstream.client().build();
        let call = client.post("http://a/").header("Content-Type", "application/grpc");
        let version = text(call.header("Authorization", "Negotiate ann").await);
        assert_eq!(version == "HTTP/2.0", back.is_http2);
        assert_eq!(client.get("http://a/").await.unwrap().status(), 401);
        sleep(secs(2)).await;
        assert_eq!(client.stats().connections_open, 1);
    });
}
