//! Waiting for the first of two futures.
//!
//! `tokio::select!` would do, but tokio's `macros` feature adds `syn` to every user's build. These
//! behave as it does with `biased`: the first future is polled first, and the loser is dropped.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tokio::task::coop;

/// Waits until one of two futures ends, and says which.
pub(crate) fn select<A: Future, B: Future>(first: A, second: B) -> Select<A, B> {
    Select { first, second }
}

/// Waits until one of two futures with the same output ends.
pub(crate) fn race<A: Future, B: Future<Output = A::Output>>(first: A, second: B) -> Race<A, B> {
    Race { select: select(first, second) }
}

pub(crate) enum Either<A, B> {
    First(A),
    Second(B),
}

// These are structs because an `async fn` would hold each of its arguments twice.
pin_project! {
    #[must_use]
    pub(crate) struct Select<A, B> {
        #[pin]
        first: A,
        #[pin]
        second: B,
    }
}

pin_project! {
    #[must_use]
    pub(crate) struct Race<A, B> {
        #[pin]
        select: Select<A, B>,
    }
}

impl<A: Future, B: Future> Future for Select<A, B> {
    type Output = Either<A::Output, B::Output>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        // Once the task has spent its budget, tokio's futures say that they are pending when they are
        // not, and the second would win out of turn. Dropping the guard leaves the budget as it was.
        drop(ready!(coop::poll_proceed(cx)));
        let this = self.project();
        if let Poll::Ready(output) = this.first.poll(cx) {
            return Poll::Ready(Either::First(output));
        }
        this.second.poll(cx).map(Either::Second)
    }
}

impl<A: Future, B: Future<Output = A::Output>> Future for Race<A, B> {
    type Output = A::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let (Either::First(output) | Either::Second(output)) =
            ready!(self.project().select.poll(cx));
        Poll::Ready(output)
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use super::*;

    #[tokio::test]
    async fn the_first_wins_if_it_is_ready_even_when_the_budget_runs_out() {
        assert_eq!(race(pending(), ready(2)).await, 2);
        for _ in 0..1000 {
            assert!(matches!(select(coop::consume_budget(), ready(())).await, Either::First(())));
        }
    }
}
