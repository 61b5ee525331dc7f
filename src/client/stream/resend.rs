//! Sending an exchange's request again, with as much of its body as has been written, if an HTTP/2
//! server says that it has not acted on it. The caller sees nothing of that.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use crate::client::Error;
use crate::client::call::resend_pause;
use crate::client::connector::Connector;
use crate::client::exchange::Step;
use crate::client::leased::Leased;
use crate::client::replay::Replay;
use crate::client::time::{Deadline, TimeLimit};
use crate::message::{Headers, Request};
use crate::sync::lock;
use crate::wire::Framing;

/// What it takes to send a request again.
pub(super) struct Resend {
    head: Request,
    framing: Framing,
    replay: Replay,
    /// Set once the body has ended.
    trailers: Option<Headers>,
    count: usize,
}

impl Resend {
    /// For a `request` whose own bytes have been queued on `exchange`. `None` if that is never refused.
    pub(super) fn new(
        request: &Request,
        framing: Framing,
        exchange: &Leased,
        connector: &Connector,
    ) -> Option<Box<Self>> {
        let (start, limit) = (request.try_body().unwrap_or_default(), exchange.replay_limit());
        if limit == 0 || start.len() > limit {
            return None;
        }
        let (mut head, mut replay) = (request.clone(), Replay::new(connector.settings.budget()));
        head.parts.body = Default::default();
        replay.record(start, |_| true);
        Some(Box::new(Self { head, framing, replay, trailers: None, count: 0 }))
    }

    /// Notes a `step` that has taken `len` bytes.
    pub(super) fn record(&mut self, step: Step<'_>, len: usize, exchange: &Leased) {
        match step {
            Step::Bytes(bytes) => {
                self.replay.record(&bytes[..len], |len| len <= exchange.replay_limit());
            }
            Step::End(trailers) => self.trailers = Some(trailers.clone()),
            Step::File(..) | Step::Flush | Step::Idle => {}
        }
    }

    /// Begins to send it again after the refusal `error`, if that can be done.
    pub(super) fn start(
        mut self: Box<Self>,
        error: &Error,
        connector: &Arc<Connector>,
        limit: TimeLimit,
    ) -> Option<Box<Resending>> {
        self.count += 1;
        let pause = resend_pause(&self.head, error, self.count).filter(|_| self.replay.rewind())?;
        connector.count_retry();
        let connector = Arc::clone(connector);
        let future =
            Box::pin(async move { Ok((self.send(&connector, limit, pause).await?, self)) });
        Some(Box::new(Resending { future: Mutex::new(future), halves: Arc::default() }))
    }

    async fn send(
        &mut self,
        connector: &Arc<Connector>,
        limit: TimeLimit,
        pause: Duration,
    ) -> Result<Leased, Error> {
        let mut deadline = Deadline::start(&limit);
        deadline.pause(pause).await;
        let start = self.replay.unsent();
        let (mut exchange, mut outgoing) =
            super::begin(connector, &self.head, self.framing, start, &mut deadline).await?;
        self.replay.advance(start.len());
        if let Some(trailers) = &self.trailers {
            let end = poll_fn(|cx| {
                exchange.poll_write(cx, &mut outgoing, Step::End(trailers), |_, _, _| Poll::Pending)
            });
            // This never waits. If it fails the stream has ended, which its reader finds out.
            _ = end.await;
            exchange.end_request();
        }
        Ok(exchange)
    }
}

type Resent = Result<(Leased, Box<Resend>), Error>;

/// The wait for the new stream, which either half of the exchange may drive.
pub(super) struct Resending {
    /// The mutex is never locked. It makes the exchange `Sync`.
    future: Mutex<Pin<Box<dyn Future<Output = Resent> + Send>>>,
    halves: Arc<Halves>,
}

impl Resending {
    /// `waiting` has the wakers of both halves.
    pub(super) fn poll(&mut self, waiting: [Option<Waker>; 2]) -> Poll<Resent> {
        *lock(&self.halves.0) = waiting;
        let waker = Waker::from(Arc::clone(&self.halves));
        let future = self.future.get_mut().unwrap_or_else(PoisonError::into_inner);
        future.as_mut().poll(&mut Context::from_waker(&waker))
    }
}

/// Wakes both halves, since the one that polled last may have stopped waiting.
#[derive(Default)]
struct Halves(Mutex<[Option<Waker>; 2]>);

impl Wake for Halves {
    fn wake(self: Arc<Self>) {
        let waiting = std::mem::take(&mut *lock(&self.0));
        waiting.into_iter().flatten().for_each(Waker::wake);
    }
}
