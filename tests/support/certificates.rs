//! Self-signed certificates, and the settings that trust them.

use std::sync::Arc;

use zerohttp::client::ClientBuilder;
use zerohttp::rustls::client::WantsClientCert;
use zerohttp::rustls::crypto::CryptoProvider;
use zerohttp::rustls::pki_types::pem::PemObject;
use zerohttp::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use zerohttp::rustls::{self, ClientConfig, ConfigBuilder, RootCertStore, ServerConfig};
use zerohttp::server::Tls;
use zerohttp::testing::TestCertificate;

use super::{ServerUnderTest, provider};

pub fn certificate(name: &str) -> TestCertificate {
    TestCertificate::new([name]).unwrap()
}

/// What it takes to make an authority's certificate.
pub fn authority(name: &str) -> rcgen::CertificateParams {
    let mut params = rcgen::CertificateParams::default();
    params.distinguished_name.push(rcgen::DnType::CommonName, name);
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    params
}

pub fn pem_of(label: &str, der: &[u8]) -> String {
    let text = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, der);
    format!("-----BEGIN {label}-----\n{text}\n-----END {label}-----\n")
}

/// The crate's client, which trusts only `roots` and shakes hands for every call.
pub fn client_of(server: &ServerUnderTest, roots: &str) -> ClientBuilder {
    let client = server.client().platform_roots(false).add_roots_pem(roots).unwrap();
    client.idle_timeout(std::time::Duration::ZERO)
}

pub fn der(certificate: &TestCertificate) -> CertificateDer<'static> {
    CertificateDer::from_pem_slice(certificate.pem().as_bytes()).unwrap()
}

pub fn key(certificate: &TestCertificate) -> PrivateKeyDer<'static> {
    PrivateKeyDer::from_pem_slice(certificate.key_pem().as_bytes()).unwrap()
}

pub fn trusting_in(
    versions: &[&'static rustls::SupportedProtocolVersion],
    certificate: &TestCertificate,
) -> ConfigBuilder<ClientConfig, WantsClientCert> {
    let mut roots = RootCertStore::empty();
    roots.add(der(certificate)).unwrap();
    let builder = ClientConfig::builder_with_provider(provider());
    builder.with_protocol_versions(versions).unwrap().with_root_certificates(roots)
}

pub fn trusting(certificate: &TestCertificate) -> ClientConfig {
    trusting_in(rustls::ALL_VERSIONS, certificate).with_no_client_auth()
}

pub fn serving_with(provider: Arc<CryptoProvider>, own: &TestCertificate) -> ServerConfig {
    let builder = ServerConfig::builder_with_provider(provider);
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    builder.with_single_cert(vec![der(own)], key(own)).unwrap()
}

/// The two sides of TLS for `localhost`.
pub fn localhost() -> (Tls, ClientConfig) {
    let own = certificate("localhost");
    (Tls::from_pem(own.pem(), own.key_pem()).unwrap(), trusting(&own))
}
