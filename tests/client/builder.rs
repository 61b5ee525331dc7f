//! Calls in one expression.

use zerohttp::client::{ErrorKind, Phase, RequestBuilder};
use zerohttp::{Client, Method, Uri, multipart};

use crate::support::*;

type Make = fn(&Client) -> RequestBuilder<'_>;

/// The request line, the body, and the fields other than `Host` and the length.
async fn sent(make: Make) -> String {
    let (client, log) = answering(|_| reply(204, "", ""));
    make(&client.user_agent("").base_url("http://a").unwrap().build()).await.unwrap();
    let seen = log.last();
    let lines = seen.head.lines().filter(|it| !it.starts_with("Host") && !it.contains("Length"));
    let parts: Vec<_> = lines.chain([&*seen.body]).filter(|it| !it.is_empty()).collect();
    parts.join("|").replace(" HTTP/1.1", "")
}

#[tokio::test]
async fn each_method_of_the_builder_has_its_effect() {
    let form = "POST /|Content-Type: application/x-www-form-urlencoded|a+b=1&c=2";
    let cases: [(Make, &str); 13] = [
        (|it| it.head("/"), "HEAD /"),
        (|it| it.delete("/"), "DELETE /"),
        (|it| it.request(Method::OPTIONS, "/"), "OPTIONS /"),
        (
            |it| it.get("/?a=%41").query("n", 1.5).query("q", "x&y #"),
            "GET /?a=%41&n=1.5&q=x%26y+%23",
        ),
        (|it| it.get("/").header("A", "1").header("a", "2"), "GET /|A: 2"),
        (|it| it.get("/").bearer_auth("t0k\n"), "GET /|Authorization: Bearer t0k"),
        (|it| it.get("/").basic_auth("me", "p@ss"), "GET /|Authorization: Basic bWU6cEBzcw=="),
        (|it| it.put("/").body("x"), "PUT /|Content-Type: application/octet-stream|x"),
        (
            |it| it.post("/").header("Content-Type", "text/plain").body("x"),
            "POST /|Content-Type: text/plain|x",
        ),
        (|it| it.post("/").form([("a b", 1), ("c", 2)]), form),
        (
            |it| it.post("/").header("Content-Type", "a/b").form([("c", 2)]),
            "POST /|Content-Type: a/b|c=2",
        ),
        (
            |it| it.patch("/").header("Content-Type", "a/b").body_reader(&b"xy"[..], Some(2)),
            "PATCH /|Content-Type: a/b|xy",
        ),
        (|it| it.get("/").edit(|it| _ = it.set_byte_range(4..)), "GET /|Range: bytes=4-"),
    ];
    for (make, expected) in cases {
        assert_eq!(sent(make).await.to_lowercase(), expected.to_lowercase());
    }
    let seen = sent(|it| it.post("/").multipart(multipart::Writer::new().field("k", "v"))).await;
    assert!(seen.contains("multipart/form-data; boundary=") && seen.contains("\"k\"\r\n\r\nv\r\n"));
}

#[cfg(feature = "json")]
#[tokio::test]
async fn structs_become_queries_forms_and_json() {
    #[derive(serde::Serialize)]
    struct Search {
        q: &'static str,
        page: Option<u8>,
        tag: &'static [u8],
    }
    const SEARCH: Search = Search { q: "a&b", page: None, tag: &[1, 2] };
    let cases: [(Make, &str); 5] = [
        (|it| it.get("/").query_from(&SEARCH), "GET /?q=a%26b&tag=1&tag=2"),
        (|it| it.get("/?x").query_from(&[("n", 1)]).query("m", 2), "GET /?x&n=1&m=2"),
        (|it| it.get("/").query_from(&()), "GET /"),
        (
            |it| it.put("/").form_from(&SEARCH),
            "PUT /|Content-Type: application/x-www-form-urlencoded|q=a%26b&tag=1&tag=2",
        ),
        (|it| it.put("/").json(&[1, 2]), "PUT /|Content-Type: application/json|[1,2]"),
    ];
    for (make, expected) in cases {
        assert_eq!(sent(make).await, expected);
    }
    let (client, log) = answering(|_| ok(""));
    let nested = client.build().get("http://a/").query_from(&[("a", SEARCH)]).await;
    assert_eq!((failure(nested).0, log.connections()), (ErrorKind::InvalidRequest, 0));
}

#[tokio::test]
async fn a_mistake_is_reported_when_the_request_is_sent() {
    let (client, log) = answering(|_| ok(""));
    let client = client.build();
    let cases = [
        (client.get("http://a:port/").bearer_auth("t"), ErrorKind::InvalidUrl),
        (client.get("http://a/").header("A", "1\r\nB: 2"), ErrorKind::InvalidRequest),
        (client.get("http://a/").bearer_auth("t\r\nB: 2"), ErrorKind::InvalidRequest),
    ];
    for (call, kind) in cases {
        assert_eq!(failure(call.await), (kind, Phase::Prepare));
    }
    assert_eq!(log.connections(), 0);
}

#[tokio::test]
async fn a_built_request_follows_redirects_and_keeps_its_token_at_home() {
    let (client, log) = answering(|seen| match seen.field("host") {
        Some("a") => reply(302, "Location: http://b:80/my file\r\n", "moved"),
        _ => ok("there"),
    });
    let (client, uri) = (client.build(), "http://a/".parse::<Uri>().unwrap());
    let spawned =
        tokio::spawn(client.get(uri).bearer_auth("t").header("Accept", "1").into_future());
    let response = spawned.await.unwrap().unwrap();
    assert_eq!(response.uri().unwrap().to_string(), "http://b/my%20file");
    let seen = log.last();
    assert_eq!(
        ["host", "accept", "authorization"].map(|it| seen.field(it)),
        [Some("b"), Some("1"), None]
    );

    assert_eq!(text(client.get("http://a/").max_redirects(0).await), "moved");
    let (response, mut download) = client.get("http://a/").stream().await.unwrap();
    assert_eq!(response.uri().unwrap().host(), Some("b"));
    assert_eq!(download.chunk().await.unwrap(), Some(&b"there"[..]));
}

#[tokio::test(start_paused = true)]
async fn a_calls_own_time_starts_when_it_is_awaited() {
    let client = in_memory(Peer::hang).0.build();
    let call = client.get("http://a/").timeout(secs(2));
    tokio::time::sleep(secs(5)).await;
    let start = tokio::time::Instant::now();
    assert!(call.await.unwrap_err().is_timeout());
    assert!(client.get("http://a/").timeout(secs(1)).stream().await.unwrap_err().is_timeout());
    assert_eq!(start.elapsed(), secs(3));
}

#[test]
fn a_base_url_goes_before_all_but_a_whole_url() {
    let cases = [
        ("https://a/v1", "users?x", "https://a/v1/users?x"),
        ("https://a/v1/", "/users", "https://a/v1/users"),
        ("https://a/v1", "", "https://a/v1"),
        ("https://a/v1", "?x", "https://a/v1?x"),
        ("https://a:81", "my file", "https://a:81/my%20file"),
        ("https://a/v1", "jobs:run", "https://a/v1/jobs:run"),
        ("https://a", "//b/c", "https://a//b/c"),
        ("https://a", "@b/c", "https://a/@b/c"),
        ("https://a", "\\\\b/c", "https://a/\\\\b/c"),
        ("https://a/v1", " http://b/c", "http://b/c"),
    ];
    for (base, url, expected) in cases {
        let client = Client::builder().base_url(base).unwrap().build();
        assert_eq!(client.get(url).build().unwrap().uri().to_string(), expected);
    }
    let client = Client::builder().base_url("http://a/v1").unwrap().build();
    let target: Uri = "/x?y".parse().unwrap();
    assert_eq!(client.get(&target).build().unwrap().uri().to_string(), "http://a/v1/x?y");
    for bad in ["/v1", "ftp://a/", "http://a/?key=1"] {
        assert_eq!(failure(Client::builder().base_url(bad)).0, ErrorKind::InvalidUrl);
    }
}

#[tokio::test]
async fn an_error_for_a_status_keeps_the_response_and_shows_no_secret() {
    let (client, _) = answering(|seen| reply(seen.target()[1..4].parse().unwrap(), "", "why"));
    let client = client.build();
    assert_eq!(text(client.get("http://a/399").await.unwrap().error_for_status()), "why");
    for (status, shown) in [(400, "400 Bad Request"), (599, "599")] {
        let response = client.get(format!("http://me:pw@a/{status}?key")).await.unwrap();
        let error = response.error_for_status().unwrap_err();
        assert_eq!(format!("{error:?}"), format!("Status(a: the server answered {shown})"));
        assert_eq!(brief(error.response().unwrap()), (status, "why"));
        assert_eq!(
            (error.status().unwrap().as_u16(), error.gateway_status().as_u16()),
            (status, 502)
        );
    }
}

#[cfg(feature = "charset")]
#[test]
fn text_goes_by_the_byte_order_mark_and_then_the_charset() {
    let cases: [(&str, &[u8], &str); 7] = [
        ("text/plain", "é".as_bytes(), "é"),
        ("text/plain", b"a\xe9", "a\u{fffd}"),
        ("text/html;Charset=\"ISO-8859-1\"", b"\xe9\x80", "é€"),
        ("text/plain; charset=Shift_JIS", b"\x93\xfa", "日"),
        ("text/plain; charset=nonsense", "é".as_bytes(), "é"),
        ("text/csv; charset=latin1", "\u{feff}é".as_bytes(), "é"),
        ("text/csv", b"\xff\xfe\xe9\0", "é"),
    ];
    let mut response = zerohttp::Response::new();
    for (media_type, body, expected) in cases {
        assert_eq!(response.set_content_type(media_type).set_body(body).text().unwrap(), expected);
    }
    assert!(response.set_header("Content-Encoding", "UTF-8").text().is_ok());
    let error = response.set_header("Content-Encoding", "gzip").text().unwrap_err();
    assert!(error.to_string().contains("`decompress`"));
    assert!(zerohttp::Response::new().set_body_reader(&b""[..], None).text().is_err());
}

/// The manual promises it.
#[test]
fn no_call_in_the_comparison_with_reqwest_is_longer_than_its_counterpart() {
    let page = include_str!("../../docs/from-reqwest.md").replace("\r\n", "\n");
    let mut compared = 0;
    for pair in page.split("\n\n").filter(|block| block.starts_with("    // ")) {
        let lines = pair.lines().map(str::trim).take_while(|line| *line != "Ok(())");
        let (theirs, ours): (Vec<_>, Vec<_>) = lines.partition(|line| line.starts_with("// "));
        assert!(ours.concat().len() <= theirs.concat().replace("// ", "").len(), "{pair}");
        compared += 1;
    }
    assert_eq!(compared, 10);
}
