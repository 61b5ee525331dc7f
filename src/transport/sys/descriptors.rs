//! Passing descriptors to another process, and taking them there.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use socket2::{SockRef, Socket};

/// Takes `fd`, which the environment says was passed to this process, and keeps it from passing on
/// to children. It is left as it is unless it `fits`, and also if it is closed, was opened here, or
/// has been taken before.
pub(crate) fn claim_inherited(fd: RawFd, fits: impl FnOnce(SockRef<'_>) -> bool) -> Option<Socket> {
    // SAFETY: `fcntl` checks `fd` itself, and touches no memory for this command. rustix's form
    // cannot be asked about a descriptor that may be closed.
    if unsafe { libc::fcntl(fd, libc::F_GETFD) } != 0 {
        return None;
    }
    // SAFETY: it is open. The standard library and tokio open everything close-on-exec, so a
    // descriptor without that flag is none of theirs to close.
    let borrowed = unsafe { BorrowedFd::borrow_raw(fd) };
    if !fits(SockRef::from(&borrowed)) {
        return None;
    }
    rustix::io::fcntl_setfd(borrowed, rustix::io::FdFlags::CLOEXEC).ok()?;
    // SAFETY: as above, and with the flag set no later claim succeeds.
    Some(unsafe { Socket::from_raw_fd(fd) })
}

/// Makes `descriptors` those from `first` on in the process that `command` starts. It holds copies
/// of them until it is dropped.
pub(crate) fn pass_descriptors(
    command: &mut std::process::Command,
    descriptors: &[BorrowedFd<'_>],
    first: RawFd,
) -> io::Result<()> {
    let end = first + descriptors.len() as RawFd;
    // Beyond the targets, so that moving one into place never overwrites another.
    let copies = descriptors.iter().map(|&fd| duplicate(fd, end));
    let copies = copies.collect::<io::Result<Vec<_>>>()?;
    // `spawn` opens a pipe to hear of a failed `exec`. It must not land on a target either.
    let mut placeholders = Vec::new();
    while let Some(&fd) = descriptors.first() {
        match duplicate(fd, first)? {
            placeholder if placeholder.as_raw_fd() < end => placeholders.push(placeholder),
            _ => break,
        }
    }
    let put_in_place = move || {
        let _held = &placeholders;
        for (target, copy) in (first..).zip(&copies) {
            // SAFETY: this runs in the child, where whatever is at `target` is never used again.
            if unsafe { libc::dup2(copy.as_raw_fd(), target) } == -1 {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(())
    };
    // SAFETY: the closure allocates nothing and calls only `dup2`, which is async-signal-safe.
    unsafe { std::os::unix::process::CommandExt::pre_exec(command, put_in_place) };
    Ok(())
}

/// Locks `file` until it is closed, or fails with `WouldBlock`. `File::try_lock` needs Rust 1.89.
pub(crate) fn try_lock(file: &std::fs::File) -> io::Result<()> {
    // SAFETY: the descriptor is borrowed, and the call takes no pointer.
    match unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX | libc::LOCK_NB) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// A close-on-exec copy of `fd`, with the lowest free number from `lowest` on.
fn duplicate(fd: BorrowedFd<'_>, lowest: RawFd) -> io::Result<OwnedFd> {
    Ok(rustix::io::fcntl_dupfd_cloexec(fd, lowest)?)
}
