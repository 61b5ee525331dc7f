//! Who the client is: what is believed, and what the upstream is told.

use std::net::{IpAddr, SocketAddr};

use zerohttp::handlers::TrustedProxies;
use zerohttp::testing::TestServer;
use zerohttp::{Handler, Method, RequestCtx, Server};

use crate::proxy_to_mirror;
use crate::support::*;

const TRUSTED: [&str; 2] = ["10.0.0.0/8", "fd00::/8"];

async fn ask(handler: impl Handler, peer: &str, fields: &str) -> String {
    let server =
        TestServer::new(handler).remote_addr(SocketAddr::new(peer.parse::<IpAddr>().unwrap(), 9));
    let mut request = request(Method::GET, "http://site.test/");
    request.headers_mut().extend(fields.split('|').filter_map(|field| field.split_once(": ")));
    text(server.send(&mut request).await)
}

async fn who(ctx: &mut RequestCtx) {
    let (addr, scheme) = (ctx.remote_addr(), ctx.scheme());
    write!(ctx.response, "{scheme} {addr}");
}

#[tokio::test]
async fn only_what_trusted_proxies_wrote_is_believed() {
    for (peer, fields, expected) in [
        ("192.0.2.1", "X-Forwarded-For: 10.0.0.7|X-Forwarded-Proto: https", "http 192.0.2.1:9"),
        ("10.0.0.1", "", "http 10.0.0.1:9"),
        ("10.0.0.1", "X-Forwarded-Proto: HTTPS", "https 10.0.0.1:9"),
        (
            "10.0.0.1",
            "X-Forwarded-For: 192.0.2.6, 192.0.2.1|X-Forwarded-Proto: http, https",
            "https 192.0.2.1:0",
        ),
        (
            "10.0.0.1",
            "X-Forwarded-For: 192.0.2.1:80|x-forwarded-for: 10.0.0.2|X-Forwarded-Proto: https,http",
            "https 192.0.2.1:80",
        ),
        ("fd00::1", "X-Forwarded-For: junk,2001:db8::1,[fd00::2]:1", "http [2001:db8::1]:0"),
        ("10.0.0.1", "X-Forwarded-For: ::ffff:192.0.2.1", "http 192.0.2.1:0"),
        ("10.0.0.1", "X-Forwarded-For: 10.0.0.3, 10.0.0.2", "http 10.0.0.3:0"),
        ("10.0.0.1", "X-Forwarded-For: 192.0.2.6, unknown, 10.0.0.2", "http 10.0.0.2:0"),
        ("10.0.0.1", "X-Forwarded-For: 192.0.2.6, 0.0.0.0", "http 0.0.0.0:0"),
        ("10.0.0.1", "X-Forwarded-For: 192.0.2.6, unknown", "http 10.0.0.1:9"),
        ("10.0.0.1", "Forwarded: for=192.0.2.6;proto=https", "http 10.0.0.1:9"),
    ] {
        assert_eq!(
            ask(TrustedProxies::new(who, TRUSTED).unwrap(), peer, fields).await,
            expected,
            "{fields}"
        );
    }
    assert!(TrustedProxies::new(who, ["10.0.0.0/33"]).err().unwrap().to_string().contains("/33"));
}

#[tokio::test]
async fn forwarded_is_read_in_place_of_the_others_if_asked() {
    for (fields, expected) in [
        (
            "Forwarded: For=\"[2001:db8::1]:4711\";PROTO=https, for=10.0.0.2;proto=http",
            "https [2001:db8::1]:4711",
        ),
        ("Forwarded: for=192.0.2.6;x=\", for=\"192.0.2.1:_port\"", "http 192.0.2.1:0"),
        (r#"Forwarded: host="x;for=198.51.100.9;";for=203.0.113.7"#, "http 203.0.113.7:0"),
        (r#"Forwarded: for=203.0.113.7;host="x,for=198.51.100.9;""#, "http 203.0.113.7:0"),
        (r#"Forwarded: x="\";proto=https;\\";for=203.0.113.7"#, "http 203.0.113.7:0"),
        (r#"Forwarded: for=192.0.2.6;x="\, for=203.0.113.7;host="a""#, "http 203.0.113.7:0"),
        ("Forwarded: host=x;for=198.51.100.9;for=203.0.113.7", "http 10.0.0.1:9"),
        ("Forwarded: for=192.0.2.6, for=_hidden;proto=https", "https 10.0.0.1:9"),
        ("X-Forwarded-For: 192.0.2.6|X-Forwarded-Proto: https", "http 10.0.0.1:9"),
    ] {
        let handler = TrustedProxies::new(who, TRUSTED).unwrap().use_forwarded_header(true);
        assert_eq!(ask(handler, "10.0.0.1", fields).await, expected, "{fields}");
    }
}

#[tokio::test]
async fn the_upstream_is_told_only_what_is_known() {
    let fields = "X-Forwarded-For: 192.0.2.6, 2001:db8::1, 10.0.0.2|X-Forwarded-Proto: https|\
        X-Forwarded-Host: outer.test|X-Forwarded-Port: 443|Forwarded: for=forged|X-Real-IP: forged|\
        X_Forwarded_For: forged|X-Forwarded_Port: forged";
    let untrusted = "Forwarded: for=192.0.2.1;host=\"site.test\";proto=http|X-Forwarded-For: 192.0.2.1|\
        X-Forwarded-Host: site.test|X-Forwarded-Proto: http";
    let trusted = "X-Forwarded-Port: 443|\
        Forwarded: for=\"[2001:db8::1]\";host=\"outer.test\";proto=https, for=10.0.0.2, for=10.0.0.1|\
        X-Forwarded-For: 2001:db8::1, 10.0.0.2, 10.0.0.1|X-Forwarded-Host: outer.test|X-Forwarded-Proto: https";
    let in_part = trusted.replace("X-Forwarded-Port: 443|", "").replace("outer", "site");
    for (peer, all, expected) in
        [("192.0.2.1", true, untrusted), ("10.0.0.1", true, trusted), ("10.0.0.1", false, &in_part)]
    {
        let (proxy, log) = proxy_to_mirror();
        let handler = TrustedProxies::new(proxy, TRUSTED).unwrap();
        ask(handler.trust_all_headers(all), peer, fields).await;
        let head = log.last().head;
        let told = head.lines().filter(|line| line.starts_with(['X', 'F']));
        assert_eq!(Vec::from_iter(told).join("|"), expected);
    }
}

#[test]
fn a_peer_without_an_address_is_trusted_only_on_a_unix_socket() {
    in_each_setup(async |setup| {
        let is_socket = setup.driver != Driver::Task;
        let server = setup.serve(Server::new(TrustedProxies::new(who, TRUSTED).unwrap()));
        let response = server.call("/", &[("X-Forwarded-For", "192.0.2.6")]).await;
        let expected = if is_socket { "http 192.0.2.6:0" } else { "http 0.0.0.0:0" };
        assert_eq!(brief(&response).1, expected);

        // Nor is a client that a proxy on such a socket has named.
        let handler = TrustedProxies::new(who, TRUSTED).unwrap();
        let server = setup.serve(Server::new(handler).proxy_protocol(TRUSTED).unwrap());
        let head = post("/", "X-Forwarded-For: 192.0.2.6");
        let answer = server.exchange(format!("PROXY TCP4 0.0.0.0 10.0.0.1 0 80\r\n{head}")).await;
        assert_eq!(answer.starts_with("HTTP/1.1 400"), !is_socket, "{answer}");
        assert_eq!(answer.ends_with("http 0.0.0.0:0"), is_socket, "{answer}");
    });
}
