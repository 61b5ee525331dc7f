//! hyper and tokio-rustls as clients, over any stream.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use zerohttp::rustls::client::WantsClientCert;
use zerohttp::rustls::crypto::CryptoProvider;
use zerohttp::rustls::pki_types::pem::PemObject;
use zerohttp::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use zerohttp::rustls::{self, ClientConfig, ConfigBuilder, RootCertStore};
use zerohttp::server::{ServerHandle, Tls};
use zerohttp::testing::TestCertificate;
use zerohttp::{RequestCtx, Server};

pub const GET: &str = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";
pub const LAST_GET: &str = "GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n";
/// Long enough for anything on a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Io for T {}

pub async fn hello(ctx: &mut RequestCtx) {
    ctx.response.set_body("hello");
}

pub fn start(server: Server) -> ServerHandle {
    server.workers(2).handshake_timeout(PATIENCE).start("127.0.0.1:0").unwrap()
}

/// Sends `bytes`, and returns all that comes back up to a clean close.
pub async fn raw(mut stream: impl Io, bytes: impl AsRef<[u8]>) -> String {
    let mut answer = String::new();
    stream.write_all(bytes.as_ref()).await.unwrap();
    stream.read_to_string(&mut answer).await.unwrap();
    answer
}

pub async fn eventually(condition: impl Fn() -> bool) {
    let wait = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(PATIENCE, wait).await.expect("it never happened");
}

pub struct Hyper<B = Empty<Bytes>>(pub SendRequest<B>);

impl<B: hyper::body::Body<Data = Bytes, Error = std::convert::Infallible> + Send + 'static>
    Hyper<B>
{
    pub async fn sending(stream: impl Io) -> Self {
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await.unwrap();
        tokio::spawn(connection);
        Self(sender)
    }
}

impl Hyper {
    pub async fn on(stream: impl Io) -> Self {
        Self::sending(stream).await
    }

    pub async fn try_get(&mut self, target: &str) -> hyper::Result<(u16, String)> {
        let request = hyper::Request::get(target).header("host", "a").body(Empty::new()).unwrap();
        self.0.ready().await?;
        let (head, body) = self.0.send_request(request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        Ok((head.status.as_u16(), String::from_utf8(body.into()).unwrap()))
    }

    /// The body of a 200.
    pub async fn get(&mut self, target: &str) -> String {
        let (status, body) = self.try_get(target).await.unwrap();
        assert_eq!(status, 200, "{body}");
        body
    }
}

pub fn certificate(name: &str) -> TestCertificate {
    TestCertificate::new([name]).unwrap()
}

pub fn der(certificate: &TestCertificate) -> CertificateDer<'static> {
    CertificateDer::from_pem_slice(certificate.pem().as_bytes()).unwrap()
}

pub fn key(certificate: &TestCertificate) -> PrivateKeyDer<'static> {
    PrivateKeyDer::from_pem_slice(certificate.key_pem().as_bytes()).unwrap()
}

#[allow(deprecated, reason = "ring is the provider that this crate builds")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub fn trusting_in(
    versions: &[&'static rustls::SupportedProtocolVersion],
    certificate: &TestCertificate,
) -> ConfigBuilder<ClientConfig, WantsClientCert> {
    let mut roots = RootCertStore::empty();
    roots.add(der(certificate)).unwrap();
    let builder = ClientConfig::builder_with_provider(provider());
    builder.with_protocol_versions(versions).unwrap().with_root_certificates(roots)
}

pub fn trusting(certificate: &TestCertificate) -> ClientConfig {
    trusting_in(rustls::ALL_VERSIONS, certificate).with_no_client_auth()
}

/// The two sides of TLS for `localhost`.
pub fn localhost() -> (Tls, ClientConfig) {
    let own = certificate("localhost");
    (Tls::from_pem(own.pem(), own.key_pem()).unwrap(), trusting(&own))
}

pub async fn secure_as<S: Io>(
    name: &str,
    config: &ClientConfig,
    stream: S,
) -> std::io::Result<TlsStream<S>> {
    let connector = TlsConnector::from(Arc::new(config.clone()));
    connector.connect(name.to_owned().try_into().unwrap(), stream).await
}

pub async fn secure<S: Io>(config: &ClientConfig, stream: S) -> TlsStream<S> {
    secure_as("localhost", config, stream).await.unwrap()
}

/// Sends `bytes` and reads the status alone, which leaves the connection open.
pub async fn status_of(stream: &mut impl Io, bytes: impl AsRef<[u8]>) -> u16 {
    let mut line = [0; 12];
    stream.write_all(bytes.as_ref()).await.unwrap();
    stream.read_exact(&mut line).await.unwrap();
    str::from_utf8(&line[9..]).unwrap().parse().unwrap()
}
