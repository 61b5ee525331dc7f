//! `Location` and cookies on their way back.

use zerohttp::Server;
use zerohttp::handlers::{ReverseProxy, Router};

use crate::proxy_to;
use crate::support::*;

/// Each case has what the upstream puts in the field `name`, and what the visitor gets.
fn check(name: &'static str, configure: fn(ReverseProxy) -> ReverseProxy, cases: &[(&str, &str)]) {
    in_each_setup(async |setup| {
        let upstream = move |seen: &SeenMessage| {
            reply(302, &format!("{name}: {}\r\n", seen.field("x-say").unwrap()), "")
        };
        let proxy = configure(proxy_to(answering(upstream).0));
        let gateway = setup.serve(Server::new(Router::new().nest("/app", proxy)));
        for (said, expected) in cases {
            let response = gateway.call("/app/x", &[("Host", "site.test"), ("X-Say", said)]).await;
            assert_eq!(response.header(name), Some(*expected), "{said}");
        }
    });
}

#[test]
fn a_location_in_the_upstream_leads_through_the_proxy() {
    let cases = [
        ("http://up.test/a?b#c", "http://site.test/a?b#c"),
        ("HTTP://UP.test:80", "http://site.test/"),
        ("//up.test/a", "http://site.test/a"),
        ("http://up.test:81/a", "http://up.test:81/a"),
        ("http://up.test.evil.test/", "http://up.test.evil.test/"),
        ("https://site.test/a", "https://site.test/a"),
        ("/a/../b", "/a/../b"),
        ("a/b", "a/b"),
        ("mailto:ann@up.test", "mailto:ann@up.test"),
    ];
    check("Location", |it| it, &cases);
    check("Location", |it| it.host("inner"), &[("http://inner/a", "http://site.test/a")]);
    check("Location", |it| it.keep_location(true), &[("http://up.test/a", "http://up.test/a")]);
}

#[test]
fn a_location_follows_the_prefixes() {
    let cases = [
        ("/v2/a?b", "/app/a?b"),
        ("/v2?b", "/app?b"),
        ("http://up.test/v2/", "http://site.test/app/"),
        ("https://site.test/v2/a", "https://site.test/app/a"),
        ("/v22/a", "/v22/a"),
    ];
    check("Location", |it| it.strip_prefix(true).add_prefix("/v2"), &cases);
    let cases = [
        ("/app/a", "/app/a"),
        ("http://site.test/app", "http://site.test/app"),
        ("/apple", "/app/apple"),
        ("http://up.test/app/a", "http://site.test/app/app/a"),
    ];
    check("Location", |it| it.strip_prefix(true), &cases);
    let cases = [("/v2", "/"), ("/v2//evil.test", "http://site.test//evil.test")];
    check("Location", |it| it.add_prefix("/v2"), &cases);
    let cases = [("http://old/a", "https://new/b/a"), ("http://up.test/", "http://site.test/")];
    check("Location", |it| it.rewrite_location("http://old/", "https://new/b/"), &cases);
}

#[test]
fn cookies_change_only_where_a_rule_fits() {
    let configure = |it: ReverseProxy| {
        it.rewrite_cookie_domain("up.test", "site.test")
            .rewrite_cookie_domain("localhost", "")
            .rewrite_cookie_path("/v2/", "/")
            .rewrite_cookie_path("/", "/app")
    };
    let cases = [
        (
            "a=1; domain=.UP.test;Path=/v2/x; Secure; Odd=\"1\"",
            "a=1; domain=site.test;Path=/x; Secure; Odd=\"1\"",
        ),
        ("Path=/v2; Path=/v2", "Path=/v2; Path=/"),
        ("a=1; Domain=localhost; Path=/", "a=1; Path=/app"),
        ("a=1; Domain=a.up.test; Path=/v22", "a=1; Domain=a.up.test; Path=/app/v22"),
    ];
    check("Set-Cookie", configure, &cases);
}
