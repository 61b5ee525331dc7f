//! What the pool does to an idle stream: checking it, and moving it to another runtime.

use std::io;
use std::mem::MaybeUninit;

use tokio::io::{AsyncReadExt as _, Interest};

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
        Stream::ClientTls(tls) if tls.get_ref().0.is_bare_socket() => is_tls_quiet(tls),
        // The kernel is asked, because the reactor may not have run since the last call.
        stream if stream.is_bare_socket() => stream.socket().map(peek).is_some_and(is_empty),
        stream => now_or_never(stream.read(&mut [0])).is_none(),
    }
}

/// Whether the server at the end of an idle socket has sent nothing but TLS's own business, such
/// as session tickets. This reads what the kernel holds, whatever the reactor believes.
#[cfg(feature = "tls")]
fn is_tls_quiet(stream: &mut tokio_rustls::client::TlsStream<Stream>) -> bool {
    const MAX_READS: usize = 8;
    let (stream, session) = stream.get_mut();
    let Some(socket) = stream.socket() else { return false };
    for _ in 0..MAX_READS {
        match session.process_new_packets() {
            Ok(state) if state.plaintext_bytes_to_read() == 0 && !state.peer_has_closed() => {}
            _ => return false,
        }
        match session.read_tls(&mut &*socket) {
            Ok(1..) => {}
            Ok(0) => return false,
            Err(error) => return error.kind() == io::ErrorKind::WouldBlock,
        }
    }
    false
}

/// Takes a socket from its reactor, so that it joins the reactor of whoever uses it next.
pub(super) fn deregister(stream: &mut Stream) -> bool {
    #[cfg(feature = "tls")]
    if let Stream::ClientTls(tls) = stream {
        return deregister(tls.get_mut().0);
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
