//! The server's TLS records: cut, damaged, rekeyed and held up, on several connections at once.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep};
use zerohttp::rustls::crypto::CipherSuiteCommon;
use zerohttp::rustls::crypto::aws_lc_rs::cipher_suite::*;
use zerohttp::rustls::version::{TLS12, TLS13};
use zerohttp::rustls::{self, SupportedCipherSuite, Tls12CipherSuite, Tls13CipherSuite};
use zerohttp::server::Tls;
use zerohttp::{RequestCtx, Server};

use crate::support::*;

/// More than one, so that a worker reads and writes them in a batch.
const CONNECTIONS: usize = 5;

fn post(body: &str) -> String {
    format!("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

/// Passes bytes to `server` one at a time, and back as they come.
fn bytewise(server: Box<dyn Io>) -> impl Io {
    let (near, far) = tokio::io::duplex(64 * 1024);
    let (mut from_client, mut to_client) = tokio::io::split(far);
    let (mut from_server, mut to_server) = tokio::io::split(server);
    tokio::spawn(async move { tokio::io::copy(&mut from_server, &mut to_client).await });
    tokio::spawn(async move {
        while let Ok(byte) = from_client.read_u8().await {
            to_server.write_u8(byte).await.unwrap();
            sleep(Duration::from_millis(1)).await;
        }
    });
    near
}

#[test]
fn a_hello_and_requests_in_small_records_that_come_a_byte_at_a_time_are_read() {
    async fn name(ctx: &mut RequestCtx) {
        let tls = ctx.tls().unwrap().clone();
        ctx.response.set_body(tls.server_name().unwrap());
    }
    let own = certificate("localhost");
    over_http1(async |setup| {
        let tls = Tls::from_pem(own.pem(), own.key_pem()).unwrap();
        let server = setup.serve(Server::new(name).tls(tls));
        for version in [&TLS12, &TLS13] {
            let mut config = trusting_in(&[version], &own).with_no_client_auth();
            config.max_fragment_size = Some(32);
            let clients = (0..2).map(|_| async {
                let mut client = RawClient::new(secure(&config, bytewise(server.dial())).await);
                for _ in 0..2 {
                    client.send(GET).await;
                    assert_eq!(client.answer().await.brief(), (200, "localhost"));
                }
            });
            join_all(clients).await;
        }
    });
}

#[test]
fn a_client_may_update_its_keys_between_requests_and_inside_one() {
    over_http1(async |setup| {
        let (tls, config) = localhost();
        let server = setup.serve(Server::new(echo).tls(tls));
        let clients = (0..CONNECTIONS).map(async |number| {
            let mut client = RawClient::new(secure(&config, server.dial()).await);
            for cut in [0, 10, 0, 30] {
                let body = format!("{number} {cut}");
                let request = post(&body);
                client.send(&request[..cut]).await;
                client.stream.get_mut().get_mut().1.refresh_traffic_keys().unwrap();
                client.stream.flush().await.unwrap();
                sleep(secs(1)).await;
                client.send(&request[cut..]).await;
                assert_eq!(client.answer().await.brief(), (200, &*format!("/{body}")));
            }
        });
        join_all(clients).await;
    });
}

/// A server whose keys may protect only a few records. There is room for one suite of each version.
fn with_short_lived_keys(suite: SupportedCipherSuite) -> (Server, rustls::ClientConfig) {
    static TLS13_SUITE: OnceLock<Tls13CipherSuite> = OnceLock::new();
    static TLS12_SUITE: OnceLock<Tls12CipherSuite> = OnceLock::new();
    let short =
        |common: &CipherSuiteCommon| CipherSuiteCommon { confidentiality_limit: 20, ..*common };
    let suite = match suite {
        SupportedCipherSuite::Tls13(it) => {
            TLS13_SUITE.get_or_init(|| Tls13CipherSuite { common: short(&it.common), ..*it }).into()
        }
        SupportedCipherSuite::Tls12(it) => {
            TLS12_SUITE.get_or_init(|| Tls12CipherSuite { common: short(&it.common), ..*it }).into()
        }
    };
    let (own, mut provider) = (certificate("localhost"), Arc::unwrap_or_clone(provider()));
    provider.cipher_suites = vec![suite];
    let tls = Tls::builder().add_certificate_pem(own.pem(), own.key_pem());
    (Server::new(echo).tls(tls.crypto_provider(provider).build().unwrap()), trusting(&own))
}

#[test]
fn worn_keys_are_replaced_under_tls_1_3() {
    over_http1(async |setup| {
        let (server, config) = with_short_lived_keys(TLS13_AES_128_GCM_SHA256);
        let server = setup.serve(server);
        let clients = (0..CONNECTIONS).map(async |_| {
            let mut client = RawClient::new(secure(&config, server.dial()).await);
            for number in 0..100 {
                let body = number.to_string().repeat(if number % 10 == 9 { 20_000 } else { 1 });
                client.send(post(&body)).await;
                assert_eq!(client.answer().await.brief(), (200, &*format!("/{body}")));
            }
        });
        join_all(clients).await;
    });
}

#[test]
fn worn_keys_close_the_connection_at_once_under_tls_1_2() {
    over_http1(async |setup| {
        let (server, config) = with_short_lived_keys(TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256);
        let server = setup.serve(server);
        let start = Instant::now();
        let clients = (0..CONNECTIONS).map(async |_| {
            let (mut stream, mut answers) = (secure(&config, server.dial()).await, 0);
            while stream.write_all(GET.as_bytes()).await.is_ok()
                && matches!(stream.read(&mut [0; 1024]).await, Ok(1..))
            {
                answers += 1;
            }
            answers
        });
        // The handshake's last message is the first record.
        assert_eq!(join_all(clients).await, [19; CONNECTIONS]);
        assert!(start.elapsed() < secs(1));
    });
}

#[test]
fn a_damaged_record_gets_an_alert_and_a_close() {
    over_http1(async |setup| {
        let (tls, config) = localhost();
        let server = setup.serve(Server::new(hello).tls(tls));
        let start = Instant::now();
        let clients = (0..2 * CONNECTIONS).map(async |number| {
            let mut stream = secure(&config, server.dial()).await;
            assert_eq!(status_of(&mut stream, GET).await, 200);
            let (socket, session) = stream.get_mut();
            let mut records = Vec::new();
            // Half of them have a good record in the same read.
            if number % 2 == 0 {
                std::io::Write::write_all(&mut session.writer(), GET.as_bytes()).unwrap();
                session.write_tls(&mut records).unwrap();
            }
            records.extend([23, 3, 3, 0, 32].iter().chain(&[0; 32]));
            socket.write_all(&records).await.unwrap();
            let error = stream.read_to_end(&mut Vec::new()).await.unwrap_err();
            assert_eq!(error.to_string(), "received fatal alert: BadRecordMac");
        });
        join_all(clients).await;
        sleep(secs(3)).await;
        assert_eq!((server.stats().connections_open, start.elapsed().as_secs()), (0, 3));
    });
}

#[test]
fn batched_records_arrive_in_order_and_are_counted_as_plaintext() {
    async fn repeat(ctx: &mut RequestCtx) {
        ctx.response.set_body(ctx.request.path().repeat(2000));
    }
    over_http1(async |setup| {
        let (tls, config) = localhost();
        let server = setup.serve(Server::new(repeat).tls(tls));
        let mut clients = Vec::new();
        for _ in 0..2 {
            clients.push(RawClient::new(secure(&config, server.dial()).await));
        }
        sleep(secs(1)).await;
        // The clients are ready together, and read nothing until their sockets are full.
        let (mut rounds, mut sent, mut received) = (0, 0, 0);
        while server.stats().contexts_busy < 2 {
            let request = format!("GET /{rounds:04} HTTP/1.1\r\nHost: a\r\n\r\n");
            for client in &mut clients {
                client.send(&request).await;
                client.stream.flush().await.unwrap();
                sent += request.len() as u64;
            }
            sleep(Duration::from_millis(1)).await;
            rounds += 1;
        }
        for client in &mut clients {
            for round in 0..rounds {
                let answer = client.answer().await;
                assert!(answer.body == format!("/{round:04}").repeat(2000), "round {round}");
                received += (answer.head.len() + answer.body.len()) as u64;
            }
        }
        assert_eq!((server.stats().bytes_read, server.stats().bytes_written), (sent, received));
    });
}
