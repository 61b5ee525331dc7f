//! A batch's WebSockets. They stay busy, so their sockets are in their endpoints, and other threads can
//! reach those. Each endpoint is therefore locked for as long as the batch uses its socket.

use std::sync::MutexGuard;

use super::batch::{Batch, MAX_LEN, Sockets, Stage};
use crate::server::protocol::websocket::WebSocketConnection;
use crate::transport::sys::Ring;
use crate::transport::{PolledSocket, Stream};
use crate::websocket::Endpoint;

/// The most output of one socket that is copied for the ring. All of them fit a batch.
const MAX_COPIED: usize = 2 * 1024;

/// The endpoints that take part, by their index in the batch.
struct Endpoints<'a>([Option<MutexGuard<'a, Endpoint>>; MAX_LEN]);

impl Sockets for Endpoints<'_> {
    fn socket(&mut self, index: usize, _: usize) -> Option<&mut PolledSocket> {
        self.0[index].as_mut()?.io().stream.polled_mut()
    }
}

/// Reads the members for whose key `find` has a WebSocket. One under TLS reads for itself, and each finds
/// the end of its stream itself.
pub(super) fn read<'a>(
    batch: &mut Batch,
    ring: &mut Ring,
    find: impl Fn(usize) -> Option<&'a WebSocketConnection>,
) {
    let mut endpoints = None;
    for index in 0..batch.len() {
        let Some(socket) = find(batch.member(index).0) else { continue };
        let mut endpoint = socket.endpoint();
        if endpoint.wants_input()
            && matches!(&endpoint.io().stream, Stream::Polled(socket) if socket.is_readable())
        {
            batch.set_counted(index, true);
            endpoints.get_or_insert_with(|| Endpoints(Default::default())).0[index] =
                Some(endpoint);
        }
    }
    if let Some(endpoints) = &mut endpoints {
        batch.read(ring, endpoints);
    }
}

/// Makes the writes that the members which have been polled have postponed. Says of each member whether it
/// has to be polled for the rest.
pub(super) fn write<'a>(
    batch: &mut Batch,
    ring: &mut Ring,
    find: impl Fn(usize) -> Option<&'a WebSocketConnection>,
) -> [bool; MAX_LEN] {
    let sockets: [_; MAX_LEN] = std::array::from_fn(|index| {
        let (key, stage) = (index < batch.run_len()).then(|| batch.member(index))?;
        find(key).filter(|_| stage == Stage::Polled)
    });
    if ring.takes(sockets.iter().flatten().count()) {
        write_together(batch, ring, &sockets);
    }
    sockets.map(|socket| socket.is_some_and(|it| !it.write_postponed()))
}

fn write_together(batch: &mut Batch, ring: &mut Ring, sockets: &[Option<&WebSocketConnection>]) {
    let mut endpoints = Endpoints(Default::default());
    for (index, socket) in sockets.iter().enumerate() {
        let Some(mut endpoint) = socket.map(WebSocketConnection::endpoint) else { continue };
        if endpoint.has_postponed()
            && endpoint.io().unwritten().len() <= MAX_COPIED.min(batch.output_room())
        {
            // The endpoint counts these bytes itself.
            batch.set_counted(index, false);
            endpoint.io().encode_output(|output| batch.set_output(index, output));
            endpoints.0[index] = Some(endpoint);
        }
    }
    batch.write(ring, &mut endpoints);
    for (index, endpoint) in endpoints.0.iter_mut().enumerate() {
        if let Some(endpoint) = endpoint {
            endpoint.io().finish_encoded(batch.output(index));
            batch.set_polled(index);
        }
    }
}
