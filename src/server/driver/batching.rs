//! Serving a turn's connections in batches: filling one, reading it, polling its members, and writing it.

use std::task::Poll;

use super::batch::{Sockets, Stage};
use super::connection::{Connection, Status};
use super::poller_state::PollerState;
#[cfg(feature = "http2")]
use super::remote::Transfer;
use super::turn::{Busy, Local, Polled, Turn};
#[cfg(feature = "websocket")]
use super::websockets;

/// Serves those that are ready, in order, until the turn is over. One that becomes ready
/// meanwhile waits for the next turn, so that waking itself cannot prolong this one.
pub(super) fn serve_ready(turn: &mut Turn<'_>) {
    if !turn.state.batch.is_empty() {
        return;
    }
    let mut left = turn.state.table.queue().start_turn();
    while left > 0 && turn.state.batch.is_empty() {
        let PollerState { table, batch, .. } = &mut *turn.state;
        while batch.has_room()
            && let Some(key) = table.dequeue(&mut left)
        {
            batch.add(key, table.idle(key).is_some_and(|(stream, _)| stream.is_bare_socket()));
        }
        if batch.is_empty() {
            break;
        }
        serve_batch(turn);
        if turn.worker.clock().turn_is_over() {
            break;
        }
    }
}

/// Reads and runs a batch that has just been filled.
pub(super) fn serve_batch(turn: &mut Turn<'_>) {
    // One alone reads straight into its context, unless its first bytes may send it elsewhere.
    if is_batched(turn)
        || (!turn.state.batch.is_empty() && may_be_http2(turn, turn.state.batch.member(0).0))
    {
        let PollerState { table, batch, .. } = &mut *turn.state;
        batch.read(&mut turn.local.ring, table);
        #[cfg(feature = "websocket")]
        if !turn.local.busy.is_empty() {
            let Local { busy, ring, .. } = &mut *turn.local;
            websockets::read(batch, ring, |key| {
                busy[table.busy_index(key)?].connection.websocket()
            });
        }
    }
    #[cfg(feature = "http2")]
    if places_http2(turn) {
        place_http2(turn);
    }
    run_batch(turn);
}

#[inline]
fn places_http2(turn: &Turn<'_>) -> bool {
    turn.local.balancer.is_some() && turn.worker.config().serves_http2()
}

/// Whether the connection is new, and would be [placed](place_http2) if it spoke HTTP/2.
#[inline]
fn may_be_http2(turn: &mut Turn<'_>, key: usize) -> bool {
    places_http2(turn) && turn.state.table.idle(key).is_some_and(|(_, peer)| !peer.has_requests())
}

/// Lets the balancer choose a worker for each member that is about to begin with HTTP/2.
#[cfg(feature = "http2")]
fn place_http2(turn: &mut Turn<'_>) {
    for member in 0..turn.state.batch.len() {
        let PollerState { table, batch, .. } = &mut *turn.state;
        let key = batch.member(member).0;
        if let Some((_, peer)) = table.idle(key)
            && !peer.has_requests()
            && (peer.http2_session().is_some() || batch.input(member).starts_with(b"PRI * "))
            && let Some((balancer, permit)) = turn.local.balancer.as_ref().zip(peer.permit())
            && let Some(remote) = balancer.place_http2(turn.worker.server(), permit)
        {
            remote.deliver(|| Transfer::take(&mut turn.state, key));
        }
    }
}

#[inline]
fn is_batched(turn: &Turn<'_>) -> bool {
    turn.state.batch.len() > 1 || turn.local.ring.takes(1)
}

/// Polls the members that wait, and writes their output. Some are left if that takes long.
pub(super) fn run_batch(turn: &mut Turn<'_>) {
    let is_batched = is_batched(turn);
    // A turn's length of its own, so that a batch of quick requests is finished even if the turn
    // ends in it.
    let ends = is_batched.then(|| turn.worker.clock().one_turn_from_now());
    turn.local.has_worked |= !turn.state.batch.is_empty();
    while let Some((member, key, stage)) = turn.state.batch.next() {
        let output_room = if is_batched { turn.state.batch.output_room() } else { 0 };
        match turn.state.table.busy_index(key) {
            Some(index) => run_busy(turn, member, key, index, output_room),
            None if stage == Stage::Ended => turn.close_ended(key),
            None => run_idle(turn, member, key, output_room),
        }
        if ends.is_some_and(|ends| turn.worker.clock().refresh() >= ends) {
            break;
        }
    }
    write_batch(turn);
}

/// Most are idle again after one poll, so they join the busy ones only if they are not. That spares two
/// copies, and 1% in the `keepalive` race.
#[inline]
fn run_idle(turn: &mut Turn<'_>, member: usize, key: usize, output_room: usize) {
    let PollerState { table, batch, .. } = &mut *turn.state;
    let Local { pools, busy, .. } = &*turn.local;
    let index = busy.vacant_key();
    let (stream, peer) = table.check_out(key, index);
    let connection = Connection::receive(pools, stream, peer, batch.input(member));
    let mut busy = Busy { connection, waker: None };
    match turn.poll(key, Polled::Loose(&mut busy), output_room) {
        Poll::Ready(Status::Unwritten) => take_output(turn, member, key, &mut busy.connection),
        status => {
            turn.local.busy.insert(busy);
            turn.settle(key, index, status);
        }
    }
}

fn run_busy(turn: &mut Turn<'_>, member: usize, key: usize, index: usize, output_room: usize) {
    #[cfg(feature = "websocket")]
    if let input @ [_, ..] = turn.state.batch.input(member)
        && let Some(socket) = turn.local.busy[index].connection.websocket()
    {
        socket.endpoint().preload(input);
    }
    match turn.poll(key, Polled::At(index), output_room) {
        Poll::Ready(Status::Unwritten) => {
            let mut busy = turn.local.busy.remove(index);
            take_output(turn, member, key, &mut busy.connection);
        }
        status => turn.settle(key, index, status),
    }
}

/// Gives a member's output to the batch, and its `connection` back to the table.
#[inline(always)]
fn take_output(turn: &mut Turn<'_>, member: usize, key: usize, connection: &mut Connection) {
    let PollerState { table, batch, .. } = &mut *turn.state;
    table.check_in(key, turn.worker, |stream, peer| {
        let take = |output: &[u8]| batch.set_output(member, output);
        connection.take_output(&turn.local.pools, stream, peer, take);
        // It may have joined the batch while it was busy, and its stream was out of sight.
        batch.set_counted(member, stream.is_bare_socket());
    });
}

fn write_batch(turn: &mut Turn<'_>) {
    let PollerState { table, batch, .. } = &mut *turn.state;
    batch.write(&mut turn.local.ring, table);
    #[cfg(feature = "websocket")]
    if !turn.local.busy.is_empty() {
        let Local { busy, ring, .. } = &mut *turn.local;
        let find = |key| busy[table.busy_index(key)?].connection.websocket();
        let is_unfinished = websockets::write(batch, ring, find);
        for member in (0..batch.run_len()).filter(|&member| is_unfinished[member]) {
            turn.serve(turn.state.batch.member(member).0);
        }
    }
    turn.state.batch.count_traffic(turn.worker.counters());
    turn.worker.clock().refresh();
    for member in 0..turn.state.batch.run_len() {
        let PollerState { table, batch, .. } = &mut *turn.state;
        let (key, Stage::Answered) = batch.member(member) else { continue };
        batch.forget(member);
        // No event would report a TLS session that has failed to encrypt, so it is polled now.
        if batch.output(member).is_empty() && table.socket(member, key).is_some() {
            turn.go_idle(key);
        } else {
            let index = turn.check_out(key);
            let connection = &mut turn.local.busy[index].connection;
            connection.return_output(&turn.local.pools, turn.state.batch.output(member));
            turn.serve(key);
        }
    }
    let PollerState { table, batch, .. } = &mut *turn.state;
    batch.clear_run();
    table.flush(&mut turn.local.ring);
}
