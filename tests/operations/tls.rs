//! Connections over TLS: their start, their traffic and their end.

use std::io::{ErrorKind, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep};
use zerohttp::rustls::version::{TLS12, TLS13};
use zerohttp::server::{ConnectionState, Tls};
use zerohttp::{RequestCtx, Result, Server};

use crate::support::*;

#[tokio::test]
async fn both_versions_are_served_resumed_and_described() {
    async fn describe(ctx: &mut RequestCtx) {
        let tls = ctx.tls().unwrap().clone();
        assert!(ctx.is_tls() && tls.peer_certificates().is_empty());
        assert_eq!(
            (tls.server_name(), tls.alpn_protocol()),
            (Some("localhost"), Some(&b"http/1.1"[..]))
        );
        write!(ctx.response, "{:?} {:?} {}", tls.version(), tls.cipher_suite(), tls.is_resumed());
    }
    let own = certificate("localhost");
    let server = start(Server::new(describe).tls(Tls::from_pem(own.pem(), own.key_pem()).unwrap()));
    for version in [&TLS12, &TLS13] {
        let mut config = trusting_in(&[version], &own).with_no_client_auth();
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        for resumed in [false, true] {
            let stream =
                secure(&config, TcpStream::connect(server.local_addr()).await.unwrap()).await;
            let cipher = stream.get_ref().1.negotiated_cipher_suite().unwrap().suite();
            let mut client = Hyper::on(stream).await;
            for _ in 0..2 {
                assert_eq!(
                    client.get("/").await,
                    format!("{:?} {cipher:?} {resumed}", version.version)
                );
            }
        }
    }
}

#[tokio::test]
async fn large_bodies_files_and_pipelines_arrive_whole() {
    let text: String = (0..300_000).map(|number| format!("{number},")).collect();
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(text.as_bytes()).unwrap();
    let (file, len) = (Arc::new(file), text.len() as u64);
    let (tls, config) = localhost();
    let server = start(
        Server::new(async move |ctx: &mut RequestCtx| match ctx.request.path() {
            "/file" => _ = ctx.response.set_body_file(file.clone(), 0..len),
            _ => _ = ctx.response.set_body(ctx.request.body()),
        })
        .tls(tls),
    );
    let post = format!("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: {len}\r\n\r\n{text}");
    let requests = GET.repeat(500) + &post + "GET /file HTTP/1.0\r\n\r\n";
    let stream = secure(&config, TcpStream::connect(server.local_addr()).await.unwrap()).await;
    let (mut reader, mut writer) = tokio::io::split(stream);
    let mut answers = String::new();
    let write = async { writer.write_all(requests.as_bytes()).await.and(writer.flush().await) };
    tokio::try_join!(write, reader.read_to_string(&mut answers)).unwrap();
    assert_eq!(answers.matches("HTTP/1.1 200 OK").count(), 502);
    assert_eq!(answers.matches(&text).count(), 2);
}

#[test]
fn only_a_whole_response_is_followed_by_the_closing_alert() {
    async fn stream(ctx: &mut RequestCtx) -> Result {
        ctx.stream().await?.write_all("part").await?;
        if ctx.request.path() == "/cut" { Err("failed")? } else { Ok(()) }
    }
    in_each_setup(async |setup| {
        let (tls, config) = localhost();
        let server = setup.serve(Server::new(stream).tls(tls));
        let cases = [
            ("ended by a close", "GET / HTTP/1.0\r\n\r\n", false, Ok(())),
            ("refused", "GET /\0 HTTP/1.1\r\n\r\n", false, Ok(())),
            ("idle for too long", GET, false, Ok(())),
            ("half-closed", GET, true, Ok(())),
            ("cut", "GET /cut HTTP/1.0\r\n\r\n", false, Err(ErrorKind::UnexpectedEof)),
        ];
        for (name, request, half_close, ending) in cases {
            let mut answer = Vec::new();
            let read = async {
                let mut stream = secure(&config, server.dial()).await;
                stream.write_all(request.as_bytes()).await?;
                if half_close {
                    stream.shutdown().await?;
                }
                stream.read_to_end(&mut answer).await.map(drop)
            };
            assert_eq!(read.await.map_err(|error| error.kind()), ending, "{name}");
            assert!(answer.starts_with(b"HTTP/1.1 "), "{name}");
        }
    });
}

#[test]
fn a_handshake_is_timed_as_a_whole_and_does_not_hold_up_a_shutdown() {
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(hello).tls(localhost().0));
        let dribble = async || {
            let (mut reader, mut writer) = tokio::io::split(server.dial());
            tokio::spawn(async move {
                writer.write_all(&[22, 3, 1, 2, 0]).await.unwrap();
                while writer.write_u8(1).await.is_ok() {
                    sleep(Duration::from_secs(3)).await;
                }
            });
            let start = Instant::now();
            assert_eq!(reader.read(&mut [0]).await.unwrap(), 0);
            start.elapsed().as_secs()
        };
        let start = Instant::now();
        assert_eq!(send_and_read_all(server.dial(), "").await, "");
        assert_eq!((start.elapsed().as_secs(), dribble().await), (10, 10));
        assert_eq!((server.stats().handshakes_failed, server.stats().connections_open), (2, 0));

        assert_eq!(tokio::join!(dribble(), async { server.shutdown() }).0, 1);
    });
}

#[test]
fn plain_http_is_told_of_its_mistake() {
    over_http1(async |setup| {
        let server = setup.serve(Server::new(hello).tls(localhost().0));
        let answer = server.get("/").await;
        assert_eq!(answer.status(), 400);
        assert!(answer.body().starts_with(b"this port speaks HTTPS"));
        assert!(!server.exchange([22, 3, 1, 0, 4, 9, 0, 0, 0]).await.contains("HTTP"));
        assert_eq!((server.stats().handshakes_failed, server.stats().requests), (2, 0));
    });
}

#[test]
fn another_protocol_is_handed_off_free_of_timeouts_until_a_shutdown() {
    in_each_setup(async |setup| {
        let own = certificate("localhost");
        let tls = Tls::builder()
            .add_certificate_pem(own.pem(), own.key_pem())
            .hand_off("panic", async |_, _| panic!("on purpose"))
            .hand_off("double", async |mut stream, from| {
                assert_eq!(from.connection().tls().unwrap().alpn_protocol(), Some(&b"double"[..]));
                let number = stream.read_u8().await.unwrap();
                stream.write_u8(number * 2).await.unwrap();
                from.stopping().await;
                stream.write_all(b"bye").await.unwrap();
                stream.shutdown().await.unwrap();
            });
        let states = Arc::new(Mutex::new(Vec::new()));
        let seen = Arc::clone(&states);
        let server =
            Server::new(hello).on_connection(move |_, state| seen.lock().unwrap().push(state));
        let server = setup.serve(server.tls(tls.build().unwrap()));
        let offering = async |protocols: &[&str]| {
            let mut config = trusting(&own);
            config.alpn_protocols = protocols.iter().map(|&name| name.into()).collect();
            secure_as("localhost", &config, server.dial()).await
        };
        let test = async {
            let mut double = offering(&["http/1.1", "double"]).await.unwrap();
            sleep(Duration::from_secs(3600)).await;
            double.write_u8(21).await.unwrap();
            assert_eq!(double.read_u8().await.unwrap(), 42);
            assert_eq!(*states.lock().unwrap(), [ConnectionState::New, ConnectionState::Hijacked]);

            assert!(offering(&["panic"]).await.unwrap().read_u8().await.is_err());
            assert!(offering(&["unknown"]).await.is_err());
            assert_eq!((server.stats().panics, server.stats().connections_open), (1, 1));
            for protocols in [&[][..], &["http/1.0"], &["unknown", "http/1.1"]] {
                assert_eq!(
                    Hyper::on(offering(protocols).await.unwrap()).await.get("/").await,
                    "hello"
                );
            }
            server.shutdown();
            assert_eq!(send_and_read_all(double, "").await, "bye");
        };
        test.await;
    });
}

#[tokio::test]
async fn another_crate_can_serve_a_handed_off_connection() {
    let own = certificate("localhost");
    let tls = Tls::builder().add_certificate_pem(own.pem(), own.key_pem());
    let tls = tls.hand_off("hyper", async |stream, _| {
        let answer = async |_| hyper::Result::Ok(hyper::Response::new(String::from("from hyper")));
        let service = hyper::service::service_fn(answer);
        _ = hyper::server::conn::http1::Builder::new()
            .serve_connection(TokioIo::new(stream), service)
            .await;
    });
    let server = start(Server::new(hello).tls(tls.build().unwrap()));
    let mut config = trusting(&own);
    config.alpn_protocols = vec![b"hyper".into()];
    let stream = secure(&config, TcpStream::connect(server.local_addr()).await.unwrap()).await;
    assert_eq!(Hyper::on(stream).await.get("/").await, "from hyper");
}
