//! [`timeout`], for handlers on a busy worker.

use std::pin::pin;
use std::time::Duration;

use tokio::time::Instant;

use crate::transport::{deadline_after, timeout_with_grace};

/// The output of `future`, or `None` if it takes longer than `limit`.
///
/// Unlike tokio's timeout, it allows for a process that was stopped or a thread that was blocked. If it notices
/// the limit late, the future gets up to a second more, so that it can take what has arrived meanwhile.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// use std::time::Duration;
/// use zerohttp::server::timeout;
///
/// assert_eq!(timeout(Duration::MAX, async { 7 }).await, Some(7));
/// assert_eq!(timeout(Duration::ZERO, std::future::pending::<()>()).await, None);
/// # }
/// ```
pub async fn timeout<F: Future>(limit: Duration, future: F) -> Option<F::Output> {
    let start = Instant::now();
    timeout_with_grace(start, deadline_after(start, limit), pin!(future)).await
}
