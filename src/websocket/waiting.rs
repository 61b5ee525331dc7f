//! The tasks that sleep on a WebSocket. A stream wakes only one for each direction, and that passes the
//! news on.

use std::task::Waker;

#[derive(Default)]
pub(super) struct Waiting {
    receiver: ReceiverState,
    sender: Option<Waker>,
    /// A server's connection. It is kept from poll to poll, since a clone is an atomic operation.
    driver: Option<Waker>,
    /// Whether the driver is being polled, and so is about to flush.
    is_driver_running: bool,
}

#[derive(Default)]
enum ReceiverState {
    #[default]
    Awake,
    /// It waits in the socket's own function.
    InDriver,
    Elsewhere(Waker),
    Dropped,
}

impl Waiting {
    /// Notes that the driver is being polled, and with it whoever waits inside it. True if its waker is new.
    #[inline]
    pub(super) fn resume_driver(&mut self, waker: &Waker) -> bool {
        self.is_driver_running = true;
        if let ReceiverState::InDriver = self.receiver {
            self.receiver = ReceiverState::Awake;
        }
        self.sender.take_if(|sender| sender.will_wake(waker));
        let is_new = !self.is_driver(waker);
        if is_new {
            self.driver = Some(waker.clone());
        }
        is_new
    }

    #[inline]
    pub(super) fn suspend_driver(&mut self) {
        self.is_driver_running = false;
    }

    #[inline]
    pub(super) fn is_driver_running(&self) -> bool {
        self.is_driver_running
    }

    #[inline]
    pub(super) fn wake_driver(&self) {
        self.driver.iter().filter(|_| !self.is_driver_running).for_each(Waker::wake_by_ref);
    }

    /// Notes the waker of a receiver that goes to sleep, or `None` for one that is running.
    #[inline]
    pub(super) fn set_receiver(&mut self, waker: Option<&Waker>) {
        self.receiver = match waker {
            None => ReceiverState::Awake,
            Some(waker) if self.is_driver(waker) => ReceiverState::InDriver,
            Some(waker) => ReceiverState::Elsewhere(waker.clone()),
        };
    }

    pub(super) fn drop_receiver(&mut self) {
        self.receiver = ReceiverState::Dropped;
    }

    #[inline]
    pub(super) fn has_receiver(&self) -> bool {
        !matches!(self.receiver, ReceiverState::Dropped)
    }

    /// Whether a receiver waits on another task than that of `waker`.
    pub(super) fn has_receiver_besides(&self, waker: &Waker) -> bool {
        matches!(&self.receiver, ReceiverState::Elsewhere(other) if !other.will_wake(waker))
    }

    #[inline]
    pub(super) fn wake_receiver(&mut self) {
        match std::mem::take(&mut self.receiver) {
            ReceiverState::Awake => {}
            ReceiverState::InDriver => self.driver.iter().for_each(Waker::wake_by_ref),
            ReceiverState::Elsewhere(waker) => waker.wake(),
            ReceiverState::Dropped => self.drop_receiver(),
        }
    }

    /// Sets the sender that waits, and returns the one that did.
    #[inline]
    pub(super) fn replace_sender(&mut self, waker: Option<Waker>) -> Option<Waker> {
        std::mem::replace(&mut self.sender, waker)
    }

    #[inline]
    pub(super) fn has_sender(&self) -> bool {
        self.sender.is_some()
    }

    pub(super) fn wake_all(&mut self) {
        self.wake_receiver();
        self.sender.take().into_iter().for_each(Waker::wake);
        self.wake_driver();
    }

    #[inline]
    fn is_driver(&self, waker: &Waker) -> bool {
        self.driver.as_ref().is_some_and(|driver| driver.will_wake(waker))
    }
}
