//! Putting into words the failures that rustls reports by a code.

use std::io;

use rustls::pki_types::alg_id;
use rustls::{AlertDescription, CertificateError, Error};

use crate::transport::pem::{self, OTHER_PROVIDER};
use crate::transport::x509::webpki_fault;

pub(super) fn is_authority(error: &Error) -> bool {
    matches!(webpki_fault(error), Some(webpki::Error::CaUsedAsEndEntity))
}

/// Puts into words the several ways in which rustls reports a certificate that nobody vouches for.
pub(super) fn explain(error: io::Error) -> io::Error {
    use CertificateError::*;
    let Some(cause @ Error::InvalidCertificate(fault)) = rustls_error(&error) else { return error };
    let words = match fault {
        UnsupportedSignatureAlgorithmForPublicKeyContext {
            public_key_algorithm_id: key, ..
        } if *key == *alg_id::ECDSA_P521 => unsupported_algorithm(),
        UnknownIssuer | BadSignature | UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            UNTRUSTED.into()
        }
        _ if is_authority(cause) => UNTRUSTED.into(),
        _ => return error,
    };
    pem::explained(cause, words)
}

/// What to add to a failure that rustls reports by a code. The error itself is left as it is, since
/// programs downcast it.
pub(super) fn advice(error: &io::Error) -> Option<String> {
    use AlertDescription::{AccessDenied, HandshakeFailure, NoApplicationProtocol};
    let cause = rustls_error(error)?;
    Some(match (cause, webpki_fault(cause)) {
        // What OpenSSL and rustls send when the client can use none of the server's keys.
        (Error::AlertReceived(HandshakeFailure | AccessDenied), _) => format!(
            "the server refuses this client, or shares no cipher or kind of key with it; \
             {OTHER_PROVIDER}"
        ),
        (
            Error::InvalidCertificate(CertificateError::UnsupportedSignatureAlgorithmContext {
                ..
            }),
            _,
        ) => unsupported_algorithm(),
        (Error::AlertReceived(NoApplicationProtocol), _) => {
            "the server may speak only HTTP/2; set `http2`".into()
        }
        (Error::InvalidCertificate(CertificateError::InvalidPurpose), _) => {
            "the server's certificate does not allow server authentication".into()
        }
        (_, Some(webpki::Error::UnsupportedCertVersion)) => {
            "the server's certificate is of version 1 or 2; reissue it with a `subjectAltName`"
                .into()
        }
        _ => return None,
    })
}

const UNTRUSTED: &str = "the server's certificate is not signed by a trusted root";

fn unsupported_algorithm() -> String {
    format!("the server's certificate is signed by an unsupported algorithm; {OTHER_PROVIDER}")
}

fn rustls_error(error: &io::Error) -> Option<&Error> {
    error.get_ref()?.downcast_ref()
}
