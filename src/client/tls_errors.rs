//! Putting into words the failures that rustls reports by a code.

use std::io;

use rustls::{AlertDescription, CertificateError, Error};

use crate::transport::tls::x509::webpki_fault;

pub(super) fn is_authority(error: &Error) -> bool {
    matches!(webpki_fault(error), Some(webpki::Error::CaUsedAsEndEntity))
}

/// What to add to a failure that rustls reports by a code. The error itself is left as it is, since
/// programs downcast it.
pub(super) fn advice(error: &io::Error) -> Option<&'static str> {
    use AlertDescription::{AccessDenied, HandshakeFailure, NoApplicationProtocol};
    use CertificateError::*;
    let cause: &Error = error.get_ref()?.downcast_ref()?;
    Some(match (cause, webpki_fault(cause)) {
        // What OpenSSL and rustls send when the client can use none of the server's keys.
        (Error::AlertReceived(HandshakeFailure | AccessDenied), _) => {
            "the server refuses this client, or shares no cipher or kind of key with it"
        }
        (Error::InvalidCertificate(UnsupportedSignatureAlgorithmContext { .. }), _) => {
            "the server's certificate is signed by an unsupported algorithm"
        }
        // rustls has several ways to report a certificate that nobody vouches for.
        (
            Error::InvalidCertificate(
                UnknownIssuer
                | BadSignature
                | UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
            ),
            _,
        )
        | (_, Some(webpki::Error::CaUsedAsEndEntity)) => {
            "the server's certificate is not signed by a trusted root"
        }
        (Error::AlertReceived(NoApplicationProtocol), _) => {
            "the server may speak only HTTP/2; set `http2`"
        }
        (Error::InvalidCertificate(InvalidPurpose), _) => {
            "the server's certificate does not allow server authentication"
        }
        (_, Some(webpki::Error::UnsupportedCertVersion)) => {
            "the server's certificate is of version 1 or 2; reissue it with a `subjectAltName`"
        }
        _ => return None,
    })
}
