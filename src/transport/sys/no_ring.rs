//! Stands in for the ring where there is no io_uring. It declines every call.

use std::io;
use std::net::SocketAddr;
use std::os::fd::RawFd;

use socket2::Socket;

use super::calls::Results;

#[derive(Default)]
pub(crate) struct Ring {}

impl Ring {
    pub(crate) fn new(_: usize) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(crate) fn is_on(&self) -> bool {
        false
    }

    pub(crate) fn takes(&self, _: usize) -> bool {
        false
    }

    pub(crate) fn recv<'a>(
        &mut self,
        _: impl Iterator<Item = (usize, RawFd, &'a mut [u8])>,
    ) -> Results {
        Results::default()
    }

    pub(crate) fn send<'a>(
        &mut self,
        _: impl Iterator<Item = (usize, RawFd, &'a [u8])>,
    ) -> Results {
        Results::default()
    }

    pub(crate) fn close(&mut self, sockets: &mut Vec<Socket>) {
        sockets.clear();
    }

    pub(crate) fn accept(
        &mut self,
        _: &Socket,
        _: usize,
        _: impl FnMut(io::Result<(Socket, Option<SocketAddr>)>),
    ) {
    }
}
