//! The loop that every call runs, whatever its form and its target.
//!
//! ```text
//! choose an upstream ─► attempt ─► response ─► done
//!         ▲                ▲  │        │
//!         │                │  ▼        ▼
//!         │                └─ retry, or redirect      on this upstream, within its deadline
//!         │                   │
//!         └───────────────── fail over                to the next one, with a new deadline
//! ```
//!
//! The loop holds no rules. [`Retries`] says what is repeated on one backend, [`Failover`] what goes to
//! another, and a [`Transfer`] how the request is sent and what its response leads to.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::client::Error;
use crate::client::attempt::{AttemptState, Backend, Policy, Retries};
use crate::client::balance::{Balancer, Choice, Failover, UpstreamLog};
use crate::client::connector::Leased;
use crate::client::exchange::BodyMode;
use crate::client::time::TimeLimit;
use crate::message::{Request, Response};

/// Where a client's calls go.
#[derive(Clone)]
pub(in crate::client) enum Target {
    /// To the host in each URL, unless the backend has a fixed one.
    One(Arc<Backend>),
    Set(Arc<Balancer>, Option<UpstreamLog>),
}

/// What a caller has set for some calls, in place of each backend's own settings.
#[derive(Clone, Copy, Default)]
pub(in crate::client) struct Limits {
    pub(in crate::client) timeout: Option<Duration>,
    /// Unlike the timeout, it does not start anew with each upstream.
    pub(in crate::client) cutoff: Option<Instant>,
    pub(in crate::client) max_redirects: Option<usize>,
    /// The limit on redirects if the backend has none either.
    pub(in crate::client) default_redirects: usize,
}

/// A request in one of the forms in which it can be sent.
pub(in crate::client) trait Transfer {
    fn body_mode(&self) -> BodyMode;

    /// Whether the backend's rules for retrying apply. A request that an HTTP/2 server has refused unread
    /// is sent again in any case.
    fn is_retried(&self) -> bool;

    /// The request of the next attempt.
    fn request(&self) -> &Request;

    /// Makes one attempt.
    fn attempt(
        &mut self,
        state: &mut AttemptState<'_>,
        policy: &Policy,
    ) -> impl Future<Output = Result<(), Error>> + Send;

    /// What follows an attempt that has not failed.
    fn next(
        &mut self,
        _: &mut AttemptState<'_>,
        _: &Policy,
        _: &Limits,
        _: &mut Retries,
    ) -> Result<Next, Error> {
        Ok(Next::Done)
    }

    /// Goes back to the caller's own request, since a backend has failed for good with `error`.
    fn restart(&mut self, error: Error) -> Error {
        error
    }
}

/// What follows an attempt on the same backend.
pub(in crate::client) enum Next {
    Done,
    /// The same request, after a pause.
    Retry(Duration),
    /// Another request, which has retries of its own.
    Redirect,
}

/// The state of one call between its attempts.
pub(in crate::client) struct Call<'a> {
    backends: Backends<'a>,
    limits: Limits,
    retries: Retries,
}

/// The one backend of a call, or its way through a set of them.
enum Backends<'a> {
    Direct(Cow<'a, Arc<Backend>>),
    Balanced(Failover<'a>),
}

impl<'a> Call<'a> {
    #[inline]
    pub(in crate::client) fn direct(backend: &'a Arc<Backend>, limits: Limits) -> Self {
        Self {
            backends: Backends::Direct(Cow::Borrowed(backend)),
            limits,
            retries: Retries::default(),
        }
    }

    pub(in crate::client) fn balanced(failover: Failover<'a>, limits: Limits) -> Self {
        Self { backends: Backends::Balanced(failover), limits, retries: Retries::default() }
    }

    /// Makes attempts until one is final. Returns its lease, unless the exchange is over.
    ///
    /// If that exchange fails later, running the call again takes it up where it was.
    #[inline]
    pub(in crate::client) async fn run(
        &mut self,
        transfer: &mut impl Transfer,
    ) -> Result<Option<Leased>, Error> {
        loop {
            let Backend { connector, policy } = self.backends.current();
            let limit = self.limits.time(policy);
            let mut state = AttemptState::new(connector, &limit, transfer.body_mode());
            let error = loop {
                let next = match transfer.attempt(&mut state, policy).await {
                    Ok(()) => transfer.next(&mut state, policy, &self.limits, &mut self.retries),
                    Err(error) => {
                        let rules = transfer.is_retried().then_some(&policy.retry);
                        let request = transfer.request();
                        let pause = self.retries.after_failure(rules, &mut state, request, error);
                        pause.map(Next::Retry)
                    }
                };
                match next {
                    Ok(Next::Done) => return Ok(state.take_lease()),
                    Ok(Next::Retry(pause)) => {
                        state.deadline.pause(pause).await;
                        connector.count_retry();
                    }
                    Ok(Next::Redirect) => self.retries = Retries::default(),
                    Err(error) => break error,
                }
                state.deadline.extend_if_overdue();
            };
            connector.count_failure(&error);
            drop(state);
            let error = transfer.restart(error);
            self.fail_over(transfer.request(), error)?;
        }
    }

    /// Goes on to another upstream, or else returns the error that the call ends with.
    #[cold]
    fn fail_over(&mut self, request: &Request, error: Error) -> Result<(), Error> {
        let is_cut_off = self.time_limit().is_cut_off();
        self.retries = Retries::default();
        match &mut self.backends {
            Backends::Direct(_) => Err(error),
            Backends::Balanced(failover) if is_cut_off => Err(failover.fail(request, error)),
            Backends::Balanced(failover) => failover.fail_over(request, error),
        }
    }

    /// Ends the call with the head of its `response`. If an upstream was chosen for it, the call counts
    /// as its load until the result is dropped.
    #[inline]
    pub(in crate::client) fn succeed(
        self,
        request: &Request,
        response: &Response,
    ) -> Option<Choice> {
        match self.backends {
            Backends::Direct(_) => None,
            Backends::Balanced(failover) => Some(failover.succeed(request, response)),
        }
    }

    /// Like [`Self::succeed`], for a response that says nothing of the upstream's health.
    pub(in crate::client) fn end_unreported(self) -> Option<Choice> {
        match self.backends {
            Backends::Direct(_) => None,
            Backends::Balanced(failover) => Some(failover.into_choice()),
        }
    }

    /// Ends the call with an `error` that has come after [`Self::run`] returned.
    pub(in crate::client) fn fail(self, request: &Request, error: Error) -> Error {
        let error = error.sent(self.retries.was_received());
        match self.backends {
            Backends::Direct(_) => error,
            Backends::Balanced(mut failover) => failover.fail(request, error),
        }
    }

    /// The backend of the last attempt.
    pub(in crate::client) fn backend(&self) -> &Backend {
        self.backends.current()
    }

    pub(in crate::client) fn time_limit(&self) -> TimeLimit {
        self.limits.time(&self.backend().policy)
    }

    pub(in crate::client) fn is_balanced(&self) -> bool {
        matches!(self.backends, Backends::Balanced(_))
    }

    /// The same call, free to outlive its client.
    pub(in crate::client) fn into_owned(self) -> Call<'static> {
        let backends = match self.backends {
            Backends::Direct(backend) => Backends::Direct(Cow::Owned(backend.into_owned())),
            Backends::Balanced(failover) => Backends::Balanced(failover.into_owned()),
        };
        Call { backends, limits: self.limits, retries: self.retries }
    }
}

impl Backends<'_> {
    #[inline]
    fn current(&self) -> &Backend {
        match self {
            Self::Direct(backend) => backend,
            Self::Balanced(failover) => failover.backend(),
        }
    }
}

impl Limits {
    #[inline]
    pub(in crate::client) fn time(&self, policy: &Policy) -> TimeLimit {
        TimeLimit { timeout: self.timeout.unwrap_or(policy.timeout), cutoff: self.cutoff }
    }

    pub(super) fn redirects(&self, policy: &Policy) -> usize {
        self.max_redirects.or(policy.max_redirects).unwrap_or(self.default_redirects)
    }
}
