//! [`TlsBuilder`]: where certificates come from, and how they become a rustls configuration.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{RootCertStore, ServerConfig};

use super::dates::Chain;
use super::hand_off::{AlpnHandler, HandOff};
use super::names::{Certificates, NotingResolver};
use super::resumption::Configs;
use crate::Upgraded;
use crate::server::core::error::about;
use crate::transport::tls::pem;
use crate::transport::tls::{Identity, default_provider};
use crate::wire::misuse;

const HTTP_1: [&[u8]; 2] = [b"http/1.1", b"http/1.0"];

/// The settings for a [`Tls`](super::Tls). Nothing is read or checked until it is built.
///
/// ```no_run
/// use zerohttp::server::Tls;
///
/// let tls = Tls::builder()
///     .add_certificate_files("shop/chain.pem", "shop/key.pem")
///     .add_certificate_files("blog/chain.pem", "blog/key.pem")
///     .add_client_roots_file("staff-ca.pem")
///     .require_client_certificate(false)
///     .build()?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use = "the settings do nothing until they are built"]
pub struct TlsBuilder {
    /// Each chain with its key.
    certificates: Vec<(Pem, Pem)>,
    client_roots: Vec<Pem>,
    require_client_certificate: Option<bool>,
    provider: Option<Arc<CryptoProvider>>,
    config: Option<Arc<ServerConfig>>,
    alpn_handlers: Vec<AlpnHandler>,
}

/// What a [`TlsBuilder`] describes, read and checked.
pub(super) struct Loaded {
    /// How many times the settings had been renewed before.
    pub(super) generation: u64,
    pub(super) configs: Configs,
    /// The same, for a server that also speaks HTTP/2.
    pub(super) http2_configs: Configs,
    /// None under a caller's configuration.
    pub(super) chains: Vec<Chain>,
    pub(super) alpn_handlers: Vec<AlpnHandler>,
}

#[derive(Clone)]
enum Pem {
    Text(Vec<u8>),
    File(PathBuf),
}

impl TlsBuilder {
    /// Adds a certificate chain, leaf first, and its unencrypted RSA, ECDSA or Ed25519 key.
    ///
    /// A client gets the first certificate that has the name it asks for (SNI) and whose kind of
    /// key it can use. An exact name comes before a wildcard. A client that asks for no name, or
    /// for an unknown one, gets the first that it can use.
    pub fn add_certificate_pem(mut self, chain: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        self.certificates.push((Pem::Text(chain.as_ref().into()), Pem::Text(key.as_ref().into())));
        self
    }

    /// Like [`add_certificate_pem`](Self::add_certificate_pem), from files. One file may hold both.
    pub fn add_certificate_files(
        mut self,
        chain: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
    ) -> Self {
        self.certificates.push((Pem::File(chain.into()), Pem::File(key.into())));
        self
    }

    /// Asks clients for a certificate, and trusts those issued by the authorities in `roots`. Any
    /// other fails the handshake. Handlers find it in [`TlsInfo`](crate::server::TlsInfo).
    pub fn add_client_roots_pem(mut self, roots: impl AsRef<[u8]>) -> Self {
        self.client_roots.push(Pem::Text(roots.as_ref().into()));
        self
    }

    /// Like [`add_client_roots_pem`](Self::add_client_roots_pem), from a file.
    pub fn add_client_roots_file(mut self, roots: impl Into<PathBuf>) -> Self {
        self.client_roots.push(Pem::File(roots.into()));
        self
    }

    /// Whether a client without a certificate fails the handshake. Default: yes, if there are
    /// client roots.
    pub fn require_client_certificate(mut self, require: bool) -> Self {
        self.require_client_certificate = Some(require);
        self
    }

    /// The cryptography for handshakes, records, keys and client certificates. Default: aws-lc-rs,
    /// whichever provider is installed for the process.
    ///
    /// Session tickets are still sealed by aws-lc-rs. With a FIPS provider there are none, and the
    /// server remembers the last 256 sessions instead.
    pub fn crypto_provider(mut self, provider: impl Into<Arc<CryptoProvider>>) -> Self {
        self.provider = Some(provider.into());
        self
    }

    /// A rustls configuration, in place of certificates, client roots and the provider: for ACME or
    /// revocation lists. Only two things are added to it: the [hand-offs](Self::hand_off), and that
    /// a session does not resume after a reload, or once a certificate of its client has expired.
    pub fn config(mut self, config: impl Into<Arc<ServerConfig>>) -> Self {
        self.config = Some(config.into());
        self
    }

    /// Offers `protocol` by ALPN ahead of HTTP/1.1, and gives `serve` each connection that chooses
    /// it. This is how another crate serves `h2` on the same port.
    ///
    /// `serve` runs on the worker, free of limits and timeouts. The connection counts as open
    /// until it is dropped, and a shutdown waits for it up to its deadline.
    ///
    /// ```
    /// use tokio::io::AsyncWriteExt;
    ///
    /// let settings = zerohttp::server::Tls::builder().hand_off("whoami", async |mut stream, from| {
    ///     let answer = from.connection().remote_addr().to_string();
    ///     _ = stream.write_all(answer.as_bytes()).await;
    ///     _ = stream.shutdown().await;
    /// });
    /// ```
    pub fn hand_off(
        mut self,
        protocol: impl AsRef<[u8]>,
        serve: impl AsyncFn(Upgraded, HandOff) + Send + Sync + 'static,
    ) -> Self {
        self.alpn_handlers.push(AlpnHandler::new(protocol.as_ref(), serve));
        self
    }

    pub(super) fn load(&self, generation: u64) -> io::Result<Loaded> {
        let (mut config, chains) = match &self.config {
            Some(config) => (self.adopt(config)?, Vec::new()),
            None => self.configure()?,
        };
        config.cert_resolver = Arc::new(NotingResolver(config.cert_resolver));
        let offered = &mut config.alpn_protocols;
        if offered.is_empty() && (self.config.is_none() || !self.alpn_handlers.is_empty()) {
            offered.extend(HTTP_1.map(Vec::from));
        }
        for protocol in self.alpn_handlers.iter().rev().map(AlpnHandler::protocol) {
            if !(1..=255).contains(&protocol.len()) {
                return Err(misuse("the name of an ALPN protocol has 1 to 255 bytes"));
            }
            if !offered.iter().any(|it| it == protocol) {
                offered.insert(0, protocol.into());
            }
        }
        Ok(Loaded {
            generation,
            configs: Configs::new(&config, generation),
            http2_configs: Configs::new(&offering_http2(config), generation),
            chains,
            alpn_handlers: self.alpn_handlers.clone(),
        })
    }

    fn configure(&self) -> io::Result<(ServerConfig, Vec<Chain>)> {
        if self.certificates.is_empty() {
            return Err(misuse("TLS needs a certificate"));
        }
        let provider = self.provider.clone().unwrap_or_else(default_provider);
        let mut certificates = Certificates::default();
        let mut chains = Vec::new();
        for (chain, key) in &self.certificates {
            let named = |error| about(format_args!("{chain} with the key in {key}"), error);
            let identity = Identity::parse(&chain.read()?, &key.read()?).map_err(named)?;
            let certified = Arc::new(identity.load(&provider).map_err(named)?);
            certificates.add(Arc::clone(&certified)).map_err(named)?;
            chains.push(Chain { source: chain.to_string(), certified });
        }
        let mut config = ServerConfig::builder_with_provider(Arc::clone(&provider))
            .with_safe_default_protocol_versions()
            .map_err(pem::invalid)?
            .with_client_cert_verifier(self.client_verifier(provider)?)
            .with_cert_resolver(Arc::new(certificates));
        // With tickets, resuming takes neither memory nor a cache that all workers lock.
        // A provider brings no ticketer, so aws-lc-rs seals them unless that could break FIPS rules.
        if !config.crypto_provider().fips() {
            config.ticketer = aws_lc_rs::Ticketer::new().map_err(io::Error::other)?;
        }
        Ok((config, chains))
    }

    fn client_verifier(
        &self,
        provider: Arc<CryptoProvider>,
    ) -> io::Result<Arc<dyn ClientCertVerifier>> {
        let mut roots = RootCertStore::empty();
        for source in &self.client_roots {
            let add = |root| roots.add(root).map_err(pem::invalid);
            pem::certificates(&source.read()?)
                .and_then(|found| found.into_iter().try_for_each(add))
                .map_err(|error| about(format_args!("the client roots in {source}"), error))?;
        }
        let is_required = self.require_client_certificate.unwrap_or(!roots.is_empty());
        match (roots.is_empty(), is_required) {
            (true, true) => Err(misuse("requiring a client certificate takes client roots")),
            (true, false) => Ok(WebPkiClientVerifier::no_client_auth()),
            (false, _) => {
                let strict = WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
                let verifier = if is_required { strict } else { strict.allow_unauthenticated() };
                verifier.build().map_err(pem::invalid)
            }
        }
    }

    /// Copies the caller's configuration, unless part of it would silently go unhonoured.
    fn adopt(&self, config: &ServerConfig) -> io::Result<ServerConfig> {
        let is_h2 = |protocol: &[u8]| protocol == b"h2";
        let checks_clients =
            !self.client_roots.is_empty() || self.require_client_certificate.is_some();
        if checks_clients || !self.certificates.is_empty() {
            Err(misuse("a rustls configuration excludes certificates and client settings"))
        } else if self.provider.is_some() {
            Err(misuse("a rustls configuration has its own provider; remove `crypto_provider`"))
        } else if config.max_early_data_size > 0 {
            Err(misuse("early data is not served; set `max_early_data_size` to 0"))
        } else if config.alpn_protocols.iter().any(|it| is_h2(it))
            && !self.alpn_handlers.iter().any(|it| is_h2(it.protocol()))
        {
            Err(misuse(
                "the rustls configuration offers `h2`; remove it, and set `http2` or hand it off",
            ))
        } else {
            Ok(config.clone())
        }
    }
}

/// Puts `h2` just ahead of HTTP/1, unless it is offered already to be handed off.
fn offering_http2(mut config: ServerConfig) -> ServerConfig {
    let offered = &mut config.alpn_protocols;
    if offered.is_empty() {
        offered.extend(HTTP_1.map(Vec::from));
    }
    if !offered.iter().any(|it| it == b"h2") {
        let http1 = offered.iter().position(|it| HTTP_1.contains(&&it[..]));
        offered.insert(http1.unwrap_or(offered.len()), b"h2".into());
    }
    config
}

impl fmt::Debug for TlsBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let certificates = self.certificates.len();
        f.debug_struct("TlsBuilder").field("certificates", &certificates).finish_non_exhaustive()
    }
}

impl Pem {
    fn read(&self) -> io::Result<Cow<'_, [u8]>> {
        match self {
            Self::Text(text) => Ok(text.into()),
            Self::File(path) => std::fs::read(path).map(Cow::from).map_err(|it| about(self, it)),
        }
    }
}

/// Names the source in an error, and never shows its text.
impl fmt::Display for Pem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(_) => f.write_str("PEM text"),
            Self::File(path) => path.display().fmt(f),
        }
    }
}
