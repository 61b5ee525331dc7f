//! A worker's side of moving connections: taking in those that others have sent, and sending those that
//! its balancer has chosen.

use std::rc::Rc;
use std::time::Duration;

use tokio::time::Instant;

use super::batching;
use super::connection::Connection;
use super::handshake::Admission;
use super::remote::{Carried, Remotes, Transfer};
use super::turn::Turn;
use crate::server::core::shared::Wait;
use crate::transport::PolledSocket;

/// How long an HTTP/2 connection that is to move is not read, so that the streams under way can end.
const HOLD: Duration = Duration::from_millis(25);
/// How often that may come to nothing for one connection, as it does if a stream goes on for long.
const MAX_HOLDS: u8 = 3;

/// Takes in and serves the connections that wait for the worker with `index`, until the turn is over. One at
/// a time, so that the others keep their places if this one blocks.
#[inline]
pub(super) fn serve_arrivals(turn: &mut Turn<'_>, remotes: &Remotes, index: usize) {
    while remotes.has_arrivals(index)
        && turn.state.batch.is_empty()
        && let Some(transfer) = remotes.take_arrival(index)
    {
        adopt(turn, transfer);
        if turn.state.batch.has_input() {
            batching::run_batch(turn)
        } else {
            batching::serve_batch(turn)
        }
        if turn.worker.clock().turn_is_over() {
            break;
        }
    }
}

/// Takes in one connection. Unless its client has gone, it joins the batch.
pub(super) fn adopt(turn: &mut Turn<'_>, transfer: Transfer) {
    let pools = Rc::clone(&turn.local.pools);
    let worker = pools.worker();
    let (mut stream, mut peer, carried, is_overdue) = match transfer {
        // It has waited, and its client may have given up. A read would still find its request.
        Transfer::New { socket, .. } if matches!(socket.take_error(), Ok(Some(_))) => return,
        Transfer::New { socket, addr, handshake, work } => {
            turn.admit(&Admission::new(worker, handshake), socket, addr, true);
            if !std::ptr::eq(work.worker(), &**worker.shared()) {
                worker.counters().count_move();
            }
            return;
        }
        Transfer::Open { stream, peer, carried, is_overdue } => (stream, peer, carried, is_overdue),
    };
    if let Some(permit) = peer.permit() {
        permit.move_to(worker.shared());
    }
    let table = &turn.state.table;
    let registration = table.registration(table.next_key());
    let has_failed = stream.polled_mut().is_none_or(|socket| {
        socket.rebind(registration);
        // Registering will tell of more. Until then it can be idle again as soon as it has been answered.
        if matches!(carried, Carried::Input(_)) {
            socket.assume_empty();
        }
        socket.has_failed()
    });
    let wait = if peer.has_requests() { Wait::NextRequest } else { Wait::FirstRequest };
    let is_plain = stream.is_bare_socket();
    let (key, _) = turn.insert(Connection::Idle(stream, peer));
    if has_failed {
        // Nobody is left to hear the answers to whatever it has sent.
        return turn.close(key);
    }
    // The queues are in the order of their deadlines, so its time begins anew. Only one that has just been
    // busy, or has input, is moved before that is up.
    if !is_overdue {
        turn.restart_deadline(key, wait);
    }
    match &carried {
        Carried::Nothing => {}
        Carried::Input(input) => return turn.state.batch.add_read(key, is_plain, input),
        Carried::Output(output) => turn.connection(key).return_output(&pools, output),
    }
    turn.state.batch.add(key, is_plain);
}

/// The HTTP/2 connections that are not being read. One whose streams overlap is never idle otherwise.
#[derive(Default)]
pub(super) struct Holds {
    keys: Vec<usize>,
    until: Option<Instant>,
}

impl Holds {
    pub(super) fn due(&self) -> Option<Instant> {
        self.until
    }

    /// Hands over the idle ones among the connections that the balancer has just chosen. The others go when
    /// they are next idle.
    #[cold]
    pub(super) fn send_chosen(&mut self, turn: &mut Turn<'_>, now: Instant) {
        for index in 0.. {
            let Some(key) = turn.local.balancer.as_ref().and_then(|it| it.chosen(index)) else {
                break;
            };
            if turn.state.table.busy_index(key).is_none() {
                turn.hand_over(key);
            } else if turn.connection(key).is_http2()
                && turn.state.table.entry(key).holds < MAX_HOLDS
            {
                turn.state.table.entry(key).holds += 1;
                turn.connection(key).with_busy_socket(PolledSocket::hold_input);
                self.keys.push(key);
                self.until = Some(now + HOLD);
            }
        }
    }

    /// Lets those be read again that are still here when the time is up.
    #[inline]
    pub(super) fn release_due(&mut self, turn: &mut Turn<'_>, now: Instant) {
        if self.until.take_if(|until| *until <= now).is_none() {
            return;
        }
        for key in self.keys.drain(..) {
            if let Some(socket) = turn.state.table.idle_socket(key) {
                socket.release_input();
            } else if turn.state.table.busy_index(key).is_some() {
                turn.connection(key).with_busy_socket(PolledSocket::release_input);
            }
            turn.state.table.enqueue(key);
        }
    }
}
