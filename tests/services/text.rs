//! How a peer's bytes become text, and what becomes of text in a URL or a log.

use std::collections::BTreeMap;

use zerohttp::client::ErrorKind;
use zerohttp::multipart::{Limits, Multipart, Parser, Writer};
use zerohttp::text::PercentEncoded;
use zerohttp::{
    Args, ByteRange, Cookie, MessageReader, Method, Request, RequestCtx, Response, Server,
    StatusCode, Uri,
};

use crate::support::*;

#[tokio::test]
async fn every_getter_replaces_what_is_not_utf8_and_keeps_the_bytes() {
    const TEXT: &str = "caf\u{fffd}";
    const BYTES: &[u8] = b"caf\xe9";
    let mut request = request(Method::POST, "http://caf%E9:caf%E9@a/caf%E9?q=caf%E9&caf%E9=1");
    request.set_header("X-Place", BYTES).set_header("Cookie", b"a=caf\xe9; b=caf\xc3\xa9");
    let typed: BTreeMap<String, String> = request.query_as().unwrap();
    let uri = request.uri();
    let cookie = Cookie::parse(b"a=caf\xe9").unwrap();
    let texts = [
        request.path().strip_prefix('/'),
        uri.segments().next(),
        request.query("q"),
        typed.get("q").map(String::as_str),
        uri.args().iter().nth(1).map(|(name, _)| name),
        uri.username(),
        uri.password(),
        request.header("x-place"),
        request.cookie("a"),
        Some(cookie.value()),
    ];
    assert_eq!(texts, [Some(TEXT); 10]);
    assert_eq!((request.query(TEXT), request.query("café")), (Some("1"), None));
    assert_eq!(request.cookie("b"), Some("café"));
    let bytes = [
        uri.path_bytes().strip_prefix(b"/"),
        uri.segments_bytes().next(),
        uri.args().get_bytes("q"),
        request.headers().get_bytes("x-place"),
        request.cookie_bytes("a"),
    ];
    assert_eq!(bytes, [Some(BYTES); 5]);

    let body = b"--B\r\nContent-Disposition: form-data; name=caf\xe9; filename=caf\xe9\r\n\r\n\
        caf\xe9\r\n--B--";
    let mut form = Multipart::new(&body[..], "multipart/form-data; boundary=B", Limits::new());
    let mut part = form.as_mut().unwrap().next_part().await.unwrap().unwrap();
    assert_eq!((part.name(), part.file_name()), (TEXT, Some(TEXT)));
    assert_eq!(part.text().await.unwrap(), TEXT);
}

#[test]
fn an_encoded_segment_cannot_climb_out_of_a_call() {
    async fn echo(ctx: &mut RequestCtx) {
        ctx.response.set_body(ctx.request.path());
    }
    in_each_setup(async |setup| {
        let client = setup.serve(Server::new(echo)).client().build();
        let url = |id, rest| format!("http://a/tokens/{}{rest}", PercentEncoded(id));
        for url in [url("..", ""), url(".", ""), url("..", "/x"), url("..", "?x")] {
            assert_eq!(failure(client.delete(&url).await).0, ErrorKind::InvalidRequest);
            let mut call = request(Method::DELETE, &url);
            assert_eq!(failure(send(&client, &mut call).await).0, ErrorKind::InvalidRequest);
            assert!(client.open(&call).await.is_err());
        }
        for (id, rest, path) in [("...", "", "..."), ("..", "a", "..a"), ("a", "?/%2E%2E", "a")] {
            assert_eq!(text(client.delete(url(id, rest)).await), format!("/tokens/{path}"));
        }
    });
}

#[test]
fn a_received_path_is_passed_on_as_the_guards_have_read_it_or_not_at_all() {
    async fn echo(ctx: &mut RequestCtx) {
        ctx.response.set_body(ctx.request.target());
    }
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(echo));
        let mut received = Request::new();
        let head = get("/admin/%2E%2E/a%3Bb");
        MessageReader::new().parse_request(head.as_bytes(), &mut received).unwrap();
        assert_eq!(received.to_bytes().unwrap(), head.as_bytes());

        let (mut by_origin, mut by_host) = (received.clone(), received.clone());
        by_origin.uri_mut().set_origin(&"http://a".parse().unwrap());
        by_host.uri_mut().set_host("a").unwrap();
        for mut request in [by_origin, by_host] {
            assert_eq!(text(server.try_request(&mut request).await), "/a%3Bb");
        }

        MessageReader::new().parse_request(get("/admin/../a").as_bytes(), &mut received).unwrap();
        assert_eq!(failure(server.try_request(&mut received).await).0, ErrorKind::InvalidRequest);
    });
}

#[test]
fn a_condition_that_the_handler_has_not_checked_gets_the_whole_body() {
    let mut request = Request::new();
    request.set_byte_range(2..).set_header("If-Range", "\"old\"");
    assert_eq!(request.byte_range(10), ByteRange::Whole);
    assert_eq!(request.byte_range_if(10, "\"new\""), ByteRange::Whole);
    assert_eq!(request.byte_range_if(10, "\"old\""), ByteRange::Part(2..10));
    request.set_header("If-Range", "W/\"old\"");
    assert_eq!(request.byte_range_if(10, "W/\"old\""), ByteRange::Whole);
}

#[test]
fn an_entity_tag_overrides_a_date() {
    let mut request = Request::new();
    request.set_header("If-Modified-Since", "Sun, 06 Nov 1994 08:49:37 GMT");
    assert!(!request.modified_since(std::time::UNIX_EPOCH));
    assert!(request.set_header("If-None-Match", "\"old\"").modified_since(std::time::UNIX_EPOCH));
}

#[test]
fn a_value_that_cannot_be_displayed_is_a_refused_field() {
    struct Unfit;
    impl std::fmt::Display for Unfit {
        fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            Err(std::fmt::Error)
        }
    }
    let mut headers = zerohttp::Headers::new();
    assert!(headers.set_display("X-Time", Unfit).check().is_err() && headers.is_empty());
}

#[test]
fn a_jar_keeps_cookies_apart_by_their_bytes() {
    let (jar, url) = (zerohttp::client::CookieJar::new(), "http://a.test/".parse().unwrap());
    for field in [b"\xe8=\xe8", b"\xe9=\xe9"] {
        jar.insert(&url, &Cookie::parse(field).unwrap());
    }
    let mut values: Vec<_> = jar.cookies(&url).iter().map(|it| it.value_bytes().to_vec()).collect();
    values.sort();
    assert_eq!(values, [b"\xe8", b"\xe9"]);
}

#[test]
fn a_redirect_to_https_has_the_whole_url_or_fails() {
    async fn upgrade(ctx: &mut RequestCtx) -> zerohttp::Result {
        let mut uri = ctx.request.uri().clone();
        if ctx.request.path() == "/whole" {
            uri.set_host(ctx.request.host().unwrap_or_default())?;
        }
        uri.set_scheme("https")?;
        ctx.response.redirect(StatusCode::PERMANENT_REDIRECT, uri.to_string());
        Ok(())
    }
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(upgrade));
        assert_eq!(server.get("/whole").await.header("location"), Some("https://localhost/whole"));
        assert_eq!(server.status("/a").await, 500);
    });
    assert!(Uri::new().set_scheme("https").unwrap_err().to_string().contains("`set_host`"));
}

#[test]
fn a_target_is_never_displayed_as_another_host() {
    for target in ["//other.test/a", "/\\other.test/a"] {
        let uri: Uri = target.parse().unwrap();
        assert_eq!(uri.to_string(), format!("/.{target}"));
    }
}

#[test]
fn a_pasted_ipv6_zone_needs_no_escape() {
    let uri = Uri::parse_lenient("http://[fe80::1%eth0]:81/").unwrap();
    assert_eq!(uri.authority(), Some("[fe80::1%25eth0]:81"));
}

#[tokio::test]
async fn debug_output_has_names_and_no_secrets() {
    let url = "https://secret:secret@a.test/in?token=secret&secret#secret";
    let mut request = request(Method::POST, url);
    let mut response = Response::new();
    for name in ["Authorization", "Cookie", "Set-Cookie", "X-Api-Key", "Referer", "Location"] {
        request.set_header(name, "secret");
        response.set_header(name, "secret");
    }
    request.set_multipart(Writer::new().field("pin", "secret").file("key", "k", "a/b", "secret"));
    let content_type = request.content_type().unwrap();
    let parts = Multipart::new(request.body(), content_type, Limits::new()).unwrap();
    let form = parts.into_form().await.unwrap();

    let mut parser = Parser::new("multipart/form-data; boundary=B", Limits::new()).unwrap();
    let mut input =
        &b"--B\r\nContent-Disposition: form-data; name=pin\r\nX-Key: secret\r\n\r\nsecret"[..];
    let mut events = String::new();
    while let Some(event) = parser.next_event(&mut input).unwrap() {
        events += &format!("{event:?}");
    }
    let json = Request::new().set_content_type("a/b+json").set_body("\"secret\"").json::<u8>();

    let cases = [
        (format!("{request:?}"), "a.test/in?token="),
        (format!("{request:?}"), "multipart/form-data"),
        (format!("{response:?}"), "X-Api-Key"),
        (format!("{:?}", Args::from("pin=secret&secret")), "pin"),
        (format!("{:?}", Cookie::new("sid", "secret")), "sid"),
        (format!("{form:?}"), "pin"),
        (format!("{parser:?}"), "Parser"),
        (events, "pin"),
        (format!("{json:?}"), "u8"),
    ];
    let as_numbers = format!("{:?}", b"secret").replace(['[', ']'], "");
    for (output, name) in cases {
        let is_hidden = !output.contains("secret") && !output.contains(&as_numbers);
        assert!(is_hidden && output.contains(name), "{output}");
    }
}
