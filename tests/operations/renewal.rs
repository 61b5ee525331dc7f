//! A renewal never trades a certificate that clients accept for one that is out of date.

use std::time::{Duration, SystemTime};

use rcgen::{CertificateParams, CertifiedIssuer, KeyPair};
use tracing::Level;
use zerohttp::Server;
use zerohttp::server::{Tls, TlsBuilder};

use crate::support::*;

const DAY: i64 = 24 * 3600;
/// From and until when a certificate is valid, in seconds from now.
type Dates = (i64, i64);
const GOOD: Dates = (-DAY, DAY);
const EXPIRED: Dates = (-2 * DAY, -DAY);
const EARLY: Dates = (DAY, 2 * DAY);

fn dated(mut params: CertificateParams, (start, end): Dates) -> CertificateParams {
    let time = |offset: i64| match Duration::from_secs(offset.unsigned_abs()) {
        distance if offset < 0 => SystemTime::now() - distance,
        distance => SystemTime::now() + distance,
    };
    params.not_before = time(start).into();
    params.not_after = time(end).into();
    params
}

/// A chain of a leaf and its issuer, and the key, in one text.
fn issue_by(issuer: Dates, leaf: Dates) -> String {
    let issuer = dated(authority("issuer"), issuer);
    let issuer = CertifiedIssuer::self_signed(issuer, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let leaf = dated(CertificateParams::new(["localhost".into()]).unwrap(), leaf);
    leaf.signed_by(&key, &issuer).unwrap().pem() + &issuer.pem() + &key.serialize_pem()
}

fn issue(leaf: Dates) -> String {
    issue_by(GOOD, leaf)
}

fn with(chains: &[&String]) -> TlsBuilder {
    chains.iter().fold(Tls::builder(), |tls, pem| tls.add_certificate_pem(pem, pem))
}

#[test]
fn the_good_certificate_stays() {
    let good = issue(GOOD);
    let file = tempfile::NamedTempFile::new().unwrap();
    over_http1(async |setup| {
        std::fs::write(&file, &good).unwrap();
        let tls = Tls::from_pem_files(file.path(), file.path()).unwrap();
        let server = setup.serve(Server::new(hello).tls(tls.clone()));
        for (bad, cause) in [
            (issue(EXPIRED), "the certificate expired on"),
            (issue(EARLY), "the certificate is not valid until"),
            (issue_by(EXPIRED, GOOD), "its issuer's certificate expired on"),
        ] {
            std::fs::write(&file, &bad).unwrap();
            let error = tls.reload().unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
            assert!(error.contains(file.path().to_str().unwrap()), "{error}");
            assert!(tls.replace(with(&[&bad])).is_err());
            let page = client_of(&server, &good).build().get("https://localhost/").await;
            assert_eq!(text(page), "hello");
        }
    });
}

#[test]
fn a_renewal_that_makes_nothing_worse_is_taken() {
    let [good, renewed, lapsed, expired, early] = [GOOD, GOOD, EXPIRED, EXPIRED, EARLY].map(issue);
    let from_a_fast_clock = issue((120, DAY));
    let old_root = dated(authority("old root"), EXPIRED);
    let old_root = old_root.self_signed(&KeyPair::generate().unwrap()).unwrap().pem();
    let with_an_old_root = renewed.clone() + &old_root;
    let cases: [(_, &[_], &[_], _); 7] = [
        ("the cure", &[&lapsed], &[&good], false),
        ("both have expired", &[&lapsed], &[&expired], true),
        ("soon better than the old", &[&lapsed], &[&early], true),
        ("another site has lapsed", &[&good, &lapsed], &[&renewed, &lapsed], true),
        ("the good one is kept", &[&good, &lapsed], &[&good, &early], true),
        ("the issuer's clock is ahead", &[&good], &[&from_a_fast_clock], false),
        ("a spare root has expired", &[&good], &[&with_an_old_root], false),
    ];
    for (name, old, new, is_warned) in cases {
        let tls = with(old).build().unwrap();
        let log = LogCapture::new(Level::WARN);
        log.watch_this_thread();
        tls.replace(with(new)).unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_eq!(log.text().contains("out of date"), is_warned, "{name}: {}", log.text());
    }
}

#[test]
fn a_server_starts_with_an_expired_certificate_and_says_so() {
    let log = LogCapture::new(Level::WARN);
    log.watch_this_thread();
    with(&[&issue(EXPIRED)]).build().unwrap();
    assert!(log.text().contains("the certificate expired on"), "{}", log.text());
}
