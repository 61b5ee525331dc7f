//! What the pool does to an idle stream: checking it, and moving it to another runtime.

use std::io;
use std::mem::MaybeUninit;

use tokio::io::{AsyncReadExt as _, Interest};

#[cfg(feature = "tls")]
use crate::transport::tls::TlsStream;
use crate::transport::{Stream, now_or_never};

/// Whether the server has neither closed `stream` nor sent anything on it.
#[inline]
pub(super) fn is_quiet(stream: &mut Stream, trusts_reactor: bool) -> bool {
    let peek = |socket: socket2::SockRef<'_>| socket.peek(&mut [MaybeUninit::uninit()]);
    let is_empty = |peeked: io::Result<usize>| {
        peeked.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    };
    match stream {
        Stream::Tcp(socket) if trusts_reactor => {
            is_empty(socket.try_io(Interest::READABLE, || peek((&*socket).into())))
        }
        #[cfg(feature = "tls")]
        Stream::Tls(tls) if tls.get_ref().is_bare_socket() => is_tls_quiet(tls),
        // The kernel is asked, because the reactor may not have run since the last call.
        stream if stream.is_bare_socket() => stream.socket().map(peek).is_some_and(is_empty),
        stream => now_or_never(stream.read(&mut [0])).is_none(),
    }
}

/// Whether the server at the end of an idle socket has sent nothing but TLS's own business, such
/// as session tickets. This reads what the kernel holds, whatever the reactor believes.
#[cfg(feature = "tls")]
fn is_tls_quiet(tls: &mut TlsStream<Stream>) -> bool {
    const MAX_READS: usize = 16;
    let mut records = [0; 2048];
    for _ in 0..MAX_READS {
        if !tls.is_quiet() {
            return false;
        }
        let Some(socket) = tls.get_ref().socket() else { return false };
        match io::Read::read(&mut &*socket, &mut records) {
            Ok(len @ 1..) => tls.preload(&records[..len]),
            Ok(0) => return false,
            Err(error) => return error.kind() == io::ErrorKind::WouldBlock,
        }
    }
    false
}

/// Takes a socket from its reactor, so that it joins the reactor of whoever uses it next.
pub(super) fn deregister(stream: &mut Stream) -> bool {
    #[cfg(feature = "tls")]
    if let Stream::Tls(tls) = stream {
        return deregister(tls.get_mut());
    }
    let moved = match std::mem::take(stream) {
        Stream::Tcp(socket) => socket.into_std().map(Stream::Unregistered),
        unregistered @ Stream::Unregistered(_) => Ok(unregistered),
        #[cfg(unix)]
        Stream::Unix(socket) => {
            socket.into_std().and_then(tokio::net::UnixStream::from_std).map(Stream::Unix)
        }
        _ => return false,
    };
    moved.map(|moved| *stream = moved).is_ok()
}
