//! The members of a balancer, and the choice among them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use xxhash_rust::xxh64::xxh64;

use super::member::{HealthRules, Member, Status};
use crate::client::HostClient;
use crate::client::login::Session;
use crate::client::stream::CallCount;
use crate::message::Request;

type KeyOf = dyn Fn(&Request) -> &[u8] + Send + Sync;

#[derive(Clone)]
pub(super) enum Strategy {
    LeastLoaded,
    RoundRobin,
    ConsistentHash(Arc<KeyOf>),
}

pub(super) struct MemberSet {
    members: RwLock<Vec<Arc<Member>>>,
    turns: AtomicU64,
}

impl MemberSet {
    pub(super) fn new() -> Self {
        Self { members: RwLock::default(), turns: AtomicU64::new(0) }
    }

    pub(super) fn read(&self) -> RwLockReadGuard<'_, Vec<Arc<Member>>> {
        self.members.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds `backend`, which is hashed by its first address.
    pub(super) fn add(&self, backend: HostClient) {
        let mut id = xxh64(backend.destination().to_string().as_bytes(), 0);
        let mut members = self.members.write().unwrap_or_else(PoisonError::into_inner);
        // Two of one address would tie for every key.
        while members.iter().any(|member| member.id == id) {
            id = xxh64(&id.to_le_bytes(), 0);
        }
        members.push(Member::new(backend, id));
    }

    pub(super) fn retain(&self, mut keep: impl FnMut(&HostClient) -> bool) -> usize {
        let mut members = self.members.write().unwrap_or_else(PoisonError::into_inner);
        members.retain(|member| keep(&member.backend));
        members.len()
    }

    /// The best member for `request` that has not been `tried`. One that is ejected is chosen only
    /// if no other is left, since a call that is not made is sure to fail.
    pub(super) fn choose(
        &self,
        request: &Request,
        strategy: &Strategy,
        rules: HealthRules,
        tried: &[Arc<Member>],
    ) -> Option<(Arc<Member>, CallCount)> {
        let key = match strategy {
            Strategy::ConsistentHash(key_of) => key_of(request),
            _ => &[],
        };
        let key = (!key.is_empty()).then(|| xxh64(key, 0).to_le_bytes());
        let session = Session::of(request);
        let members = self.read();
        let untried = members.iter().filter(|it| !tried.iter().any(|old| Arc::ptr_eq(old, it)));
        let member = untried.min_by_key(|member| {
            let Status { is_ejected, load } = member.status(rules);
            let rank = match (strategy, key) {
                // Rendezvous hashing: each key has an order of the members that no change disturbs.
                (_, Some(key)) => xxh64(&key, member.id),
                (Strategy::LeastLoaded, _) => load as u64,
                _ => 0,
            };
            let has_login = session.as_ref().is_some_and(|it| member.backend.has_login(it));
            (is_ejected, !has_login, rank, member.last_turn())
        })?;
        let call = member.begin_call(self.turns.fetch_add(1, Relaxed) + 1, rules);
        Some((Arc::clone(member), call))
    }
}
