//! [`TestCertificate`]: a self-signed certificate.

use std::time::{Duration, SystemTime};
use std::{fmt, io};

use rcgen::{CertificateParams, DnType, KeyPair};

const DAY: Duration = Duration::from_secs(24 * 3600);

/// A self-signed certificate and its key, for a server or a client. A peer has to be told to
/// trust it.
///
/// ```
/// use zerohttp::testing::TestCertificate;
///
/// let certificate = TestCertificate::new(["localhost", "127.0.0.1"])?;
/// assert!(certificate.pem().starts_with("-----BEGIN CERTIFICATE-----"));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct TestCertificate {
    pem: String,
    key_pem: String,
}

impl TestCertificate {
    /// Makes an ECDSA P-256 key, and a certificate that is valid for 365 days for `names`: host
    /// names, wildcards or IP addresses. It is an error if a name is not ASCII.
    pub fn new(names: impl IntoIterator<Item = impl Into<String>>) -> io::Result<Self> {
        Self::generate(names.into_iter().map(Into::into).collect())
            .map_err(|cause| io::Error::new(io::ErrorKind::InvalidInput, cause))
    }

    fn generate(names: Vec<String>) -> Result<Self, rcgen::Error> {
        let subject = names.first().cloned();
        let mut params = CertificateParams::new(names)?;
        if let Some(subject) = subject {
            params.distinguished_name.push(DnType::CommonName, subject);
        }
        // A day's allowance for a peer whose clock is behind.
        params.not_before = (SystemTime::now() - DAY).into();
        params.not_after = (SystemTime::now() + 365 * DAY).into();
        let key = KeyPair::generate()?;
        Ok(Self { pem: params.self_signed(&key)?.pem(), key_pem: key.serialize_pem() })
    }

    /// The certificate, as PEM.
    pub fn pem(&self) -> &str {
        &self.pem
    }

    /// The private key, as PEM.
    pub fn key_pem(&self) -> &str {
        &self.key_pem
    }
}

impl fmt::Debug for TestCertificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestCertificate").field("pem", &self.pem).finish_non_exhaustive()
    }
}
