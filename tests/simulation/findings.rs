//! Faults that seeds and fuzzers have found, each cut down to its cause.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
use tokio::time::sleep;
use zerohttp::testing::TestServer;
use zerohttp::{Method, Request, RequestCtx, Response, Server, streaming};

#[tokio::test(start_paused = true)]
async fn trailers_of_an_empty_body_that_came_during_the_upload_are_kept() {
    let server = TestServer::new(streaming(async |ctx: &mut RequestCtx| {
        ctx.response.trailers_mut().set("Sum", "0");
    }));
    let client = server.client().build_host("a.test").unwrap();
    let (mut request, mut response) = (Request::new(), Response::new());
    request.set_method(Method::PUT).set_body(vec![0; 200_000]);

    let mut download =
        server.run(client.send_streaming(&mut request, &mut response)).await.unwrap();
    download.read_body(&mut response).await.unwrap();
    assert_eq!([download.trailers(), response.trailers()].map(|it| it.get("sum")), [Some("0"); 2]);
}

#[tokio::test(start_paused = true)]
async fn a_write_timeout_does_not_pass_to_the_next_user_of_the_context() {
    const GET: &[u8] = b"GET / HTTP/1.1\r\nHost: a\r\n\r\n";
    const ANSWER: &str = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";
    let server = Server::new(async |_: &mut RequestCtx| {}).send_date(false).into_local();
    // One answer fills a pipe, so not a byte of the next can be written.
    let [(mut deaf, first), (mut slow, second)] = [(); 2].map(|()| duplex(ANSWER.len()));

    let clients = async {
        for (is_slow, seconds) in [(true, 1), (false, 1), (false, 31), (true, 1)] {
            if is_slow { &mut slow } else { &mut deaf }.write_all(GET).await.unwrap();
            sleep(Duration::from_secs(seconds)).await;
        }
        let mut answers = String::new();
        slow.read_to_string(&mut answers).await.unwrap();
        assert_eq!(answers, ANSWER.repeat(2));
    };
    tokio::join!(clients, server.serve_connection(first), server.serve_connection(second));
}

#[tokio::test(start_paused = true)]
async fn an_exchange_whose_upload_fails_leaves_no_earlier_response() {
    let server = TestServer::new(async |_: &mut RequestCtx| {});
    let client = server.client().build_host("a.test").unwrap();
    let (mut request, mut response) = (Request::new(), Response::new());
    request.set_method(Method::PUT).set_content_length(5);
    response.set_header("Earlier", "1").set_body("earlier");

    let exchange = server.run(client.open(&request)).await.unwrap();
    assert!(server.run(exchange.response(&mut response)).await.is_err());
    assert!(response.headers().is_empty() && response.body().is_empty());
}
