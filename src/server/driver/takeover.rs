//! Serving a stalled worker's clients without it.
//!
//! Only connections that wait for the worker are moved, so the cost does not grow with those that are
//! quiet. A request under way stays, since its future is not `Send`.

use std::sync::Arc;

use tokio::time::Instant;

use super::accept::Acceptor;
use super::batch::Stage;
use super::poller_state::PollerState;
use super::remote::{Remote, Transfer};
use crate::server::core::shared::{ServerShared, WorkGuard, WorkerShared};
use crate::transport::sys::Ring;

/// The most connections that one look accepts from one listener, so that a flood cannot hold the watchdog.
const MAX_ACCEPTS: usize = 1024;

pub(super) struct Takeover<'a> {
    pub(super) server: &'a ServerShared,
    pub(super) remotes: &'a [Remote],
    /// The worker that is offered the next connection.
    pub(super) next: usize,
    /// It is kept for its room.
    pub(super) keys: Vec<usize>,
}

impl Takeover<'_> {
    /// Does what it can for the clients of the worker with `index`.
    pub(super) fn relieve(&mut self, index: usize) {
        let remote = &self.remotes[index];
        while remote.has_arrivals() && self.deliver(|| remote.take_arrival()) {}

        // If the lock is taken, no handler is what holds the worker up, or it has gone on.
        let Some(state) = remote.state() else { return };
        let Ok(mut state) = state.try_lock() else { return };
        let state = &mut *state;
        let worker = &self.server.workers()[index];
        let now = Instant::now();
        let no_ring = &mut Ring::default();
        state.batch.write(no_ring, &mut state.table);
        state.table.flush(no_ring);
        if !self.remotes.iter().any(Remote::is_available) || state.collect_events(now).is_err() {
            return;
        }
        if !self.server.config().pin_connections {
            self.move_waiting(state, worker, now);
        }
        self.accept(state, worker, now);
    }

    fn move_waiting(&mut self, state: &mut PollerState, worker: &WorkerShared, now: Instant) {
        let config = self.server.config();
        state.table.collect_overdue(now, |wait, since| worker.idle_deadline(config, wait, since));
        let mut keys = std::mem::take(&mut self.keys);
        let members = (0..state.batch.len()).map(|index| state.batch.member(index));
        keys.extend(
            members
                .filter(|(_, stage)| !matches!(stage, Stage::Polled | Stage::Gone))
                .map(|(key, _)| key),
        );
        keys.extend(state.table.waiting());
        for key in keys.drain(..) {
            if state.table.can_move(key) {
                self.deliver(|| Some(Transfer::take(state, key)));
            }
        }
        self.keys = keys;
    }

    fn accept(&mut self, state: &mut PollerState, worker: &Arc<WorkerShared>, now: Instant) {
        let mut accepted = Vec::new();
        let mut pass_on = |accepted: &mut Vec<_>, acceptor: &Acceptor| {
            for (socket, addr) in accepted.drain(..) {
                let handshake = acceptor.handshake().clone();
                let _work = WorkGuard::new(Arc::clone(worker));
                self.deliver(|| Some(Transfer::New { socket, addr, handshake, _work }));
            }
        };
        if worker.shutdown().has_begun() {
            while let Some(acceptor) =
                state.close_listener(|socket, addr| accepted.push((socket, addr)))
            {
                pass_on(&mut accepted, &acceptor);
            }
        }
        for acceptor in &mut state.acceptors {
            acceptor.accept_ready(&mut Ring::default(), now, MAX_ACCEPTS, &mut accepted);
            pass_on(&mut accepted, acceptor);
        }
    }

    /// Gives what `take` returns to the next worker that is not stalled. False if there is none.
    fn deliver(&mut self, take: impl FnOnce() -> Option<Transfer>) -> bool {
        let mut take = Some(take);
        (0..self.remotes.len()).any(|_| {
            self.next = (self.next + 1) % self.remotes.len();
            let remote = &self.remotes[self.next];
            !remote.is_stalled() && remote.deliver(|| take.take()?())
        })
    }
}
