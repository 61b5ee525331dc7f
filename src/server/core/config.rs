//! The server's settings and their defaults. [`Server`](crate::server::Server) documents each.

use std::time::Duration;

use super::completion::Completion;
use super::connection_info::{ConnectionInfo, ConnectionState};
use super::error::Error;
use crate::message::DefaultFields;
use crate::transport::{LingerLimits, MinRate};
use crate::wire::HeadLimits;
use crate::wire::encode::DateLine;
use crate::{Request, Response};

/// Rewrites the answer to an error. See [`Server::map_errors`](crate::Server::map_errors).
pub type ErrorMapper = dyn Fn(&Error, &Request, &mut Response) + Send + Sync;
/// Answers an error if it is of one type, and says whether it was.
type ErrorType = dyn Fn(&Error, &mut Response) -> bool + Send + Sync;
type CompletionHook = dyn Fn(&Completion<'_>) + Send + Sync;
type ConnectionHook = dyn Fn(&ConnectionInfo, ConnectionState) + Send + Sync;

pub(crate) struct Config {
    pub(crate) head_limits: HeadLimits,
    pub(crate) request_limits: RequestLimits,
    pub(crate) max_drain_size: u64,
    pub(crate) max_requests_per_connection: u64,
    pub(crate) max_connections: Option<usize>,
    pub(crate) max_connections_per_ip: Option<usize>,
    pub(crate) max_concurrent_requests: Option<usize>,
    pub(crate) max_blocking_jobs: Option<usize>,
    pub(crate) memory_budget: u64,
    pub(crate) min_read_progress: u64,
    pub(crate) min_write_rate: MinRate,
    pub(crate) max_pooled_contexts: usize,
    pub(crate) max_pooled_buffer_size: usize,
    pub(crate) trim_heap: bool,
    pub(crate) pin_connections: bool,
    pub(crate) io_uring: bool,
    #[cfg(feature = "http2")]
    pub(crate) http2: Option<crate::Http2Settings>,

    pub(crate) handshake_timeout: Duration,
    pub(crate) head_timeout: Duration,
    pub(crate) idle_timeout: Duration,
    pub(crate) queue_timeout: Duration,
    pub(crate) blocking_queue_timeout: Duration,
    pub(crate) retry_after: Duration,
    pub(crate) linger_timeout: Duration,
    pub(crate) shutdown_timeout: Duration,
    pub(crate) shutdown_grace: Duration,
    pub(crate) takeover_after: Duration,
    pub(crate) stall_warning: Duration,

    pub(crate) name: Option<Box<str>>,
    pub(crate) send_date: bool,
    pub(crate) default_content_type: Option<Box<str>>,

    pub(crate) error_mapper: Option<Box<ErrorMapper>>,
    pub(crate) error_types: Vec<Box<ErrorType>>,
    pub(crate) on_complete: Option<Box<CompletionHook>>,
    pub(crate) on_connection: Option<Box<ConnectionHook>>,
}

/// The limits that a handler may change for its own request.
#[derive(Clone, Copy)]
pub(crate) struct RequestLimits {
    pub(crate) max_body_size: u64,
    pub(crate) read_timeout: Duration,
    pub(crate) write_timeout: Duration,
}

impl Config {
    pub(crate) fn serves_http2(&self) -> bool {
        #[cfg(feature = "http2")]
        return self.http2.is_some();
        #[cfg(not(feature = "http2"))]
        return false;
    }

    /// Whether a hook or the error mapper may be shown the request after its handler has returned.
    pub(crate) fn hooks_need_request(&self) -> bool {
        self.on_complete.is_some() || self.error_mapper.is_some()
    }

    /// The fields that a response gets unless its handler has set them.
    #[inline(always)]
    pub(crate) fn default_fields<'a>(&'a self, date: &'a DateLine) -> DefaultFields<'a> {
        DefaultFields {
            date: self.send_date.then_some(date),
            server: self.name.as_deref(),
            content_type: self.default_content_type.as_deref(),
        }
    }

    pub(crate) fn linger_limits(&self) -> LingerLimits {
        LingerLimits {
            write_timeout: self.request_limits.write_timeout,
            rate: self.min_write_rate,
            close_timeout: self.linger_timeout,
            quiet_timeout: None,
        }
    }

    /// Tells a client that is refused for want of room when to come back.
    pub(crate) fn set_retry_after(&self, response: &mut Response) {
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
            max_blocking_jobs: None,
            memory_budget: crate::budget::DEFAULT_LIMIT,
            min_read_progress: 4 * 1024,
            min_write_rate: MinRate::default(),
            max_pooled_contexts: 1024,
            max_pooled_buffer_size: 512 * 1024,
            trim_heap: true,
            pin_connections: false,
            io_uring: true,
            #[cfg(feature = "http2")]
            http2: None,

            handshake_timeout: Duration::from_secs(10),
            head_timeout: Duration::from_secs(10),
            idle_timeout: Duration::from_secs(75),
            queue_timeout: Duration::from_secs(1),
            blocking_queue_timeout: Duration::from_secs(30),
            retry_after: Duration::from_secs(5),
            linger_timeout: Duration::from_secs(5),
            shutdown_timeout: Duration::from_secs(30),
            shutdown_grace: Duration::from_millis(250),
            takeover_after: Duration::from_millis(10),
            stall_warning: Duration::from_secs(1),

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
