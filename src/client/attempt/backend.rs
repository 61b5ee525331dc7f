//! What an attempt is made with: a pool of connections, and the settings that go with it.

use std::sync::Arc;
use std::time::Duration;

use super::intercept::Interceptor;
use super::retry::RetryPolicy;
use crate::client::connector::Connector;
use crate::message::Uri;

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
