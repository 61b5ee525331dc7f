//! Many system calls in one, through an io_uring.
//!
//! None of them waits. A read or a write with `MSG_DONTWAIT` is marked `REQ_F_NOWAIT`, so the kernel
//! answers `EAGAIN` where it would otherwise retry later, and without `MSG_WAITALL` a short count is final
//! (`io_uring/net.c`). Each has thus ended when the batch returns, no buffer is lent beyond that, and
//! nothing ever has to be cancelled.
//!
//! Registering with epoll is not among them. For a poller inside another that takes a lock of the whole
//! machine's, and a ring that finds it taken starts a thread to wait for it (`io_uring/epoll.c`).

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, RawFd};

use io_uring::types::Fd;
use io_uring::{IoUring, opcode, squeue};
use socket2::{SockAddr, SockAddrStorage, Socket};

use super::calls::{MAX_CALLS, Results};

/// `IORING_ACCEPT_DONTWAIT`, from Linux 6.10.
const ACCEPT_DONT_WAIT: u16 = 1 << 1;

/// It may always decline a call, which its owner then makes in the plain way.
#[derive(Default)]
pub(crate) struct Ring {
    uring: Option<Box<IoUring>>,
    min_calls: usize,
    can_accept: bool,
}

impl Ring {
    /// A ring for this thread, which declines batches of fewer than `min_calls`.
    pub(crate) fn new(min_calls: usize) -> io::Result<Self> {
        // These flags need Linux 6.1, so no older kernel's ways have to be known.
        let uring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_submit_all()
            .build(MAX_CALLS as u32)?;
        // A filter may allow making a ring, and forbid using it.
        uring.submit()?;
        Ok(Self { uring: Some(Box::new(uring)), min_calls, can_accept: true })
    }

    pub(crate) fn is_on(&self) -> bool {
        self.uring.is_some()
    }

    /// Whether it would make a batch of so many `calls`.
    #[inline]
    pub(crate) fn takes(&self, calls: usize) -> bool {
        self.is_on() && calls >= self.min_calls
    }

    /// Reads each socket into its buffer. A result has the index that came with its call.
    #[inline]
    pub(crate) fn recv<'a>(
        &mut self,
        calls: impl Iterator<Item = (usize, RawFd, &'a mut [u8])>,
    ) -> Results {
        let entries = calls.map(|(index, socket, buffer)| {
            let recv = opcode::Recv::new(Fd(socket), buffer.as_mut_ptr(), length(buffer));
            (index, recv.flags(libc::MSG_DONTWAIT).build())
        });
        // SAFETY: the buffers are borrowed for `'a`, which outlasts this call.
        unsafe { self.run(entries) }
    }

    /// Writes to each socket as much of its bytes as it has room for.
    #[inline]
    pub(crate) fn send<'a>(
        &mut self,
        calls: impl Iterator<Item = (usize, RawFd, &'a [u8])>,
    ) -> Results {
        let entries = calls.map(|(index, socket, bytes)| {
            let send = opcode::Send::new(Fd(socket), bytes.as_ptr(), length(bytes));
            (index, send.flags(libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL).build())
        });
        // SAFETY: as in `recv`.
        unsafe { self.run(entries) }
    }

    /// Closes all `sockets`.
    pub(crate) fn close(&mut self, sockets: &mut Vec<Socket>) {
        while !sockets.is_empty() && self.takes(sockets.len()) {
            let start = sockets.len().saturating_sub(MAX_CALLS);
            let close = |socket: &Socket| opcode::Close::new(Fd(socket.as_raw_fd())).build();
            // SAFETY: the calls name no memory, and the sockets that they close are forgotten below.
            let results = unsafe { self.run(sockets[start..].iter().map(close).enumerate()) };
            for (index, socket) in sockets.drain(start..).enumerate() {
                // An error does not keep the descriptor open (close(2)).
                if results.get(index).is_some() {
                    _ = socket.into_raw_fd();
                }
            }
        }
        sockets.clear();
    }

    /// Tries `count` times to accept a non-blocking socket, and gives `take` each outcome.
    pub(crate) fn accept(
        &mut self,
        listener: &Socket,
        count: usize,
        mut take: impl FnMut(io::Result<(Socket, Option<SocketAddr>)>),
    ) {
        if !self.can_accept || !self.takes(count) {
            return;
        }
        let size = size_of::<SockAddrStorage>() as libc::socklen_t;
        let mut addrs: [_; MAX_CALLS] = std::array::from_fn(|_| (SockAddrStorage::zeroed(), size));
        let entries = addrs.iter_mut().take(count).map(|(addr, len)| {
            let addr = std::ptr::from_mut(addr).cast();
            let accept = opcode::Accept::new(Fd(listener.as_raw_fd()), addr, len);
            without_waiting(accept.flags(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK).build())
        });
        // SAFETY: `addrs` outlasts the call, and each length is that of its address.
        let results = unsafe { self.run(entries.enumerate()) };
        for (index, (addr, len)) in addrs.into_iter().enumerate().take(count) {
            match results.get(index) {
                None => {}
                // The kernel does not know the flag.
                Some(Err(error)) if error.raw_os_error() == Some(libc::EINVAL) => {
                    self.can_accept = false;
                }
                // SAFETY: the descriptor is new, and the kernel has filled in the address and its length.
                Some(accepted) => take(accepted.map(|fd| unsafe {
                    (Socket::from_raw_fd(fd as RawFd), SockAddr::new(addr, len).as_socket())
                })),
            }
        }
    }

    /// Submits `entries`, and waits until they have all ended.
    ///
    /// # Safety
    ///
    /// What they point to must stay valid until this returns, and none may use it after its submission.
    #[inline]
    unsafe fn run(&mut self, entries: impl Iterator<Item = (usize, squeue::Entry)>) -> Results {
        let mut results = Results::default();
        // After a failure or a panic it is not put back, so entries that are left in it never run.
        let Some(mut uring) = self.uring.take() else { return results };
        let mut left = 0;
        let mut queue = uring.submission();
        for (index, entry) in entries {
            assert!(index < MAX_CALLS);
            // SAFETY: the caller's promise.
            left += usize::from(unsafe { queue.push(&entry.user_data(index as u64)) }.is_ok());
        }
        drop(queue);
        while left > 0 {
            let submitted = uring.submit_and_wait(left);
            for ended in uring.completion() {
                results.set(ended.user_data() as usize, ended.result());
                left -= 1;
            }
            match submitted {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => {
                    tracing::warn!(%error, "io_uring failed; this worker goes on without it");
                    return results;
                }
                _ => {}
            }
        }
        self.uring = Some(uring);
        results
    }
}

fn length(bytes: &[u8]) -> u32 {
    bytes.len().min(i32::MAX as usize) as u32
}

/// Without this, accepting waits for a client even on a non-blocking listener.
fn without_waiting(mut accept: squeue::Entry) -> squeue::Entry {
    // SAFETY: an `Entry` is the kernel's `io_uring_sqe`, whose second 16 bits are `ioprio`. That carries
    // the flags of an accept, and the crate has no way to set it.
    unsafe { (&raw mut accept).cast::<u16>().add(1).write(ACCEPT_DONT_WAIT) };
    accept
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};
    use std::os::unix::net::UnixStream;

    use super::*;

    /// `None` where the tests run under a filter or on an old kernel.
    fn ring() -> Option<Ring> {
        Ring::new(1).inspect_err(|error| eprintln!("no io_uring here: {error}")).ok()
    }

    fn outcome(results: &Results, index: usize) -> Option<Result<usize, io::ErrorKind>> {
        results.get(index).map(|result| result.map_err(|error| error.kind()))
    }

    #[test]
    fn reads_end_at_once_whatever_they_find() {
        let Some(mut ring) = ring() else { return };
        let [mut full, empty, ended] = [(); 3].map(|()| UnixStream::pair().unwrap());
        full.1.write_all(b"abc").unwrap();
        drop(ended.1);
        let mut buffers = [[0; 8]; 3];
        let calls = [(0, &full.0), (1, &empty.0), (5, &ended.0)].into_iter().zip(&mut buffers);
        let results =
            ring.recv(calls.map(|((at, socket), room)| (at, socket.as_raw_fd(), &mut room[..])));
        assert_eq!(
            [0, 1, 2, 5].map(|index| outcome(&results, index)),
            [Some(Ok(3)), Some(Err(io::ErrorKind::WouldBlock)), None, Some(Ok(0))]
        );
        assert_eq!(&buffers[0][..3], b"abc");
    }

    #[test]
    fn a_short_write_is_not_continued() {
        let Some(mut ring) = ring() else { return };
        let (socket, mut peer) = UnixStream::pair().unwrap();
        let (broken, _) = UnixStream::pair().unwrap();
        let bytes = vec![7; 16 << 20];
        let sockets = [&socket, &socket, &broken].into_iter().enumerate();
        let results = ring.send(sockets.map(|(at, socket)| (at, socket.as_raw_fd(), &bytes[..])));
        let sent = outcome(&results, 0).unwrap().unwrap();
        assert!(sent < bytes.len());
        assert_eq!(outcome(&results, 1), Some(Err(io::ErrorKind::WouldBlock)));
        assert_eq!(outcome(&results, 2), Some(Err(io::ErrorKind::BrokenPipe)));
        ring.close(&mut vec![socket.into()]);
        assert_eq!(peer.read_to_end(&mut Vec::new()).unwrap(), sent);
    }

    #[test]
    fn accepting_does_not_wait() {
        let Some(mut ring) = ring() else { return };
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let listener = Socket::from(listener);
        while !super::super::is_ready(&listener, tokio::io::Interest::READABLE) {}
        let mut outcomes = Vec::new();
        ring.accept(&listener, 2, |outcome| outcomes.push(outcome));
        if !ring.can_accept {
            return assert!(outcomes.is_empty());
        }
        let [Ok((socket, addr)), Err(error)] = &outcomes[..] else { panic!("{outcomes:?}") };
        assert_eq!(*addr, client.local_addr().ok());
        assert!(socket.nonblocking().unwrap());
        assert_eq!(error.kind(), io::ErrorKind::WouldBlock);
    }
}
