//! One attempt at a request, and what a call keeps from one attempt to the next.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use http::Method;

use super::upload;
use crate::client::Error;
use crate::client::connector::Leased;
use crate::client::connector::{Connector, check_time};
use crate::client::destination::Key;
use crate::client::exchange::BodyMode;
use crate::client::exchange::head::{self, HeadContext};
use crate::client::pool::Lease;
use crate::client::settings::Settings;
use crate::client::time::{Deadline, TimeLimit};
use crate::message::{Headers, Request, Response, Uri};
use crate::transport::{BufferedIo, now_or_never};
use crate::wire::{BodyEncoder, Framing};

/// The longest body of an unwanted response that is read to keep its connection.
const MAX_DISCARDED: u64 = 64 * 1024;

/// What the attempts on one backend share. It is made anew for each upstream.
pub(in crate::client) struct AttemptState<'a> {
    connector: &'a Arc<Connector>,
    pub(in crate::client) deadline: Deadline<'a>,
    body_mode: BodyMode,
    /// Whether a redirect has led away from the origin that the caller named.
    is_cross_origin: bool,
    /// Whether the method that an interceptor sent is idempotent. `None` without interceptors.
    is_idempotent: Option<bool>,
    /// Whether the caller writes the body, and an attempt has failed before its final head.
    was_taken_back: bool,
    lease: Held,
}

/// What is known of the attempt that might be repeated.
#[derive(Clone, Copy)]
pub(super) struct LastAttempt {
    /// Goes by the method that was sent, which an interceptor may have changed.
    pub(super) is_idempotent: bool,
    /// Whether it had a connection, on which not a byte came back. While a caller writes the body, only
    /// the final head counts: a `100 Continue` asks for the request, and does not answer it.
    pub(super) was_unanswered: bool,
    /// Whether an HTTP/2 server has said that it was not acted on.
    pub(super) was_refused: bool,
}

#[derive(Default)]
enum Held {
    #[default]
    None,
    /// Taken ahead of the attempt, to learn which address it leads to.
    Reserved(Leased),
    /// Its exchange is under way, has failed, or has a body to deliver.
    Used(Leased),
}

impl<'a> AttemptState<'a> {
    #[inline]
    pub(in crate::client) fn new(
        connector: &'a Arc<Connector>,
        limit: &'a TimeLimit,
        body_mode: BodyMode,
    ) -> Self {
        let deadline = Deadline::start(limit);
        Self {
            connector,
            deadline,
            body_mode,
            is_cross_origin: false,
            is_idempotent: None,
            was_taken_back: false,
            lease: Held::None,
        }
    }

    pub(in crate::client) fn connector(&self) -> &'a Connector {
        self.connector
    }

    /// One exchange on one connection.
    #[inline]
    pub(in crate::client) async fn attempt(
        &mut self,
        request: &mut Request,
        response: &mut Response,
    ) -> Result<(), Error> {
        let connector = self.connector;
        let settings = &connector.settings;
        let key = settings.key(request.uri())?;
        let framing = head::framing(request, settings).map_err(|error| error.at(key))?;
        let is_repeatable = settings.retries_safe_requests
            && request.method().is_safe()
            && framing == Framing::None;
        let body_mode = self.body_mode;
        let (exchange, deadline) = self.begin(request, key, framing, is_repeatable).await?;
        match request.try_body() {
            Some([]) if framing != Framing::Chunked => exchange.end_request(),
            Some(body) if BufferedIo::is_small(body) && framing != Framing::Chunked => {
                let mut outgoing = BodyEncoder::Sized { left: body.len() as u64 };
                exchange.queue(&mut outgoing, body).map_err(Error::invalid_request)?;
                exchange.end_request();
            }
            _ => upload::send(exchange, request, framing, response, deadline, settings).await?,
        }
        poll_fn(|cx| {
            exchange.poll_response(cx, response, body_mode, |cx, io, timer| {
                deadline.poll(cx, io, timer)
            })
        })
        .await?;

        if settings.has_extras {
            store_cookies_and_decode(request, response, body_mode, settings)
                .map_err(|it| exchange.label(it))?;
        }
        if body_mode == BodyMode::Buffered
            && let Some(lease) = self.take_lease()
        {
            connector.release(lease, || self.deadline.now());
        }
        Ok(())
    }

    /// Gets a connection or a stream, and queues the head of `request` on it. `is_repeatable` says that
    /// the request is sure to get another attempt if its connection turns out closed.
    #[inline]
    pub(in crate::client) async fn begin(
        &mut self,
        request: &Request,
        key: Key<'_>,
        framing: Framing,
        is_repeatable: bool,
    ) -> Result<(&mut Leased, &mut Deadline<'a>), Error> {
        let connector = self.connector;
        let mut lease = if let Held::None = self.lease {
            connector.lease_for(request, key, &mut self.deadline, is_repeatable).await?
        } else {
            Box::pin(self.renew(request, key)).await?
        };
        let is_cross_origin = self.is_cross_origin;
        if let Err(unfit) = lease.begin(request, framing, is_cross_origin, &connector.settings) {
            drop(lease);
            let deadline = &mut self.deadline;
            let rerouted = connector.reroute(unfit, request, framing, is_cross_origin, deadline);
            lease = Box::pin(rerouted).await?;
        }
        Ok((self.lease.start_using(lease), &mut self.deadline))
    }

    /// Takes back the `lease` of an attempt that has failed after the call had handed it out.
    pub(in crate::client) fn take_back(&mut self, lease: Leased) {
        self.was_taken_back = true;
        self.lease.start_using(lease);
    }

    /// The lease for a call that may hold one already. A retry dials in the place of the failed
    /// attempt, since the idle connections may be just as stale.
    #[cold]
    async fn renew(&mut self, request: &Request, key: Key<'_>) -> Result<Leased, Error> {
        check_time(key, &mut self.deadline)?;
        let is_for_key = |lease: &Lease| lease.origin().destination.key() == key;
        // An interceptor may have added a login since the lease was taken.
        let logs_in = self.connector.settings.logs_in(request);
        let (mut lease, is_live) = match std::mem::take(&mut self.lease) {
            Held::Reserved(Leased::Connection(mut lease)) if is_for_key(&lease) => {
                let is_live = lease.is_quiet();
                (lease, is_live)
            }
            // Only a fixed host's are reserved, and all of those are for one key.
            #[cfg(feature = "http2")]
            Held::Reserved(stream @ Leased::Stream(_)) if !logs_in => return Ok(stream),
            Held::Used(Leased::Connection(failed)) if is_for_key(&failed) => (failed, false),
            other => {
                self.dispose(other);
                return self.connector.lease_for(request, key, &mut self.deadline, false).await;
            }
        };
        if !is_live {
            lease = self.connector.dial(lease, &mut self.deadline).await?;
        }
        if logs_in {
            lease.note_login(request);
        }
        Ok(Leased::Connection(lease))
    }

    /// The fields that the next attempt at `request` will send to the origin. `as_sent` is that
    /// request without the fields that are withheld, and may lack its body.
    pub(super) async fn fields(
        &mut self,
        request: &Request,
        as_sent: &Request,
    ) -> Result<Headers, Error> {
        let settings = &self.connector.settings;
        let key = settings.key(request.uri())?;
        let framing = head::framing(request, settings).map_err(|error| error.at(key))?;
        let mut context =
            HeadContext { address: 0, forwarded: None, is_cross_origin: self.is_cross_origin };
        if settings.fixed.as_ref().is_some_and(|fixed| fixed.has_several()) {
            let lease = self.renew(as_sent, key).await?;
            context.address = lease.address();
            self.lease = Held::Reserved(lease);
        }
        Ok(head::fields(as_sent, framing, context, settings))
    }

    /// Notes that the next request goes to another origin than the caller named.
    pub(in crate::client) fn leave_origin(&mut self) {
        self.is_cross_origin = true;
    }

    pub(super) fn is_cross_origin(&self) -> bool {
        self.is_cross_origin
    }

    /// Notes the method that the interceptors have left in the request.
    pub(super) fn note_method(&mut self, method: &Method) {
        self.is_idempotent = Some(method.is_idempotent());
    }

    pub(super) fn last_attempt(&self, request: &Request) -> LastAttempt {
        LastAttempt {
            is_idempotent: self.is_idempotent.unwrap_or(request.method().is_idempotent()),
            was_unanswered: matches!(&self.lease, Held::Used(it) if self.was_taken_back || !it.has_received()),
            was_refused: matches!(&self.lease, Held::Used(it) if it.was_refused()),
        }
    }

    /// The whole URL of `request`, with the address that the next attempt will use if that is known.
    pub(super) fn url(&self, request: &Request) -> Uri {
        match (&self.connector.settings.fixed, &self.lease) {
            (Some(fixed), Held::Reserved(lease)) => fixed.url_of(request, lease.address()),
            _ => self.connector.settings.url_of(request).into_owned(),
        }
    }

    /// The lease of the last attempt, if that failed or has a body to deliver.
    #[inline]
    pub(in crate::client) fn take_lease(&mut self) -> Option<Leased> {
        match std::mem::take(&mut self.lease) {
            Held::Used(lease) => Some(lease),
            Held::None => None,
            other => {
                self.dispose(other);
                None
            }
        }
    }

    /// Lets go of a streamed response that is not the final one. Its connection is pooled if the
    /// rest of its body has arrived already.
    pub(in crate::client) fn discard_body(&mut self, response: &mut Response) {
        let Some(mut exchange) = self.take_lease() else { return };
        if exchange.remaining().is_none_or(|left| left <= MAX_DISCARDED) {
            now_or_never(poll_fn(|cx| {
                exchange.poll_response(cx, response, BodyMode::Buffered, |_, _, _| Poll::Pending)
            }));
        }
        self.connector.release(exchange, || self.deadline.now());
    }

    /// Lets go of whatever connection the call holds.
    #[inline]
    pub(super) fn drop_lease(&mut self) {
        if !matches!(self.lease, Held::None) {
            let held = std::mem::take(&mut self.lease);
            self.dispose(held);
        }
    }

    #[cold]
    fn dispose(&mut self, held: Held) {
        match held {
            Held::None => {}
            Held::Reserved(lease) => {
                if let Some(unused) = lease.into_connection() {
                    self.connector.pool.park(unused, self.deadline.now());
                }
            }
            Held::Used(lease) => {
                if let Some(used) = lease.into_connection() {
                    self.connector.abandon(used);
                }
            }
        }
    }
}

impl Drop for AttemptState<'_> {
    #[inline]
    fn drop(&mut self) {
        self.drop_lease();
    }
}

impl Held {
    #[inline]
    fn start_using(&mut self, lease: Leased) -> &mut Leased {
        *self = Self::Used(lease);
        let Self::Used(lease) = self else { unreachable!() };
        lease
    }
}

/// Stores the cookies of `response`, and decodes its body if that is in memory.
#[inline(never)]
pub(in crate::client) fn store_cookies_and_decode(
    request: &Request,
    response: &mut Response,
    body_mode: BodyMode,
    settings: &Settings,
) -> Result<(), Error> {
    settings.store_cookies(request, response);
    match body_mode {
        BodyMode::Buffered if settings.decompress => {
            response.decompress(settings.read.max_body_size).map_err(Error::undecodable)
        }
        _ => Ok(()),
    }
}
