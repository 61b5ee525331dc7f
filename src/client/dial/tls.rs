//! The client's side of TLS: whom it trusts, how it identifies itself, and the handshake.

use std::io;
use std::sync::{Arc, OnceLock};

use rustls::client::WebPkiServerVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, RootCertStore};

use super::roots;
use super::sessions::SessionCache;
use super::verify::Verifier;
use crate::client::Destination;
use crate::permits::{Permits, Place};
use crate::transport::Stream;
use crate::transport::tls::{Identity, Session, TlsStream, default_provider, pem};

pub(in crate::client) struct Tls {
    pub(in crate::client) platform_roots: bool,
    pub(in crate::client) own_roots: Vec<CertificateDer<'static>>,
    pub(in crate::client) identity: Option<Identity>,
    pub(in crate::client) provider: Option<Arc<CryptoProvider>>,
    pub(in crate::client) server_name: Option<String>,
    /// The caller's, which takes the place of all the above but the name.
    pub(in crate::client) custom_config: Option<Arc<ClientConfig>>,
    /// Made by the first handshake that can.
    config: OnceLock<Arc<ClientConfig>>,
    /// Held while `config` is made.
    configuring: Permits,
    sessions: SessionCache,
}

impl Default for Tls {
    fn default() -> Self {
        Self {
            platform_roots: true,
            own_roots: Vec::new(),
            identity: None,
            provider: None,
            server_name: None,
            custom_config: None,
            config: OnceLock::new(),
            configuring: Permits::default(),
            sessions: SessionCache::default(),
        }
    }
}

impl Tls {
    pub(super) async fn handshake(
        &self,
        stream: Stream,
        peer: &Destination,
        is_origin: bool,
        offers_http2: bool,
    ) -> io::Result<Stream> {
        let name = self.server_name.as_deref().filter(|_| is_origin).unwrap_or(peer.host());
        let without_zone = name.split('%').next().unwrap_or(name);
        let name = ServerName::try_from(without_zone.to_owned()).map_err(pem::invalid)?;
        let config = match self.custom_config.as_ref().or(self.config.get()) {
            Some(config) => config,
            None => self.configure_once().await?,
        };
        let protocols = if offers_http2 {
            vec![b"h2".to_vec(), b"http/1.1".to_vec()]
        } else {
            config.alpn_protocols.clone()
        };
        let now = config.time_provider.current_time();
        let now = now.ok_or_else(|| pem::invalid(rustls::Error::FailedToGetCurrentTime))?;
        let sessions = self.sessions.get(&name, config, now);
        let session = Session::client(Arc::clone(sessions.config()), name, protocols)?;
        let mut tls = TlsStream::new(stream, session);
        tls.handshake().await?;
        sessions.admit(tls.info(), now)?;
        let stream = Stream::Tls(tls);
        if stream.has_chosen_http2() && !offers_http2 {
            Err(pem::invalid("the server chose HTTP/2; offer only `http/1.1`"))
        } else {
            Ok(stream)
        }
    }

    async fn configure_once(&self) -> io::Result<&Arc<ClientConfig>> {
        let mut place = Place::new(&self.configuring, 1);
        place.reach_front().await;
        if let Some(config) = self.config.get() {
            return Ok(config);
        }
        let config = place.hold(self.configure()).await?;
        Ok(self.config.get_or_init(|| config))
    }

    async fn configure(&self) -> io::Result<Arc<ClientConfig>> {
        let provider = self.provider.clone().unwrap_or_else(default_provider);
        let identity = self.identity.as_ref().map(|it| it.load(&provider)).transpose()?;
        let roots = self.roots().await?.into();
        let webpki_verifier =
            WebPkiServerVerifier::builder_with_provider(roots, Arc::clone(&provider));
        let webpki_verifier = webpki_verifier.build().map_err(pem::invalid)?;
        let verifier = Verifier { webpki_verifier, own_roots: self.own_roots.clone() };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(pem::invalid)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match identity {
            Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Arc::new(config))
    }

    async fn roots(&self) -> io::Result<RootCertStore> {
        let mut trusted = RootCertStore::empty();
        trusted.add_parsable_certificates(self.own_roots.iter().cloned());
        if self.platform_roots {
            match tokio::task::spawn_blocking(roots::of_platform).await? {
                Ok(found) => trusted.extend(found.roots),
                // A bare container has none, and a program that brings its own needs none.
                Err(error) if error.kind() == io::ErrorKind::NotFound && !trusted.is_empty() => {
                    tracing::debug!(%error, "trusting only the client's own roots");
                }
                Err(error) => return Err(error),
            }
        }
        if trusted.is_empty() { Err(roots::none_trusted()) } else { Ok(trusted) }
    }
}
