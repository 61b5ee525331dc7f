//! Accepting where there is no poller.

use std::rc::Rc;

use super::accept::{Accepted, Acceptor, remote_addr};
use super::handshake::{Admission, Handshake};
use super::pools::Pools;
use super::task::ConnectionTask;
use crate::select::{Either, select};
use crate::transport::Stream;

/// Accepts from `socket` until a shutdown, and spawns a task for each connection.
pub(super) fn run(
    pools: Rc<Pools>,
    socket: socket2::Socket,
    handshake: Handshake,
) -> std::io::Result<impl Future<Output = ()>> {
    let mut acceptor = Acceptor::new(pools.worker().shared(), socket, handshake);
    let listener = tokio::net::TcpListener::from_std(acceptor.socket().try_clone()?.into())?;
    Ok(async move {
        let admission = Admission::new(pools.worker(), acceptor.handshake().clone());
        let spawn = |stream, addr| {
            tokio::task::spawn_local(ConnectionTask::new(
                &pools,
                &admission,
                stream,
                remote_addr(addr),
            ));
        };
        loop {
            let accepted = match select(pools.worker().shutdown().begun(), listener.accept()).await
            {
                Either::First(()) => break,
                Either::Second(accepted) => accepted,
            };
            match acceptor.judge(accepted) {
                Accepted::Connection((stream, addr)) => spawn(Stream::Tcp(stream), Some(addr)),
                Accepted::Pause(pause) => tokio::time::sleep(pause).await,
                Accepted::Nothing => {}
            }
        }
        acceptor.drain(|socket, addr| spawn(Stream::Unregistered(socket.into()), addr));
    })
}
