//! tokio-rustls as a client over any stream.

use std::sync::Arc;

use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use zerohttp::rustls::crypto::CryptoProvider;
use zerohttp::rustls::{self, ClientConfig};

use super::Io;

pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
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
