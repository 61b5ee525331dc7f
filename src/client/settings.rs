//! The settings that every exchange of a client consults.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use super::Error;
use super::auth::has_login;
use super::cross_origin::HarmlessFields;
use super::destination::{FixedHost, Key};
use crate::budget::Budget;
use crate::message::{Headers, Request, Response, Uri};
use crate::transport::LingerLimits;
use crate::wire::HeadLimits;

#[derive(Clone, Default)]
pub(super) struct Settings {
    /// Where every request goes, whatever its URL.
    pub(super) fixed: Option<FixedHost>,
    pub(super) read: ReadSettings,
    pub(super) stall_timeout: Duration,
    pub(super) late_response_timeout: Duration,
    #[cfg(feature = "cookie-jar")]
    pub(super) jar: Option<super::CookieJar>,
    pub(super) default_headers: Headers,
    /// Whether the default fields log a connection in.
    pub(super) has_default_login: bool,
    pub(super) harmless_fields: HarmlessFields,
    pub(super) user_agent_line: Vec<u8>,
    pub(super) accept_encoding_line: Vec<u8>,
    pub(super) decompress: bool,
    pub(super) use_host_header: bool,
    pub(super) verbatim_headers: bool,
    /// Whether a GET on a connection that turns out closed is sure to get another attempt.
    pub(super) retries_safe_requests: bool,
    pub(super) propagates_trace: bool,
    /// Whether a jar, decoding, a trace or default fields give every call more to do.
    pub(super) has_extras: bool,
    #[cfg(feature = "http2")]
    pub(super) http2: Http2Options,
}

/// The settings for reading a response.
#[derive(Clone, Copy, Default)]
pub(super) struct ReadSettings {
    pub(super) head_limits: HeadLimits,
    pub(super) max_body_size: u64,
    pub(super) accept_missing_close_notify: bool,
    pub(super) record_timings: bool,
    /// For a server that has yet to read the end of a request.
    pub(super) linger: LingerLimits,
}

impl Settings {
    /// The pool that a request for `uri` draws on.
    #[inline]
    pub(super) fn key<'a>(&'a self, uri: &'a Uri) -> Result<Key<'a>, Error> {
        match &self.fixed {
            None => Key::of(uri),
            Some(fixed) => fixed.key(uri),
        }
    }

    /// The whole URL of `request`, which to a fixed host may have only a target.
    pub(super) fn url_of<'a>(&self, request: &'a Request) -> Cow<'a, Uri> {
        match self.fixed.as_ref().filter(|_| !request.uri().has_destination()) {
            None => Cow::Borrowed(request.uri()),
            Some(fixed) => Cow::Owned(fixed.url_of(request, 0)),
        }
    }

    /// Whether `request` may log its connection in.
    #[inline]
    pub(super) fn logs_in(&self, request: &Request) -> bool {
        self.has_default_login || has_login(request.headers())
    }

    /// Whether `request` may need a connection that is not for everybody.
    #[inline]
    pub(super) fn involves_login(&self, request: &Request) -> bool {
        request.login_session.is_some() || self.logs_in(request)
    }

    /// The budget that a call draws on: its server's, or else the client's own.
    pub(super) fn budget(&self) -> Option<Arc<Budget>> {
        #[cfg(feature = "http2")]
        return Budget::current().or_else(|| Some(Arc::clone(&self.http2.budget)));
        #[cfg(not(feature = "http2"))]
        Budget::current()
    }

    pub(super) fn offers_http2(&self) -> bool {
        #[cfg(feature = "http2")]
        return self.http2.is_enabled;
        #[cfg(not(feature = "http2"))]
        false
    }

    pub(super) fn has_jar(&self) -> bool {
        #[cfg(feature = "cookie-jar")]
        return self.jar.is_some();
        #[cfg(not(feature = "cookie-jar"))]
        false
    }

    /// Puts the cookies of the `response` to `request` in the jar, if there is one.
    pub(super) fn store_cookies(&self, request: &Request, response: &Response) {
        #[cfg(feature = "cookie-jar")]
        if let Some(jar) = &self.jar {
            let url = self.url_of(request);
            for field in response.headers().get_all_bytes("set-cookie") {
                jar.receive(&url, field);
            }
        }
        _ = (request, response);
    }
}

#[cfg(feature = "http2")]
#[derive(Clone)]
pub(super) struct Http2Options {
    pub(super) is_enabled: bool,
    pub(super) has_prior_knowledge: bool,
    pub(super) settings: crate::Http2Settings,
    pub(super) ping_interval: Duration,
    pub(super) ping_timeout: Duration,
    pub(super) max_resets: u32,
    pub(super) max_shared_field_size: usize,
    pub(super) max_replay_size: usize,
    /// For the connections whose first call is not made on a server's worker.
    pub(super) budget: Arc<Budget>,
}

#[cfg(feature = "http2")]
impl Default for Http2Options {
    fn default() -> Self {
        Self {
            is_enabled: false,
            has_prior_knowledge: false,
            settings: crate::Http2Settings::default(),
            ping_interval: Duration::MAX,
            ping_timeout: Duration::from_secs(10),
            max_resets: 64,
            max_shared_field_size: 4 * 1024,
            max_replay_size: 2 * 1024 * 1024,
            budget: Budget::new(crate::budget::DEFAULT_LIMIT),
        }
    }
}

#[cfg(feature = "http2")]
impl Http2Options {
    /// Whether `request` goes over HTTP/2, if the origin with `key` speaks that.
    #[inline]
    pub(super) fn covers(&self, key: Key<'_>, request: &Request) -> bool {
        self.is_enabled
            && (key.tls || self.has_prior_knowledge)
            && *request.method() != http::Method::CONNECT
            && request.version() != http::Version::HTTP_10
            && !request.headers().contains("upgrade")
    }
}
