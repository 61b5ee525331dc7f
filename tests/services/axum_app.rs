//! One axum app, on this server and on hyper.

use std::convert::Infallible;
use std::future::{IntoFuture, pending};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{ConnectInfo, Multipart, Path, Query, State, WebSocketUpgrade};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::sse::{Event, Sse};
use axum::routing::{any, get, post};
use axum::{Json, Router};
use futures_util::stream;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tower_http::set_header::SetResponseHeaderLayer;
use tower_http::timeout::TimeoutLayer;
use zerohttp::Server;

use crate::support::*;

/// Each request that waits holds a clone of `waiting`.
fn app(waiting: &Arc<()>) -> Router {
    let echo = async |upgrade: WebSocketUpgrade| {
        upgrade.protocols(["v1"]).on_upgrade(async |mut socket| {
            while let Some(Ok(message)) = socket.recv().await {
                _ = socket.send(message).await;
            }
        })
    };
    let parts = async |mut form: Multipart| {
        let mut seen = Vec::new();
        while let Some(part) = form.next_field().await.unwrap() {
            seen.push((part.file_name().map(String::from), part.text().await.unwrap()));
        }
        Json(seen)
    };
    let events = async || {
        Sse::new(stream::iter(
            ["a", "b\nc"].map(|it| Ok::<_, Infallible>(Event::default().data(it))),
        ))
    };
    let wait = async |State(waiting): State<std::sync::Weak<()>>| {
        let _held = waiting.upgrade();
        pending::<()>().await;
    };
    let slow =
        TimeoutLayer::with_status_code(StatusCode::GATEWAY_TIMEOUT, Duration::from_millis(1));
    Router::new()
        .route(
            "/peer",
            get(async |ConnectInfo(peer): ConnectInfo<SocketAddr>| peer.ip().to_string()),
        )
        .route(
            "/key/{*key}",
            get(async |Path(key): Path<String>, uri: axum::http::Uri| format!("{key} {uri}")),
        )
        .route(
            "/typed/{id}",
            post(async |id: Path<u8>, query: Query<Value>, body: Json<Value>| {
                Json(json!([*id, *query, *body]))
            }),
        )
        .route("/untyped", get(async || Body::from("bare")))
        .route(
            "/echo",
            post(async |fields: HeaderMap, body: Bytes| {
                format!("{:?} {body:?}", fields.get("content-type"))
            }),
        )
        .route("/ws", any(echo))
        .route("/refuse", any(async |_: WebSocketUpgrade| StatusCode::FORBIDDEN))
        .route("/parts", post(parts))
        .route("/events", get(events))
        .route("/wait", get(wait))
        .route("/slow", get(wait).layer(slow))
        .layer(SetResponseHeaderLayer::overriding(
            header::CACHE_CONTROL,
            HeaderValue::from_static("no-store"),
        ))
        .with_state(Arc::downgrade(waiting))
}

const UPGRADE: &str = "Connection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
    Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Protocol: v1\r\n";

/// All that a client learns on one connection, but for the date and how a body is framed.
async fn transcript(addr: SocketAddr) -> Vec<String> {
    let form =
        "--b\r\nContent-Disposition: form-data; name=f; filename=a.txt\r\n\r\ntext\r\n--b--\r\n";
    let calls = [
        ("GET /peer", "", ""),
        ("GET /key/https://a.example/x//y/../%2F?a=%20", "", ""),
        ("POST /typed/7?a=b", "Content-Type: application/json\r\n", "[1]"),
        ("POST /typed/700", "Content-Type: application/json\r\n", "[1]"),
        ("POST /typed/7", "", "[1]"),
        ("GET /untyped", "", ""),
        ("POST /echo", "", "body"),
        ("POST /parts", "Content-Type: multipart/form-data; boundary=b\r\n", form),
        ("GET /events", "", ""),
        ("GET /slow", "", ""),
        ("DELETE /peer", "", ""),
        ("GET /nowhere", "", ""),
        ("GET /ws", "", ""),
        ("GET /refuse", UPGRADE, ""),
        ("GET /ws", UPGRADE, ""),
    ];
    let (mut client, mut seen) = (send_to(addr, "").await, Vec::new());
    for (line, fields, body) in calls {
        let len = body.len();
        client
            .send(format!(
                "{line} HTTP/1.1\r\nHost: a\r\n{fields}Content-Length: {len}\r\n\r\n{body}"
            ))
            .await;
        let answer = if (line, fields) == ("GET /ws", UPGRADE) {
            client.head().await
        } else {
            client.answer().await
        };
        let is_shown = |it: &&str| {
            !["date", "content-length", "transfer-"].iter().any(|name| it.starts_with(name))
        };
        let head = answer.head.to_lowercase();
        let mut fields = Vec::from_iter(head.lines().filter(is_shown));
        fields.sort_unstable();
        seen.push(format!("{line}: {fields:?} {}", answer.body));
    }
    client.send(b"\x81\x82\0\0\0\0hi").await;
    let mut echoed = [0; 4];
    tokio::io::AsyncReadExt::read_exact(&mut client.stream, &mut echoed).await.unwrap();
    seen.push(echoed.escape_ascii().to_string());
    seen
}

#[tokio::test]
async fn it_gives_the_same_answers_and_is_dropped_when_its_clients_leave() {
    let (listener, waiting) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(()));
    let (hyper, ours) = (listener.local_addr().unwrap(), start(Server::axum(app(&waiting))));
    let service = app(&waiting).into_make_service_with_connect_info::<SocketAddr>();
    tokio::spawn(axum::serve(listener, service).into_future());

    let (theirs, own) = (transcript(hyper).await, transcript(ours.local_addr()).await);
    theirs.iter().zip(&own).for_each(|(theirs, own)| assert_eq!(theirs, own));
    assert_eq!(own.last().unwrap(), r"\x81\x02hi");

    for addr in [hyper, ours.local_addr()] {
        let mut clients = Vec::new();
        for _ in 0..20 {
            clients.push(send_to(addr, crate::support::get("/wait")).await);
        }
        eventually(|| Arc::strong_count(&waiting) == 21).await;
        drop(clients);
        eventually(|| Arc::strong_count(&waiting) == 1).await;
    }
    eventually(|| ours.stats().connections_open == 0).await;
}

#[test]
fn trailers_behind_an_exact_size_arrive_whether_or_not_they_are_ready_at_once() {
    use http_body_util::{BodyExt, Full};
    in_each_setup(async |setup| {
        let app = Router::new().route(
            "/{wait}",
            get(async |Path(wait): Path<u64>| {
                Body::new(Full::new(Bytes::from("body")).with_trailers(async move {
                    if wait > 0 {
                        tokio::time::sleep(secs(wait)).await;
                    }
                    Some(Ok(HeaderMap::from_iter([(header::ETAG, HeaderValue::from(7))])))
                }))
            }),
        );
        let server = setup.serve(Server::axum(app));
        for (target, etag) in [("/0", Some("7")), ("/4", Some("7")), ("/99999", None)] {
            let response = server.get(target).await;
            assert_eq!((brief(&response), response.trailers().get("etag")), ((200, "body"), etag));
        }
    });
}
