//! One call: attempts at a request until one is final, and the same for each redirect.

mod intercept;
mod redirect;
mod retry;
mod rewind;
mod state;
mod upload;

use std::sync::Arc;

pub use self::intercept::{Attempt, Intercepted, Interceptor};
use self::redirect::{Next, Redirects};
pub(super) use self::retry::RetryPolicy;
pub(crate) use self::retry::{resend_pause, retry_pause};
use self::state::CallState;
pub(super) use self::state::store_cookies_and_decode;
use super::Error;
use super::connector::Connector;
use super::exchange::Delivery;
use super::leased::Leased;
use super::time::TimeLimit;
use crate::message::{Request, Response};
use crate::transport::deadline_after;

/// The settings for what is done around an exchange.
#[derive(Default)]
pub(super) struct Policy {
    /// The outermost first.
    pub(super) interceptors: Vec<Box<dyn Interceptor>>,
    pub(super) retry: RetryPolicy,
    pub(super) keep_post_on_redirect: bool,
}

pub(super) struct Call<'a> {
    policy: &'a Policy,
    state: CallState<'a>,
}

impl<'a> Call<'a> {
    #[inline]
    pub(super) fn new(
        connector: &'a Arc<Connector>,
        policy: &'a Policy,
        limit: &'a TimeLimit,
        delivery: Delivery,
    ) -> Self {
        Self { policy, state: CallState::new(connector, limit, delivery) }
    }

    /// Gets the response to `request`, after up to `max_redirects` redirects.
    #[inline]
    pub(super) async fn run(
        &mut self,
        request: &mut Request,
        response: &mut Response,
        max_redirects: usize,
    ) -> Result<(), Error> {
        let first = match self.policy.interceptors.is_empty() {
            true => self.state.attempt(request, response).await,
            false => Box::pin(self.attempt(request, response)).await,
        };
        let is_final = |response: &Response| {
            let is_followed = max_redirects > 0 && redirect::location(response).is_some();
            !is_followed && !self.policy.retry.covers(response.status())
        };
        if first.is_ok() && is_final(response) {
            return Ok(());
        }
        Box::pin(self.retry_and_follow(request, response, max_redirects, first)).await
    }

    /// The connection that the body of a streamed response is still on.
    pub(super) fn take_lease(&mut self) -> Option<Leased> {
        self.state.take_lease()
    }

    /// Goes on after a first attempt that was not final.
    #[cold]
    async fn retry_and_follow(
        &mut self,
        request: &mut Request,
        response: &mut Response,
        max_redirects: usize,
        first: Result<(), Error>,
    ) -> Result<(), Error> {
        let mut result = self.retry(request, response, first).await;
        if result.is_ok() && max_redirects > 0 && redirect::location(response).is_some() {
            result = self.follow(request, response, max_redirects).await;
        }
        result.inspect_err(|error| {
            self.state.connector().count_failure(error);
            // Neither part of a body nor an earlier response may pass for this one.
            response.reset();
        })
    }

    async fn attempt(
        &mut self,
        request: &mut Request,
        response: &mut Response,
    ) -> Result<(), Error> {
        intercept::attempt(&self.policy.interceptors, &mut self.state, request, response).await
    }

    /// Repeats `request` for as long as its `result` calls for that, and the limits allow.
    async fn retry(
        &mut self,
        request: &mut Request,
        response: &mut Response,
        mut result: Result<(), Error>,
    ) -> Result<(), Error> {
        let policy = &self.policy.retry;
        let (mut failures, mut status_retries, mut resends, mut was_sent) = (0, 0, 0, false);
        loop {
            self.state.deadline.waited();
            let last = self.state.last_attempt(request);
            match result {
                Ok(()) => {
                    let now = self.state.deadline.now();
                    let delay = policy.delay(request, response, status_retries, last);
                    let next = delay.map(|delay| deadline_after(now, delay));
                    let Some(next) = next.filter(|&next| next < self.state.deadline.at()) else {
                        return Ok(());
                    };
                    (status_retries, was_sent) = (status_retries + 1, true);
                    self.state.discard_body(response);
                    tokio::time::sleep_until(next).await;
                    self.state.deadline.waited();
                    self.state.deadline.extend_if_overdue();
                }
                Err(error) => {
                    let has_time = !self.state.deadline.has_passed();
                    let pause = if last.was_refused
                        && has_time
                        && let Some(pause) = resend_pause(request, &error, resends + 1)
                    {
                        // That costs no attempt.
                        resends += 1;
                        pause
                    } else {
                        // Whether to repeat goes by all attempts so far, as the caller's choice would.
                        let error = error.sent(was_sent);
                        (failures, was_sent) = (failures + 1, error.may_have_been_received());
                        if !has_time || !policy.may_retry(request, &error, failures, last) {
                            return Err(error.named(request.uri().host()));
                        }
                        retry_pause(&error)
                    };
                    self.state.deadline.pause(pause).await;
                }
            }
            self.state.connector().count_retry();
            result = self.attempt(request, response).await;
        }
    }

    /// Follows the redirect in `response`, and up to `max` in all.
    async fn follow(
        &mut self,
        first: &Request,
        response: &mut Response,
        max: usize,
    ) -> Result<(), Error> {
        let settings = &self.state.connector().settings;
        let mut redirects = Redirects::new(max, self.policy.keep_post_on_redirect, settings);
        // Each of a fixed host's addresses has its own `Host`, unless the caller has named one.
        let is_hostless = settings.fixed.is_some() && !first.uri().has_destination();
        let mut request = first.clone();
        *request.uri_mut() = settings.url_of(first).into_owned();
        loop {
            if let Some(sent) = response.uri() {
                request.uri_mut().clone_from(sent);
            }
            match redirects.next(&mut request, response)? {
                Next::Stop => break,
                Next::SameOrigin => {}
                Next::OtherOrigin => self.state.leave_origin(),
            }
            let url = is_hostless.then(|| std::mem::take(request.uri_mut()));
            if let Some(url) = &url {
                request.set_uri(url.target())?;
            }
            self.state.discard_body(response);
            self.state.deadline.extend_if_overdue();
            let result = self.attempt(&mut request, response).await;
            self.retry(&mut request, response, result).await.map_err(|error| error.sent(true))?;
            if let Some(url) = url {
                *request.uri_mut() = url;
            }
        }
        std::mem::swap(response.uri_slot(), request.uri_mut());
        Ok(())
    }
}
