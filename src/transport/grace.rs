//! Extra time for a deadline that passed while the process was stopped or its thread was blocked.
//!
//! Looking at a socket once more is enough where the awaited bytes end the wait. Often they do
//! not: a connect is followed by a handshake and a request, an answer may have to pass through
//! another task, and a caller's own stream hides its socket. None of that could go on while the
//! thread stood still, so a deadline that is noticed late is put off, once.

use std::pin::Pin;
use std::time::Duration;

use tokio::time::Instant;

use super::timer::timeout_at;

/// A timer that fires on time is up to a millisecond late, since tokio rounds it up.
const MIN_LATENESS: Duration = Duration::from_millis(2);
/// Enough for the few round trips of a handshake and a request.
const MAX_GRACE: Duration = Duration::from_secs(1);

/// The end of the extra time that a wait has been given, if any.
#[derive(Default)]
pub(crate) struct Grace(Option<Instant>);

impl Grace {
    /// `deadline`, or the end of its extra time.
    #[inline]
    pub(crate) fn extend(&self, deadline: Instant) -> Instant {
        self.0.map_or(deadline, |end| end.max(deadline))
    }

    /// Grants extra time if `deadline` is well past and has had none, and says whether it did.
    /// It is as long as the deadline is overdue, within a second and the `timeout` that set it.
    #[cold]
    pub(crate) fn grant(&mut self, deadline: Instant, timeout: Duration) -> bool {
        let now = Instant::now();
        let lateness = now.saturating_duration_since(deadline);
        if lateness < MIN_LATENESS || timeout.is_zero() || self.0.is_some_and(|end| end >= deadline)
        {
            return false;
        }
        self.0 = Some(now + lateness.min(timeout).min(MAX_GRACE));
        true
    }
}

/// Like [`timeout_at`], with [`Grace`] for a wait that began at `start`.
pub(crate) async fn timeout_with_grace<F: Future>(
    start: Instant,
    deadline: Instant,
    mut future: Pin<&mut F>,
) -> Option<F::Output> {
    let mut grace = Grace::default();
    loop {
        let output = timeout_at(grace.extend(deadline), future.as_mut()).await;
        if output.is_some() || !grace.grant(deadline, deadline.saturating_duration_since(start)) {
            return output;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;
    use std::pin::pin;

    use tokio::time::{advance, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_grace_is_as_long_as_the_delay_and_has_bounds() {
        // In milliseconds: the timeout, how long the thread stands still, and when the wait ends.
        let cases = [
            (500, 0, 500),
            (500, 400, 500),
            (500, 600, 700),
            (500, 9000, 9500),
            (5000, 9000, 10_000),
            (0, 9000, 9000),
        ];
        for (timeout, pause, end) in cases {
            let start = Instant::now();
            advance(Duration::from_millis(pause)).await;
            let deadline = start + Duration::from_millis(timeout);
            assert_eq!(timeout_with_grace(start, deadline, pin!(pending::<()>())).await, None);
            assert_eq!(start.elapsed().as_millis(), end, "{timeout} ms, paused for {pause}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_deadline_is_put_off_only_once() {
        let (mut grace, deadline) = (Grace::default(), Instant::now());
        sleep(MAX_GRACE).await;
        assert!(grace.grant(deadline, MAX_GRACE));
        sleep(5 * MAX_GRACE).await;
        assert!(!grace.grant(deadline, MAX_GRACE));
        assert!(!grace.grant(grace.extend(deadline), MAX_GRACE));
        assert!(grace.grant(deadline + 3 * MAX_GRACE, MAX_GRACE));
    }
}
