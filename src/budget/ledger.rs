//! Who gets memory, and who waits for it. There is no lock or clock here.
//!
//! | In use | A request that needs more |
//! |---|---|
//! | Up to half | Gets just that, so a length that is only declared costs little. Optional memory is granted. |
//! | Over half | Asks for all that it expects to need, so that those who are let in can finish. |
//! | Seven eighths | Waits, unless it is of modest size. The last eighth is kept for those. |
//!
//! Requests that hold some memory and wait for more could wait for each other for ever, and one
//! request may need more than there is. So the oldest that waits is given an overdraft, on which it
//! draws without waiting until it is done. There is only one overdraft at a time.
//!
//! Waiters whose thread is blocked would soak up all that is freed. They are set aside until they are polled.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;
use std::thread::{self, ThreadId};

use tokio::time::Instant;

/// Names a request, and sorts the oldest first.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) struct Age {
    pub(crate) started: Instant,
    pub(crate) connection: u64,
    pub(crate) number: u64,
}

#[cfg(feature = "websocket")]
impl Age {
    /// An age for what is no request, such as a WebSocket's message. It is younger than all so far.
    pub(crate) fn without_request() -> Self {
        use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

        static COUNT: AtomicU64 = AtomicU64::new(0);
        Self { started: Instant::now(), connection: u64::MAX, number: COUNT.fetch_add(1, Relaxed) }
    }
}

/// What a reservation asks for. All three are totals in bytes.
#[derive(Clone, Copy)]
pub(super) struct Need {
    /// What it has already.
    pub(super) held: u64,
    /// What it cannot go on without.
    pub(super) required: u64,
    /// What it is likely to need in the end.
    pub(super) expected: u64,
}

/// A place in the queue.
pub(super) type Ticket = (Age, u64);

/// The bytes that a request is given, on top of what it holds.
#[derive(Debug, Eq, PartialEq)]
pub(super) enum Grant {
    Now(u64),
    /// They are its own once the ticket has left the queue.
    Later(u64, Ticket),
}

pub(super) struct Ledger {
    limit: u64,
    /// All that is reserved, the overdraft included.
    used: u64,
    /// The most that has been used since somebody last asked.
    peak: u64,
    /// The request that may go over the limit, and the bytes that it has drawn so.
    overdraft: Option<(Age, u64)>,
    /// The queue, oldest first, and again by the room that each waits for.
    by_age: BTreeMap<Ticket, Waiter>,
    by_room: BTreeSet<(u64, Ticket)>,
    /// Those that have been served, and have yet to learn of it.
    granted: BTreeMap<Ticket, Waiter>,
    /// Those that are out of the queue while their thread is blocked.
    set_aside: BTreeMap<Ticket, Waiter>,
    /// How many tickets have been issued.
    tickets: u64,
    served: Vec<Waker>,
}

struct Waiter {
    bytes: u64,
    /// How much has to be free for it.
    room: u64,
    waker: Waker,
    #[cfg_attr(not(unix), allow(dead_code))]
    thread: ThreadId,
}

impl Ledger {
    pub(super) fn new(limit: u64) -> Self {
        Self {
            limit,
            used: 0,
            peak: 0,
            overdraft: None,
            by_age: BTreeMap::new(),
            by_room: BTreeSet::new(),
            granted: BTreeMap::new(),
            set_aside: BTreeMap::new(),
            tickets: 0,
            served: Vec::new(),
        }
    }

    pub(super) fn used(&self) -> u64 {
        self.used
    }

    pub(super) fn take_peak(&mut self) -> u64 {
        std::mem::replace(&mut self.peak, self.used)
    }

    pub(super) fn waiting(&self) -> usize {
        self.by_age.len()
    }

    /// The wakers of the tickets that have left the queue since the last call.
    pub(super) fn take_served(&mut self) -> Vec<Waker> {
        std::mem::take(&mut self.served)
    }

    pub(super) fn take(&mut self, bytes: u64) {
        self.used += bytes;
        self.peak = self.peak.max(self.used);
    }

    pub(super) fn take_if_plentiful(&mut self, bytes: u64) -> bool {
        let is_plentiful = self.used.saturating_add(bytes) <= self.limit / 2;
        if is_plentiful {
            self.take(bytes);
        }
        is_plentiful
    }

    pub(super) fn ask(&mut self, request: Age, need: Need, waker: &Waker) -> Grant {
        if self.take_if_plentiful(need.required - need.held) {
            return Grant::Now(need.required - need.held);
        }
        // What is expected may be no more than a peer's word, so it cannot claim everything.
        let total = need.expected.min(self.last_eighth()).max(need.required);
        let bytes = total - need.held;
        let is_modest = total <= self.limit / 256;
        let room = if is_modest { bytes } else { bytes + self.last_eighth() };
        if self.admit(request, bytes, room) {
            self.take(bytes);
            return Grant::Now(bytes);
        }
        self.tickets += 1;
        let ticket = (request, self.tickets);
        let thread = thread::current().id();
        self.insert(ticket, Waiter { bytes, room, waker: waker.clone(), thread });
        Grant::Later(bytes, ticket)
    }

    /// Like [`Self::ask`], for one that cannot wait. False if it would have to.
    #[cfg(feature = "websocket")]
    pub(super) fn take_now(&mut self, request: Age, need: Need) -> bool {
        match self.ask(request, need, Waker::noop()) {
            Grant::Now(_) => true,
            Grant::Later(_, ticket) => !self.cancel(ticket),
        }
    }

    /// Whether `request` may take `bytes` now, because `room` is free or on the overdraft. In that
    /// case they are added to the overdraft here.
    fn admit(&mut self, request: Age, bytes: u64, room: u64) -> bool {
        match self.overdraft {
            Some((owner, overdrawn)) if owner == request => {
                self.overdraft = Some((owner, overdrawn + bytes));
            }
            _ if room <= self.free() => {}
            // Nobody waits while the overdraft is to be had.
            None => self.overdraft = Some((request, bytes)),
            Some(_) => return false,
        }
        true
    }

    /// Whether `ticket` is still in the queue. If so, `waker` is the one to wake from now on.
    pub(super) fn keeps_waiting(&mut self, ticket: Ticket, waker: &Waker) -> bool {
        if let Some(waiter) = self.set_aside.remove(&ticket) {
            self.insert(ticket, waiter);
            self.serve_queue();
        }
        self.granted.remove(&ticket);
        self.by_age.get_mut(&ticket).map(|waiter| waiter.waker.clone_from(waker)).is_some()
    }

    /// Takes `ticket` out of the queue. False if it has been served already.
    pub(super) fn cancel(&mut self, ticket: Ticket) -> bool {
        self.granted.remove(&ticket);
        self.remove(ticket).or_else(|| self.set_aside.remove(&ticket)).is_some()
    }

    /// Takes the waiters of a blocked `thread` out of the queue, and takes back what they have been granted.
    /// They are woken, so they return to their places as soon as it goes on.
    #[cfg(all(unix, feature = "server"))]
    pub(super) fn set_aside(&mut self, thread: ThreadId) {
        let tickets_in = |waiters: &BTreeMap<Ticket, Waiter>| -> Vec<Ticket> {
            waiters
                .iter()
                .filter(|(_, it)| it.thread == thread)
                .map(|(&ticket, _)| ticket)
                .collect()
        };
        for ticket in tickets_in(&self.by_age) {
            let Some(waiter) = self.remove(ticket) else { continue };
            self.served.push(waiter.waker.clone());
            self.set_aside.insert(ticket, waiter);
        }
        for ticket in tickets_in(&self.granted) {
            let Some(waiter) = self.granted.remove(&ticket) else { continue };
            self.give_back(Some(ticket.0), waiter.bytes);
            self.set_aside.insert(ticket, waiter);
        }
    }

    pub(super) fn give_back(&mut self, request: Option<Age>, bytes: u64) {
        self.used -= bytes;
        let all_fits = self.used <= self.limit - self.last_eighth();
        if let Some((owner, overdrawn)) = &mut self.overdraft {
            if Some(*owner) == request {
                *overdrawn = overdrawn.saturating_sub(bytes);
            }
            if *overdrawn == 0 || all_fits {
                self.overdraft = None;
            }
        }
        self.serve_queue();
    }

    /// Serves the oldest for as long as that is possible, and then whoever else fits.
    fn serve_queue(&mut self) {
        while let Some((&ticket, &Waiter { bytes, room, .. })) = self.by_age.first_key_value()
            && self.admit(ticket.0, bytes, room)
        {
            self.serve(ticket);
        }
        while let Some(&(_, ticket)) = self.by_room.first().filter(|it| it.0 <= self.free()) {
            self.serve(ticket);
        }
    }

    fn serve(&mut self, ticket: Ticket) {
        if let Some(waiter) = self.remove(ticket) {
            self.take(waiter.bytes);
            self.served.push(waiter.waker.clone());
            self.granted.insert(ticket, waiter);
        }
    }

    fn insert(&mut self, ticket: Ticket, waiter: Waiter) {
        self.by_room.insert((waiter.room, ticket));
        self.by_age.insert(ticket, waiter);
    }

    fn remove(&mut self, ticket: Ticket) -> Option<Waiter> {
        let waiter = self.by_age.remove(&ticket)?;
        self.by_room.remove(&(waiter.room, ticket));
        Some(waiter)
    }

    /// The overdraft takes nothing from the others, so one huge body does not stop them.
    fn free(&self) -> u64 {
        let overdrawn = self.overdraft.map_or(0, |(_, bytes)| bytes);
        self.limit.saturating_sub(self.used - overdrawn)
    }

    fn last_eighth(&self) -> u64 {
        self.limit / 8
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const LIMIT: u64 = 2560;

    /// Requests that are named by their numbers, of which the lowest is the oldest.
    struct Bank {
        ledger: Ledger,
        started: Instant,
    }

    impl Bank {
        fn new() -> Self {
            Self { ledger: Ledger::new(LIMIT), started: Instant::now() }
        }

        fn age(&self, number: u64) -> Age {
            Age { started: self.started, connection: 0, number }
        }

        fn ask(&mut self, number: u64, held: u64, required: u64, expected: u64) -> Grant {
            self.ledger.ask(self.age(number), Need { held, required, expected }, Waker::noop())
        }

        fn wait(&mut self, number: u64, bytes: u64) -> Ticket {
            match self.ask(number, 0, bytes, bytes) {
                Grant::Later(_, ticket) => ticket,
                Grant::Now(_) => panic!("{number} did not have to wait"),
            }
        }

        fn give_back(&mut self, number: u64, bytes: u64) {
            self.ledger.give_back(Some(self.age(number)), bytes);
        }

        fn waits(&mut self, ticket: Ticket) -> bool {
            self.ledger.keeps_waiting(ticket, Waker::noop())
        }
    }

    #[test]
    fn what_is_expected_is_reserved_only_once_half_is_in_use() {
        let mut bank = Bank::new();
        assert_eq!(bank.ask(1, 0, 10, 300), Grant::Now(10));
        assert!(bank.ledger.take_if_plentiful(LIMIT / 2 - 10));
        assert!(!bank.ledger.take_if_plentiful(1));
        assert_eq!(bank.ask(1, 10, 20, 300), Grant::Now(290));
        assert_eq!(bank.ask(2, 0, 10, u64::MAX), Grant::Now(LIMIT / 8));
    }

    #[test]
    fn one_request_at_a_time_goes_over_and_the_oldest_is_next() {
        let mut bank = Bank::new();
        assert_eq!(bank.ask(5, 0, 9000, 9000), Grant::Now(9000));
        assert_eq!(bank.ask(5, 9000, 9500, 9500), Grant::Now(500));
        let (younger, older) = (bank.wait(9, 3000), bank.wait(2, 4000));
        assert_eq!(bank.ask(10, 0, 100, 100), Grant::Now(100), "the budget itself is free");
        bank.give_back(5, 9500);
        assert_eq!((bank.waits(older), bank.waits(younger)), (false, true));
        bank.give_back(2, 4000);
        assert_eq!((bank.waits(younger), bank.ledger.used()), (false, 3100));
    }

    #[test]
    fn the_request_that_gets_the_overdraft_stops_waiting_with_all_its_tickets() {
        let mut bank = Bank::new();
        assert_eq!(bank.ask(1, 0, 9000, 9000), Grant::Now(9000));
        let tickets = [bank.wait(2, 3000), bank.wait(2, 4000), bank.wait(3, 3000)];
        bank.give_back(1, 9000);
        assert_eq!(tickets.map(|ticket| bank.waits(ticket)), [false, false, true]);
        bank.give_back(2, 7000);
        assert_eq!((bank.waits(tickets[2]), bank.ledger.used()), (false, 3000));
    }

    #[cfg(all(unix, feature = "server"))]
    #[test]
    fn the_waiters_of_a_blocked_thread_get_nothing_until_it_goes_on() {
        let mut bank = Bank::new();
        assert_eq!(bank.ask(1, 0, 9000, 9000), Grant::Now(9000));
        let blocked = [2, 3, 4].map(|number| bank.wait(number, 3000));
        let other = thread::scope(|scope| scope.spawn(|| bank.wait(5, 4000)).join().unwrap());
        bank.give_back(1, 9000);
        assert_eq!(bank.ledger.used(), 3000);

        bank.ledger.set_aside(thread::current().id());
        assert_eq!((bank.waits(other), bank.ledger.used()), (false, 4000));
        assert!(bank.ledger.cancel(blocked[2]));
        assert!(bank.waits(blocked[1]) && bank.waits(blocked[0]));
        bank.give_back(5, 4000);
        assert_eq!((bank.waits(blocked[0]), bank.waits(blocked[1])), (false, true));
        assert_eq!((bank.ledger.used(), bank.ledger.waiting()), (3000, 1));
    }

    #[test]
    fn modest_requests_pass_large_ones() {
        let mut bank = Bank::new();
        assert_eq!(bank.ask(1, 0, 2240, 2240), Grant::Now(2240));
        assert_eq!(bank.ask(2, 0, 40, 40), Grant::Now(40));
        let large = bank.wait(3, 40);
        (4..36).for_each(|number| assert_eq!(bank.ask(number, 0, 10, 10), Grant::Now(10)));
        let modest = bank.wait(36, 10);
        bank.give_back(4, 10);
        assert_eq!((bank.waits(large), bank.waits(modest)), (true, false));
    }

    #[test]
    fn an_overdraft_that_has_come_to_fit_is_free_for_the_next() {
        let mut bank = Bank::new();
        assert_eq!(bank.ask(1, 0, 2000, 2000), Grant::Now(2000));
        assert_eq!(bank.ask(2, 0, 1000, 1000), Grant::Now(1000));
        let huge = bank.wait(3, 9000);
        bank.give_back(1, 2000);
        assert!(!bank.waits(huge));
    }

    proptest! {
        #![proptest_config(crate::message::seeded())]

        /// Each request grows by its steps and then ends, and they take turns at random.
        #[test]
        fn every_request_ends_and_only_one_is_ever_over(
            plans in prop::collection::vec(prop::collection::vec(1..1500_u64, 1..5), 1..20),
            turns in prop::collection::vec(any::<prop::sample::Index>(), 200),
        ) {
            let mut bank = Bank::new();
            let new = |(number, steps)| (number, steps, 0, None);
            let mut live: Vec<(u64, Vec<u64>, u64, Option<Ticket>)> = (0..).zip(plans).map(new).collect();
            for turn in turns.iter().cycle() {
                live.iter_mut().for_each(|it| it.3 = it.3.filter(|&ticket| bank.waits(ticket)));
                let able: Vec<_> = (0..live.len()).filter(|&index| live[index].3.is_none()).collect();
                prop_assert!(!able.is_empty(), "a deadlock");
                let largest = able.iter().map(|&index| live[index].2).max().unwrap();
                prop_assert!(bank.ledger.used() <= LIMIT + largest);

                let index = *turn.get(&able);
                let (number, steps, held, ticket) = &mut live[index];
                if let Some(step) = steps.pop() {
                    let expected = *held + step + steps.iter().sum::<u64>();
                    *held += match bank.ask(*number, *held, *held + step, expected) {
                        Grant::Now(bytes) => bytes,
                        Grant::Later(bytes, place) => (bytes, *ticket = Some(place)).0,
                    };
                } else {
                    bank.give_back(*number, *held);
                    live.swap_remove(index);
                }
                if live.is_empty() {
                    break;
                }
            }
            prop_assert_eq!((bank.ledger.used(), bank.ledger.waiting()), (0, 0));
        }
    }
}
