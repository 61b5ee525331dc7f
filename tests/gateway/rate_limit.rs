//! The rate limit.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tokio::time::sleep;
use zerohttp::handlers::RateLimit;
use zerohttp::{Handler, RequestCtx, Server};

use crate::support::*;

async fn nothing(_: &mut RequestCtx) {}

/// The query gives each request its address.
fn serve(setup: Setup, limit: impl Handler + Send + Sync) -> ServerUnderTest {
    setup.serve(Server::new(limit.around(async |ctx, next| {
        let ip: IpAddr = ctx.request.query("ip").unwrap_or("192.0.2.1").parse()?;
        ctx.set_remote_addr(SocketAddr::new(ip, ctx.id() as u16));
        next.run(ctx).await
    })))
}

/// `ok`, or the seconds of `Retry-After`, for each target.
async fn outcomes(server: &ServerUnderTest, targets: &[&str]) -> String {
    let mut outcomes = Vec::new();
    for target in targets {
        let response = server.get(target).await;
        assert_eq!(response.status() == 429, response.header("retry-after").is_some());
        outcomes.push(response.header("retry-after").unwrap_or("ok").to_owned());
    }
    outcomes.join(" ")
}

#[test]
fn the_allowance_refills_evenly_up_to_the_burst() {
    in_each_setup(async |setup| {
        let server = serve(setup, RateLimit::new(nothing, 6, secs(60)).burst(2));
        assert_eq!(outcomes(&server, &["/"; 4]).await, "ok ok 10 10");
        sleep(Duration::from_millis(9500)).await;
        assert_eq!(outcomes(&server, &["/"]).await, "1");
        sleep(Duration::from_millis(500)).await;
        assert_eq!(outcomes(&server, &["/"; 2]).await, "ok 10");
        sleep(secs(999)).await;
        assert_eq!(outcomes(&server, &["/"; 3]).await, "ok ok 10");

        let server = serve(setup, RateLimit::new(nothing, 1, Duration::MAX).burst(2));
        assert!(outcomes(&server, &["/"; 3]).await.starts_with("ok ok 4"));
    });
}

#[test]
fn each_key_has_its_own() {
    in_each_setup(async |setup| {
        let limit = || RateLimit::new(nothing, 1, secs(5));
        let targets = [
            "/",
            "/?ip=192.0.2.2",
            "/?ip=::ffff:192.0.2.2",
            "/?ip=2001:db8::1",
            "/?ip=2001:db8::2",
        ];
        assert_eq!(outcomes(&serve(setup, limit()), &targets).await, "ok ok 5 ok 5");
        assert_eq!(outcomes(&serve(setup, limit().by_value(|_| ())), &targets).await, "ok 5 5 5 5");

        let server = serve(setup, limit().by(|ctx| ctx.request.query("key")));
        let targets = ["/?key=a", "/?key=b", "/?key=a&ip=192.0.2.2", "/", "/", "/?ip=192.0.2.2"];
        assert_eq!(outcomes(&server, &targets).await, "ok ok 5 ok 5 ok");
    });
}

#[test]
fn a_flood_of_keys_frees_nobody_and_locks_nobody_out() {
    over_http1(async |setup| {
        let limit =
            RateLimit::new(nothing, 2, secs(60)).max_keys(16).by(|ctx| ctx.request.query("key"));
        let server = serve(setup, limit);
        assert_eq!(outcomes(&server, &["/?key=greedy"; 3]).await, "ok ok 30");
        for key in 0..300 {
            assert_eq!(server.status(&format!("/?key={key}")).await, 200);
        }
        assert_eq!(outcomes(&server, &["/?key=greedy"]).await, "30");
    });
}

#[test]
fn no_key_is_forgotten_while_there_is_room() {
    over_http1(async |setup| {
        let limit = RateLimit::new(nothing, 1, secs(3600)).max_keys(1024);
        let server = serve(setup, limit.by(|ctx| ctx.request.query("key")));
        let mut visitor = server.connect();
        for status in [200, 429] {
            for key in 0..1024 {
                visitor.send(get(&format!("/?key={key}"))).await;
                assert_eq!(visitor.answer().await.status, status, "{key}");
            }
        }
    });
}
