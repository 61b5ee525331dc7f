//! Going to another upstream, and only when that is safe.

use std::io;

use tokio::io::DuplexStream;
use zerohttp::client::{BalancedClient, ClientBuilder};
use zerohttp::handlers::ReverseProxy;
use zerohttp::{Client, Method, Server};

use crate::support::*;

/// The first backend is tried first.
fn over(backends: [ClientBuilder; 2]) -> ReverseProxy {
    let backends = backends.map(|client| client.max_attempts(1).build_host("a").unwrap());
    ReverseProxy::over(BalancedClient::new(backends).round_robin())
}

fn unreachable() -> ClientBuilder {
    Client::builder()
        .dialer(async |_| Err::<DuplexStream, _>(io::ErrorKind::ConnectionRefused.into()))
}

/// Reads a whole request, and closes.
fn dying() -> ClientBuilder {
    in_memory(async |mut peer| peer.request().await.map(drop)).0
}

#[test]
fn a_request_goes_on_if_it_never_left_or_can_be_repeated() {
    type Backend = fn() -> ClientBuilder;
    let cases: [(Backend, _, _, _); 8] = [
        (unreachable, Method::POST, 10, 200),
        (unreachable, Method::POST, 500_000, 200),
        (dying, Method::GET, 0, 200),
        (dying, Method::PUT, 10, 200),
        (dying, Method::PUT, 65_536, 200),
        (dying, Method::PUT, 65_537, 502),
        (dying, Method::POST, 10, 502),
        (dying, Method::POST, 30_000, 502),
    ];
    in_each_setup(async |setup| {
        for ((first, method, len, status), is_chunked) in
            cases.iter().flat_map(|it| [(it, false), (it, true)])
        {
            let (second, log) = answering(|_| ok(""));
            let gateway = setup.serve(Server::new(over([first(), second])));
            let (mut request, body) = (request(method.clone(), "/"), "x".repeat(*len));
            if is_chunked {
                request.trailers_mut().set("Sum", "7");
            }
            let response = gateway.request(request.set_body(&body)).await;
            assert_eq!(response.status(), *status, "{method} {len} {is_chunked}");
            let seen = Vec::from_iter(
                log.requests().into_iter().map(|it| (it.body, !it.trailers.is_empty())),
            );
            assert!(seen == Vec::from_iter((*status == 200).then_some((body, is_chunked))));
        }
    });
}

#[test]
fn a_streamed_put_goes_to_its_only_upstream_again_if_the_pooled_connection_closes() {
    in_each_setup(async |setup| {
        let (client, _) = in_memory(async |mut peer| {
            peer.request().await?;
            peer.send(ok("")).await?;
            peer.head().await.map(drop)
        });
        let gateway = setup.serve(Server::new(crate::proxy_to(client)));
        for (method, status) in [(Method::PUT, 200), (Method::PUT, 200), (Method::POST, 502)] {
            let response = gateway.request(request(method, "/").set_body([b'x'; 30_000])).await;
            assert_eq!(response.status(), status);
        }
    });
}

#[test]
fn the_status_and_the_log_say_what_failed() {
    in_each_setup(async |setup| {
        let log = LogCapture::new(tracing::Level::ERROR);
        log.watch_this_thread();
        let gateway = setup.serve(Server::new(over([unreachable(), unreachable()])));
        assert_eq!(summary(&gateway.get("/").await), "502 Bad Gateway");
        assert!(log.text().contains("a:80") && log.text().contains("refused"), "{}", log.text());

        let gateway = setup.serve(Server::new(ReverseProxy::over(BalancedClient::new([]))));
        assert_eq!(gateway.status("/").await, 503);
    });
}

#[test]
fn a_redirect_is_passed_on_even_by_a_client_that_would_follow_it() {
    in_each_setup(async |setup| {
        let (client, _) = answering(|_| reply(302, "Location: /b\r\n", ""));
        let gateway = setup.serve(Server::new(crate::proxy_to(client.max_redirects(5))));
        assert_eq!(gateway.status("/").await, 302);
    });
}

#[cfg(feature = "http2")]
#[test]
fn a_streamed_post_that_an_upstream_refuses_is_sent_again() {
    use zerohttp::{Http2Settings, RequestCtx};
    in_each_setup(async |setup| {
        let echo = async |ctx: &mut RequestCtx| _ = ctx.response.set_body(ctx.request.body());
        let upstream = Server::new(echo).http2(Http2Settings::new()).max_requests_per_connection(1);
        let upstream = Setup { is_http2: true, ..setup }.serve_as_is(upstream);
        let gateway = setup.serve(Server::new(crate::proxy_to(upstream.client())));
        let post = async |body: String| {
            let response = gateway.request(request(Method::POST, "/").set_body(&body)).await;
            assert!(response.body() == body.as_bytes(), "{response:?}");
        };
        tokio::join!(post("a".repeat(20_000)), post("b".repeat(20_000)));
        assert_eq!(upstream.stats().requests, 2);
    });
}
