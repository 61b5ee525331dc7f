//! hyper as the client and as the server, also on a link with a long round trip.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http2::SendRequest;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use zerohttp::client::ClientBuilder;
use zerohttp::{Client, Http2Settings, RequestCtx, Result, Server, streaming};

use crate::support::*;

pub async fn hyper_client<B>(stream: impl Io) -> SendRequest<B>
where
    B: hyper::body::Body<Data: Send, Error: std::error::Error + Send + Sync>
        + Send
        + Unpin
        + 'static,
{
    let handshake =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
    let (sender, connection) = handshake.await.unwrap();
    tokio::spawn(connection);
    sender
}

/// A stream to hyper, which sends each request's body, trailers and `Note` back.
fn hyper_echo() -> Box<dyn Io> {
    let echo = hyper::service::service_fn(async |request: http::Request<Incoming>| {
        let (head, body) = request.into_parts();
        let mut response = http::Response::new(body);
        response.headers_mut().extend(
            head.headers
                .get("note")
                .map(|it| ("note".parse::<http::HeaderName>().unwrap(), it.clone())),
        );
        Ok::<_, Infallible>(response)
    });
    let (ours, theirs) = tokio::io::duplex(1 << 16);
    let mut builder = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    tokio::spawn(
        builder.max_header_list_size(1 << 16).serve_connection(TokioIo::new(theirs), echo),
    );
    Box::new(ours)
}

async fn relay(ctx: &mut RequestCtx) -> Result {
    ctx.response.set_header("Note", ctx.request.header("note").unwrap_or_default());
    let (mut body, mut out) = (ctx.body_reader(), ctx.stream().await?);
    while let Some(chunk) = body.chunk().await? {
        out.write_all(chunk).await?;
    }
    ctx.response.trailers_mut().clone_from(body.trailers());
    Ok(())
}

fn client_to(dial: impl Fn() -> Box<dyn Io> + Send + Sync + 'static) -> ClientBuilder {
    let client = Client::builder().http2_prior_knowledge(Http2Settings::new());
    client.dialer(move |_| std::future::ready(Ok(dial())))
}

/// A field and a body for each call. They churn the tables, and some need CONTINUATION frames.
fn message(number: u64) -> (String, Bytes) {
    let mut dice = Dice(number);
    let note =
        (0..dice.scaled(&[10, 300, 30_000])).map(|_| char::from(b'!' + dice.below(94) as u8));
    (note.collect(), vec![number as u8; Dice(!number).scaled(&[1, 100, 20_000, 400_000])].into())
}

async fn post_by_hyper(mut sender: SendRequest<Full<Bytes>>, (note, body): (String, Bytes)) {
    let request =
        http::Request::post("http://a/").header("note", &note).body(Full::new(body.clone()));
    let response = sender.send_request(request.unwrap()).await.unwrap();
    assert_eq!(response.headers()["note"], note);
    assert!(response.collect().await.unwrap().to_bytes() == body);
}

async fn post_by_us(client: &Client, (note, body): (String, Bytes)) {
    let call = client.post("http://a/").header("Note", &note).edit(|request| {
        request.set_body_shared(body.clone());
        if note.len().is_multiple_of(3) {
            request.trailers_mut().set("Sum", "7");
        }
    });
    let response = call.await.unwrap();
    assert_eq!(response.header("note"), Some(&*note));
    assert_eq!(response.trailers().contains("sum"), note.len().is_multiple_of(3));
    assert!(response.body() == body);
}

#[test]
fn hyper_as_the_client() {
    over_http2(async |setup| {
        let server = setup.serve(Server::new(streaming(relay)));
        let sender = hyper_client(server.dial()).await;
        let fits = |message: &(String, Bytes)| message.0.len() < 16_000;
        join_all((0..100).map(message).filter(fits).map(|it| post_by_hyper(sender.clone(), it)))
            .await;
        assert_eq!(server.stats().connections_accepted, 1);
    });
}

#[tokio::test]
async fn hyper_as_the_server() {
    let client = client_to(hyper_echo).timeout(PATIENCE).build();
    join_all((0..100).map(|number| post_by_us(&client, message(number)))).await;
    assert_eq!(client.stats().dials, 1);
}

#[test]
fn both_sides_together() {
    over_http2(async |setup| {
        let server = setup.serve(Server::new(streaming(relay)));
        let client = server.client().build();
        join_all((0..100).map(|number| post_by_us(&client, message(number)))).await;
    });
}

/// Puts 25 ms in each direction before `stream`.
fn far(stream: Box<dyn Io>) -> Box<dyn Io> {
    let (ours, middle) = tokio::io::duplex(1 << 16);
    let [near, far] = [Box::new(middle), stream].map(tokio::io::split);
    for (mut from, mut to) in [(near.0, far.1), (far.0, near.1)] {
        let (sender, mut in_flight) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            loop {
                let mut bytes = Vec::with_capacity(1 << 16);
                from.read_buf(&mut bytes).await.ok().filter(|&len| len > 0)?;
                sender.send((Instant::now() + Duration::from_millis(25), bytes)).ok()?;
            }
            #[expect(unreachable_code, reason = "it gives the block its type")]
            Some(())
        });
        tokio::spawn(async move {
            while let Some((arrival, bytes)) = in_flight.recv().await {
                sleep_until(arrival).await;
                _ = to.write_all(&bytes).await;
            }
        });
    }
    Box::new(ours)
}

/// The clock is simulated, so this counts round trips.
#[test]
fn one_stream_needs_no_more_round_trips_than_hypers() {
    over_http2(async |setup| {
        let message = || (String::from("x"), Bytes::from(vec![0; 16 << 20]));
        let start = Instant::now();
        post_by_hyper(hyper_client(far(hyper_echo())).await, message()).await;
        let hypers = start.elapsed();

        let server = setup.serve(Server::new(streaming(relay)).max_body_size(u64::MAX));
        let stream = std::sync::Mutex::new(Some(far(server.dial())));
        let (start, client) =
            (Instant::now(), client_to(move || stream.lock().unwrap().take().unwrap()));
        post_by_us(&client.build(), message()).await;
        println!("16 MiB each way: {:?}, and with hyper {hypers:?}", start.elapsed());
        assert!(start.elapsed() <= hypers);
    });
}
