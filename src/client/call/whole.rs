//! A request that brings its whole body, as `send` and `send_streaming` take it.

use super::redirect::{self, Redirects};
use super::run::{Limits, Next, Transfer};
use crate::client::Error;
use crate::client::attempt::{AttemptState, Policy, Retries, through_interceptors};
use crate::client::exchange::BodyMode;
use crate::message::{Request, Response};

/// Each attempt sends all of the request, and ends with the response.
pub(in crate::client) struct WholeRequest<'a> {
    request: &'a mut Request,
    response: &'a mut Response,
    body_mode: BodyMode,
    /// Once a redirect has been followed. It has the request that is sent from then on.
    redirects: Option<Box<Redirects>>,
}

impl<'a> WholeRequest<'a> {
    #[inline]
    pub(in crate::client) fn new(
        request: &'a mut Request,
        response: &'a mut Response,
        body_mode: BodyMode,
    ) -> Self {
        Self { request, response, body_mode, redirects: None }
    }

    /// For a response that may not be the last.
    #[cold]
    fn retry_or_follow(
        &mut self,
        state: &mut AttemptState<'_>,
        policy: &Policy,
        max_redirects: usize,
        retries: &mut Retries,
    ) -> Result<Next, Error> {
        state.deadline.waited();
        if let Some(pause) =
            retries.after_response(&policy.retry, state, self.request(), self.response)
        {
            state.discard_body(self.response);
            return Ok(Next::Retry(pause));
        }
        if self.redirects.is_none() && max_redirects > 0 && redirect::is_redirect(self.response) {
            let settings = &state.connector().settings;
            let keeps_post = policy.keep_post_on_redirect;
            self.redirects =
                Some(Redirects::new(self.request, max_redirects, keeps_post, settings));
        }
        match &mut self.redirects {
            Some(redirects) => redirects.follow(state, self.response),
            None => Ok(Next::Done),
        }
    }
}

impl Transfer for WholeRequest<'_> {
    fn body_mode(&self) -> BodyMode {
        self.body_mode
    }

    fn is_retried(&self) -> bool {
        true
    }

    fn request(&self) -> &Request {
        self.redirects.as_ref().map_or(self.request, |redirects| &redirects.request)
    }

    #[inline]
    async fn attempt(
        &mut self,
        state: &mut AttemptState<'_>,
        policy: &Policy,
    ) -> Result<(), Error> {
        let request = match &mut self.redirects {
            Some(redirects) => &mut redirects.request,
            None => &mut *self.request,
        };
        if policy.interceptors.is_empty() {
            return state.attempt(request, self.response).await;
        }
        Box::pin(through_interceptors(&policy.interceptors, state, request, self.response)).await
    }

    #[inline]
    fn next(
        &mut self,
        state: &mut AttemptState<'_>,
        policy: &Policy,
        limits: &Limits,
        retries: &mut Retries,
    ) -> Result<Next, Error> {
        if self.redirects.is_none()
            && !redirect::is_redirect(self.response)
            && !policy.retry.covers(self.response.status())
        {
            return Ok(Next::Done);
        }
        self.retry_or_follow(state, policy, limits.redirects(policy), retries)
    }

    fn restart(&mut self, error: Error) -> Error {
        // Neither part of a body nor an earlier response may pass for this one.
        self.response.reset();
        error.sent(self.redirects.take().is_some())
    }
}
