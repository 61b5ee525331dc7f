//! [`Trace`]: what ties a request's log lines together, here and in the services that it calls.

use std::fmt;
use std::future::poll_fn;
use std::io::Write as _;
use std::pin::pin;
use std::sync::Arc;

use tracing::Span;

use crate::Headers;

/// The longest request id, and the longest `tracestate` that is passed on (W3C Trace Context §3.3.1.5).
const MAX_ID_LEN: usize = 64;
const MAX_STATE_LEN: usize = 512;

tokio::task_local!(static CURRENT: Trace);

/// A request's id, its `tracing` span, and its place in a
/// [distributed trace](https://www.w3.org/TR/trace-context/).
///
/// [`Traced`](crate::handlers::Traced) makes one, and puts it among the request's values.
#[derive(Clone)]
pub struct Trace {
    request_id: ([u8; MAX_ID_LEN], usize),
    /// As it is sent on: version, trace id, this request as the parent, and flags.
    traceparent: [u8; 55],
    state: Option<Arc<str>>,
    span: Span,
}

impl Trace {
    /// That of the request whose handler, detached function or [spawned](crate::RequestCtx::spawn) job is
    /// running.
    pub fn current() -> Option<Self> {
        CURRENT.try_with(Self::clone).ok()
    }

    /// The id that the response has in `X-Request-Id`.
    pub fn request_id(&self) -> &str {
        str::from_utf8(&self.request_id.0[..self.request_id.1]).unwrap_or_default()
    }

    /// The 32 hexadecimal digits that all requests of the trace share.
    pub fn trace_id(&self) -> &str {
        &self.traceparent()[3..35]
    }

    /// The `traceparent` for calls that this request makes.
    pub fn traceparent(&self) -> &str {
        str::from_utf8(&self.traceparent).unwrap_or_default()
    }

    /// The request's span.
    pub fn span(&self) -> &Span {
        &self.span
    }

    /// Runs `future` inside the span, and with this as the [current](Self::current) trace. Use it for a
    /// task of your own.
    pub async fn scope<F: Future>(self, future: F) -> F::Output {
        let mut future = pin!(future);
        poll_fn(|cx| self.enter(|| future.as_mut().poll(cx))).await
    }

    /// Continues the trace that `fields` name, or starts one. `request_id` is used if it is a plain one.
    pub(crate) fn new(
        fields: &Headers,
        request_id: Option<&str>,
        span: impl FnOnce(&Self) -> Span,
    ) -> Self {
        let mut parents = fields.get_all("traceparent");
        let parent =
            parents.next().filter(|_| parents.next().is_none()).and_then(parse_traceparent);
        let (trace_id, is_sampled) = parent.unwrap_or_else(|| (fastrand::u128(1..), false));
        let (own_id, mut traceparent) = (fastrand::u64(1..), [0; 55]);
        _ = write!(
            &mut traceparent[..],
            "00-{trace_id:032x}-{own_id:016x}-0{}",
            u8::from(is_sampled)
        );

        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:=+/".contains(&byte);
        let given = request_id
            .filter(|id| (1..=MAX_ID_LEN).contains(&id.len()) && id.bytes().all(is_plain));
        let (id, mut room) = (given.map_or(&traceparent[36..52], str::as_bytes), [0; MAX_ID_LEN]);
        room[..id.len()].copy_from_slice(id);

        let state = parent.map(|_| Vec::from_iter(fields.get_all("tracestate")).join(","));
        let state = state.filter(|it| (1..=MAX_STATE_LEN).contains(&it.len())).map(Arc::from);
        let mut trace =
            Self { request_id: (room, id.len()), traceparent, state, span: Span::none() };
        trace.span = span(&trace);
        trace
    }

    pub(crate) fn enter<T>(&self, code: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(self.clone(), || self.span.in_scope(code))
    }

    /// Runs `future` in the [scope](Self::scope) of `trace`, if there is one.
    pub(crate) fn within<F: Future + Unpin>(
        trace: Option<Box<Self>>,
        mut future: F,
    ) -> impl Future<Output = F::Output> + Unpin {
        poll_fn(move |cx| match &trace {
            Some(trace) => trace.enter(|| pin!(&mut future).poll(cx)),
            None => pin!(&mut future).poll(cx),
        })
    }

    /// The current trace's fields, for a request that this process sends.
    pub(crate) fn pass_on(mut add: impl FnMut(&str, &str)) {
        _ = CURRENT.try_with(|trace| {
            add("traceparent", trace.traceparent());
            trace.state.iter().for_each(|state| add("tracestate", state));
        });
    }
}

/// The trace's id, and whether the caller records it (§3.2). A later version may add fields.
fn parse_traceparent(value: &str) -> Option<(u128, bool)> {
    let mut parts = value.split('-');
    let mut hex = |len| {
        let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        let part = parts.next().filter(|part| part.len() == len && part.bytes().all(is_digit))?;
        u128::from_str_radix(part, 16).ok()
    };
    let (version, trace_id, parent_id, flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
    let is_whole = version != 0xff && (version > 0 || parts.next().is_none());
    (is_whole && trace_id != 0 && parent_id != 0).then_some((trace_id, flags & 1 != 0))
}

impl fmt::Debug for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trace")
            .field("request_id", &self.request_id())
            .field("traceparent", &self.traceparent())
            .finish_non_exhaustive()
    }
}
