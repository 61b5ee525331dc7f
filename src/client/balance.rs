//! Spreading calls over several services.

use std::collections::VecDeque;
use std::fmt;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::Duration;

use tokio::time::Instant;

use super::{Client, Error, ErrorKind, HostClient, Phase, PipelineClient};
use crate::message::{Request, Response};
use crate::sync::lock;
use crate::transport::deadline_after;

/// The most failures that count against one backend at a time.
const MAX_PENALTY: usize = 300;

type HealthCheck = dyn Fn(&Request, Result<&Response, &Error>) -> bool + Send + Sync;

/// Something that a [`BalancedClient`] can send requests through.
pub trait Backend: Send + Sync {
    /// Sends `request` and reads the whole answer into `response`.
    fn send(
        &self,
        request: &mut Request,
        response: &mut Response,
    ) -> impl Future<Output = Result<(), Error>> + Send;
}

/// Sends each request through the backend that has least to do.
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
/// A backend's load is the number of its calls under way plus that of its recent failures, up to
/// 300 of those. Among equals, the one that has been used least is chosen. A failed call is not
/// sent to another backend. Timeouts are the backends' own.
///
/// Clones share the backends.
pub struct BalancedClient<B = HostClient> {
    members: Arc<RwLock<Vec<Arc<Member<B>>>>>,
    health_check: Arc<HealthCheck>,
    penalty_time: Duration,
}

struct Member<B> {
    backend: B,
    pending: AtomicUsize,
    calls: AtomicU64,
    /// When each recent failure is forgiven, in order, and how many there are.
    penalties: Mutex<VecDeque<Instant>>,
    penalty: AtomicUsize,
}

impl<B: Backend> BalancedClient<B> {
    /// A client over `backends`. While it has none, its calls fail as unavailable.
    pub fn new(backends: impl IntoIterator<Item = B>) -> Self {
        let client = Self {
            members: Arc::default(),
            health_check: Arc::new(|_, result| result.is_ok()),
            penalty_time: Duration::from_secs(3),
        };
        backends.into_iter().for_each(|backend| client.add(backend));
        client
    }

    /// Decides which outcomes are healthy. By default every response is, and no error.
    #[must_use]
    pub fn health_check(
        self,
        is_healthy: impl Fn(&Request, Result<&Response, &Error>) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { health_check: Arc::new(is_healthy), ..self }
    }

    /// How long a failure counts as load, 3 s by default.
    #[must_use]
    pub fn penalty_time(self, time: Duration) -> Self {
        Self { penalty_time: time, ..self }
    }

    /// Adds a backend. It starts level with the least used one, so that it is not flooded.
    pub fn add(&self, backend: B) {
        let mut members = self.members.write().unwrap_or_else(PoisonError::into_inner);
        let calls = members.iter().map(|member| member.calls.load(Relaxed)).min().unwrap_or(0);
        members.push(Arc::new(Member {
            backend,
            pending: AtomicUsize::new(0),
            calls: AtomicU64::new(calls),
            penalties: Mutex::default(),
            penalty: AtomicUsize::new(0),
        }));
    }

    /// Removes the backends for which `keep` is false, and says how many are left. Calls that are
    /// under way finish.
    pub fn retain(&self, mut keep: impl FnMut(&B) -> bool) -> usize {
        let mut members = self.members.write().unwrap_or_else(PoisonError::into_inner);
        members.retain(|member| keep(&member.backend));
        members.len()
    }

    /// Sends `request` through one backend. See [`Client::send`].
    pub async fn send(&self, request: &mut Request, response: &mut Response) -> Result<(), Error> {
        let Some(Busy(member)) = &self.choose() else {
            response.reset();
            return Err(Error::new(ErrorKind::Unavailable, Phase::Prepare, "there is no backend"));
        };
        let result = member.backend.send(request, response).await;
        if !(self.health_check)(request, result.as_ref().map(|()| &*response)) {
            member.penalise(deadline_after(Instant::now(), self.penalty_time));
        }
        result
    }

    fn choose(&self) -> Option<Busy<B>> {
        let members = self.members.read().unwrap_or_else(PoisonError::into_inner);
        let member = members.iter().min_by_key(|it| (it.load(), it.calls.load(Relaxed)))?;
        member.pending.fetch_add(1, Relaxed);
        member.calls.fetch_add(1, Relaxed);
        Some(Busy(Arc::clone(member)))
    }
}

impl<B> Member<B> {
    fn load(&self) -> usize {
        if self.penalty.load(Relaxed) > 0 {
            let (mut penalties, now) = (lock(&self.penalties), Instant::now());
            let forgiven = penalties.partition_point(|&until| until <= now);
            penalties.drain(..forgiven);
            self.penalty.store(penalties.len(), Relaxed);
        }
        self.pending.load(Relaxed) + self.penalty.load(Relaxed)
    }

    fn penalise(&self, until: Instant) {
        let mut penalties = lock(&self.penalties);
        if penalties.len() == MAX_PENALTY {
            penalties.pop_front();
        }
        penalties.push_back(until);
        self.penalty.store(penalties.len(), Relaxed);
    }
}

/// Counts a call as under way until it ends or is dropped.
struct Busy<B>(Arc<Member<B>>);

impl<B> Drop for Busy<B> {
    fn drop(&mut self) {
        self.0.pending.fetch_sub(1, Relaxed);
    }
}

impl<B> Clone for BalancedClient<B> {
    fn clone(&self) -> Self {
        Self {
            members: Arc::clone(&self.members),
            health_check: Arc::clone(&self.health_check),
            penalty_time: self.penalty_time,
        }
    }
}

impl<B> fmt::Debug for BalancedClient<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let backends = self.members.read().unwrap_or_else(PoisonError::into_inner).len();
        f.debug_struct("BalancedClient").field("backends", &backends).finish_non_exhaustive()
    }
}

impl Backend for Client {
    async fn send(&self, request: &mut Request, response: &mut Response) -> Result<(), Error> {
        Self::send(self, request, response).await
    }
}

impl Backend for HostClient {
    async fn send(&self, request: &mut Request, response: &mut Response) -> Result<(), Error> {
        Client::send(self, request, response).await
    }
}

impl Backend for PipelineClient {
    async fn send(&self, request: &mut Request, response: &mut Response) -> Result<(), Error> {
        Self::send(self, request, response).await
    }
}

impl<B: Backend> Backend for BalancedClient<B> {
    async fn send(&self, request: &mut Request, response: &mut Response) -> Result<(), Error> {
        Self::send(self, request, response).await
    }
}
