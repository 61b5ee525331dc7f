//! Sending requests without waiting for the responses to earlier ones (RFC 9112 §9.3.2).

mod driver;
mod queue;

use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use self::driver::Pipeline;
use self::queue::Queue;
use super::host::HostClient;
use crate::client::attempt::store_cookies_and_decode;
use crate::client::connector::Connector;
use crate::client::exchange::{BodyMode, head};
use crate::client::time::TimeLimit;
use crate::client::{Error, Phase};
use crate::message::{Request, Response};
use crate::transport::timeout_with_grace;
use crate::wire::Framing;

/// A client that sends many requests down one connection at once, and so shares system calls
/// among them.
///
/// ```no_run
/// use zerohttp::client::{HostClient, PipelineClient};
/// use zerohttp::{Request, Response};
///
/// # async fn example() -> Result<(), zerohttp::client::Error> {
/// let client = PipelineClient::new(HostClient::new("10.0.0.1:8080")?);
/// let (mut request, mut response) = (Request::new(), Response::new());
/// request.set_uri("/counter")?;
/// client.send(&mut request, &mut response).await?; // from many tasks at a time
/// # Ok(()) }
/// ```
///
/// Responses come in order, so one slow request holds up all behind it, and a broken connection
/// fails every request that was on it. Nothing is retried or redirected; only requests that were
/// behind a `Connection: close`, which the server has promised to ignore, are sent again. After a
/// failed dial the next one waits, for 50 ms at first and for 1 s at most.
///
/// A request that [logs its connection in](crate::client::LoginSession), or belongs to such a session, is
/// not pipelined: the [`HostClient`] sends it.
///
/// Timeouts, limits, TLS and the rest are those of the [`HostClient`]. Bodies must be in memory.
/// Each connection has a task, on the runtime of the call that first needed it. Clones share the
/// connections.
#[derive(Clone)]
pub struct PipelineClient {
    pipelines: Arc<[Arc<Pipeline>]>,
    host: HostClient,
    limit: TimeLimit,
}

/// Settings for a [`PipelineClient`].
#[derive(Clone, Debug)]
#[must_use]
pub struct PipelineBuilder {
    host: HostClient,
    connections: usize,
    max_pending: usize,
    batch_delay: Duration,
}

impl PipelineClient {
    /// A client with the default settings, over the connections of `host`.
    pub fn new(host: HostClient) -> Self {
        Self::builder(host).build()
    }

    /// Starts from the default settings.
    pub fn builder(host: HostClient) -> PipelineBuilder {
        PipelineBuilder { host, connections: 1, max_pending: 1024, batch_delay: Duration::ZERO }
    }

    /// Sends `request` and reads the whole answer into `response`.
    ///
    /// If the future is dropped, the request is left out unless it has been sent, and the other
    /// calls on its connection go on.
    pub async fn send(&self, request: &Request, response: &mut Response) -> Result<(), Error> {
        if self.connector().settings.involves_login(request) {
            return Box::pin(self.send_alone(request, response)).await;
        }
        self.call(request, response).await.map_err(|error| {
            response.reset();
            self.connector().count_failure(&error);
            error.at(self.host.destination())
        })
    }

    #[cold]
    async fn send_alone(&self, request: &Request, response: &mut Response) -> Result<(), Error> {
        let client = self.host.with_timeout(self.limit.timeout).with_max_redirects(0);
        client.send(&mut request.clone(), response).await
    }

    async fn call(&self, request: &Request, response: &mut Response) -> Result<(), Error> {
        let settings = &self.connector().settings;
        settings.key(request.uri())?;
        let framing = head::framing(request, settings)?;
        if request.try_body().is_none() || framing == Framing::Chunked {
            let cause = "a pipelined request needs its body in memory, and has no trailers";
            return Err(Error::invalid_request(cause));
        }

        let pipeline = self.pipelines.iter().max_by_key(|pipeline| pipeline.queue.room());
        let pipeline = pipeline.unwrap_or(&self.pipelines[0]);
        let mut queued = None;
        let answer = async {
            let adds_trace = head::needs_trace(request, settings);
            let spawn = || driver::spawn(pipeline);
            let call = pipeline.queue.push(request, framing, adds_trace, spawn).await;
            let call = queued.insert(call);
            poll_fn(|cx| call.poll(cx, response)).await
        };
        let start = Instant::now();
        let answered = timeout_with_grace(start, self.limit.deadline(start), pin!(answer)).await;
        answered.ok_or_else(|| match &queued {
            Some(call) => call.timed_out(),
            None => Error::timeout(Phase::Queue),
        })??;
        store_cookies_and_decode(request, response, BodyMode::Buffered, settings)
    }

    /// This client, with another timeout for each call. See [`Client::with_timeout`](crate::Client::with_timeout).
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { limit: self.limit.with_timeout(timeout), ..self.clone() }
    }

    /// The requests that are queued or await their response.
    pub fn pending(&self) -> u64 {
        self.pipelines.iter().map(|it| it.queue.pending() as u64).sum()
    }

    fn connector(&self) -> &Connector {
        &self.host.upstream().backend.connector
    }
}

impl fmt::Debug for PipelineClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PipelineClient").field("host", &self.host).finish_non_exhaustive()
    }
}

impl PipelineBuilder {
    /// How many connections share the requests: 1 by default, and at least 1. A request takes the
    /// least loaded.
    pub fn connections(self, connections: usize) -> Self {
        Self { connections, ..self }
    }

    /// The most requests that are queued or unanswered on one connection: 1024 by default, and at
    /// least 1. Further calls wait their turn, until their deadline.
    pub fn max_pending(self, requests: usize) -> Self {
        Self { max_pending: requests, ..self }
    }

    /// How long a request waits for others to share its write. By default it does not wait, and
    /// shares with those that are there already.
    pub fn batch_delay(self, delay: Duration) -> Self {
        Self { batch_delay: delay, ..self }
    }

    /// Makes the client.
    pub fn build(self) -> PipelineClient {
        let Self { host, connections, max_pending, batch_delay } = self;
        let backend = &host.upstream().backend;
        let limit = host.limits.time(&backend.policy);
        let pipeline = |_| {
            let connector = Arc::clone(&backend.connector);
            Arc::new(Pipeline { queue: Queue::new(max_pending), connector, limit, batch_delay })
        };
        let pipelines = (0..connections.max(1)).map(pipeline).collect();
        PipelineClient { pipelines, limit, host }
    }
}
