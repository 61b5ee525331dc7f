//! The forwarding handler and the filter of docs/extending.md between real sockets, and the rest of the API for handlers.

use zerohttp::client::{Download, HostClient};
use zerohttp::handlers::{Router, check_forwarded_path};
use zerohttp::server::{BodySource, ResponseFilter, ServerHandle, Sink};
use zerohttp::{
    Client, Handler, Headers, Layer, Method, Next, Request, RequestCtx, Response, Result, Server,
    StatusCode,
};

use crate::support::*;

struct Forward(HostClient);

impl Handler for Forward {
    async fn handle(&self, ctx: &mut RequestCtx) -> Result {
        // The upstream must not read the path as one that a router here guards.
        check_forwarded_path(ctx)?;

        let mut request = Request::new();
        request.relay_from(&ctx.request, |name| name.eq_ignore_ascii_case(b"cookie"));
        request.headers_mut().set_display("X-Forwarded-For", ctx.remote_addr().ip());
        request.set_body(ctx.read_body().await?);

        let mut response = Response::new();
        let download = self.0.send_streaming(&mut request, &mut response).await?;
        response.headers_mut().strip_hop_by_hop();
        ctx.response.relay_from(&mut response);

        let len = download.remaining();
        ctx.set_body_source(Relay(download), len);
        Ok(())
    }
}

struct Relay(Download);

impl BodySource for Relay {
    async fn pump(&mut self, ctx: &mut RequestCtx, sink: &mut Sink) -> Result {
        while let Some(chunk) = self.0.chunk().await? {
            sink.write_all(chunk).await?;
        }
        ctx.response.trailers_mut().extend(self.0.trailers().iter());
        Ok(())
    }
}

/// Puts a line at the end of every plain text.
struct Sign(&'static str);

impl Layer for Sign {
    async fn handle(&self, ctx: &mut RequestCtx, next: Next<'_>) -> Result {
        // A part of the old body is no part of the new one.
        ctx.request.headers_mut().remove("range");
        ctx.add_filter(Signature(self.0));
        next.run(ctx).await
    }
}

struct Signature(&'static str);

impl ResponseFilter for Signature {
    fn head(&mut self, response: &mut Response, _len: Option<u64>) -> bool {
        let is_wanted = response.status() == StatusCode::OK
            && response.media_type().is_some_and(|it| it.is("text/plain"))
            && !response.headers().contains("content-encoding");
        if is_wanted {
            response.headers_mut().remove("etag");
        }
        is_wanted
    }

    fn finish(&mut self, output: &mut Vec<u8>) -> std::io::Result<()> {
        output.extend_from_slice(self.0.as_bytes());
        Ok(())
    }
}

fn gateway(upstream: std::net::SocketAddr) -> ServerHandle {
    let forward = Forward(Client::builder().build_host(&upstream.to_string()).unwrap());
    let router = Router::new().nest("/admin", crate::deny).fallback(forward);
    start(Server::new(router.layer(Sign("|signed"))))
}

async fn call(gateway: &ServerHandle, target: &str) -> Response {
    let mut request = request(Method::POST, format!("http://{}{target}", gateway.local_addr()));
    request.set_header("Cookie", "a=1").set_header("X_Forwarded_For", "192.0.2.1").set_body("sent");
    send(&Client::new(), &mut request).await.unwrap()
}

#[tokio::test]
async fn a_response_is_relayed_through_the_filter() {
    async fn mirror(ctx: &mut RequestCtx) {
        let request = &ctx.request;
        let fields = ["cookie", "x-forwarded-for", "x_forwarded_for"].map(|it| request.header(it));
        ctx.response.set_header("ETag", "\"1\"").set_content_type("text/plain");
        write!(ctx.response, "{} {fields:?} ", request.path());
        ctx.response.append_body(request.body());
    }
    async fn long(ctx: &mut RequestCtx) -> Result {
        ctx.response.set_content_type("text/plain").trailers_mut().set("X-Sum", "7");
        Ok(ctx.stream().await?.write_all(prose(300_000)).await?)
    }
    async fn moved(ctx: &mut RequestCtx) {
        ctx.response.redirect(StatusCode::FOUND, "/elsewhere").set_body("moved");
    }
    let routes = Router::new().post("/mirror", mirror).post("/long", long).post("/moved", moved);
    let upstream = start(Server::new(routes));
    let gateway = gateway(upstream.local_addr());

    let response = call(&gateway, "/mirror").await;
    assert_eq!(brief(&response), (200, r#"/mirror [None, Some("127.0.0.1"), None] sent|signed"#));
    assert_eq!(response.header("etag"), None);

    let response = call(&gateway, "/long").await;
    assert!(response.body() == (prose(300_000) + "|signed").as_bytes());
    assert_eq!(response.trailers().get("x-sum"), Some("7"));

    let response = call(&gateway, "/moved").await;
    assert_eq!((brief(&response), response.content_length()), ((302, "moved"), Some(5)));

    assert_eq!(call(&gateway, "/admin%2Fusers").await.status(), 400);
}

#[tokio::test]
async fn an_upstream_that_is_down_or_breaks_off_fails_the_call() {
    let (_held, closed) = closed_port();
    assert_eq!(call(&gateway(closed), "/").await.status(), 502);

    let upstream = start(Server::new(async |ctx: &mut RequestCtx| -> Result {
        let mut body = ctx.stream().await?;
        body.write_all("the start").await?;
        body.flush().await?;
        Err("on purpose".into())
    }));
    let gateway = gateway(upstream.local_addr());
    let mut request = request(Method::POST, format!("http://{}/", gateway.local_addr()));
    let result = send(&Client::new(), &mut request).await;
    assert!(!result.is_ok_and(|response| response.status().is_success()));
}

#[tokio::test]
async fn a_source_that_splices_also_serves_middleware_that_reads_the_body() {
    struct Spliced(Download);
    impl BodySource for Spliced {
        async fn pump(&mut self, _: &mut RequestCtx, sink: &mut Sink) -> Result {
            loop {
                while sink.splice(&mut self.0).await? {}
                let Some(chunk) = self.0.chunk().await? else { return Ok(()) };
                sink.write_all(chunk).await?;
            }
        }
    }
    let upstream = start(Server::new(async |ctx: &mut RequestCtx| {
        ctx.response.set_body(prose(900_000));
    }));
    let client = Client::builder().build_host(&upstream.local_addr().to_string()).unwrap();
    let gateway = start(Server::new(async move |ctx: &mut RequestCtx| -> Result {
        let mut response = Response::new();
        let download = client.send_streaming(&mut Request::new(), &mut response).await?;
        ctx.response.relay_from(&mut response);
        ctx.set_body_source(Spliced(download), Some(900_000));
        if ctx.request.path() == "/read" {
            ctx.read_response_body(1 << 20).await?;
        }
        Ok(())
    }));
    for target in ["/", "/read"] {
        let response = call(&gateway, target).await;
        assert!(response.body() == prose(900_000).as_bytes(), "{target}");
    }
}

#[test]
fn values_are_kept_for_a_connection_and_for_a_context() {
    #[derive(Clone)]
    struct First(String);
    #[derive(Default)]
    struct Uses(u32);

    async fn remember(ctx: &mut RequestCtx) {
        if ctx.connection_value::<First>().is_none() {
            ctx.set_connection_value(First(ctx.request.path().into()));
        }
        ctx.set_connection_value(ctx.request_number());
        let mut uses = ctx.take_reusable::<Uses>();
        uses.0 += 1;
        let First(first) = ctx.connection_value().unwrap();
        let number: u64 = ctx.connection_value().unwrap();
        write!(ctx.response, "{first} {number} {}", uses.0);
        ctx.keep_reusable(uses);
    }
    over_http1(async |setup| {
        let server = setup.serve_handler(remember);
        let mut client = server.send(get("/a") + &get("/b")).await;
        assert_eq!(client.answer().await.brief(), (200, "/a 1 1"));
        assert_eq!(client.answer().await.brief(), (200, "/a 2 2"));
        assert!(server.ask(get("/c")).await.brief().1.starts_with("/c 1 "));
    });
}

#[test]
fn only_a_1xx_other_than_101_is_an_interim_response() {
    async fn interims(ctx: &mut RequestCtx) {
        for status in [101, 200, 102] {
            let fields = Headers::from_iter([("Connection", "close"), ("X-Step", "1")]);
            let queued = ctx.queue_interim(StatusCode::from_u16(status).unwrap(), fields);
            write!(ctx.response, "{} ", queued.is_ok());
        }
    }
    over_http1(async |setup| {
        let answer = setup.serve_handler(interims).exchange(get("/")).await;
        assert!(
            answer.starts_with("HTTP/1.1 102 Processing\r\nX-Step: 1\r\n\r\nHTTP/1.1 200"),
            "{answer}"
        );
        assert!(answer.ends_with("false false true "), "{answer}");
    });
}

/// Writes each of its pieces, whatever becomes of them, and then a trailer if it has one.
struct Pieces(&'static [&'static str], Option<&'static str>);

impl BodySource for Pieces {
    async fn pump(&mut self, ctx: &mut RequestCtx, sink: &mut Sink) -> Result {
        for piece in self.0 {
            _ = sink.write_all(piece.as_bytes()).await;
        }
        ctx.response.trailers_mut().extend(self.1.map(|sum| ("X-Sum", sum)));
        Ok(())
    }

    fn may_add_trailers(&self) -> bool {
        self.1.is_some()
    }
}

#[test]
fn the_length_of_a_source_is_declared_and_shown_to_filters() {
    struct ShowLength;
    impl ResponseFilter for ShowLength {
        fn head(&mut self, response: &mut Response, len: Option<u64>) -> bool {
            response.set_header("X-Len", format!("{len:?}"));
            false
        }
    }
    async fn nine(ctx: &mut RequestCtx) -> Result {
        ctx.add_filter(ShowLength);
        let sum = (ctx.request.path() == "/trailer").then_some("7");
        ctx.set_body_source(Pieces(&["12345", "6789"], sum), Some(9));
        match ctx.request.path() {
            "/tail" => _ = ctx.response.append_body("ab"),
            "/stale" => _ = ctx.response.set_content_length(3),
            "/unchanged" => _ = ctx.response.set_status(StatusCode::NOT_MODIFIED),
            "/stream" => ctx.stream().await?.write_all("ab").await?,
            _ => {}
        }
        Ok(())
    }
    in_each_setup(async |setup| {
        let server = setup.serve_handler(nine);
        let cases = [
            ("GET /", Some(9), "123456789"),
            ("HEAD /", Some(9), ""),
            ("GET /tail", Some(11), "123456789ab"),
            ("HEAD /tail", Some(11), ""),
            ("GET /stale", Some(9), "123456789"),
            ("GET /unchanged", None, ""),
            ("GET /stream", None, "123456789ab"),
            ("GET /trailer", None, "123456789"),
        ];
        for (line, len, body) in cases {
            let response = server.call(line, &[]).await;
            assert_eq!((response.content_length(), brief(&response).1), (len, body), "{line}");
            assert_eq!(response.header("x-len"), Some(&*format!("{len:?}")), "{line}");
        }
        assert_eq!(server.get("/trailer").await.trailers().get("x-sum"), Some("7"));
    });
}

#[test]
fn a_source_that_misses_its_length_aborts_the_response() {
    in_each_setup(async |setup| {
        for pieces in [&["12345"][..], &["1234567", "890"], &["1234567", "890", "89"]] {
            for target in ["/", "/trailer", "/filter", "/tail", "/stream"] {
                let server = setup.serve_handler(async move |ctx: &mut RequestCtx| -> Result {
                    let sum = (target == "/trailer").then_some("7");
                    ctx.set_body_source(Pieces(pieces, sum), Some(9));
                    ctx.response.set_content_type("text/plain");
                    match target {
                        "/filter" => ctx.add_filter(Signature("|signed")),
                        "/tail" => _ = ctx.response.append_body("abcd"),
                        "/stream" => _ = ctx.stream().await,
                        _ => {}
                    }
                    Ok(())
                });
                assert!(server.try_get("/").await.is_err(), "{pieces:?} {target}");
            }
        }
    });
}
