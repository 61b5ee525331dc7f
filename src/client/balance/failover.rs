//! One call's way through a balancer's backends.

use std::sync::Arc;

use super::member::{HealthRules, Member};
use super::set::{MemberSet, Strategy};
use crate::client::stream::CallCount;
use crate::client::{Download, Error, ErrorKind, HostClient, Phase};
use crate::message::{Request, Response};

pub(super) type HealthCheck = dyn Fn(&Request, Result<&Response, &Error>) -> bool + Send + Sync;

/// The backends that one call has tried.
pub(crate) struct Failover<'a> {
    set: &'a MemberSet,
    strategy: &'a Strategy,
    health: HealthPolicy<'a>,
    /// How many more of them may receive the request.
    attempts_left: usize,
    was_received: bool,
    tried: Vec<Arc<Member>>,
    error: Option<Error>,
}

/// The backend for one attempt, which counts as its load meanwhile.
pub(crate) struct Choice(Arc<Member>, CallCount);

/// Tells a member what an outcome means for its health.
#[derive(Clone, Copy)]
pub(super) struct HealthPolicy<'a> {
    /// `None` finds every response healthy, and no error.
    pub(super) check: Option<&'a HealthCheck>,
    pub(super) rules: HealthRules,
}

impl<'a> Failover<'a> {
    pub(super) fn new(
        set: &'a MemberSet,
        strategy: &'a Strategy,
        health: HealthPolicy<'a>,
        attempts_left: usize,
    ) -> Self {
        let (was_received, tried, error) = Default::default();
        Self { set, strategy, health, attempts_left, was_received, tried, error }
    }

    /// The next backend, or the last one's error if none is left.
    pub(crate) fn next(&mut self, request: &Request) -> Result<Choice, Error> {
        let chosen = self.set.choose(request, self.strategy, self.health.rules, &self.tried);
        chosen.map(|(member, call)| Choice(member, call)).ok_or_else(|| {
            let none = || Error::new(ErrorKind::Unavailable, Phase::Prepare, "there is no backend");
            self.error.take().unwrap_or_else(none)
        })
    }

    pub(crate) fn succeeded(&self, choice: &Choice, request: &Request, response: &Response) {
        self.health.report(&choice.0, request, Ok(response));
    }

    /// Notes a failure, and returns it unless another backend may be tried.
    #[cold]
    pub(crate) fn failed(
        &mut self,
        Choice(member, _): Choice,
        request: &Request,
        error: Error,
    ) -> Result<(), Error> {
        use ErrorKind::{Closed, Other, Protocol};
        self.health.report(&member, request, Err(&error));
        let is_safe = if error.may_have_been_received() {
            (self.was_received, self.attempts_left) = (true, self.attempts_left.saturating_sub(1));
            // The backend's own retry may have ended while it was connecting again.
            (matches!(error.kind(), Closed | Protocol) || error.phase().is_connecting())
                && request.method().is_idempotent()
                && self.attempts_left > 0
        } else {
            // An error of the program's own does not say whether the request has left.
            !error.is_callers_fault() && error.kind() != Other
        };
        let error = error.sent(self.was_received);
        if !is_safe || request.parts.body.is_spent() {
            return Err(error);
        }
        self.tried.push(member);
        self.error = Some(error);
        Ok(())
    }
}

impl Choice {
    pub(crate) fn backend(&self) -> &HostClient {
        &self.0.backend
    }

    /// Has `download` count as the backend's load until it is dropped.
    pub(super) fn count(self, download: Download) -> Download {
        download.counted(self.1)
    }

    pub(super) fn into_parts(self) -> (Arc<Member>, CallCount) {
        (self.0, self.1)
    }
}

impl HealthPolicy<'_> {
    pub(super) fn report(
        self,
        member: &Member,
        request: &Request,
        outcome: Result<&Response, &Error>,
    ) {
        if !outcome.is_err_and(Error::is_callers_fault) {
            let is_healthy = self.check.map_or(outcome.is_ok(), |check| check(request, outcome));
            member.report_call(is_healthy, self.rules);
        }
    }
}
