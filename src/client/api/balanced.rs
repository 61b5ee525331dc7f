//! A client for a set of upstreams.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::builder::ClientBuilder;
use super::client::Client;
use super::host::HostClient;
use crate::client::Error;
use crate::client::balance::{Balancer, Probe, Strategy};
use crate::client::call::Target;
use crate::message::{Request, Response, Uri};

/// A [`Client`] for a set of upstreams, which share the calls and stand in for each other.
///
/// ```no_run
/// use zerohttp::client::{BalancedClient, HostClient};
///
/// # async fn example() -> Result<(), zerohttp::client::Error> {
/// let backends = [HostClient::new("10.0.0.1:8080")?, HostClient::new("10.0.0.2:8080")?];
/// let client = BalancedClient::new(backends)
///     .health_check(|_, result| result.is_ok_and(|it| !it.status().is_server_error()));
///
/// let order = client.get("/orders/7").await?;
/// # Ok(()) }
/// ```
///
/// By default a call goes to the backend with the least load, which is its calls under way plus its
/// recent failures, up to 300 of those. Equals take turns. A call of a
/// [`LoginSession`](crate::client::LoginSession) goes to the backend that it is logged in to.
///
/// A call that fails before its request has left goes to the next backend, until all have been
/// tried. So does an idempotent one whose connection breaks, up to
/// [`max_attempts`](Self::max_attempts). A response is never sent elsewhere, nor is a call that
/// times out waiting for one. Timeouts are the backends' own, and start anew with each.
///
/// A backend that keeps failing is [ejected](Self::eject_after) until it works again.
///
/// It has all of [`Client`]'s methods. A streamed call is judged by the head of its response, and counts
/// as load until its [`Download`](crate::client::Download) is dropped. A relative URL is completed by the
/// first backend's [`base_url`](ClientBuilder::base_url).
///
/// Clones share the backends.
#[derive(Clone)]
pub struct BalancedClient {
    client: Client,
    balancer: Arc<Balancer>,
}

impl BalancedClient {
    /// A client over `backends`, each with its own settings. While it has none, its calls fail as
    /// unavailable. See also [`ClientBuilder::build_balanced`].
    pub fn new(backends: impl IntoIterator<Item = HostClient>) -> Self {
        let client = Self::of(Balancer::default());
        for backend in backends {
            client.add(backend);
        }
        client
    }

    /// Has the backends take turns, whatever their load.
    #[must_use]
    pub fn round_robin(self) -> Self {
        self.edit(|it| it.strategy = Strategy::RoundRobin)
    }

    /// Sends requests with the same `key` to the same backend, as a cache or a session needs.
    /// Those with an empty key take turns.
    ///
    /// When a backend leaves or is ejected, only its own keys move. The choice depends on the
    /// backends' first addresses alone, so separate processes agree on it.
    #[must_use]
    pub fn consistent_hash(self, key: impl Fn(&Request) -> &[u8] + Send + Sync + 'static) -> Self {
        self.edit(|it| it.strategy = Strategy::ConsistentHash(Arc::new(key)))
    }

    /// Decides which outcomes are healthy. By default every response is, and no error. It is not
    /// asked about the caller's own mistakes, such as an invalid request, nor about a 417 to the
    /// `Expect: 100-continue` of an [opened](Client::open) request, as a proxy's uploads are.
    #[must_use]
    pub fn health_check(
        self,
        is_healthy: impl Fn(&Request, Result<&Response, &Error>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.edit(|it| it.health_check = Some(Arc::new(is_healthy)))
    }

    /// How long a failure counts as load, and how long an ejected backend waits for each trial.
    /// 3 s by default.
    #[must_use]
    pub fn penalty_time(self, time: Duration) -> Self {
        self.edit(|it| it.rules.penalty_time = time)
    }

    /// How many failures in a row eject a backend: 3 by default, and at least 1.
    ///
    /// It then gets one trial call for each [penalty time](Self::penalty_time), and returns with
    /// its first success. It also gets the calls that no other backend is left for.
    #[must_use]
    pub fn eject_after(self, failures: usize) -> Self {
        self.edit(|it| it.rules.eject_after = failures.max(1))
    }

    /// The most backends that may receive one idempotent request, 3 by default.
    #[must_use]
    pub fn max_attempts(self, attempts: usize) -> Self {
        self.edit(|it| it.max_attempts = attempts)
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
        let interval = interval.max(Duration::from_millis(1));
        let probe = Probe { request, interval, is_running: AtomicBool::new(false) };
        Ok(self.edit(|it| it.probe = Some(Arc::new(probe))))
    }

    /// Adds a backend, which gets its share from the next call on.
    pub fn add(&self, backend: HostClient) {
        self.balancer.members.add(backend.upstream().clone());
    }

    /// Removes the backends for which `keep` is false, and says how many are left. Calls that are
    /// under way finish.
    pub fn retain(&self, mut keep: impl FnMut(&HostClient) -> bool) -> usize {
        self.balancer.members.retain(|upstream| keep(&HostClient::of(upstream.clone())))
    }

    /// How many backends are not ejected.
    pub fn available(&self) -> usize {
        self.balancer.available()
    }

    fn of(balancer: Balancer) -> Self {
        let balancer = Arc::new(balancer);
        Self { client: Client::to(Target::Set(Arc::clone(&balancer), None)), balancer }
    }

    /// Changes a setting. Clones keep theirs.
    fn edit(self, edit: impl FnOnce(&mut Balancer)) -> Self {
        let mut balancer = Balancer::clone(&self.balancer);
        edit(&mut balancer);
        Self::of(balancer)
    }
}

impl ClientBuilder {
    /// Makes a client for a set of upstreams, one for each of `addresses`. They
    /// [share](HostClient::with_addresses) these settings, one DNS cache and one TLS configuration.
    ///
    /// ```
    /// let search = zerohttp::Client::builder()
    ///     .connect_timeout(std::time::Duration::from_millis(200))
    ///     .build_balanced(["search-a:9200", "search-b:9200"])?;
    /// assert_eq!(search.available(), 2);
    /// # Ok::<(), zerohttp::client::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If [`build_host`](Self::build_host) would refuse one of them.
    pub fn build_balanced(
        self,
        addresses: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<BalancedClient, Error> {
        let model = self.into_backend();
        let client = BalancedClient::new([]);
        for address in addresses {
            client.add(HostClient::sharing(&model, address.as_ref())?);
        }
        Ok(client)
    }
}

impl Deref for BalancedClient {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl From<BalancedClient> for Client {
    fn from(balanced: BalancedClient) -> Self {
        balanced.client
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
        let backends = self.balancer.members.read().len();
        f.debug_struct("BalancedClient").field("backends", &backends).finish_non_exhaustive()
    }
}
