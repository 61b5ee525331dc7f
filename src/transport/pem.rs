//! Certificates and keys from PEM, for both sides of TLS.

use std::io;
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

/// Named at every use, so that nothing depends on a process-wide default.
#[allow(deprecated, reason = "no post-quantum key exchange; a program can bring its own provider")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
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

/// A chain, leaf first, and the private key that belongs to the leaf.
pub(crate) fn certified_key(chain: &[u8], key: &[u8]) -> io::Result<CertifiedKey> {
    let chain = certificates(chain)?;
    let key = PrivateKeyDer::from_pem_slice(&tidy(key))
        .map_err(|_| invalid("the PEM text has no unencrypted PRIVATE KEY section"))?;
    CertifiedKey::from_der(chain, key, &provider())
        .map_err(|cause| invalid(format!("the key and certificate are not usable: {cause}")))
}

/// Drops byte order marks and the spaces around lines, as Windows editors and YAML leave them. The
/// parser would skip a section that they precede, such as the first of several roots, in silence.
fn tidy(pem: &[u8]) -> Vec<u8> {
    let lines = pem.split(|&byte| byte == b'\n');
    let lines = lines.map(|line| line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line));
    lines.map(<[u8]>::trim_ascii).collect::<Vec<_>>().join(&b'\n')
}

pub(crate) fn invalid(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}
