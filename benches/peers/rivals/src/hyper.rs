//! hyper, on both protocols, bare and under rustls, axum and tower-http.

use std::convert::Infallible;
use std::net::TcpListener;
use std::sync::Arc;

use axum::Router;
use bytes::Bytes;
use common::{Error, GREETING, PIECE};
use futures_util::stream;
use http_body_util::{BodyExt, Either, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::{Method, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tower::Layer;
use tower_http::CompressionLevel;
use tower_http::compression::CompressionLayer;

pub fn echo(depth: usize, listener: TcpListener) -> Result<(), Error> {
    let http = settings(depth);
    accept(listener, |stream| http.serve_connection(TokioIo::new(stream), service_fn(reply)))
}

pub fn tls(cert: &str, key: &str, listener: TcpListener) -> Result<(), Error> {
    let acceptor = acceptor(cert, key, None)?;
    accept(listener, |stream| {
        // Boxed, so that an open connection does not keep the room that its handshake took.
        let handshake = Box::pin(acceptor.accept(stream));
        async move {
            let stream = TokioIo::new(Box::new(handshake.await?));
            Ok::<_, Error>(settings(1).serve_connection(stream, service_fn(reply)).await?)
        }
    })
}

pub fn http2(listener: TcpListener) -> Result<(), Error> {
    let http = http2::Builder::new(TokioExecutor::new());
    accept(listener, |stream| http.serve_connection(TokioIo::new(stream), service_fn(reply)))
}

pub fn http2_tls(cert: &str, key: &str, listener: TcpListener) -> Result<(), Error> {
    let acceptor = acceptor(cert, key, Some("h2"))?;
    accept(listener, |stream| {
        let handshake = Box::pin(acceptor.accept(stream));
        async move {
            let stream = TokioIo::new(Box::new(handshake.await?));
            let http = http2::Builder::new(TokioExecutor::new());
            Ok::<_, Error>(http.serve_connection(stream, service_fn(reply)).await?)
        }
    })
}

pub fn acceptor(cert: &str, key: &str, protocol: Option<&str>) -> Result<TlsAcceptor, Error> {
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let mut config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(
            vec![CertificateDer::from_pem_file(cert)?],
            PrivateKeyDer::from_pem_file(key)?,
        )?;
    config.alpn_protocols.extend(protocol.map(Vec::from));
    Ok(TlsAcceptor::from(Arc::new(config)))
}

/// Runs the app on hyper directly, because `axum::serve` has no way to set `pipeline_flush`.
pub fn axum(app: Router, depth: usize, listener: TcpListener) -> Result<(), Error> {
    let (http, app) = (settings(depth), TowerToHyperService::new(app));
    accept(listener, |stream| http.serve_connection(TokioIo::new(stream), app.clone()))
}

pub fn axum_http2(app: Router, listener: TcpListener) -> Result<(), Error> {
    let http = http2::Builder::new(TokioExecutor::new());
    let app = TowerToHyperService::new(app);
    accept(listener, |stream| http.serve_connection(TokioIo::new(stream), app.clone()))
}

/// Compresses the contents of `file` anew for every request. For `/pieces` they are streamed.
pub fn compress(file: &str, level: CompressionLevel, listener: TcpListener) -> Result<(), Error> {
    let document = common::read(file)?;
    let plain = tower::service_fn(move |request: Request<Incoming>| async move {
        let frame = |piece| Ok::<_, Infallible>(Frame::data(Bytes::from_static(piece)));
        let pieces = StreamBody::new(stream::iter(document.chunks(PIECE).map(frame)));
        let response =
            typed("application/json", document).map(|whole| match request.uri().path() {
                "/pieces" => Either::Left(pieces),
                _ => Either::Right(whole),
            });
        Ok::<_, Infallible>(response)
    });
    let compressed = CompressionLayer::new().quality(level).layer(plain);
    let (http, service) = (settings(1), TowerToHyperService::new(compressed));
    accept(listener, |stream| http.serve_connection(TokioIo::new(stream), service.clone()))
}

fn settings(depth: usize) -> http1::Builder {
    let mut http = http1::Builder::new();
    // Copying a small body behind its head is cheaper than a vectored write.
    http.pipeline_flush(depth > 1).writev(false);
    http
}

pub fn accept<F>(listener: TcpListener, serve: impl Fn(TcpStream) -> F) -> Result<(), Error>
where
    F: Future + 'static,
{
    common::block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        loop {
            let (stream, _) = listener.accept().await?;
            tokio::task::spawn_local(serve(stream));
        }
    })
}

async fn reply(request: Request<Incoming>) -> hyper::Result<Response<Full<Bytes>>> {
    if request.method() == Method::GET && request.uri().path() == "/plaintext" {
        return Ok(typed("text/plain", GREETING.as_bytes()));
    }
    Ok(Response::new(Full::new(request.into_body().collect().await?.to_bytes())))
}

#[inline]
fn typed(content_type: &'static str, body: &'static [u8]) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(Bytes::from_static(body)));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
