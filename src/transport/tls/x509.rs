//! The few facts about a certificate that rustls does not give out (RFC 5280 §4.1).

use std::iter;
use std::time::Duration;

use der::asn1::{AnyRef, GeneralizedTime, UtcTime};
use der::{Decode, Reader, SliceReader};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::{CertificateError, Error};

const VERSION_TAG: u8 = 0xa0;
const EXTENSIONS_TAG: u8 = 0xa3;
/// 2.5.29.37, encoded.
const EXTENDED_KEY_USAGE: &[u8] = b"\x06\x03\x55\x1d\x25";
/// 1.3.6.1.5.5.7.3.1, encoded.
const SERVER_AUTH: &[u8] = b"\x06\x08\x2b\x06\x01\x05\x05\x07\x03\x01";

/// A certificate of any version, of which nothing has been verified.
pub(crate) struct Certificate<'a> {
    issuer: &'a [u8],
    validity: &'a [u8],
    subject: &'a [u8],
    public_key: &'a [u8],
    extensions: Option<&'a [u8]>,
}

impl<'a> Certificate<'a> {
    /// The certificate at the front of `der`. The cost does not grow with its size.
    pub(crate) fn parse(der: &'a [u8]) -> Option<Self> {
        let mut fields = elements(elements(der).next()?).peekable();
        fields.next_if(|field| field.starts_with(&[VERSION_TAG]));
        // Past the serial number and the algorithm.
        let issuer = fields.nth(2)?;
        let validity = fields.next()?;
        let subject = fields.next()?;
        let public_key = fields.next()?;
        // Two unique identifiers may come first.
        let extensions = fields.take(3).find(|field| field.starts_with(&[EXTENSIONS_TAG]));
        Some(Self { issuer, validity, subject, public_key, extensions })
    }

    pub(crate) fn issuer(&self) -> &'a [u8] {
        self.issuer
    }

    pub(crate) fn subject(&self) -> &'a [u8] {
        self.subject
    }

    /// The whole `SubjectPublicKeyInfo`.
    pub(crate) fn public_key(&self) -> &'a [u8] {
        self.public_key
    }

    /// The first second in which it is valid.
    pub(crate) fn not_before(&self) -> UnixTime {
        self.date(0)
    }

    /// The last second in which it is valid.
    pub(crate) fn not_after(&self) -> UnixTime {
        self.date(1)
    }

    /// One that is malformed or before 1970 reads as the start of 1970.
    fn date(&self, index: usize) -> UnixTime {
        let time = elements(self.validity).nth(index).unwrap_or_default();
        let short = UtcTime::from_der(time).map(|time| time.to_unix_duration());
        let long = |_| GeneralizedTime::from_der(time).map(|time| time.to_unix_duration());
        UnixTime::since_unix_epoch(short.or_else(long).unwrap_or_default())
    }

    /// Whether it names no purposes, or that of a server among them (RFC 5280 §4.2.1.12).
    pub(crate) fn allows_servers(&self) -> bool {
        let extensions = self.extensions.into_iter().flat_map(elements).flat_map(elements);
        extensions.filter(|it| elements(it).next() == Some(EXTENDED_KEY_USAGE)).all(|extension| {
            // The last field is an octet string that holds the list.
            let list = elements(extension).last().into_iter().flat_map(elements);
            list.flat_map(elements).any(|purpose| purpose == SERVER_AUTH)
        })
    }
}

/// The last second in which all of `chain` is valid. One that is empty or cannot be read has long expired.
pub(crate) fn expiry(chain: &[CertificateDer<'_>]) -> UnixTime {
    // `None` is the least.
    let end = chain.iter().map(|der| Certificate::parse(der).map(|it| it.not_after())).min();
    end.flatten().unwrap_or(UnixTime::since_unix_epoch(Duration::ZERO))
}

/// Whether nothing follows the value at the front of `der`.
pub(super) fn is_one_value(der: &[u8]) -> bool {
    AnyRef::from_der(der).is_ok()
}

/// The whole encoding of each element inside the value at the front of `der`, up to a malformed one.
fn elements(der: &[u8]) -> impl Iterator<Item = &[u8]> {
    let outer = SliceReader::new(der).and_then(|mut reader| AnyRef::decode(&mut reader));
    let mut inner = outer.and_then(|outer| SliceReader::new(outer.value())).ok();
    iter::from_fn(move || inner.as_mut()?.tlv_bytes().ok()).fuse()
}

/// The fault in a peer's certificate, if it is one of those for which rustls has no variant.
pub(crate) fn webpki_fault(error: &Error) -> Option<&webpki::Error> {
    match error {
        Error::InvalidCertificate(CertificateError::Other(other)) => other.0.downcast_ref(),
        _ => None,
    }
}

#[cfg(all(test, feature = "self-signed"))]
mod tests {
    use rcgen::ExtendedKeyUsagePurpose::{Any, ClientAuth, ServerAuth};
    use rcgen::{CertificateParams, KeyPair, PublicKeyData, date_time_ymd};

    use super::*;

    fn issue(key: &KeyPair, change: impl FnOnce(&mut CertificateParams)) -> Vec<u8> {
        let mut params = CertificateParams::new(["a.test".to_owned()]).unwrap();
        change(&mut params);
        params.self_signed(key).unwrap().der().to_vec()
    }

    #[test]
    fn the_key_and_both_forms_of_date_are_read() {
        let key = KeyPair::generate().unwrap();
        for (year, seconds) in [
            (1969, 0),
            (2000, 946_684_800),
            (2049, 2_493_072_000),
            (2050, 2_524_608_000),
            (9999, 253_370_764_800),
        ] {
            let der = issue(&key, |params| params.not_after = date_time_ymd(year, 1, 1));
            let certificate = Certificate::parse(&der).unwrap();
            assert_eq!(certificate.not_after().as_secs(), seconds, "{year}");
            assert_eq!(certificate.public_key(), key.subject_public_key_info());
        }
    }

    #[test]
    fn a_chain_that_cannot_be_read_has_expired() {
        let good = CertificateDer::from(issue(&KeyPair::generate().unwrap(), |_| {}));
        assert!(expiry(std::slice::from_ref(&good)) > UnixTime::now());
        assert_eq!(expiry(&[good, b"junk"[..].into()]).as_secs(), 0);
        assert_eq!(expiry(&[]).as_secs(), 0);
    }

    #[test]
    fn a_list_of_purposes_has_to_name_servers() {
        let key = KeyPair::generate().unwrap();
        for (purposes, allowed) in [
            (vec![], true),
            (vec![ServerAuth], true),
            (vec![ClientAuth, ServerAuth], true),
            (vec![ClientAuth], false),
            (vec![Any], false),
        ] {
            let der = issue(&key, |params| params.extended_key_usages = purposes.clone());
            assert_eq!(Certificate::parse(&der).unwrap().allows_servers(), allowed, "{purposes:?}");
        }
    }

    #[test]
    fn a_cut_certificate_is_none_and_a_damaged_one_is_harmless() {
        let key = KeyPair::generate().unwrap();
        let der = issue(&key, |params| params.extended_key_usages = vec![ServerAuth]);
        for at in 0..der.len() {
            assert!(Certificate::parse(&der[..at]).is_none(), "cut at {at}");
            for byte in [0x00, 0x1f, 0x30, 0x80, 0x84, 0xff] {
                let mut damaged = der.clone();
                damaged[at] = byte;
                _ = Certificate::parse(&damaged).map(|it| (it.not_after(), it.allows_servers()));
            }
        }
    }
}
