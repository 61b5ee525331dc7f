//! Certificates and keys from PEM, for both sides of TLS.

use std::sync::Arc;
use std::{fmt, io};

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, alg_id};
use rustls::sign::{CertifiedKey, SigningKey};

use super::x509::Certificate;

/// The cure for a key or a signature that the provider in use cannot handle.
pub(crate) const OTHER_PROVIDER: &str = "P-521, for one, needs `crypto_provider` with aws-lc-rs";

/// Named at every use, so that nothing depends on a process-wide default.
pub(crate) fn default_provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

/// Every certificate in `pem`, of which there must be at least one.
pub(crate) fn certificates(pem: &[u8]) -> io::Result<Vec<CertificateDer<'static>>> {
    // The parser's own errors quote lines, which may be lines of a key.
    match CertificateDer::pem_slice_iter(&tidy(pem)).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(invalid("the PEM text has no CERTIFICATE section")),
        Ok(found) => Ok(found),
        Err(_) => Err(invalid("the PEM text of the certificates is malformed")),
    }
}

/// A chain, leaf first, and the private key that should belong to the leaf.
pub(crate) struct Identity {
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
}

impl Identity {
    pub(crate) fn parse(chain: &[u8], key: &[u8]) -> io::Result<Self> {
        let chain = certificates(chain)?;
        let key = PrivateKeyDer::from_pem_slice(&tidy(key))
            .map_err(|_| invalid("the PEM text has no unencrypted PRIVATE KEY section"))?;
        Ok(Self { chain, key })
    }

    /// Has `provider` take the key, and checks that it is the leaf's.
    pub(crate) fn load(&self, provider: &CryptoProvider) -> io::Result<CertifiedKey> {
        let (leaf, key) = (self.leaf()?, self.signing_key(provider)?);
        // rustls's own check reads the leaf as a peer's, and so refuses one of version 1.
        if key.public_key().is_some_and(|own| *own != *leaf.public_key()) {
            return Err(unusable("the key is not the certificate's"));
        }
        Ok(CertifiedKey::new(self.chain.clone(), key))
    }

    /// Whether the leaf has the one common kind of key that only another provider can take.
    pub(crate) fn is_p521(&self) -> bool {
        let has_curve = |key: &[u8]| memchr::memmem::find(key, &alg_id::ECDSA_P521).is_some();
        self.leaf().is_ok_and(|leaf| has_curve(leaf.public_key()))
    }

    fn leaf(&self) -> io::Result<Certificate<'_>> {
        let leaf = self.chain.first().and_then(|leaf| Certificate::parse(leaf));
        leaf.ok_or_else(|| unusable("the certificate is malformed"))
    }

    fn signing_key(&self, provider: &CryptoProvider) -> io::Result<Arc<dyn SigningKey>> {
        provider.key_provider.load_private_key(self.key.clone_key()).map_err(|cause| {
            unusable(&format!("the key is malformed or unsupported ({cause}); {OTHER_PROVIDER}"))
        })
    }
}

fn unusable(cause: &str) -> io::Error {
    invalid(format!("the key and certificate are not usable: {cause}"))
}

/// Drops byte order marks and the spaces around lines, as Windows editors and YAML leave them. The
/// parser would skip a section that they precede, such as the first of several roots, in silence.
fn tidy(pem: &[u8]) -> Vec<u8> {
    let lines = pem.split(|&byte| byte == b'\n');
    let lines = lines.map(|line| line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line));
    lines.map(<[u8]>::trim_ascii).collect::<Vec<_>>().join(&b'\n')
}

/// Puts `error` into `words`, and keeps it as the source.
pub(crate) fn explained(error: &rustls::Error, words: impl Into<String>) -> io::Error {
    invalid(Explained { words: words.into(), source: error.clone() })
}

#[derive(Debug)]
struct Explained {
    words: String,
    source: rustls::Error,
}

impl fmt::Display for Explained {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.words)
    }
}

impl std::error::Error for Explained {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.source)
    }
}

pub(crate) fn invalid(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}
