//! tokio-rustls as a client over any stream.

use std::sync::Arc;

use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use zerohttp::rustls::client::{KeyShareSelection, KeyShareSelector};
use zerohttp::rustls::crypto::{CryptoProvider, SupportedKxGroup};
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

/// Sends key shares for the groups at these positions.
#[derive(Debug)]
pub struct Shares(pub &'static [usize]);

impl KeyShareSelector for Shares {
    fn select_key_shares(
        &self,
        _: Option<usize>,
        _: &[&'static dyn SupportedKxGroup],
    ) -> KeyShareSelection {
        self.0.iter().copied().fold(KeyShareSelection::new(), KeyShareSelection::with)
    }
}
