//! What goes on the wire, and what is made of the answer.

use std::io::Write;

use tokio::time::{sleep, timeout};
use zerohttp::client::{
    Attempt, BalancedClient, Download, Error, ErrorKind, Exchange, HostClient, Intercepted,
    Interceptor, Phase, PipelineClient,
};
use zerohttp::{Client, Method, Request, Response, Version};

use crate::support::*;

#[tokio::test]
async fn heads_are_written_exactly() {
    type Edit = fn(&mut Request) -> &mut Request;
    let cases: [(&str, Edit, &str); 11] = [
        ("http://A.example:80", |it| it, "GET / HTTP/1.1|Host: a.example:80|"),
        ("http://a/pkg/a%2Fb//../1%2B2#top", |it| it, "GET /pkg/a%2Fb//../1%2B2 HTTP/1.1|Host: a|"),
        ("http://[::1]/", |it| it, "GET / HTTP/1.1|Host: [::1]|"),
        ("http://a/", |it| it.set_header("Host", "b"), "GET / HTTP/1.1|Host: a|"),
        ("http://a/", |it| it.set_version(Version::HTTP_10), "GET / HTTP/1.0|Host: a|"),
        ("http://a/", |it| it.set_byte_range(5..9), "GET / HTTP/1.1|Host: a|Range: bytes=5-8|"),
        ("http://a/", |it| it.set_byte_suffix(7), "GET / HTTP/1.1|Host: a|Range: bytes=-7|"),
        ("http://a/", |it| it.set_method(Method::PUT), "PUT / HTTP/1.1|Host: a|Content-Length: 0|"),
        ("http://a/", |it| it.set_method(Method::CONNECT), "CONNECT a:80 HTTP/1.1|Host: a|"),
        (
            "http://me:p%40ss@a/",
            |it| it,
            "GET / HTTP/1.1|Host: a|Authorization: Basic bWU6cEBzcw==|",
        ),
        (
            "http://a/",
            |it| it.set_content_length(9).set_body("hi"),
            "GET / HTTP/1.1|Host: a|Content-Type: application/octet-stream|Content-Length: 2|",
        ),
    ];
    let (client, log) = answering(|_| ok(""));
    let client = client.user_agent("").build();
    for (url, edit, head) in cases {
        send(&client, edit(&mut request(Method::GET, url))).await.unwrap();
        assert_eq!(log.last().head.replace("\r\n", "|"), head);
    }
}

#[tokio::test]
async fn reading_a_query_does_not_change_what_is_sent() {
    let (client, log) = answering(|_| ok(""));
    let mut request = request(Method::GET, "http://a/f?sig=YQ==&e=&flag");
    assert_eq!((request.query("sig"), request.uri().args().len()), (Some("YQ=="), 3));
    send(&client.build(), &mut request).await.unwrap();
    assert_eq!(log.last().target(), "/f?sig=YQ==&e=&flag");
    assert!(log.last().field("user-agent").unwrap().starts_with("zerohttp/"));
    assert_eq!(log.last().field("accept-encoding"), None);
}

#[tokio::test]
async fn a_requests_own_fields_win_over_the_defaults() {
    let (client, log) = answering(|_| ok(""));
    let client = client.default_header("Accept", "a/b").default_header("X-Key", "1");
    let client = client.user_agent("mine").use_host_header(true).build();
    let mut request = request(Method::GET, "http://a/");
    send(&client, request.set_header("accept", "c/d").set_header("Host", "b")).await.unwrap();
    let (seen, names) = (log.last(), ["accept", "x-key", "user-agent", "host"]);
    assert_eq!(names.map(|name| seen.field(name).unwrap()), ["c/d", "1", "mine", "b"]);
}

#[tokio::test]
async fn verbatim_fields_are_untouched_but_must_fit_the_body() {
    let (client, log) = answering(|_| ok(""));
    let client = client.verbatim_headers(true).build();
    let mut request = request(Method::POST, "http://a/");
    request.set_header("content-LENGTH", "2").set_header("hOst", "b").set_body("hi");
    send(&client, &mut request).await.unwrap();
    assert_eq!(log.last().head, "POST / HTTP/1.1\r\ncontent-LENGTH: 2\r\nhOst: b\r\n");
    let longer = send(&client, request.set_body("hello")).await;
    assert_eq!(failure(longer), (ErrorKind::InvalidRequest, Phase::Prepare));
}

#[tokio::test]
async fn every_kind_of_body_arrives() {
    let mock = Mock::answering(|seen| ok(&format!("{}{}", seen.body, seen.trailers))).await;
    let (client, long) = (Client::new(), "0123456789".repeat(100_000));
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(long.as_bytes()).unwrap();

    assert_eq!(text(client.post(mock.url("/")).form([("a", "1 2")]).await), "a=1+2");
    assert_eq!(text(client.post(mock.url("/")).body(&long).await), long);

    let request = &mut request(Method::PUT, mock.url("/"));
    assert_eq!(text(send(&client, request.set_body_shared(long.clone())).await), long);
    assert_eq!(
        text(send(&client, request.set_body_file(file, 3..900_000)).await),
        long[3..900_000]
    );
    for len in [Some(4), None] {
        assert_eq!(text(send(&client, request.set_body_reader(&b"read"[..], len)).await), "read");
        assert_eq!(mock.log.last().field("content-length").is_some(), len.is_some());
    }
    assert_eq!(send(&client, request).await.unwrap_err().kind(), ErrorKind::InvalidRequest);
    request.set_body("x").trailers_mut().set("Sum", "7");
    assert_eq!(text(send(&client, request).await), "xSum: 7\r\n");
    assert_eq!(mock.log.connections(), 1);
}

#[tokio::test]
async fn a_head_larger_than_the_first_buffer_is_read() {
    let wire = reply(200, &format!("Set-Cookie: s={}\r\n", "a".repeat(30_000)), "ok");
    let response = closing_after(wire).build().get("http://a/").await.unwrap();
    assert_eq!(response.cookie("s").unwrap().value().len(), 30_000);
}

#[tokio::test]
async fn sloppy_but_common_responses_are_read() {
    let cases = [
        ("HTTP/1.1 200 OK\nContent-Length: 2\n\nok", 200),
        ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2  \r\nok\r\n0\r\n\r\n", 200),
        ("HTTP/1.1 200 OK\r\nFrame Policy: none\r\nContent Length: 1\r\n\r\nok", 200),
        ("HTTP/1.0  404 Not Found\r\n\r\nok", 404),
        ("HTTP/1.1 200\r\nX: folded\r\n  line\r\nContent-Length: 2\r\n\r\nok", 200),
        (
            "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 X\r\nLink: a\r\n\r\nHTTP/1.1 201 X\r\n\r\nok",
            201,
        ),
    ];
    for (wire, status) in cases {
        let response = closing_after(wire).build().get("http://a/").await.expect(wire);
        assert_eq!((response.status().as_u16(), response.body()), (status, &b"ok"[..]), "{wire}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_without_a_body_is_not_waited_for() {
    let (client, log) = answering(|seen| {
        format!("HTTP/1.1 {} X\r\nContent-Length: 9\r\n\r\n", &seen.target()[1..])
    });
    let client = client.build();
    for (method, status) in [(Method::HEAD, 200), (Method::GET, 304), (Method::HEAD, 404)] {
        let response = send(&client, &mut request(method, format!("http://a/{status}"))).await;
        assert_eq!(text(response), "");
    }
    assert_eq!(log.connections(), 1);
}

#[tokio::test]
async fn a_response_knows_where_it_came_from() {
    let mock = Mock::answering(|_| ok("")).await;
    let response = Client::new().get(mock.url("/x")).await.unwrap();
    assert_eq!(response.remote_addr(), Some(mock.addr));
    assert!(response.local_addr().is_some_and(|local| local != mock.addr));
    assert_eq!(response.uri().unwrap().to_string(), mock.url("/x"));
}

#[tokio::test(start_paused = true)]
async fn an_interceptor_wraps_or_replaces_each_attempt() {
    struct Signer;

    impl Interceptor for Signer {
        fn intercept<'a>(
            &'a self,
            request: &'a mut Request,
            response: &'a mut Response,
            next: Attempt<'a, '_>,
        ) -> Intercepted<'a> {
            Box::pin(async move {
                match request.path().to_owned().as_str() {
                    "/cached" => _ = response.set_body("cached"),
                    "/denied" => return Err(Error::other("denied")),
                    "/stuck" => std::future::pending().await,
                    path => next.send(request.set_header("Signed", path), response).await?,
                }
                Ok(())
            })
        }
    }

    let (client, log) = answering(|_| reply(302, "Location: /cached\r\n", ""));
    let client = client.add_interceptor(Signer).build();
    assert_eq!(text(client.get("http://a/first").await), "cached");
    assert_eq!((log.requests().len(), log.last().field("signed")), (1, Some("/first")));
    assert_eq!(client.get("http://a/denied").await.unwrap_err().kind(), ErrorKind::Other);
    assert!(client.get("http://a/stuck").await.unwrap_err().is_timeout());
}

/// Does more after the attempt, as its request's path says.
struct Sequel;

impl Interceptor for Sequel {
    fn intercept<'a>(
        &'a self,
        request: &'a mut Request,
        response: &'a mut Response,
        next: Attempt<'a, '_>,
    ) -> Intercepted<'a> {
        Box::pin(async move {
            if request.path() == "/gives-up" {
                _ = timeout(secs(1), next.send(request, response)).await;
                return std::future::pending().await;
            }
            next.send(request, response).await?;
            sleep(secs(1)).await;
            response.set_body("replaced");
            Ok(())
        })
    }
}

#[tokio::test(start_paused = true)]
async fn the_deadline_covers_an_interceptor_that_has_dropped_its_attempt() {
    let client = in_memory(Peer::hang).0.add_interceptor(Sequel).build();
    let result = timeout(secs(31), client.get("http://a/gives-up")).await;
    assert!(result.expect("the deadline was missed").unwrap_err().is_timeout());
}

#[tokio::test(start_paused = true)]
async fn the_clock_starts_anew_for_an_interceptor_after_a_slow_upload() {
    let (mut writer, reader) = tokio::io::duplex(16);
    tokio::spawn(async move {
        for _ in 0..3 {
            sleep(secs(20)).await;
            tokio::io::AsyncWriteExt::write_all(&mut writer, b"x").await.unwrap();
        }
    });
    let client = answering(|_| ok("")).0.add_interceptor(Sequel).build();
    let mut request = request(Method::PUT, "http://a/");
    assert_eq!(text(send(&client, request.set_body_reader(reader, None)).await), "replaced");
}

#[tokio::test(start_paused = true)]
async fn a_body_that_an_interceptor_sets_is_not_followed_by_the_servers() {
    let client = answering(|_| ok("original")).0.add_interceptor(Sequel).build();
    let (request, response) = (&mut request(Method::GET, "http://a/"), &mut Response::new());
    client.send_streaming(request, response).await.unwrap().read_body(response).await.unwrap();
    assert_eq!(str::from_utf8(response.body()), Ok("replaced"));
}

/// Never called: that it compiles is the test.
#[expect(dead_code)]
fn futures_are_send(
    (client, pipeline, balanced): (Client, PipelineClient, BalancedClient),
    (mut exchange, mut download): (Exchange, Download),
    (request, response): (&mut Request, &mut Response),
) {
    fn is_send(_: impl Send) {}
    fn is_shared<T: Clone + Send + Sync + 'static>() {}

    is_shared::<(Client, HostClient, PipelineClient, BalancedClient, Error)>();
    is_send(client.get("/"));
    is_send(client.post("/").into_future());
    is_send(client.send(request, response));
    is_send(client.send_streaming(request, response));
    is_send(client.open(request));
    is_send(pipeline.send(request, response));
    is_send(balanced.send(request, response));
    is_send(exchange.upload().write_all(""));
    is_send(exchange.response(response));
    is_send(download.chunk());
    is_send(download.read_body(response));
}
