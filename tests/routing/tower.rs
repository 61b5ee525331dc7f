use std::io;
use std::net::SocketAddr;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::Extension;
use axum::routing::{any, get, post};
use futures_util::{StreamExt, future::LocalBoxFuture, stream};
use http::{HeaderMap, HeaderValue, Uri, header};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use tower_http::set_header::SetResponseHeaderLayer;
use tower_service::Service;
use zerohttp::handlers::Router;
use zerohttp::handlers::tower::{ConvertError, HandlerService, RequestBody, ServiceHandler};
use zerohttp::testing::TestServer;
use zerohttp::{Handler, Method, Request, RequestCtx, Response, Result, Server, streaming};

use crate::support::{post as post_head, *};

fn app() -> axum::Router {
    let fails_later = async || {
        let failure = async {
            tokio::task::yield_now().await;
            Err(io::Error::other("gave up"))
        };
        Body::from_stream(stream::iter([Ok("start")]).chain(stream::once(failure)))
    };
    let elsewhere = async |body: Body| {
        tokio::spawn(body.collect()).await.unwrap().unwrap().to_bytes().len().to_string()
    };
    let cookies = axum::response::AppendHeaders([("set-cookie", "a=1"), ("set-cookie", "b=2")]);
    axum::Router::new()
        .route("/peer", get(async |peer: Extension<SocketAddr>| peer.to_string()))
        .route("/cookies", get(async move || cookies))
        .route("/large", get(async || vec![b'x'; 1 << 20]))
        .route("/echo", post(async |body: Body| body))
        .route("/size", post(async |body: Bytes| body.len().to_string()))
        .route("/elsewhere", post(elsewhere))
        .route("/cut", get(fails_later))
        .route("/short", get(async || ([(header::CONTENT_LENGTH, "9")], "short")))
        .layer(SetResponseHeaderLayer::overriding(header::SERVER, HeaderValue::from_static("axum")))
}

fn app_server() -> Server {
    let handler = ServiceHandler::new(app()).extensions(|ctx, extensions| {
        extensions.insert(ctx.remote_addr());
    });
    let handler = handler.around(async |ctx, next| {
        ctx.response.set_header("Server", "outer").set_header("Set-Cookie", "outer=0");
        next.run(ctx).await
    });
    Server::new(handler).max_body_size(1 << 20)
}

/// In memory only, where a peer can be given an address.
#[tokio::test]
async fn an_app_is_told_the_peers_address() {
    let answer = TestServer::from(app_server()).get("/peer").await.unwrap();
    assert_eq!(summary(&answer), "200 127.0.0.1:49152");
}

#[test]
fn an_app_with_layers_answers() {
    in_each_setup(async |setup| {
        let server = setup.serve(app_server());
        assert_eq!(server.get("/missing").await.status(), 404);
        let answer = server.get("/cookies").await;
        assert!(answer.headers().get_all("server").eq(["axum"]));
        assert!(answer.headers().get_all("set-cookie").eq(["outer=0", "a=1", "b=2"]));
        for (line, len) in [("GET /large", 1 << 20), ("HEAD /large", 0)] {
            let answer = server.call(line, &[]).await;
            assert_eq!((answer.content_length(), answer.body().len()), (Some(1 << 20), len));
        }
    });
}

#[test]
fn bodies_stream_both_ways_with_their_trailers() {
    in_each_setup(async |setup| {
        let server = setup.serve(app_server());
        let (mut request, mut response) = (Request::new(), Response::new());
        request.set_method(Method::POST).set_uri("http://a/echo").unwrap();
        let talk = async {
            let (mut upload, reply) = server.client().build().open(&request).await.unwrap().split();
            upload.write_all("one").await.unwrap();
            let mut download = reply.response(&mut response).await.unwrap();
            assert_eq!(download.chunk().await.unwrap(), Some(&b"one"[..]));
            upload.write_all("two").await.unwrap();
            assert_eq!(download.chunk().await.unwrap(), Some(&b"two"[..]));
            upload.trailers_mut().set("X-Sum", "6");
            upload.finish().await.unwrap();
            assert_eq!(download.chunk().await.unwrap(), None);
            assert_eq!(download.trailers().get("x-sum"), Some("6"));
        };
        talk.await;

        request.set_body(vec![7; 1 << 20]);
        assert_eq!(server.request(&mut request).await.body(), request.body());
        request.set_uri("/elsewhere").unwrap();
        assert_eq!(summary(&server.request(&mut request).await), "200 1048576");
    });
}

#[test]
fn the_servers_rules_for_bodies_hold() {
    in_each_setup(async |setup| {
        let server = setup.serve(app_server());
        let cases = [
            (expecting("/missing", 5), "404"),
            (expecting("/size", 2 << 20), "413"),
            (expecting("/size", 5) + "hello", "100"),
            (chunked("/size", "5\r\nhel"), "400"),
            ("GET /short HTTP/1.1\r\nHost: a\r\n\r\n".into(), "500"),
        ];
        for (request, status) in cases {
            let answer = server.exchange(&request).await;
            assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{request}: {answer}");
        }
        assert!(server.try_get("/cut").await.is_err());
    });
}

#[test]
fn a_body_is_read_from_wherever_it_is_moved_to_until_its_request_ends() {
    in_each_setup(async |setup| {
        let (sender, mut bodies) = mpsc::unbounded_channel();
        let hand_over = async move |body: Body| {
            sender.send(body).unwrap();
            tokio::time::sleep(secs(5)).await;
        };
        let app = axum::Router::<()>::new().fallback(hand_over);
        let server = setup.serve(Server::new(ServiceHandler::new(app)));
        let mut peer = server.send(post_head("/", "Content-Length: 9")).await;
        let mut body = bodies.recv().await.unwrap();
        for piece in ["one", "two"] {
            peer.send(piece).await;
            assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), piece);
        }
        let error = body.frame().await.unwrap().unwrap_err();
        assert_eq!(error.to_string(), "the request ended before its body");
    });
}

#[test]
fn a_service_that_fails_with_the_requests_body_blames_the_client() {
    #[derive(Clone)]
    struct Collects;

    impl Service<http::Request<RequestBody>> for Collects {
        type Response = http::Response<Body>;
        type Error = io::Error;
        type Future = LocalBoxFuture<'static, io::Result<Self::Response>>;

        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }

        fn call(&mut self, request: http::Request<RequestBody>) -> Self::Future {
            Box::pin(async { request.collect().await.map(|_| http::Response::default()) })
        }
    }

    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(ServiceHandler::new(Collects)).max_body_size(4));
        for (chunks, status) in [("5\r\nhello\r\n0\r\n\r\n", "413"), ("3\r\nhe", "400")] {
            let answer = server.exchange(chunked("/", chunks)).await;
            assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{chunks}: {answer}");
        }
    });
}

#[test]
fn the_service_sees_the_path_that_was_routed() {
    in_each_setup(async |setup| {
        let says_uri = || ServiceHandler::new(any::<_, _, ()>(async |uri: Uri| uri.to_string()));
        let server =
            setup.serve_handler(Router::new().nest("/in/{x}", says_uri()).fallback(says_uri()));
        let cases = [
            ("/a%2Fb/%41?q=%20", "/a%2Fb/%41?q=%20"),
            ("/admin/%2e%2e//x/.", "/x/"),
            ("/<é>?\"`", "/%3C%C3%A9%3E?%22%60"),
            ("/a|[^]{}\\?|[^]{}\\", "/a|[^]{}\\?|[^]{}\\"),
            ("/a//b//?c//d", "/a/b/?c//d"),
            ("/a/..?q", "/?q"),
            ("/in/1", "/"),
            ("/in/1?q", "/?q"),
            ("//in//1//a//b", "/a/b"),
            ("/x/../in/1/a/%2e/b/..", "/a/"),
            ("/in/1/a%20b/?q", "/a%20b/?q"),
            ("http://h:1/in/1/a", "http://h:1/a"),
        ];
        for (target, seen) in cases {
            let answer = server.exchange(format!("GET {target} HTTP/1.1\r\nHost: a\r\n\r\n")).await;
            assert!(answer.ends_with(&format!("\r\n\r\n{seen}")), "{target}: {answer}");
        }
    });
}

#[test]
fn a_silent_event_stream_is_dropped_when_its_client_leaves() {
    in_each_setup(async |setup| {
        let (started, mut streams) = mpsc::unbounded_channel();
        let events = async move || {
            let (events, mut queue) = mpsc::channel::<io::Result<Bytes>>(1);
            started.send(events).unwrap();
            let body = Body::from_stream(stream::poll_fn(move |cx| queue.poll_recv(cx)));
            ([(header::CONTENT_TYPE, "text/event-stream")], body)
        };
        let server = setup.serve_handler(ServiceHandler::new(get::<_, _, ()>(events)));
        let visit = async {
            let mut client = server.dial();
            client.write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n").await.unwrap();
            assert_eq!(client.read_u8().await.unwrap(), b'H');
            drop(client);
            streams.recv().await.unwrap().closed().await;
        };
        tokio::time::timeout(Duration::from_secs(1), visit).await.unwrap();
    });
}

#[test]
fn messages_convert_both_ways() {
    let theirs = http::Request::put("https://example.com:8443/a%20b?c").header("x-a", "1");
    let request =
        Request::try_from(theirs.header("x-a", &b"\xe9"[..]).body("hi").unwrap()).unwrap();
    assert_eq!((request.path(), request.host()), ("/a b", Some("example.com:8443")));
    let (head, body) = http::Request::<Bytes>::try_from(&request).unwrap().into_parts();
    assert_eq!((head.method, &body[..]), (Method::PUT, &b"hi"[..]));
    assert_eq!(head.uri, "https://example.com:8443/a%20b?c");
    assert!(head.headers.get_all("x-a").iter().map(HeaderValue::as_bytes).eq([b"1", b"\xe9"]));

    let theirs = http::Response::builder().status(418).header("x-b", "2").body(vec![1]).unwrap();
    let mut response = Response::try_from(theirs).unwrap();
    let (head, body) = http::Response::<Bytes>::try_from(&response).unwrap().into_parts();
    assert!(head.status == 418 && head.headers["x-b"] == "2" && body[..] == [1]);
    response.set_body_reader(tokio::io::empty(), None);
    let refusal = http::Response::<Bytes>::try_from(&response).unwrap_err();
    assert_eq!(refusal, ConvertError::BodyNotInMemory);
}

fn as_service() -> axum::Router {
    async fn describe(ctx: &mut RequestCtx) {
        let request = &ctx.request;
        let (method, host, len) = (request.method(), request.host().unwrap(), request.body().len());
        write!(ctx.response, "{method} {host} {:?} {len}", request.query("q"));
    }
    async fn echo(ctx: &mut RequestCtx) -> Result {
        let (mut body, mut out) = (ctx.body_reader(), ctx.stream().await?);
        while let Some(chunk) = body.chunk().await? {
            out.write_all(chunk).await?;
        }
        ctx.response.trailers_mut().clone_from(body.trailers());
        Ok(())
    }
    let router = Router::new().any("/", describe).post("/echo", streaming(echo));
    let service = HandlerService::new(Server::new(router).max_body_size(1 << 20)).unwrap();
    axum::Router::new().nest_service("/zero", service)
}

#[tokio::test]
async fn a_handler_runs_inside_axum() {
    let mut app = as_service();
    let cases = [
        (Method::GET, "http://example.com/zero?q=1", 0, 200, "GET example.com Some(\"1\") 0"),
        (Method::PUT, "/zero", 1 << 20, 200, "PUT localhost None 1048576"),
        (Method::HEAD, "/zero", 0, 200, ""),
        (Method::PUT, "/zero", 2 << 20, 413, "body exceeds"),
        (Method::GET, "/zero/missing", 0, 404, "Not Found"),
    ];
    for (method, uri, len, status, start) in cases {
        let request = http::Request::builder().method(method).uri(uri);
        let response = app.call(request.body(Body::from(vec![0; len])).unwrap()).await.unwrap();
        assert_eq!(response.status(), status, "{uri} {len}");
        let body = response.into_body().collect().await.unwrap().to_bytes();
        assert!(body.starts_with(start.as_bytes()), "{body:?}");
    }
}

#[tokio::test]
async fn a_handler_inside_axum_streams_and_passes_on_a_failure() {
    let mut app = as_service();
    let trailers = HeaderMap::from_iter([(header::ETAG, HeaderValue::from_static("1"))]);
    for last in [Ok(Frame::trailers(trailers.clone())), Err(io::Error::other("gave up"))] {
        let expected = last.is_ok().then_some(&trailers);
        let (frames, mut queue) = mpsc::unbounded_channel();
        let body = StreamBody::new(stream::poll_fn(move |cx| queue.poll_recv(cx)));
        let request = http::Request::post("/zero/echo").body(body).unwrap();
        let mut body = app.call(request).await.unwrap().into_body();
        frames.send(Ok(Frame::data(Bytes::from("one")))).unwrap();
        assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), "one");
        frames.send(last).unwrap();
        drop(frames);
        let rest = body.collect().await.ok();
        assert_eq!(rest.as_ref().map(|rest| rest.trailers().unwrap()), expected);
    }
}
