//! Wrapping or replacing a single attempt.

use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;

use super::call::Call;
use super::{Error, Phase};
use crate::message::{Request, Response};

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
/// let client = Client::builder().interceptor(Offline).build();
/// assert_eq!(client.get("http://example.com/health").await.unwrap().body(), b"fine");
/// # }
/// ```
///
/// It sees every retry and redirect of `get`, `post`, `send` and `send_streaming`, in the last
/// case with the head alone. It does not see [`open`](super::Client::open) or pipelined calls.
/// The call's deadline covers it. Each attempt allocates its future.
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
    call: &'a mut Call<'call>,
    /// Set while the attempt runs, since it then keeps the time itself.
    running: &'a AtomicBool,
}

impl Attempt<'_, '_> {
    /// Sends `request` over the network, once.
    pub async fn send(self, request: &mut Request, response: &mut Response) -> Result<(), Error> {
        self.call.waited();
        self.running.store(true, Relaxed);
        let result = self.call.attempt(request, response).await;
        self.running.store(false, Relaxed);
        result
    }
}

impl fmt::Debug for Attempt<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Attempt").finish_non_exhaustive()
    }
}

/// Makes one attempt, through the interceptor if there is one.
pub(super) async fn attempt(
    call: &mut Call<'_>,
    request: &mut Request,
    response: &mut Response,
) -> Result<(), Error> {
    let Some(interceptor) = &call.shared.settings.interceptor else {
        return call.attempt(request, response).await;
    };
    response.reset();
    let running = AtomicBool::new(false);
    let mut timer = pin!(tokio::time::sleep_until(call.deadline));
    let mut future = interceptor.intercept(request, response, Attempt { call, running: &running });
    let result = poll_fn(|cx| match future.as_mut().poll(cx) {
        Poll::Pending if !running.load(Relaxed) => {
            // The interceptor may have sent the request by means of its own.
            timer.as_mut().poll(cx).map(|()| Err(Error::timeout(Phase::Head).sent(true)))
        }
        polled => polled,
    })
    .await;
    drop(future);
    call.waited();
    result
}
