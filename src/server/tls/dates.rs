//! The dates of the server's own certificates, and which renewals they rule out.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::sign::CertifiedKey;

use crate::transport::tls::pem;
use crate::transport::tls::x509::Certificate;

/// How many seconds an issuer's clock may be ahead of ours. A hook reloads the moment that a certificate
/// is issued, and may never try again.
const CLOCK_SKEW: u64 = 5 * 60;

/// One of the server's chains.
pub(super) struct Chain {
    /// Where it was read, for messages.
    pub(super) source: String,
    pub(super) certified: Arc<CertifiedKey>,
}

/// Refuses to give up a good chain while one that is out of date comes in.
///
/// One that is out of date already does not count, or a site that has lapsed would hold up the renewal of
/// all the others.
pub(super) fn check_renewal(old: &[Chain], new: &[Chain]) -> io::Result<()> {
    let now = UnixTime::now();
    // None are known under a caller's configuration, which is taken to be good.
    let loses_a_good_one = old.is_empty() || only_in(old, new).any(|it| it.fault(now).is_none());
    match only_in(new, old).find_map(|chain| chain.fault(now)) {
        Some(fault) if loses_a_good_one => Err(pem::invalid(fault)),
        _ => Ok(()),
    }
}

pub(super) fn warn_if_out_of_date(chains: &[Chain]) {
    let now = UnixTime::now();
    for cause in chains.iter().filter_map(|chain| chain.fault(now)) {
        tracing::warn!(?cause, "serving a certificate that is out of date");
    }
}

fn only_in<'a>(these: &'a [Chain], others: &'a [Chain]) -> impl Iterator<Item = &'a Chain> {
    let others: HashSet<_> = others.iter().map(Chain::certificates).collect();
    these.iter().filter(move |chain| !others.contains(chain.certificates()))
}

impl Chain {
    fn certificates(&self) -> &[CertificateDer<'static>] {
        &self.certified.cert
    }

    /// Why every client would refuse it for its dates. Those beyond the leaf's issuer do not matter, since
    /// chains often end in an old cross-signature that clients pass over.
    fn fault(&self, now: UnixTime) -> Option<String> {
        let mut certificates = self.certificates().iter().filter_map(|der| Certificate::parse(der));
        let leaf = certificates.next()?;
        if let Some(fault) = date_fault(&leaf, now) {
            return Some(format!("{}: the certificate {fault}", self.source));
        }
        let issuers = certificates.filter(|it| it.subject() == leaf.issuer());
        // One that is in date is enough.
        let faults: Vec<_> = issuers.map(|it| date_fault(&it, now)).collect::<Option<_>>()?;
        Some(format!("{}: its issuer's certificate {}", self.source, faults.first()?))
    }
}

fn date_fault(certificate: &Certificate<'_>, now: UnixTime) -> Option<String> {
    let show =
        |time: UnixTime| httpdate::fmt_http_date(UNIX_EPOCH + Duration::from_secs(time.as_secs()));
    if now > certificate.not_after() {
        Some(format!("expired on {}", show(certificate.not_after())))
    } else if now.as_secs() + CLOCK_SKEW < certificate.not_before().as_secs() {
        Some(format!("is not valid until {}", show(certificate.not_before())))
    } else {
        None
    }
}
