//! The server's settings and their defaults. [`Server`](super::Server) documents each.

use std::time::Duration;

use super::error::Error;
use super::hooks::{Completion, ConnectionInfo, ConnectionState};
use crate::message::DefaultFields;
use crate::transport::{LingerLimits, MinRate};
use crate::wire::HeadLimits;
use crate::wire::encode::DateLine;
use crate::{Request, Response};

type ErrorMapper = dyn Fn(&Error, &Request, &mut Response) + Send + Sync;
/// Answers an error if it is of one type, and says whether it was.
type ErrorType = dyn Fn(&Error, &mut Response) -> bool + Send + Sync;
type CompletionHook = dyn Fn(&Completion<'_>) + Send + Sync;
type ConnectionHook = dyn Fn(&ConnectionInfo, ConnectionState) + Send + Sync;

pub(crate) struct Config {
    pub(super) head_limits: HeadLimits,
    pub(super) request_limits: RequestLimits,
    pub(super) max_drain_size: u64,
    pub(super) max_requests_per_connection: u64,
    pub(super) max_connections: Option<usize>,
    pub(super) max_connections_per_ip: Option<usize>,
    pub(super) max_concurrent_requests: Option<usize>,
    pub(super) memory_budget: u64,
    pub(super) min_read_progress: u64,
    pub(super) min_write_rate: MinRate,
    pub(super) max_pooled_contexts: usize,
    pub(super) max_pooled_buffer_size: usize,
    pub(super) trim_heap: bool,
    #[cfg(feature = "http2")]
    pub(super) http2: Option<crate::Http2Settings>,

    pub(super) handshake_timeout: Duration,
    pub(super) head_timeout: Duration,
    pub(super) idle_timeout: Duration,
    pub(super) queue_timeout: Duration,
    pub(super) retry_after: Duration,
    pub(super) linger_timeout: Duration,
    pub(super) shutdown_timeout: Duration,
    pub(super) shutdown_grace: Duration,

    pub(super) name: Option<Box<str>>,
    pub(super) send_date: bool,
    pub(super) default_content_type: Option<Box<str>>,

    pub(super) error_mapper: Option<Box<ErrorMapper>>,
    pub(super) error_types: Vec<Box<ErrorType>>,
    pub(super) on_complete: Option<Box<CompletionHook>>,
    pub(super) on_connection: Option<Box<ConnectionHook>>,
}

/// The limits that a handler may change for its own request.
#[derive(Clone, Copy)]
pub(crate) struct RequestLimits {
    pub(super) max_body_size: u64,
    pub(super) read_timeout: Duration,
    pub(super) write_timeout: Duration,
}

impl Config {
    #[cfg(feature = "tls")]
    pub(super) fn serves_http2(&self) -> bool {
        #[cfg(feature = "http2")]
        return self.http2.is_some();
        #[cfg(not(feature = "http2"))]
        return false;
    }

    /// Whether a hook or the error mapper may be shown the request after its handler has returned.
    pub(super) fn hooks_need_request(&self) -> bool {
        self.on_complete.is_some() || self.error_mapper.is_some()
    }

    /// The fields that a response gets unless its handler has set them.
    #[inline(always)]
    pub(super) fn default_fields<'a>(&'a self, date: &'a DateLine) -> DefaultFields<'a> {
        DefaultFields {
            date: self.send_date.then_some(date),
            server: self.name.as_deref(),
            content_type: self.default_content_type.as_deref(),
        }
    }

    pub(super) fn linger_limits(&self) -> LingerLimits {
        LingerLimits {
            write_timeout: self.request_limits.write_timeout,
            rate: self.min_write_rate,
            close_timeout: self.linger_timeout,
            quiet_timeout: None,
        }
    }

    /// Tells a client that is refused for want of room when to come back.
    pub(super) fn set_retry_after(&self, response: &mut Response) {
        let seconds = self.retry_after.as_millis().div_ceil(1000);
        response.headers_mut().set_display("Retry-After", seconds);
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            head_limits: HeadLimits::default(),
            request_limits: RequestLimits {
                max_body_size: 4 * 1024 * 1024,
                read_timeout: Duration::from_secs(30),
                write_timeout: Duration::from_secs(30),
            },
            max_drain_size: 256 * 1024,
            max_requests_per_connection: u64::MAX,
            max_connections: None,
            max_connections_per_ip: None,
            max_concurrent_requests: None,
            memory_budget: crate::budget::DEFAULT_LIMIT,
            min_read_progress: 4 * 1024,
            min_write_rate: MinRate::default(),
            max_pooled_contexts: 1024,
            max_pooled_buffer_size: 512 * 1024,
            trim_heap: true,
            #[cfg(feature = "http2")]
            http2: None,

            handshake_timeout: Duration::from_secs(10),
            head_timeout: Duration::from_secs(10),
            idle_timeout: Duration::from_secs(75),
            queue_timeout: Duration::from_secs(1),
            retry_after: Duration::from_secs(5),
            linger_timeout: Duration::from_secs(5),
            shutdown_timeout: Duration::from_secs(30),
            shutdown_grace: Duration::from_millis(250),

            name: None,
            send_date: true,
            default_content_type: Some("text/plain; charset=utf-8".into()),

            error_mapper: None,
            error_types: Vec::new(),
            on_complete: None,
            on_connection: None,
        }
    }
}
