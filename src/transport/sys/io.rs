//! Sockets and files.

use std::fs::File;
use std::io::{self, IoSlice};
#[cfg(target_os = "linux")]
use std::os::fd::{AsFd, AsRawFd};

#[cfg(unix)]
use rustix::net::SendFlags;
use socket2::Socket;
use tokio::io::Interest;

/// A send to a peer that has gone must fail, not raise SIGPIPE. Apple has a socket option for it
/// instead, which socket2 and tokio set.
#[cfg(all(unix, not(target_vendor = "apple")))]
const NO_SIGNAL: SendFlags = SendFlags::NOSIGNAL;
#[cfg(target_vendor = "apple")]
const NO_SIGNAL: SendFlags = SendFlags::empty();

/// Unlike libc's `send`, rustix's is no cancellation point, which saves 1% of a request's time.
#[cfg(unix)]
#[inline]
pub(crate) fn send(socket: &Socket, bytes: &[u8]) -> io::Result<usize> {
    Ok(rustix::net::send(socket, bytes, NO_SIGNAL)?)
}

pub(crate) fn send_vectored(socket: &Socket, slices: &[IoSlice<'_>]) -> io::Result<usize> {
    // The kernel refuses more slices than this (`IOV_MAX`).
    let slices = &slices[..slices.len().min(1024)];
    #[cfg(unix)]
    return Ok(rustix::net::sendmsg(socket, slices, &mut Default::default(), NO_SIGNAL)?);
    #[cfg(not(unix))]
    return socket.send_vectored(slices);
}

/// Receives into the first `max` bytes of the spare capacity of `buffer`, which has so many.
#[cfg(unix)]
pub(crate) fn recv_at_most(socket: &Socket, buffer: &mut Vec<u8>, max: usize) -> io::Result<usize> {
    let len = socket.recv(&mut buffer.spare_capacity_mut()[..max])?;
    // SAFETY: the call has initialised the first `len` bytes of the spare capacity.
    unsafe { buffer.set_len(buffer.len() + len) };
    Ok(len)
}

/// Like [`send_more`], for a few slices.
pub(crate) fn send_vectored_more(socket: &Socket, slices: &[IoSlice<'_>]) -> io::Result<usize> {
    #[cfg(target_os = "linux")]
    return Ok(rustix::net::sendmsg(
        socket,
        slices,
        &mut Default::default(),
        NO_SIGNAL | SendFlags::MORE,
    )?);
    #[cfg(not(target_os = "linux"))]
    return send_vectored(socket, slices);
}

/// Sends `bytes`, letting Linux hold them until the next send or the close (`MSG_MORE`).
pub(crate) fn send_more(socket: &Socket, bytes: &[u8]) -> io::Result<usize> {
    #[cfg(target_os = "linux")]
    return Ok(rustix::net::send(socket, bytes, NO_SIGNAL | SendFlags::MORE)?);
    #[cfg(not(target_os = "linux"))]
    return send_vectored(socket, &[IoSlice::new(bytes)]);
}

/// Whether [`send_file`] and [`splice`] are safe to call. No flag keeps them from raising SIGPIPE, so
/// they are not where a program has put that signal back to its default, which ends the process.
pub(crate) fn can_send_files() -> bool {
    #[cfg(target_os = "linux")]
    // SAFETY: zero is a valid `sigaction`. With no new action given, the call only fills that in.
    return unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGPIPE, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction != libc::SIG_DFL
    };
    #[cfg(not(target_os = "linux"))]
    return false;
}

/// Sends up to `len` bytes of `file` from `offset` without copying them through this process.
pub(crate) fn send_file(
    socket: &Socket,
    file: &File,
    offset: u64,
    len: usize,
) -> io::Result<usize> {
    #[cfg(target_os = "linux")]
    {
        let mut offset = i64::try_from(offset).map_err(|_| io::ErrorKind::InvalidInput)?;
        // SAFETY: both descriptors are borrowed, and the call touches no memory but `offset`.
        let sent =
            unsafe { libc::sendfile64(socket.as_raw_fd(), file.as_raw_fd(), &mut offset, len) };
        usize::try_from(sent).map_err(|_| io::Error::last_os_error())
    }
    #[cfg(not(target_os = "linux"))]
    {
        _ = (socket, file, offset, len);
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// Moves up to `len` bytes between a pipe and a socket, without waiting. Only a client's download
/// fills a pipe.
#[cfg(all(target_os = "linux", feature = "client"))]
pub(crate) fn splice(from: &impl AsFd, to: &impl AsFd, len: usize) -> io::Result<usize> {
    use rustix::pipe::SpliceFlags;
    Ok(rustix::pipe::splice(from, None, to, None, len, SpliceFlags::NONBLOCK)?)
}

#[cfg(not(all(target_os = "linux", feature = "client")))]
pub(crate) fn splice<A, B>(_: &A, _: &B, _: usize) -> io::Result<usize> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Asks for room for `size` bytes. A user who is over the kernel's quota keeps the smaller pipe.
pub(crate) fn grow_pipe(pipe: &io::PipeWriter, size: usize) {
    #[cfg(all(target_os = "linux", feature = "client"))]
    let _ = rustix::pipe::fcntl_setpipe_size(pipe, size);
    _ = (pipe, size);
}

/// Copies the bytes that wait in the kernel into `room`, and returns their number. They stay there.
pub(crate) fn peek(socket: &Socket, room: &mut [u8]) -> io::Result<usize> {
    #[cfg(unix)]
    return Ok(rustix::net::recv(socket, room, rustix::net::RecvFlags::PEEK)?.0);
    #[cfg(not(unix))]
    return std::net::TcpStream::from(socket.try_clone()?).peek(room);
}

/// Whether a read or a write on `socket` would not have to wait. Only Unix can tell for a write.
pub(crate) fn is_ready(socket: &Socket, interest: Interest) -> bool {
    #[cfg(unix)]
    {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};
        let mut events = PollFlags::empty();
        events.set(PollFlags::IN, interest.is_readable());
        events.set(PollFlags::OUT, interest.is_writable());
        poll(&mut [PollFd::new(socket, events)], Some(&Timespec::default())) == Ok(1)
    }
    #[cfg(not(unix))]
    return interest.is_readable() && socket.peek(&mut [std::mem::MaybeUninit::uninit()]).is_ok();
}

/// How far a TCP socket's peer has got with what was written.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(crate) struct Sending {
    pub(crate) backlog: Backlog,
    /// The bytes that it has acknowledged or has room for. This grows as it reads.
    pub(crate) window_end: u64,
    /// How long ago the socket last both sent data and heard from it. A peer that does not read is
    /// sent no data, and one that has vanished acknowledges none.
    pub(crate) since_delivery: std::time::Duration,
}

/// What the kernel holds of a socket's output.
#[derive(Clone, Copy, Eq, PartialEq)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(crate) enum Backlog {
    Empty,
    /// Some of it has been sent, and not acknowledged.
    InFlight,
    /// The peer has acknowledged all that was sent, and has no room for the rest.
    AwaitsWindow,
    /// The connection is over. After a reset the kernel's counts stay as they were.
    Lost,
}

/// Asks Linux about a TCP socket. Before 5.4 it leaves the peer's window at zero.
#[cfg(all(target_os = "linux", any(target_env = "gnu", target_env = "musl")))]
pub(crate) fn sending(socket: &Socket) -> Option<Sending> {
    const CLOSE: u8 = 7;
    // FIN_WAIT1, LAST_ACK and CLOSING.
    const AWAITS_ACK_OF_FIN: [u8; 3] = [4, 9, 11];
    let fd = socket.as_raw_fd();
    // gVisor leaves what it does not track at zero, which would read as "just now" for ever.
    let info = tcp_info(socket).filter(|info| info.tcpi_snd_mss > 0)?;
    // A FIN counts as a byte, and peers delay its acknowledgement.
    let is_only_fin = || {
        let mut queued: libc::c_int = 0;
        // SAFETY: the descriptor is open, and this request (SIOCOUTQ) writes one `int`.
        AWAITS_ACK_OF_FIN.contains(&info.tcpi_state)
            && unsafe { libc::ioctl(fd, libc::TIOCOUTQ, &raw mut queued) } == 0
            && queued <= 1
    };
    let backlog = match (info.tcpi_unacked, info.tcpi_notsent_bytes) {
        _ if info.tcpi_state == CLOSE => Backlog::Lost,
        (0, 0) => Backlog::Empty,
        _ if is_only_fin() => Backlog::Empty,
        (0, _) => Backlog::AwaitsWindow,
        _ => Backlog::InFlight,
    };
    let millis = info.tcpi_last_data_sent.max(info.tcpi_last_ack_recv);
    Some(Sending {
        backlog,
        window_end: info.tcpi_bytes_acked + u64::from(info.tcpi_snd_wnd),
        since_delivery: std::time::Duration::from_millis(millis.into()),
    })
}

#[cfg(not(all(target_os = "linux", any(target_env = "gnu", target_env = "musl"))))]
pub(crate) fn sending(_: &Socket) -> Option<Sending> {
    None
}

/// How many connections wait on a TCP `listener`, if that can be known.
#[cfg(unix)]
pub(crate) fn accept_queue_len(listener: &Socket) -> Option<usize> {
    // For a listener Linux puts it in this field (`tcp_get_info`).
    #[cfg(all(target_os = "linux", any(target_env = "gnu", target_env = "musl")))]
    return tcp_info(listener).map(|info| info.tcpi_unacked as usize);
    #[cfg(not(all(target_os = "linux", any(target_env = "gnu", target_env = "musl"))))]
    {
        _ = listener;
        None
    }
}

#[cfg(all(target_os = "linux", any(target_env = "gnu", target_env = "musl")))]
fn tcp_info(socket: &Socket) -> Option<libc::tcp_info> {
    // SAFETY: a `tcp_info` is plain numbers, for which zero is valid. The descriptor is open, and
    // the kernel writes no more than `len` bytes.
    unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        let mut len = size_of_val(&info) as libc::socklen_t;
        let place = (&raw mut info).cast();
        let fd = socket.as_raw_fd();
        (libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, place, &mut len) == 0)
            .then_some(info)
    }
}

/// Sets an integer option at the TCP level.
#[cfg(target_os = "linux")]
pub(crate) fn set_tcp_option(socket: &Socket, name: i32, value: i32) -> io::Result<()> {
    let pointer = (&raw const value).cast();
    let len = size_of_val(&value) as libc::socklen_t;
    // SAFETY: the descriptor is open, and `pointer` leads to `len` readable bytes.
    match unsafe { libc::setsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, name, pointer, len) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

#[cfg(unix)]
pub(crate) type Watch = tokio::io::unix::AsyncFd<std::sync::Arc<mio::Registry>>;

/// Has the current runtime watch a poller, which is readable while it has events.
#[cfg(unix)]
pub(crate) fn watch(poller: std::sync::Arc<mio::Registry>) -> io::Result<Watch> {
    // SAFETY: a `Registry` owns one open descriptor for as long as it lives, and the caller never
    // reaches into the `AsyncFd` to swap it.
    Ok(unsafe { Watch::register_with_interest(poller, Interest::READABLE) }?)
}
