//! The TLS sessions that a client may resume, which end when the server's certificate expires.
//!
//! rustls does not check the chain of a resumed session, and each resumption earns new tickets, so
//! a busy client would never look at the certificate again.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use rustls::ClientConfig;
use rustls::client::Resumption;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};

use crate::sync::lock;
use crate::transport::x509::Certificate;

/// As many as rustls remembers by default.
const MAX_SERVERS: usize = 32;
/// rustls keeps 8 for a server. Some of its versions keep none unless they have room for more.
const TICKETS_PER_STORE: usize = 16;

/// The sessions with the latest servers, oldest first.
#[derive(Default)]
pub(super) struct SessionCache(Mutex<VecDeque<Arc<Sessions>>>);

/// The sessions with one server. They have a store of their own, so that a ticket which arrives
/// late on an old connection cannot join those of a new certificate.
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
        config.resumption = Resumption::in_memory_sessions(TICKETS_PER_STORE);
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

    /// Makes them end when the first certificate in `chain` to expire does.
    pub(super) fn end_with(&self, chain: &[CertificateDer<'_>]) {
        for end in chain.iter().filter_map(|der| Certificate::parse(der)?.not_after()) {
            self.not_after.fetch_min(end.as_secs(), Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::transport::pem::default_provider;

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
        let (a, b) = (get(&cache, "a", 0), get(&cache, "b", 0));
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
