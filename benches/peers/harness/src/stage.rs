//! What every race shares: two cores, a scratch directory and a certificate.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use rcgen::{CertificateParams, KeyPair};
use rustls::client::Resumption;
use rustls::crypto::ring;
use rustls::{ClientConfig, RootCertStore};
use tempfile::TempDir;

use crate::{Result, system};

pub struct Stage {
    pub load_core: usize,
    pub contender_core: usize,
    pub descriptor_limit: usize,
    /// Trusts `cert.pem`, and never resumes a session.
    pub tls: Arc<ClientConfig>,
    scratch: TempDir,
}

impl Stage {
    /// Pins this thread, so anything that wants every core has to come first.
    pub fn prepare() -> Result<Self> {
        // The ends of the list are the least likely to be two threads of one physical core.
        let [load_core, .., contender_core] = system::allowed_cores()?[..] else {
            return Err("the race needs two cores: one for the contender, one for the load".into());
        };
        system::pin_to(load_core)?;

        // With rcgen's default, P-384, a handshake would be milliseconds of signing and little else.
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let cert = CertificateParams::new(["localhost".to_owned()])?.self_signed(&key)?;
        let mut roots = RootCertStore::empty();
        roots.add(cert.der().clone())?;
        #[allow(deprecated, reason = "ring is the provider that the contenders use")]
        let mut provider = ring::default_provider();
        // The provider's first choice is P-384 too. Browsers and curl offer X25519.
        provider.kx_groups = vec![ring::kx_group::X25519];
        let mut tls = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        tls.resumption = Resumption::disabled();

        let stage = Self {
            load_core,
            contender_core,
            descriptor_limit: system::raise_descriptor_limit()?,
            tls: Arc::new(tls),
            scratch: TempDir::with_prefix("race-")?,
        };
        fs::create_dir(stage.path("root"))?;
        fs::write(stage.path("cert.pem"), cert.pem())?;
        fs::write(stage.path("key.pem"), key.serialize_pem())?;
        Ok(stage)
    }

    /// A place in the scratch directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }
}
