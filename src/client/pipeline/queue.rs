//! The calls of one pipelined connection, between their callers and its driver.

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use http::Method;
use tokio::sync::Semaphore;

use super::driver;
use crate::client::{Client, Error, Phase, lock};
use crate::message::Response;

/// A seat keeps its buffers for the next call, unless they have grown past this.
const KEPT: usize = 64 * 1024;

pub(super) struct Pipe {
    pub(super) client: Client,
    pub(super) batch_delay: Duration,
    /// One permit for each seat that is free or not yet made.
    pub(super) seats: Semaphore,
    pub(super) queue: Mutex<Queue>,
}

#[derive(Default)]
pub(super) struct Queue {
    pub(super) seats: Vec<Seat>,
    free: Vec<usize>,
    /// Seats whose request has not been written, in order.
    pub(super) unsent: VecDeque<usize>,
    /// Seats whose response is awaited, in order.
    pub(super) sent: VecDeque<usize>,
    pub(super) has_driver: bool,
    pub(super) driver: Option<Waker>,
}

/// The place of one call.
#[derive(Default)]
pub(super) struct Seat {
    pub(super) request: Vec<u8>,
    pub(super) method: Method,
    /// Whether the request asks for a close.
    pub(super) is_last: bool,
    response: Response,
    state: State,
}

#[derive(Default)]
enum State {
    /// Nobody waits for it: it is free, or its caller has gone.
    #[default]
    Vacant,
    Waiting(Option<Waker>),
    Answered(Result<(), Error>),
}

impl Pipe {
    pub(super) fn new(client: Client, seats: usize, batch_delay: Duration) -> Arc<Self> {
        Arc::new(Self {
            client,
            batch_delay,
            seats: Semaphore::new(seats),
            queue: Mutex::default(),
        })
    }

    pub(super) fn pending(&self) -> usize {
        let queue = lock(&self.queue);
        queue.unsent.len() + queue.sent.len()
    }

    /// Ends the call in `seat`, which has left the lists. A response is taken by a swap.
    pub(super) fn answer(&self, seat: usize, result: Result<&mut Response, Error>) {
        let mut queue = lock(&self.queue);
        let Seat { state, response, .. } = &mut queue.seats[seat];
        let State::Waiting(caller) = mem::take(state) else {
            drop(queue);
            return self.free(seat);
        };
        *state = State::Answered(result.map(|answer| mem::swap(response, answer)));
        drop(queue);
        caller.into_iter().for_each(Waker::wake);
    }

    pub(super) fn free(&self, index: usize) {
        let mut queue = lock(&self.queue);
        let seat = &mut queue.seats[index];
        seat.response.parts.release_over(KEPT);
        seat.request.clear();
        seat.request.shrink_to(KEPT);
        queue.free.push(index);
        drop(queue);
        self.seats.add_permits(1);
    }
}

impl Seat {
    pub(super) fn is_awaited(&self) -> bool {
        matches!(self.state, State::Waiting(_))
    }
}

/// A caller's hold on its seat.
pub(super) struct Booking<'a> {
    pipe: &'a Pipe,
    seat: usize,
}

impl<'a> Booking<'a> {
    /// Queues the request that `write` appends, for a caller that has taken a permit.
    pub(super) fn new(
        pipe: &'a Arc<Pipe>,
        method: &Method,
        is_last: bool,
        write: impl FnOnce(&mut Vec<u8>),
    ) -> Self {
        let mut queue = lock(&pipe.queue);
        let index = queue.free.pop().unwrap_or(queue.seats.len());
        if index == queue.seats.len() {
            queue.seats.push(Seat::default());
        }
        let seat = &mut queue.seats[index];
        write(&mut seat.request);
        (seat.method, seat.is_last, seat.state) = (method.clone(), is_last, State::Waiting(None));
        queue.unsent.push_back(index);
        let (had_driver, waker) = (mem::replace(&mut queue.has_driver, true), queue.driver.take());
        drop(queue);
        match had_driver {
            true => waker.into_iter().for_each(Waker::wake),
            false => driver::spawn(Arc::clone(pipe)),
        }
        Self { pipe, seat: index }
    }

    pub(super) fn poll(
        &self,
        cx: &mut Context<'_>,
        response: &mut Response,
    ) -> Poll<Result<(), Error>> {
        let seat = &mut lock(&self.pipe.queue).seats[self.seat];
        let State::Answered(result) = &seat.state else {
            seat.state = State::Waiting(Some(cx.waker().clone()));
            return Poll::Pending;
        };
        mem::swap(response, &mut seat.response);
        Poll::Ready(result.clone())
    }

    #[cold]
    pub(super) fn timed_out(&self) -> Error {
        let is_unsent = lock(&self.pipe.queue).unsent.contains(&self.seat);
        // Even an unsent request may leave before its caller has gone.
        Error::timeout(if is_unsent { Phase::Queue } else { Phase::Head }).sent(true)
    }
}

impl Drop for Booking<'_> {
    fn drop(&mut self) {
        let mut queue = lock(&self.pipe.queue);
        let is_answered =
            matches!(mem::take(&mut queue.seats[self.seat].state), State::Answered(_));
        // Otherwise the driver frees the seat, and may have nobody left to wait for.
        let driver = queue.driver.take_if(|_| !is_answered);
        drop(queue);
        if is_answered {
            self.pipe.free(self.seat);
        }
        driver.into_iter().for_each(Waker::wake);
    }
}
