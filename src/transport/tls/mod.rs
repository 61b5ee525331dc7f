//! TLS for the server and the client: one stream, and the certificates and keys that both load.

pub(crate) mod pem;
mod session;
mod stream;
pub(crate) mod x509;

use std::io;
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

pub(crate) use self::session::Session;
pub(crate) use self::stream::{TlsStream, read_first_bytes};
use self::x509::Certificate;

/// Named at every use, so that nothing depends on a process-wide default.
pub(crate) fn default_provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

/// A chain, leaf first, and the private key that should belong to the leaf.
pub(crate) struct Identity {
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
}

impl Identity {
    pub(crate) fn parse(chain: &[u8], key: &[u8]) -> io::Result<Self> {
        Ok(Self { chain: pem::certificates(chain)?, key: pem::private_key(key)? })
    }

    /// Has `provider` take the key, and checks that it is the leaf's.
    pub(crate) fn load(&self, provider: &CryptoProvider) -> io::Result<CertifiedKey> {
        let key =
            provider.key_provider.load_private_key(self.key.clone_key()).map_err(|cause| {
                unusable(&format!(
                    "the key is malformed, or needs another `crypto_provider` ({cause})"
                ))
            })?;
        // rustls's own check reads the leaf as a peer's, and so refuses one of version 1.
        let leaf = self.chain.first().and_then(|leaf| Certificate::parse(leaf));
        if key.public_key().is_some_and(|own| leaf.is_none_or(|leaf| *own != *leaf.public_key())) {
            return Err(unusable("the key is not the certificate's"));
        }
        Ok(CertifiedKey::new(self.chain.clone(), key))
    }
}

fn unusable(cause: &str) -> io::Error {
    pem::invalid(format!("the key and certificate are not usable: {cause}"))
}
