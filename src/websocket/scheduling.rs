//! When a WebSocket's tasks run: who is woken, and when one that never has to wait yields.

use std::mem;
use std::task::{Context, Poll, Waker};

use crate::transport::poll_later;

/// The tasks that sleep on a socket. A stream wakes only one for each direction, and that passes the
/// news on to the others.
#[derive(Default)]
pub(super) struct Wakers {
    receiver: Receiver,
    sender: Option<Waker>,
    /// A server's connection. It is kept from poll to poll, since a clone is an atomic operation.
    driver: Option<Waker>,
    /// Whether the driver is being polled, and so is about to flush.
    is_driver_running: bool,
}

#[derive(Default)]
enum Receiver {
    #[default]
    Awake,
    /// It waits in the socket's own function, so the driver's waker will do.
    InDriver,
    Elsewhere(Waker),
}

impl Wakers {
    /// Notes that the driver is being polled, and with it whoever waits inside it. True if its waker is new.
    pub(super) fn resume_driver(&mut self, waker: &Waker) -> bool {
        self.is_driver_running = true;
        if let Receiver::InDriver = self.receiver {
            self.receiver = Receiver::Awake;
        }
        self.sender.take_if(|sender| sender.will_wake(waker));
        let is_new = !self.is_driver(waker);
        if is_new {
            self.driver = Some(waker.clone());
        }
        is_new
    }

    pub(super) fn suspend_driver(&mut self) {
        self.is_driver_running = false;
    }

    pub(super) fn is_driver_running(&self) -> bool {
        self.is_driver_running
    }

    pub(super) fn wake_driver(&self) {
        if let Some(driver) = &self.driver
            && !self.is_driver_running
        {
            driver.wake_by_ref();
        }
    }

    /// Notes the waker of a receiver that goes to sleep, or `None` for one that is running or gone.
    pub(super) fn set_receiver(&mut self, waker: Option<&Waker>) {
        self.receiver = match waker {
            None => Receiver::Awake,
            Some(waker) if self.is_driver(waker) => Receiver::InDriver,
            Some(waker) => Receiver::Elsewhere(waker.clone()),
        };
    }

    /// Whether a receiver waits on another task than that of `waker`.
    pub(super) fn has_receiver_besides(&self, waker: &Waker) -> bool {
        matches!(&self.receiver, Receiver::Elsewhere(other) if !other.will_wake(waker))
    }

    pub(super) fn wake_receiver(&mut self) {
        match (mem::take(&mut self.receiver), &self.driver) {
            // Even a driver that is running, since it has polled the function already.
            (Receiver::InDriver, Some(driver)) => driver.wake_by_ref(),
            (Receiver::Elsewhere(waker), _) => waker.wake(),
            _ => {}
        }
    }

    /// Sets the sender that waits, and returns the one that did.
    pub(super) fn replace_sender(&mut self, waker: Option<Waker>) -> Option<Waker> {
        mem::replace(&mut self.sender, waker)
    }

    pub(super) fn has_sender(&self) -> bool {
        self.sender.is_some()
    }

    pub(super) fn wake_all(&mut self) {
        self.wake_receiver();
        if let Some(sender) = self.sender.take() {
            sender.wake();
        }
        self.wake_driver();
    }

    fn is_driver(&self, waker: &Waker) -> bool {
        self.driver.as_ref().is_some_and(|driver| driver.will_wake(waker))
    }
}

/// A socket that never has to wait yields after this many bytes.
pub(super) const MAX_TURN_BYTES: usize = 128 * 1024;
/// What a frame counts for besides its length, so that many small ones end a turn too.
const FRAME_COST: usize = 1024;

/// How much a socket has done in one poll.
#[derive(Default)]
pub(super) struct Turn {
    bytes: usize,
}

impl Turn {
    pub(super) fn restart(&mut self) {
        self.bytes = 0;
    }

    pub(super) fn count_bytes(&mut self, len: usize) {
        self.bytes += len;
    }

    pub(super) fn count_frame(&mut self, len: usize) {
        self.count_bytes(FRAME_COST + len);
    }

    /// Ready while the turn lasts. At its end the caller is polled again later, in a new one.
    pub(super) fn poll_proceed(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.bytes < MAX_TURN_BYTES {
            return Poll::Ready(());
        }
        self.restart();
        poll_later(cx)
    }
}
