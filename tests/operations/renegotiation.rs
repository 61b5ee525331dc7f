//! A TLS 1.2 peer that asks to renegotiate is told no at once, on either side.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use zerohttp::Server;
use zerohttp::rustls::ContentType::{self, Alert, ApplicationData, Handshake};
use zerohttp::rustls::ProtocolVersion::TLSv1_2;
use zerohttp::rustls::crypto::CryptoProvider;
use zerohttp::rustls::crypto::aws_lc_rs::cipher_suite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256 as SUITE;
use zerohttp::rustls::crypto::cipher::{
    InboundOpaqueMessage, MessageDecrypter, MessageEncrypter, OutboundPlainMessage,
};
use zerohttp::rustls::{
    ClientConnection, ConnectionTrafficSecrets, ExtractedSecrets, SupportedCipherSuite,
};
use zerohttp::server::Tls;

use crate::support::*;

/// A warning, and `no_renegotiation` (RFC 5246 §7.2).
const REFUSAL: [u8; 2] = [1, 100];
const HELLO_REQUEST: [u8; 4] = [0; 4];

fn with_one_suite() -> Arc<CryptoProvider> {
    Arc::new(CryptoProvider { cipher_suites: vec![SUITE], ..Arc::unwrap_or_clone(provider()) })
}

/// A session whose records the test makes itself, since rustls never asks to renegotiate.
struct Records<S> {
    stream: S,
    encrypter: Box<dyn MessageEncrypter>,
    sent: u64,
    decrypter: Box<dyn MessageDecrypter>,
    received: u64,
}

impl<S: Io> Records<S> {
    fn new(stream: S, secrets: ExtractedSecrets) -> Self {
        use ConnectionTrafficSecrets::Chacha20Poly1305;
        let SupportedCipherSuite::Tls12(suite) = SUITE else { unreachable!() };
        let (sent, Chacha20Poly1305 { key, iv }) = secrets.tx else { unreachable!() };
        let encrypter = suite.aead_alg.encrypter(key, iv.as_ref(), &[]);
        let (received, Chacha20Poly1305 { key, iv }) = secrets.rx else { unreachable!() };
        let decrypter = suite.aead_alg.decrypter(key, iv.as_ref());
        Self { stream, encrypter, sent, decrypter, received }
    }

    async fn send(&mut self, typ: ContentType, payload: &[u8]) {
        let message = OutboundPlainMessage { typ, version: TLSv1_2, payload: payload.into() };
        let record = self.encrypter.encrypt(message, self.sent).unwrap().encode();
        self.sent += 1;
        self.stream.write_all(&record).await.unwrap();
    }

    async fn receive(&mut self) -> (ContentType, Vec<u8>) {
        let mut header = [0; 5];
        timeout(secs(1), self.stream.read_exact(&mut header)).await.expect("silence").unwrap();
        let mut body = vec![0; u16::from_be_bytes([header[3], header[4]]).into()];
        self.stream.read_exact(&mut body).await.unwrap();
        let record = InboundOpaqueMessage::new(header[0].into(), TLSv1_2, &mut body);
        let message = self.decrypter.decrypt(record, self.received).unwrap();
        self.received += 1;
        (message.typ, message.payload.to_vec())
    }
}

#[test]
fn the_server_refuses_and_serves_on() {
    let own = certificate("localhost");
    let mut config = trusting(&own);
    config.enable_secret_extraction = true;
    let name = "localhost".try_into().unwrap();
    let mut record = Vec::new();
    ClientConnection::new(config.clone().into(), name).unwrap().write_tls(&mut record).unwrap();
    let client_hello = &record[5..];

    let post = b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nbody";
    over_http1(async |setup| {
        let tls = Tls::builder().add_certificate_pem(own.pem(), own.key_pem());
        let tls = tls.crypto_provider(with_one_suite()).build().unwrap();
        let server = setup.serve(Server::new(echo).tls(tls));
        // While idle, inside a head and inside a body. Together, so that they are read in a batch.
        let clients = [0, 0, 10, post.len() - 2].map(async |cut| {
            let (stream, session) = secure(&config, server.dial()).await.into_inner();
            let mut records = Records::new(stream, session.dangerous_extract_secrets().unwrap());
            if cut > 0 {
                records.send(ApplicationData, &post[..cut]).await;
            }
            sleep(Duration::from_millis(10)).await;
            records.send(Handshake, client_hello).await;
            assert_eq!(records.receive().await, (Alert, REFUSAL.into()), "{cut}");
            records.send(ApplicationData, &post[cut..]).await;
            assert!(records.receive().await.1.ends_with(b"/body"), "{cut}");
        });
        join_all(clients).await;
    });
}

#[tokio::test(start_paused = true)]
async fn the_client_refuses_while_it_waits_for_a_response() {
    let own = certificate("localhost");
    let mut config = serving_with(with_one_suite(), &own);
    config.enable_secret_extraction = true;
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let (client, _) = in_memory(move |peer| {
        let handshake = acceptor.accept(peer.stream);
        async move {
            let mut stream = handshake.await.unwrap();
            assert!(stream.read(&mut [0; 1024]).await.unwrap() > 0);
            let (stream, session) = stream.into_inner();
            let mut records = Records::new(stream, session.dangerous_extract_secrets().unwrap());
            records.send(Handshake, &HELLO_REQUEST).await;
            assert_eq!(records.receive().await, (Alert, REFUSAL.into()));
            records.send(ApplicationData, ok("refused").as_bytes()).await;
            Some(())
        }
    });
    let client = client.platform_roots(false).add_roots_pem(own.pem()).unwrap().build();
    assert_eq!(text(client.get("https://localhost/").await), "refused");
}
