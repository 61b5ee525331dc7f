//! The name that a client asks for (RFC 6066 §3): choosing a certificate by it, and learning it.

use std::cell::Cell;
use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use crate::transport::tls::pem;

type Choices = Vec<Arc<CertifiedKey>>;

/// Certificates, indexed so that a handshake costs the same however many there are.
#[derive(Debug, Default)]
pub(super) struct Certificates {
    all: Choices,
    by_name: HashMap<String, Choices>,
    /// `*.example.com` is filed under `example.com`.
    by_parent: HashMap<String, Choices>,
}

impl Certificates {
    pub(super) fn add(&mut self, certified: Arc<CertifiedKey>) -> io::Result<()> {
        let leaf = certified.end_entity_cert().map_err(pem::invalid)?;
        let leaf = match webpki::EndEntityCert::try_from(leaf) {
            // Before version 3, a certificate has no list of names.
            Err(webpki::Error::UnsupportedCertVersion) => None,
            leaf => Some(leaf.map_err(pem::invalid)?),
        };
        for name in leaf.iter().flat_map(|leaf| leaf.valid_dns_names()) {
            let (index, name) = match name.strip_prefix("*.") {
                Some(parent) => (&mut self.by_parent, parent),
                None => (&mut self.by_name, name),
            };
            index.entry(name.to_ascii_lowercase()).or_default().push(Arc::clone(&certified));
        }
        self.all.push(certified);
        Ok(())
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        // rustls has put the name in lower case.
        let name = hello.server_name().unwrap_or_default().trim_end_matches('.');
        let wildcards = name.split_once('.').and_then(|(_, parent)| self.by_parent.get(parent));
        let mut choices =
            self.by_name.get(name).into_iter().chain(wildcards).flatten().chain(&self.all);
        choices.find(|it| it.key.choose_scheme(hello.signature_schemes()).is_some()).cloned()
    }
}

thread_local! {
    /// The name in the hello that this thread has just answered.
    static ASKED: Cell<Option<Box<str>>> = const { Cell::new(None) };
}

/// rustls's unbuffered interface shows the name only to the resolver. This one passes it on to
/// [`noting`], which spares parsing each hello twice.
#[derive(Debug)]
pub(super) struct NotingResolver(pub(super) Arc<dyn ResolvesServerCert>);

impl ResolvesServerCert for NotingResolver {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name().map(Box::from);
        let certified = self.0.resolve(hello);
        ASKED.set(name);
        certified
    }

    fn only_raw_public_keys(&self) -> bool {
        self.0.only_raw_public_keys()
    }
}

/// Runs a `step` of a handshake, and sets `name` if that answers a hello which has one.
pub(super) fn noting<T>(name: &mut Option<Box<str>>, step: impl FnOnce() -> T) -> T {
    // A step that panicked may have left another connection's.
    ASKED.set(None);
    let result = step();
    *name = ASKED.take().or(name.take());
    result
}
