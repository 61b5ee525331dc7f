//! Wrapping or replacing a single attempt.

use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Mutex;
use std::task::Poll;

use tokio::time::Instant;

use super::state::AttemptState;
use crate::client::cross_origin::HarmlessFields;
use crate::client::{Error, Phase};
use crate::message::{Body, Headers, Request, Response, Uri};
use crate::sync::lock;
use crate::transport::timeout_with_grace;

/// Stands between a client and the network, once per attempt: to sign, log, cache or mock.
///
/// ```
/// use zerohttp::client::{Attempt, Client, Intercepted, Interceptor};
/// use zerohttp::{Request, Response};
///
/// struct Offline;
///
/// impl Interceptor for Offline {
///     fn intercept<'a>(
///         &'a self,
///         request: &'a mut Request,
///         response: &'a mut Response,
///         next: Attempt<'a, '_>,
///     ) -> Intercepted<'a> {
///         Box::pin(async move {
///             if request.path() != "/health" {
///                 return next.send(request, response).await;
///             }
///             response.set_body("fine");
///             Ok(())
///         })
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let client = Client::builder().add_interceptor(Offline).build();
/// assert_eq!(client.get("http://example.com/health").await.unwrap().body(), b"fine");
/// # }
/// ```
///
/// It sees every retry and redirect, except in [`open`](crate::Client::open) and pipelined calls.
/// Of a streamed response it sees the head alone; a body that it then sets replaces the server's.
/// The call's deadline covers it.
///
/// Once a redirect has led to another origin, only [harmless] fields are sent, whoever has set them.
/// For one that is meant for that origin, there is [`Attempt::keep_header`].
///
/// [harmless]: crate::client::ClientBuilder::keep_header_on_redirect
///
/// Each attempt gets a new copy of the caller's request, so changes never add up. That copy and the
/// future are allocated.
pub trait Interceptor: Send + Sync + 'static {
    /// Fills `response`, which starts empty, by itself or through `next`.
    fn intercept<'a>(
        &'a self,
        request: &'a mut Request,
        response: &'a mut Response,
        next: Attempt<'a, '_>,
    ) -> Intercepted<'a>;
}

/// The future of an [`Interceptor`].
pub type Intercepted<'a> = Pin<Box<dyn Future<Output = Result<(), Error>> + Send + 'a>>;

/// The attempt that an [`Interceptor`] stands in front of.
pub struct Attempt<'a, 'call> {
    inner: &'a [Box<dyn Interceptor>],
    call: &'a mut AttemptState<'call>,
    report: &'a Mutex<Report>,
    /// The fields that the interceptors mean for this attempt's origin.
    kept: HarmlessFields,
}

/// What the call has to know of its attempt, while an interceptor holds that.
struct Report {
    /// `None` while the attempt runs, since it then keeps the deadline itself.
    deadline: Option<Instant>,
    /// How much of a body the attempt left in the response, if it succeeded.
    body_len: Option<u64>,
    /// Whether a server may have seen the request, whatever error an interceptor then returns.
    may_have_left: bool,
}

impl Attempt<'_, '_> {
    /// Sends `request` once: through the interceptors that were added later, and over the network.
    pub async fn send(
        mut self,
        request: &mut Request,
        response: &mut Response,
    ) -> Result<(), Error> {
        if let Some((interceptor, inner)) = self.inner.split_first() {
            response.reset();
            let kept = std::mem::take(&mut self.kept);
            let next = Attempt { inner, call: &mut *self.call, report: self.report, kept };
            return interceptor.intercept(request, response, next).await;
        }
        self.withhold_fields(request);
        self.call.deadline.waited();
        lock(self.report).deadline = None;
        self.call.note_method(request.method());
        let had_left = std::mem::replace(&mut lock(self.report).may_have_left, true);
        self.call.attempt(request, response).await.inspect_err(|error| {
            lock(self.report).may_have_left = had_left || error.may_have_been_received();
        })?;
        lock(self.report).body_len = response.body_len();
        Ok(())
    }

    /// The whole URL of `request`, which on a [`HostClient`](crate::client::HostClient) may have
    /// only a path and a query.
    pub fn uri(&self, request: &Request) -> Uri {
        self.call.url(request)
    }

    /// Whether a redirect has led away from the origin that the caller named.
    pub fn is_cross_origin(&self) -> bool {
        self.call.is_cross_origin()
    }

    /// Has this attempt send the field `name` even [to another origin](Self::is_cross_origin). It is
    /// for an interceptor that has chosen the value by the request's host.
    pub fn keep_header(&mut self, name: &str) {
        self.kept.add(name);
    }

    /// The fields that the server would get with `request` as it stands, in their order: its own,
    /// `Host`, the default ones, cookies and those that frame the body. This is what to sign.
    ///
    /// Where `Host` depends on which of several addresses is reached, this waits for a connection,
    /// and [`send`](Self::send) then uses that one.
    ///
    /// # Errors
    ///
    /// If the request cannot be sent, or that connection cannot be had.
    pub async fn headers(&mut self, request: &Request) -> Result<Headers, Error> {
        self.call.deadline.waited();
        if !self.is_cross_origin() {
            return self.call.fields(request, request).await;
        }
        let mut as_sent = request.clone();
        self.withhold_fields(&mut as_sent);
        self.call.fields(request, &as_sent).await
    }

    fn withhold_fields(&self, request: &mut Request) {
        if self.is_cross_origin() {
            let harmless = &self.call.connector().settings.harmless_fields;
            // The caller's own `Host` has been dropped, so this one is for the new origin.
            request.headers_mut().retain(|name, _| {
                harmless.include(name)
                    || self.kept.include(name)
                    || name.eq_ignore_ascii_case("host")
            });
        }
    }
}

/// Reports the deadline, which an upload may have moved, also if the attempt is dropped half way.
impl Drop for Attempt<'_, '_> {
    fn drop(&mut self) {
        lock(self.report).deadline = Some(self.call.deadline.at());
    }
}

impl fmt::Debug for Attempt<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Attempt").finish_non_exhaustive()
    }
}

/// Makes one attempt, through `interceptors`.
pub(in crate::client) async fn through_interceptors(
    interceptors: &[Box<dyn Interceptor>],
    call: &mut AttemptState<'_>,
    request: &mut Request,
    response: &mut Response,
) -> Result<(), Error> {
    let url = request.uri().clone();
    let mut copy = RequestCopy::of(request);
    let deadline = Some(call.deadline.at());
    let report = Mutex::new(Report { deadline, body_len: None, may_have_left: false });
    let start = call.deadline.now();
    let attempt =
        Attempt { inner: interceptors, call, report: &report, kept: HarmlessFields::default() };
    let result = within_deadline(start, &report, attempt.send(&mut copy.request, response)).await;

    let Report { body_len, may_have_left, .. } = *lock(&report);
    if result.is_ok() && (body_len.is_none() || body_len != response.body_len()) {
        // The answer is an interceptor's own, and nothing on the connection belongs to it.
        call.drop_lease();
    }
    if result.is_ok() && *copy.request.uri() != url {
        // A redirect is resolved against the URL that was sent.
        *response.uri_slot() = call.url(&copy.request);
    }
    call.deadline.waited();
    result.map_err(|error| error.sent(may_have_left))
}

/// Holds the interceptors to the deadline, except while the attempt keeps that itself.
async fn within_deadline(
    start: Instant,
    report: &Mutex<Report>,
    future: impl Future<Output = Result<(), Error>>,
) -> Result<(), Error> {
    let mut future = pin!(future);
    loop {
        let deadline = lock(report).deadline;
        let output = match deadline {
            Some(deadline) => timeout_with_grace(start, deadline, future.as_mut()).await,
            None => {
                poll_fn(|cx| match future.as_mut().poll(cx) {
                    Poll::Pending if lock(report).deadline.is_some() => Poll::Ready(None),
                    polled => polled.map(Some),
                })
                .await
            }
        };
        match output {
            Some(result) => return result,
            // An interceptor may have sent the request by means of its own.
            None if lock(report).deadline == deadline => {
                return Err(Error::timeout(Phase::Head).sent(true));
            }
            None => {}
        }
    }
}

/// A copy of the caller's request. It borrows a body that cannot be copied, such as a reader, and
/// gives back what is left of it.
struct RequestCopy<'a> {
    request: Request,
    lender: Option<&'a mut Body>,
}

impl<'a> RequestCopy<'a> {
    fn of(original: &'a mut Request) -> Self {
        let request = original.clone();
        let lender = request.body_state().is_spent().then_some(original.body_state_mut());
        let mut copy = Self { request, lender };
        copy.swap_bodies();
        copy
    }

    fn swap_bodies(&mut self) {
        if let Some(lender) = &mut self.lender {
            lender.swap_source(self.request.body_state_mut());
        }
    }
}

impl Drop for RequestCopy<'_> {
    fn drop(&mut self) {
        let body = self.request.body_state();
        if body.is_reader() || body.is_unread() {
            self.swap_bodies();
        }
    }
}
