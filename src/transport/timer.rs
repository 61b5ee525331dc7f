//! Timeouts for the server and the client, which cost nothing until something has to wait.
//!
//! Bytes that have arrived beat a deadline. After a process was stopped, `epoll_wait` fails with
//! `EINTR` and tokio fires its timers before it has seen any socket, so each timeout here looks
//! again before it counts.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use tokio::io::Interest;
use tokio::task::unconstrained;
use tokio::time::{Instant, Sleep};

use super::poll::poll_later;
use super::stream::Stream;

/// How often one deadline gives way to a socket that is ready. Each time the runtime takes up to
/// 1,024 events. The bound keeps a peer that never pauses from outlasting its deadline.
const MAX_EXTRA_POLLS: u8 = 32;

/// A reusable timer. It belongs to the runtime on which it first had to wait.
///
/// Each deadline is usually a little later than the last. So the timer is left where it is, and
/// set again if it fires early: a busy connection touches the runtime's timer wheel once per
/// timeout instead of twice per request.
#[derive(Default)]
pub(crate) struct Timer(Option<Armed>);

struct Armed {
    sleep: Pin<Box<Sleep>>,
    /// Copies of what `sleep` holds, which is a cache miss away.
    fires: Instant,
    waker: Waker,
    extra_polls: u8,
}

impl Timer {
    /// Ready once `deadline` has passed.
    #[inline]
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        self.poll_at(cx, None, deadline)
    }

    /// Like [`Self::poll`], and cheaper for a task that has read the clock since it was woken.
    #[inline]
    pub(crate) fn poll_at(
        &mut self,
        cx: &mut Context<'_>,
        now: Option<Instant>,
        deadline: Instant,
    ) -> Poll<()> {
        match &self.0 {
            Some(Armed { sleep, fires, waker, .. })
                if waker.will_wake(cx.waker())
                    && *fires <= deadline
                    && (now.is_some_and(|now| now < *fires) || !sleep.is_elapsed()) =>
            {
                Poll::Pending
            }
            _ => self.poll_sleep(cx, deadline),
        }
    }

    /// Like [`Self::poll_at`], for a read or a write on `stream` that is pending. If the kernel
    /// could serve it already, the caller is polled again instead.
    #[inline]
    pub(crate) fn poll_io(
        &mut self,
        cx: &mut Context<'_>,
        now: Option<Instant>,
        deadline: Instant,
        (stream, interest): (&Stream, Interest),
    ) -> Poll<()> {
        ready!(self.poll_at(cx, now, deadline));
        let Some(Armed { extra_polls, .. }) = &mut self.0 else { return Poll::Ready(()) };
        // A stream that cannot be asked gets the benefit of the doubt once.
        if *extra_polls < MAX_EXTRA_POLLS && stream.is_ready(interest).unwrap_or(*extra_polls == 0)
        {
            *extra_polls += 1;
            return poll_later(cx);
        }
        Poll::Ready(())
    }

    fn poll_sleep(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        let armed = self.0.get_or_insert_with(|| Armed {
            sleep: Box::pin(tokio::time::sleep_until(deadline)),
            fires: deadline,
            waker: cx.waker().clone(),
            extra_polls: 0,
        });
        armed.waker.clone_from(cx.waker());
        if armed.fires > deadline {
            armed.set(deadline);
        }
        loop {
            // Unconstrained, since the caller may be waiting only because its budget is spent.
            ready!(Pin::new(&mut unconstrained(armed.sleep.as_mut())).poll(cx));
            if armed.fires == deadline {
                return Poll::Ready(());
            }
            armed.set(deadline);
        }
    }
}

impl Armed {
    fn set(&mut self, fires: Instant) {
        self.fires = fires;
        self.extra_polls = 0;
        self.sleep.as_mut().reset(fires);
    }
}

/// The output of `future`, or `None` if it is still pending at `deadline`, once the runtime has
/// polled its sockets again.
pub(crate) async fn timeout_at<F: Future>(deadline: Instant, future: F) -> Option<F::Output> {
    let mut future = pin!(future);
    let mut sleep = pin!(tokio::time::sleep_until(deadline));
    let mut is_overdue = false;
    poll_fn(|cx| {
        if let Poll::Ready(output) = future.as_mut().poll(cx) {
            return Poll::Ready(Some(output));
        }
        ready!(Pin::new(&mut unconstrained(sleep.as_mut())).poll(cx));
        if std::mem::replace(&mut is_overdue, true) { Poll::Ready(None) } else { poll_later(cx) }
    })
    .await
}

/// `timeout` after `now`, where a huge timeout such as `Duration::MAX` means never.
#[inline]
pub(crate) fn deadline_after(now: Instant, timeout: Duration) -> Instant {
    const THIRTY_YEARS: Duration = Duration::from_secs(30 * 365 * 24 * 3600);
    now + timeout.min(THIRTY_YEARS)
}
