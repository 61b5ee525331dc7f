//! [`Record`]: what is known of one request, and telling the completion hook of it.

use std::io;
use std::net::SocketAddr;

use http::StatusCode;
use tokio::time::Instant;

use crate::server::core::completion::Completion;
use crate::server::core::connection_info::ConnectionInfo;
use crate::server::core::error::Error;
use crate::server::core::upstream::UpstreamInfo;
use crate::server::core::values::Values;
use crate::server::core::worker::Worker;
use crate::{Request, Response};

/// It is reused for one request after another.
pub(super) struct Record {
    number: u64,
    started: Instant,
    /// Boxed to keep a detached response small, and kept so that it is allocated once.
    corrected_addr: Option<Box<SocketAddr>>,
    /// Whether `corrected_addr` is this request's.
    is_addr_corrected: bool,
    /// The scheme, if it has been corrected.
    is_https: Option<bool>,
    status: Option<StatusCode>,
    bytes_sent: u64,
    /// What cut the response while the handler was waiting for something else.
    failure: Option<io::Error>,
    is_complete: bool,
    /// Only if there is a completion hook.
    history: Option<Box<History>>,
}

/// What the completion hook cannot find in the request as its handler leaves it.
struct History {
    received: Request,
    upstream: UpstreamInfo,
}

/// What a handler has left behind, for the completion hook.
#[derive(Clone, Copy)]
pub(super) struct Leftovers<'a> {
    /// `None` if its head was refused.
    pub(super) request: Option<&'a Request>,
    pub(super) response: Option<&'a Response>,
    pub(super) values: &'a Values,
}

/// The start and the end of a request.
impl Record {
    /// A record of no request. It counts as complete, so no hook is told of it.
    pub(super) fn vacant(now: Instant) -> Self {
        Self {
            number: 0,
            started: now,
            corrected_addr: None,
            is_addr_corrected: false,
            is_https: None,
            status: None,
            bytes_sent: 0,
            failure: None,
            is_complete: true,
            history: None,
        }
    }

    /// Starts on the request with `number` on its connection, and keeps the allocations.
    #[inline(always)]
    pub(super) fn begin(&mut self, number: u64, now: Instant) {
        self.number = number;
        self.started = now;
        self.is_complete = false;
        self.is_addr_corrected = false;
        self.is_https = None;
        self.status = None;
        self.failure = None;
        self.bytes_sent = 0;
    }

    /// Copies the head of `request` for the completion hook, before a handler can edit it.
    #[inline(never)]
    pub(super) fn remember(&mut self, request: &Request) {
        let history = self.history.get_or_insert_with(|| {
            Box::new(History { received: Request::new(), upstream: UpstreamInfo::new() })
        });
        history.received.clone_from(request);
        history.upstream.clear();
    }

    /// Notes that the request is over. False if that has been done before.
    #[inline(always)]
    pub(super) fn complete(&mut self) -> bool {
        !std::mem::replace(&mut self.is_complete, true)
    }

    /// Calls the completion hook, if there is one. `is_whole` says whether all of the response was sent.
    pub(super) fn tell_hook(
        &self,
        worker: &Worker,
        connection: &ConnectionInfo,
        Leftovers { request, response, values }: Leftovers<'_>,
        error: Option<&Error>,
        bytes_received: u64,
        is_whole: bool,
    ) {
        let Some(hook) = &worker.config().on_complete else { return };
        let history = request.and(self.history.as_deref());
        let completion = Completion {
            connection,
            remote_addr: self.remote_addr(connection),
            request,
            response: self.status.and(response),
            values,
            received: history.map(|it| &it.received),
            upstream: history.map(|it| &it.upstream).filter(|it| it.attempts() > 0),
            status: self.status,
            error,
            bytes_received,
            bytes_sent: self.bytes_sent,
            duration: Instant::now() - self.started,
            whole: is_whole,
        };
        worker.contain("a completion hook", || hook(&completion));
    }
}

/// Who and when.
impl Record {
    pub(super) fn number(&self) -> u64 {
        self.number
    }

    pub(super) fn started(&self) -> Instant {
        self.started
    }

    /// The client's address: as it has been corrected, or else that of `connection`.
    pub(super) fn remote_addr(&self, connection: &ConnectionInfo) -> SocketAddr {
        let corrected = self.corrected_addr.as_deref().filter(|_| self.is_addr_corrected);
        corrected.copied().unwrap_or(connection.remote_addr())
    }

    pub(super) fn set_remote_addr(&mut self, addr: SocketAddr) {
        **self.corrected_addr.get_or_insert_with(|| Box::new(addr)) = addr;
        self.is_addr_corrected = true;
    }

    /// Whether the scheme is `https`: as it has been corrected, or else as `connection` has it.
    pub(super) fn is_https(&self, connection: &ConnectionInfo) -> bool {
        self.is_https.unwrap_or(connection.is_tls())
    }

    pub(super) fn set_https(&mut self, is_https: bool) {
        self.is_https = Some(is_https);
    }
}

/// How it goes.
impl Record {
    #[inline(always)]
    pub(super) fn set_status(&mut self, status: StatusCode) {
        self.status = Some(status);
    }

    pub(super) fn count_sent(&mut self, bytes: u64) {
        self.bytes_sent += bytes;
    }

    /// Notes what has cut the response while the handler was waiting. The first cause is kept.
    pub(super) fn note_failure(&mut self, error: io::Error) {
        self.failure.get_or_insert(error);
    }

    pub(super) fn take_failure(&mut self) -> Option<io::Error> {
        self.failure.take()
    }

    /// Where a gateway notes what the completion hook is to know, if there is a hook.
    pub(super) fn upstream_mut(&mut self) -> Option<&mut UpstreamInfo> {
        Some(&mut self.history.as_mut()?.upstream)
    }
}
