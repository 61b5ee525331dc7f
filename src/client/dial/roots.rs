//! The root certificates of the platform.

use std::path::Path;
use std::sync::Mutex;
use std::{env, fs, io};

use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls_native_certs::{Error, ErrorKind};

use crate::sync::lock;
use crate::transport::tls::pem;

/// Kept for the process once some have been found. A failure is never kept.
static FOUND: Mutex<Option<RootCertStore>> = Mutex::new(None);

/// Reads them if need be, which blocks. The error is `NotFound` if the platform has none.
pub(super) fn of_platform() -> io::Result<RootCertStore> {
    let mut found = lock(&FOUND);
    match &*found {
        Some(roots) => Ok(roots.clone()),
        None => Ok(found.insert(read()?).clone()),
    }
}

fn read() -> io::Result<RootCertStore> {
    let failure = |kind, cause: &Error| {
        io::Error::new(kind, format!("cannot read the platform's root certificates: {cause}"))
    };
    let mut loaded = rustls_native_certs::load_native_certs();
    // A broken file among good ones is common, and is skipped. A shortage may have hidden any.
    if let Some(shortage) = loaded.errors.iter().find(|error| is_shortage(error)) {
        return Err(failure(io::ErrorKind::Other, shortage));
    }
    loaded.certs.extend(named_bundle());
    loaded.certs.sort_unstable_by(|one, other| one.as_ref().cmp(other));
    loaded.certs.dedup();
    let mut roots = RootCertStore::empty();
    let (_, malformed) = roots.add_parsable_certificates(loaded.certs);
    if !roots.is_empty() {
        let unreadable = loaded.errors.len();
        if malformed + unreadable > 0 {
            let cause = loaded.errors.first().map(Error::to_string);
            tracing::warn!(
                malformed,
                unreadable,
                cause,
                "some of the platform's roots are skipped"
            );
        }
        return Ok(roots);
    }
    match loaded.errors.first() {
        Some(cause) => Err(failure(io::ErrorKind::NotFound, cause)),
        None => Err(none_trusted()),
    }
}

/// The roots in `SSL_CERT_FILE`. People make that file with `cat`, and rustls's parser would pass over
/// some of them in silence.
fn named_bundle() -> Vec<CertificateDer<'static>> {
    // A pipe cannot be read twice, and a file that cannot be read is among the loader's errors already.
    let path = env::var_os("SSL_CERT_FILE").filter(|path| Path::new(path).is_file());
    let Some(Ok(text)) = path.map(fs::read) else { return Vec::new() };
    pem::certificates(&text)
        .inspect_err(
            |error| tracing::warn!(%error, "some of the roots in SSL_CERT_FILE are skipped"),
        )
        .unwrap_or_default()
}

pub(super) fn none_trusted() -> io::Error {
    let cause = "no root certificate is trusted; install the platform's, or add your own";
    io::Error::new(io::ErrorKind::NotFound, cause)
}

/// Whether descriptors or memory had run out.
fn is_shortage(error: &Error) -> bool {
    let ErrorKind::Io { inner, .. } = &error.kind else { return false };
    #[cfg(unix)]
    if matches!(inner.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) {
        return true;
    }
    inner.kind() == io::ErrorKind::OutOfMemory
}
