//! Verifying a server's certificate: rustls's rules, and one for self-signed certificates.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};

use crate::transport::tls::x509::{Certificate, webpki_fault};

/// `openssl req -x509` marks a self-signed certificate as an authority, and rustls lets no server
/// show one of those. This accepts one that the program has itself added as a root, byte for byte.
/// Whoever holds its key could sign any other certificate, so no new trust is given.
#[derive(Debug)]
pub(super) struct Verifier {
    pub(super) webpki_verifier: Arc<WebPkiServerVerifier>,
    pub(super) own_roots: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.webpki_verifier.verify_server_cert(leaf, intermediates, name, ocsp_response, now)
        {
            // The dates have been checked by then. The purpose and the name have not.
            Err(error)
                if is_authority(&error) && self.own_roots.iter().any(|root| root == leaf) =>
            {
                if !Certificate::parse(leaf).is_some_and(|leaf| leaf.allows_servers()) {
                    return Err(CertificateError::InvalidPurpose.into());
                }
                verify_server_name(&leaf.try_into()?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.webpki_verifier.verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.webpki_verifier.verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.webpki_verifier.supported_verify_schemes()
    }
}

fn is_authority(error: &Error) -> bool {
    matches!(webpki_fault(error), Some(webpki::Error::CaUsedAsEndEntity))
}
