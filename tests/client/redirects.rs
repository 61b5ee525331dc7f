//! Following redirects.

use zerohttp::client::{ErrorKind, Phase};
use zerohttp::{Method, Response};

use crate::support::*;

/// Redirects `/STATUS?LOCATION`, and answers anything else with its own request line and body.
fn redirector(seen: &SeenMessage) -> String {
    match seen.target()[1..].split_once('?').and_then(|it| Some((it.0.parse().ok()?, it.1))) {
        Some((status, location)) => reply(status, &format!("Location: {location}\r\n"), ""),
        None if seen.line().starts_with("HEAD") => ok(""),
        None => ok(&format!("{} {}", seen.line(), seen.body)),
    }
}

#[tokio::test]
async fn the_status_decides_on_method_and_body() {
    let cases = [
        (Method::POST, 301, false, "GET"),
        (Method::POST, 302, false, "GET"),
        (Method::POST, 302, true, "POST"),
        (Method::PUT, 302, false, "PUT"),
        (Method::POST, 303, true, "GET"),
        (Method::PUT, 303, false, "GET"),
        (Method::HEAD, 303, false, "HEAD"),
        (Method::POST, 307, false, "POST"),
        (Method::POST, 308, false, "POST"),
    ];
    for (method, status, keeps_post, expected) in cases {
        let (client, log) = answering(redirector);
        let client = client.max_redirects(1).keep_post_on_redirect(keeps_post).build();
        let mut request = request(method.clone(), format!("http://a/{status}?/a%2Fb//c"));
        let response = send(&client, request.set_content_type("a/b").set_body("a=1")).await;
        let (seen, has_body) = (log.last(), expected.starts_with('P'));
        assert_eq!(seen.line(), format!("{expected} /a%2Fb//c HTTP/1.1"), "{method} {status}");
        assert_eq!(
            (seen.body == "a=1", seen.field("content-type").is_some()),
            (has_body, has_body)
        );
        assert_eq!(response.unwrap().uri().unwrap().to_string(), "http://a/a%2Fb//c");
        assert_eq!(
            (request.method(), request.body(), log.connections()),
            (&method, &b"a=1"[..], 1)
        );
    }
}

#[tokio::test]
async fn credentials_stay_with_their_origin() {
    let cases = [
        ("/end", true),
        ("http://A:80/end", true),
        ("http://a:81/end", false),
        ("http://sub.a/end", false),
        ("http://b/302?http://a/end", false),
    ];
    for (location, are_kept) in cases {
        let (client, log) = answering(redirector);
        let client = client.max_redirects(2).default_header("Cookie2", "x").build();
        let mut request = request(Method::GET, format!("http://me:pw@a/302?{location}"));
        send(&client, request.set_header("Cookie", "a=1").set_header("Accept", "*")).await.unwrap();
        let (seen, names) = (log.last(), ["authorization", "cookie", "cookie2"]);
        assert_eq!(names.map(|name| seen.field(name).is_some()), [are_kept; 3], "{location}");
        assert_eq!((seen.target(), seen.field("accept")), ("/end", Some("*")));
    }
}

#[tokio::test]
async fn only_harmless_fields_reach_another_origin() {
    for (location, is_same) in [("/end", true), ("http://b/end", false)] {
        let (client, log) = answering(redirector);
        let client =
            client.default_header("X-Api-Key", "1").default_header("Accept-Language", "de");
        let client = client.default_header("Api-Version", "3");
        let client = client.keep_header_on_redirect("api-version").build();
        let call = client.put(format!("http://a/307?{location}")).header("Private-Token", "2");
        let call = call.header("Range", "bytes=1-").header("If-Match", "*");
        call.header("Content-Type", "a/b").body("x").await.unwrap();
        let has = |name| log.last().field(name).is_some();
        assert_eq!(["x-api-key", "private-token"].map(has), [is_same; 2], "{location}");
        let harmless = ["accept-language", "range", "if-match", "content-type", "user-agent"];
        assert!(harmless.into_iter().all(has) && has("api-version"));
    }
}

#[tokio::test]
async fn verbatim_fields_name_the_host_that_a_redirect_leads_to() {
    let (client, log) = answering(redirector);
    let client = client.verbatim_headers(true).build();
    client.get("http://a/302?http://b:81/end").header("Host", "a").await.unwrap();
    assert_eq!(log.last().field("host"), Some("b:81"));
}

#[tokio::test]
async fn get_follows_sixteen_and_send_none() {
    let (client, log) = answering(|_| reply(302, "Location: again\r\n", ""));
    let client = client.build();
    assert_eq!(failure(client.get("http://a/").await), (ErrorKind::Redirect, Phase::Redirect));
    assert_eq!(log.requests().len(), 17);
    assert_eq!(send(&client, &mut request(Method::GET, "http://a/")).await.unwrap().status(), 302);
    assert_eq!(client.with_max_redirects(0).get("http://a/").await.unwrap().status(), 302);
}

#[tokio::test]
async fn a_redirect_without_a_location_is_a_response_like_any_other() {
    for status in [301, 302, 303, 307, 308] {
        let (client, _) = answering(move |seen| match seen.target() {
            "/first" => reply(302, "Location: /last\r\n", ""),
            _ => reply(status, "", "page"),
        });
        let client = client.max_redirects(1).build();
        for url in ["http://a/first", "http://a/last"] {
            assert_eq!(brief(&client.get(url).await.unwrap()), (status, "page"));
        }
    }
}

#[tokio::test]
async fn a_redirect_that_cannot_be_followed_says_why() {
    let cases = [
        (reply(302, "Location: ftp://b/\r\n", ""), "not an http"),
        (reply(302, "Location: http://b:port/\r\n", ""), "not usable"),
        (reply(307, "Location: /\r\n", ""), "was a stream"),
    ];
    for (wire, cause) in cases {
        let client = closing_after(wire).max_redirects(1).build();
        let mut request = request(Method::POST, "http://a/");
        let error = send(&client, request.set_body_reader(&b"x"[..], None)).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Redirect && error.to_string().contains(cause),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_download_follows_redirects_on_the_same_connection() {
    let (client, log) = answering(redirector);
    let (client, response) = (client.max_redirects(2).build(), &mut Response::new());
    let request = &mut request(Method::GET, "http://a/301?/308?/end");
    client.send_streaming(request, response).await.unwrap().read_body(response).await.unwrap();
    assert_eq!((response.body(), log.connections()), (&b"GET /end HTTP/1.1 "[..], 1));
}
