//! Which failures and statuses are worth another attempt, and after how long.

use std::time::{Duration, SystemTime};

use http::StatusCode;

use super::backend::RetryPolicy;
use super::state::{AttemptState, LastAttempt};
use crate::client::{Error, ErrorKind};
use crate::message::{Request, Response};
use crate::transport::deadline_after;
#[cfg(feature = "http2")]
use crate::wire::http2::ErrorCode;

/// How often a request is sent again that a server has refused unread. Many calls can be refused
/// together by one GOAWAY after another, and none of that is their failure.
const MAX_RESENDS: usize = 16;

/// How often one request has been repeated on one backend.
#[derive(Default)]
pub(in crate::client) struct Retries {
    failures: usize,
    /// After a status that asks for patience.
    status_retries: usize,
    /// After an HTTP/2 server has refused it unread. These cost no attempt.
    resends: usize,
    was_received: bool,
}

impl Retries {
    /// The pause before `request` is repeated after `error`, or else the error to give up with.
    /// Without a `policy`, only a request that was refused unread is repeated.
    #[cold]
    pub(in crate::client) fn after_failure(
        &mut self,
        policy: Option<&RetryPolicy>,
        state: &mut AttemptState<'_>,
        request: &Request,
        error: Error,
    ) -> Result<Duration, Error> {
        state.deadline.waited();
        let has_time = !state.deadline.has_passed();
        let last = state.last_attempt(request);
        if last.was_refused
            && has_time
            && let Some(pause) = resend_pause(request, &error, self.resends + 1)
        {
            self.resends += 1;
            return Ok(pause);
        }
        // Whether to repeat goes by all attempts so far, as the caller's choice would.
        let error = error.sent(self.was_received);
        self.was_received = error.may_have_been_received();
        self.failures += 1;
        if has_time && policy.is_some_and(|it| self.may_retry(it, request, &error, last)) {
            return Ok(retry_pause(&error));
        }
        Err(error.named(request.uri().host()))
    }

    /// The pause before `request` is repeated, if the status of `response` calls for that and there is
    /// time.
    #[cold]
    pub(in crate::client) fn after_response(
        &mut self,
        policy: &RetryPolicy,
        state: &mut AttemptState<'_>,
        request: &Request,
        response: &Response,
    ) -> Option<Duration> {
        let last = state.last_attempt(request);
        let pause = self.delay(policy, request, response, last)?;
        if deadline_after(state.deadline.now(), pause) >= state.deadline.at() {
            return None;
        }
        self.status_retries += 1;
        self.was_received = true;
        Some(pause)
    }

    /// Whether the server may have seen one of the attempts that were repeated.
    pub(in crate::client) fn was_received(&self) -> bool {
        self.was_received
    }

    /// Whether to go on after the failed attempts so far, of which `error` ended the last.
    ///
    /// A server may close an idle connection just as a request sets out. Nothing can prevent
    /// that, so the request is repeated if that can do no harm (RFC 9112 §9.3.1).
    fn may_retry(
        &self,
        policy: &RetryPolicy,
        request: &Request,
        error: &Error,
        last: LastAttempt,
    ) -> bool {
        if self.failures >= policy.max_attempts || request.body_state().is_spent() {
            return false;
        }
        if let Some(retry_if) = &policy.retry_if {
            return retry_if(request, error);
        }
        error.kind() == ErrorKind::Closed
            && last.was_unanswered
            && (last.is_idempotent || !error.may_have_been_received())
    }

    /// How long to wait before repeating `request`, if `response` calls for that.
    fn delay(
        &self,
        policy: &RetryPolicy,
        request: &Request,
        response: &Response,
        last: LastAttempt,
    ) -> Option<Duration> {
        if !policy.covers(response.status()) || self.status_retries >= policy.max_status_retries {
            return None;
        }
        // A 429 turns a request away unread, but a gateway may send 503 after it was acted on.
        let is_harmless = response.status() == StatusCode::TOO_MANY_REQUESTS
            || last.is_idempotent
            || request.headers().contains("idempotency-key");
        if !is_harmless || request.body_state().is_spent() {
            return None;
        }
        let factor = 2u32.saturating_pow(self.status_retries.try_into().unwrap_or(u32::MAX));
        let half = policy.first_backoff.saturating_mul(factor).min(policy.max_backoff) / 2;
        // Clients that were refused together must not come back together, even when told a time.
        let jitter = half.mul_f64(fastrand::f64());
        Some(retry_after(response).unwrap_or_default().max(half).saturating_add(jitter))
    }
}

/// The wait before `request`, which a server has refused unread with `error`, is sent for the `nth`
/// time more (RFC 9113 §8.7). `None` if it is not to be.
fn resend_pause(request: &Request, error: &Error, nth: usize) -> Option<Duration> {
    // gRPC cannot do without HTTP/2, so it would only be refused again.
    #[cfg(feature = "http2")]
    if error.http2_code() == Some(ErrorCode::HTTP_1_1_REQUIRED) && request.is_grpc() {
        return None;
    }
    // A server that goes on refusing is overloaded, and each time costs it a connection.
    let millis = nth.checked_sub(3).map_or(0, |doublings| 1 << doublings.min(7));
    let is_allowed = nth <= MAX_RESENDS && !request.body_state().is_spent();
    is_allowed.then(|| Duration::from_millis(millis).max(retry_pause(error)))
}

/// The least wait before a request that has failed with `error` goes to the same server again.
fn retry_pause(error: &Error) -> Duration {
    #[cfg(feature = "http2")]
    if error.http2_code() == Some(ErrorCode::ENHANCE_YOUR_CALM) {
        // Calls that were turned away together must not come back together.
        return Duration::from_millis(fastrand::u64(100..200));
    }
    _ = error;
    Duration::ZERO
}

/// The wait that `response` asks for (RFC 9110 §10.2.3). A date counts from the response's own
/// `Date`, so that the two clocks need not agree.
fn retry_after(response: &Response) -> Option<Duration> {
    let value = response.headers().get("retry-after")?;
    // Some servers send fractions of a second.
    if value.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        return Some(Duration::try_from_secs_f64(value.parse().ok()?).unwrap_or(Duration::MAX));
    }
    let date = |text| httpdate::parse_http_date(text).ok();
    let now = response.headers().get("date").and_then(date).unwrap_or_else(SystemTime::now);
    date(value)?.duration_since(now).ok()
}
