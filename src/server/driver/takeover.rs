//! Putting a stalled worker's clients in the backlog, from which the other workers serve them.
//!
//! Only connections that wait for the worker are moved, so the cost does not grow with those that are
//! quiet. A request under way stays, since its future is not `Send`.

use std::net::SocketAddr;
use std::sync::Arc;

use socket2::Socket;
use tokio::time::Instant;

use super::accept::Acceptor;
use super::batch::Stage;
use super::poller_state::PollerState;
use super::remote::{Queue, Remotes, Transfer};
use crate::server::core::config::Config;
use crate::server::core::shared::{ServerShared, WorkGuard, WorkerShared};
use crate::transport::sys::Ring;

/// With this many in the backlog, new clients wait in the kernel's queue. No cap counts them before they
/// reach a worker.
const FULL_BACKLOG: usize = 256;

/// Does what it can for the clients of the worker with `index`.
pub(super) fn relieve(server: &ServerShared, remotes: &Remotes, index: usize) {
    let remote = &remotes.workers[index];
    let Some(state) = remote.state() else { return };
    // If the lock is taken, no handler is what holds the worker up, or it has gone on. The backlog is only
    // added to under this lock, and a poller empties it under the same when it ends. So nothing is left there.
    let Ok(mut state) = state.try_lock() else { return };
    let state = &mut *state;
    let worker = &server.workers()[index];
    let now = Instant::now();
    state.batch.write(&mut Ring::default(), &mut state.table);
    state.table.flush(&mut Ring::default());
    while let Some(transfer) = remote.inbox.pop() {
        remotes.backlog.push(transfer);
    }
    if state.collect_events(now).is_ok() && !server.config().pin_connections {
        move_waiting(state, server.config(), worker, now, &remotes.backlog);
    }
    accept(state, worker, now, &remotes.backlog);
    // It may have gone on and to sleep since it was last woken, and will not hear of these events again.
    remote.wake();
}

fn move_waiting(
    state: &mut PollerState,
    config: &Config,
    worker: &WorkerShared,
    now: Instant,
    backlog: &Queue,
) {
    state.table.collect_overdue(now, |wait, since| worker.idle_deadline(config, wait, since));
    let members = (0..state.batch.len()).map(|index| state.batch.member(index));
    let members = members.filter(|(_, stage)| !matches!(stage, Stage::Polled | Stage::Gone));
    let keys = members.map(|(key, _)| key).chain(state.table.waiting());
    for key in keys.filter(|&key| state.table.can_move(key)).collect::<Vec<_>>() {
        // A key may be listed twice.
        if state.table.can_move(key) {
            backlog.push(Transfer::take(state, key));
        }
    }
    state.table.forget_removed();
}

fn accept(state: &mut PollerState, worker: &Arc<WorkerShared>, now: Instant, backlog: &Queue) {
    let pass_on = |accepted: &mut Vec<(Socket, Option<SocketAddr>)>, acceptor: &Acceptor| {
        for (socket, addr) in accepted.drain(..) {
            let handshake = acceptor.handshake().clone();
            let work = WorkGuard::new(Arc::clone(worker));
            backlog.push(Transfer::New { socket, addr, handshake, work });
        }
    };
    let mut accepted = Vec::new();
    while worker.shutdown().has_begun()
        && let Some(acceptor) = state.close_listener(|socket, addr| accepted.push((socket, addr)))
    {
        pass_on(&mut accepted, &acceptor);
    }
    for acceptor in &mut state.acceptors {
        let room = FULL_BACKLOG.saturating_sub(backlog.len());
        acceptor.accept_ready(&mut Ring::default(), now, room, &mut accepted);
        pass_on(&mut accepted, acceptor);
    }
}
