//! The call of an exchange whose body the caller writes.
//!
//! An attempt of such a call only queues the head, so its failure comes later, to one of the exchange's
//! halves. That half then runs the call again, with as much of the body as has been written. The caller
//! sees nothing of that.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, Waker};

use http::StatusCode;

use crate::client::Error;
use crate::client::attempt::{AttemptState, Policy, Replay};
use crate::client::balance::Choice;
use crate::client::call::{Call, Transfer};
use crate::client::connector::Leased;
use crate::client::exchange::{BodyMode, Step, head};
use crate::message::{Headers, Request, Response};
use crate::spares::Spares;
use crate::sync::{WakerSet, lock};
use crate::wire::BodyEncoder;
use crate::wire::Framing;

/// Queues the head of a request, and what there is of its body.
pub(super) struct Opening<'a> {
    request: &'a Request,
    start: &'a [u8],
    /// Set if the body ends there.
    trailers: Option<&'a Headers>,
    is_retried: bool,
    /// How the first attempt has framed the body, which the writing half holds to.
    framing: Option<Framing>,
    /// How the rest of the body is framed.
    outgoing: BodyEncoder,
    /// An attempt that has failed already. It is the first that the call is told of.
    failed: Option<(Leased, Error)>,
}

impl<'a> Opening<'a> {
    pub(super) fn new(request: &'a Request, is_retried: bool) -> Self {
        Self {
            request,
            start: request.try_body().unwrap_or_default(),
            trailers: None,
            is_retried,
            framing: None,
            outgoing: BodyEncoder::Sized { left: 0 },
            failed: None,
        }
    }

    pub(super) fn outgoing(&self) -> BodyEncoder {
        self.outgoing
    }
}

impl Transfer for Opening<'_> {
    fn body_mode(&self) -> BodyMode {
        BodyMode::Streamed
    }

    fn is_retried(&self) -> bool {
        self.is_retried
    }

    fn request(&self) -> &Request {
        self.request
    }

    async fn attempt(&mut self, state: &mut AttemptState<'_>, _: &Policy) -> Result<(), Error> {
        if let Some((lease, error)) = self.failed.take() {
            state.take_back(lease);
            return Err(error);
        }
        let settings = &state.connector().settings;
        let key = settings.key(self.request.uri())?;
        let framing = head::open_framing(self.request, settings).map_err(|error| error.at(key))?;
        if self.framing.is_some_and(|first| first != framing) {
            let cause =
                "the upstreams differ in `verbatim_headers`, and so in how to frame the body";
            return Err(Error::invalid_request(cause).at(key));
        }
        let (exchange, _) = state.begin(self.request, key, framing, false).await?;
        self.framing = Some(framing);
        self.outgoing = match framing {
            Framing::None => BodyEncoder::Sized { left: 0 },
            _ => BodyEncoder::new(framing),
        };
        exchange.queue(&mut self.outgoing, self.start).map_err(Error::invalid_request)?;
        if let Some(trailers) = self.trailers {
            let step = Step::End(trailers);
            let end = poll_fn(|cx| {
                exchange.poll_write(cx, &mut self.outgoing, step, |_, _, _| Poll::Pending)
            });
            // This never waits. If it fails the stream has ended, which its reader finds out.
            _ = end.await;
        }
        if self.trailers.is_some() || self.outgoing == (BodyEncoder::Sized { left: 0 }) {
            exchange.end_request();
        }
        Ok(())
    }
}

/// The call of an exchange until its response begins, and what it takes to send the request again.
pub(super) struct OpenCall {
    call: Call<'static>,
    head: HeadCopy,
    framing: Option<Framing>,
    replay: Replay,
    /// Set if the request is retried after any failure, and not only when it is refused unread.
    max_replay_size: Option<usize>,
    /// Set once the body has ended.
    trailers: Option<Headers>,
}

impl OpenCall {
    /// For a `call` whose `opening` has been queued on `lease`. `None` if it has nothing left to do.
    pub(super) fn new(
        call: Call<'_>,
        opening: &Opening<'_>,
        lease: &Leased,
        max_replay_size: Option<usize>,
    ) -> Option<Box<Self>> {
        let settings = &call.backend().connector.settings;
        let may_resend = max_replay_size.is_some() || lease.replay_limit() > 0;
        if !may_resend && !call.is_balanced() && !settings.has_jar() {
            return None;
        }
        let mut head = HeadCopy::new(opening.request, &call.backend().connector.spare_heads);
        if opening.framing != Some(Framing::None) {
            head.request.defer_body();
        }
        let mut open = Box::new(Self {
            replay: Replay::new(settings.budget()),
            call: call.into_owned(),
            head,
            framing: opening.framing,
            max_replay_size,
            trailers: None,
        });
        open.record(Step::Bytes(opening.start), opening.start.len(), lease);
        Some(open)
    }

    pub(super) fn call(&self) -> &Call<'static> {
        &self.call
    }

    /// Notes a `step` that has taken `len` bytes.
    pub(super) fn record(&mut self, step: Step<'_>, len: usize, lease: &Leased) {
        match step {
            Step::Bytes(bytes) => {
                let own_limit = self.max_replay_size.unwrap_or(0);
                let is_wanted = |len| len <= own_limit || len <= lease.replay_limit();
                self.replay.record(&bytes[..len], is_wanted);
            }
            Step::End(trailers) => self.trailers = Some(trailers.clone()),
            Step::File(..) | Step::Flush | Step::Idle => {}
        }
    }

    /// Whether `len` more bytes would be kept, on a connection of HTTP/1.
    pub(super) fn would_keep(&self, len: u64) -> bool {
        let total = len.saturating_add(self.replay.as_ref().len() as u64);
        self.replay.is_whole() && total <= self.max_replay_size.unwrap_or(0) as u64
    }

    /// Notes that the request is not going to be sent again.
    pub(super) fn forget_body(&mut self) {
        self.replay.forget();
    }

    /// Whether there may be another attempt, now that the one on `lease` has met `error`.
    pub(super) fn may_resend(&self, lease: &Leased, error: &Error) -> bool {
        self.replay.is_whole()
            && !error.is_callers_fault()
            && !error.is_timeout()
            && !lease.has_head()
            && (self.max_replay_size.is_some() || lease.was_refused())
    }

    /// Runs the call again, after the attempt on `lease` has failed with `error`.
    pub(super) fn resend(mut self: Box<Self>, lease: Leased, error: Error) -> Box<Resending> {
        if self.max_replay_size.is_some() && !self.replay.as_ref().is_empty() {
            // The body no longer waits to be asked for, and a 417 could not be made good.
            self.head.request.headers_mut().remove("expect");
        }
        self.replay.note_copy();
        let future = Box::pin(async move {
            let mut opening = Opening {
                start: self.replay.as_ref(),
                trailers: self.trailers.as_ref(),
                framing: self.framing,
                failed: Some((lease, error)),
                ..Opening::new(&self.head.request, self.max_replay_size.is_some())
            };
            let lease = self.call.run(&mut opening).await?;
            Ok((lease, self))
        });
        Box::new(Resending { future: Mutex::new(future), halves: WakerSet::default() })
    }

    /// Ends the call with the head of its `response`. See [`Call::succeed`].
    pub(super) fn succeed(self, response: &Response) -> Option<Choice> {
        self.call.backend().connector.settings.store_cookies(&self.head.request, response);
        // This only asks for the request again without the field (RFC 9110 §10.1.1).
        if response.status() == StatusCode::EXPECTATION_FAILED
            && self.head.request.headers().has_token("expect", "100-continue")
        {
            return self.call.end_unreported();
        }
        self.call.succeed(&self.head.request, response)
    }

    pub(super) fn fail(self, error: Error) -> Error {
        self.call.fail(&self.head.request, error)
    }
}

/// The head of a request, in buffers that its client reuses. A proxy makes one for each streamed upload.
struct HeadCopy {
    request: Request,
    spares: Arc<Mutex<Spares<Request>>>,
}

impl HeadCopy {
    fn new(source: &Request, spares: &Arc<Mutex<Spares<Request>>>) -> Self {
        let mut request = lock(spares).take().unwrap_or_default();
        request.copy_head(source);
        Self { request, spares: Arc::clone(spares) }
    }
}

impl Drop for HeadCopy {
    fn drop(&mut self) {
        self.request.reset_and_shrink(8 * 1024);
        lock(&self.spares).keep(std::mem::take(&mut self.request));
    }
}

type Resent = Result<(Option<Leased>, Box<OpenCall>), Error>;

/// The wait for the next attempt, which either half of the exchange may drive.
pub(super) struct Resending {
    /// The mutex is never locked. It makes the exchange `Sync`.
    future: Mutex<Pin<Box<dyn Future<Output = Resent> + Send>>>,
    halves: WakerSet,
}

impl Resending {
    /// Also wakes the halves that are `waiting`, since the one that polls now may then stop waiting.
    pub(super) fn poll(&mut self, cx: &Context<'_>, waiting: [&Option<Waker>; 2]) -> Poll<Resent> {
        for waker in waiting.into_iter().flatten() {
            self.halves.register(waker);
        }
        let both = self.halves.combined();
        let future = self.future.get_mut().unwrap_or_else(PoisonError::into_inner);
        future.as_mut().poll(&mut Context::from_waker(both.as_ref().unwrap_or(cx.waker())))
    }
}
