//! Which sessions may resume: those made under the settings in force, by a client whose certificates
//! have not expired.
//!
//! rustls checks no chain when it resumes, and each resumption earns new tickets, so a client could
//! otherwise stay for ever.

use std::sync::Arc;

use rustls::server::{ProducesTickets, StoresServerSessions};
use rustls::{CommonState, HandshakeKind, ServerConfig};

use crate::transport::tls::x509;

/// A configuration, in the two forms that a handshake may need.
pub(super) struct Configs {
    pub(super) resuming: Arc<ServerConfig>,
    /// This one takes every session for unknown, and still issues new ones.
    pub(super) not_resuming: Arc<ServerConfig>,
}

impl Configs {
    /// `generation` counts the reloads. A caller's ticketer and storage may outlive one, so each session
    /// is marked with it.
    pub(super) fn new(config: &ServerConfig, generation: u64) -> Self {
        let variant = |resumes| {
            let sessions = Arc::new(MarkedSessions {
                tickets: Arc::clone(&config.ticketer),
                stored: Arc::clone(&config.session_storage),
                mark: generation.to_be_bytes(),
                resumes,
            });
            let mut config = config.clone();
            config.ticketer = sessions.clone();
            config.session_storage = sessions;
            Arc::new(config)
        };
        Self { resuming: variant(true), not_resuming: variant(false) }
    }

    /// Whether `session` resumes one whose client showed a chain that is not known to be in date.
    pub(super) fn is_stale(&self, session: &CommonState) -> bool {
        let is_resumed = session.handshake_kind() == Some(HandshakeKind::Resumed);
        let Some(chain) = session.peer_certificates().filter(|_| is_resumed) else { return false };
        self.resuming.time_provider.current_time().is_none_or(|now| now > x509::expiry(chain))
    }
}

/// Covers both ways to resume: tickets, and sessions that the server stores.
#[derive(Debug)]
struct MarkedSessions {
    tickets: Arc<dyn ProducesTickets>,
    stored: Arc<dyn StoresServerSessions>,
    mark: [u8; 8],
    resumes: bool,
}

impl MarkedSessions {
    fn marked(&self, session: &[u8]) -> Vec<u8> {
        [session, &self.mark].concat()
    }

    fn unmarked(&self, mut session: Vec<u8>) -> Option<Vec<u8>> {
        let len = session.strip_suffix(&self.mark).filter(|_| self.resumes)?.len();
        session.truncate(len);
        Some(session)
    }
}

impl ProducesTickets for MarkedSessions {
    fn enabled(&self) -> bool {
        self.tickets.enabled()
    }

    fn lifetime(&self) -> u32 {
        self.tickets.lifetime()
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        self.tickets.encrypt(&self.marked(session))
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        self.unmarked(self.tickets.decrypt(ticket)?)
    }
}

impl StoresServerSessions for MarkedSessions {
    fn put(&self, id: Vec<u8>, session: Vec<u8>) -> bool {
        self.stored.put(id, self.marked(&session))
    }

    fn get(&self, id: &[u8]) -> Option<Vec<u8>> {
        self.unmarked(self.stored.get(id)?)
    }

    fn take(&self, id: &[u8]) -> Option<Vec<u8>> {
        self.unmarked(self.stored.take(id)?)
    }

    fn can_cache(&self) -> bool {
        self.stored.can_cache()
    }
}
