//! Judging a server's certificate: rustls's rules, and one for self-signed certificates.

use std::io;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};

use crate::transport::pem;

/// `openssl req -x509` marks a self-signed certificate as an authority, and rustls lets no server
/// show one of those. This accepts one that the program has itself added as a root, byte for byte.
/// Whoever holds its key could sign any other certificate, so no new trust is given.
#[derive(Debug)]
pub(super) struct Verifier {
    pub(super) usual: Arc<WebPkiServerVerifier>,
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
        match self.usual.verify_server_cert(leaf, intermediates, name, ocsp_response, now) {
            // The dates have been checked by then, and the name has not.
            Err(Error::InvalidCertificate(fault))
                if is_authority(&fault) && self.own_roots.iter().any(|root| root == leaf) =>
            {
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
        self.usual.verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}

/// rustls has no variant for this fault. If its name changes, such certificates are refused.
fn is_authority(fault: &CertificateError) -> bool {
    matches!(fault, CertificateError::Other(other) if other.to_string() == "CaUsedAsEndEntity")
}

/// Puts into words the several ways in which rustls reports a certificate that nobody vouches for.
pub(super) fn explain(error: io::Error) -> io::Error {
    use CertificateError::*;
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(Error::InvalidCertificate(fault))
            if is_authority(fault)
                || matches!(
                    fault,
                    UnknownIssuer
                        | BadSignature
                        | UnsupportedSignatureAlgorithmForPublicKeyContext { .. }
                ) =>
        {
            pem::invalid("the server's certificate is not signed by a trusted root")
        }
        _ => error,
    }
}
