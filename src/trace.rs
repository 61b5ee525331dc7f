//! [`Trace`]: what ties a request's log lines together, here and in the services that it calls.

use std::fmt;
use std::future::poll_fn;
use std::ops::{Deref, Range};
use std::pin::pin;
use std::sync::Arc;

use tracing::Span;

use crate::Headers;
use crate::wire::short::ascii;

/// The longest request id that is taken from a client.
const MAX_ID_LEN: usize = 64;
/// The longest `tracestate` that is passed on (W3C Trace Context §3.3.1.5).
const MAX_STATE_LEN: usize = 512;

/// Where the ids and the last digit of the flags are in a `traceparent`.
const TRACE_ID: Range<usize> = 3..35;
const SPAN_ID: Range<usize> = 36..52;
const SAMPLED: usize = 54;

tokio::task_local!(static CURRENT: Trace);

/// A request's id, its `tracing` span, and its place in a
/// [distributed trace](https://www.w3.org/TR/trace-context/).
///
/// [`Traced`](crate::handlers::Traced) makes one, and puts it among the request's values.
#[derive(Clone)]
pub struct Trace {
    request_id: [u8; MAX_ID_LEN],
    request_id_len: usize,
    /// As it is sent on: version, trace id, this request as the parent, and flags.
    traceparent: [u8; 55],
    tracestate: Option<Arc<str>>,
    span: Span,
}

impl Trace {
    /// The trace of the request whose handler, detached function or [spawned](crate::RequestCtx::spawn) job is
    /// running.
    pub fn current() -> Option<Self> {
        CURRENT.try_with(Self::clone).ok()
    }

    /// The id that the response has in `X-Request-Id`.
    pub fn request_id(&self) -> &str {
        ascii(&self.request_id[..self.request_id_len]).unwrap_or_default()
    }

    /// The 32 hexadecimal digits that all requests of the trace share.
    pub fn trace_id(&self) -> &str {
        &self.traceparent()[TRACE_ID]
    }

    /// The `traceparent` for calls that this request makes.
    pub fn traceparent(&self) -> &str {
        ascii(&self.traceparent).unwrap_or_default()
    }

    /// The request's span.
    pub fn span(&self) -> &Span {
        &self.span
    }

    /// Runs `future` inside the span, and with this as the [current](Self::current) trace. Use it for a
    /// task of your own.
    pub async fn scope<F: Future>(self, future: F) -> F::Output {
        Self::within(Some(&self), pin!(future)).await
    }

    /// Continues the trace that `fields` name, or starts one. The request's id is `given_id` if that is
    /// valid, and otherwise its span id. `make_span` can read the ids.
    ///
    /// A layer of your own puts it among the request's values, and runs the handler in its [scope](Self::scope).
    ///
    /// ```
    /// # use zerohttp::{Headers, Trace};
    /// let trace = Trace::new(&Headers::new(), Some("job-7"), |trace| {
    ///     tracing::info_span!("job", id = trace.request_id())
    /// });
    /// assert_eq!(trace.request_id(), "job-7");
    /// ```
    pub fn new(
        fields: &Headers,
        given_id: Option<&str>,
        make_span: impl FnOnce(&Self) -> Span,
    ) -> Self {
        let mut parents = fields.get_all("traceparent");
        let parent =
            parents.next().filter(|_| parents.next().is_none()).and_then(parse_traceparent);
        let (trace_id, is_sampled) = parent.unwrap_or_else(|| (fastrand::u128(1..), false));
        let span_id = fastrand::u64(1..);
        let mut traceparent = *b"00-00000000000000000000000000000000-0000000000000000-00";
        write_hex(&mut traceparent[TRACE_ID], &trace_id.to_be_bytes());
        write_hex(&mut traceparent[SPAN_ID], &span_id.to_be_bytes());
        traceparent[SAMPLED] += u8::from(is_sampled);

        let id =
            given_id.filter(|id| is_request_id(id)).map_or(&traceparent[SPAN_ID], str::as_bytes);
        let (mut request_id, request_id_len) = ([0; MAX_ID_LEN], id.len());
        request_id[..request_id_len].copy_from_slice(id);

        let tracestate = parent
            .map(|_| Vec::from_iter(fields.get_all("tracestate")).join(","))
            .filter(|state| (1..=MAX_STATE_LEN).contains(&state.len()))
            .map(Arc::from);
        let mut trace =
            Self { request_id, request_id_len, traceparent, tracestate, span: Span::none() };
        trace.span = make_span(&trace);
        trace
    }

    /// Runs `code` inside the span, and with this as the current trace. The clone allocates nothing.
    pub(crate) fn enter<T>(&self, code: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(self.clone(), || self.span.in_scope(code))
    }

    /// [Enters](Self::enter) `trace`, if there is one, for each poll of `future`. It takes a pointer, so
    /// that a future without a trace grows by only one word.
    pub(crate) fn within<F: Future + Unpin>(
        trace: Option<impl Deref<Target = Self> + Unpin>,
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
            if let Some(state) = &trace.tracestate {
                add("tracestate", state);
            }
        });
    }
}

/// Fills `digits` with two for each of `bytes`.
#[inline]
fn write_hex(digits: &mut [u8], bytes: &[u8]) {
    let digit = |nibble: u8| nibble + if nibble < 10 { b'0' } else { b'a' - 10 };
    for (pair, byte) in digits.chunks_exact_mut(2).zip(bytes) {
        pair[0] = digit(byte >> 4);
        pair[1] = digit(byte & 15);
    }
}

/// Whether `id` is short, and needs no escaping in a log line or a field.
fn is_request_id(id: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:=+/".contains(&byte);
    (1..=MAX_ID_LEN).contains(&id.len()) && id.bytes().all(is_allowed)
}

/// The trace's id, and whether the caller records it (§3.2). A later version may add fields.
fn parse_traceparent(value: &str) -> Option<(u128, bool)> {
    let mut parts = value.split('-');
    let mut hex = |len| {
        let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        let part = parts.next().filter(|part| part.len() == len && part.bytes().all(is_digit))?;
        u128::from_str_radix(part, 16).ok()
    };
    let version = hex(2)?;
    let trace_id = hex(32)?;
    let parent_id = hex(16)?;
    let flags = hex(2)?;
    let is_valid = version != 0xff && (version > 0 || parts.next().is_none());
    (is_valid && trace_id != 0 && parent_id != 0).then_some((trace_id, flags & 1 != 0))
}

impl fmt::Debug for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trace")
            .field("request_id", &self.request_id())
            .field("traceparent", &self.traceparent())
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_scope_can_be_spawned_and_lasts_across_polls() {
        let trace = Trace::new(&Headers::new(), Some("id-7"), |_| Span::none());
        let task = tokio::spawn(trace.scope(async {
            tokio::task::yield_now().await;
            Trace::current()
        }));
        assert_eq!(task.await.unwrap().unwrap().request_id(), "id-7");
        assert!(Trace::current().is_none());
    }
}
