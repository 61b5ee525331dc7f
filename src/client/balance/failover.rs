//! One call's way through the members of a set.

use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, Mutex};

use super::balancer::Balancer;
use super::member::{Choice, Member};
use crate::client::attempt::Backend;
use crate::client::{Destination, Error, ErrorKind, Phase};
use crate::message::{Request, Response};
use crate::sync::lock;

/// The member that a call is at, and those that it has left.
pub(in crate::client) struct Failover<'a> {
    balancer: Cow<'a, Arc<Balancer>>,
    log: Option<Cow<'a, UpstreamLog>>,
    choice: Choice,
    tried: Vec<Arc<Member>>,
    /// How many of those may have received the request.
    receivers: usize,
}

impl<'a> Failover<'a> {
    /// Chooses the first member.
    pub(in crate::client) fn start(
        balancer: &'a Arc<Balancer>,
        log: Option<&'a UpstreamLog>,
        request: &Request,
    ) -> Result<Self, Error> {
        let Some(choice) = balancer.choose(request, &[]) else {
            return Err(Error::new(ErrorKind::Unavailable, Phase::Prepare, "there is no backend"));
        };
        if let Some(log) = log {
            log.push(&choice);
        }
        Ok(Self {
            balancer: Cow::Borrowed(balancer),
            log: log.map(Cow::Borrowed),
            choice,
            tried: Vec::new(),
            receivers: 0,
        })
    }

    pub(in crate::client) fn into_owned(self) -> Failover<'static> {
        Failover {
            balancer: Cow::Owned(self.balancer.into_owned()),
            log: self.log.map(|log| Cow::Owned(log.into_owned())),
            choice: self.choice,
            tried: self.tried,
            receivers: self.receivers,
        }
    }

    pub(in crate::client) fn backend(&self) -> &Backend {
        &self.choice.member().upstream.backend
    }

    /// Ends the call with the current member's `response`.
    pub(in crate::client) fn succeed(self, request: &Request, response: &Response) -> Choice {
        self.balancer.report(self.choice.member(), request, Ok(response));
        self.choice
    }

    pub(in crate::client) fn into_choice(self) -> Choice {
        self.choice
    }

    /// Notes that the current member has failed. Returns `error` as the caller is to get it.
    #[cold]
    pub(in crate::client) fn fail(&mut self, request: &Request, error: Error) -> Error {
        if is_upstreams_fault(&error) {
            self.balancer.report(self.choice.member(), request, Err(&error));
        }
        self.receivers += usize::from(error.may_have_been_received());
        error.sent(self.receivers > 0)
    }

    /// Like [`Self::fail`], and goes on to the next member if that is safe and one is left.
    #[cold]
    pub(in crate::client) fn fail_over(
        &mut self,
        request: &Request,
        error: Error,
    ) -> Result<(), Error> {
        let was_received = error.may_have_been_received();
        let error = self.fail(request, error);
        let is_safe = if was_received {
            // The member's own retry may have ended while it was connecting again.
            let has_broken = matches!(error.kind(), ErrorKind::Closed | ErrorKind::Protocol)
                || error.phase().is_connecting();
            has_broken
                && request.method().is_idempotent()
                && self.receivers < self.balancer.max_attempts
        } else {
            // An error of the program's own does not say whether the request has left.
            is_upstreams_fault(&error) && error.kind() != ErrorKind::Other
        };
        if !is_safe || request.body_state().is_spent() {
            return Err(error);
        }
        self.tried.push(Arc::clone(self.choice.member()));
        self.choice = self.balancer.choose(request, &self.tried).ok_or(error)?;
        if let Some(log) = &self.log {
            log.push(&self.choice);
        }
        Ok(())
    }
}

/// An upstream can help neither a bad request nor a call that had no time left to ask it.
fn is_upstreams_fault(error: &Error) -> bool {
    let was_late = error.is_timeout() && error.phase() == Phase::Prepare;
    !was_late && !error.is_callers_fault()
}

/// Lists the upstreams that calls go to, as they are chosen. It can be read while a call is under
/// way, and after the call has failed or been dropped.
///
/// ```no_run
/// use zerohttp::client::{BalancedClient, UpstreamLog};
///
/// # async fn example(search: BalancedClient) {
/// let log = UpstreamLog::new();
/// let found = search.with_upstream_log(&log).get("/?q=tea").await;
/// log.drain(|upstream| println!("tried {upstream}"));
/// # }
/// ```
///
/// Only calls to a [set of upstreams](crate::client::BalancedClient) are listed, and a retry on the
/// same upstream is not. Clones are the same log. It grows until it is drained, and then keeps its room.
#[derive(Clone, Default)]
pub struct UpstreamLog(Arc<Mutex<Vec<Arc<Member>>>>);

impl UpstreamLog {
    /// An empty log.
    pub fn new() -> Self {
        Self::default()
    }

    /// Empties the log, and shows `visit` the first address of each upstream in it, the oldest first.
    /// The log is locked meanwhile.
    pub fn drain(&self, mut visit: impl FnMut(&Destination)) {
        for member in lock(&self.0).drain(..) {
            visit(&member.upstream.origin.destination);
        }
    }

    fn push(&self, choice: &Choice) {
        lock(&self.0).push(Arc::clone(choice.member()));
    }
}

impl fmt::Debug for UpstreamLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UpstreamLog").finish_non_exhaustive()
    }
}
