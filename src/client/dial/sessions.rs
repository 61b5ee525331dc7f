//! The TLS sessions that a client may resume, which end when the server's certificate expires.
//!
//! rustls does not check the chain of a resumed session, and each resumption earns new tickets, so
//! a busy client would never look at the certificate again.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use rustls::client::ResolvesClientCert;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, CommonState, HandshakeKind, SignatureScheme};

use crate::sync::lock;
use crate::transport::tls::{pem, x509};

/// As many as rustls remembers by default.
const MAX_SERVERS: usize = 32;

/// The sessions with the latest servers, oldest first.
#[derive(Default)]
pub(super) struct SessionCache(Mutex<VecDeque<Arc<Sessions>>>);

/// The sessions with one server, up to the expiry of its certificates.
pub(super) struct Sessions {
    name: ServerName<'static>,
    config: Arc<ClientConfig>,
    /// The earliest expiry among the certificates that they rest on, in Unix seconds.
    not_after: AtomicU64,
}

impl SessionCache {
    /// The sessions with `name`, or none yet under a copy of `config`.
    pub(super) fn get(
        &self,
        name: &ServerName<'static>,
        config: &ClientConfig,
        now: UnixTime,
    ) -> Arc<Sessions> {
        let mut servers = lock(&self.0);
        servers.retain(|sessions| now.as_secs() <= sessions.not_after.load(Relaxed));
        if let Some(sessions) = servers.iter().find(|sessions| sessions.name == *name) {
            return Arc::clone(sessions);
        }
        if servers.len() == MAX_SERVERS {
            servers.pop_front();
        }
        let mut config = config.clone();
        config.client_auth_cert_resolver = Arc::new(Distinct(config.client_auth_cert_resolver));
        let not_after = AtomicU64::new(u64::MAX);
        let sessions = Arc::new(Sessions { name: name.clone(), config: config.into(), not_after });
        servers.push_back(Arc::clone(&sessions));
        sessions
    }
}

impl Sessions {
    /// The configuration that resumes them, and adds to them.
    pub(super) fn config(&self) -> &Arc<ClientConfig> {
        &self.config
    }

    /// Adds the `session` of a handshake that began at `start`.
    pub(super) fn admit(&self, session: &CommonState, start: UnixTime) -> io::Result<()> {
        let end = self.end_with(session.peer_certificates().unwrap_or_default());
        // A call that was dropped at the end of its handshake can leave a session that was never added.
        if session.handshake_kind() == Some(HandshakeKind::Resumed) && start > end {
            return Err(pem::invalid("the certificate of the server's session has expired"));
        }
        Ok(())
    }

    /// Makes them end no later than `chain` does, and returns when that is.
    fn end_with(&self, chain: &[CertificateDer<'_>]) -> UnixTime {
        let end = x509::expiry(chain);
        self.not_after.fetch_min(end.as_secs(), Relaxed);
        end
    }
}

/// The client's certificates, at an address of their own.
///
/// rustls resumes a session only under the very resolver that it was made with, as
/// [`ClientConfig::resumption`] documents. So a new one ends all earlier sessions, whatever store they are in,
/// and also those whose tickets are still to arrive on an old connection.
#[derive(Debug)]
struct Distinct(Arc<dyn ResolvesClientCert>);

impl ResolvesClientCert for Distinct {
    fn resolve(&self, roots: &[&[u8]], schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.0.resolve(roots, schemes)
    }

    fn only_raw_public_keys(&self) -> bool {
        self.0.only_raw_public_keys()
    }

    fn has_certs(&self) -> bool {
        self.0.has_certs()
    }
}

#[cfg(all(test, feature = "self-signed"))]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::transport::tls::default_provider;

    const YEAR_2000: u64 = 946_684_800;

    fn get(cache: &SessionCache, name: &str, now: u64) -> Arc<Sessions> {
        let config = ClientConfig::builder_with_provider(default_provider());
        let config = config.with_safe_default_protocol_versions().unwrap();
        let config = config.with_root_certificates(rustls::RootCertStore::empty());
        let now = UnixTime::since_unix_epoch(Duration::from_secs(now));
        cache.get(&name.to_owned().try_into().unwrap(), &config.with_no_client_auth(), now)
    }

    #[test]
    fn an_expiry_anywhere_in_the_chain_ends_the_sessions_of_that_server_only() {
        let key = rcgen::KeyPair::generate().unwrap();
        let chain = [2010, 2000, 2020].map(|year| {
            let mut params = rcgen::CertificateParams::default();
            params.not_after = rcgen::date_time_ymd(year, 1, 1);
            params.self_signed(&key).unwrap().der().clone()
        });
        let cache = SessionCache::default();
        let a = get(&cache, "a", 0);
        let b = get(&cache, "b", 0);
        a.end_with(&chain);
        assert!(Arc::ptr_eq(&a, &get(&cache, "a", YEAR_2000)));
        assert!(!Arc::ptr_eq(&a, &get(&cache, "a", YEAR_2000 + 1)));
        assert!(Arc::ptr_eq(&b, &get(&cache, "b", YEAR_2000 + 1)));
    }

    #[test]
    fn the_oldest_server_makes_room() {
        let cache = SessionCache::default();
        let all: Vec<_> = (0..=MAX_SERVERS).map(|n| get(&cache, &format!("h{n}"), 0)).collect();
        assert!(Arc::ptr_eq(&all[1], &get(&cache, "h1", 0)));
        assert!(!Arc::ptr_eq(&all[0], &get(&cache, "h0", 0)));
    }
}
