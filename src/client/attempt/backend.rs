//! What an attempt is made with: a pool of connections, and the settings that go with it.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;

use super::intercept::Interceptor;
use crate::client::Error;
use crate::client::connector::Connector;
use crate::message::{Request, Uri};

/// A plain client has one of these, and a set of upstreams has one for each. Those that come from one
/// builder share everything but the pool and its counters.
pub(in crate::client) struct Backend {
    pub(in crate::client) connector: Arc<Connector>,
    pub(in crate::client) policy: Arc<Policy>,
}

/// The settings for what is done around an exchange.
#[derive(Default)]
pub(in crate::client) struct Policy {
    pub(in crate::client) timeout: Duration,
    /// `None` leaves the choice to the form of the call.
    pub(in crate::client) max_redirects: Option<usize>,
    pub(in crate::client) keep_post_on_redirect: bool,
    pub(in crate::client) base_url: Option<Arc<Uri>>,
    /// The outermost first.
    pub(in crate::client) interceptors: Vec<Box<dyn Interceptor>>,
    pub(in crate::client) retry: RetryPolicy,
}

type RetryIf = Box<dyn Fn(&Request, &Error) -> bool + Send + Sync>;

pub(in crate::client) struct RetryPolicy {
    pub(in crate::client) max_attempts: usize,
    pub(in crate::client) retry_if: Option<RetryIf>,
    pub(in crate::client) max_status_retries: usize,
    pub(in crate::client) first_backoff: Duration,
    pub(in crate::client) max_backoff: Duration,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self {
            max_attempts: 2,
            retry_if: None,
            max_status_retries: 0,
            first_backoff: Duration::from_millis(200),
            max_backoff: Duration::from_secs(10),
        }
    }
}

impl RetryPolicy {
    /// Whether a GET on a connection that turns out closed is sure to get another attempt.
    pub(in crate::client) fn retries_safe_requests(&self) -> bool {
        self.max_attempts > 1 && self.retry_if.is_none()
    }

    /// Whether a response with `status` may lead to a retry.
    #[inline]
    pub(in crate::client) fn covers(&self, status: StatusCode) -> bool {
        self.max_status_retries > 0 && matches!(status.as_u16(), 429 | 503)
    }
}
