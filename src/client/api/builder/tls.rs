//! A client's settings for HTTPS.

use std::io;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::{ClientConfig, RootCertStore};

use super::ClientBuilder;
use crate::transport::tls::{Identity, default_provider, pem};

/// HTTPS. These need the feature `tls`.
impl ClientBuilder {
    /// Also trusts the certificates in `pem`: those of authorities, or a server's self-signed one.
    ///
    /// # Errors
    ///
    /// If it holds none, or anything that may be one and cannot be read.
    pub fn add_roots_pem(mut self, pem: impl AsRef<[u8]>) -> io::Result<Self> {
        for certificate in pem::certificates(pem.as_ref())? {
            RootCertStore::empty().add(certificate.clone()).map_err(pem::invalid)?;
            self.dialer.tls.own_roots.push(certificate);
        }
        Ok(self)
    }

    /// Whether to trust the platform's roots, or those in `SSL_CERT_FILE` and `SSL_CERT_DIR` if
    /// these are set. On by default.
    pub fn platform_roots(mut self, trust: bool) -> Self {
        self.dialer.tls.platform_roots = trust;
        self
    }

    /// The certificate chain, leaf first, and the key to show a server that asks for them.
    ///
    /// # Errors
    ///
    /// If either is missing or malformed, or the key is not the leaf's. The key is tried with
    /// the [provider](Self::crypto_provider) that is set by then.
    pub fn identity_pem(
        mut self,
        chain: impl AsRef<[u8]>,
        key: impl AsRef<[u8]>,
    ) -> io::Result<Self> {
        let identity = Identity::parse(chain.as_ref(), key.as_ref())?;
        identity.load(&self.dialer.tls.provider.clone().unwrap_or_else(default_provider))?;
        self.dialer.tls.identity = Some(identity);
        Ok(self)
    }

    /// The name to ask for and to verify, in place of the host that is dialled.
    pub fn tls_server_name(mut self, name: impl Into<String>) -> Self {
        self.dialer.tls.server_name = Some(name.into());
        self
    }

    /// The cryptography for handshakes, the identity's key and servers' certificates. By default it
    /// is aws-lc-rs, whichever provider is installed for the process.
    pub fn crypto_provider(mut self, provider: impl Into<Arc<CryptoProvider>>) -> Self {
        self.dialer.tls.provider = Some(provider.into());
        self
    }

    /// A rustls configuration, in place of the roots, the identity and the provider set here. If it
    /// offers protocols by ALPN, they must not go beyond HTTP/1.1.
    ///
    /// Sessions are kept as its `resumption` says. The client resumes only its own, with the last 32
    /// servers, and none once a certificate in the server's chain has expired.
    pub fn tls_config(mut self, config: impl Into<Arc<ClientConfig>>) -> Self {
        self.dialer.tls.custom_config = Some(config.into());
        self
    }
}
