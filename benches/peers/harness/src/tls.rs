//! The certificate of the TLS races, and the load's side of them.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use rcgen::{CertificateParams, KeyPair};
use rustls::client::Resumption;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use crate::Result;

/// Writes a self-signed certificate for `localhost` and 127.0.0.1, and its key, as PEM.
pub fn write_certificate(cert_file: &Path, key_file: &Path) -> Result<()> {
    // With rcgen's default, P-384, a handshake would be milliseconds of signing and little else.
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let cert =
        CertificateParams::new(["localhost".into(), "127.0.0.1".into()])?.self_signed(&key)?;
    fs::write(cert_file, cert.pem())?;
    Ok(fs::write(key_file, key.serialize_pem())?)
}

/// An ordinary client, which trusts the certificate in `cert_file` and never resumes a session.
pub fn client_config(cert_file: &Path, is_http2: bool) -> Result<Arc<ClientConfig>> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(cert_file)?)?;
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let mut config = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.resumption = Resumption::disabled();
    config.alpn_protocols.extend(is_http2.then(|| b"h2".to_vec()));
    config.alpn_protocols.push(b"http/1.1".to_vec());
    Ok(Arc::new(config))
}
