//! Routing by host.

use zerohttp::handlers::Hosts;
use zerohttp::{Handler, RequestCtx, Server};

use crate::support::*;

fn says(name: &'static str) -> impl Handler + Send + Sync {
    async move |ctx: &mut RequestCtx| _ = ctx.response.set_body(name)
}

#[test]
fn the_longest_match_wins() {
    in_each_setup(async |setup| {
        let patterns = ["a.test", "*.a.test", "*.B.a.test.", "b.a.test", "[::1]"];
        let hosts = || patterns.iter().fold(Hosts::new(), |hosts, it| hosts.host(it, says(it)));
        let server = setup.serve(Server::new(hosts().fallback(says("none"))));
        for (host, expected) in [
            ("A.Test.:8080", "a.test"),
            ("x.y.a.test", "*.a.test"),
            ("b.a.test", "b.a.test"),
            ("x.b.a.test:1", "*.B.a.test."),
            ("[::1]", "[::1]"),
            ("[::1]:80", "[::1]"),
            ("xa.test", "none"),
            ("a.test.evil.test", "none"),
        ] {
            assert_eq!(brief(&server.call("/", &[("Host", host)]).await).1, expected);
        }
        let long = format!("{}a.test", "x.".repeat(9000));
        for host in [".a.test", "a.test..", "b.a.test,x.a.test", "%62.a.test", &long] {
            assert_eq!(server.call("/", &[("Host", host)]).await.status(), 400, "{host}");
        }
        assert_eq!(setup.serve(Server::new(hosts())).status("/").await, 404);
    });
}

#[test]
fn a_bad_pattern_is_named() {
    for pattern in
        ["", "*", "a.test:80", "a.*.test", ".a.test", "http://a.test", "bücher.test", "A.test"]
    {
        let error = Hosts::new().host("a.test", says("")).try_host(pattern, says("")).unwrap_err();
        assert!(error.to_string().contains(&format!("`{pattern}`")));
    }
}
