//! Persistence, pipelining, framing and refusals.

use tokio::io::AsyncWriteExt;
use zerohttp::{RequestCtx, Server, StatusCode};

use crate::support::*;

#[test]
fn a_pipeline_is_answered_alike_wherever_it_is_cut() {
    over_http1(async |setup| {
        let wire = get("/1")
            + &post("/2", "Content-Length: 3")
            + "abc\r\n"
            + &post("/3", "Transfer-Encoding: chunked")
            + "2;x=y\r\nde\r\n1\r\nf\r\n0\r\nSum: 1\r\n\r\n"
            + &get("/4");
        let server = setup.serve(Server::new(echo));
        for cut in 0..wire.len() {
            let mut peer = server.send(&wire[..cut]).await;
            tokio::time::sleep(secs(1)).await;
            peer.send(&wire[cut..]).await;
            for body in ["/1", "/2abc", "/3def", "/4"] {
                assert_eq!(peer.answer().await.brief(), (200, body), "cut at {cut}");
            }
        }
    });
}

#[test]
fn persistence_follows_the_version_and_the_connection_field() {
    over_http1(async |setup| {
        let cases = [
            ("GET / HTTP/1.1\r\nHost: a\r\n\r\n", None),
            ("GET / HTTP/1.1\r\nHost: a\r\nConnection: TE, Close\r\n\r\n", Some("close")),
            ("GET / HTTP/1.0\r\n\r\n", Some("close")),
            ("GET / HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n", Some("keep-alive")),
            ("GET / HTTP/1.1\nHost: a\n\n", Some("close")),
        ];
        let server = setup.serve(Server::new(echo));
        for (request, connection) in cases {
            let mut peer = server.send(request.to_owned() + GET).await;
            let answer = peer.answer().await;
            assert_eq!(
                (answer.status, answer.field("connection")),
                (200, connection),
                "{request:?}"
            );
            match answer.closes() {
                true => assert_eq!(peer.rest().await, ""),
                false => assert_eq!(peer.answer().await.status, 200),
            }
        }
    });
}

#[test]
fn the_last_allowed_request_announces_the_close() {
    over_http1(async |setup| {
        let server = setup.serve(Server::new(echo).max_requests_per_connection(2));
        let mut peer = server.send(GET.repeat(3)).await;
        assert!(!peer.answer().await.closes());
        assert!(peer.answer().await.closes());
        assert_eq!(peer.rest().await, "");
    });
}

#[test]
fn refusals_name_their_cause_and_close() {
    over_http1(async |setup| {
        let long = "a".repeat(33_000);
        let cases = [
            ("GET / HTTP/1.1\r\n\r\n".to_owned(), 400, "Host"),
            ("GET / HTTP/2.0\r\nHost: a\r\n\r\n".to_owned(), 505, "HTTP/1"),
            (get("nowhere"), 400, "target"),
            (get(&format!("/{long}")), 414, "32768"),
            (post("/", &format!("Cookie: {long}")), 431, "exceeds 32768 bytes"),
            (post("/", &["a: b"; 128].join("\r\n")), 431, "exceeds 128 fields"),
            (post("/", "Content-Length: 1\r\nTransfer-Encoding: chunked"), 400, "Content-Length"),
            (post("/", "Transfer-Encoding: gzip, chunked"), 501, "chunked"),
            (post("/", "Transfer-Encoding: chunked") + "zz\r\n", 400, "chunk"),
            (post("/", "Content-Length: 4194305"), 413, "exceeds 4194304 bytes"),
            ("\r\n".repeat(100), 400, "lines"),
        ];
        let server = setup.serve(Server::new(echo));
        for (request, status, cause) in cases {
            let mut peer = server.send(get("/before") + &request + GET).await;
            assert_eq!(peer.answer().await.brief(), (200, "/before"));
            let answer = peer.answer().await;
            assert!(answer.status == status && answer.closes(), "{status}: {answer:?}");
            assert!(answer.body.contains(cause), "{cause}: {answer:?}");
            assert_eq!(peer.rest().await, "");
        }
    });
}

#[test]
fn a_head_larger_than_the_first_buffer_is_served() {
    async fn measure(ctx: &mut RequestCtx) {
        write!(ctx.response, "{}", ctx.request.header("cookie").unwrap().len());
    }
    over_http1(async |setup| {
        let server = setup.serve(Server::new(measure));
        let answer = server.ask(post("/", &format!("Cookie: {}", "a".repeat(30_000)))).await;
        assert_eq!(answer.brief(), (200, "30000"));
    });
}

#[test]
fn a_half_closed_client_gets_its_response_and_a_cut_request_gets_none() {
    over_http1(async |setup| {
        let slow = async |ctx: &mut RequestCtx| {
            tokio::time::sleep(secs(1)).await;
            echo(ctx).await;
        };
        let cases = [
            (GET.to_owned(), 200),
            (GET[..20].to_owned(), 400),
            (post("/", "Content-Length: 5") + "1234", 400),
            (post("/", "Transfer-Encoding: chunked") + "1\r\na\r\n", 400),
        ];
        let server = setup.serve(Server::new(slow));
        for (request, status) in cases {
            let mut peer = server.send(&request).await;
            peer.stream.shutdown().await.unwrap();
            assert_eq!((peer.answer().await.status, peer.rest().await), (status, String::new()));
        }
    });
}

#[test]
fn the_server_alone_decides_on_framing() {
    async fn handler(ctx: &mut RequestCtx) {
        let status = ctx.request.query("status").unwrap_or("200").parse::<StatusCode>().unwrap();
        ctx.response.set_status(status).set_header("Transfer-Encoding", "chunked");
        ctx.response.set_body(ctx.request.query("body").unwrap_or_default());
        if ctx.request.query("declare").is_some() {
            ctx.response.set_content_length(99);
        }
    }
    over_http1(async |setup| {
        // The request line, the announced length, and the body on the wire.
        let cases = [
            ("GET /?body=abc&declare", Some("3"), "abc"),
            ("GET /", Some("0"), ""),
            ("HEAD /?body=abc", Some("3"), ""),
            ("HEAD /?declare", Some("99"), ""),
            ("HEAD /", None, ""),
            ("GET /?body=abc&status=204&declare", None, ""),
            ("GET /?body=abc&status=205", Some("0"), ""),
            ("GET /?body=abc&status=304", None, ""),
            ("GET /?status=304&declare", Some("99"), ""),
        ];
        let server = setup.serve(Server::new(handler));
        for (line, length, body) in cases {
            let mut peer = server.send(format!("{line} HTTP/1.0\r\n\r\n")).await;
            let head = peer.head().await;
            assert_eq!(head.field("content-length"), length, "{line}");
            assert_eq!(
                (head.field("transfer-encoding"), &*peer.rest().await),
                (None, body),
                "{line}"
            );
        }
    });
}

#[test]
fn default_fields_yield_to_the_handlers_and_can_be_changed() {
    async fn handler(ctx: &mut RequestCtx) {
        ctx.response.set_body("x");
        if ctx.request.path() == "/own" {
            ctx.response.headers_mut().extend([
                ("date", "d"),
                ("SERVER", "s"),
                ("Content-type", "t"),
            ]);
        }
    }
    over_http1(async |setup| {
        let fields = |answer: &Answer| {
            ["server", "content-type"].map(|it| answer.field(it).map(String::from))
        };
        let server = setup.serve(Server::new(handler));
        let answer = server.ask(GET).await;
        assert_eq!(fields(&answer), [None, Some("text/plain; charset=utf-8".into())]);
        let date = httpdate::parse_http_date(answer.field("date").unwrap()).unwrap();
        assert!(date.elapsed().unwrap() < secs(60));
        let server = setup.serve(Server::new(handler).name("zero").default_content_type(None));
        assert_eq!(fields(&server.ask(GET).await), [Some("zero".into()), None]);
        let own = server.ask(get("/own")).await;
        assert_eq!(
            (fields(&own), own.field("date")),
            ([Some("s".into()), Some("t".into())], Some("d"))
        );
        let server = setup.serve(Server::new(handler).send_date(false));
        assert_eq!(server.ask(GET).await.field("date"), None);
    });
}

#[test]
fn replacing_the_request_touches_neither_its_framing_nor_the_next_request() {
    async fn handler(ctx: &mut RequestCtx) {
        let taken = std::mem::take(&mut ctx.request);
        ctx.response.set_body(taken.path());
    }
    over_http1(async |setup| {
        let server = setup.serve(Server::new(handler));
        let mut peer =
            server.send("HEAD /1 HTTP/1.1\r\nHost: a\r\n\r\n".to_owned() + &get("/2")).await;
        assert_eq!(peer.head().await.field("content-length"), Some("2"));
        assert_eq!(peer.answer().await.brief(), (200, "/2"));
    });
}

#[test]
fn the_request_is_readable_as_sent_and_as_meant() {
    async fn handler(ctx: &mut RequestCtx) {
        let request = &ctx.request;
        let raw = request.raw_head().unwrap().len();
        let target = String::from_utf8_lossy(request.target());
        write!(ctx.response, "{:?} {} {target} {raw}", request.host(), request.path());
    }
    over_http1(async |setup| {
        let cases = [
            (
                "GET /a/../b%20c?d HTTP/1.1\r\nHost: A.Test:81\r\n\r\n",
                r#"Some("a.test:81") /b c /a/../b%20c?d"#,
            ),
            ("GET http://B.test/x HTTP/1.1\r\nHost: a\r\n\r\n", r#"Some("b.test") /x /x"#),
            ("GET / HTTP/1.0\r\n\r\n", "None / /"),
        ];
        let server = setup.serve(Server::new(handler));
        for (request, seen) in cases {
            assert_eq!(server.ask(request).await.body, format!("{seen} {}", request.len()));
        }
    });
}
