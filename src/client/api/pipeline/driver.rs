//! The task that writes one connection's queued requests and hands out its responses.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::Interest;
use tokio::time::{Instant, sleep};

use super::queue::Queue;
use crate::client::connector::{Connector, Leased};
use crate::client::exchange::{BodyMode, Http1, head};
use crate::client::pool::Lease;
use crate::client::time::{Deadline, TimeLimit};
use crate::client::{Error, ErrorKind, Phase};
use crate::message::{Response, Uri};
use crate::transport::{AfterResponse, Progress, Timer};

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(1);
/// How long the task outlives its last call. Its connection is in the pool meanwhile.
const LINGER: Duration = Duration::from_secs(1);

/// What the callers and the driver of one connection share.
pub(super) struct Pipeline {
    pub(super) queue: Queue,
    pub(super) connector: Arc<Connector>,
    pub(super) limit: TimeLimit,
    pub(super) batch_delay: Duration,
}

// So that the driver, and dialling with it, is compiled only into the programs that pipeline.
#[inline]
pub(super) fn spawn(pipeline: &Arc<Pipeline>) {
    tokio::spawn(Driver { pipeline: Arc::clone(pipeline), has_ended: false }.run());
}

struct Driver {
    pipeline: Arc<Pipeline>,
    /// Whether another driver may have taken over.
    has_ended: bool,
}

impl Driver {
    async fn run(mut self) {
        let Pipeline { queue, connector, batch_delay, .. } = &*self.pipeline;
        let mut timer = Timer::default();
        let mut backoff = FIRST_BACKOFF;
        let mut response = Response::new();
        loop {
            let end = Instant::now() + LINGER;
            if !poll_fn(|cx| queue.poll_work(cx, |cx| timer.poll(cx, end))).await {
                self.has_ended = true;
                return;
            }
            if !batch_delay.is_zero() {
                sleep(*batch_delay).await;
            }
            let mut batch = match Batch::start(&self.pipeline).await {
                Ok(batch) => batch,
                Err(error) => {
                    queue.fail_unsent(&error);
                    sleep(backoff).await;
                    backoff = (2 * backoff).min(MAX_BACKOFF);
                    continue;
                }
            };
            backoff = FIRST_BACKOFF;
            match poll_fn(|cx| batch.poll(cx, &mut response)).await {
                Err(error) => queue.fail_sent(&error.sent(true)),
                Ok(()) if batch.is_closing => {}
                Ok(()) => connector.release(Leased::Connection(batch.lease), Instant::now),
            }
        }
    }
}

/// The runtime drops the task when it shuts down, while callers on other runtimes may live on.
impl Drop for Driver {
    fn drop(&mut self) {
        if !self.has_ended {
            let cause = "the connection's runtime has ended";
            let error = Error::new(ErrorKind::Closed, Phase::Head, cause);
            self.pipeline.queue.lose_driver(&error.sent(true));
        }
    }
}

/// One stretch of work on one connection.
struct Batch<'a> {
    pipeline: &'a Pipeline,
    lease: Box<Lease>,
    /// Whether the exchange has been told about the request whose response comes next.
    is_reading: bool,
    /// Whether the connection has grown too old, or a request that asks for a close has been written.
    is_closing: bool,
    progress: Progress,
}

impl<'a> Batch<'a> {
    async fn start(pipeline: &'a Pipeline) -> Result<Self, Error> {
        let connector = &pipeline.connector;
        let target = Uri::new();
        let key = connector.settings.key(&target)?;
        let mut lease = connector.lease(key, &mut Deadline::start(&pipeline.limit)).await?;
        lease.exchange.begin_pipeline();
        let progress = Progress::default();
        Ok(Self { pipeline, lease, is_reading: false, is_closing: false, progress })
    }

    /// Writes and reads until no response is awaited, or the connection can carry no more.
    fn poll(&mut self, cx: &mut Context<'_>, response: &mut Response) -> Poll<Result<(), Error>> {
        let queue = &self.pipeline.queue;
        // With a delay, what arrives during a batch waits to be the next one.
        if self.pipeline.batch_delay.is_zero() || !self.is_reading {
            self.write(cx);
        }
        while let Some(method) = queue.next_method() {
            if !std::mem::replace(&mut self.is_reading, true) {
                self.lease.exchange.expect(&method);
            }
            ready!(self.poll_response(cx, response))?;
            self.is_reading = false;
            let is_over = self.lease.exchange.after() != Some(AfterResponse::Another);
            let is_announced = is_over && response.connection_close();
            queue.answer_next(response);
            if is_announced {
                // A server that announces a close processes nothing further (RFC 9112 §9.6).
                queue.resend();
            } else if is_over {
                let cause = "the server ended the connection with an earlier response";
                return Poll::Ready(Err(Error::new(ErrorKind::Closed, Phase::Head, cause)));
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Gives up on a connection that nobody waits for, or whose server has gone quiet over a
    /// request whose caller has left. A caller who is still there keeps the deadline.
    fn poll_response(
        &mut self,
        cx: &mut Context<'_>,
        response: &mut Response,
    ) -> Poll<Result<(), Error>> {
        let Pipeline { queue, connector, limit, batch_delay } = self.pipeline;
        let retires = self.lease.retires();
        let mut has_unsent = false;
        let exchange = &mut self.lease.exchange;
        let polled = exchange.poll_response(cx, response, BodyMode::Buffered, |cx, io, timer| {
            let waiting = queue.watch(cx);
            let since = self.progress.since(io.read);
            has_unsent = waiting.has_unsent;
            self.is_closing |= since >= retires;
            match (waiting.for_next_response, waiting.for_any_response) {
                (true, _) => Poll::Pending,
                (false, false) => Poll::Ready(()),
                (false, true) => {
                    let timeout = limit.timeout.max(connector.settings.stall_timeout);
                    let deadline = limit.with_timeout(timeout).deadline(since);
                    timer.poll_io(cx, None, deadline, (io.stream, Interest::READABLE))
                }
            }
        });
        if has_unsent && batch_delay.is_zero() && !self.is_closing && has_room(exchange) {
            cx.waker().wake_by_ref();
        }
        polled
    }

    /// Moves queued requests to the output.
    fn write(&mut self, cx: &mut Context<'_>) {
        let (exchange, context) = self.lease.for_head(false);
        exchange.try_flush(cx);
        if self.is_closing || !has_room(exchange) {
            return;
        }
        self.pipeline.queue.write_unsent(|request, framing| {
            let out = exchange.output();
            let known = request.headers().known();
            head::write(out, request, known, framing, context, &self.pipeline.connector.settings);
            out.extend_from_slice(request.body());
            self.is_closing = head::is_last(request, known);
            !self.is_closing && has_room(exchange)
        });
    }
}

fn has_room(exchange: &Http1) -> bool {
    !exchange.io().is_congested() && !exchange.is_request_stopped()
}
