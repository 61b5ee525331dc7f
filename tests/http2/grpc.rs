//! A tonic service behind the tower bridge, called by tonic over hyper.

use std::convert::Infallible;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use http::uri::PathAndQuery;
use tonic::body::Body;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::{Code, Request, Response, Status, Streaming};
use tower_service::Service;
use zerohttp::Server;
use zerohttp::handlers::ReverseProxy;
use zerohttp::handlers::tower::{RequestBody, ServiceHandler};

use crate::peers::hyper_client;
use crate::support::*;

/// Messages are their bytes, so no code has to be generated.
struct Plain;

impl Codec for Plain {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Plain {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, item: Bytes, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.put(item);
        Ok(())
    }
}

impl Decoder for Plain {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, input: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(input.copy_to_bytes(input.remaining())))
    }
}

#[derive(Clone)]
struct ServiceFn<F>(F);

impl<F: FnMut(R) -> U, R, U: Future<Output = Result<T, E>> + Send + 'static, T, E> Service<R>
    for ServiceFn<F>
{
    type Response = T;
    type Error = E;
    type Future = BoxFuture<'static, Result<T, E>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), E>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: R) -> Self::Future {
        self.0(request).boxed()
    }
}

async fn shout(request: Request<Bytes>) -> Result<Response<Bytes>, Status> {
    match request.into_inner() {
        word if word.is_empty() => Err(Status::invalid_argument("nothing to shout")),
        word => Ok(Response::new(word.to_ascii_uppercase().into())),
    }
}

async fn route(request: http::Request<RequestBody>) -> Result<http::Response<Body>, Infallible> {
    let mut grpc = tonic::server::Grpc::new(Plain);
    let each = async |words: Request<Streaming<Bytes>>| {
        let shouted = words
            .into_inner()
            .then(async |word| shout(Request::new(word?)).await.map(Response::into_inner));
        Ok(Response::new(shouted.boxed()))
    };
    Ok(match request.uri().path() {
        "/Shout/Once" => grpc.unary(ServiceFn(shout), request).await,
        _ => grpc.streaming(ServiceFn(each), request).await,
    })
}

#[test]
fn unary_and_two_way_calls() {
    over_http2(async |setup| {
        call(&setup.serve(Server::new(ServiceHandler::new(ServiceFn(route)))), secs(0)).await;
    });
}

#[test]
fn a_call_may_be_quiet_for_long() {
    over_http2(async |setup| {
        call(&setup.serve(Server::new(ServiceHandler::new(ServiceFn(route)))), secs(3000)).await;
    });
}

#[test]
fn only_a_grpc_call_may_pause_and_only_between_messages() {
    let gather = async |request: http::Request<RequestBody>| {
        _ = http_body_util::BodyExt::collect(request.into_body()).await;
        Ok::<_, Infallible>(http::Response::new(String::new()))
    };
    let cases: [(&str, &[&[u8]], u64); 6] = [
        ("application/grpc", &[], 3600),
        ("application/grpc+proto", &[b"\0\0\0", b"\0\x02a", b"b\0\0\0\0\0"], 3600),
        ("application/grpc", &[b"\0\0\0\0\x01a\0\0"], 30),
        ("application/grpc", &[b"\0\0\0\x01\0a"], 30),
        ("application/grpc-web", &[], 30),
        ("text/plain", &[b"\0\0\0\0\0"], 30),
    ];
    over_http2(async |setup| {
        let server = setup.serve(Server::new(ServiceHandler::new(ServiceFn(gather))));
        for (content_type, pieces, seconds) in cases {
            let head = format!("Content-Type: {content_type}\r\nTransfer-Encoding: chunked");
            let mut client = server.send(post("/", &head)).await;
            for piece in pieces {
                client
                    .send([format!("{:x}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat())
                    .await;
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            let start = tokio::time::Instant::now();
            client.head().await;
            assert_eq!(start.elapsed().as_secs_f64().round(), seconds as f64, "{pieces:?}");
        }
    });
}

#[test]
fn calls_pass_through_a_proxy_however_long_they_are_quiet() {
    over_http2(async |setup| {
        let upstream = setup.serve(Server::new(ServiceHandler::new(ServiceFn(route))));
        let proxy = ReverseProxy::over(upstream.client().build_host("a").unwrap());
        call(&setup.serve(Server::new(proxy)), secs(100)).await;
    });
}

/// Makes calls that succeed and calls that fail, with a `pause` before each message of a stream.
async fn call(server: &ServerUnderTest, pause: Duration) {
    let mut sender = hyper_client::<Body>(server.dial()).await;
    let channel = ServiceFn(move |request| sender.send_request(request));
    let mut grpc = tonic::client::Grpc::with_origin(channel, "http://a".parse().unwrap());
    let path = PathAndQuery::from_static;

    let answer = grpc.unary(Request::new("hello".into()), path("/Shout/Once"), Plain).await;
    assert_eq!(answer.unwrap().into_inner(), "HELLO");
    let refusal = grpc.unary(Request::new(Bytes::new()), path("/Shout/Once"), Plain).await;
    assert_eq!(refusal.unwrap_err().code(), Code::InvalidArgument);

    for (last, code) in [(None, Code::Ok), (Some(Bytes::new()), Code::InvalidArgument)] {
        let (words, mut queue) = tokio::sync::mpsc::unbounded_channel();
        let queue = futures_util::stream::poll_fn(move |cx| queue.poll_recv(cx));
        let call = grpc.streaming(Request::new(queue), path("/Shout/Each"), Plain);
        let mut answers = call.await.unwrap().into_inner();
        for (word, shouted) in [("one", "ONE"), ("two", "TWO")] {
            tokio::time::sleep(pause).await;
            words.send(word.into()).unwrap();
            assert_eq!(answers.message().await.unwrap().unwrap(), shouted);
        }
        last.map(|word| words.send(word));
        drop(words);
        assert_eq!(answers.message().await.map_or_else(|it| it.code(), |_| Code::Ok), code);
    }
}

#[test]
fn a_service_is_dropped_when_its_call_is_cancelled() {
    let silent = async |request: http::Request<RequestBody>| {
        if request.uri().path() == "/late" {
            std::future::pending::<()>().await;
        }
        let frames = futures_util::stream::pending::<Result<http_body::Frame<Bytes>, Infallible>>();
        Ok::<_, Infallible>(http::Response::new(http_body_util::StreamBody::new(frames)))
    };
    over_http2(async |setup| {
        let server = setup.serve(Server::new(ServiceHandler::new(ServiceFn(silent))));
        let mut client = crate::server::connect(&server).await;
        client.send([frames::open(1, "GET /late"), frames::open(3, "GET /quiet")].concat()).await;
        client.expect(&["3: 200"]).await;
        client.send([frames::cancel(1), frames::cancel(3)].concat()).await;
        tokio::time::sleep(secs(1)).await;
        assert_eq!(server.stats().contexts_busy, 0);
    });
}
