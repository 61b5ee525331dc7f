//! Spreading calls over several services, and keeping them from those that fail.

mod failover;
mod member;
mod probe;
mod set;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use self::failover::{Failover, HealthCheck, HealthPolicy};
use self::member::HealthRules;
use self::probe::Prober;
use self::set::{MemberSet, Strategy};
use super::{Download, Error, Exchange, HostClient};
use crate::message::{Request, Response, Uri};

/// A set of upstreams that share the calls, and stand in for each other.
///
/// ```no_run
/// use zerohttp::client::{BalancedClient, HostClient};
/// use zerohttp::{Request, Response};
///
/// # async fn example() -> Result<(), zerohttp::client::Error> {
/// let backends = [HostClient::new("10.0.0.1:8080")?, HostClient::new("10.0.0.2:8080")?];
/// let client = BalancedClient::new(backends)
///     .health_check(|_, result| result.is_ok_and(|it| !it.status().is_server_error()));
///
/// let (mut request, mut response) = (Request::new(), Response::new());
/// request.set_uri("/orders/7")?;
/// client.send(&mut request, &mut response).await?;
/// # Ok(()) }
/// ```
///
/// By default a call goes to the backend with the least load, which is its calls under way plus its
/// recent failures, up to 300 of those. Equals take turns. A call of a
/// [`LoginSession`](super::LoginSession) goes to the backend that it is logged in to.
///
/// A call that fails before its request has left goes to the next backend, until all have been
/// tried. So does an idempotent one whose connection breaks, up to
/// [`max_attempts`](Self::max_attempts). A response is never sent elsewhere, nor is a call that
/// times out waiting for one. Timeouts are the backends' own, and start anew with each.
///
/// A backend that keeps failing is [ejected](Self::eject_after) until it works again.
///
/// Clones share the backends.
#[derive(Clone)]
pub struct BalancedClient {
    set: Arc<MemberSet>,
    strategy: Strategy,
    health_check: Option<Arc<HealthCheck>>,
    rules: HealthRules,
    max_attempts: usize,
    prober: Option<Arc<Prober>>,
}

/// Settings and members.
impl BalancedClient {
    /// A client over `backends`. While it has none, its calls fail as unavailable.
    pub fn new(backends: impl IntoIterator<Item = HostClient>) -> Self {
        let client = Self {
            set: Arc::new(MemberSet::new()),
            strategy: Strategy::LeastLoaded,
            health_check: None,
            rules: HealthRules { eject_after: 3, penalty_time: Duration::from_secs(3) },
            max_attempts: 3,
            prober: None,
        };
        backends.into_iter().for_each(|backend| client.add(backend));
        client
    }

    /// Has the backends take turns, whatever their load.
    #[must_use]
    pub fn round_robin(self) -> Self {
        Self { strategy: Strategy::RoundRobin, ..self }
    }

    /// Sends requests with the same `key` to the same backend, as a cache or a session needs.
    /// Those with an empty key take turns.
    ///
    /// When a backend leaves or is ejected, only its own keys move. The choice depends on the
    /// backends' first addresses alone, so separate processes agree on it.
    #[must_use]
    pub fn consistent_hash(self, key: impl Fn(&Request) -> &[u8] + Send + Sync + 'static) -> Self {
        Self { strategy: Strategy::ConsistentHash(Arc::new(key)), ..self }
    }

    /// Decides which outcomes are healthy. By default every response is, and no error. It is not
    /// asked about the caller's own mistakes, such as an invalid request.
    #[must_use]
    pub fn health_check(
        self,
        is_healthy: impl Fn(&Request, Result<&Response, &Error>) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { health_check: Some(Arc::new(is_healthy)), ..self }
    }

    /// How long a failure counts as load, and how long an ejected backend waits for each trial.
    /// 3 s by default.
    #[must_use]
    pub fn penalty_time(mut self, time: Duration) -> Self {
        self.rules.penalty_time = time;
        self
    }

    /// How many failures in a row eject a backend: 3 by default, and at least 1.
    ///
    /// It then gets one trial call for each [penalty time](Self::penalty_time), and returns with
    /// its first success. It also gets the calls that no other backend is left for.
    #[must_use]
    pub fn eject_after(mut self, failures: usize) -> Self {
        self.rules.eject_after = failures.max(1);
        self
    }

    /// The most backends that may receive one idempotent request, 3 by default.
    #[must_use]
    pub fn max_attempts(self, attempts: usize) -> Self {
        Self { max_attempts: attempts, ..self }
    }

    /// Sends each backend a GET for `target` at every `interval`, from the first call on. A probe
    /// passes with a status below 400 within the interval.
    ///
    /// Failed probes [eject](Self::eject_after) a backend, even one whose calls succeed, and it
    /// then gets no trials. One that passes brings it back at once.
    ///
    /// # Errors
    ///
    /// If `target` is not a path such as `/health`.
    pub fn probe(self, target: &str, interval: Duration) -> Result<Self, Error> {
        let mut request = Request::new();
        *request.uri_mut() = Uri::parse_lenient(target)?;
        if request.uri().authority().is_some() {
            return Err(Error::invalid_url("a probe's target is a path, such as `/health`"));
        }
        Ok(Self { prober: Some(Prober::new(request, interval)), ..self })
    }

    /// Adds a backend, which gets its share from the next call on.
    pub fn add(&self, backend: HostClient) {
        self.set.add(backend);
    }

    /// Removes the backends for which `keep` is false, and says how many are left. Calls that are
    /// under way finish.
    pub fn retain(&self, keep: impl FnMut(&HostClient) -> bool) -> usize {
        self.set.retain(keep)
    }

    /// How many backends are not ejected.
    pub fn available(&self) -> usize {
        self.set.read().iter().filter(|member| !member.status(self.rules).is_ejected).count()
    }
}

/// Calls.
impl BalancedClient {
    /// Sends `request` through a backend. See [`Client::send`](super::Client::send).
    pub async fn send(&self, request: &mut Request, response: &mut Response) -> Result<(), Error> {
        let mut failover = self.failover();
        loop {
            let choice = failover.next(request).inspect_err(|_| response.reset())?;
            match choice.backend().send(request, response).await {
                Ok(()) => break failover.succeeded(&choice, request, response),
                Err(error) => failover.failed(choice, request, error)?,
            }
        }
        Ok(())
    }

    /// Begins a call.
    pub(crate) fn failover(&self) -> Failover<'_> {
        if let Some(prober) = &self.prober {
            prober.ensure_running(&self.set, self.rules);
        }
        Failover::new(&self.set, &self.strategy, self.health(), self.max_attempts)
    }

    fn health(&self) -> HealthPolicy<'_> {
        HealthPolicy { check: self.health_check.as_deref(), rules: self.rules }
    }
}

/// Streamed calls. They count as load until their streams are dropped, and are judged by the head.
impl BalancedClient {
    /// Like [`send`](Self::send), but leaves the body to the download. See
    /// [`Client::send_streaming`](super::Client::send_streaming).
    pub async fn send_streaming(
        &self,
        request: &mut Request,
        response: &mut Response,
    ) -> Result<Download, Error> {
        let mut failover = self.failover();
        loop {
            let choice = failover.next(request).inspect_err(|_| response.reset())?;
            match choice.backend().send_streaming(request, response).await {
                Ok(download) => {
                    failover.succeeded(&choice, request, response);
                    return Ok(choice.count(download));
                }
                Err(error) => failover.failed(choice, request, error)?,
            }
        }
    }

    /// Whether HTTP/2 is turned on for any backend.
    pub(crate) fn offers_http2(&self) -> bool {
        self.set.read().iter().any(|member| member.backend.offers_http2())
    }

    /// Starts an exchange with the first backend that can be reached. See [`Client::open`](super::Client::open).
    pub async fn open(&self, request: &Request) -> Result<Exchange, Error> {
        let mut failover = self.failover();
        let ((member, call), exchange) = loop {
            let choice = failover.next(request)?;
            match choice.backend().open(request).await {
                Ok(exchange) => break (choice.into_parts(), exchange),
                Err(error) => failover.failed(choice, request, error)?,
            }
        };
        let (check, rules) = (self.health_check.clone(), self.rules);
        let request = check.as_ref().map(|_| request.clone()).unwrap_or_default();
        Ok(exchange.observed(call, move |outcome| {
            HealthPolicy { check: check.as_deref(), rules }.report(&member, &request, outcome);
        }))
    }
}

/// A set of one.
impl From<HostClient> for BalancedClient {
    fn from(backend: HostClient) -> Self {
        Self::new([backend])
    }
}

impl fmt::Debug for BalancedClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let backends = self.set.read().len();
        f.debug_struct("BalancedClient").field("backends", &backends).finish_non_exhaustive()
    }
}
