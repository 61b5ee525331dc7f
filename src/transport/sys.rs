//! Thin wrappers over the system calls that tokio and socket2 do not offer safely.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;

use socket2::SockRef;
use tokio::io::ReadBuf;

/// Receives into the unfilled part of `buf` without zeroing it first.
pub(super) fn recv(socket: &std::net::TcpStream, buf: &mut ReadBuf<'_>) -> io::Result<()> {
    // SAFETY: `recv` promises never to write uninitialised bytes into the slice.
    let read = SockRef::from(socket).recv(unsafe { buf.unfilled_mut() })?;
    // SAFETY: the kernel has written the first `read` bytes of that slice.
    unsafe { buf.assume_init(read) };
    buf.advance(read);
    Ok(())
}

/// The bytes that wait in the kernel, as many as fit in `room`. They stay there.
pub(crate) fn peek<'a>(
    socket: &SockRef<'_>,
    room: &'a mut [std::mem::MaybeUninit<u8>],
) -> io::Result<&'a [u8]> {
    let len = socket.peek(room)?;
    let peeked = &room[..len];
    // SAFETY: the kernel has written these bytes, and `MaybeUninit<u8>` is laid out as `u8`.
    Ok(unsafe { std::slice::from_raw_parts(peeked.as_ptr().cast(), peeked.len()) })
}

/// Sends `bytes`, letting Linux hold them until the next send or the close (`MSG_MORE`).
pub(super) fn send_more(socket: &SockRef<'_>, bytes: &[u8]) -> io::Result<usize> {
    #[cfg(target_os = "linux")]
    return socket.send_with_flags(bytes, libc::MSG_MORE | libc::MSG_NOSIGNAL);
    #[cfg(not(target_os = "linux"))]
    return socket.send(bytes);
}

/// Sends up to `len` bytes of `file` from `offset` without copying them through this process.
pub(super) fn send_file(
    socket: &tokio::net::TcpStream,
    file: &File,
    offset: u64,
    len: usize,
) -> io::Result<usize> {
    #[cfg(target_os = "linux")]
    if let (Ok(offset), len @ Some(_)) = (usize::try_from(offset), std::num::NonZero::new(len)) {
        return SockRef::from(socket).sendfile(file, offset, len);
    }
    _ = (socket, file, offset, len);
    Err(io::ErrorKind::Unsupported.into())
}

/// Reads from `offset`, wherever the file's cursor stands. Blocks.
pub(crate) fn read_at(file: &File, buf: &mut [u8], offset: u64) -> io::Result<usize> {
    #[cfg(unix)]
    return std::os::unix::fs::FileExt::read_at(file, buf, offset);
    #[cfg(windows)]
    return std::os::windows::fs::FileExt::seek_read(file, buf, offset);
}

/// The cores that this thread may run on, in order. Empty where threads cannot be pinned.
pub(crate) fn allowed_cores() -> Vec<usize> {
    #[cfg(target_os = "linux")]
    // SAFETY: a `cpu_set_t` is plain bits, for which zero is valid. The kernel writes no more than
    // the size passed, and `CPU_ISSET` is asked only about bits within the set.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        if libc::sched_getaffinity(0, size_of_val(&set), &mut set) == 0 {
            let cores = 0..size_of_val(&set) * 8;
            return cores.filter(|&core| libc::CPU_ISSET(core, &set)).collect();
        }
    }
    Vec::new()
}

/// Confines this thread to `core`, one of [`allowed_cores`].
pub(crate) fn pin_to(core: usize) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    if core < size_of::<libc::cpu_set_t>() * 8 {
        // SAFETY: zero is a valid `cpu_set_t`, `core` is within it, and the kernel only reads the
        // size passed.
        let result = unsafe {
            let mut set: libc::cpu_set_t = std::mem::zeroed();
            libc::CPU_SET(core, &mut set);
            libc::sched_setaffinity(0, size_of_val(&set), &set)
        };
        return if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) };
    }
    _ = core;
    Err(io::ErrorKind::Unsupported.into())
}

/// Sets an integer option at the TCP level.
#[cfg(target_os = "linux")]
pub(crate) fn set_tcp_option(socket: &socket2::Socket, name: i32, value: i32) -> io::Result<()> {
    use std::os::fd::AsRawFd;
    let (pointer, len) = ((&raw const value).cast(), size_of_val(&value) as libc::socklen_t);
    // SAFETY: the descriptor is open, and `pointer` leads to `len` readable bytes.
    match unsafe { libc::setsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, name, pointer, len) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// A close-on-exec duplicate of the inherited descriptor `fd`, which stays open.
#[cfg(unix)]
pub(crate) fn duplicate(fd: std::os::fd::RawFd) -> io::Result<std::os::fd::OwnedFd> {
    // SAFETY: `fcntl` checks `fd` itself, and touches no memory for this command.
    match unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 3) } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the kernel has just made this descriptor, so nothing else owns it.
        new => Ok(unsafe { std::os::fd::FromRawFd::from_raw_fd(new) }),
    }
}

/// Has the current runtime watch a listening socket.
#[cfg(unix)]
pub(crate) fn watch(
    socket: socket2::Socket,
) -> io::Result<tokio::io::unix::AsyncFd<socket2::Socket>> {
    use tokio::io::{Interest, unix::AsyncFd};
    // SAFETY: a `Socket` owns one open descriptor for as long as it lives, and the caller never
    // reaches into the `AsyncFd` to swap it.
    Ok(unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) }?)
}
