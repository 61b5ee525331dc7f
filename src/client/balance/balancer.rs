//! The members of a set, and the choice among them.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};
use std::time::Duration;

use xxhash_rust::xxh64::xxh64;

use super::member::{Choice, HealthRules, Member, Status, Upstream};
use crate::client::Error;
use crate::client::auth::Session;
use crate::message::{Request, Response};

type KeyOf = dyn Fn(&Request) -> &[u8] + Send + Sync;
type HealthCheck = dyn Fn(&Request, Result<&Response, &Error>) -> bool + Send + Sync;

/// A set of upstreams, and the settings by which calls use it. Clones share the members.
#[derive(Clone)]
pub(in crate::client) struct Balancer {
    pub(in crate::client) members: Arc<MemberSet>,
    pub(in crate::client) strategy: Strategy,
    /// `None` finds every response healthy, and no error.
    pub(in crate::client) health_check: Option<Arc<HealthCheck>>,
    pub(in crate::client) rules: HealthRules,
    /// The most members that may receive one request.
    pub(in crate::client) max_attempts: usize,
    pub(in crate::client) probe: Option<Arc<Probe>>,
}

#[derive(Clone)]
pub(in crate::client) enum Strategy {
    LeastLoaded,
    RoundRobin,
    ConsistentHash(Arc<KeyOf>),
}

/// What each member is asked at intervals.
pub(in crate::client) struct Probe {
    pub(in crate::client) request: Request,
    pub(in crate::client) interval: Duration,
    /// Whether a task is doing that.
    pub(in crate::client) is_running: AtomicBool,
}

impl Default for Balancer {
    fn default() -> Self {
        Self {
            members: Arc::default(),
            strategy: Strategy::LeastLoaded,
            health_check: None,
            rules: HealthRules { eject_after: 3, penalty_time: Duration::from_secs(3) },
            max_attempts: 3,
            probe: None,
        }
    }
}

impl Balancer {
    /// The best member for `request` that has not been `tried`. One that is ejected is chosen only
    /// if no other is left, since a call that is not made is sure to fail.
    pub(super) fn choose(&self, request: &Request, tried: &[Arc<Member>]) -> Option<Choice> {
        let key = match &self.strategy {
            Strategy::ConsistentHash(key_of) => key_of(request),
            _ => &[],
        };
        let key = (!key.is_empty()).then(|| xxh64(key, 0).to_le_bytes());
        let session = Session::of(request);
        let members = self.members.read();
        let untried = members.iter().filter(|it| !tried.iter().any(|old| Arc::ptr_eq(old, it)));
        let member = untried.min_by_key(|member| {
            let Status { is_ejected, load } = member.status(self.rules);
            let rank = match (&self.strategy, key) {
                // Rendezvous hashing: each key has an order of the members that no change disturbs.
                (_, Some(key)) => xxh64(&key, member.id),
                (Strategy::LeastLoaded, _) => load as u64,
                _ => 0,
            };
            let logins = &member.upstream.origin.logins;
            let has_login = session.as_ref().is_some_and(|session| logins.has(session));
            (is_ejected, !has_login, rank, member.last_turn())
        })?;
        let turn = self.members.turns.fetch_add(1, Relaxed) + 1;
        Some(member.begin_call(turn, self.rules))
    }

    /// Tells `member` what an outcome means for its health.
    pub(super) fn report(
        &self,
        member: &Member,
        request: &Request,
        outcome: Result<&Response, &Error>,
    ) {
        let is_healthy = match &self.health_check {
            Some(check) => check(request, outcome),
            None => outcome.is_ok(),
        };
        member.report_call(is_healthy, self.rules);
    }

    /// How many members are not ejected.
    pub(in crate::client) fn available(&self) -> usize {
        self.members.read().iter().filter(|member| !member.status(self.rules).is_ejected).count()
    }
}

#[derive(Default)]
pub(in crate::client) struct MemberSet {
    members: RwLock<Vec<Arc<Member>>>,
    /// How many choices have been made.
    turns: AtomicU64,
}

impl MemberSet {
    pub(in crate::client) fn read(&self) -> RwLockReadGuard<'_, Vec<Arc<Member>>> {
        self.members.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds `upstream`, which is hashed by its first address.
    pub(in crate::client) fn add(&self, upstream: Upstream) {
        let mut id = xxh64(upstream.origin.destination.to_string().as_bytes(), 0);
        let mut members = self.members.write().unwrap_or_else(PoisonError::into_inner);
        // Two of one address would tie for every key.
        while members.iter().any(|member| member.id == id) {
            id = xxh64(&id.to_le_bytes(), 0);
        }
        members.push(Member::new(upstream, id));
    }

    pub(in crate::client) fn retain(&self, mut keep: impl FnMut(&Upstream) -> bool) -> usize {
        let mut members = self.members.write().unwrap_or_else(PoisonError::into_inner);
        members.retain(|member| keep(&member.upstream));
        members.len()
    }
}
