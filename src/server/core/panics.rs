//! Turning a panic in a user's code into an error, so that it harms one request at most.

use std::any::Any;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::Poll;

use http::StatusCode;

use super::error::Error;

/// Calls `function`.
#[inline(always)]
pub(crate) fn catch<T>(function: impl FnOnce() -> T) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(function)).map_err(to_error)
}

/// Runs `future`.
#[inline]
pub(crate) fn catch_async<F: Future + ?Sized>(
    mut future: Pin<&mut F>,
) -> impl Future<Output = Result<F::Output, Error>> + Unpin {
    poll_fn(move |cx| match catch(|| future.as_mut().poll(cx)) {
        Ok(output) => output.map(Ok),
        Err(panic) => Poll::Ready(Err(panic)),
    })
}

#[cold]
pub(crate) fn to_error(payload: Box<dyn Any + Send>) -> Error {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or(payload.downcast_ref().copied()).unwrap_or("no message");
    Error::new(StatusCode::INTERNAL_SERVER_ERROR, format!("panicked: {text}"))
}
