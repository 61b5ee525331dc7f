//! The root certificates of the platform.

use std::io;
use std::sync::Mutex;

use rustls::RootCertStore;
use rustls_native_certs::{Error, ErrorKind};

use crate::sync::lock;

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
    let loaded = rustls_native_certs::load_native_certs();
    // A broken file among good ones is common, and is skipped. A shortage may have hidden any.
    if let Some(shortage) = loaded.errors.iter().find(|error| is_shortage(error)) {
        return Err(failure(io::ErrorKind::Other, shortage));
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(loaded.certs);
    match loaded.errors.first() {
        _ if !roots.is_empty() => Ok(roots),
        Some(cause) => Err(failure(io::ErrorKind::NotFound, cause)),
        None => Err(none_trusted()),
    }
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
