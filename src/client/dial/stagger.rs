//! Trying several ways to a host, each with a head start over the next (RFC 8305 §5).

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::time::Instant;

const HEAD_START: Duration = Duration::from_millis(250);

/// The first of `attempts` to succeed, or else their errors in the order in which they came. The
/// next one starts whenever one fails or has had its head start.
pub(super) async fn first_success<T, E>(
    mut attempts: impl ExactSizeIterator<Item = impl Future<Output = Result<T, E>>>,
) -> Result<T, Vec<E>> {
    let (mut running, mut errors) = (Vec::new(), Vec::new());
    let mut head_start = pin!(tokio::time::sleep(HEAD_START));
    let mut is_due = true;
    poll_fn(|cx| {
        loop {
            if std::mem::take(&mut is_due)
                && let Some(attempt) = attempts.next()
            {
                running.push(Box::pin(attempt));
                head_start.as_mut().reset(Instant::now() + HEAD_START);
            }
            for index in (0..running.len()).rev() {
                match running[index].as_mut().poll(cx) {
                    Poll::Pending => continue,
                    Poll::Ready(Ok(success)) => return Poll::Ready(Ok(success)),
                    Poll::Ready(Err(error)) => errors.push(error),
                }
                drop(running.remove(index));
                is_due = true;
            }
            match (attempts.len(), running.len()) {
                (0, 0) => return Poll::Ready(Err(std::mem::take(&mut errors))),
                (0, _) => return Poll::Pending,
                _ if is_due || head_start.as_mut().poll(cx).is_ready() => is_due = true,
                _ => return Poll::Pending,
            }
        }
    })
    .await
}
