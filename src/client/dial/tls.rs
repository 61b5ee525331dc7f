//! The client's side of TLS: whom it trusts, how it identifies itself, and the handshake.

use std::io;
use std::sync::{Arc, LazyLock};

use rustls::client::WebPkiServerVerifier;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore};
use tokio::sync::OnceCell;
use tokio_rustls::{TlsConnector, TlsStream};

use super::verify::{Verifier, explain};
use crate::client::{ClientBuilder, Destination};
use crate::transport::{Stream, pem};

/// Read from the disk once per process, and only if some client needs them.
static PLATFORM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

pub(in crate::client) struct Tls {
    platform_roots: bool,
    own_roots: Vec<CertificateDer<'static>>,
    identity: Option<Arc<CertifiedKey>>,
    server_name: Option<String>,
    config: OnceCell<Arc<ClientConfig>>,
}

impl Default for Tls {
    fn default() -> Self {
        Self {
            platform_roots: true,
            own_roots: Vec::new(),
            identity: None,
            server_name: None,
            config: OnceCell::new(),
        }
    }
}

/// HTTPS. These need the feature `tls`.
impl ClientBuilder {
    /// Also trusts the certificates in `pem`: those of authorities, or a server's self-signed one.
    ///
    /// # Errors
    ///
    /// If it holds none, or one that is malformed.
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
    /// If either is missing or malformed, or the key is not the leaf's.
    pub fn identity_pem(
        mut self,
        chain: impl AsRef<[u8]>,
        key: impl AsRef<[u8]>,
    ) -> io::Result<Self> {
        self.dialer.tls.identity =
            Some(Arc::new(pem::certified_key(chain.as_ref(), key.as_ref())?));
        Ok(self)
    }

    /// The name to ask for and to verify, in place of the host that is dialled.
    pub fn tls_server_name(mut self, name: impl Into<String>) -> Self {
        self.dialer.tls.server_name = Some(name.into());
        self
    }

    /// A rustls configuration, in place of the roots and the identity set here. If it offers
    /// protocols by ALPN, they must not go beyond HTTP/1.1.
    pub fn tls_config(mut self, config: impl Into<Arc<ClientConfig>>) -> Self {
        self.dialer.tls.config = OnceCell::from(config.into());
        self
    }
}

impl Tls {
    pub(super) async fn handshake(
        &self,
        stream: Stream,
        peer: &Destination,
        is_origin: bool,
    ) -> io::Result<Stream> {
        let name = self.server_name.as_deref().filter(|_| is_origin).unwrap_or(peer.host());
        let without_zone = name.split('%').next().unwrap_or(name);
        let name = ServerName::try_from(without_zone.to_owned()).map_err(pem::invalid)?;
        let config = self.config.get_or_try_init(|| self.configure()).await?;
        let stream =
            TlsConnector::from(Arc::clone(config)).connect(name, stream).await.map_err(explain)?;
        match stream.get_ref().1.alpn_protocol() {
            Some(b"h2") => Err(pem::invalid("the server chose HTTP/2; offer only `http/1.1`")),
            _ => Ok(Stream::Tls(Box::new(stream.into()))),
        }
    }

    async fn configure(&self) -> io::Result<Arc<ClientConfig>> {
        let (mut roots, own_roots) = (RootCertStore::empty(), self.own_roots.clone());
        roots.add_parsable_certificates(own_roots.iter().cloned());
        if self.platform_roots {
            roots.extend(tokio::task::spawn_blocking(|| PLATFORM_ROOTS.roots.clone()).await?);
        }
        if roots.is_empty() {
            let cause = "no root certificate is trusted; install the platform's, or add your own";
            return Err(io::Error::new(io::ErrorKind::NotFound, cause));
        }
        let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), pem::provider());
        let verifier = Verifier { usual: usual.build().map_err(pem::invalid)?, own_roots };
        let builder = ClientConfig::builder_with_provider(pem::provider())
            .with_safe_default_protocol_versions()
            .map_err(pem::invalid)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match self.identity.clone() {
            Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Arc::new(config))
    }
}

/// Whether the server at the end of an idle socket has sent nothing but TLS's own business, such
/// as session tickets. This reads what the kernel holds, whatever the reactor believes.
pub(in crate::client) fn is_quiet(stream: &mut TlsStream<Stream>) -> bool {
    const MAX_READS: usize = 8;
    let TlsStream::Client(stream) = stream else { return false };
    let (stream, session) = stream.get_mut();
    let Some(socket) = stream.socket() else { return false };
    for _ in 0..MAX_READS {
        match session.process_new_packets() {
            Ok(state) if state.plaintext_bytes_to_read() == 0 && !state.peer_has_closed() => {}
            _ => return false,
        }
        match session.read_tls(&mut &*socket) {
            Ok(1..) => {}
            Ok(0) => return false,
            Err(error) => return error.kind() == io::ErrorKind::WouldBlock,
        }
    }
    false
}
